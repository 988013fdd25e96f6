"""Map T2 or T1 from DICOM images of spin echoes or of inversion recovery."""

from argparse import ArgumentParser, Namespace
from typing import Any

import epgnet
from epgnet.cli import fitting, schedule
from epgnet.cli.common import (
    OptionGroup,
    add_ignore_fields_option,
    add_maps_output_option,
    check_map_outputs,
    get_set_options,
    print_status,
)

USAGE = "directory --pulse PULSE -o FILE [options]"
EXAMPLES = (
    "multi_echo --pulse sinc -o maps.nii.gz -o maps.png",
    "export --series 12 13 14 15 --pulse sinc -o maps.nii.gz",
)
#: The options that `read_timing` takes as they are.
_TIMING_KEYWORDS = (
    "excitation_deg",
    "refocus_deg",
    "refocusing_width",
    "inversion_efficiency",
    "echo_spacing_ms",
    "shot_tr_ms",
    "ignore_fields",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet relaxometry` to `parser`."""
    parser.add_argument(
        "directory", help="DICOM files, in any order and any subdirectories; or one enhanced file"
    )
    add_maps_output_option(parser)
    parser.add_argument(
        "--series",
        type=int,
        nargs="+",
        metavar="N",
        help="the series to take, if the directory has others too",
    )
    add_ignore_fields_option(parser)
    _add_sequence_options(parser.add_argument_group("what DICOM does not record"))
    axis_group = parser.add_argument_group(
        "axes, instead of those that suit the series",
        "Unlike in a dictionary, B1 is fitted by default wherever it shapes the curve.",
    )
    fitting.add_axis_options(axis_group)
    fitting.add_matching_options(parser, include_simulator=False, refine_by_default=True)
    parser.set_defaults(simulator=None)


def run_command(options: Namespace) -> None:
    """Read a DICOM series and its timing, simulate a dictionary that suits it, match and write."""
    from epgnet.files.dicom.pixels import read_pixels
    from epgnet.files.dicom.series import read_series
    from epgnet.files.dicom.timing import read_timing
    from epgnet.relaxometry import B1_AXIS, grid

    check_map_outputs(options)
    keywords: dict[str, Any] = get_set_options(options, *_TIMING_KEYWORDS) | schedule.read_pulses(options)
    series = read_series(options.directory, options.series)
    sequence = read_timing(series, **keywords)
    is_inversion_recovery = bool(series.slices[0][0].ti_ms) and not sequence.excitation
    if is_inversion_recovery and options.b1_map and options.inversion_efficiency is None:
        raise ValueError(
            "--b1-map would set how complete the inversion is, but most inversions are adiabatic and ignore "
            "B1. Leave the map out, so that this is fitted, or give --inversion-efficiency."
        )
    data, header = read_pixels(series)
    images = epgnet.files.Images(data, series.path.absolute(), header)
    print_status(f"{images}\n{series}")
    if sequence.excitation:
        print_status(sequence)

    axes = grid(sequence)
    if options.b1_map:
        axes["b1"] = B1_AXIS
    axes.update(fitting.read_axes(options))
    dictionary = epgnet.Dictionary.simulate(sequence, epgnet.Interpolated(epgnet.EPG()), **axes)
    fitting.match_and_write_maps(options, dictionary, images)


def _add_sequence_options(group: OptionGroup) -> None:
    """Add the options for the properties of the sequence that DICOM headers lack."""
    schedule.add_pulse_options(group)
    schedule.add_refocusing_options(group)
    add_option = group.add_argument
    add_option("--refocus-deg", type=float, nargs="+", metavar="DEG", help="one angle, or one for each echo")
    add_option(
        "--inversion-efficiency", type=float, metavar="X", help="from 0 to 1 (default: fitted, through B1)"
    )
    add_option(
        "--echo-spacing-ms", type=float, metavar="MS", help="of inversion recovery with a turbo spin echo"
    )
