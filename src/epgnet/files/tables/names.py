"""Parse the name of a column or variable into the quantity that it holds and its unit."""

import re
import unicodedata
from typing import NamedTuple

#: The factor from each unit to degrees.
ANGLE_FACTORS = {"deg": 1.0, "rad": 57.29577951308232}
#: The factor from each unit to milliseconds.
TIME_FACTORS = {"ms": 1.0, "s": 1000.0, "us": 0.001}
#: The factor from each unit to a fraction, such as that of the nominal flip angle.
FRACTION_FACTORS = {"fraction": 1.0, "percent": 0.01}

#: The fields with one value for each pulse, in the order in which `write_sequence` writes them.
PER_PULSE_FIELDS = ("flip_deg", "tr_ms", "te_ms", "phase_deg", "sampled")
#: The numeric fields with one value for the whole train.
SCALAR_FIELDS = (
    "inversion_efficiency",
    "spoiler_cycles_per_slice",
    "spoiler_cycles_per_mm",
    "spacing_ms",
    "excitation_deg",
    "refocusing_width",
    "shot_tr_ms",
    "uniform_slab_mm",
)
#: The fields whose columns hold numbers, and which may therefore come from a second file.
NUMERIC_FIELDS = (*PER_PULSE_FIELDS, "ti_ms", *SCALAR_FIELDS)
#: The fields that a gradient-echo schedule must have, and their names in error messages.
REQUIRED_FIELD_LABELS = {"flip_deg": "flip angles", "tr_ms": "TR", "te_ms": "TE"}
#: The columns that hold the concatenated samples of all preparations' waveforms.
PREPARATION_SAMPLE_COLUMNS = ("preparation_real_hz", "preparation_imag_hz")
#: The field of a column of free text, which is skipped.
COMMENT_FIELD = "comment"
#: The fields of a triggered scan's heartbeat log, which is a separate table.
HEARTBEAT_FIELDS = ("heartbeats_ms", "trigger_times_ms")

#: A longer text is not a column name. The limit bounds the time that the patterns take on a line of prose.
_MAX_NAME_LENGTH = 100


def list_pulse_columns(prefix: str) -> tuple[str, ...]:
    """Return the names of the columns that store an RF pulse. `prefix` is `"rf"` or `"refocusing"`."""
    return tuple(f"{prefix}_{part}" for part in ("pulse", "duration_ms", "time_bandwidth", "real", "imag"))


#: The columns that are recognised by the name of their field, in any letter case.
_LITERAL_NAMES = (
    *SCALAR_FIELDS,
    *PREPARATION_SAMPLE_COLUMNS,
    *list_pulse_columns("rf"),
    *list_pulse_columns("refocusing"),
)
_UNIT_PATTERNS = {
    "deg": r" ?(in )?(deg|degs|degrees?|grad|°)",
    "rad": r" ?(in )?(rad|rads|radians?)",
    "ms": r" ?(in )?(ms|msecs?|milliseconds?)",
    "us": r" (in )?([uμ]s|[uμ]secs?|microseconds?)",
    "s": r" (in )?(s|secs?|seconds?)",  # needs the space, because "TRs" is a plural
    "fraction": r" (fraction|frac|relative|rel|normali[sz]ed|scale)( of nominal)?",
    "percent": r" ?(%|percent)( of nominal)?",
}
#: For each field, the pattern of its name without spaces, and the units that it may have.
_FIELD_PATTERNS = {
    "flip_deg": (
        r"(rf)?(fa|flip|flipang|flipangle|alpha|α|angle)",  # noqa: RUF001
        ANGLE_FACTORS | FRACTION_FACTORS,
    ),
    "tr_ms": (r"tr|repetitiontime|reptime", TIME_FACTORS),
    "te_ms": (r"te|echotime", TIME_FACTORS),
    "ti_ms": (r"ti|inversiontime|tinv", TIME_FACTORS),
    "phase_deg": (r"(rf)?(ph|phase|phi|φ)", ANGLE_FACTORS),
    "inversion_before": (r"inversionbefore", {}),
    "sampled": (r"sampled|adc|acquired?|readout", {}),
    "inversion_efficiency": (r"inv(ersion)?eff(iciency)?", {}),
    "preparations": (r"preparation", {}),
    "spoiling": (r"spoiling", {}),
    "heartbeats_ms": (r"rr|ibi|heartbeats|(rr|beat|heartbeat)?interval", TIME_FACTORS),
    "trigger_times_ms": (r"((ecg)?trig(ger)?|rwave|rpeak)time(stamp)?|triggers", TIME_FACTORS),
    COMMENT_FIELD: (r"comment|note|remark|description|title|name|author|date", {}),
}
_PLURAL_PATTERN = "(s|array|list|train|pattern|schedule|values?|vec)?"
#: The name of an offset from a base TR or TE. Group 1 or 2 is "tr" or "te".
_OFFSET_PATTERN = (
    r"(?:extensionof|additionto|delta|d|δ|extra)(?:base)?(t[re])|(t[re])(?:extension|addition|offset)"
)


class ColumnMeaning(NamedTuple):
    """What a column holds.

    Attributes:
        field: The argument of `Sequence`, or one of the other fields that this module defines.
        unit: The unit, if the column's name states one.
        is_offset: Whether the values must be added to a base TR or TE.
    """

    field: str
    unit: str | None = None
    is_offset: bool = False


def parse_column_name(name: str) -> ColumnMeaning | None:
    """Parse the name of a column or variable.

    Args:
        name: A name such as `FA`, `flip_deg`, `TR (ms)` or `seq.TR`.

    Returns:
        Its meaning, or None if the name is not recognised.
    """
    if len(name) > _MAX_NAME_LENGTH:
        return None
    if re.fullmatch(r"\w+(\.\w+)+", name):  # a field of a MATLAB struct
        name = name.rpartition(".")[2]
    words = _normalize_words(name)
    snake_case_name = words.replace(" ", "_")
    if snake_case_name in _LITERAL_NAMES:
        return ColumnMeaning(snake_case_name)
    quantity, unit = _split_unit(words)
    return _match_field(quantity, unit) or _match_field(words, None)


def parse_unit(text: str) -> str | None:
    """Return the unit that `text` names, as in a row of units, or None if `text` is not just a unit."""
    quantity, unit = _split_unit(f" {_normalize_words(text)}")
    return None if quantity.strip() else unit


def is_quantity(name: str) -> bool:
    """Return whether `name` is a recognised column name, other than that of a comment."""
    meaning = parse_column_name(name)
    return meaning is not None and meaning.field != COMMENT_FIELD


def contains_names(line: str, column_names: set[str]) -> bool:
    """Return whether `line` has all `column_names`, in any letter case and with any word separator."""
    words = f" {_normalize_words(line)} "
    return all(f" {_normalize_words(name)} " in words for name in column_names)


def _normalize_words(text: str) -> str:
    """Return the words of `text` in lower case, separated by single spaces. `°` and `%` count as words."""
    normalized_text = unicodedata.normalize("NFKC", text.replace("º", "°")).casefold()
    normalized_text = re.sub("\ufffd(?!s)", " ", normalized_text)  # a degree sign in another encoding
    return " ".join(re.findall(r"(?:[^\W_]|\ufffd)+|[°%]", normalized_text))


def _split_unit(words: str) -> tuple[str, str | None]:
    """Split normalised words into the quantity and the unit at their end, which may be None."""
    for unit, pattern in _UNIT_PATTERNS.items():
        if match := re.search(f"(?:{pattern})$", words):
            return words[: match.start()], unit
    return words, None


def _match_field(quantity: str, unit: str | None) -> ColumnMeaning | None:
    """Return the first field whose pattern matches `quantity` and which may have `unit`."""
    stem = quantity.replace(" ", "")
    offset_match = re.fullmatch(_OFFSET_PATTERN, stem)
    if offset_match and unit in (None, *TIME_FACTORS):
        return ColumnMeaning(f"{offset_match[1] or offset_match[2]}_ms", unit, is_offset=True)
    for field, (pattern, allowed_units) in _FIELD_PATTERNS.items():
        if re.fullmatch(f"({pattern}){_PLURAL_PATTERN}", stem) and unit in (None, *allowed_units):
            return ColumnMeaning(field, unit)
    return None
