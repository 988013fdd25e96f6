"""Options and helpers that several commands use.

NumPy is imported only inside functions, so that `--help` does not wait for it.
"""

from __future__ import annotations

import argparse
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import epgnet
from epgnet.parameters import PARAMETERS, Parameter

#: A parser, or a group of its options. argparse has no public name for their base class.
type OptionGroup = argparse._ActionsContainer

NETWORK_HELP = "'surrogate' or 'surrogate-large' for a shipped network, or a file from `epgnet train`"
#: The size of the shipped network for each value of `--simulator`.
_NETWORK_SIZES = {"surrogate": "paper", "surrogate-large": "large"}
#: The options that change the maps, and that neither the dictionary nor its sequence shows.
_RECORDED_KEYWORDS = (
    "simulator",
    "refine",
    "magnitude",
    "insist",
    "components",
    "smoothing",
    "iterations",
    "channels",
    "fourier_sign",
    "b0_sign",
    "is_readout_b0_corrected",
    "trajectory_unit",
    "fov_mm",
    "slices",
    "ignore_fields",
)


def print_status(*items: object) -> None:
    """Print `items` at once, even if the output is a pipe or a file."""
    print(*items, flush=True)


def print_written_paths(paths: list[Path]) -> None:
    """Print the `paths` of the files that a command wrote."""
    print_status("Wrote", ", ".join(map(str, paths)))


def get_set_options(options: Namespace, *names: str) -> dict[str, Any]:
    """Return those `options` among `names` that the command has and that are not None, by name."""
    values = {name: getattr(options, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def list_input_paths(options: Namespace) -> list[str]:
    """Return the existing paths in `options`, except in the options that have "output" in their name."""
    paths = []
    for name, value in vars(options).items():
        if "output" in name:
            continue
        items = value if isinstance(value, list) else [value]
        paths += [item.removeprefix("rf_hz=") for item in items if isinstance(item, str)]
    return [path for path in paths if os.path.exists(os.path.expanduser(path))]


def check_archive_output(options: Namespace, *extra_paths: str) -> None:
    """Check the `--output` of a command that writes a NumPy archive.

    Args:
        options: The parsed command line.
        *extra_paths: Any other files that the command writes.

    Raises:
        ValueError: If a file cannot be written or is an input, or `--output` does not end in `.npz`.
    """
    from epgnet.files.paths import check_outputs

    check_outputs([options.output, *extra_paths], list_input_paths(options))
    if Path(options.output).suffix.lower() != ".npz":
        raise ValueError(f"{options.output!r} would hold a NumPy archive. End its name in .npz.")


def create_simulator(name: str | None) -> epgnet.Simulator:
    """Create the simulator for a value of `--simulator`.

    Args:
        name: `"interpolated"` or None, `"epg"`, the name of a shipped network, or a network's file.

    Returns:
        The simulator.

    Raises:
        ValueError: If `name` is none of those.
    """
    if name is None or name == "interpolated":
        return epgnet.Interpolated(epgnet.EPG())
    if name == "epg":
        return epgnet.EPG()
    if name in _NETWORK_SIZES:
        return epgnet.Surrogate(_NETWORK_SIZES[name])
    if not Path(name).expanduser().is_file():
        raise ValueError(
            f"--simulator {name} is not known. Use interpolated, epg, {', '.join(_NETWORK_SIZES)} "
            "or a network's file."
        )
    return epgnet.Surrogate.load(name)


def format_option_name(keyword: str) -> str:
    """Return the option for a `keyword`: `--t1-ms` for `t1_ms`."""
    return f"--{keyword.replace('_', '-')}"


def describe_parameter(parameter: Parameter) -> str:
    """Return the label and unit of `parameter` for a help text, as in `T1 in ms`."""
    return f"{parameter.label} in {parameter.unit}" if parameter.unit else parameter.label


def add_maps_output_option(parser: ArgumentParser, default_text: str | None = None) -> None:
    """Add `--output` and `--bids` to `parser`. The first is required, unless `default_text` is set."""
    help_text = ".nii or .nii.gz (a file for each map), .npz, .mat or .png; may be repeated"
    if default_text:
        help_text += f" (default: {default_text})"
    parser.add_argument(
        "-o", "--output", action="append", required=not default_text, metavar="FILE", help=help_text
    )
    parser.add_argument(
        "--bids", action="store_true", help="give NIfTI maps BIDS's names and units: T1map, in seconds"
    )


def check_map_outputs(options: Namespace, shape: tuple[int, ...] = (2, 2)) -> None:
    """Raise `ValueError` if maps of `shape` cannot be written as `add_maps_output_option`'s `options` ask."""
    from epgnet.files.maps import plan_map_files

    plan_map_files(options.output, list_input_paths(options), shape, options.bids)


def add_ignore_fields_option(group: OptionGroup) -> None:
    """Add `--ignore-fields` to `group`."""
    group.add_argument(
        "--ignore-fields",
        type=lambda text: text.split(","),
        metavar="NAMES",
        help="header fields that vary or are wrong, but do not change the signal",
    )


def select_headless_backend() -> None:
    """Make matplotlib draw without a display, unless the user has chosen a backend."""
    os.environ.setdefault("MPLBACKEND", "agg")


def write_map_files(
    options: Namespace,
    maps: epgnet.Maps | epgnet.Fractions,
    dictionary: epgnet.Dictionary,
    like: epgnet.files.Images | None = None,
) -> None:
    """Write the measured maps, and print the names of the files.

    Args:
        options: The parsed command line, with the options of `add_maps_output_option`.
        maps: The result of matching.
        dictionary: The dictionary that was matched.
        like: The images whose geometry the files get.
    """
    select_headless_backend()
    paths = epgnet.files.write_maps(
        options.output,
        maps,
        like,
        measured_only=True,
        bids=options.bids,
        dictionary=dictionary,
        settings=_collect_settings(options),
    )
    print_written_paths(paths)


def _collect_settings(options: Namespace) -> dict[str, Any]:
    """Return the options for the sidecars. A path may name a patient, so it is recorded only as a file."""
    map_keywords = [f"{parameter.option_name}_map".replace("-", "_") for parameter in PARAMETERS.values()]
    settings = get_set_options(options, *_RECORDED_KEYWORDS, *map_keywords)
    input_paths = list_input_paths(options)
    return {name: "file" if value in input_paths else value for name, value in settings.items()}
