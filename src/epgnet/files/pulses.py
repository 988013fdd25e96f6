"""Read an RF pulse, or a waveform without its duration and bandwidth, from any file that holds one."""

from pathlib import Path

import numpy as np

from epgnet._utils.messages import Message, format_keyword, select_python_or_cli_text
from epgnet._utils.types import Array, PathLike
from epgnet.files import pulseq
from epgnet.files.paths import check_existing_file
from epgnet.files.pulse_overrides import create_builtin_pulse, rescale_pulse
from epgnet.files.stored import read_stored_pulse, read_stored_sequence
from epgnet.files.tables import names
from epgnet.files.tables.columns import format_column_names, list_recognized_columns, read_columns
from epgnet.files.tables.pulses import PULSE_COLUMN_PREFIXES, decode_pulse
from epgnet.files.tables.text import Column
from epgnet.pulse import PULSE_NAMES, Pulse


def read_pulse(
    path: PathLike,
    pulse_duration_ms: float | None = None,
    time_bandwidth: float | None = None,
    *,
    refocusing: bool = False,
) -> Pulse:
    """Read the pulse of a Pulseq file, a saved dictionary or network, or a table of `write_sequence`.

    Args:
        path: The file, or `"sinc"`, `"gaussian"` or `"ideal"`. A file may also hold only a waveform: one
            column, or two named `real` and `imag`.
        pulse_duration_ms: The duration. A waveform requires it, and it overrides that of any other pulse.
        time_bandwidth: The time-bandwidth product. A waveform requires it, and it overrides that of any
            other pulse. `"sinc"` gets that many zero crossings.
        refocusing: Whether to read the refocusing pulse of a spin-echo train, and not its excitation pulse.

    Returns:
        The pulse.

    Raises:
        ValueError: If the file cannot be read or holds no pulse, or if it holds only a waveform and
            `pulse_duration_ms` or `time_bandwidth` is missing.
    """
    if isinstance(path, str) and path.lower() in PULSE_NAMES:
        return create_builtin_pulse(path.lower(), pulse_duration_ms, time_bandwidth)
    if not Path(path).suffix and not Path(path).expanduser().exists():
        raise ValueError(
            f"{str(path)!r} is not a known pulse. Use {', '.join(PULSE_NAMES)} or the name of a file."
        )

    pulse_or_waveform = _read_pulse_or_waveform(check_existing_file(path), refocusing)
    if isinstance(pulse_or_waveform, Pulse):
        return rescale_pulse(pulse_or_waveform, pulse_duration_ms, time_bandwidth)
    if pulse_duration_ms is None or time_bandwidth is None:
        raise ValueError(
            Message(
                f"{str(path)!r} holds only a waveform. Pass ",
                format_keyword("pulse_duration_ms"),
                " and ",
                format_keyword("time_bandwidth"),
                " too",
                select_python_or_cli_text(", to epgnet.files.read_pulse", ""),
                ".",
            )
        )
    return Pulse(pulse_or_waveform, pulse_duration_ms, time_bandwidth)


def read_waveform(path: PathLike) -> Array:
    """Read the samples of a waveform.

    Args:
        path: A table or array file with one column, or with two named `real` and `imag`.

    Returns:
        The real or complex samples in the file's unit, (samples,).

    Raises:
        ValueError: If the file cannot be read, or has other columns.
    """
    file_path = check_existing_file(path)
    columns, _ = read_columns(file_path)
    return _load_waveform(file_path, columns)


def _read_pulse_or_waveform(path: Path, is_refocusing: bool) -> Pulse | Array:
    """Read the pulse of a file, or its samples if the file holds only a waveform."""
    sequence = pulseq.read_nominal_sequence(path) if pulseq.is_pulseq(path) else read_stored_sequence(path)
    if sequence is not None:
        if sequence.excitation and not is_refocusing:
            return sequence.excitation.pulse
        return sequence.pulse
    if stored_pulse := read_stored_pulse(path):
        return stored_pulse

    columns, _ = read_columns(path)
    sources = {source.meaning.field: source for source in list_recognized_columns(path, columns)}
    argument_names = ["refocusing_pulse", "pulse"] if is_refocusing else ["pulse"]
    for argument_name in argument_names:
        kind_column = f"{PULSE_COLUMN_PREFIXES[argument_name]}_pulse"
        if kind_column in sources and (pulse := decode_pulse(sources, argument_name)):
            return pulse
    return _load_waveform(path, columns)


def _load_waveform(path: Path, columns: list[Column]) -> Array:
    """Load the samples from one column of unrecognised name, or from a real and an imaginary column."""
    columns_by_prefix = {column.name.lower().removeprefix("rf_")[:2]: column for column in columns}
    if len(columns) == 2 and set(columns_by_prefix) == {"re", "im"}:
        samples = columns_by_prefix["re"].load() + 1j * columns_by_prefix["im"].load()
    elif len(columns) == 1 and not names.parse_column_name(columns[0].name):
        samples = columns[0].load()
    else:
        raise ValueError(
            f"{str(path)!r} holds no RF pulse; it has {format_column_names(columns)}. "
            "Pass one column of samples, or two named 'real' and 'imag'."
        )
    return np.atleast_1d(np.squeeze(samples))
