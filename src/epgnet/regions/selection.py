"""Select the one map to measure from `Maps`, an array or a file."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, FloatArray, PathLike
from epgnet.files import arrays, read_images
from epgnet.files.map_formats import get_map_format
from epgnet.files.nifti import NIFTI_SUFFIXES
from epgnet.files.paths import check_existing_file, get_suffix
from epgnet.fitting.maps import Maps
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS

_MAP_NAMES = (*PARAMETERS, "pd", "score")


class SelectedMap(NamedTuple):
    """One map, with its metadata.

    Attributes:
        name: The map's name, if it is known.
        values: The map, real or complex, in any shape.
        at_edge: Nonzero for the voxels at the edge of the dictionary's grid, if that is known.
        affine: The 4 x 4 matrix from voxel indices to world coordinates, if there is one.
    """

    name: str | None
    values: Array
    at_edge: Array | None
    affine: FloatArray | None


def select_map(maps: Maps | ArrayLike | PathLike, parameter: str | None) -> SelectedMap:
    """Select one map.

    Args:
        maps: The result of `match`, a file from `write_maps`, or one map as an array or a file.
        parameter: The map's name. The default is T1 or T2, if only one of them was measured.

    Returns:
        The map.

    Raises:
        ValueError: If `maps` cannot be read or lacks `parameter`, or the default is ambiguous.
    """
    if parameter is not None:
        validation.check_choice("parameter", parameter, _MAP_NAMES)
    if isinstance(maps, str | os.PathLike):
        return _read_map(check_existing_file(maps), parameter)
    if isinstance(maps, Maps):
        values_by_name = maps.arrays()
        name = _select_map_name(parameter, values_by_name, maps.measured)
        return SelectedMap(name, values_by_name[name], maps.at_edge, None)
    values = validation.check_numeric("maps", maps, "iufc")
    return SelectedMap(parameter, values, None, getattr(maps, "affine", None))


def _select_map_name(
    parameter: str | None, available_names: Collection[str], measured_names: Collection[str]
) -> str:
    """Return `parameter`, or else the only relaxation time that was measured."""
    if parameter:
        candidates = [parameter]
    else:
        candidates = [name for name in RELAXATION_PARAMETERS if name in measured_names]
    if len(candidates) == 1 and candidates[0] in available_names:
        return candidates[0]
    choices = [name for name in _MAP_NAMES if name in available_names]
    missing_text = f", but not {parameter}" if parameter else ""
    raise ValueError(
        Message(
            f"The maps are {', '.join(choices)}{missing_text}. Choose one, as in ",
            format_keyword("parameter", choices[0]),
            ".",
        )
    )


def _read_map(path: Path, parameter: str | None) -> SelectedMap:
    """Read one map from a file that holds only that map, or from an archive of `write_maps`."""
    suffix = get_suffix(path)
    if suffix in NIFTI_SUFFIXES:
        return _read_nifti_map(path, parameter)
    variables = arrays.list_variables(path) if suffix in arrays.SUFFIXES else {}
    if "score" not in variables:  # every archive of `write_maps` has a score
        return select_map(read_images(path), parameter)
    values_by_name = {
        name: variables[name].load() for name in (*_MAP_NAMES, "at_edge", "affine") if name in variables
    }
    measured_names = [
        name
        for name in RELAXATION_PARAMETERS
        if name in values_by_name and _has_distinct_values(values_by_name[name])
    ]
    name = _select_map_name(parameter, values_by_name, measured_names)
    return SelectedMap(
        name, values_by_name[name], values_by_name.get("at_edge"), values_by_name.get("affine")
    )


def _read_nifti_map(path: Path, parameter: str | None) -> SelectedMap:
    """Read a NIfTI map in this package's units. `write_maps` ends each file's stem in its map's name."""
    suffix = get_suffix(path)
    stem = path.name[: -len(suffix)]
    name, is_bids = _identify_map(stem)
    if name and parameter not in (None, name):
        raise ValueError(f"{str(path)!r} holds {name}, not {parameter}. Pass the file of that map.")
    image = read_images(path)
    if not name:
        return SelectedMap(parameter, image.data, None, image.affine)
    map_format = get_map_format(name, is_bids)
    edge_stem = stem.removesuffix(map_format.name_suffix) + get_map_format("at_edge", is_bids).name_suffix
    edge_path = path.with_name(edge_stem + suffix)
    at_edge = None
    if edge_path.is_file():
        edge_image = read_images(edge_path)
        at_edge = edge_image.data if edge_image.shape == image.shape else None
    return SelectedMap(name, image.data / map_format.scale, at_edge, image.affine)


def _identify_map(stem: str) -> tuple[str | None, bool]:
    """Return the map that a file's `stem` names, if any, and whether it does so in the convention of BIDS."""
    if stem.endswith(get_map_format("pd_phase_deg", is_bids=True).name_suffix):  # it ends as PD's does
        return None, False
    for is_bids in (False, True):
        names = [
            name for name in _MAP_NAMES if stem.endswith(f"_{get_map_format(name, is_bids).name_suffix}")
        ]
        if names:
            return max(names, key=len), is_bids
    return None, False


def _has_distinct_values(values: Array) -> bool:
    """Return whether `values` holds two different numbers, ignoring NaN. An assumed map is constant."""
    return bool(np.fmin.reduce(values, axis=None) < np.fmax.reduce(values, axis=None))
