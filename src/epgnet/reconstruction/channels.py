"""Whiten and compress the coils into a few channels whose noise is equal and independent."""

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, Complex64Array, ComplexArray, FloatArray
from epgnet.reconstruction.kspace import KSpace
from epgnet.reconstruction.sampling import compute_radii, draw_points, find_outer_points

#: By default this many channels are kept, and as many more as hold this fraction of the signal's power.
#: The time of an iteration is proportional to their number.
_MIN_CHANNEL_COUNT = 12
_RETAINED_POWER_FRACTION = 0.995
#: The weakest channel is noise. This multiple of its power is subtracted, since noise eigenvalues scatter.
_NOISE_FLOOR_FACTOR = 1.5
#: A sample of this size gives a covariance to within 1%.
_MAX_POINT_COUNT = 2**15
#: Without a noise scan, noise is measured in the readouts up to this quantile of the signal's norm.
_WEAK_READOUT_QUANTILE = 0.25
#: A coil whose noise is below this fraction of the largest is dropped: whitening would amplify its rounding.
_MIN_NOISE_RATIO = 1e-6
#: Signal exceeds noise within this radius, in cycles per field of view. The radius grows if necessary to
#: include this quantile of the points.
_SIGNAL_RADIUS = 12
_MIN_SIGNAL_POINT_QUANTILE = 0.01


def compute_channel_matrix(kspace: KSpace, channel_count: int | None) -> ComplexArray:
    """Compute the matrix that whitens and compresses the coils.

    Args:
        kspace: The data, and their noise scan if there is one.
        channel_count: The most channels to keep, or None to choose their number from the data.

    Returns:
        The matrix (channels, coils), with the strongest channel first.
    """
    radii = compute_radii(kspace.trajectory)
    whitening_matrix = _compute_whitening_matrix(kspace, radii)

    # Weighting by the radius keeps the very centre, which holds only each coil's mean, from dominating.
    max_radius = max(_SIGNAL_RADIUS, np.quantile(radii, _MIN_SIGNAL_POINT_QUANTILE))
    points = draw_points(radii <= max_radius, _MAX_POINT_COUNT)
    values = whitening_matrix @ (kspace.data[:, *points] * (1 + radii[points]))
    eigenvalues, eigenvectors = np.linalg.eigh(values @ values.conj().T)
    if channel_count is None:
        channel_count = _choose_channel_count(eigenvalues[::-1])
    return eigenvectors[:, ::-1][:, :channel_count].conj().T @ whitening_matrix


def apply_channel_matrix(matrix: Array, values: Array) -> Complex64Array:
    """Multiply the first axis of `values` by `matrix`, in blocks, to avoid a double-precision copy.

    Args:
        matrix: The weights (channels, coils).
        values: Data (coils, samples, points) or sensitivities (coils, rows, columns).

    Returns:
        The same for the channels, in single precision.
    """
    result = np.empty((len(matrix), *values.shape[1:]), np.complex64)
    for block in linalg.split_into_blocks(values.shape[1], values[:, 0].size):
        result[:, block] = np.tensordot(matrix, values[:, block], 1)
    return result


def _choose_channel_count(descending_powers: FloatArray) -> int:
    """Return the default number of channels, from the power of each principal component."""
    signal_powers = np.maximum(descending_powers - _NOISE_FLOOR_FACTOR * descending_powers[-1], 0)
    cumulative_powers = np.cumsum(signal_powers)
    last_index = int(np.searchsorted(cumulative_powers, _RETAINED_POWER_FRACTION * cumulative_powers[-1]))
    return max(_MIN_CHANNEL_COUNT, 1 + last_index)


def _compute_whitening_matrix(kspace: KSpace, radii: Array) -> ComplexArray:
    """Return a matrix (channels, coils) that gives every channel the noise level of the median coil."""
    if kspace.noise is None:
        noise_levels = _estimate_noise_levels(kspace, radii)
        correlation = np.eye(len(kspace.data))
    else:
        noise_levels = linalg.compute_norms(kspace.noise)
        correlation = _estimate_correlation(kspace.noise, noise_levels)
    is_active = noise_levels > _MIN_NOISE_RATIO * noise_levels.max()
    eigenvalues, eigenvectors = np.linalg.eigh(correlation[np.ix_(is_active, is_active)])
    decorrelation = (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.conj().T
    matrix = np.zeros((len(eigenvalues), len(noise_levels)), np.complex128)
    matrix[:, is_active] = decorrelation * (np.median(noise_levels[is_active]) / noise_levels[is_active])
    return matrix


def _estimate_correlation(noise: Array, norms: FloatArray) -> Array:
    """Return the correlation (coils, coils) of a noise scan (coils, points) whose rows have `norms`."""
    coil_count, point_count = noise.shape
    normalized_noise = noise * linalg.compute_safe_reciprocal(norms)[:, None]
    # Few points give spurious correlations, so the estimate is shrunk towards the identity.
    shrinkage = coil_count / (coil_count + point_count)
    return (1 - shrinkage) * normalized_noise @ normalized_noise.conj().T + shrinkage * np.eye(coil_count)


def _estimate_noise_levels(kspace: KSpace, radii: Array) -> FloatArray:
    """Return each coil's RMS value where the signal is least: in outer k-space of the weakest readouts."""
    readout_norms = np.array([linalg.compute_norms(coil_data) for coil_data in kspace.data])
    inverse_coil_norms = linalg.compute_safe_reciprocal(linalg.compute_norms(readout_norms))
    signal_levels = (readout_norms * inverse_coil_norms[:, None]).sum(axis=0)
    is_measured = kspace.data.any(axis=0)  # zeros only fill gaps
    is_outer = find_outer_points(radii, is_measured)
    is_weak = signal_levels <= np.quantile(signal_levels[is_outer.any(axis=1)], _WEAK_READOUT_QUANTILE)
    values = kspace.data[:, *draw_points(is_outer & is_weak[:, None], _MAX_POINT_COUNT)]
    return linalg.compute_norms(values) / np.sqrt(values.shape[1])
