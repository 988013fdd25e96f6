"""A brute-force simulator that shares no code with the package, and the references that it writes.

`python tools/isochromats.py` solves seeded cases of all the physics into `tests/support/brute_force/random`.
Each spin is a vector (Mx, My, Mz, bound Mz, 1) that follows the Bloch-McConnell equation by matrix
exponentials, in float64. There are enough spins across the spoiler to hold every order exactly.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm

from epgnet import Preparation, Pulse, Sequence
from epgnet._utils.types import ComplexArray, FloatArray

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "tests" / "support" / "brute_force" / "random"
CASE_COUNT = 20
#: The parameters whose derivatives are with respect to their logarithm.
LOGARITHMIC_PARAMETERS = ("t1_ms", "t2_ms", "exchange_per_s", "bound_t1_ms")
#: The step of the central differences. It trades truncation error against rounding error.
DIFFERENCE_STEP = 1e-4
#: The signal is the integral over this many slice thicknesses on each side of the slice's centre.
SLICE_HALF_WIDTH = 1.5
#: The Gauss-Legendre positions across the slice. A spoiler along the slice winds phase there, and needs more.
POSITION_COUNT = 48
SLICE_SPOILER_POSITION_COUNT = 160
#: Multiplying a spin's vector by this removes its transverse magnetisation.
LONGITUDINAL_MASK = np.array([0, 0, 1, 1, 1])


def _build_rotation_generators(rotation_vectors: ArrayLike) -> FloatArray:
    """Return the generators (n, 5, 5) of the right-handed rotations about vectors (n, 3), in radians."""
    vectors = np.asarray(rotation_vectors)
    generators = np.zeros((len(vectors), 5, 5))
    generators[:, :3, :3] = np.cross(np.eye(3), vectors[:, None, :])
    return generators


class Spins:
    """The spins of one tissue, on a grid of slice positions and spoiler angles.

    Args:
        positions: The positions across the slice, in slice thicknesses.
        angle_count: The number of equally spaced angles by which the spoiler turns the spins.
        cycles_per_mm: The strength of the spoiler, for diffusion.
        t1_ms: This and the remaining arguments are the tissue parameters of `EPG.simulate`.

    Attributes:
        magnetization: The spins' vectors, (positions, angles, 5).
        free_generator: The generator of precession, relaxation and exchange, per ms, (5, 5).
    """

    def __init__(
        self,
        positions: FloatArray,
        angle_count: int,
        cycles_per_mm: float,
        t1_ms: float,
        t2_ms: float,
        b1: float = 1.0,
        b0_hz: float = 0,
        diffusion_um2_ms: float = 0,
        bound_fraction: float = 0,
        exchange_per_s: float = 37,
        bound_t1_ms: float = 1000,
        bound_absorption_us: float = 15.1,
    ) -> None:
        self.positions = positions
        self.b1 = b1
        self.t2_ms = t2_ms
        self.absorption_ms = bound_absorption_us / 1000
        free_fraction = 1 - bound_fraction
        bound_m0 = bound_fraction / free_fraction
        self.magnetization = np.tile([0, 0, 1, bound_m0, 1], (positions.size, angle_count, 1))

        generator = _build_rotation_generators([[0, 0, 2 * np.pi * b0_hz / 1000]])[0]
        generator[[0, 1, 2, 3], [0, 1, 2, 3]] = -1 / np.array([t2_ms, t2_ms, t1_ms, bound_t1_ms])
        exchange = np.array([[-bound_fraction, free_fraction], [bound_fraction, -free_fraction]])
        generator[2:4, 2:4] += exchange_per_s / 1000 * exchange
        generator[2, 4] = 1 / t1_ms
        generator[3, 4] = bound_m0 / bound_t1_ms
        self.free_generator = generator

        self.orders = np.fft.fftfreq(angle_count, 1 / angle_count)
        self.diffusion_per_ms = diffusion_um2_ms / 1e6 * (2 * np.pi * self.orders * cycles_per_mm) ** 2
        spoiler_angles = 2 * np.pi * np.arange(angle_count) / angle_count
        self.spoiler_rotations = expm(_build_rotation_generators(np.outer(spoiler_angles, [0, 0, 1])))

    def _compute_diffused_spectrum(self, duration_ms: float) -> ComplexArray:
        """Return the Fourier transform over the spoiler angle, attenuated by diffusion."""
        return np.fft.fft(self.magnetization, axis=1) * np.exp(-self.diffusion_per_ms * duration_ms)[:, None]

    def apply_diffusion(self, duration_ms: float) -> None:
        """Apply diffusion alone."""
        self.magnetization = np.fft.ifft(self._compute_diffused_spectrum(duration_ms), axis=1).real

    def apply_free_evolution(self, duration_ms: float) -> None:
        """Apply precession, relaxation and exchange."""
        self.magnetization = self.magnetization @ expm(self.free_generator * duration_ms).T

    def apply_gradient_spoiler(self) -> None:
        """Turn each spin about z by its spoiler angle."""
        self.magnetization = np.einsum("sij,zsj->zsi", self.spoiler_rotations, self.magnetization)

    def apply_ideal_spoiler(self) -> None:
        """Remove the transverse magnetisation."""
        self.magnetization = self.magnetization * LONGITUDINAL_MASK

    def apply_waveform(
        self, angles_rad: ComplexArray, duration_ms: float, gradient_turns: FloatArray
    ) -> None:
        """Apply RF under a gradient, half of whose area is rewound on each side.

        Args:
            angles_rad: The nominal rotation by each sample. Its phase gives the axis.
            duration_ms: The duration of all samples.
            gradient_turns: The precession that the gradient causes at each position in that time.
        """
        sample_count = angles_rad.size
        gradient_generator = _build_rotation_generators(np.outer(2 * np.pi * gradient_turns, [0, 0, 1]))
        background_generator = (gradient_generator + self.free_generator * duration_ms) / sample_count
        rewinder = expm(-gradient_generator / 2)
        propagator = rewinder
        for angle in angles_rad * self.b1:
            rf_generator = _build_rotation_generators([[angle.real, angle.imag, 0]])
            if duration_ms:  # saturation of the bound pool
                rf_generator[0, 3, 3] = (
                    -np.pi * abs(angle) ** 2 * self.absorption_ms * sample_count / duration_ms
                )
            propagator = expm(rf_generator + background_generator) @ propagator
        self.magnetization = self.magnetization @ (rewinder @ propagator).swapaxes(1, 2)

    def apply_pulse(self, pulse: Pulse, flip_deg: float, phasor: complex, slice_width: float = 1) -> None:
        """Apply a pulse with the RF phase of `phasor`, which selects `slice_width` slice thicknesses."""
        angles_rad = pulse.samples / pulse.samples.sum() * np.deg2rad(flip_deg) * phasor
        self.apply_waveform(
            angles_rad, pulse.duration_ms, pulse.time_bandwidth * self.positions / slice_width
        )

    def apply_preparations(self, preparations: tuple[Preparation, ...], next_pulse: Pulse) -> None:
        """Apply preparations and their delays, up to the start of `next_pulse`."""
        for index, preparation in enumerate(preparations):
            self._apply_preparation(preparation)
            is_last = index == len(preparations) - 1
            overlap_ms = next_pulse.duration_ms / 2 if is_last else 0
            self.apply_free_evolution(preparation.delay_ms - overlap_ms)
            self.apply_diffusion(preparation.duration_ms + preparation.delay_ms)

    def _apply_preparation(self, preparation: Preparation) -> None:
        """Apply one preparation between its two spoilers. An ideal one saturates the bound pool."""
        if preparation.kind == "waveform":
            rf_hz = np.asarray(preparation.rf_hz)
            angles_rad = 2e-3 * np.pi * rf_hz * preparation.duration_ms / rf_hz.size
            self.apply_ideal_spoiler()
            self.apply_waveform(angles_rad, preparation.duration_ms, np.zeros(1))
            self.apply_ideal_spoiler()
        else:
            gains = {"inversion": -1, "saturation": 0, "t2": np.exp(-preparation.duration_ms / self.t2_ms)}
            gain = gains[preparation.kind] * preparation.efficiency
            self.magnetization = self.magnetization * [0, 0, gain, 0, 1]

    def compute_echo(
        self, evolution_ms: float, diffusion_ms: float = 0, cycles_per_slice: float | None = None
    ) -> ComplexArray:
        """Compute the signal at a later time, without changing the spins.

        Args:
            evolution_ms: The duration of free evolution until the echo.
            diffusion_ms: The duration of diffusion until the echo.
            cycles_per_slice: The spoiler's turns across the slice, or None if it has another direction.

        Returns:
            Mx + i My at each position: the mean over the spoiler angles, or the value at the one angle that a
            spoiler along the slice gives that position.
        """
        propagator = expm(self.free_generator * evolution_ms)
        spectrum = self._compute_diffused_spectrum(diffusion_ms) @ propagator.T / self.orders.size
        transverse_states = spectrum[..., 0] + 1j * spectrum[..., 1]
        if cycles_per_slice is None:
            return transverse_states[:, 0]
        phasors = np.exp(2j * np.pi * cycles_per_slice * np.outer(self.positions, self.orders))
        return np.sum(transverse_states * phasors, axis=1)


def _simulate_gradient_echoes(spins: Spins, sequence: Sequence) -> Iterator[ComplexArray]:
    """Yield the signal at each position, for each pulse of a train."""
    half_pulse_ms = sequence.pulse.duration_ms / 2
    for index, phasor in enumerate(np.exp(1j * np.deg2rad(sequence.phase_deg))):
        te_ms = sequence.te_ms[index]
        tr_ms = sequence.tr_ms[index]
        spins.apply_preparations(sequence.preparations.get(index, ()), sequence.pulse)
        spins.apply_pulse(sequence.pulse, sequence.flip_deg[index], phasor)
        yield (
            1j / phasor * spins.compute_echo(te_ms - half_pulse_ms, te_ms, sequence.spoiler_cycles_per_slice)
        )
        # A TR ends at the start of a preparation, or at the centre of the next pulse.
        half_pulse_count = 1 if index + 1 in sequence.preparations else 2
        spins.apply_free_evolution(tr_ms - half_pulse_count * half_pulse_ms)
        spins.apply_diffusion(tr_ms)
        if sequence.spoiling == "gradient":
            spins.apply_gradient_spoiler()
        elif sequence.spoiling == "ideal":
            spins.apply_ideal_spoiler()


def _simulate_spin_echoes(spins: Spins, sequence: Sequence) -> Iterator[ComplexArray]:
    """Yield the signal at each position, for each echo of a spin-echo train."""
    excitation = sequence.excitation
    refocusing_ms = sequence.pulse.duration_ms
    half_gap_ms = (sequence.tr_ms[0] - refocusing_ms) / 2
    spins.apply_preparations(sequence.preparations.get(0, ()), excitation.pulse)
    spins.apply_pulse(excitation.pulse, excitation.flip_deg, 1 + 0j)
    for index, flip_deg in enumerate(sequence.flip_deg):
        gap_ms = 2 * half_gap_ms if index else half_gap_ms - excitation.pulse.duration_ms / 2
        spins.apply_free_evolution(gap_ms)
        spins.apply_gradient_spoiler()
        spins.apply_pulse(sequence.pulse, flip_deg, 1j, excitation.refocusing_width)
        spins.apply_diffusion(refocusing_ms)
        spins.apply_gradient_spoiler()
        yield 1j * spins.compute_echo(half_gap_ms)
        spins.apply_diffusion(2 * half_gap_ms)


def simulate_isochromats(
    sequence: Sequence, *tissue_values: float, position_count: int = POSITION_COUNT, **tissue: float
) -> ComplexArray:
    """Simulate the signal of one tissue.

    Args:
        sequence: The sequence.
        tissue_values: The first tissue parameters of `Spins`, from `t1_ms`.
        position_count: The number of positions across the slice.
        tissue: The other tissue parameters, by name.

    Returns:
        The signal in units of M0, (samples,).
    """
    if sequence.pulse.time_bandwidth or (sequence.excitation or sequence).pulse.time_bandwidth:
        positions, weights = SLICE_HALF_WIDTH * np.array(np.polynomial.legendre.leggauss(position_count))
    else:
        positions = np.zeros(1)
        weights = np.ones(1)
    spoiler_count = len(sequence) * (2 if sequence.excitation else 1)
    angle_count = 2 * spoiler_count + 1  # one for each order that the spoilers can reach
    spins = Spins(positions, angle_count, sequence.spoiler_cycles_per_mm or 0, *tissue_values, **tissue)
    simulate_echoes = _simulate_spin_echoes if sequence.excitation else _simulate_gradient_echoes
    signal = np.array(list(simulate_echoes(spins, sequence))) @ weights
    return signal[sequence.sampled]


def simulate_with_derivatives(
    sequence: Sequence, derivative_names: Iterable[str], position_count: int = POSITION_COUNT, **tissue: float
) -> ComplexArray:
    """Simulate the signal of one tissue, and its derivatives by central differences.

    Args:
        sequence: The sequence.
        derivative_names: The parameters to differentiate for, each of which is in `tissue`.
        position_count: The number of positions across the slice.
        tissue: The tissue parameters, by name.

    Returns:
        The signal, then its derivatives with respect to ln x for times and rates, and otherwise to x. The
        shape is (1 + derivatives, samples).
    """

    def simulate_perturbed(name: str, step: float) -> ComplexArray:
        value = tissue[name] * np.exp(step) if name in LOGARITHMIC_PARAMETERS else tissue[name] + step
        return simulate_isochromats(sequence, position_count=position_count, **tissue | {name: value})

    outputs = [simulate_isochromats(sequence, position_count=position_count, **tissue)]
    for name in derivative_names:
        difference = simulate_perturbed(name, DIFFERENCE_STEP) - simulate_perturbed(name, -DIFFERENCE_STEP)
        outputs.append(difference / (2 * DIFFERENCE_STEP))
    return np.stack(outputs)


def _draw_pulse(rng: np.random.Generator, is_complex: bool) -> Pulse:
    """Return a selective pulse of four samples. A real one consumes the same random numbers."""
    magnitudes = np.hanning(6)[1:-1] * rng.uniform(0.6, 1, 4)
    samples = magnitudes * np.exp(0.3j * is_complex * rng.normal(size=4))
    return Pulse(samples, duration_ms=rng.uniform(0.5, 3), time_bandwidth=rng.uniform(1, 2.5))


def _draw_preparations(rng: np.random.Generator) -> list[Preparation]:
    """Return one preparation of each kind, in random order."""
    rf_hz = rng.uniform(50, 250) * np.exp(1j * np.cumsum(rng.normal(size=6)))
    preparations = [
        Preparation(rf_hz, rng.uniform(2, 20), rng.uniform(2, 30)),
        Preparation.inversion(rng.uniform(5, 200), efficiency=0.9),
        Preparation.t2(rng.uniform(20, 80), delay_ms=4, efficiency=0.95),
        Preparation.saturation(rng.uniform(100, 400)),
    ]
    return [preparations[index] for index in rng.permutation(len(preparations))]


def _draw_spin_echo_train(rng: np.random.Generator, is_complex: bool, **arguments: Any) -> Sequence:
    """Return a train of 8 spin echoes, with further `arguments` of `Sequence.spin_echo`."""
    return Sequence.spin_echo(
        refocus_deg=rng.uniform(60, 180, 8),
        spacing_ms=9,
        excitation_deg=80,
        pulse=_draw_pulse(rng, is_complex),
        refocusing_pulse=_draw_pulse(rng, is_complex),
        refocusing_width=rng.uniform(1, 2),
        **arguments,
    )


def _draw_gradient_echo_train(rng: np.random.Generator, is_complex: bool, **arguments: Any) -> Sequence:
    """Return a train of 16 pulses, not all sampled, with further `arguments` of `Sequence`."""
    pulse_indices = np.arange(16)
    flip_deg, tr_ms, te_ms = rng.uniform([5, 7, 2], [90, 14, 5], (pulse_indices.size, 3)).T
    phase_deg = rng.uniform(0, 360, pulse_indices.size) if is_complex else 180 * pulse_indices
    pulse = _draw_pulse(rng, is_complex)
    sampled = pulse_indices % 5 != 3
    return Sequence(flip_deg, tr_ms, te_ms, phase_deg=phase_deg, pulse=pulse, sampled=sampled, **arguments)


def draw_random_case(seed: int) -> tuple[Sequence, dict[str, float]]:
    """Draw a test case. The stored references depend on the order of the draws.

    Args:
        seed: The seed. It also selects the kind of sequence, complex signals, and a bound pool.

    Returns:
        A short sequence that combines every feature that its kind allows, and a tissue's parameters by name.
    """
    rng = np.random.default_rng(seed)
    kind = ("gradient", "slice spoiler", "none", "ideal", "spin echo")[seed % 5]
    has_bound_pool = seed % 3 == 0
    is_complex = seed % 2 == 1

    preparations = _draw_preparations(rng)
    tissue = {"t1_ms": rng.uniform(300, 2500), "t2_ms": rng.uniform(20, 280), "b1": rng.uniform(0.7, 1.3)}
    arguments: dict[str, Any] = {}
    if is_complex:
        tissue["b0_hz"] = rng.uniform(-400, 400)
    if kind not in ("none", "ideal"):
        tissue["diffusion_um2_ms"] = rng.uniform(0.5, 3)
        arguments["spoiler_cycles_per_mm"] = rng.uniform(3, 8)
    if has_bound_pool:
        tissue["bound_fraction"] = rng.uniform(0.02, 0.3)
        tissue["exchange_per_s"] = rng.uniform(10, 80)
        tissue["bound_t1_ms"] = rng.uniform(300, 1500)
        tissue["bound_absorption_us"] = rng.uniform(8, 30)

    if kind == "spin echo":
        arguments["preparations"] = {0: preparations[:2]}
        return _draw_spin_echo_train(rng, is_complex, **arguments), tissue
    if kind == "slice spoiler":
        arguments["spoiler_cycles_per_slice"] = rng.uniform(-3, 3)
    else:
        arguments["spoiling"] = kind
    arguments["preparations"] = {0: preparations[0], 6: preparations[1:3], 12: preparations[3]}
    return _draw_gradient_echo_train(rng, is_complex, **arguments), tissue


def main() -> None:
    """Write each case with its signal and its derivatives for all of its tissue parameters."""
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for seed in range(CASE_COUNT):
        sequence, tissue = draw_random_case(seed)
        has_slice_spoiler = sequence.spoiler_cycles_per_slice is not None
        position_count = SLICE_SPOILER_POSITION_COUNT if has_slice_spoiler else POSITION_COUNT
        expected = simulate_with_derivatives(sequence, list(tissue), position_count, **tissue)
        path = OUTPUT_DIRECTORY / f"{seed:02}.npz"
        np.savez_compressed(path, tissue=json.dumps(tissue), expected=expected, **sequence.to_arrays())


if __name__ == "__main__":
    main()
