"""Read and validate the reference values of regions.

A table of them has a column of labels, and a column for each parameter.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epgnet._utils import validation
from epgnet._utils.types import FloatArray
from epgnet.files.tables import names
from epgnet.files.tables.numbers import DECIMAL_MARKS
from epgnet.files.tables.text import Column, read_table
from epgnet.parameters import PARAMETERS
from epgnet.regions.labels import LABEL_LIMIT

#: The quantity of a column of labels.
_LABEL_QUANTITY = "label"
#: The quantity of a column of values that names no parameter, such as `value` or `true`.
_GENERIC_QUANTITY = "value"
_LABEL_HEADER = re.compile(r"(label|region|roi|sphere|vial|tube|segment)?(id|no|nr|number|index)?")
#: The words in a header that only say that it holds reference values.
_QUALIFIERS = re.compile(r"ref(erence)?|true|nominal|known|values?")
#: The name of each map, by its name or its label in lower case and without word separators.
_MAP_NAME_BY_STEM = {name: name for name in ("pd", "score")} | {
    re.sub("[ _]", "", spelling.casefold()): name
    for name, parameter in PARAMETERS.items()
    for spelling in (name, parameter.label)
}
#: A map that differs from its reference by this factor is taken to be in another unit. The factor is below
#: those between units: 100 for percent, and 1000 for times.
_MAX_REFERENCE_RATIO = 50
#: A bound on reference values that is far above those of any parameter.
_MAX_REFERENCE_MAGNITUDE = 1e12
#: An error message lists at most this many column names.
_MAX_LISTED_COLUMN_COUNT = 20


def read_reference(path: Path, parameter: str | None, decimal: str | None = None) -> dict[int, float]:
    """Read reference values from a text table.

    Args:
        path: The table.
        parameter: The map's name, or None if the table has only one column of values.
        decimal: The decimal mark, or None to detect it.

    Returns:
        The value of each label that has one, in the parameter's unit.

    Raises:
        ValueError: If a column is missing or ambiguous, its unit does not suit `parameter`, or a label is
            invalid or repeated.
    """
    if decimal is not None:
        validation.check_choice("decimal", decimal, DECIMAL_MARKS)
    columns, _ = read_table(path, decimal, column_count=2, is_known_name=_is_known_header)
    label_column, value_column = _select_columns(path, columns, parameter)
    labels = label_column.load()
    values = value_column.load() * _compute_unit_factor(path, value_column.name, parameter)

    values_by_label: dict[int, float] = {}
    for line_number, label, value in zip(label_column.line_numbers, labels, values, strict=True):
        if np.isnan(value):
            continue
        is_duplicate = label in values_by_label
        if is_duplicate or not (0 <= label < LABEL_LIMIT and label.is_integer()):
            problem = "is a duplicate" if is_duplicate else "is not a non-negative integer"
            raise ValueError(
                f"Line {line_number} of {str(path)!r} has the label {label:g}, which {problem}. "
                "Give each region one row."
            )
        values_by_label[int(label)] = float(value)
    return values_by_label


def _parse_header(header: str) -> tuple[str | None, str | None]:
    """Return the quantity and the unit of a header such as `Reference T2 (s)`. Either may be None.

    The quantity is the name of a map, `_LABEL_QUANTITY` or `_GENERIC_QUANTITY`.
    """
    words = re.findall(r"[^\W_]+|[*%/]", header.casefold())
    stem = "".join(words)
    if stem in _MAP_NAME_BY_STEM:
        return _MAP_NAME_BY_STEM[stem], None
    if header and _LABEL_HEADER.fullmatch(stem):
        return _LABEL_QUANTITY, None

    unit = None
    if len(words) > 1:
        unit = names.parse_unit(words[-1])
        if unit or words[-1] == "hz":
            words = words[:-2] if words[-2] == "in" else words[:-1]
    stem = _QUALIFIERS.sub("", "".join(words))
    if not stem and (words or not header.strip()):
        return _GENERIC_QUANTITY, unit
    return _MAP_NAME_BY_STEM.get(stem), unit


def _is_known_header(header: str) -> bool:
    """Return whether `header` names the labels, a map or generic values."""
    quantity, _ = _parse_header(header)
    return bool(header) and quantity is not None


def _select_columns(path: Path, columns: list[Column], parameter: str | None) -> tuple[Column, Column]:
    """Return the column of labels and that of `parameter`. Raise `ValueError` unless each is unique."""
    quantities = [_parse_header(column.name)[0] for column in columns]
    if len(columns) == 2 and not columns[0].name:
        quantities[0] = _LABEL_QUANTITY

    def find_columns(*requested_quantities: str) -> list[Column]:
        pairs = zip(columns, quantities, strict=True)
        return [column for column, quantity in pairs if quantity in requested_quantities]

    # A column such as "Region" may hold the regions' names, and not their numbers.
    label_columns = [
        column for column in find_columns(_LABEL_QUANTITY) if any(cell[:1].isdigit() for cell in column.cells)
    ]
    if parameter:
        value_columns = find_columns(parameter) or find_columns(_GENERIC_QUANTITY)
    else:
        value_columns = find_columns(_GENERIC_QUANTITY, *_MAP_NAME_BY_STEM.values())
    if len(label_columns) != 1 or len(value_columns) != 1:
        column_names = ", ".join(repr(column.name[:40]) for column in columns[:_MAX_LISTED_COLUMN_COUNT])
        raise ValueError(
            f"{str(path)!r} has the columns {column_names}. "
            f"It needs one named 'label', with the regions' numbers, and one named {parameter or 'value'!r}."
        )
    return label_columns[0], value_columns[0]


def _compute_unit_factor(path: Path, header: str, parameter: str | None) -> float:
    """Return the factor from the unit in `header` to that of `parameter`. It is 1 if either is unknown."""
    _, header_unit = _parse_header(header)
    if header_unit is None or parameter is None or parameter not in PARAMETERS:
        return 1
    parameter_unit = PARAMETERS[parameter].unit
    parsed_unit = names.parse_unit(parameter_unit)
    if header_unit in names.TIME_FACTORS and parsed_unit in names.TIME_FACTORS:
        return names.TIME_FACTORS[header_unit] / names.TIME_FACTORS[parsed_unit]
    if header_unit in names.FRACTION_FACTORS and not parameter_unit:
        return names.FRACTION_FACTORS[header_unit]
    raise ValueError(f"The column {header!r} of {str(path)!r} is not in a unit of {parameter}. Correct it.")


def look_up_reference_values(
    reference: Mapping[int, float] | None, labels: NDArray[np.int64], means: FloatArray, parameter: str | None
) -> FloatArray:
    """Look up and validate the reference value of each region.

    Args:
        reference: The values by label, or None.
        labels: The regions' labels, (regions,).
        means: The map's mean in each region, (regions,).
        parameter: The map's name, if it is known.

    Returns:
        The reference values, (regions,), with NaN where there is none.

    Raises:
        ValueError: If a label or a value is invalid, no region has a value, or the unit is not the map's.
    """
    if reference is None:
        return np.full(labels.size, np.nan)
    values_by_label = _validate_reference(reference)
    values = np.array([values_by_label.get(label, np.nan) for label in labels.tolist()])
    if np.isnan(values).all():
        raise ValueError(
            "The reference has no value for any region. "
            f"Use the labels' numbers, {validation.format_range(labels)}."
        )
    is_nonpositive = values <= 0
    if parameter in PARAMETERS and PARAMETERS[parameter].is_logarithmic and is_nonpositive.any():
        raise ValueError(
            f"The reference {parameter} of label {labels[is_nonpositive][0]} is "
            f"{values[is_nonpositive][0]:g}. Give a value above 0, or leave it out if it is not known."
        )
    _check_same_unit(means, values)
    return values


def _validate_reference(reference: Mapping[int, float]) -> dict[int, float]:
    """Return a copy of `reference`, after checking that it maps integers to finite numbers."""
    validation.check_type("reference", reference, Mapping, "{1: 939.4, 2: 594.3}, or the name of a table")
    values_by_label = {}
    for raw_label, raw_value in reference.items():
        label = validation.check_integer("reference's label", raw_label, 0, LABEL_LIMIT)
        values_by_label[label] = validation.check_scalar(
            f"reference[{label}]", raw_value, -_MAX_REFERENCE_MAGNITUDE, _MAX_REFERENCE_MAGNITUDE
        )
    return values_by_label


def _check_same_unit(means: FloatArray, reference_values: FloatArray) -> None:
    """Raise `ValueError` if the median ratio of the positive means and references indicates another unit."""
    is_positive = (reference_values > 0) & (means > 0)
    if not is_positive.any():
        return
    ratio = np.median(means[is_positive] / reference_values[is_positive])
    if not 1 / _MAX_REFERENCE_RATIO < ratio < _MAX_REFERENCE_RATIO:
        raise ValueError(
            f"The map is about {ratio:.3g} times the reference, so their units differ. Use the map's unit "
            "(ms for times), or state it in the table's header, as in 'T1 (s)'."
        )
