"""Parse the numbers in a table's cells, with either decimal mark and any thousands separator."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from epgnet._utils.messages import Message, format_keyword

DECIMAL_MARKS = (".", ",")
#: A number without a thousands separator.
PLAIN_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
#: A number with a thousands separator, which is group 1. Group 3 is the decimal mark and the decimals.
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", re.ASCII)
_BOOLEAN_VALUES = {"true": 1, "yes": 1, "false": 0, "no": 0}
_MISSING_VALUES = dict.fromkeys(("", "nan", "na", "n/a", "-"), math.nan)
_WORD_VALUES = _BOOLEAN_VALUES | _MISSING_VALUES


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with one decimal mark or the other."""
    return bool(PLAIN_NUMBER.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell))


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Parse one cell.

    Args:
        cell: A number, a Boolean word such as `yes`, or a missing value such as `n/a`.
        decimal_mark: `"."` or `","`.

    Returns:
        The value, NaN if it is missing, or None if the cell is invalid.
    """
    grouped_match = _GROUPED_NUMBER.fullmatch(cell)
    if grouped_match and grouped_match[1] != decimal_mark:
        cell = cell.replace(grouped_match[1], "")
    other_mark = "," if decimal_mark == "." else "."
    if PLAIN_NUMBER.fullmatch(cell) and other_mark not in cell:
        return float(cell.replace(",", "."))
    return _WORD_VALUES.get(cell.lower())


def find_unambiguous_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that are decimal marks in `cells`, because they cannot be thousands separators."""
    marks: set[str] = set()
    for cell in set(cells):
        if grouped_match := _GROUPED_NUMBER.fullmatch(cell):
            if grouped_match[3]:
                marks.add(grouped_match[3][0])
        elif PLAIN_NUMBER.fullmatch(cell):
            marks.update(mark for mark in DECIMAL_MARKS if mark in cell)
    return marks


def detect_decimal_mark(path: Path, cells: tuple[str, ...], table_marks: set[str], separator: str) -> str:
    """Detect the decimal mark of one column.

    Args:
        path: The table's file, for error messages.
        cells: The column's cells.
        table_marks: The result of `find_unambiguous_marks` for the whole table.
        separator: The table's column separator.

    Returns:
        `"."` or `","`.

    Raises:
        ValueError: If the column has both marks, or a number such as `1.500` remains ambiguous.
    """
    column_marks = find_unambiguous_marks(cells)
    if len(column_marks) > 1:
        raise ValueError(f"{str(path)!r} mixes decimal points and commas in one column. Use one of them.")
    ambiguous_cell = next((cell for cell in cells if _is_ambiguous(cell, column_marks)), None)
    if ambiguous_cell is None:
        return next(iter(column_marks or table_marks), ".")

    mark = ambiguous_cell[-4]  # three digits follow it
    # A spreadsheet that separates thousands leaves the smaller numbers without any mark.
    is_in_every_cell = all(mark in cell for cell in cells if cell)
    is_plausible = is_in_every_cell or (mark == "." and separator != ";")
    if not column_marks and (table_marks == {mark} or (not table_marks and is_plausible)):
        return mark
    raise ValueError(
        Message(
            f"{str(path)!r} has {ambiguous_cell!r}, in which {mark!r} may mark decimals or thousands. "
            "Name the decimal mark: pass ",
            format_keyword("decimal", "."),
            " or ",
            format_keyword("decimal", ","),
            ".",
        )
    )


def _is_ambiguous(cell: str, decimal_marks: set[str]) -> bool:
    """Return whether `cell` is like `1.500`, with a mark that is not among the known `decimal_marks`."""
    if not PLAIN_NUMBER.fullmatch(cell):
        return False
    grouped_match = _GROUPED_NUMBER.fullmatch(cell)
    return grouped_match is not None and grouped_match[1] not in decimal_marks
