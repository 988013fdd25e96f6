"""Read a text table into columns of numbers, whatever its separator and decimal mark."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epgnet._utils.types import Array, FloatArray
from epgnet.files.tables import layout, names, numbers
from epgnet.files.tables.layout import NamePredicate, TextRow

#: The limits on a table's size, which bound the time and memory that a wrong file can take.
MAX_FILE_BYTES = 64 * 2**20
MAX_LINE_COUNT = 500_000
MAX_CELL_COUNT = 5_000_000
#: A file is not a table unless one of this many first data rows holds a number.
_CHECKED_ROW_COUNT = 100
#: Replaces the typographic minus, non-breaking spaces and the typographic apostrophe, and drops stray BOMs.
_ASCII_TRANSLATION = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'", "\ufeff": ""})


class Column(NamedTuple):
    """A column of a text table, or a variable of an array file.

    Attributes:
        name: Its name, or an empty string.
        load: Returns its values, with NaN for an empty cell. Raises `ValueError` for an invalid cell.
        cells: The text of its cells. It is empty for a variable.
        line_numbers: The line number of each cell. It is empty for a variable and for a horizontal table.
    """

    name: str
    load: Callable[[], Array]
    cells: tuple[str, ...] = ()
    line_numbers: tuple[int, ...] = ()


@dataclass(frozen=True)
class _ColumnParser:
    """The properties of a table that are needed to parse one of its columns."""

    path: Path
    separator: str
    decimal: str | None
    unambiguous_marks: set[str]
    line_numbers: tuple[int, ...]

    def parse_cells(self, cells: tuple[str, ...]) -> FloatArray:
        """Return the values of `cells`, or raise `ValueError` for the first that is not a number."""
        decimal_mark = self.decimal or numbers.detect_decimal_mark(
            self.path, cells, self.unambiguous_marks, self.separator
        )
        values = [numbers.parse_number(cell, decimal_mark) for cell in cells]
        if None in values:
            index = values.index(None)
            location = f"Line {self.line_numbers[index]}" if self.line_numbers else f"Value {index + 1}"
            raise ValueError(
                f"{location} of {str(self.path)!r} has {cells[index][:40]!r} where a number should be. "
                "Correct or delete it."
            )
        return np.array(values, np.float64)


def read_table(
    path: Path,
    decimal: str | None,
    column_count: int | None,
    is_known_name: NamePredicate = names.is_quantity,
) -> tuple[list[Column], str]:
    """Read a text table. A column's numbers are parsed only when it is loaded.

    Args:
        path: A UTF-8 text file.
        decimal: The decimal mark, or None to detect it.
        column_count: The number of columns, if it is known.
        is_known_name: Recognises column names. The header is the row with the most of them.

    Returns:
        The columns that are not empty, and the text of all other lines: titles, header and comments.

    Raises:
        ValueError: If the file is too large, is not a table of numbers, or has an ambiguous layout.
    """
    lines = _read_lines(path)
    try:
        separator = layout.detect_separator(path, lines, decimal, column_count, is_known_name)
        rows = list(layout.parse_rows(lines, separator, is_known_name))
    except csv.Error as error:
        raise ValueError(f"{str(path)!r} is not a table ({error}). Check its quotation marks.") from error
    if len(rows) * max((len(row.cells) for row in rows), default=0) > MAX_CELL_COUNT:
        raise ValueError(
            f"{str(path)!r} is over the limit of {MAX_CELL_COUNT:,} cells. Pass a smaller table."
        )
    header, body = layout.split_header_and_body(rows, is_known_name)
    if not any(row.number_count for row in body[:_CHECKED_ROW_COUNT]):
        raise ValueError(f"{str(path)!r} holds no rows of numbers. Check that it is the right file.")

    line_numbers: tuple[int, ...] = ()
    if not header and is_known_name(body[0].cells[0]):  # a horizontal table, with a row for each quantity
        header = [row.cells[0] for row in body]
        column_cells = [tuple(row.cells[1:]) for row in body]
    elif not header and len(body) == 1 and column_count in (None, 1):  # one quantity, on one line
        column_cells = [tuple(body[0].cells)]
    else:
        if separator == " " or decimal == separator == ",":
            _check_row_lengths(path, body, len(header or body[0].cells))
        column_cells = list(zip_longest(*(row.cells for row in body), fillvalue=""))
        line_numbers = tuple(row.line_number for row in body)
    if header and separator == ",":
        _check_all_columns_named(path, header, column_cells)

    unambiguous_marks = numbers.find_unambiguous_marks(chain.from_iterable(column_cells))
    parser = _ColumnParser(path, separator, decimal, unambiguous_marks, line_numbers)
    columns = [
        Column(name or "", partial(parser.parse_cells, cells), cells, line_numbers)
        for name, cells in zip_longest(header, column_cells)
        if cells and any(cells)
    ]
    return columns, _join_non_data_lines(lines, body)


def _read_lines(path: Path) -> list[str]:
    """Return the lines of a text file, each with a line break, after checking its size and encoding."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{str(path)!r} is over the limit of {MAX_FILE_BYTES // 2**20} MiB for a table.")
    text = path.read_text("utf-8-sig", errors="replace").translate(_ASCII_TRANSLATION)
    if "\0" in text:
        raise ValueError(
            f"{str(path)!r} is not UTF-8 text. Save it as CSV UTF-8, or pass a .mat, .npz, .npy or .seq file."
        )
    if text.count("\n") > MAX_LINE_COUNT:
        raise ValueError(
            f"{str(path)!r} is over the limit of {MAX_LINE_COUNT:,} lines. Pass a smaller table."
        )
    return [f"{line}\n" for line in text.split("\n")]


def _check_row_lengths(path: Path, body: list[TextRow], column_count: int) -> None:
    """Raise `ValueError` for a row of another length, whose values could fall into the wrong columns."""
    for row in body:
        if len(row.cells) != column_count:
            raise ValueError(
                f"Line {row.line_number} of {str(path)!r} has {len(row.cells)} values for "
                f"{column_count} columns. Fill each cell, or separate them by semicolons."
            )


def _check_all_columns_named(path: Path, header: list[str], column_cells: list[tuple[str, ...]]) -> None:
    """Raise `ValueError` for values beyond the header, as when decimal commas were split as separators."""
    if any(any(cells) for cells in column_cells[len(header) :]):
        raise ValueError(
            f"{str(path)!r} has rows with more values than its {len(header)} names. If commas are both its "
            "separator and its decimal mark, save it with semicolons. Otherwise name every column."
        )


def _join_non_data_lines(lines: list[str], body: list[TextRow]) -> str:
    """Concatenate the lines on which no row of `body` starts."""
    data_line_numbers = {row.line_number for row in body}
    return "".join(line for line_number, line in enumerate(lines, 1) if line_number not in data_line_numbers)
