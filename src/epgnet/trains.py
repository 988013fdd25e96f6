"""Flip-angle trains, in degrees: the five families of Liu et al., and the lobes of FISP-MRF.

The paper names its families without giving formulas, so these definitions are ours.
"""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import FloatArray
from epgnet.sequence import MAX_PULSE_COUNT

PAPER_FAMILIES = ("spline5", "spline11", "sin_squared5", "spline_noise11", "piece_constant5")
FAMILIES = (*PAPER_FAMILIES, "lobes")

# The definitions of the random families. The shipped networks were trained on them.
#: The floor of random lobes is `max_flip_deg` over this: 10 degrees in 120.
_MAX_FLIP_TO_FLOOR_RATIO = 12
#: The standard deviation of the noise on a spline is `max_flip_deg` over this: 5 degrees in 120.
_MAX_FLIP_TO_NOISE_RATIO = 24
#: The relative lengths of random constant segments are uniform in this range, so that none vanishes.
_SEGMENT_LENGTH_RANGE = (0.2, 1)


def spline(knots_deg: ArrayLike, pulses: int, max_flip_deg: float = 120) -> FloatArray:
    """Build a cubic spline through evenly spaced knots.

    Args:
        knots_deg: Two or more angles, from the first pulse to the last.
        pulses: The number of pulses.
        max_flip_deg: Every angle is clipped to [0, `max_flip_deg`].

    Returns:
        The flip angles in degrees, (pulses,).

    Raises:
        ValueError: If an argument is out of range, or there are too few knots.
    """
    from scipy.interpolate import CubicSpline  # slow to import

    knots_deg = _validate_angles("knots_deg", knots_deg, min_count=2)
    pulse_count = _validate_pulse_count(pulses)
    max_flip_deg = validation.check_scalar("max_flip_deg", max_flip_deg, 0, 360)
    interpolant = CubicSpline(np.linspace(0, 1, knots_deg.size), knots_deg)
    return np.clip(interpolant(np.linspace(0, 1, pulse_count)), 0, max_flip_deg)


def lobes(peaks_deg: ArrayLike, pulses: int, floor_deg: float = 5, gap: int = 0) -> FloatArray:
    """Build half sines of equal length, as in FISP-MRF.

    Args:
        peaks_deg: The peak of each lobe.
        pulses: The number of pulses.
        floor_deg: The angle at which each lobe starts and ends.
        gap: The number of zero flip angles after each lobe.

    Returns:
        The flip angles in degrees, (pulses,).

    Raises:
        ValueError: If an argument is out of range, or the gaps leave no pulses for the lobes.
    """
    peaks_deg = _validate_angles("peaks_deg", peaks_deg)
    floor_deg = validation.check_scalar("floor_deg", floor_deg, 0, 360)
    lobe_count = peaks_deg.size
    lobe_indices, positions_in_lobe = np.divmod(_compute_pulse_positions(pulses) * lobe_count, 1)
    gap = validation.check_integer("gap", gap, 0, (pulses - 1) // lobe_count)
    active_fraction = 1 - gap * lobe_count / pulses
    amplitudes_deg = peaks_deg[lobe_indices.astype(int)] - floor_deg
    flip_deg = floor_deg + amplitudes_deg * np.sin(np.pi * positions_in_lobe / active_fraction)
    return np.where(positions_in_lobe < active_fraction, flip_deg, 0)


def sin_squared(peaks_deg: ArrayLike, pulses: int) -> FloatArray:
    """Build lobes of sin^2 that start and end at zero.

    Args:
        peaks_deg: The peak of each lobe.
        pulses: The number of pulses.

    Returns:
        The flip angles in degrees, (pulses,).

    Raises:
        ValueError: If an argument is out of range.
    """
    return lobes(np.sqrt(_validate_angles("peaks_deg", peaks_deg)), pulses, floor_deg=0) ** 2


def piecewise_constant(levels_deg: ArrayLike, pulses: int, shares: ArrayLike = 1) -> FloatArray:
    """Build consecutive segments of constant flip angle.

    Args:
        levels_deg: The angle of each segment.
        pulses: The number of pulses.
        shares: The relative length of each segment. They are equal by default.

    Returns:
        The flip angles in degrees, (pulses,).

    Raises:
        ValueError: If an argument is out of range, or `shares` and `levels_deg` differ in length.
    """
    levels_deg = _validate_angles("levels_deg", levels_deg)
    lengths = validation.check_range("shares", shares, 1e-9, 1e9)  # any positive number
    if lengths.shape not in ((), levels_deg.shape):
        raise ValueError(
            f"shares has shape {lengths.shape}. Pass one for each of the {levels_deg.size} levels."
        )
    segment_ends = np.cumsum(np.broadcast_to(lengths, levels_deg.shape))
    return levels_deg[np.searchsorted(segment_ends, _compute_pulse_positions(pulses) * segment_ends[-1])]


def random_train(
    family: str, pulses: int = 1120, max_flip_deg: float = 120, seed: int | np.random.Generator = 0
) -> FloatArray:
    """Draw a random train.

    Args:
        family: One of `FAMILIES`. `spline_noise11` adds Gaussian noise to `spline11`, with a standard
            deviation of 5 degrees in 120.
        pulses: The number of pulses.
        max_flip_deg: The knots, peaks or levels are uniform from zero to this.
        seed: A seed, or a generator to draw from.

    Returns:
        The flip angles in degrees, (pulses,).

    Raises:
        ValueError: If `family` is unknown, or an argument is out of range.
    """
    validation.check_choice("family", family, FAMILIES)
    max_flip_deg = validation.check_scalar("max_flip_deg", max_flip_deg, 0, 360)
    rng = np.random.default_rng(seed)
    angle_count = 11 if family.endswith("11") else 5
    angles_deg = rng.uniform(0, max_flip_deg, angle_count)
    if family == "lobes":
        floor_deg = max_flip_deg / _MAX_FLIP_TO_FLOOR_RATIO
        return lobes(np.maximum(angles_deg, floor_deg), pulses, floor_deg)
    if family == "sin_squared5":
        return sin_squared(angles_deg, pulses)
    if family == "piece_constant5":
        return piecewise_constant(angles_deg, pulses, rng.uniform(*_SEGMENT_LENGTH_RANGE, angle_count))
    flip_deg = spline(angles_deg, pulses, max_flip_deg)
    if family == "spline_noise11":
        noise_deg = rng.normal(0, max_flip_deg / _MAX_FLIP_TO_NOISE_RATIO, pulses)
        return np.clip(flip_deg + noise_deg, 0, max_flip_deg)
    return flip_deg


def _validate_angles(name: str, raw_angles_deg: ArrayLike, min_count: int = 1) -> FloatArray:
    """Return the argument `name` as a 1-D array of at least `min_count` angles in [0, 360]."""
    angles_deg = np.atleast_1d(validation.check_range(name, raw_angles_deg, 0, 360))
    if angles_deg.ndim > 1 or angles_deg.size < min_count:
        raise ValueError(f"{name} has shape {angles_deg.shape}. Pass a row of {min_count} or more angles.")
    return angles_deg


def _validate_pulse_count(pulse_count: int) -> int:
    """Return the `pulses` argument as an int."""
    return validation.check_integer("pulses", pulse_count, 1, MAX_PULSE_COUNT)


def _compute_pulse_positions(pulse_count: int) -> FloatArray:
    """Return the midpoints of `pulse_count` equal steps from 0 to 1."""
    return (np.arange(_validate_pulse_count(pulse_count)) + 0.5) / pulse_count
