"""Convert the columns of a schedule to the arguments of `Sequence`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import FloatArray
from epgnet.files.tables import inversions, names
from epgnet.files.tables.columns import ColumnSource
from epgnet.files.tables.preparations import decode_preparations
from epgnet.files.tables.pulses import PULSE_COLUMN_PREFIXES, decode_pulse
from epgnet.files.tables.units import UnitOptions

#: For each unit option that only one field uses, that field.
_FIELD_OF_OPTION = {"nominal_flip_deg": "flip_deg", "base_tr_ms": "tr_ms", "base_te_ms": "te_ms"}
#: `write_sequence` always writes these columns, which identify its tables.
_EXPORT_MARKER_COLUMNS = {"rf_pulse", "inversion_efficiency"}


def is_exported_table(sources: dict[str, ColumnSource], non_data_text: str) -> bool:
    """Detect a table of `write_sequence`.

    Args:
        sources: The table's columns by field.
        non_data_text: Its titles, header and comments.

    Returns:
        Whether it has the marker columns under their exact names. If the header was respelled, as in
        `RF Pulse`, it must also name `ti_ms`. That column may be empty, and is then not in `sources`.
    """
    column_names = {source.column.name for source in sources.values()}
    if column_names.issuperset(_EXPORT_MARKER_COLUMNS):
        return True
    required_names = {*_EXPORT_MARKER_COLUMNS, "ti_ms"}
    return any(names.contains_names(line, required_names) for line in non_data_text.splitlines())


def assemble_arguments(
    sources: dict[str, ColumnSource],
    external_sources: dict[str, ColumnSource],
    overrides: dict[str, Any],
    units: UnitOptions,
    flip_180: str | None,
    *,
    is_exported: bool,
) -> dict[str, Any]:
    """Combine a table's columns, the columns of other files and the caller's values.

    Args:
        sources: The table's columns by field.
        external_sources: The columns from other files by field, which replace the table's.
        overrides: The caller's values by field, which replace the table's. `preparations` is not applied.
        units: The units of the columns.
        flip_180: The argument of `read_sequence`.
        is_exported: Whether the table is from `write_sequence`, which omits only default values.

    Returns:
        The arguments of `Sequence` or `Sequence.spin_echo`.

    Raises:
        ValueError: If a column is invalid or ambiguous.
    """
    numeric_sources = {
        field: source
        for field, source in sources.items()
        if field in names.NUMERIC_FIELDS and field not in overrides
    }
    numeric_sources |= external_sources
    has_waveforms = any("_real" in field for field in sources)
    row_count = _count_rows(numeric_sources, has_waveforms)

    ti_ms = overrides.get("ti_ms", [])
    if "inversion_before" in sources and "ti_ms" in numeric_sources:
        ti_ms = units.convert_column(numeric_sources.pop("ti_ms"))  # one time for each index, not each row

    arguments: dict[str, Any] = {"ti_ms": {}, "spoiling": "gradient"} if is_exported else {}
    arguments |= convert_numeric_columns(numeric_sources, units, row_count, is_exported=is_exported)
    arguments |= _decode_text_columns(sources, overrides)
    arguments |= {field: value for field, value in overrides.items() if field != "preparations"}
    located_ti_ms = _locate_inversions(sources, ti_ms, row_count, is_exported)
    if located_ti_ms is not None:
        arguments["ti_ms"] = located_ti_ms

    if "flip_deg" in numeric_sources:
        label = numeric_sources["flip_deg"].label
        if flip_180 == "inversion":
            return inversions.convert_inversion_rows(arguments, label)
        if flip_180 is None and not is_exported and "spacing_ms" not in arguments:
            inversions.check_no_inversion_rows(arguments["flip_deg"], label)
    return arguments


def _count_rows(sources: dict[str, ColumnSource], has_waveforms: bool) -> int:
    """Return the length of the longest per-pulse column, or 1 if there is none."""
    row_counts = []
    for field, source in sources.items():
        if field in names.PER_PULSE_FIELDS:
            has_value = ~np.isnan(source.load_values())
            if has_waveforms:  # their samples may continue below the last pulse
                has_value = np.trim_zeros(has_value, "b")
            row_counts.append(len(has_value))
    return max(row_counts, default=1)


def _locate_inversions(
    sources: dict[str, ColumnSource],
    ti_ms: ArrayLike | Mapping[int, float] | None,
    row_count: int,
    is_exported: bool,
) -> Mapping[int, object] | None:
    """Assign `ti_ms` to the pulse indices of the table's inversions, or return None if it has none to use."""
    if ti_ms is None or isinstance(ti_ms, Mapping):
        return None
    if "inversion_before" in sources:
        return inversions.parse_index_column(sources["inversion_before"], ti_ms)
    if "ti_ms" in sources and np.isscalar(ti_ms):
        source = sources["ti_ms"]
        pulse_indices = np.flatnonzero(source.load_values() > 0).tolist()
        if pulse_indices and (len(pulse_indices) < row_count or is_exported):
            return dict.fromkeys(pulse_indices, ti_ms)
    return None


def _decode_text_columns(sources: dict[str, ColumnSource], overrides: dict[str, Any]) -> dict[str, Any]:
    """Decode the pulses, preparations and spoiling. An overridden column is skipped, so it may be invalid."""
    arguments: dict[str, Any] = {}
    for field in PULSE_COLUMN_PREFIXES:
        if field not in overrides and (pulse := decode_pulse(sources, field)):
            arguments[field] = pulse
    if any(field in sources for field in ("preparations", *names.PREPARATION_SAMPLE_COLUMNS)):
        arguments["preparations"] = decode_preparations(sources)
    if "spoiling" in sources and "spoiling" not in overrides:
        source = sources["spoiling"]
        arguments["spoiling"] = _get_single_value(
            source, {cell.lower() for cell in source.load_strings() if cell}
        )
    return arguments


def convert_numeric_columns(
    sources: dict[str, ColumnSource], units: UnitOptions, row_count: int, *, is_exported: bool
) -> dict[str, Any]:
    """Convert numeric columns to arguments of `Sequence`.

    Args:
        sources: The columns by field.
        units: Their units.
        row_count: The number of pulses.
        is_exported: Whether a TI in every row means an inversion before every pulse.

    Returns:
        The arguments by name, in degrees and milliseconds.

    Raises:
        ValueError: If a column is invalid or ambiguous, or an option of `units` has no column.
    """
    _check_options_used(sources, units)
    has_flips_in_radians = (
        "flip_deg" in sources and (sources["flip_deg"].meaning.unit or units.flip_unit) == "rad"
    )
    arguments: dict[str, Any] = {}
    for field, source in sources.items():
        values = units.convert_column(source, has_flips_in_radians=has_flips_in_radians)
        if field == "ti_ms":
            arguments[field] = inversions.parse_ti_column(source, values, row_count, is_exported)
        elif field in names.SCALAR_FIELDS:
            arguments[field] = _get_single_value(source, set(source.load_nonempty_values()))
        else:
            arguments[field] = _extract_per_pulse_values(source, values, row_count)
    return arguments


def _check_options_used(sources: dict[str, ColumnSource], units: UnitOptions) -> None:
    """Raise `ValueError` if a nominal flip angle or a base time is set, but no column uses it."""
    for option_name, field in _FIELD_OF_OPTION.items():
        if getattr(units, option_name) is not None and field not in sources:
            raise ValueError(
                Message(
                    f"No column gives {names.REQUIRED_FIELD_LABELS[field]}, so ",
                    format_keyword(option_name),
                    " has no use. Leave it out.",
                )
            )


def _get_single_value[T](source: ColumnSource, distinct_values: set[T]) -> T:
    """Return the value of a column that applies to the whole train. Raise `ValueError` unless it has one."""
    if len(distinct_values) != 1:
        raise ValueError(
            Message(
                f"{source.label} has {len(distinct_values)} different values. Pass one with ",
                format_keyword(source.meaning.field),
                ".",
            )
        )
    return next(iter(distinct_values))


def _extract_per_pulse_values(source: ColumnSource, values: FloatArray, row_count: int) -> FloatArray | float:
    """Return a column's scalar or its value for each pulse. Raise `ValueError` for an empty cell."""
    field = source.meaning.field
    is_empty = np.isnan(values)
    # A TR or TE that is filled in only in the first row applies to every row.
    has_one_value = values.size == 1 or (field in ("tr_ms", "te_ms") and is_empty[1:].all())
    # In a text table with several rows, a single flip angle is not broadcast.
    allows_scalar = field != "flip_deg" or row_count == 1 or not source.column.cells
    if has_one_value and not is_empty[0] and allows_scalar:
        return values[0]
    if is_empty[:row_count].any():
        index = int(is_empty.argmax())
        line_numbers = source.column.line_numbers
        location = f"on line {line_numbers[index]}" if line_numbers else f"for pulse {index}"
        raise ValueError(f"{source.label} has no value {location}. Fill it in, or delete that row.")
    return values[~is_empty]
