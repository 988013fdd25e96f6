"""Separate the object's voxels from the background.

Before matching, only a rough amplitude is known. After it, there are the score and the fitted signal's norm.
Every array has one value for each voxel.
"""

import numpy as np

from epgnet._utils.types import BoolArray, FloatArray, IndexArray

#: A strong voxel has over this fraction of the object's reference amplitude.
_MIN_AMPLITUDE_FRACTION = 0.25
#: The rough reference skips up to this many of the largest amplitudes. Even a small object has that many.
_MAX_OUTLIER_COUNT = 6
#: Quantiles are estimated from at most this many voxels, which bounds the time to sort them.
_MAX_QUANTILE_SAMPLE_COUNT = 50_000
#: The magnitude of noise scores up to sqrt(pi) / 2, which is 0.886.
_MAX_MAGNITUDE_NOISE_SCORE = 0.9
#: T1, T2 and PD take this many degrees of freedom from a voxel.
_FITTED_PARAMETER_COUNT = 3
#: The best atom explains a few times one value's part of the energy of noise. A ratio far above that is a
#: signal, and one far below it is a signal that no atom resembles.
_MAX_NOISE_ENERGY_RATIO = 25
_MIN_NOISE_ENERGY_RATIO = 0.25
#: This quantile of the fitted signals' norms represents the noise.
_BACKGROUND_QUANTILE = 0.1
#: The norm of a fit to noise stays well below this multiple of that quantile.
_BACKGROUND_RATIO = 8
#: A voxel with a weak signal is foreground if it has over this fraction of the object's median PD.
_MIN_PD_FRACTION = 0.5


def find_strong_voxels(amplitudes: FloatArray) -> BoolArray:
    """Find the voxels whose amplitude is near the largest, outliers aside.

    Args:
        amplitudes: Finite estimates of the voxels' amplitudes.

    Returns:
        A mask of those voxels.
    """
    if not amplitudes.size:
        return np.zeros(0, bool)
    outlier_count = min(_MAX_OUTLIER_COUNT, int(np.count_nonzero(amplitudes)) // 4)
    reference = np.partition(amplitudes, -1 - outlier_count)[-1 - outlier_count]
    return amplitudes > _MIN_AMPLITUDE_FRACTION * reference


def sample_strong_voxels(amplitudes: FloatArray, max_count: int) -> IndexArray:
    """Draw strong voxels from all over the object, with a fixed seed.

    Args:
        amplitudes: Finite estimates of the voxels' amplitudes.
        max_count: The most voxels to draw.

    Returns:
        Their indices, in ascending order.
    """
    indices = np.flatnonzero(find_strong_voxels(amplitudes))
    if indices.size <= max_count:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))


def find_voxels_above_noise(scores: FloatArray, length: int, is_magnitude: bool) -> BoolArray:
    """Find the voxels whose score is not one that noise gets.

    Args:
        scores: The score of each voxel's best atom.
        length: The number of values in a voxel.
        is_magnitude: Whether those values are magnitudes.

    Returns:
        A mask of those voxels.
    """
    if is_magnitude:
        return scores > _MAX_MAGNITUDE_NOISE_SCORE
    explained = scores**2 * max(length - _FITTED_PARAMETER_COUNT, 1)
    unexplained = 1 - scores**2
    return (explained > _MAX_NOISE_ENERGY_RATIO * unexplained) | (
        explained < _MIN_NOISE_ENERGY_RATIO * unexplained
    )


def find_voxels_above_background(signal_norms: FloatArray) -> BoolArray:
    """Find the voxels that are too strong to be noise, whatever their score.

    Args:
        signal_norms: The norm of each voxel's fitted signal, or NaN.

    Returns:
        A mask of those voxels.
    """
    finite_norms = signal_norms[np.isfinite(signal_norms)]
    if not finite_norms.size:
        return signal_norms > 0
    return signal_norms > _BACKGROUND_RATIO * np.quantile(
        _subsample_values(finite_norms), _BACKGROUND_QUANTILE
    )


def find_high_signal_voxels(signal_norms: FloatArray, is_above_noise: BoolArray) -> BoolArray:
    """Find the voxels whose fitted signal is near the typical one of the object.

    The typical norm is the median by energy, which neither a wide background nor a few bright voxels move.

    Args:
        signal_norms: The norm of each voxel's fitted signal, or NaN.
        is_above_noise: The voxels that the median is taken over. If there are none, it is taken over all.

    Returns:
        A mask of those voxels.
    """
    norms = signal_norms[is_above_noise if is_above_noise.any() else signal_norms > 0]
    if not norms.size:
        return np.zeros_like(is_above_noise)
    norms = np.sort(_subsample_values(norms))
    cumulative_energy = np.cumsum((norms / norms[-1]) ** 2)
    median_index = np.searchsorted(cumulative_energy, cumulative_energy[-1] / 2) % norms.size
    return signal_norms > _MIN_AMPLITUDE_FRACTION * norms[median_index]


def find_foreground(is_high_signal: BoolArray, is_above_noise: BoolArray, pd: FloatArray) -> BoolArray:
    """Find the object: the voxels above the noise that have a high signal or a high PD.

    A tissue can have a high PD and a weak signal, as a short T2 has beside water in a train of echoes.

    Args:
        is_high_signal: From `find_high_signal_voxels`.
        is_above_noise: From `find_voxels_above_noise`.
        pd: The proton density if it is real, or else its magnitude.

    Returns:
        A mask of the object. It is `is_high_signal` if none of those voxels is above the noise.
    """
    is_certain = is_high_signal & is_above_noise
    if not is_certain.any():
        return is_high_signal
    sign = np.sign(np.median(pd[is_certain]))  # in real images, the ringing beside an edge has the other one
    has_high_pd = sign * pd > _MIN_PD_FRACTION * np.median(np.abs(pd[is_certain]))
    return is_certain | (is_above_noise & has_high_pd)


def _subsample_values(values: FloatArray) -> FloatArray:
    return values[:: 1 + values.size // _MAX_QUANTILE_SAMPLE_COUNT]
