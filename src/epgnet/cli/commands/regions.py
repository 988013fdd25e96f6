"""Measure a map in each region of a label image, against reference values."""

from argparse import ArgumentParser, Namespace

from epgnet.cli.common import get_set_options, print_status, print_written_paths, select_headless_backend

USAGE = "maps labels [--reference FILE] [-o FILE] [options]"
EXAMPLES = (
    "maps_t2_ms.nii.gz labels.nii.gz",
    "maps.npz labels.npy --parameter t1_ms --reference true.csv -o table.csv -o agreement.png",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet regions` to `parser`."""
    add_option = parser.add_argument
    add_option("maps", help="one map, or a .npz or .mat file of all the maps")
    add_option(
        "labels",
        help="a .nii, .nii.gz, .npy, .npz or .mat file with a number for each region, and 0 for none",
    )
    add_option("--reference", metavar="FILE", help="a table with columns such as 'label' and 'T2 (ms)'")
    add_option(
        "--parameter", metavar="NAME", help="the map to take, such as t1_ms, from a file that has several"
    )
    add_option("--decimal", choices=(".", ","), metavar="MARK", help="the table's decimal mark: '.' or ','")
    add_option(
        "-o",
        "--output",
        action="append",
        metavar="FILE",
        help=".csv for the table; .png, .pdf or .svg for a Bland-Altman plot; may be repeated",
    )


def run_command(options: Namespace) -> None:
    """Measure the regions, print their table, and write any output files."""
    from epgnet.regions import measure

    select_headless_backend()
    keywords = get_set_options(options, "reference", "parameter", "decimal")
    regions = measure(options.maps, options.labels, **keywords)
    print_status(regions)
    if options.output:
        print_written_paths(regions.save(options.output))
