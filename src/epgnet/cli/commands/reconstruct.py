"""Reconstruct raw data, and write maps."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import epgnet
from epgnet.cli import fitting
from epgnet.cli.common import (
    OptionGroup,
    add_ignore_fields_option,
    add_maps_output_option,
    check_map_outputs,
    get_set_options,
    print_status,
)
from epgnet.cli.schedule import add_schedule_options, read_schedule

if TYPE_CHECKING:
    from epgnet._utils.types import FloatArray

USAGE = "schedule raw -o FILE [options]"
EXAMPLES = (
    "scan.seq raw.mrd -o maps.nii.gz -o maps.png",
    "spiral.seq raw.mrd --b0-map b0_hz.nii.gz --bids -o sub-01.nii.gz",
    "schedule.csv kspace.cfl --trajectory traj.cfl --pulse sinc --ti-ms 20 -o maps.mat",
)
#: The options that `read_raw` takes as they are.
_READER_KEYWORDS = (
    "trajectory",
    "trajectory_unit",
    "noise",
    "shape",
    "fov_mm",
    "slices",
    "fourier_sign",
    "b0_sign",
    "ignore_fields",
)
#: The options that `reconstruct` takes as they are.
_RECONSTRUCTION_KEYWORDS = ("smoothing", "iterations", "channels", "insist")
_RAW_DATA_SUFFIXES = (".mrd", ".h5", ".cfl", ".hdr")


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet reconstruct` to `parser`."""
    add_schedule_options(parser)
    parser.add_argument("raw", help="ISMRMRD raw data (.mrd or .h5), or BART's (.cfl)")
    add_maps_output_option(parser)
    _add_reader_options(parser.add_argument_group("how to read the raw data, where the files are ambiguous"))
    _add_reconstruction_options(parser.add_argument_group("the reconstruction"))
    fitting.add_grid_options(parser)
    fitting.add_matching_options(parser, include_simulator=False)


def run_command(options: Namespace) -> None:
    """Read the sequence and the raw data, simulate a dictionary, reconstruct, match and write."""
    import numpy as np

    from epgnet.fitting.off_resonance import check_b0_is_specified

    check_map_outputs(options)
    axes = fitting.read_axes(options)
    if options.magnitude:
        raise ValueError("--magnitude does not apply: raw data are complex. Leave it out.")
    schedule_suffix = Path(options.schedule).suffix.lower()
    if schedule_suffix in _RAW_DATA_SUFFIXES:
        raise ValueError(f"{options.schedule!r} holds raw data. Name the sequence first, then the raw data.")

    sequence = read_schedule(options)
    pulseq_path = options.schedule if schedule_suffix == ".seq" else None
    raw = epgnet.read_raw(
        options.raw, sequence, pulseq=pulseq_path, **get_set_options(options, *_READER_KEYWORDS)
    )
    print_status(raw)
    check_b0_is_specified(raw.sequence, axes)
    # Report a measured map of the wrong geometry before the reconstruction, and not after it.
    empty_images = raw.images(np.empty((*raw.shape, len(raw), 0)))
    measured_maps = fitting.read_measured_maps(options, empty_images)
    readout_b0_hz = _select_readout_field(raw, measured_maps, has_b0_axis=len(axes.get("b0_hz", ())) > 1)
    options.is_readout_b0_corrected = readout_b0_hz is not None

    dictionary = fitting.simulate_dictionary(options, raw.sequence)
    print_status(f"{dictionary}\nReconstructing...")
    keywords = get_set_options(options, *_RECONSTRUCTION_KEYWORDS)
    reconstruction = epgnet.reconstruction.reconstruct(raw, dictionary, b0_hz=readout_b0_hz, **keywords)
    print_status(reconstruction)
    fitting.match_and_write_maps(
        options, dictionary, raw.images(reconstruction.coefficients), reconstruction.basis, measured_maps
    )


def _select_readout_field(
    raw: epgnet.files.Raw, measured_maps: dict[str, FloatArray], has_b0_axis: bool
) -> FloatArray | None:
    """Return the B0 map to deblur with, or None. It stays in `measured_maps` only if an axis can use it.

    Raises:
        ValueError: If the map is invalid, or if it can neither deblur nor select atoms.
    """
    from epgnet.reconstruction.field_map import check_field_map, check_readout_times

    b0_hz = measured_maps.get("b0_hz") if has_b0_axis else measured_maps.pop("b0_hz", None)
    if b0_hz is None:
        return None
    time_ms = raw[0].time_ms
    if time_ms is None and has_b0_axis:
        print_status("The raw data record no dwell time, so --b0-map selects atoms but does not deblur.")
        return None
    check_readout_times(time_ms)
    return check_field_map(b0_hz, b0_hz.shape)


def _add_reader_options(group: OptionGroup) -> None:
    """Add the options that complete or override the raw data's header."""
    add_option = group.add_argument
    add_option("--trajectory", metavar="FILE", help="a .cfl, or a .npy or .mat of readouts x points x 2 or 3")
    add_option("--trajectory-unit", metavar="UNIT", help="such as cycles/voxel, cycles/fov or 1/m")
    add_option("--noise", metavar="FILE", help="the noise scans, if they are stored separately")
    add_option("--shape", type=int, nargs=2, metavar=("X", "Y"), help="the image's voxels")
    add_option(
        "--fov-mm", type=float, nargs=3, metavar=("X", "Y", "Z"), help="its field of view and thickness"
    )
    add_option("--slices", type=int, nargs="+", metavar="N", help="those to reconstruct, counted from 0")
    add_option(
        "--fourier-sign",
        type=int,
        choices=(-1, 1),
        help="of the scanner's transform; 1 rotates the image by 180 degrees",
    )
    add_option(
        "--b0-sign",
        type=int,
        choices=(-1, 1),
        help="of the phase that off-resonance gives the data, for the deblurring that --b0-map does",
    )
    add_ignore_fields_option(group)


def _add_reconstruction_options(group: OptionGroup) -> None:
    """Add the options of the solver."""
    add_option = group.add_argument
    add_option("--smoothing", type=float, metavar="X", help="more gives smoother maps (default 1)")
    add_option(
        "--iterations", type=int, metavar="N", help="steps of conjugate gradients (default: until converged)"
    )
    add_option(
        "--channels", type=int, metavar="N", help="compress the coils to N (default 12, or more if needed)"
    )
