"""Infer the unit of a trajectory, and the size of the image, from how far the trajectory extends."""

import numpy as np

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, FloatArray
from epgnet.files.raw.readouts import ImageSpace, Readouts

# An extent ratio is the largest coordinate of a trajectory, divided by that of the edge of k-space.
#: A trajectory with a ratio between these ends at the edge, to within its discretisation.
_MIN_EDGE_EXTENT_RATIO = 0.97
_MAX_EDGE_EXTENT_RATIO = 1.03
#: The smallest ratio of a trajectory that is designed for the header's matrix. A lower one would accept more
#: trajectories that stop short of the edge, but also more wrong units.
_MIN_EXTENT_RATIO = 0.85
#: Units whose ratios differ by less than this give the same trajectory, so that either can be used.
_EQUIVALENT_RATIO_TOLERANCE = 0.01
#: A trajectory fits a matrix if its extent is at most this fraction of the matrix plus half a cycle. That is
#: the edge of k-space, with a margin for overshoot.
_MAX_CYCLES_PER_VOXEL = 0.51
#: A side is rounded to a multiple of this if that changes it by less than `_SIDE_ROUNDING_TOLERANCE`,
#: because a spiral for 256 voxels may extend to 128.5 cycles.
_SIDE_MULTIPLE = 16
_SIDE_ROUNDING_TOLERANCE = 0.01
#: Any other side is rounded up, except for an overshoot of this many cycles.
_OVERSHOOT_CYCLES = 0.1
#: Sides that differ by this fraction are made equal: few arms or spokes extend unequally along x and y.
_SQUARE_TOLERANCE = 0.05


def compute_extent(trajectory: Array) -> FloatArray:
    """Compute how far a trajectory extends from the centre of k-space.

    Args:
        trajectory: Positions (..., 2 or 3), in any unit.

    Returns:
        The largest absolute x and y, in the same unit.
    """
    return np.array(
        [max(trajectory[..., axis].max(), -trajectory[..., axis].min()) for axis in (0, 1)], float
    )


def compute_cycles_per_unit(readouts: Readouts, trajectory: Array, unit: str | None) -> FloatArray:
    """Compute the factors that convert a trajectory to cycles per field of view.

    Args:
        readouts: The readouts, whose header gives the image's size.
        trajectory: Positions (readouts, points, 2 or 3).
        unit: Their unit. ISMRMRD does not store one, so None selects the unit in which the trajectory extends
            to the edge of k-space.

    Returns:
        The factors for x and y.

    Raises:
        ValueError: If `unit` is invalid or needs an image size that the file lacks, or cannot be inferred.
    """
    space = readouts.space
    if space is None:
        if unit not in (None, "cycles/fov"):
            raise ValueError(
                Message(
                    f"{readouts.file_name} states no image size, which ",
                    format_keyword("trajectory_unit", unit),
                    " needs. Pass the trajectory in cycles per field of view.",
                )
            )
        return np.ones(2)
    factors_by_unit = _compute_factors_by_unit(space)
    if unit is not None:
        return factors_by_unit[validation.check_choice("trajectory_unit", unit, tuple(factors_by_unit))]

    extent = compute_extent(trajectory)
    matrix = _compute_resolved_matrix(space)
    factors = np.array(list(factors_by_unit.values()))
    extent_ratios = (extent * factors / (matrix / 2)).max(axis=1)
    for min_ratio in (_MIN_EDGE_EXTENT_RATIO, _MIN_EXTENT_RATIO):
        candidates = np.flatnonzero((extent_ratios > min_ratio) & (extent_ratios < _MAX_EDGE_EXTENT_RATIO))
        if candidates.size and np.ptp(extent_ratios[candidates]) < _EQUIVALENT_RATIO_TOLERANCE:
            return factors[candidates[0]]
    raise ValueError(
        Message(
            f"The trajectory's unit cannot be inferred from {readouts.file_name}: it extends to "
            f"{extent.max():.4g}, for {matrix[0]:.0f} voxels across {space.fov_mm[0]:.4g} mm. Pass ",
            format_keyword("trajectory_unit"),
            f" with one of {', '.join(factors_by_unit)}.",
        )
    )


def _compute_factors_by_unit(space: ImageSpace) -> dict[str, FloatArray]:
    """Return the cycles per field of view along x and y that one of each unit stands for."""
    matrix = _compute_resolved_matrix(space)
    fov_m = space.fov_mm[:2] / 1000
    readout_oversampling = space.encoded_fov_mm[0] / space.fov_mm[0]
    return {
        "cycles/voxel": matrix,
        "rad/voxel": matrix / (2 * np.pi),
        "edge": matrix / 2,
        "cycles/fov": np.ones(2),
        "cycles/encoded-fov": np.full(2, 1 / readout_oversampling),
        "1/m": fov_m,
        "rad/m": fov_m / (2 * np.pi),
        "1/mm": 1000 * fov_m,
    }


def _compute_resolved_matrix(space: ImageSpace) -> FloatArray:
    """Return the number of voxels that the sampling resolves across the image, along x and y.

    Both follow from the readout axis: along y, a non-Cartesian scan's encoded matrix often counts its spokes.
    """
    resolved_x = space.encoded_matrix[0] * space.fov_mm[0] / space.encoded_fov_mm[0]
    return space.matrix[:2] * (resolved_x / space.matrix[0])


def infer_image_shape(space: ImageSpace | None, trajectory: Array) -> tuple[int, int]:
    """Infer the number of voxels along x and y.

    Args:
        space: The size that the file's header states, or None.
        trajectory: Positions (..., 2), in cycles per field of view.

    Returns:
        The header's matrix if the trajectory is designed for it, and otherwise the matrix that it covers.
    """
    extent = compute_extent(trajectory)
    if space is not None:
        matrix = space.matrix[:2]
        is_covered = (extent / (matrix / 2)).max() > _MIN_EXTENT_RATIO
        if is_covered and (extent <= _MAX_CYCLES_PER_VOXEL * matrix + 0.5).all():
            return int(matrix[0]), int(matrix[1])
    rounded_sides = _SIDE_MULTIPLE * np.round(2 * extent / _SIDE_MULTIPLE)
    is_near_multiple = np.abs(rounded_sides / 2 - extent) < _SIDE_ROUNDING_TOLERANCE * extent
    sides = np.where(is_near_multiple, rounded_sides, 2 * np.ceil(extent - _OVERSHOOT_CYCLES))
    if abs(sides[0] - sides[1]) <= _SQUARE_TOLERANCE * sides[0]:
        sides[:] = sides.max()
    return int(sides[0]), int(sides[1])
