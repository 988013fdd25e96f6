"""Choose a schedule's flip angles to lower the Cramer-Rao bound."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import epgnet
from epgnet.cli.common import (
    NETWORK_HELP,
    OptionGroup,
    create_simulator,
    describe_parameter,
    format_option_name,
    get_set_options,
    list_input_paths,
    print_status,
)
from epgnet.cli.schedule import add_schedule_options, read_schedule
from epgnet.parameters import PARAMETERS

USAGE = "schedule -o FILE [options]"
EXAMPLES = ("start.csv --t1-ms 900 500 --t2-ms 85 65 --max-flip-deg 70 -o designed.csv",)
#: Each parameter's name by its short form, such as `b0_hz` by `b0`.
_PARAMETER_NAMES = {parameter.option_name: parameter.name for parameter in PARAMETERS.values()}
#: The options that `optimize_flips` takes as they are.
_DESIGN_KEYWORDS = (
    *PARAMETERS,
    *("unknown", "weights", "knots", "free", "generations", "seed"),
    *("max_flip_deg", "min_flip_deg", "max_rms_flip_deg", "max_step_deg"),
)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet design` to `parser`."""
    add_option = parser.add_argument
    add_option(
        "-o", "--output", required=True, metavar="FILE", help="the .csv, .tsv, .txt or .seq file to write"
    )
    add_option(
        "--like", metavar="FILE", help="the Pulseq file that a .seq output copies (default: the schedule)"
    )
    add_option(
        "--unknown",
        nargs="+",
        type=_parse_parameter_name,
        metavar="NAME",
        help=f"what will be fitted besides PD (default: t1 t2), among {', '.join(_PARAMETER_NAMES)}",
    )
    add_option(
        "--weights",
        type=float,
        nargs="+",
        metavar="X",
        help="one for each unknown as listed there, and for PD",
    )
    add_option("--knots", type=int, metavar="N", help="control points of the spline (default 11)")
    add_option("--generations", type=int, metavar="N", help="the most generations to search (default 100)")
    add_option("--free", action="store_true", help="then free every flip angle; give --max-step-deg too")
    add_option("--seed", type=int, metavar="N")
    add_option(
        "--simulator",
        metavar="NAME",
        help=f"'epg', {NETWORK_HELP}; "
        "the default searches with a shipped network if one covers the problem, and else with EPG",
    )
    _add_tissue_options(parser.add_argument_group("the target tissues: one value for all, or one for each"))
    _add_limit_options(parser.add_argument_group("limits on the train"))
    add_schedule_options(parser)


def run_command(options: Namespace) -> None:
    """Optimise a schedule's flip angles, and write it as a table or a Pulseq file."""
    from epgnet.files import export, paths, pulseq

    is_pulseq_copy = pulseq.is_pulseq(options.output) and pulseq.is_pulseq(options.schedule)
    template_path = options.like or (options.schedule if is_pulseq_copy else None)
    export.check_sequence_path(options.output, template_path, list_input_paths(options))
    _check_tissue_counts(options)
    simulator = create_simulator(options.simulator or "surrogate")
    sequence = read_schedule(options)
    if template_path:  # report an unsuitable template before the search, and not after it
        pulseq.read_template(paths.check_existing_file(template_path), sequence)
    design = _optimize_with_fallback(options, sequence, simulator)
    epgnet.files.write_sequence(options.output, design.sequence, template_path)
    print_status(f"{design}\nWrote {options.output}")


def _add_tissue_options(group: OptionGroup) -> None:
    """Add one option for each tissue parameter."""
    for parameter in PARAMETERS.values():
        help_text = describe_parameter(parameter)
        if parameter.default is not None:
            help_text += f" (default {parameter.default:g})"
        group.add_argument(
            format_option_name(parameter.name),
            type=float,
            nargs="+",
            required=parameter.default is None,
            metavar="X",
            help=help_text,
        )


def _add_limit_options(group: OptionGroup) -> None:
    """Add the options that constrain the flip angles."""
    help_texts = {
        "--max-flip-deg": "at every pulse (default 90, or 180 for spin echoes)",
        "--min-flip-deg": "at every pulse (default 0)",
        "--max-rms-flip-deg": "root mean square, which sets the RF energy",
        "--max-step-deg": "from one pulse to the next",
    }
    for option_name, help_text in help_texts.items():
        group.add_argument(option_name, type=float, metavar="DEG", help=help_text)


def _parse_parameter_name(text: str) -> str:
    """Return a parameter's name, from that name or from its short form, in any letter case."""
    text = text.lower()
    return _PARAMETER_NAMES.get(text.replace("_", "-"), text.replace("-", "_"))


def _check_tissue_counts(options: Namespace) -> None:
    """Raise `ValueError` unless each tissue option has one value, or as many as the others."""
    counts = {name: len(values) for name, values in get_set_options(options, *PARAMETERS).items()}
    if len(set(counts.values()) - {1}) > 1:
        counts_text = ", ".join(f"{format_option_name(name)} has {count}" for name, count in counts.items())
        raise ValueError(f"The numbers of values differ: {counts_text}. Give one for each tissue.")


def _optimize_with_fallback(
    options: Namespace, sequence: epgnet.Sequence, simulator: epgnet.Simulator
) -> epgnet.Design:
    """Search with `simulator`. If that is the default and does not cover the problem, search with EPG."""
    keywords = get_set_options(options, *_DESIGN_KEYWORDS)
    print_status("Searching...")
    try:
        return epgnet.optimize_flips(sequence, simulator, **keywords)
    except epgnet.simulator.OutsideDomain:
        if options.simulator:
            raise
        print_status("No shipped network covers this problem, so the search runs on EPG.")
        return epgnet.optimize_flips(sequence, epgnet.EPG(), **keywords)
