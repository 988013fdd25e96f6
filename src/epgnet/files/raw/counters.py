"""Arrange the readouts of one slice or partition into trains, according to their ISMRMRD counters."""

import numpy as np

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, IndexArray
from epgnet.files.raw.readouts import Readouts

#: Counters that give a readout's sample if they have one value for each sample.
_SAMPLE_COUNTERS = ("contrast", "phase", "set", "repetition")
#: Counters whose values stand for different signals, so that trains which differ in one cannot be merged.
_CONTRAST_COUNTERS = ("contrast", "phase", "set")


def arrange_trains(readouts: Readouts, readout_indices: IndexArray, sample_count: int) -> IndexArray:
    """Arrange the readouts of one slice or partition by train and sample.

    Args:
        readouts: All readouts of the file.
        readout_indices: The indices of the readouts to arrange, in stored order.
        sample_count: The number of samples in a train.

    Returns:
        The same indices, (trains, samples).

    Raises:
        ValueError: If a counter varies in a way that these trains do not explain.
    """
    if "average" in readouts.counters:
        averages = readouts.counters["average"][readout_indices]
        readout_indices = readout_indices[np.argsort(averages, kind="stable")]
    sort_keys = _find_sample_sort_keys(readouts, readout_indices, sample_count)
    if sort_keys is None:
        trains = readout_indices.reshape(-1, sample_count)
    else:
        trains = readout_indices[np.argsort(sort_keys, kind="stable")].reshape(sample_count, -1).T
    for counter_name, values in readouts.counters.items():
        _check_counter(readouts.file_name, counter_name, values[trains])
    return trains


def _has_equal_groups(values: Array, group_count: int) -> bool:
    """Return True if there are `group_count` distinct values, and all occur equally often."""
    group_sizes = np.unique(values, return_counts=True)[1]
    return group_sizes.size == group_count and not np.ptp(group_sizes)


def _find_sample_sort_keys(
    readouts: Readouts, readout_indices: IndexArray, sample_count: int
) -> Array | None:
    """Return values that sort the readouts by sample, or None if the stored order is that of the trains."""
    if readouts.sample_indices is not None:
        sample_indices = readouts.sample_indices[readout_indices]
        if _has_equal_groups(sample_indices, sample_count):
            return sample_indices
    for counter_name in _SAMPLE_COUNTERS:
        if counter_name not in readouts.counters:
            continue
        values = readouts.counters[counter_name][readout_indices]
        if not _has_equal_groups(values, sample_count):
            continue
        if counter_name == "repetition" and values.size == sample_count**2 and (np.diff(values) >= 0).all():
            raise ValueError(
                Message(
                    f"{readouts.file_name} has {sample_count} values of idx.repetition, which may count the "
                    "trains or the samples. If they count trains, pass ",
                    format_keyword("ignore_fields", [counter_name]),
                    ". If they count samples, store them in idx.contrast.",
                )
            )
        return values
    return None


def _check_counter(file_name: str, counter_name: str, values: Array) -> None:
    """Check that `values` (trains, samples) count trains, or increase identically in every train."""
    offsets = values - values[:, :1]
    is_explained = (offsets == offsets[0]).all() and (np.diff(offsets[0]) >= 0).all()
    if counter_name in _CONTRAST_COUNTERS:
        is_explained &= not np.ptp(values[:, 0])
    if not is_explained:
        field_name = counter_name.partition("[")[0]
        raise ValueError(
            Message(
                f"{file_name} has {np.unique(values).size} values of idx.{counter_name} within one slice, "
                f"which do not follow the sequence's {values.shape[1]:,} samples. Pass the sequence that was "
                "scanned, or a file with one value. If that counter does not change the signal, pass ",
                format_keyword("ignore_fields", [field_name]),
                ".",
            )
        )
