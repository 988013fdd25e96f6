"""Write the small sample files that the manual's examples name."""

from argparse import ArgumentParser, Namespace

from epgnet.cli.common import print_written_paths

USAGE = "[-o DIRECTORY]"
EXAMPLES = ("-o practice",)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet samples` to `parser`."""
    parser.add_argument(
        "-o", "--output", default=".", metavar="DIRECTORY", help="default: the current directory"
    )


def run_command(options: Namespace) -> None:
    """Write the sample files."""
    from epgnet.datasets.samples import write_samples

    print_written_paths(write_samples(options.output))
