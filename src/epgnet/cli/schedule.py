"""The options that define a sequence. Each is named after the keyword that it sets."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

import epgnet
from epgnet._utils.messages import rename_options
from epgnet.cli.common import OptionGroup, get_set_options, print_status

#: The options that `read_sequence` takes as they are.
_SEQUENCE_KEYWORDS = (
    *("flip_deg", "tr_ms", "te_ms", "phase_deg", "ti_ms", "inversion_efficiency", "sampled"),
    *("columns", "ignore", "decimal", "flip_unit", "phase_unit", "time_unit"),
    *("nominal_flip_deg", "base_tr_ms", "base_te_ms", "flip_180"),
    *("spoiling", "spoiler_cycles_per_slice", "spoiler_cycles_per_mm"),
    *("spacing_ms", "excitation_deg", "refocusing_width", "shot_tr_ms"),
    *("heartbeats_ms", "trigger_times_ms", "field_t", "assume_ideal_crushers"),
)
#: For each option that names a pulse, the options for its duration and its time-bandwidth product.
_PULSE_SHAPE_KEYWORDS = {
    "pulse": ("pulse_duration_ms", "time_bandwidth"),
    "refocusing_pulse": ("refocusing_duration_ms", "refocusing_time_bandwidth"),
}


def add_schedule_options(parser: ArgumentParser) -> None:
    """Add the schedule's file, and all the options that `read_schedule` reads, to `parser`."""
    parser.add_argument("schedule", help="a table, or a .mat, .npz, .npy or Pulseq .seq file")
    _add_override_options(parser.add_argument_group("values that complete or override the schedule"))
    group = parser.add_argument_group("spin echoes, where the schedule's flips are the refocusing angles")
    group.add_argument("--spacing-ms", type=float, metavar="MS", help="the time between echoes")
    add_refocusing_options(group)
    _add_pulseq_options(parser.add_argument_group("what a Pulseq file leaves to the scanner"))
    _add_format_options(parser.add_argument_group("how to read the schedule, where the file is ambiguous"))


def add_pulse_options(group: OptionGroup) -> None:
    """Add `--pulse` and the options for its shape to `group`."""
    group.add_argument("--pulse", help="sinc, gaussian, ideal, or a file with a pulse or a waveform")
    add_pulse_shape_options(group)


def add_pulse_shape_options(group: OptionGroup) -> None:
    """Add the options for a pulse's duration and time-bandwidth product to `group`."""
    group.add_argument(
        "--pulse-duration-ms", type=float, metavar="MS", help="the pulse's length (2 for sinc)"
    )
    group.add_argument(
        "--time-bandwidth", type=float, metavar="X", help="the pulse's; 0 if not selective (4 for sinc)"
    )


def add_refocusing_options(group: OptionGroup) -> None:
    """Add the options for the pulses and shots of a spin-echo train to `group`."""
    add_option = group.add_argument
    add_option("--excitation-deg", type=float, metavar="DEG", help="the flip of --pulse (default 90)")
    add_option("--refocusing-pulse", metavar="PULSE", help="as --pulse, which is the default")
    add_option("--refocusing-duration-ms", type=float, metavar="MS")
    add_option("--refocusing-time-bandwidth", type=float, metavar="X")
    add_option(
        "--shot-tr-ms", type=float, metavar="MS", help="the time between excitations, for their steady state"
    )
    add_option(
        "--refocusing-width", type=float, metavar="X", help="refocused over excited thickness (default 1)"
    )


def _add_override_options(group: OptionGroup) -> None:
    """Add the options that complete or override the values in the schedule's file."""
    add_option = group.add_argument
    column_labels = {"--flip-deg": "flip angle", "--tr-ms": "TR", "--te-ms": "TE", "--phase-deg": "RF phase"}
    for option_name, label in column_labels.items():
        add_option(option_name, type=_parse_number_or_path, metavar="X", help=f"{label}: a number or a file")
    add_option(
        "--ti-ms",
        type=_parse_inversion_times,
        metavar="MS",
        help="TI: 20, none, or by pulse as in 0=20,300=100",
    )
    add_option("--inversion-efficiency", type=float, metavar="X", help="from 0 to 1 (default 1)")
    add_option("--sampled", metavar="FILE", help="1 for each pulse that is read out, and 0 for the others")
    add_pulse_options(group)
    add_option(
        "--preparation",
        action="append",
        nargs="+",
        metavar=("PULSES KIND", "NAME=VALUE"),
        help="what comes before some pulses; may be repeated. '0,48 t2 echo_ms=40 delay_ms=10', "
        "'0 inversion delay_ms=20', '0 saturation delay_ms=500', "
        "'0 waveform rf_hz=FILE duration_ms=10 delay_ms=15', or '0 none', each without the quotes",
    )
    add_option(
        "--spoiling",
        choices=("gradient", "none", "ideal"),
        metavar="KIND",
        help="gradient (FISP, the default), none (balanced SSFP) or ideal (FLASH)",
    )
    add_option(
        "--spoiler-cycles-per-slice", type=float, metavar="N", help="of a spoiler along the slice, signed"
    )
    add_option(
        "--spoiler-cycles-per-mm", type=float, metavar="N", help="the spoiler's strength, for diffusion"
    )
    add_option("--repeat", type=int, metavar="N", help="simulate the train N times, and sample the last")
    add_option("--wait-ms", type=float, metavar="MS", help="the wait between those passes")


def _add_pulseq_options(group: OptionGroup) -> None:
    """Add the options for what a Pulseq file does not define."""
    add_option = group.add_argument
    add_option(
        "--heartbeats-ms",
        type=_parse_numbers_or_path,
        metavar="MS",
        help="from each trigger to the next: 820,790,805, a table, or one number for a constant heart rate",
    )
    add_option(
        "--trigger-times-ms", type=_parse_numbers_or_path, metavar="MS", help="or the time of each trigger"
    )
    add_option("--field-t", type=float, metavar="T", help="the field strength, for offsets in ppm")
    add_option(
        "--assume-ideal-crushers",
        action="store_true",
        default=None,
        help="read a file whose preparation has no working crusher; T1 and T2 may then be far off",
    )


def _add_format_options(group: OptionGroup) -> None:
    """Add the options for the columns and units of the schedule's file."""
    add_option = group.add_argument
    add_option(
        "--columns", type=_parse_columns, metavar="NAMES", help="in order, as in flip,tr; or as in theta=flip"
    )
    add_option(
        "--ignore",
        type=_split_commas,
        metavar="NAMES",
        help="columns to skip; '*' for all that are not known",
    )
    add_option("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: '.' or ','")
    add_option("--flip-unit", choices=("deg", "rad"))
    add_option("--phase-unit", choices=("deg", "rad"))
    add_option("--time-unit", choices=("ms", "s", "us"))
    add_option("--nominal-flip-deg", type=float, metavar="DEG", help="the flips are fractions of this")
    add_option("--base-tr-ms", type=float, metavar="MS", help="the TRs add to this")
    add_option("--base-te-ms", type=float, metavar="MS", help="the TEs add to this")
    add_option("--flip-180", choices=("inversion", "pulse"), help="what rows near 180 degrees are")


def read_schedule(options: Namespace) -> epgnet.Sequence:
    """Read the sequence that the options of `add_schedule_options` define, and print its summary.

    Args:
        options: The parsed command line.

    Returns:
        The sequence.

    Raises:
        ValueError: If a file cannot be read, or an option is invalid or missing.
    """
    if (options.wait_ms is None) != (options.repeat is None) and options.repeat != 1:
        raise ValueError(
            "--repeat and --wait-ms go together, because the wait between passes sets how far the "
            "magnetisation recovers. Give both; the wait may be 0."
        )
    keywords: dict[str, Any] = get_set_options(options, *_SEQUENCE_KEYWORDS) | read_pulses(options)
    if options.preparation:
        keywords["preparations"] = _parse_preparations(options.preparation)
    sequence = epgnet.files.read_sequence(options.schedule, **keywords)
    pulse_shape = get_set_options(options, *_PULSE_SHAPE_KEYWORDS["pulse"])
    if pulse_shape and not options.pulse:
        sequence = _reshape_pulse(sequence, Path(options.schedule), pulse_shape)
    if options.repeat is not None:
        with rename_options(times="repeat"):
            sequence = sequence.repeated(options.repeat, options.wait_ms or 0)
    print_status(sequence)
    return sequence


def read_pulses(options: Namespace) -> dict[str, epgnet.Pulse]:
    """Read the pulses of `--pulse` and `--refocusing-pulse`.

    Args:
        options: The parsed command line.

    Returns:
        Those that are set, as keyword arguments of `Sequence` or `Sequence.spin_echo`.

    Raises:
        ValueError: If a pulse cannot be read, or the refocusing pulse has a shape but no name.
    """
    pulses = {}
    for keyword, (duration_keyword, bandwidth_keyword) in _PULSE_SHAPE_KEYWORDS.items():
        source = getattr(options, keyword, None)
        duration_ms = getattr(options, duration_keyword, None)
        time_bandwidth = getattr(options, bandwidth_keyword, None)
        is_refocusing = keyword == "refocusing_pulse"
        if source is not None:
            with rename_options(
                pulse_duration_ms=duration_keyword,
                duration_ms=duration_keyword,
                time_bandwidth=bandwidth_keyword,
            ):
                pulses[keyword] = epgnet.files.read_pulse(
                    source, duration_ms, time_bandwidth, refocusing=is_refocusing
                )
        elif is_refocusing and (duration_ms is not None or time_bandwidth is not None):
            raise ValueError("The refocusing pulse has a shape but no name. Give --refocusing-pulse too.")
    return pulses


def _reshape_pulse(sequence: epgnet.Sequence, path: Path, pulse_shape: dict[str, Any]) -> epgnet.Sequence:
    """Apply the options in `pulse_shape` to the pulse of `sequence`, which was read from `path`."""
    from epgnet.files import arguments, pulse_overrides, pulses

    file_arguments = arguments.get_sequence_arguments(sequence)
    file_pulse = file_arguments["pulse"]
    with rename_options(duration_ms="pulse_duration_ms"):
        if file_pulse.name:
            pulse = pulses.read_pulse(file_pulse.name, **pulse_shape)
        else:
            pulse = pulse_overrides.rescale_pulse(file_pulse, **pulse_shape)
    return arguments.build_sequence(arguments.merge_arguments(path, file_arguments, {"pulse": pulse}))


def _parse_preparations(option_values: list[list[str]]) -> dict[int, list[epgnet.Preparation]]:
    """Return the preparations by pulse index, from the words after each `--preparation`."""
    from epgnet.files.pulses import read_waveform
    from epgnet.files.tables.preparations import parse_preparation

    preparations_by_index: dict[int, list[epgnet.Preparation]] = {}
    for index_list, *words in option_values:
        index_texts = _split_commas(index_list)
        if not all(text.isdecimal() for text in index_texts):
            raise ValueError(
                f"--preparation {index_list} names no pulses. Start with their indices, counted from 0, "
                "as in --preparation 0,48 t2 echo_ms=40 delay_ms=10."
            )
        preparations = [] if words == ["none"] else [parse_preparation(words, read_waveform)]
        for text in index_texts:
            preparations_by_index.setdefault(int(text), []).extend(preparations)
    return preparations_by_index


def _parse_number_or_path(text: str) -> float | str:
    """Return `text` as a number if it is one, and else unchanged."""
    try:
        return float(text)
    except ValueError:
        return text


def _parse_numbers_or_path(text: str) -> float | list[float] | str:
    """Return `text` as a number or a comma-separated list of numbers if it is one, and else unchanged."""
    try:
        return [float(number) for number in text.split(",")] if "," in text else float(text)
    except ValueError:
        return text


def _parse_inversion_times(text: str) -> float | str | dict[int, float]:
    """Parse `--ti-ms`: a number, `none`, a path, or times by pulse index as in `0=20,300=100`."""
    if "=" not in text:
        return _parse_number_or_path(text)
    pairs = [pair.split("=") for pair in text.split(",")]
    try:
        return {int(index): float(time_ms) for index, time_ms in pairs}
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not like 0=20,300=100") from None


def _parse_columns(text: str) -> list[str] | dict[str, str]:
    """Parse `--columns`: names in order as in `flip,tr`, or meanings by header as in `theta=flip`."""
    items = _split_commas(text)
    if "=" not in text:
        return items
    return {header.strip(): meaning.strip() for header, _, meaning in (item.partition("=") for item in items)}


def _split_commas(text: str) -> list[str]:
    """Return the comma-separated items of `text`, without surrounding spaces."""
    return [item.strip() for item in text.split(",")]
