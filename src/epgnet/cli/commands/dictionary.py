"""Simulate a dictionary for a schedule."""

from argparse import ArgumentParser, Namespace

from epgnet.cli.common import check_archive_output, print_status
from epgnet.cli.fitting import add_grid_options, simulate_dictionary
from epgnet.cli.schedule import add_schedule_options, read_schedule

USAGE = "schedule -o FILE [options]"
EXAMPLES = (
    "scan.seq -o dictionary.npz",
    "fa.txt --tr-ms tr.txt --te-ms 2 --ti-ms 20 --pulse sinc -o dictionary.npz",
    "scan.seq --b1-range 0.7 1.3 13 --rank 12 -o dictionary.npz",
    "scan.seq --grid wide -o phantom.npz",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet dictionary` to `parser`."""
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the .npz file to write")
    add_grid_options(parser)
    add_schedule_options(parser)


def run_command(options: Namespace) -> None:
    """Read a schedule, simulate its dictionary and save it."""
    check_archive_output(options)
    dictionary = simulate_dictionary(options, read_schedule(options))
    dictionary.save(options.output)
    print_status(f"{dictionary}\nWrote {options.output}")
