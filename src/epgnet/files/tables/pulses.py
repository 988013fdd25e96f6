"""Store an RF pulse in the columns of a table."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from epgnet._utils.messages import Message, format_keyword
from epgnet.files.pulse_overrides import create_builtin_pulse
from epgnet.files.tables import names
from epgnet.files.tables.columns import ColumnSource, load_optional_column
from epgnet.pulse import PULSE_NAMES, Pulse

#: For each argument of a sequence that is a pulse, the prefix of its columns' names.
PULSE_COLUMN_PREFIXES = {"pulse": "rf", "refocusing_pulse": "refocusing"}


def encode_pulse(pulse: Pulse, argument_name: str) -> dict[str, Any]:
    """Encode a pulse as table columns.

    Args:
        pulse: The pulse.
        argument_name: `"pulse"` or `"refocusing_pulse"`.

    Returns:
        The columns by name. A built-in pulse needs only its name. Any other has a text such as
        `40_samples`, its duration in ms, its time-bandwidth product, and its real and any imaginary samples.
    """
    column_names = names.list_pulse_columns(PULSE_COLUMN_PREFIXES[argument_name])
    if pulse.name:
        return {column_names[0]: pulse.name}
    values = [f"{pulse.samples.size}_samples", pulse.duration_ms, pulse.time_bandwidth, pulse.samples.real]
    if not pulse.is_real:
        values.append(pulse.samples.imag)
    return dict(zip(column_names, values, strict=False))


def decode_pulse(sources: Mapping[str, ColumnSource], argument_name: str) -> Pulse | None:
    """Decode the columns of `encode_pulse`.

    Args:
        sources: The table's columns by field.
        argument_name: `"pulse"` or `"refocusing_pulse"`.

    Returns:
        The pulse, or None if the table has none of its columns.

    Raises:
        ValueError: If the columns do not describe exactly one complete pulse.
    """
    column_names = names.list_pulse_columns(PULSE_COLUMN_PREFIXES[argument_name])
    pulse_sources = [sources[name] for name in column_names if name in sources]
    if not pulse_sources:
        return None
    kind_column, duration_column, time_bandwidth_column, real_column, imaginary_column = column_names
    kind = _read_pulse_kind(sources[kind_column]) if kind_column in sources else ""
    durations_ms = np.unique(load_optional_column(sources, duration_column))
    time_bandwidths = np.unique(load_optional_column(sources, time_bandwidth_column))
    real_part = load_optional_column(sources, real_column)
    imaginary_part = load_optional_column(sources, imaginary_column)

    if kind in PULSE_NAMES and durations_ms.size <= 1 and time_bandwidths.size <= 1 and not real_part.size:
        return create_builtin_pulse(kind, next(iter(durations_ms), None), next(iter(time_bandwidths), None))

    count_match = re.fullmatch(r"(\d+)_samples", kind)
    has_all_samples = (
        count_match is not None
        and real_part.size == int(count_match[1])
        and imaginary_part.size in (0, real_part.size)
    )
    if has_all_samples and durations_ms.size == time_bandwidths.size == 1:
        samples = real_part + 1j * imaginary_part if imaginary_part.size else real_part
        return Pulse(samples, durations_ms[0], time_bandwidths[0])
    raise ValueError(
        Message(
            f"{pulse_sources[0].label} does not describe one complete RF pulse. "
            "Restore any rows that were deleted, or give the pulse with ",
            format_keyword(argument_name),
            ".",
        )
    )


def _read_pulse_kind(source: ColumnSource) -> str:
    """Return the pulse name or sample count that all non-empty cells share, or else an empty string."""
    kinds = {cell.lower() for cell in source.load_strings() if cell}
    invalid_kinds = [kind for kind in kinds if kind not in PULSE_NAMES and not kind.endswith("_samples")]
    if invalid_kinds:
        raise ValueError(
            f"{source.label} has {min(invalid_kinds)!r:.40}. Use one of {', '.join(PULSE_NAMES)}."
        )
    return kinds.pop() if len(kinds) == 1 else ""
