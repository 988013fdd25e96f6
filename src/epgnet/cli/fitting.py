"""The options for a dictionary's grid and for matching. Each tissue parameter has its own."""

from __future__ import annotations

import argparse
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

import epgnet
from epgnet._utils.messages import rename_options
from epgnet.cli.common import (
    NETWORK_HELP,
    OptionGroup,
    create_simulator,
    describe_parameter,
    format_option_name,
    get_set_options,
    print_status,
    write_map_files,
)
from epgnet.parameters import PARAMETERS, Parameter

if TYPE_CHECKING:
    from epgnet._utils.types import Array, FloatArray

#: The most points of a `--*-range`. The limit catches a mistyped count before any array is allocated.
_MAX_AXIS_POINT_COUNT = 100_000


def add_grid_options(parser: ArgumentParser) -> None:
    """Add the options that `simulate_dictionary` reads to `parser`."""
    parser.add_argument(
        "--simulator",
        metavar="NAME",
        help=f"'interpolated' EPG (default), 'epg' for every atom, {NETWORK_HELP}",
    )
    parser.add_argument("--rank", type=int, metavar="N", help="compress the atoms to N singular vectors")
    group = parser.add_argument_group("the grid, of which atoms with T2 <= T1 are kept")
    group.add_argument(
        "--grid",
        choices=("tissue", "wide"),
        default="tissue",
        help="T1 100-5,000 and T2 10-2,000 ms (default), or for phantoms 10-10,000 and 2-4,000 ms",
    )
    add_axis_options(group)


def add_axis_options(group: OptionGroup) -> None:
    """Add the options that `read_axes` reads to `group`: a range or a list of values for each parameter."""
    for parameter in PARAMETERS.values():
        spacing = "logarithmic" if parameter.is_logarithmic else "equal"
        range_help = f"{spacing} steps of {describe_parameter(parameter)}"
        if parameter.default is not None:
            range_help += f" (default: {parameter.default:g} only)"
        alternatives = group.add_mutually_exclusive_group()
        alternatives.add_argument(
            f"--{parameter.option_name}-range",
            type=float,
            nargs=3,
            metavar=("LOW", "HIGH", "COUNT"),
            help=range_help,
        )
        alternatives.add_argument(
            format_option_name(parameter.name), type=float, nargs="+", metavar="X", help="or the values"
        )


def add_matching_options(
    parser: ArgumentParser, include_simulator: bool = True, refine_by_default: bool = False
) -> None:
    """Add the options that `match_and_write_maps` reads.

    Args:
        parser: The command's parser.
        include_simulator: Add `--simulator`. Pass False after `add_grid_options`, which adds it too.
        refine_by_default: Refine unless the user passes `--no-refine`.
    """
    parser.add_argument(
        "--refine",
        action=argparse.BooleanOptionalAction if refine_by_default else "store_true",
        default=refine_by_default,
        help="move the maps off the dictionary's grid",
    )
    if include_simulator:
        parser.add_argument(
            "--simulator", metavar="NAME", help=f"for --refine: 'epg' (default), {NETWORK_HELP}"
        )
    add_image_model_options(parser)


def add_image_model_options(parser: ArgumentParser) -> None:
    """Add `--magnitude`, `--insist` and the measured maps to `parser`."""
    parser.add_argument(
        "--magnitude",
        action=argparse.BooleanOptionalAction,
        help="whether the images are magnitudes (default: detect it from the fit)",
    )
    parser.add_argument(
        "--insist", action="store_true", help="write maps even where the data plainly do not fit"
    )
    group = parser.add_argument_group(
        "measured maps, each of which fixes a parameter in every voxel",
        "One on another grid is resampled by its affine. "
        "Choose within a .npz or .mat file with --b1-variable NAME, and so on.",
    )
    for parameter in PARAMETERS.values():
        group.add_argument(
            f"--{parameter.option_name}-map", metavar="FILE", help=describe_parameter(parameter)
        )
        group.add_argument(f"--{parameter.option_name}-variable", help=argparse.SUPPRESS)


def read_axes(options: Namespace) -> dict[str, Any]:
    """Read the options of `add_axis_options`.

    Args:
        options: The parsed command line.

    Returns:
        The values along each axis that the user set, by parameter name.

    Raises:
        ValueError: If a range is invalid.
    """
    axes = get_set_options(options, *PARAMETERS)
    for parameter in PARAMETERS.values():
        axis_range = getattr(options, _get_option_keyword(parameter, "range"))
        if axis_range:
            axes[parameter.name] = _expand_range(parameter, *axis_range)
    return axes


def simulate_dictionary(options: Namespace, sequence: epgnet.Sequence) -> epgnet.Dictionary:
    """Return the dictionary for `sequence` that the `options` of `add_grid_options` describe."""
    axes = read_axes(options)
    simulator = create_simulator(options.simulator)
    print_status("Simulating...")
    return epgnet.Dictionary.simulate(sequence, simulator, grid=options.grid, rank=options.rank, **axes)


def read_auxiliary_file(
    options: Namespace, keyword: str, sample_count: int | None = None
) -> epgnet.files.Images | None:
    """Read the basis or a measured map, each of which has its own option for choosing a variable.

    Args:
        options: The parsed command line.
        keyword: The option that names the file, such as `"basis"` or `"b1_map"`.
        sample_count: The length of its time axis, if it has one.

    Returns:
        The file's contents, or None if the option is not set.

    Raises:
        ValueError: If the file cannot be read, or the variable's option is set without the file's.
    """
    variable_keyword = f"{keyword.removesuffix('_map')}_variable"
    path = getattr(options, keyword)
    variable = getattr(options, variable_keyword)
    if path is None:
        if variable is not None:
            raise ValueError(
                f"{format_option_name(variable_keyword)} names a variable in a file. "
                f"Give the file with {format_option_name(keyword)}."
            )
        return None
    with rename_options(variable=variable_keyword):
        return epgnet.files.read_images(path, sample_count, variable=variable)


def read_measured_maps(options: Namespace, images: epgnet.files.Images) -> dict[str, Any]:
    """Read the `--*-map` options.

    Args:
        options: The parsed command line.
        images: The images to match.

    Returns:
        Each map on the voxels of `images`, by parameter name.

    Raises:
        ValueError: If a map cannot be read, or is on another grid and cannot be resampled.
    """
    measured_maps = {}
    for parameter in PARAMETERS.values():
        measured_map = read_auxiliary_file(options, _get_option_keyword(parameter, "map"))
        if measured_map is not None:
            measured_maps[parameter.name] = _resample_measured_map(parameter, measured_map, images)
    return measured_maps


def match_and_write_maps(
    options: Namespace,
    dictionary: epgnet.Dictionary,
    images: epgnet.files.Images,
    basis: Array | None = None,
    measured_maps: dict[str, Any] | None = None,
) -> None:
    """Match images, print a summary of the maps, and write them.

    Args:
        options: The parsed command line, with the options of `add_matching_options` and `--output`.
        dictionary: The dictionary to match to.
        images: A time series, or coefficients of `basis`.
        basis: The basis (rank, samples) of those coefficients.
        measured_maps: The maps that fix a parameter, by its name. By default, those of `read_measured_maps`.

    Raises:
        ValueError: If the images do not fit the dictionary, or no voxel can be matched.
    """
    if measured_maps is None:
        measured_maps = read_measured_maps(options, images)
    refine = create_simulator(options.simulator) if options.refine and options.simulator else options.refine
    print_status("Matching...")
    maps = dictionary.match(
        images.data, basis, refine=refine, magnitude=options.magnitude, insist=options.insist, **measured_maps
    )
    report_and_write_maps(options, maps, dictionary, images)


def report_and_write_maps(
    options: Namespace,
    maps: epgnet.Maps | epgnet.Fractions,
    dictionary: epgnet.Dictionary,
    images: epgnet.files.Images,
) -> None:
    """Print a summary of the `maps` of `images` and write them, or raise `ValueError` if they are empty."""
    if not maps.foreground.any():
        raise ValueError(_explain_empty_foreground(images, has_measured_maps=bool(maps.known)))
    print_status(maps.summary())
    write_map_files(options, maps, dictionary, images)


def _get_option_keyword(parameter: Parameter, suffix: str) -> str:
    """Return the attribute under which argparse stores an option: `b0_range` for `--b0-range`."""
    return f"{parameter.option_name}_{suffix}".replace("-", "_")


def _expand_range(parameter: Parameter, low: float, high: float, count: float) -> FloatArray:
    """Return `count` values from `low` to `high`, evenly spaced in the coordinate of `parameter`."""
    import numpy as np

    lower_bound = 0 if parameter.is_logarithmic else -np.inf
    is_valid_count = 2 <= count <= _MAX_AXIS_POINT_COUNT and count.is_integer()
    if not (lower_bound < low < high < np.inf and is_valid_count):
        raise ValueError(
            f"--{parameter.option_name}-range {low:g} {high:g} {count:g} is not valid. Give the lowest "
            f"value, the highest, and a count from 2 to {_MAX_AXIS_POINT_COUNT:,}."
        )
    if parameter.is_logarithmic:
        return np.geomspace(low, high, int(count))
    return np.linspace(low, high, int(count))


def _resample_measured_map(
    parameter: Parameter, measured_map: epgnet.files.Images, images: epgnet.files.Images
) -> FloatArray:
    """Return `measured_map` on the voxels of `images`, and print how many of them have no value."""
    import numpy as np

    option_name = f"--{parameter.option_name}-map"
    try:
        values = measured_map.resample_to(images)
    except ValueError as error:
        raise ValueError(f"{option_name} {error}") from error
    if unknown_count := np.count_nonzero(np.isnan(values)):
        print_status(
            f"{option_name} has no value for {unknown_count:,} of {values.size:,} voxels, which will be NaN."
        )
    return values


def _explain_empty_foreground(images: epgnet.files.Images, has_measured_maps: bool) -> str:
    """Return the error message for `images` in which no voxel could be matched."""
    import numpy as np

    if np.ma.is_masked(images.data):
        return (
            f"Every voxel of {images.path.name!r} that holds signal is clipped at the largest stored "
            "value, in too many of its samples to be fitted. Scan or export it with a lower gain."
        )
    other_cause = ", or has no value in a measured map" if has_measured_maps else ""
    return f"Every voxel of {images.path.name!r} is zero or holds a NaN{other_cause}. Check them."
