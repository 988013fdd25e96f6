"""Insert the time that a triggered scan waited for each heartbeat, which its Pulseq file cannot state."""

import os
import re

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_argument_value, format_keyword, join_messages
from epgnet._utils.types import FloatArray, IndexArray, PathLike
from epgnet.files.paths import check_existing_file
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.tables import names
from epgnet.files.tables.columns import read_columns, read_single_column

#: An interval between triggers outside this range indicates a wrong unit or order.
_MIN_INTERVAL_MS = 100
_MAX_INTERVAL_MS = 60_000
#: A positive interval below this value is probably in seconds.
_MAX_INTERVAL_IN_SECONDS = 10
#: Trigger times may be on any clock, so this bound is wide enough for milliseconds since 1970.
_MAX_TIME_MS = 1e15
#: An interval may be shorter than the blocks within it by this rounding error.
_INTERVAL_TOLERANCE_MS = 1e-6


def find_trigger_blocks(scan: PulseqScan) -> IndexArray:
    """Return the indices of the blocks of `scan` that wait for a heartbeat."""
    return np.flatnonzero(~np.isnan(scan.extensions.trigger_start_s))


def apply_trigger_delays(
    scan: PulseqScan,
    heartbeats_ms: ArrayLike | PathLike | None,
    trigger_times_ms: ArrayLike | PathLike | None,
    decimal: str | None,
) -> None:
    """Delay `scan.block_start_s` so that the triggers occur at the recorded times.

    Args:
        scan: The scan. If it has a trigger between its pulses, exactly one of the next two is required.
        heartbeats_ms: The intervals between triggers: one number, a list, or the path of a table.
        trigger_times_ms: The time of each trigger: a list, or the path of a table.
        decimal: The decimal mark of a table, or None to detect it.

    Raises:
        ValueError: If the times are missing, unnecessary or invalid, or do not fit the scan's triggers.
    """
    file = scan.file
    trigger_blocks = find_trigger_blocks(scan)
    trigger_count = trigger_blocks.size
    keywords = join_messages(" or ", map(format_keyword, names.HEARTBEAT_FIELDS))
    is_during_scan = (trigger_blocks > scan.rf_block_indices[0]) & (
        trigger_blocks <= scan.adc_block_indices[-1]
    )
    file.check_blocks(
        is_during_scan[:1],
        trigger_blocks,
        "a first trigger that comes after the first pulse, and so a delay of unknown length,",
        "Put a trigger before the first pulse.",
    )
    if heartbeats_ms is not None and trigger_times_ms is not None:
        raise ValueError(
            Message("Intervals and trigger times are equivalent. Give only one, ", keywords, ".")
        )
    name = "trigger_times_ms" if heartbeats_ms is None else "heartbeats_ms"
    value = trigger_times_ms if heartbeats_ms is None else heartbeats_ms
    if value is None:
        if is_during_scan.any():
            raise ValueError(
                Message(
                    f"{file.name} waits for physiological triggers, so its timing depends on the heart. Give "
                    f"the {trigger_count - 1} intervals between its {trigger_count} triggers, or their "
                    "times, with ",
                    keywords,
                    ".",
                )
            )
        return
    if trigger_count < 2:
        raise ValueError(
            Message(f"{file.name} does not wait between triggers. Leave out ", format_keyword(name), ".")
        )
    _insert_delays(scan, trigger_blocks, name, _read_intervals(name, value, trigger_count, decimal))


def _insert_delays(scan: PulseqScan, trigger_blocks: IndexArray, name: str, intervals_ms: FloatArray) -> None:
    """Delay each trigger to `intervals_ms` after the previous one. `name` is the user's keyword."""
    trigger_times_s = scan.block_start_s[trigger_blocks] + scan.extensions.trigger_start_s[trigger_blocks]
    durations_ms = 1000 * np.diff(trigger_times_s)
    is_too_short = intervals_ms < durations_ms - _INTERVAL_TOLERANCE_MS
    if is_too_short.any():
        index = int(is_too_short.argmax())
        raise ValueError(
            Message(
                format_keyword(name),
                f" has {intervals_ms[index]:g} ms from trigger {index + 1} to the next, but {scan.file.name} "
                f"runs for {durations_ms[index]:g} ms there, so the scanner missed that beat. "
                "Count only the triggers that it used: add a missed beat's interval to the next.",
            )
        )
    delays_s = np.zeros(scan.block_start_s.size)
    delays_s[trigger_blocks[1:]] = np.maximum(intervals_ms - durations_ms, 0) / 1000
    scan.block_start_s += np.cumsum(delays_s)


def _read_intervals(
    name: str, value: ArrayLike | PathLike, trigger_count: int, decimal: str | None
) -> FloatArray:
    """Return the `trigger_count - 1` intervals in ms that the argument `name` with this `value` defines."""
    if isinstance(value, str | os.PathLike):
        label, values_ms = _read_time_column(name, value, decimal)
    else:
        label = format_argument_value(name, f"{value!r:.40}")
        values_ms = validation.check_range(name, value, -_MAX_TIME_MS, _MAX_TIME_MS)
    holds_intervals = name == "heartbeats_ms"
    expected_count = trigger_count - 1 if holds_intervals else trigger_count
    if holds_intervals and not values_ms.ndim:  # a constant heart rate
        values_ms = np.full(expected_count, values_ms)
    if values_ms.shape != (expected_count,):
        expected = f"the {expected_count} intervals between them" if holds_intervals else "the time of each"
        raise ValueError(
            Message(
                label,
                f" has {values_ms.size} values, but the scan has {trigger_count} triggers. Give {expected}.",
            )
        )
    intervals_ms = values_ms if holds_intervals else np.diff(values_ms)
    _check_interval_range(label, intervals_ms)
    return intervals_ms


def _check_interval_range(label: str, intervals_ms: FloatArray) -> None:
    """Raise `ValueError`, naming the source `label`, if one of `intervals_ms` is implausible."""
    is_valid = (intervals_ms >= _MIN_INTERVAL_MS) & (intervals_ms <= _MAX_INTERVAL_MS)
    if is_valid.all():
        return
    index = is_valid.argmin()
    is_in_seconds = 0 < intervals_ms[index] < _MAX_INTERVAL_IN_SECONDS
    raise ValueError(
        Message(
            label,
            f" puts {intervals_ms[index]:g} ms between trigger {index + 1} and the next, "
            f"which is outside {_MIN_INTERVAL_MS:,} to {_MAX_INTERVAL_MS:,}. ",
            validation.SECONDS_REMEDY if is_in_seconds else "Give milliseconds, in the order of the scan.",
        )
    )


def _read_time_column(name: str, path: PathLike, decimal: str | None) -> tuple[str, FloatArray]:
    """Return a label for messages, and the values in ms, of a table's only column or that for `name`."""
    file = check_existing_file(path)
    source = read_single_column(file, name, decimal)
    values = source.load_values()
    # The header of a single column may have been parsed as the table's title.
    title = read_columns(file, decimal)[1]
    has_rate_title = re.search(r"(?i)bpm|heart.?rate", title) is not None
    if not names.parse_column_name(source.column.name) and (source.column.name or has_rate_title):
        header = "RR (ms)" if name == "heartbeats_ms" else "trigger time (ms)"
        raise ValueError(
            Message(
                "The meaning of ", source.label, f" is not known. Pass times, in a column named {header!r}."
            )
        )
    # Only leading and trailing cells may be empty: the first or last trigger's row has no interval.
    filled_indices = np.flatnonzero(~np.isnan(values))
    is_before_gap = np.diff(filled_indices) > 1
    if is_before_gap.any():
        row_index = filled_indices[is_before_gap.argmax()] + 1
        lines = source.column.line_numbers
        location = f"on line {lines[row_index]}" if lines else f"for beat {row_index + 1}"
        raise ValueError(Message(source.label, f" has no value {location}. Fill it in."))
    empty_count = values.size - filled_indices.size
    label = Message(source.label, f", less {empty_count} empty,") if empty_count else source.label
    return label, values[filled_indices] * names.TIME_FACTORS[source.meaning.unit or "ms"]
