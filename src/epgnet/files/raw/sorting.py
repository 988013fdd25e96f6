"""Sort readouts by slice, train and sample."""

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import IndexArray
from epgnet.files.raw.counters import arrange_trains
from epgnet.files.raw.geometry import DIRECTION_TOLERANCE
from epgnet.files.raw.readouts import Readouts

#: Positions in mm are rounded to this many decimals, so that rounding errors do not split a slice.
_POSITION_DECIMALS = 2


def sort_by_slice(readouts: Readouts, sample_count: int) -> IndexArray:
    """Sort the readouts of a 2-D scan, whose slices may be sequential or interleaved.

    Args:
        readouts: The readouts. Those with the same slice counter and position belong to one slice.
        sample_count: The number of samples in a train.

    Returns:
        The readouts' indices, (slices, trains, samples).

    Raises:
        ValueError: If the slices do not hold the same number of complete trains.
    """
    counter = readouts.slice_indices
    first_train = counter[:sample_count]
    if sample_count > 2 and (first_train == counter[0] + np.arange(first_train.size)).all():
        counter = np.zeros_like(counter)  # some programs number the readouts with the slice counter
    slice_keys = counter[:, None].astype(float)
    if readouts.poses is not None:
        positions_mm = readouts.poses[:, 3].astype(float).round(_POSITION_DECIMALS)
        slice_keys = np.column_stack([slice_keys, positions_mm])
    slice_indices = np.unique(slice_keys, axis=0, return_inverse=True)[1].ravel()
    return split_into_trains(readouts, linalg.group_equal_values(slice_indices), sample_count, "slice")


def split_into_trains(
    readouts: Readouts, groups: list[IndexArray], sample_count: int, group_name: str
) -> IndexArray:
    """Split each group of readouts into complete trains.

    Args:
        readouts: All readouts of the file.
        groups: The readouts' indices for each slice or partition, in stored order.
        sample_count: The number of samples in a train.
        group_name: `"slice"` or `"partition"`, for messages.

    Returns:
        The readouts' indices, (groups, trains, samples).

    Raises:
        ValueError: If the groups do not hold the same number of complete trains, or the orientation changes
            within one.
    """
    _check_group_sizes(readouts.file_name, groups, sample_count, group_name)
    if readouts.poses is not None:
        for group in groups:
            if np.ptp(readouts.poses[group, :3], axis=0).max() > DIRECTION_TOLERANCE:
                raise ValueError(
                    f"{readouts.file_name} has a read_dir, phase_dir or slice_dir that changes within one "
                    f"{group_name}. Store one orientation, and put any rotation of the readouts in the "
                    "trajectory."
                )
    return np.array([arrange_trains(readouts, group, sample_count) for group in groups])


def _check_group_sizes(file_name: str, groups: list[IndexArray], sample_count: int, group_name: str) -> None:
    """Raise `ValueError` unless all groups have the same size, which is a multiple of `sample_count`."""
    min_size = min(map(len, groups))
    max_size = max(map(len, groups))
    if min_size == max_size and min_size % sample_count == 0:
        return
    size_text = f"{min_size:,}" if min_size == max_size else f"{min_size:,} to {max_size:,}"
    group_text = f" for each of {len(groups):,} {group_name}s" if len(groups) > 1 else ""
    raise ValueError(
        f"{file_name} has {size_text} imaging readouts{group_text}, but the sequence reads out "
        f"{sample_count:,} pulses. Pass the sequence that was scanned, and check that the scan is complete "
        "and that noise scans and navigators are flagged."
    )
