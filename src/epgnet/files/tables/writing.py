"""Write a sequence as a text table that reads back unchanged."""

import csv
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from epgnet._utils import storage
from epgnet._utils.types import PathLike
from epgnet.files.arguments import get_sequence_arguments
from epgnet.files.tables.names import PER_PULSE_FIELDS
from epgnet.files.tables.preparations import encode_preparations
from epgnet.files.tables.pulses import PULSE_COLUMN_PREFIXES, encode_pulse
from epgnet.files.tables.text import MAX_CELL_COUNT, MAX_LINE_COUNT
from epgnet.sequence import Sequence

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


def write_table(path: PathLike, sequence: Sequence) -> None:
    """Write a sequence as a table, atomically.

    Args:
        path: The file, with a suffix in `SEPARATOR_BY_SUFFIX`.
        sequence: The sequence.

    Raises:
        ValueError: If the table would be too large for `read_table`.
    """
    columns = _build_columns(sequence)
    row_count = max(map(len, columns.values()))
    if row_count >= min(MAX_LINE_COUNT, MAX_CELL_COUNT // len(columns)):
        raise ValueError(
            f"sequence needs {row_count:,} rows for its waveforms, more than a table may have. "
            "Keep it in a saved dictionary, or sample the waveforms more coarsely."
        )
    separator = SEPARATOR_BY_SUFFIX[Path(path).suffix.lower()]
    column_cells = [map(_format_cell, values) for values in columns.values()]
    with (
        storage.write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as stream,
    ):
        writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip_longest(*column_cells, fillvalue=""))


def _build_columns(sequence: Sequence) -> dict[str, Any]:
    """Return the values of each column by name. A value for the whole train is repeated in every row."""
    arguments = get_sequence_arguments(sequence)
    row_count = len(sequence)
    leading_columns = {name: arguments[name] for name in PER_PULSE_FIELDS if name in arguments}
    columns = leading_columns | arguments
    columns["ti_ms"] = [sequence.ti_ms.get(pulse_index, "") for pulse_index in range(row_count)]
    if "spoiling" not in sequence.extras:
        del columns["spoiling"]
    for argument_name in PULSE_COLUMN_PREFIXES:
        if pulse := columns.pop(argument_name, None):
            columns |= encode_pulse(pulse, argument_name)
    if preparations := columns.pop("preparations"):
        columns |= encode_preparations(preparations, row_count)
    return {
        name: [value] * row_count if np.isscalar(value) else value
        for name, value in columns.items()
        if value is not None
    }


def _format_cell(value: str | float) -> str:
    """Return a string unchanged, and a number as the shortest text that reads back exactly."""
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")
