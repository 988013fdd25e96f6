"""Select the source of a scan's trajectory, and split it into in-plane positions and steps along z."""

from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, FloatArray, IndexArray
from epgnet.files.raw.point_times import ReadoutTimes
from epgnet.files.raw.readouts import Readouts
from epgnet.files.raw.trajectory_units import compute_cycles_per_unit, compute_extent

if TYPE_CHECKING:
    from epgnet.files.pulseq import Trajectory

#: A readout is planar if its kz varies by less than this fraction of the stack's kz range. It separates
#: rounding errors from 3-D trajectories.
_MAX_KZ_VARIATION_FRACTION = 0.02
#: A single plane has no kz range, so that test uses at least this fraction of the in-plane extent.
_MIN_KZ_RANGE_FRACTION = 0.01
#: The readouts lie in one plane if their kz range is less than this fraction of the in-plane extent.
_SINGLE_PLANE_FRACTION = 1e-3
#: Gaps in kz below this fraction of the largest gap are rounding errors within one partition.
_MIN_PARTITION_GAP_FRACTION = 0.1
#: If the partitions encode less than this fraction of the stated slab, it is aliased. The rest is a margin.
_MIN_ENCODED_SLAB_FRACTION = 0.9


def resolve_trajectory(
    readouts: Readouts, pulseq_trajectory: "Trajectory | None", unit: str | None, fov_mm: FloatArray | None
) -> tuple[Array, Array | None, FloatArray | None]:
    """Compute the k-space position of every point.

    The first available source is used: the data's own trajectory, the Pulseq file's, or Cartesian counters.

    Args:
        readouts: The readouts.
        pulseq_trajectory: The trajectory of the scan's Pulseq file, or None.
        unit: The unit of the data's own trajectory, or None to infer it.
        fov_mm: The field of view along x, y and z, or None to take it from the files.

    Returns:
        In-plane positions (readouts, points, 2) in cycles per field of view; each readout's step along z from
        the centre of k-space, or None if the scan is not a stack; and the field of view along x, y and z in
        mm, or None if it is unknown.

    Raises:
        ValueError: If there is no trajectory, it does not match the data, it is neither 2-D nor a stack, or
            the stack is undersampled along z.
    """
    if readouts.trajectory is not None:
        pulseq_trajectory = None
    is_from_pulseq = pulseq_trajectory is not None
    if fov_mm is None and pulseq_trajectory is not None and pulseq_trajectory.fov_m is not None:
        # The scanner fills the header from its protocol, whatever the Pulseq file encodes.
        fov_mm = 1000 * np.array(pulseq_trajectory.fov_m)
    is_header_fov = fov_mm is None
    if fov_mm is None and readouts.space is not None:
        fov_mm = readouts.space.fov_mm

    positions, cycles_per_unit = _select_trajectory(readouts, pulseq_trajectory, unit, fov_mm)
    partition_steps, step_size = _find_partition_steps(readouts, positions, allow_weights=not is_from_pulseq)
    if partition_steps is not None and fov_mm is not None:
        step_per_m = step_size if is_from_pulseq else None
        slab_mm = _compute_slab_mm(readouts, partition_steps, step_per_m, fov_mm[2], is_header_fov)
        fov_mm = np.append(fov_mm[:2], slab_mm)
    return positions[..., :2] * cycles_per_unit.astype(np.float32), partition_steps, fov_mm


def resolve_times(readouts: Readouts, pulseq_trajectory: "Trajectory | None") -> ReadoutTimes | None:
    """Select the source of the timing within each readout.

    Args:
        readouts: The readouts.
        pulseq_trajectory: The trajectory of the scan's Pulseq file, or None.

    Returns:
        The Pulseq file's timing if its readouts match the data, since it also defines the sequence's TE.
        Otherwise the data's own, which may be None.
    """
    if pulseq_trajectory is None:
        return readouts.times
    row_count, pulseq_point_count = pulseq_trajectory.k_per_m.shape[:2]
    point_count = readouts.data[0].shape[1]
    points = range(pulseq_point_count)
    if pulseq_point_count != point_count:
        points = points[readouts.valid_points]
    if len(points) != point_count or len(readouts.data) % row_count:
        return readouts.times
    rows = _assign_trajectory_rows(readouts, row_count)
    dwell_ms = 1000 * pulseq_trajectory.dwell_s[rows]
    return ReadoutTimes(dwell_ms, 1000 * pulseq_trajectory.first_point_s[rows] + points.start * dwell_ms)


def _select_trajectory(
    readouts: Readouts, pulseq_trajectory: "Trajectory | None", unit: str | None, fov_mm: FloatArray | None
) -> tuple[Array, FloatArray]:
    """Return positions (readouts, points, 2 or 3), and the cycles per field of view of their x and y unit."""
    if readouts.trajectory is not None:
        positions = _expand_to_readouts(readouts, readouts.trajectory, "trajectory")
        return positions, compute_cycles_per_unit(readouts, positions, unit)
    if pulseq_trajectory is not None:
        if fov_mm is None:
            raise ValueError(
                Message("Neither file states a field of view. Pass it with ", format_keyword("fov_mm"), ".")
            )
        return _expand_to_readouts(readouts, pulseq_trajectory.k_per_m, "The Pulseq file"), fov_mm[:2] / 1000
    if readouts.cartesian_trajectory is not None:
        return _expand_to_readouts(readouts, readouts.cartesian_trajectory, "The header"), np.ones(2)
    raise ValueError(
        Message(
            f"{readouts.file_name} holds no trajectory. Pass the scan's Pulseq file, or ",
            format_keyword("trajectory"),
            " with a file of positions.",
        )
    )


def _expand_to_readouts(readouts: Readouts, trajectory: Array, source_name: str) -> Array:
    """Return the positions of every readout's valid points. A trajectory for one train is repeated."""
    readout_count = len(readouts.data)
    point_count = readouts.data[0].shape[1]
    positions = trajectory if trajectory.shape[1] == point_count else trajectory[:, readouts.valid_points]
    if positions.shape[1] != point_count or not positions.size or readout_count % len(positions):
        raise ValueError(
            f"{source_name} has {len(trajectory):,} readouts of {trajectory.shape[1]:,} points, but "
            f"{readouts.file_name} has {readout_count:,} of {point_count:,}. Check that both belong to the "
            "same scan, and that the scan is complete."
        )
    validation.check_finite("trajectory", positions)
    if len(positions) == readout_count:
        return positions
    return positions[_assign_trajectory_rows(readouts, len(positions))]


def _assign_trajectory_rows(readouts: Readouts, row_count: int) -> IndexArray:
    """Return each readout's row in a trajectory of `row_count` readouts, which may be only one train's."""
    readout_count = len(readouts.data)
    if row_count == readout_count:
        return np.arange(readout_count)
    # Each of several interleaved slices follows the whole trajectory.
    slice_order = np.argsort(readouts.slice_indices, kind="stable")
    trajectory_indices = np.empty(readout_count, np.intp)
    trajectory_indices[slice_order] = np.arange(readout_count) % row_count
    return trajectory_indices


def _find_partition_steps(
    readouts: Readouts, trajectory: Array, allow_weights: bool
) -> tuple[Array | None, float | None]:
    """Return each readout's step along z from the centre of k-space, and the size of one step.

    If `trajectory` does not vary along z, the steps are those of the file's counters, if any, and the size is
    None. With `allow_weights`, its third coordinate may hold gridding weights, which are not needed.
    """
    if trajectory.shape[2] < 3:
        return readouts.partition_steps, None
    kz = trajectory[..., 2]
    in_plane_extent = compute_extent(trajectory).max()
    mean_kz = kz.mean(axis=1)
    kz_range = np.ptp(mean_kz)
    max_variation = _MAX_KZ_VARIATION_FRACTION * max(kz_range, _MIN_KZ_RANGE_FRACTION * in_plane_extent)
    if np.ptp(kz, axis=1).max() > max_variation:
        if allow_weights and kz.min() >= 0:
            return readouts.partition_steps, None
        raise ValueError(
            f"The readouts of {readouts.file_name} move along z, as in 3-D radial scans or cones, or in "
            "planes that the Pulseq file tilts. Only slices, and stacks of planes along z, can be "
            "reconstructed."
        )
    if kz_range < _SINGLE_PLANE_FRACTION * in_plane_extent:
        return readouts.partition_steps, None
    gaps = np.diff(np.sort(mean_kz))
    min_partition_gap = gaps[gaps > _MIN_PARTITION_GAP_FRACTION * gaps.max()].min()
    partition_indices = np.round((mean_kz - mean_kz.min()) / min_partition_gap)
    step_size = float(kz_range / partition_indices.max())
    first_step = np.round(2 * mean_kz.min() / step_size) / 2  # the centre may lie between two partitions
    return partition_indices + first_step, step_size


def _compute_slab_mm(
    readouts: Readouts,
    partition_steps: Array,
    step_per_m: float | None,
    stated_slab_mm: float,
    is_header_fov: bool,
) -> float:
    """Return the slab thickness that the partitions encode.

    Evenly spaced partitions may still be too far apart, which aliases the slab. That raises `ValueError`.
    """
    slab_mm = stated_slab_mm
    is_aliased = False
    if step_per_m:
        slab_mm = 1000 / step_per_m
        is_aliased = slab_mm < _MIN_ENCODED_SLAB_FRACTION * stated_slab_mm
    elif readouts.space is not None:
        if is_header_fov:
            slab_mm = readouts.space.encoded_fov_mm[2]
        partition_count = np.ptp(partition_steps) + 1
        is_aliased = partition_count <= readouts.space.encoded_matrix[2] / 2
    if is_aliased:
        raise ValueError(
            f"{readouts.file_name} has too few partitions for its slab of {stated_slab_mm:g} mm. A stack is "
            "reconstructed slice by slice, which needs every partition."
        )
    return slab_mm
