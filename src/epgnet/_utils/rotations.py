"""The rotations that an RF waveform applies to spins without relaxation, and its class by that effect."""

import math
from itertools import accumulate

import numpy as np

from epgnet._utils.types import ComplexArray, FloatArray

#: The Cayley-Klein parameters (a, b) of each spin's rotation.
type Rotation = tuple[ComplexArray, ComplexArray]

#: `classify_waveform` samples Mz at the end of this many segments. More resolve its course better, and cost
#: more time.
_SEGMENT_COUNT = 31
# The limits of the classes. They only choose a name, so they are wide enough for imperfect pulses.
#: A net flip angle above this is nearer to 180 degrees than to 90.
_MIN_INVERSION_DEG = 135
#: A net flip angle in this range leaves about a quarter of Mz or less.
_SATURATION_RANGE_DEG = (75, 105)
#: A net flip angle below this returns the magnetisation to near +z.
_MAX_RESTORED_DEG = 30
#: The magnetisation counts as transverse while Mz is below this, which is a tip of over 60 degrees.
_MAX_TRANSVERSE_MZ = 0.5
#: Magnetisation that is transverse for longer than this is there to decay, and not in transit.
_MIN_T2_WEIGHTING_MS = 5
#: A waveform is off resonance if its net flip angle is below this fraction of the area of its magnitude.
_MAX_OFF_RESONANCE_FLIP_FRACTION = 0.25


def compute_rotation(field_hz: ComplexArray, z_turns: FloatArray, step_s: float) -> Rotation:
    """Compute the net rotation of a piecewise-constant waveform.

    Args:
        field_hz: The RF field in each step, (steps,).
        z_turns: Each spin's precession about z in each step, in turns, (spins, steps).
        step_s: The duration of a step.

    Returns:
        The Cayley-Klein parameters, each (spins,).
    """
    rf_turns = field_hz * step_s
    total_turns = np.hypot(np.abs(rf_turns), z_turns)
    sine_per_turn = np.pi * np.sinc(total_turns)  # sin(half the angle) / total_turns
    a = np.cos(np.pi * total_turns) - 1j * z_turns * sine_per_turn
    b = -1j * rf_turns * sine_per_turn
    while a.shape[1] > 1:  # compose adjacent steps in pairs
        if a.shape[1] % 2:  # append the identity
            a = np.pad(a, ((0, 0), (0, 1)), constant_values=1)
            b = np.pad(b, ((0, 0), (0, 1)))
        a, b = compose_rotations((a[:, ::2], b[:, ::2]), (a[:, 1::2], b[:, 1::2]))
    return a[:, 0], b[:, 0]


def compose_rotations(first: Rotation, second: Rotation) -> Rotation:
    """Return the rotation that applies `first` and then `second`."""
    a1, b1 = first
    a2, b2 = second
    return a2 * a1 - b2.conj() * b1, b2 * a1 + a2.conj() * b1


def compute_final_mz(rotation: Rotation) -> FloatArray:
    """Return each spin's Mz after `rotation`, starting from Mz = 1."""
    a, b = rotation
    return np.abs(a) ** 2 - np.abs(b) ** 2


def classify_waveform(field_hz: ComplexArray, duration_ms: float) -> str:
    """Classify a waveform by its effect on water on resonance: its net flip angle and its transverse time.

    Args:
        field_hz: The RF field at equal time steps, (steps,).
        duration_ms: The duration of the waveform.

    Returns:
        A name for users, such as `"inversion"`.
    """
    if not field_hz.any():
        return "pause"
    mz = _sample_mz(field_hz, duration_ms)
    flip_deg = np.degrees(np.arccos(mz[-1].clip(-1, 1)))
    transverse_ms = duration_ms * np.mean(mz < _MAX_TRANSVERSE_MZ)
    magnitude_area_deg = 360 * np.abs(field_hz).mean() * duration_ms / 1000
    is_restored = flip_deg < _MAX_RESTORED_DEG

    if flip_deg > _MIN_INVERSION_DEG:
        return "inversion"
    if _SATURATION_RANGE_DEG[0] < flip_deg < _SATURATION_RANGE_DEG[1]:
        return "saturation"
    if is_restored and transverse_ms > _MIN_T2_WEIGHTING_MS:
        return "T2 or spin-lock preparation"
    if flip_deg < _MAX_OFF_RESONANCE_FLIP_FRACTION * magnitude_area_deg:
        return "fat or MT saturation" if is_restored else "partial saturation"
    return f"tip by {flip_deg:.0f} deg"


def _sample_mz(field_hz: ComplexArray, duration_ms: float) -> FloatArray:
    """Return Mz on resonance at the end of each of `_SEGMENT_COUNT` segments of a waveform."""
    field_hz = np.repeat(field_hz, math.ceil(_SEGMENT_COUNT / field_hz.size))
    step_s = duration_ms / 1000 / field_hz.size
    segment_rotations = (
        compute_rotation(segment_hz, np.zeros((1, segment_hz.size)), step_s)
        for segment_hz in np.array_split(field_hz, _SEGMENT_COUNT)
    )
    net_rotations = accumulate(segment_rotations, compose_rotations)
    return np.concatenate([compute_final_mz(rotation) for rotation in net_rotations])
