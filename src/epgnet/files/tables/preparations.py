"""Preparations as text, such as `t2 echo_ms=40 delay_ms=10`, for a table's cells and for the command."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from epgnet._utils.messages import Message
from epgnet._utils.types import Array, FloatArray
from epgnet.files.tables.columns import ColumnSource, load_optional_column
from epgnet.files.tables.names import PREPARATION_SAMPLE_COLUMNS
from epgnet.preparation import PREPARATION_KINDS, Preparation, Preparations, serialize_preparations

#: Separates consecutive preparations in one cell.
_SEPARATOR = " then "
#: The cells of pulses that follow no preparation.
_EMPTY_CELLS = ("", "-", "none")
_SAMPLE_COUNT_ERROR = (
    f"The samples in {' and '.join(PREPARATION_SAMPLE_COLUMNS)} do not match the ranges after rf_hz=. "
    "Restore any rows that were deleted."
)


def parse_preparation(tokens: list[str], load_waveform: Callable[[str], Array]) -> Preparation:
    """Parse one preparation.

    Args:
        tokens: Its kind and its arguments, as in `["t2", "echo_ms=40", "delay_ms=10"]`.
        load_waveform: Returns the samples in Hz, (samples,), for the text after `rf_hz=`.

    Returns:
        The preparation.

    Raises:
        ValueError: If the kind is unknown, or an argument is unknown, repeated, missing or invalid.
    """
    text = " ".join(tokens)
    kind, *assignments = tokens or [""]
    if kind.lower() not in PREPARATION_KINDS:
        raise ValueError(
            f"{text!r:.80} is not a preparation. Start with one of {', '.join(PREPARATION_KINDS)}, "
            "as in 't2 echo_ms=40 delay_ms=10'."
        )
    is_required = _inspect_parameters(kind.lower())
    usage = " ".join(f"{name}=..." if is_required[name] else f"[{name}=...]" for name in is_required)
    usage_error = ValueError(f"{text!r:.80} is not a valid {kind}. Write it as '{kind} {usage}'.")

    value_texts = {}
    for assignment in assignments:
        name, _, value_text = assignment.partition("=")
        value_texts[name.lower()] = value_text
    has_duplicates = len(value_texts) < len(assignments)
    required_names = {name for name in is_required if is_required[name]}
    if has_duplicates or not required_names <= set(value_texts) <= set(is_required):
        raise usage_error

    waveform_arguments = [load_waveform(value_texts.pop("rf_hz"))] if "rf_hz" in value_texts else []
    try:
        numeric_arguments = {name: float(value_text) for name, value_text in value_texts.items()}
    except ValueError:
        raise usage_error from None
    return _get_constructor(kind.lower())(*waveform_arguments, **numeric_arguments)


def _get_constructor(kind: str) -> Callable[..., Preparation]:
    """Return the constructor of one kind of preparation."""
    return Preparation if kind == "waveform" else getattr(Preparation, kind)


def _inspect_parameters(kind: str) -> dict[str, bool]:
    """Return the positional parameters of the constructor of `kind`, each with whether it is required."""
    return {
        parameter.name: parameter.default is parameter.empty
        for parameter in inspect.signature(_get_constructor(kind)).parameters.values()
        if parameter.kind != parameter.KEYWORD_ONLY
    }


def _format_preparation(preparation: Preparation, sample_span: Array) -> str:
    """Return the text of a preparation. `sample_span` is the start and stop index of its waveform."""
    start, stop = sample_span
    values = vars(preparation) | {"echo_ms": preparation.duration_ms, "rf_hz": f"{start}:{stop}"}
    assignments = [
        f"{name}={values[name]}".removesuffix(".0") for name in _inspect_parameters(preparation.kind)
    ]
    return " ".join([preparation.kind, *assignments]).removesuffix(" efficiency=1")


def encode_preparations(preparations: Preparations, row_count: int) -> dict[str, Any]:
    """Encode preparations as table columns.

    Args:
        preparations: The preparations, by the index of the following pulse.
        row_count: The number of pulses.

    Returns:
        The columns by name. `preparations` has a text for each pulse. If there are waveforms, two more
        columns hold their samples in Hz, to which the texts refer as `rf_hz=start:stop`.
    """
    stored_arrays = serialize_preparations(preparations)
    sample_spans = iter(stored_arrays["preparation_span"])
    cells = [""] * row_count
    for pulse_index, pulse_preparations in preparations.items():
        cells[pulse_index] = _SEPARATOR.join(
            _format_preparation(preparation, next(sample_spans)) for preparation in pulse_preparations
        )
    columns: dict[str, Any] = {"preparations": cells}
    samples_hz = stored_arrays["preparation_rf_hz"]
    if samples_hz.size:
        columns.update(zip(PREPARATION_SAMPLE_COLUMNS, (samples_hz.real, samples_hz.imag), strict=True))
    return columns


@dataclass
class _WaveformColumns:
    """The concatenated samples of a table's waveforms, and the largest stop index that was requested."""

    real_hz: FloatArray
    imaginary_hz: FloatArray
    max_stop: int = 0

    def get_samples(self, span_text: str) -> Array:
        """Return the complex samples in the range `start:stop`, or raise `ValueError` if they are missing."""
        start, _, stop = span_text.partition(":")
        is_range = start.isdecimal() and stop.isdecimal()
        if not (is_range and int(stop) <= self.real_hz.size == self.imaginary_hz.size):
            raise ValueError(_SAMPLE_COUNT_ERROR)
        self.max_stop = max(self.max_stop, int(stop))
        span = slice(int(start), int(stop))
        return self.real_hz[span] + 1j * self.imaginary_hz[span]


def decode_preparations(sources: Mapping[str, ColumnSource]) -> dict[int, list[Preparation]]:
    """Decode the columns of `encode_preparations`.

    Args:
        sources: The table's columns by field, with at least one of those columns.

    Returns:
        The preparations, by the index of the following pulse.

    Raises:
        ValueError: If a cell is invalid, or the waveform samples do not match the cells.
    """
    if "preparations" not in sources:
        source = next(sources[name] for name in PREPARATION_SAMPLE_COLUMNS if name in sources)
        raise ValueError(
            f"{source.label} holds waveforms that no pulse uses. Restore the column 'preparations'."
        )
    source = sources["preparations"]
    real_hz, imaginary_hz = (load_optional_column(sources, name) for name in PREPARATION_SAMPLE_COLUMNS)
    waveforms = _WaveformColumns(real_hz, imaginary_hz)
    preparations = {}
    try:
        for pulse_index, cell in enumerate(source.load_strings()):
            if cell.lower() not in _EMPTY_CELLS:
                preparations[pulse_index] = [
                    parse_preparation(text.split(), waveforms.get_samples) for text in cell.split(_SEPARATOR)
                ]
        if waveforms.max_stop != real_hz.size:
            raise ValueError(_SAMPLE_COUNT_ERROR)
    except ValueError as error:
        raise ValueError(Message(f"{source.label} cannot be read. ", error)) from error
    return preparations
