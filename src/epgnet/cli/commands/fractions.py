"""Fit each voxel as a mixture of tissues, and write their fractions."""

from argparse import ArgumentParser, Namespace

from epgnet.cli.common import (
    NETWORK_HELP,
    check_map_outputs,
    create_simulator,
    describe_parameter,
    format_option_name,
    get_set_options,
    print_status,
)
from epgnet.cli.fitting import add_image_model_options, read_measured_maps, report_and_write_maps
from epgnet.cli.inputs import add_file_options, read_inputs
from epgnet.parameters import PARAMETERS

USAGE = "dictionary images -o FILE [options]"
EXAMPLES = (
    "dictionary.npz images.nii.gz -o fractions.nii.gz -o fractions.png",
    "dictionary.npz images.nii.gz --t1-ms 850 1400 4000 --t2-ms 60 90 1500 -o fractions.mat",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet fractions` to `parser`."""
    add_file_options(parser)
    parser.add_argument(
        "--simulator", metavar="NAME", help=f"the one that made the atoms: 'epg' (default), {NETWORK_HELP}"
    )
    group = parser.add_argument_group("the components, which are found unless their values are given")
    group.add_argument("--components", type=int, metavar="N", help="find at most N (default: 6)")
    for parameter in PARAMETERS.values():
        group.add_argument(
            format_option_name(parameter.name),
            type=float,
            nargs="+",
            metavar="X",
            help=f"{describe_parameter(parameter)} of each",
        )
    add_image_model_options(parser)


def run_command(options: Namespace) -> None:
    """Fit fractions to images, and write them."""
    check_map_outputs(options)
    known_components = get_set_options(options, *PARAMETERS)
    if known_components and options.components is not None:
        option_name = format_option_name(next(iter(known_components)))
        raise ValueError(f"--components finds the components, and {option_name} gives them. Leave out one.")
    simulator = create_simulator(options.simulator) if options.simulator else None
    dictionary, images, basis = read_inputs(options)
    measured_maps = read_measured_maps(options, images)
    print_status("Fitting...")
    fractions = dictionary.fit_fractions(
        images.data,
        basis,
        known_components or options.components,
        simulator=simulator,
        magnitude=options.magnitude,
        insist=options.insist,
        **measured_maps,
    )
    report_and_write_maps(options, fractions, dictionary, images)
