"""Detect the signal convention and the object's extent from low-resolution images, before the main fit."""

import numpy as np

from epgnet._utils.types import Array, BoolArray
from epgnet.fitting.signal_convention import (
    AS_SIMULATED,
    RF_PHASE_NAME,
    SignalConvention,
    list_phase_conventions,
)
from epgnet.reconstruction.conjugate_gradient import solve_conjugate_gradient
from epgnet.reconstruction.kspace import ImageShape
from epgnet.reconstruction.low_resolution import LowResolutionProblem, TooFewPointsError

#: The images cover this many times the field of view, as does a readout with the usual oversampling.
_FOV_SCALE = 2

#: The fit for each convention. It is small, since only its misfit is used.
_CONVENTION_CHANNEL_COUNT = 2
_CONVENTION_IMAGE_SHAPE = (16, 16)
_CONVENTION_ITERATION_COUNT = 20
#: A later convention replaces an earlier one only if its misfit is below this fraction of the earlier one's.
_MAX_MISFIT_RATIO = 0.5
#: This is added to each relative misfit, so that rounding errors do not decide.
_MISFIT_FLOOR = 1e-5

#: The fit for the object's extent. The strongest few channels cover the whole object.
_EXTENT_CHANNEL_COUNT = 4
_EXTENT_VOXELS_PER_FOV = 20
_EXTENT_ITERATION_COUNT = 25
#: The preconditioner's weight outside the field of view, so that aliased signal is mostly assigned inside.
_OUTSIDE_PRIOR_WEIGHT = 0.1
#: A voxel is part of the object if it exceeds ringing, which is up to this fraction of the peak magnitude,
_MIN_OBJECT_FRACTION = 0.15
_PEAK_QUANTILE = 0.99
#: and also noise, which is up to this multiple of a low quantile outside the field of view.
_NOISE_THRESHOLD_FACTOR = 5
_NOISE_QUANTILE = 0.25
#: An axis is Cartesian if the mean of exp(2 pi i k) exceeds this magnitude, which is 1 for whole cycles.
_MIN_CARTESIAN_COHERENCE = 0.9
#: That mean is taken over at most this many readouts, for speed.
_MAX_READOUT_COUNT = 64


def detect_signal_convention(
    data: Array, trajectory: Array, basis: Array, phase_deg: Array | None
) -> SignalConvention:
    """Find the convention in which the data are stored.

    Args:
        data: The values (channels, samples, points), with the strongest channel first.
        trajectory: Their positions (samples, points, 2) in cycles per field of view.
        basis: Orthonormal rows (rank, samples).
        phase_deg: Each sample's RF phase, or None if it is unknown.

    Returns:
        The first convention that does not fit clearly worse than the best. It is `AS_SIMULATED` if the
        centre of k-space holds too few points to decide.
    """
    demodulations = {}
    if phase_deg is not None and np.ptp(phase_deg % 360) > 0:
        demodulations[RF_PHASE_NAME] = np.exp(-1j * np.deg2rad(phase_deg))
    conventions = list_phase_conventions(np.iscomplexobj(basis), demodulations)
    if len(conventions) == 1:
        return AS_SIMULATED
    try:
        misfits = np.array(
            [
                _compute_misfit(data, trajectory, candidate.convert_to_stored(basis))
                for candidate in conventions
            ]
        )
    except TooFewPointsError:
        return AS_SIMULATED
    is_plausible = _MAX_MISFIT_RATIO * misfits <= misfits.min()
    return conventions[int(np.argmax(is_plausible))]


def _compute_misfit(data: Array, trajectory: Array, basis: Array) -> float:
    """Return the relative misfit of low-resolution images in `basis`, plus `_MISFIT_FLOOR`."""
    problem = LowResolutionProblem(
        data[:_CONVENTION_CHANNEL_COUNT], trajectory, basis, _CONVENTION_IMAGE_SHAPE, _FOV_SCALE
    )
    return problem.compute_relative_misfit(problem.solve_images(_CONVENTION_ITERATION_COUNT)) + _MISFIT_FLOOR


def estimate_fov_padding(data: Array, trajectory: Array, basis: Array, shape: ImageShape) -> tuple[int, int]:
    """Estimate the padding that makes the image hold the whole object.

    Signal from outside the image would otherwise alias into it. An axis whose sampling cannot distinguish
    inside from outside, such as the phase encoding of a Cartesian scan, is not padded.

    Args:
        data: The values (channels, samples, points), with the strongest channel first.
        trajectory: Their positions (samples, points, 2) in cycles per field of view.
        basis: Orthonormal rows (rank, samples), in the data's convention.
        shape: The image's (rows, columns).

    Returns:
        The numbers of rows and of columns to add on each side.
    """
    row_count, column_count = (_FOV_SCALE * min(_EXTENT_VOXELS_PER_FOV, side // 2 * 2) for side in shape)
    grid_shape = (row_count, column_count)
    try:
        problem = LowResolutionProblem(
            data[:_EXTENT_CHANNEL_COUNT], trajectory, basis, grid_shape, _FOV_SCALE
        )
    except TooFewPointsError:
        return 0, 0

    # Distances are from the centre, in fields of view.
    row_distances, column_distances = (
        np.abs(np.arange(side) - side // 2) * _FOV_SCALE / side for side in grid_shape
    )
    is_inside_fov = np.maximum.outer(row_distances, column_distances) <= 0.5
    is_object = _segment_object(problem, is_inside_fov)
    row_extent = row_distances[is_object.any(axis=1)].max(initial=0)
    column_extent = column_distances[is_object.any(axis=0)].max(initial=0)
    extents = np.array([row_extent, column_extent])

    voxel_sizes = _FOV_SCALE / np.array(grid_shape)
    padded_extents = np.minimum(extents + voxel_sizes, _FOV_SCALE / 2)
    needs_padding = (extents > 0.5) & ~_find_cartesian_axes(trajectory)
    row_padding, column_padding = np.ceil(np.where(needs_padding, padded_extents - 0.5, 0) * shape)
    return int(row_padding), int(column_padding)


def _segment_object(problem: LowResolutionProblem, is_inside_fov: BoolArray) -> BoolArray:
    """Return the mask (rows, columns) of the voxels whose magnitude is above ringing and noise."""
    prior_weights = np.where(is_inside_fov, 1, _OUTSIDE_PRIOR_WEIGHT).astype(np.float32)[..., None, None]
    images = solve_conjugate_gradient(
        problem.apply_normal,
        problem.right_hand_side,
        preconditioner=lambda residual: prior_weights * residual,
        iteration_count=_EXTENT_ITERATION_COUNT,
    )
    covariance = np.einsum("yxic,yxjc->ij", images, images.conj())
    principal_axis = np.linalg.eigh(covariance).eigenvectors[:, -1]
    magnitudes = np.linalg.norm(principal_axis.conj() @ images, axis=2)
    ringing_threshold = _MIN_OBJECT_FRACTION * np.quantile(magnitudes[is_inside_fov], _PEAK_QUANTILE)
    noise_threshold = _NOISE_THRESHOLD_FACTOR * np.quantile(magnitudes[~is_inside_fov], _NOISE_QUANTILE)
    return magnitudes > max(ringing_threshold, noise_threshold)


def _find_cartesian_axes(trajectory: Array) -> BoolArray:
    """Return, for rows and columns, whether the positions are whole cycles apart."""
    readouts = trajectory[:: 1 + len(trajectory) // _MAX_READOUT_COUNT]
    return np.abs(np.exp(2j * np.pi * readouts).mean(axis=(0, 1))) > _MIN_CARTESIAN_COHERENCE
