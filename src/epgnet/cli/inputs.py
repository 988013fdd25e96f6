"""The inputs of the commands that fit stored images with a stored dictionary."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import epgnet
from epgnet.cli.common import add_maps_output_option, check_map_outputs, get_set_options, print_status
from epgnet.cli.fitting import read_auxiliary_file

if TYPE_CHECKING:
    from epgnet._utils.types import Array


def add_file_options(parser: ArgumentParser) -> None:
    """Add the options that `read_inputs` reads to `parser`, and those of the output."""
    parser.add_argument("dictionary", help="a file from `epgnet dictionary`")
    parser.add_argument(
        "images", help="a .npy, .npz, .mat, .nii or .nii.gz file, real or complex; or a DICOM directory"
    )
    add_maps_output_option(parser)
    parser.add_argument(
        "--basis", metavar="FILE", help="rank x samples, if the time series is images @ basis"
    )
    add_option = parser.add_argument_group("how to read the files, where they are ambiguous").add_argument
    add_option(
        "--time-axis", type=int, metavar="N", help="the axis of the images that is time, counted from 0"
    )
    add_option("--series", type=int, nargs="+", metavar="N", help="the DICOM series to take from a directory")
    add_option("--variable", metavar="NAME", help="the images in a .npz or .mat file")
    add_option("--basis-variable", metavar="NAME", help="the basis in a .npz or .mat file")


def read_inputs(options: Namespace) -> tuple[epgnet.Dictionary, epgnet.files.Images, Array | None]:
    """Read the files that the options of `add_file_options` name, and print what they hold.

    Args:
        options: The parsed command line.

    Returns:
        The dictionary, the images, and their basis or None.

    Raises:
        ValueError: If a file cannot be read, or maps of the images' shape cannot be written.
    """
    import numpy as np

    from epgnet.files.paths import check_existing_file

    dictionary = epgnet.Dictionary.load(check_existing_file(options.dictionary))
    sample_count = dictionary.sequence.n_samples
    basis_file = read_auxiliary_file(options, "basis", sample_count)
    basis = None if basis_file is None else np.atleast_2d(basis_file.data)
    image_count = sample_count if basis is None else len(basis)
    reader_keywords = get_set_options(options, "variable", "time_axis", "series")
    images = epgnet.files.read_images(options.images, image_count, **reader_keywords)
    check_map_outputs(options, shape=images.shape[:-1])
    print_status(f"{dictionary}\n{images}")
    return dictionary, images, basis
