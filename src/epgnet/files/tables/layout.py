"""Detect the layout of a text table: its separator, titles, header, row of units and data rows."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from epgnet._utils.messages import Message, format_keyword
from epgnet.files.tables import names
from epgnet.files.tables.numbers import PLAIN_NUMBER, is_number

#: Returns whether a cell is the name of a column.
type NamePredicate = Callable[[str], bool]

#: The candidate separators. The first one wins a tie.
_SEPARATORS = ("\t", ";", "|", " ", ",")
#: The separator and the header are detected in this many rows. More would allow longer titles, but cost time.
_SAMPLE_ROW_COUNT = 200
#: A candidate header is scored on this many cells, which bounds the time for a very long row.
_SAMPLE_CELL_COUNT = 100
#: `_MALFORMED_NUMBER` is matched against this many characters, which bounds its backtracking.
_SAMPLE_CHARACTER_COUNT = 50

#: Excel's separator declaration, or a Markdown code fence.
_IGNORED_LINE = re.compile(r"(sep=.|```\w*)\s*")
#: The start of a comment. `#` as a column name, and a spreadsheet's error such as `#DIV/0!`, are not one.
_COMMENT_PREFIX = re.compile(r'^\s*(#+(?![#,;|\t]|N/A|[A-Z/0]+[!?])|%+|//)\s*|^(?="#)')
#: A cell that was meant as a number, such as `1O.5`, `about 10`, `#DIV/0!` or `NaN`.
_MALFORMED_NUMBER = re.compile(
    r"[-+]?[\d.,]+\S{0,3}( \S{1,3})?|[a-z~<>]+ [\d.,]+|\S+ \d+[.,]\d+|#\S+|(?i:nan|n/a|-?inf)"
)
#: Text after a comma that is more likely decimals than a number: it has a leading zero, seven digits or more,
#: or an exponent.
_DECIMALS = re.compile(r"0\d+|\d{7,}|.*[eE].*")
#: What a row of units may hold besides the units of `names.parse_unit`.
_OTHER_UNITS = ("", "-", "hz")


class TextRow(NamedTuple):
    """A row of a text table.

    Attributes:
        line_number: The line on which it starts, counted from 1.
        cells: Its cells, without the empty ones at its end.
        is_comment: Whether the line starts with a comment prefix, which `cells` omits.
    """

    line_number: int
    cells: list[str]
    is_comment: bool

    @property
    def number_count(self) -> int:
        """The number of cells that are numbers."""
        return sum(map(is_number, self.cells))

    @property
    def is_data(self) -> bool:
        """Whether this is not a comment, and most of its non-empty cells are numbers."""
        return not self.is_comment and 2 * self.number_count > sum(map(bool, self.cells))


def parse_rows(lines: list[str], separator: str, is_known_name: NamePredicate) -> Iterator[TextRow]:
    """Split lines into rows of cells.

    Args:
        lines: The lines, each with its line break.
        separator: The column separator.
        is_known_name: Recognises column names, which may contain spaces even if spaces separate them.

    Yields:
        The rows that are not empty.

    Raises:
        csv.Error: If the quotation marks are unbalanced.
    """
    create_reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader = create_reader(_COMMENT_PREFIX.sub("", line, 1) for line in lines)
    line_index = 0
    for record in reader:
        cells = [" ".join(cell.split()) for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _IGNORED_LINE.fullmatch(lines[line_index]):
            row = TextRow(line_index + 1, cells, bool(_COMMENT_PREFIX.match(lines[line_index])))
            if separator == " " and not row.number_count:
                row = row._replace(cells=_join_name_words(cells, is_known_name))
            yield row
        if reader.line_num > line_index + 1:
            # The record spans lines. A strict reader accepts a quoted line break, but raises for a stray
            # quotation mark that has merged rows.
            list(create_reader(lines[line_index : reader.line_num], strict=True))
        line_index = reader.line_num


def _join_name_words(words: list[str], is_known_name: NamePredicate) -> list[str]:
    """Rejoin names such as "Flip angle (deg)" in a header that was split at spaces."""
    cells = words[:1]
    for word in words[1:]:
        joined_name = f"{cells[-1]} {word}"
        if is_known_name(joined_name) or (word.startswith(("(", "[")) and not names.parse_unit(cells[-1])):
            cells[-1] = joined_name
        else:
            cells.append(word)
    return cells


def detect_separator(
    path: Path, lines: list[str], decimal: str | None, column_count: int | None, is_known_name: NamePredicate
) -> str:
    """Detect the column separator, which is the one that leaves the most digits in numeric cells.

    Args:
        path: The table's file, for error messages.
        lines: The lines, each with its line break.
        decimal: The decimal mark, if it is known.
        column_count: The number of columns, if it is known.
        is_known_name: Recognises column names.

    Returns:
        The separator.

    Raises:
        ValueError: If rows such as `12,5` may be either one column or two.
    """
    sample_rows = {
        separator: _parse_sample_rows(lines, separator, is_known_name) for separator in _SEPARATORS
    }
    scores = {separator: _count_parsed_digits(rows, separator) for separator, rows in sample_rows.items()}
    best_separator = max(scores, key=scores.__getitem__)
    header, body = split_header_and_body(sample_rows[best_separator], is_known_name)
    comma_header, comma_body = split_header_and_body(sample_rows[","], is_known_name)
    if all(len(row.cells) == 1 for row in comma_body) or any(len(row.cells) > 1 for row in body):
        return best_separator

    # The rows are like "12,5": one number with a decimal comma, or two numbers.
    has_several_columns = len(comma_header) > 1 or (column_count or 1) > 1
    if has_several_columns or decimal == "." or scores[best_separator] < scores[","]:
        return ","
    has_decimal_commas = any(len(row.cells) == 1 or _DECIMALS.fullmatch(row.cells[1]) for row in comma_body)
    if best_separator == "," or header or has_decimal_commas or decimal == "," or column_count == 1:
        return best_separator
    if not body:  # `read_table` reports a table without data rows
        return best_separator
    raise ValueError(
        Message(
            f"Line {body[0].line_number} of {str(path)!r}, {body[0].cells[0]!r}, is one number with a "
            "decimal comma or two columns. Pass ",
            format_keyword("decimal", ","),
            ", or name the columns, as in ",
            format_keyword("columns", ["flip", "tr"]),
            ".",
        )
    )


def _parse_sample_rows(lines: list[str], separator: str, is_known_name: NamePredicate) -> list[TextRow]:
    """Return the first rows, up to any quoting error. Parsing the whole table reports that error."""
    rows = []
    with suppress(csv.Error):
        for row in islice(parse_rows(lines, separator, is_known_name), _SAMPLE_ROW_COUNT):
            rows.append(row)
    return rows


def _count_parsed_digits(rows: list[TextRow], separator: str) -> int:
    """Count the digits in the cells that are numbers, outside comments."""
    # Spaces also split titles, so with that separator only the data rows count.
    scored_rows = (row for row in rows if (row.is_data if separator == " " else not row.is_comment))
    numeric_cells = (cell for row in scored_rows for cell in row.cells if PLAIN_NUMBER.fullmatch(cell))
    return sum(character.isdigit() for cell in numeric_cells for character in cell)


def split_header_and_body(
    rows: list[TextRow], is_known_name: NamePredicate
) -> tuple[list[str], list[TextRow]]:
    """Separate the header from the data, and drop titles and comments.

    Args:
        rows: The rows of the table.
        is_known_name: Recognises column names. The header is the last row with the most of them.

    Returns:
        The column names, joined with any row of units below them, and the data rows. The list of names is
        empty if the table has no header.
    """
    data_start = _find_consecutive_data_rows(rows)
    name_counts = [_count_known_names(row, is_known_name) for row in rows[:data_start]]
    if any(name_counts):
        body_start = len(name_counts) - name_counts[::-1].index(max(name_counts))
        header = rows[body_start - 1].cells
        if body_start < len(rows) and _is_unit_row(rows[body_start]):
            names_and_units = zip_longest(header, rows[body_start].cells, fillvalue="")
            header = [_append_unit(name, unit) for name, unit in names_and_units]
            body_start += 1
    else:
        sample_rows = enumerate(rows[:_SAMPLE_ROW_COUNT])
        data_indices = (index for index, row in sample_rows if row.is_data or _is_malformed_data_row(row))
        body_start = next(data_indices, data_start)
        has_header = 0 < body_start < len(rows) and _is_header_of(rows[body_start - 1], rows[body_start])
        header = rows[body_start - 1].cells if has_header else []
    return header, [row for row in rows[body_start:] if not row.is_comment]


def _find_consecutive_data_rows(rows: list[TextRow]) -> int:
    """Return the index of the first data row that no other kind of row follows, or the sample's length."""
    sample_count = min(len(rows), _SAMPLE_ROW_COUNT)
    for index in range(sample_count):
        if all(row.is_data for row in rows[index : index + 2]):
            return index
    return sample_count


def _count_known_names(row: TextRow, is_known_name: NamePredicate) -> int:
    """Count the column names in `row`. A row with a number is not a header, and scores 0."""
    if row.number_count:
        return 0
    return sum(map(is_known_name, row.cells[:_SAMPLE_CELL_COUNT]))


def _is_unit_row(row: TextRow) -> bool:
    """Return whether every cell of `row` is a unit or empty."""
    return all(names.parse_unit(cell) or cell.lower() in _OTHER_UNITS for cell in row.cells)


def _append_unit(name: str, unit: str) -> str:
    """Return `name` followed by `unit`, unless it already states that unit."""
    if name.lower().endswith(f"_{unit.lower()}"):
        return name
    meaning = names.parse_column_name(name)
    if meaning and meaning.unit and meaning.unit == names.parse_unit(unit):
        return name
    return f"{name} {unit}".strip(" -")


def _is_malformed_data_row(row: TextRow) -> bool:
    """Return True if `row` is a malformed data row and not a title, so that it must not be skipped."""
    if row.is_comment or not _MALFORMED_NUMBER.fullmatch(row.cells[0][:_SAMPLE_CHARACTER_COUNT]):
        return False
    return len(row.cells) <= row.number_count + 1


def _is_header_of(row: TextRow, first_data_row: TextRow) -> bool:
    """Return whether `row`, which has no known name and precedes the data, is a header and not a title."""
    if row.is_comment or row.number_count or len(row.cells) != len(first_data_row.cells):
        return False
    if len(row.cells) > 1:
        return True
    is_phrase = " " in row.cells[0] and not row.cells[0][0].isdigit()
    is_adjacent = row.line_number >= first_data_row.line_number - 1
    return is_adjacent and not is_phrase
