"""Match images to a dictionary, and write maps."""

from argparse import ArgumentParser, Namespace

from epgnet.cli.common import check_map_outputs
from epgnet.cli.fitting import add_matching_options, match_and_write_maps
from epgnet.cli.inputs import add_file_options, read_inputs

USAGE = "dictionary images -o FILE [options]"
EXAMPLES = (
    "dictionary.npz images.nii.gz -o maps.nii.gz -o maps.png",
    "dictionary.npz coefficients.npy --basis phi.npy --b1-map b1.npy --refine -o maps.mat",
)


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet match` to `parser`."""
    add_file_options(parser)
    add_matching_options(parser)


def run_command(options: Namespace) -> None:
    """Match images to a dictionary, and write the maps."""
    check_map_outputs(options)
    if options.simulator and not options.refine:
        raise ValueError("--simulator is used only by --refine here. Add --refine, or leave out --simulator.")
    dictionary, images, basis = read_inputs(options)
    match_and_write_maps(options, dictionary, images, basis)
