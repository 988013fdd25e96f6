"""The extended phase graph (EPG) of a gradient-spoiled train, with finite pulses and their slice profile.

A spoiler turns the spins of a voxel by angles theta that cover one full turn. Their magnetisation is then

    Mx + i My = sum over k of F(k) exp(i k theta)        Mz = sum over k of Z(k) exp(i k theta)

The complex arrays `f` and `z` hold those states, with the order k along their last axis and order 0 in its
middle. Their other axes are the tissue and the position across the slice. M0 is 1, and times are in ms.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epgnet._utils import validation
from epgnet._utils.memory import MAX_RESULT_BYTES
from epgnet.preparation import Preparation
from epgnet.pulse import Pulse
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import OutsideDomain
from epgnet.tissues import Tissues

type RealArray = NDArray[np.float64]
type ComplexArray = NDArray[np.complex128]

#: The signal is the integral over this many slice thicknesses on each side of the slice's centre.
HALF_WIDTH = 1.5
#: Rotation and relaxation take turns, which is accurate only in short steps. So few samples are subdivided.
MIN_STEP_COUNT = 64
#: An order is dropped if a pathway through it has decayed to less than this by the time that it is sampled.
NEGLIGIBLE_DECAY = 1e-5


def simulate_signal(
    sequence: Sequence, t1_ms: ArrayLike, t2_ms: ArrayLike, b1: ArrayLike = 1, *, position_count: int = 256
) -> RealArray | ComplexArray:
    """Simulate a gradient-spoiled train from equilibrium.

    Args:
        sequence: The train. Its preparations must be ideal.
        t1_ms: The tissues' T1. It broadcasts with `t2_ms` and `b1`.
        t2_ms: Their T2.
        b1: The factor on every flip angle.
        position_count: The number of positions across the slice. A T2 of over 50 TRs needs more.

    Returns:
        The signal in units of M0, (..., samples). It is real if `sequence.is_real`.

    Raises:
        ValueError: If an argument is out of range, or the sequence needs physics that only `EPG` has.
    """
    check_sequence(sequence)
    tissues = Tissues.from_arguments(t1_ms, t2_ms, b1).broadcast()
    t1 = tissues.t1_ms.reshape(-1, 1, 1)
    t2 = tissues.t2_ms.reshape(-1, 1, 1)
    positions, width = compute_positions(sequence.pulse, position_count)
    f, z = create_equilibrium(tissues.size, positions.size, count_orders(sequence, t2))
    center = f.shape[-1] // 2
    signal = np.zeros((tissues.size, len(sequence)), complex)

    for n in range(len(sequence)):
        for preparation in sequence.preparations.get(n, ()):
            f, z = apply_preparation(f, z, preparation, t1, t2)
        receiver = np.exp(1j * np.radians(sequence.phase_deg[n]))
        flip = np.radians(sequence.flip_deg[n]) * tissues.b1.reshape(-1, 1) * receiver
        f, z = apply_excitation(f, z, build_pulse_matrix(sequence.pulse, flip, positions, t1, t2))
        f, z = apply_relaxation(f, z, sequence.te_ms[n], t1, t2)
        # Every order but 0 averages to zero over the voxel. The factor i makes a first pulse give +sin(flip).
        signal[:, n] = 1j / receiver * width * f[..., center].sum(axis=1)
        f, z = apply_relaxation(f, z, sequence.tr_ms[n] - sequence.te_ms[n], t1, t2)
        f = apply_dephasing(f)

    signal = signal[:, sequence.sampled].reshape(*tissues.shape, sequence.n_samples)
    return signal.real if sequence.is_real else signal


def apply_excitation(
    f: ComplexArray, z: ComplexArray, matrix: ComplexArray
) -> tuple[ComplexArray, ComplexArray]:
    """Apply a pulse, which mixes F(k), the conjugate of F(-k), and Z(k) within each order.

    The fourth column of `matrix` (..., 4, 4) is what regrows during the pulse. It has no pattern, so it acts
    on order 0 alone.
    """
    m0 = np.zeros_like(z)
    m0[..., z.shape[-1] // 2] = 1
    states = matrix @ np.stack([f, f[..., ::-1].conj(), z, m0], axis=-2)
    return states[..., 0, :], states[..., 2, :]


def apply_relaxation(
    f: ComplexArray, z: ComplexArray, time_ms: float, t1_ms: RealArray, t2_ms: RealArray
) -> tuple[ComplexArray, ComplexArray]:
    """Wait for `time_ms`: every state decays, and Z(0) regrows towards 1."""
    e1 = np.exp(-time_ms / t1_ms)
    e2 = np.exp(-time_ms / t2_ms)
    is_order_zero = np.arange(z.shape[-1]) == z.shape[-1] // 2
    return e2 * f, e1 * z + (1 - e1) * is_order_zero


def apply_dephasing(f: ComplexArray) -> ComplexArray:
    """Play the spoiler: F(k) becomes F(k + 1), and the highest order is dropped."""
    shifted = np.zeros_like(f)
    shifted[..., 1:] = f[..., :-1]
    return shifted


def apply_preparation(
    f: ComplexArray, z: ComplexArray, preparation: Preparation, t1_ms: RealArray, t2_ms: RealArray
) -> tuple[ComplexArray, ComplexArray]:
    """Play an ideal preparation and its delay. It destroys every F, and scales every Z."""
    z = z * preparation.gain * np.exp(-preparation.duration_ms / t2_ms)
    return apply_relaxation(np.zeros_like(f), z, preparation.delay_ms, t1_ms, t2_ms)


def build_rf_matrix(flip: ComplexArray, precession: RealArray) -> ComplexArray:
    """Return the rotation (..., 3, 3) of (Mx + i My, Mx - i My, Mz) by RF and a simultaneous precession.

    The rotation vector has `flip` as x + i y and `precession` as z, in radians. Without precession, and for a
    real flip a, this is the textbook's matrix:

        [[  cos^2(a/2)      sin^2(a/2)    -i sin(a) ]
         [  sin^2(a/2)      cos^2(a/2)     i sin(a) ]
         [ -i sin(a) / 2    i sin(a) / 2     cos(a) ]]
    """
    angle = np.hypot(np.abs(flip), precession)
    sine_per_angle = np.sinc(angle / (2 * np.pi)) / 2  # sin(angle / 2) / angle, which is finite at 0
    # The Cayley-Klein parameters of the rotation.
    a = np.cos(angle / 2) + 1j * precession * sine_per_angle
    b = -1j * flip * sine_per_angle
    rows = [
        [a * a, -b * b, 2 * a * b],
        [(-b * b).conj(), (a * a).conj(), (2 * a * b).conj()],
        [-a * b.conj(), -a.conj() * b, np.abs(a) ** 2 - np.abs(b) ** 2],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def build_relaxation_matrix(time_ms: float, t1_ms: RealArray, t2_ms: RealArray) -> RealArray:
    """Return relaxation as a matrix (tissues, 1, 4, 4) on (Mx + i My, Mx - i My, Mz, M0)."""
    e1 = np.exp(-time_ms / t1_ms[..., 0])
    e2 = np.exp(-time_ms / t2_ms[..., 0])
    matrix = np.stack([e2, e2, e1, np.ones_like(e1)], axis=-1)[..., None] * np.eye(4)
    matrix[..., 2, 3] = 1 - e1
    return matrix


def build_pulse_matrix(
    pulse: Pulse, flip: ComplexArray, positions: RealArray, t1_ms: RealArray, t2_ms: RealArray
) -> ComplexArray:
    """Return the instant operation (tissues, positions, 4, 4) at a pulse's centre that equals the pulse.

    The pulse is a run of small rotations, with relaxation between them. Undoing half of its relaxation and of
    its slice gradient on each side moves all of its effect to its centre, and rephases the slice.
    """

    def build_rotation(step_flip: ComplexArray, precession: RealArray) -> ComplexArray:
        rotation = np.zeros((len(flip), positions.size, 4, 4), complex)
        rotation[..., :3, :3] = build_rf_matrix(step_flip, precession)
        rotation[..., 3, 3] = 1
        return rotation

    repeat_count = math.ceil(MIN_STEP_COUNT / pulse.waveform.size)
    fractions = np.repeat(pulse.waveform / repeat_count, repeat_count)
    step_count = fractions.size
    precession = 2 * np.pi * pulse.time_bandwidth * positions
    half_step = build_relaxation_matrix(pulse.duration_ms / step_count / 2, t1_ms, t2_ms)
    undo_relaxation = build_relaxation_matrix(-pulse.duration_ms / 2, t1_ms, t2_ms)
    undo_half = undo_relaxation @ build_rotation(0 * flip, -precession / 2)
    matrix = undo_half
    for fraction in fractions:
        matrix = half_step @ build_rotation(fraction * flip, precession / step_count) @ half_step @ matrix
    return undo_half @ matrix


def compute_positions(pulse: Pulse, position_count: int) -> tuple[RealArray, float]:
    """Return evenly spaced positions in slice thicknesses, and the width that each stands for."""
    validation.check_integer("position_count", position_count, 1, 100_000)
    if not pulse.time_bandwidth:
        return np.zeros(1), 1.0
    width = 2 * HALF_WIDTH / position_count
    return (np.arange(position_count) + 0.5) * width - HALF_WIDTH, width


def count_orders(sequence: Sequence, t2_ms: RealArray) -> int:
    """Return the highest order that matters. To reach order k and return takes 2 k TRs of T2 decay."""
    decay_limit = -math.log(NEGLIGIBLE_DECAY) * t2_ms.max(initial=0) / (2 * sequence.tr_ms.min())
    return min(math.ceil(decay_limit), len(sequence) // 2) + 1


def create_equilibrium(
    tissue_count: int, position_count: int, highest_order: int
) -> tuple[ComplexArray, ComplexArray]:
    """Return `f` and `z` at rest, where Z(0) = 1 is the only state."""
    shape = (tissue_count, position_count, 2 * highest_order + 1)
    # `apply_excitation` holds about 16 complex arrays of that shape.
    if 16 * 16 * math.prod(shape) > MAX_RESULT_BYTES:
        raise ValueError(
            f"t1_ms, t2_ms and b1 give {tissue_count:,} tissues, too many to hold all their states at once. "
            "Pass fewer, or use epgnet.EPG()."
        )
    z = np.zeros(shape, complex)
    z[..., highest_order] = 1
    return np.zeros_like(z), z


def check_sequence(sequence: Sequence) -> None:
    """Raise `ValueError` unless `sequence` is a gradient-spoiled train with ideal preparations."""
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    # The spoiler's strength per mm acts only through diffusion, and the slab's width changes no signal.
    modelled = ("preparations", "spoiler_cycles_per_mm", "uniform_slab_mm")
    unmodelled = [name for name in sequence.extras if name not in modelled]
    if any(item.kind == "waveform" for items in sequence.preparations.values() for item in items):
        unmodelled.append("waveforms in preparations")
    if unmodelled:
        raise OutsideDomain(f"sequence has {unmodelled[0]}, which epgnet.reference lacks. Use epgnet.EPG().")
