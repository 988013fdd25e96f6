"""Read a sequence from a table, a MATLAB or NumPy file, a Pulseq file or a DICOM series."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword, join_messages
from epgnet._utils.types import PathLike
from epgnet.files import arguments, pulseq
from epgnet.files.dicom import is_dicom
from epgnet.files.dicom.series import read_series
from epgnet.files.dicom.timing import read_timing
from epgnet.files.paths import check_existing_file
from epgnet.files.pulses import read_pulse
from epgnet.files.stored import read_stored_sequence
from epgnet.files.tables import assembly, names
from epgnet.files.tables.columns import (
    ColumnNames,
    ColumnSource,
    assign_fields,
    format_column_names,
    read_columns,
    read_single_column,
)
from epgnet.files.tables.numbers import DECIMAL_MARKS
from epgnet.files.tables.pulses import PULSE_COLUMN_PREFIXES
from epgnet.files.tables.text import Column
from epgnet.files.tables.units import UnitOptions
from epgnet.sequence import Sequence

#: A mention of an inversion time in a title or comment, such as "TI = 18".
_TI_COMMENT = re.compile(r"\b(TI|inversion[ _]time)(?![a-z])[^\n\d]{0,12}\d[\d.]*", re.IGNORECASE)


@dataclass(frozen=True)
class _TableOptions:
    """The arguments of `read_sequence` that describe the layout of a table."""

    columns: ColumnNames | None
    ignore: str | Iterable[str]
    decimal: str | None
    flip_180: str | None


def read_sequence(
    path: PathLike,
    *,
    columns: ColumnNames | None = None,
    ignore: str | Iterable[str] = (),
    decimal: str | None = None,
    flip_unit: str | None = None,
    phase_unit: str | None = None,
    time_unit: str | None = None,
    nominal_flip_deg: float | None = None,
    base_tr_ms: float | None = None,
    base_te_ms: float | None = None,
    flip_180: str | None = None,
    heartbeats_ms: ArrayLike | PathLike | None = None,
    trigger_times_ms: ArrayLike | PathLike | None = None,
    field_t: float | None = None,
    assume_ideal_crushers: bool = False,
    **fields: Any,
) -> Sequence:
    """Read a schedule from a text table, or a .mat, .npz, .npy or Pulseq .seq file.

    Nothing is guessed: an ambiguous file raises a `ValueError` that names the keyword that resolves the
    ambiguity.

    A DICOM directory of spin echoes gives its own timing. It needs `pulse`, and takes `series`,
    `refocus_deg`, `excitation_deg`, `refocusing_pulse`, `refocusing_width`, `shot_tr_ms`,
    `inversion_efficiency`, `echo_spacing_ms` and `ignore_fields`.

    Args:
        path: The file. One column with no header holds flip angles.
        columns: The meaning of each column in order, as in `["flip", "tr (s)", None]`, or of some by
            name, as in `{"theta": "flip"}`. None skips a column.
        ignore: Columns or variables to skip. `"*"` skips all whose meaning is not known.
        decimal: The decimal mark of a table, `"."` or `","`.
        flip_unit: `"deg"` or `"rad"`, for flip angles whose name states no unit.
        phase_unit: `"deg"` or `"rad"`, for RF phases whose name states no unit.
        time_unit: `"ms"`, `"s"` or `"us"`, for times whose name states no unit.
        nominal_flip_deg: The angle of which the file's flips are fractions.
        base_tr_ms: The time to which the file's TRs are added.
        base_te_ms: The time to which the file's TEs are added.
        flip_180: What rows near 180 degrees are: `"pulse"`, or `"inversion"` with the row's TR as TI.
        heartbeats_ms: For a triggered Pulseq file, the time from each trigger to the next: a list, a table,
            or one number for a constant heart rate.
        trigger_times_ms: The time of each trigger, as an alternative to `heartbeats_ms`.
        field_t: The field strength in tesla, for a Pulseq file with offsets in parts per million.
        assume_ideal_crushers: Read a Pulseq file in which a preparation's crusher is missing or is undone
            later, as if that crusher worked. The echoes that it really leaves can move T1 and T2 by 40%.
        **fields: Arguments of `Sequence`, which supply or override the file's. Numbers and pulses may
            name a second file, as in `tr_ms="tr.txt"`. A file that does not state them needs `pulse` and
            `ti_ms`, which may be `"none"`. `preparations` changes only the pulses that it names. With
            `spacing_ms` they are arguments of `Sequence.spin_echo`, and the flips are refocusing angles.

    Returns:
        The sequence, in degrees and milliseconds.

    Raises:
        ValueError: If the file cannot be read, is ambiguous or lacks a required value, or if a keyword is
            invalid or does not apply to the file's format.
    """
    units = UnitOptions(flip_unit, phase_unit, time_unit, nominal_flip_deg, base_tr_ms, base_te_ms)
    table_options = _TableOptions(columns, ignore, decimal, flip_180)
    pulseq_options: dict[str, Any] = {
        "heartbeats_ms": heartbeats_ms,
        "trigger_times_ms": trigger_times_ms,
        "field_t": field_t,
        "assume_ideal_crushers": assume_ideal_crushers or None,
    }
    if is_dicom(path):
        series = read_series(path, fields.pop("series", None))
        # `read_timing` raises ValueError for each option of another format that is not None.
        other_options: dict[str, Any] = vars(table_options) | pulseq_options | vars(units)
        other_options["ignore"] = ignore or None
        return read_timing(series, **fields, **other_options)

    file_path = check_existing_file(path)
    if file_path.suffix.lower() == ".bseq":
        raise ValueError(
            f"{str(file_path)!r} is a binary Pulseq file, and only the text format is read. "
            "Load it in Pulseq, and write it as a .seq file."
        )
    if isinstance(fields.get("ti_ms"), str) and fields["ti_ms"].lower() == "none":
        fields["ti_ms"] = None
    _check_keywords(fields, table_options)
    overrides, external_sources = _read_referenced_files(fields, decimal)

    sequence: Sequence | None
    if pulseq.is_pulseq(file_path):
        overrides_inversions = "ti_ms" in fields or "inversion_efficiency" in fields
        sequence = pulseq.read_pulseq(
            file_path, **pulseq_options, decimal=decimal, ideal_inversions=overrides_inversions
        )
    else:
        _check_no_pulseq_options(file_path, pulseq_options)
        sequence = read_stored_sequence(file_path)
    if sequence is None:
        return _read_table_sequence(file_path, table_options, units, overrides, external_sources)

    _check_no_table_options(file_path, table_options)
    overrides |= assembly.convert_numeric_columns(external_sources, units, len(sequence), is_exported=True)
    file_arguments = arguments.get_sequence_arguments(sequence)
    return arguments.build_sequence(arguments.merge_arguments(file_path, file_arguments, overrides))


def _check_keywords(fields: dict[str, Any], options: _TableOptions) -> None:
    """Raise `ValueError` for an unknown field, an invalid option, or `flip_180` without inversions."""
    for name in fields:
        if name not in arguments.ARGUMENT_NAMES:
            raise ValueError(
                f"{name} is not a keyword of read_sequence. "
                f"The fields are {', '.join(arguments.ARGUMENT_NAMES)}."
            )
    if options.decimal is not None:
        validation.check_choice("decimal", options.decimal, DECIMAL_MARKS)
    if options.flip_180 is not None:
        validation.check_choice("flip_180", options.flip_180, ("inversion", "pulse"))
    if options.flip_180 == "inversion" and "ti_ms" in fields and fields["ti_ms"] is None:
        raise ValueError(
            Message(
                format_keyword("flip_180", "inversion"),
                " contradicts ",
                format_keyword("ti_ms", "none"),
                ". Leave one out.",
            )
        )


def _check_no_pulseq_options(path: Path, pulseq_options: dict[str, Any]) -> None:
    """Raise `ValueError` if an option for Pulseq files is set."""
    for name, value in pulseq_options.items():
        if value is not None:
            raise ValueError(
                Message(
                    format_keyword(name), f" is for Pulseq files, and {str(path)!r} is not one. Leave it out."
                )
            )


def _check_no_table_options(path: Path, options: _TableOptions) -> None:
    """Raise `ValueError` if an option for columns is set. `decimal` may apply to a second file."""
    if options.columns or options.ignore or options.flip_180:
        raise ValueError(
            Message(
                f"{str(path)!r} holds a whole sequence. Leave out ",
                format_keyword("columns"),
                ", ",
                format_keyword("ignore"),
                " and ",
                format_keyword("flip_180"),
                ".",
            )
        )


def _read_referenced_files(
    fields: dict[str, Any], decimal: str | None
) -> tuple[dict[str, Any], dict[str, ColumnSource]]:
    """Split `fields` into values, with pulses read from their files, and columns of other files."""
    overrides = {}
    external_sources = {}
    for name, value in fields.items():
        is_path = isinstance(value, str | os.PathLike)
        if is_path and name in PULSE_COLUMN_PREFIXES:
            overrides[name] = read_pulse(value, refocusing=name == "refocusing_pulse")
        elif is_path and name in names.NUMERIC_FIELDS:
            external_sources[name] = read_single_column(check_existing_file(value), name, decimal)
        else:
            overrides[name] = value
    return overrides, external_sources


def _read_table_sequence(
    path: Path,
    options: _TableOptions,
    units: UnitOptions,
    overrides: dict[str, Any],
    external_sources: dict[str, ColumnSource],
) -> Sequence:
    """Read a sequence from the columns of a text table, or from the variables of an array file."""
    column_names = options.columns
    column_count = None
    if column_names is not None and not isinstance(column_names, Mapping):
        column_names = [column_names] if isinstance(column_names, str) else list(column_names)
        column_count = len(column_names)
    ignored_names = [options.ignore] if isinstance(options.ignore, str) else list(options.ignore)
    columns, non_data_text = read_columns(path, options.decimal, column_count)
    sources = assign_fields(path, columns, column_names, ignored_names)

    caller_fields = [*overrides, *external_sources]
    if column_names is None and "flip_deg" in caller_fields and len(columns) == 1 and not columns[0].name:
        raise ValueError(
            Message(
                f"{str(path)!r} has one column and no header. Say what it holds, as in ",
                format_keyword("columns", ["tr"]),
                ".",
            )
        )
    _check_required_fields(path, columns, {*sources, *caller_fields})

    is_exported = assembly.is_exported_table(sources, non_data_text)
    file_arguments = assembly.assemble_arguments(
        sources, external_sources, overrides, units, options.flip_180, is_exported=is_exported
    )
    # Assembly converts the caller's fields too, as when it drops inversion rows. They remain overrides.
    converted_overrides = {name: file_arguments.pop(name) for name in caller_fields if name != "preparations"}
    merged_arguments = arguments.merge_arguments(path, file_arguments, overrides | converted_overrides)
    ti_match = _TI_COMMENT.search(non_data_text)
    arguments.check_complete(path, merged_arguments, ti_match[0] if ti_match else "")
    return arguments.build_sequence(merged_arguments)


def _check_required_fields(path: Path, columns: list[Column], present_fields: set[str]) -> None:
    """Raise `ValueError` if the flip angles are missing, or the TR or TE of a gradient-echo train."""
    required_fields = ["flip_deg"] if "spacing_ms" in present_fields else list(names.REQUIRED_FIELD_LABELS)
    missing_fields = [field for field in required_fields if field not in present_fields]
    if not missing_fields:
        return
    missing_labels = " or ".join(names.REQUIRED_FIELD_LABELS[field] for field in missing_fields)
    message = Message(
        f"{str(path)!r} gives no {missing_labels}; it has {format_column_names(columns) or 'nothing'}. Pass ",
        join_messages(" and ", map(format_keyword, missing_fields)),
        " with a number or a second file.",
    )
    if missing_fields == ["tr_ms", "te_ms"]:
        message = Message(message, " For spin echoes, give ", format_keyword("spacing_ms"), ".")
    raise ValueError(message)
