"""List the columns or variables of a schedule file, and assign each to a field of `Sequence`."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epgnet._utils.messages import Message, format_argument_value, format_keyword
from epgnet._utils.types import Array, FloatArray
from epgnet.files import arrays
from epgnet.files.tables import names
from epgnet.files.tables.names import ColumnMeaning
from epgnet.files.tables.text import Column, read_table
from epgnet.sequence import MAX_PULSE_COUNT

#: The `columns` argument of `read_sequence`: a name for each column in order, or new names by old name.
type ColumnNames = Iterable[str | None] | Mapping[str, str | None]

#: A larger variable is not loaded. The limit allows a matrix of 20 columns for the longest train.
_MAX_VARIABLE_SIZE = 20 * MAX_PULSE_COUNT
#: An error message lists at most this many column names.
_MAX_LISTED_COLUMN_COUNT = 12
#: An error message quotes the value of the `columns` argument only up to this length.
_MAX_QUOTED_LENGTH = 90


class ColumnSource(NamedTuple):
    """A column that is assigned to a field.

    Attributes:
        path: The column's file.
        column: The column.
        meaning: Its field and unit.
    """

    path: Path
    column: Column
    meaning: ColumnMeaning

    @property
    def label(self) -> str:
        """The column's name and file, for error messages."""
        return f"{self.column.name!r} in {str(self.path)!r}" if self.column.name else repr(str(self.path))

    def load_values(self) -> FloatArray:
        """Load the column's numbers.

        Returns:
            The values in the file's unit, (rows,), with NaN for an empty cell.

        Raises:
            ValueError: If the column is not a vector of real numbers.
        """
        array = np.squeeze(self.column.load())
        if array.ndim > 1 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.label} holds {array.dtype} of shape {array.shape}. Save one row of real numbers."
            )
        return np.atleast_1d(array).astype(np.float64)

    def load_nonempty_values(self) -> FloatArray:
        """Load the column's numbers, without the empty cells."""
        array = self.load_values()
        return array[~np.isnan(array)]

    def load_strings(self) -> list[str]:
        """Load the column's cells as stripped text."""
        return [str(cell).strip() for cell in self.column.cells or self.column.load().ravel()]


def load_optional_column(sources: Mapping[str, ColumnSource], field: str) -> FloatArray:
    """Load the non-empty values of `sources[field]`, or return an empty array if there is no such column."""
    return sources[field].load_nonempty_values() if field in sources else np.empty(0)


def format_column_names(columns: Iterable[Column]) -> str:
    """Return the names of `columns` as a list for an error message."""
    labels = [repr(column.name[:40]) if column.name else "a column with no name" for column in columns]
    text = ", ".join(labels[:_MAX_LISTED_COLUMN_COUNT])
    omitted_count = len(labels) - _MAX_LISTED_COLUMN_COUNT
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def read_columns(
    path: Path, decimal: str | None = None, column_count: int | None = None
) -> tuple[list[Column], str]:
    """List the columns of a text table, or the variables of a NumPy or MATLAB file.

    Args:
        path: The file.
        decimal: A text table's decimal mark, or None to detect it.
        column_count: A text table's number of columns, if it is known.

    Returns:
        The columns, and the text of a table's titles, header and comments.

    Raises:
        ValueError: If the file cannot be read, or its layout is ambiguous.
    """
    if path.suffix.lower() in arrays.SUFFIXES:
        return _read_array_columns(path), ""
    return read_table(path, decimal, column_count)


def _read_array_columns(path: Path) -> list[Column]:
    """List the non-empty variables of an array file. A single matrix of unknown name is split in columns."""
    columns = [
        Column(name, partial(_load_variable, path, name, variable))
        for name, variable in arrays.list_variables(path).items()
        if math.prod(variable.shape)
    ]
    if len(columns) != 1 or names.parse_column_name(columns[0].name):
        return columns
    matrix = columns[0].load().squeeze()
    if matrix.ndim != 2:
        return columns
    vectors = matrix.T if matrix.shape[0] >= matrix.shape[1] else matrix  # the longer axis is the pulse
    return [Column("", vector.copy) for vector in vectors]


def _load_variable(path: Path, name: str, variable: arrays.StoredArray) -> Array:
    """Load a variable, or raise `ValueError` if it is too large to be a schedule."""
    if math.prod(variable.shape) > _MAX_VARIABLE_SIZE:
        raise ValueError(
            f"{name!r} in {str(path)!r} has shape {variable.shape}, but a schedule has at most "
            f"{MAX_PULSE_COUNT:,} pulses. Check that this is the schedule."
        )
    return variable.load()


def list_recognized_columns(path: Path, columns: list[Column]) -> list[ColumnSource]:
    """Return those `columns` of the file `path` whose names are recognised, with their meanings."""
    return [
        ColumnSource(path, column, meaning)
        for column in columns
        if (meaning := names.parse_column_name(column.name))
    ]


def read_single_column(path: Path, field: str, decimal: str | None) -> ColumnSource:
    """Read the column for one field from a second file.

    Args:
        path: The file.
        field: The field, such as `"tr_ms"`.
        decimal: A text table's decimal mark, or None to detect it.

    Returns:
        The column that is named for `field`, or the only column if its name is not recognised.

    Raises:
        ValueError: If there is no such column, or more than one.
    """
    columns, _ = read_columns(path, decimal)
    sources = list_recognized_columns(path, columns)
    matching_sources = [source for source in sources if source.meaning.field == field]
    if len(matching_sources) == 1:
        return matching_sources[0]
    if len(columns) == 1 and not sources:
        return ColumnSource(path, columns[0], ColumnMeaning(field))
    raise ValueError(
        f"{field} = {str(path)!r} has {len(columns)} columns: {format_column_names(columns)}. "
        f"Pass a file with one column, or with one named {field!r}."
    )


def assign_fields(
    path: Path, columns: list[Column], column_names: ColumnNames | None, ignored_names: list[str]
) -> dict[str, ColumnSource]:
    """Assign each column to a field. Comments and row numbers are skipped.

    Args:
        path: The columns' file.
        columns: The columns.
        column_names: The `columns` argument of `read_sequence`.
        ignored_names: The columns to skip. `"*"` skips all whose names are not recognised.

    Returns:
        The columns by field.

    Raises:
        ValueError: If a column has no field, two have the same field, or an argument names an absent column.
    """
    _check_columns_exist("ignore", path, columns, (name for name in ignored_names if name != "*"))
    skipped_names = {name.casefold() for name in ignored_names}
    effective_names = _resolve_column_names(path, columns, column_names)
    sources: dict[str, ColumnSource] = {}
    unknown_columns = []
    for name, column in zip(effective_names, columns, strict=True):
        if name is None or column.name.casefold() in skipped_names:
            continue
        meaning = names.parse_column_name(name)
        if name.casefold() == "pulse" and not _is_row_number_column(column):
            meaning = ColumnMeaning("rf_pulse")
        if meaning is None or meaning.field in names.HEARTBEAT_FIELDS:
            if "*" not in skipped_names and not _is_row_number_column(column):
                unknown_columns.append(column)
        elif meaning.field in sources:
            duplicate_names = format_column_names([sources[meaning.field].column, column])
            raise ValueError(
                Message(
                    f"{str(path)!r} has {duplicate_names} for one quantity. Leave one out, as in ",
                    format_keyword("ignore", [column.name]),
                    ".",
                )
            )
        elif meaning.field != names.COMMENT_FIELD:
            sources[meaning.field] = ColumnSource(path, column, meaning)
    if unknown_columns:
        raise ValueError(_format_unknown_columns_error(path, columns, unknown_columns, list(sources)))
    return sources


def _is_row_number_column(column: Column) -> bool:
    """Return whether `column` holds consecutive integers from 0 or 1."""
    try:
        values = np.atleast_1d(np.squeeze(column.load()))
    except ValueError:
        return False
    if len(values) <= 1 or values.dtype.kind not in "iuf":
        return False
    row_indices = np.arange(len(values))
    return np.array_equal(values, row_indices) or np.array_equal(values, row_indices + 1)


def _resolve_column_names(
    path: Path, columns: list[Column], column_names: ColumnNames | None
) -> list[str | None]:
    """Return the name by which to interpret each column, or None to skip it."""
    if column_names is None:
        if any(column.name for column in columns):
            return [column.name for column in columns]
        _check_single_column(path, columns)
        return ["flip"]

    if isinstance(column_names, Mapping):
        _check_columns_exist("columns", path, columns, column_names)
        _check_names_recognized(column_names.values())
        new_names = {str(old).casefold(): new or None for old, new in column_names.items()}
        return [new_names.get(column.name.casefold(), column.name) for column in columns]

    ordered_names = [name or None for name in column_names]
    _check_name_count(path, columns, ordered_names)
    _check_names_recognized(ordered_names)
    return ordered_names


def _check_single_column(path: Path, columns: list[Column]) -> None:
    """Raise `ValueError` unless a table without a header has exactly one column."""
    if len(columns) != 1:
        example_names = ["flip", "tr", "te", "phase"][: max(2, len(columns))]
        raise ValueError(
            Message(
                f"{str(path)!r} has {len(columns)} columns and no header. Name them in order, as in ",
                format_keyword("columns", example_names),
                ".",
            )
        )


def _check_name_count(path: Path, columns: list[Column], ordered_names: list[str | None]) -> None:
    """Raise `ValueError` unless there is one name for each column."""
    if len(ordered_names) == len(columns):
        return
    keyword = format_keyword("columns", ordered_names)
    if len(keyword) > _MAX_QUOTED_LENGTH:
        keyword = format_keyword("columns")
    raise ValueError(
        Message(
            keyword,
            f" names {len(ordered_names)}, but {str(path)!r} has {len(columns)}: "
            f"{format_column_names(columns)}. Name each, with an empty name for one to skip.",
        )
    )


def _check_names_recognized(column_names: Iterable[object]) -> None:
    """Raise `ValueError` for a name in the `columns` argument that is neither empty nor recognised."""
    for name in column_names:
        if name and not (isinstance(name, str) and names.parse_column_name(name)):
            raise ValueError(
                Message(
                    format_argument_value("columns", f"{name!r:.60}"),
                    " is not a known name. "
                    "Use flip, tr, te, ti, phase or sampled, with a unit if needed, as in 'tr (s)'.",
                )
            )


def _check_columns_exist(
    argument_name: str, path: Path, columns: list[Column], requested_names: Iterable[str]
) -> None:
    """Raise `ValueError` if one of `requested_names` is not the name of a column, in any letter case."""
    existing_names = {column.name.casefold() for column in columns}
    for name in requested_names:
        if str(name).casefold() not in existing_names:
            raise ValueError(
                Message(
                    format_argument_value(argument_name, f"{name!r:.60}"),
                    f" is not in {str(path)!r}, which has {format_column_names(columns)}. Use those names.",
                )
            )


def _format_unknown_columns_error(
    path: Path, columns: list[Column], unknown_columns: list[Column], assigned_fields: list[str]
) -> Message:
    """Return the error for columns without a field. Its example names the first quantity that is missing."""
    missing_quantities = [
        quantity
        for quantity in ("flip", "tr", "te")
        if not any(field.startswith(quantity) for field in assigned_fields)
    ]
    example_quantity = missing_quantities[0] if missing_quantities else "ti"
    name = unknown_columns[0].name
    naming_remedy: str = "Give it a header"
    if name:
        naming_remedy = Message(
            "Say what it holds, as in ", format_keyword("columns", {name: example_quantity})
        )
    ignored_name = name if name and len(unknown_columns) == 1 else "*"
    return Message(
        f"{str(path)!r} has {format_column_names(columns)}, "
        f"and the meaning of {format_column_names(unknown_columns)} is not known. ",
        naming_remedy,
        ", or leave it out with ",
        format_keyword("ignore", [ignored_name]),
        ".",
    )
