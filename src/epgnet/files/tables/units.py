"""Convert a column to degrees or milliseconds, and raise `ValueError` if its unit is ambiguous."""

from dataclasses import dataclass

import numpy as np

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import FloatArray
from epgnet.files.tables.columns import ColumnSource
from epgnet.files.tables.names import ANGLE_FACTORS, FRACTION_FACTORS, TIME_FACTORS, ColumnMeaning

#: Times without a unit are milliseconds if their median is in this range. Each range spans a factor of 1000,
#: so the same times in seconds or microseconds lie outside it.
_TYPICAL_RANGES_MS = {"tr_ms": (1, 1000), "te_ms": (0.1, 100), "ti_ms": (5, 5000)}
#: The corresponding range for offsets from a base TR or TE.
_TYPICAL_OFFSET_RANGE_MS = (0.05, 100)
#: Flip angles without a unit may be radians or fractions if all are below this, which is just over pi.
_MAX_FLIP_RAD = 3.2
#: Phases without a unit may be radians if all are below this, which is just over 2 pi.
_MAX_PHASE_RAD = 6.3
#: A value above this is taken to be an angle, and not a fraction of `nominal_flip_deg`.
_MAX_FLIP_FRACTION = 4
#: An angle counts as an integer within this tolerance, which allows for radians stored with few decimals.
_INTEGER_TOLERANCE = 0.02
#: The upper limits of `nominal_flip_deg` (one full turn), and of `base_tr_ms` and `base_te_ms` (10 minutes).
_MAX_NOMINAL_FLIP_DEG = 360
_MAX_BASE_TIME_MS = 600_000


@dataclass(frozen=True)
class UnitOptions:
    """The arguments of `read_sequence` that define the units of a file's values. Each may be None."""

    flip_unit: str | None
    phase_unit: str | None
    time_unit: str | None
    nominal_flip_deg: float | None
    base_tr_ms: float | None
    base_te_ms: float | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            if name == "time_unit":
                validation.check_choice(name, value, tuple(TIME_FACTORS))
            elif name in ("flip_unit", "phase_unit"):
                validation.check_choice(name, value, tuple(ANGLE_FACTORS))
            elif name == "nominal_flip_deg":
                validation.check_scalar(name, value, 0, _MAX_NOMINAL_FLIP_DEG)
            else:
                validation.check_scalar(name, value, 0, _MAX_BASE_TIME_MS)

    def convert_column(self, source: ColumnSource, *, has_flips_in_radians: bool = False) -> FloatArray:
        """Load a column, and convert it to the unit of its field.

        Args:
            source: The column.
            has_flips_in_radians: Whether the flip angles are radians, in which case phases need a unit.

        Returns:
            The values in degrees or milliseconds, (rows,), with NaN for an empty cell. The values of other
            quantities are unchanged.

        Raises:
            ValueError: If the unit is ambiguous, or contradicts these options.
        """
        values = source.load_values()
        meaning = source.meaning
        finite_values = values[np.isfinite(values)]
        nonzero_values = finite_values[finite_values != 0]
        subject = source.label
        if nonzero_values.size:
            subject += f" holds {validation.format_range(finite_values)}"

        if meaning.field == "flip_deg":
            return values * self._select_flip_factor(subject, meaning.unit, nonzero_values)
        if meaning.field == "phase_deg":
            unit = meaning.unit or self.phase_unit
            if unit is None and nonzero_values.size:
                _check_phases_are_degrees(subject, nonzero_values, has_flips_in_radians)
            return values * ANGLE_FACTORS[unit or "deg"]
        if meaning.field in _TYPICAL_RANGES_MS:
            return self._convert_times(subject, meaning, values, nonzero_values)
        return values

    def _select_flip_factor(self, subject: str, column_unit: str | None, nonzero_values: FloatArray) -> float:
        """Return the factor from a column of flip angles to degrees. `subject` starts an error message."""
        unit = column_unit or self.flip_unit
        max_magnitude = np.abs(nonzero_values).max(initial=0)
        if self.nominal_flip_deg is not None:
            if unit in ANGLE_FACTORS or (unit != "percent" and max_magnitude > _MAX_FLIP_FRACTION):
                keyword = format_keyword("nominal_flip_deg")
                raise ValueError(Message(f"{subject}, which are not fractions. Leave out ", keyword, "."))
            return self.nominal_flip_deg * FRACTION_FACTORS[unit or "fraction"]

        example = format_keyword("nominal_flip_deg", 60)
        if unit in FRACTION_FACTORS:
            raise ValueError(
                Message(f"{subject}, relative to a nominal flip angle. Give that, as in ", example, ".")
            )
        if unit is None and nonzero_values.size and max_magnitude < _MAX_FLIP_RAD:
            raise ValueError(
                Message(
                    f"{subject}, which may be radians or fractions of a nominal flip angle. Pass ",
                    format_keyword("flip_unit", "rad"),
                    ", ",
                    format_keyword("flip_unit", "deg"),
                    " or, say, ",
                    example,
                    ".",
                )
            )
        return ANGLE_FACTORS[unit or "deg"]

    def _convert_times(
        self, subject: str, meaning: ColumnMeaning, values: FloatArray, nonzero_values: FloatArray
    ) -> FloatArray:
        """Convert a column of TR, TE or TI to milliseconds, and add its base time if there is one."""
        base_ms = {"tr_ms": self.base_tr_ms, "te_ms": self.base_te_ms}.get(meaning.field)
        if base_ms is None and meaning.field != "ti_ms":
            _check_times_are_absolute(subject, meaning, values)
        unit = meaning.unit or self.time_unit
        if unit is None and nonzero_values.size:
            range_ms = _TYPICAL_RANGES_MS[meaning.field] if base_ms is None else _TYPICAL_OFFSET_RANGE_MS
            _check_times_are_milliseconds(subject, nonzero_values, *range_ms)
        return values * TIME_FACTORS[unit or "ms"] + (base_ms or 0)


def _check_phases_are_degrees(subject: str, nonzero_values: FloatArray, has_flips_in_radians: bool) -> None:
    """Raise `ValueError` if phases without a unit may be radians."""
    is_within_one_turn = np.abs(nonzero_values).max() < _MAX_PHASE_RAD
    converts_to_integers = _are_integers(np.degrees(nonzero_values)) and not _are_integers(nonzero_values)
    if is_within_one_turn or has_flips_in_radians or converts_to_integers:
        raise ValueError(_format_ambiguous_unit_error(subject, "radians", "phase_unit", ("rad", "deg")))


def _are_integers(angles: FloatArray) -> bool:
    """Return whether all `angles` are integers within the tolerance."""
    return bool(np.abs(angles - np.round(angles)).max() < _INTEGER_TOLERANCE)


def _check_times_are_absolute(subject: str, meaning: ColumnMeaning, values: FloatArray) -> None:
    """Raise `ValueError` if the name or the values of a column of TR or TE indicate offsets from a base."""
    quantity = meaning.field.removesuffix("_ms").upper()
    keyword = format_keyword(f"base_{meaning.field}")
    if meaning.is_offset:
        raise ValueError(
            Message(f"{subject}, to be added to a base {quantity}. Give that with ", keyword, ".")
        )
    if np.count_nonzero(values == 0) > values.size // 2:
        raise ValueError(
            Message(f"{subject}, mostly zeros. If they add to a base {quantity}, pass ", keyword, ".")
        )


def _check_times_are_milliseconds(
    subject: str, nonzero_values: FloatArray, min_median_ms: float, max_median_ms: float
) -> None:
    """Raise `ValueError` if the median of times without a unit is not typical for milliseconds."""
    median = np.median(np.abs(nonzero_values))
    if median < min_median_ms:
        raise ValueError(_format_ambiguous_unit_error(subject, "seconds", "time_unit", ("s", "ms")))
    if median >= max_median_ms:
        raise ValueError(_format_ambiguous_unit_error(subject, "microseconds", "time_unit", ("us", "ms")))


def _format_ambiguous_unit_error(
    subject: str, suspected_unit: str, keyword_name: str, choices: tuple[str, str]
) -> Message:
    """Return the error that asks for `keyword_name`, with one of two `choices`."""
    return Message(
        f"{subject}, which may be {suspected_unit}. Pass ",
        format_keyword(keyword_name, choices[0]),
        " or ",
        format_keyword(keyword_name, choices[1]),
        ".",
    )
