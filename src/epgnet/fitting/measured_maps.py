"""Restrict each voxel to the atoms that agree with measured maps, such as one of B1.

Each combination of the measured parameters' values on their axes has a *subset* of the atoms. The subsets are
numbered in row-major order of those axes. Without measured maps, subset 0 holds every atom.
"""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import linalg, validation
from epgnet._utils.messages import Message, select_python_or_cli_text
from epgnet._utils.types import BoolArray, FloatArray, IndexArray
from epgnet.fitting.grid import ParameterArrays
from epgnet.parameters import PARAMETERS
from epgnet.tissues import Tissues

#: This many strong voxels may lie beyond an axis even if they are the majority, as so few prove nothing.
_MAX_IGNORED_VOXEL_COUNT = 8
#: An axis of one value has no step of its own, so it takes this fraction of `Parameter.step`.
_SINGLE_VALUE_STEP_FRACTION = 0.25


def check_measured_map(name: str, raw_values: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Check a further keyword argument of `Dictionary.match`.

    Args:
        name: The keyword.
        raw_values: Its value: one number, or a map.
        shape: The images' shape without their last axis.

    Returns:
        The values, broadcast to `shape`.

    Raises:
        ValueError: If `name` is not a tissue parameter, or the values are not real or have another shape.
    """
    if name not in PARAMETERS:
        raise ValueError(f"{name} is no option of match, and no parameter. Pass maps of {list(PARAMETERS)}.")
    values = validation.check_numeric(name, raw_values).astype(np.float64)
    if values.shape not in ((), shape):
        raise ValueError(
            f"{name} has shape {values.shape}. Pass one value, or a map of the images' shape, {shape}."
        )
    return np.broadcast_to(values, shape)


def group_atoms_by_subset(
    tissues: Tissues, axes: ParameterArrays, names: tuple[str, ...]
) -> dict[int, IndexArray]:
    """Split the atoms by their values of the measured parameters.

    Args:
        tissues: The tissue of each atom.
        axes: The sorted distinct values of each parameter.
        names: The measured parameters.

    Returns:
        The atom indices of each subset that has any, by subset index.
    """
    subset_indices = np.zeros(tissues.size, np.intp)
    for name in names:
        subset_indices = subset_indices * axes[name].size + np.searchsorted(
            axes[name], getattr(tissues, name)
        )
    return {
        int(subset_indices[atom_indices[0]]): atom_indices
        for atom_indices in linalg.group_equal_values(subset_indices)
    }


def compute_subset_indices(
    axes: ParameterArrays, measured_maps: ParameterArrays, is_strong: BoolArray, insist: bool
) -> IndexArray:
    """Assign each voxel the subset that is nearest to its measured values.

    Args:
        axes: The sorted distinct values of each parameter.
        measured_maps: Each measured parameter's value in each voxel.
        is_strong: Which voxels are strong.
        insist: Accept a map that misses its axis in most of those.

    Returns:
        Each voxel's subset index, or -1 if a value is NaN or over half a step beyond its axis.

    Raises:
        ValueError: If a map has the wrong unit, or misses its axis in most of the strong voxels.
    """
    subset_indices = np.zeros(is_strong.size, np.intp)
    for name, values in measured_maps.items():
        axis_indices = _find_nearest_axis_indices(name, axes[name], values)
        is_inside = axis_indices >= 0
        _check_axis_covers_map(name, axes[name], values, is_inside, is_strong, insist)
        is_valid = is_inside & (subset_indices >= 0)
        subset_indices = np.where(is_valid, subset_indices * axes[name].size + axis_indices, -1)
    return subset_indices


def _find_nearest_axis_indices(name: str, axis: FloatArray, values: FloatArray) -> IndexArray:
    """Return the index on `axis` of each value, or -1 if it is NaN or over half a step beyond the ends."""
    parameter = PARAMETERS[name]
    coordinates = parameter.to_coordinate(axis)
    steps = np.diff(coordinates)
    first_step = steps[0] if steps.size else _SINGLE_VALUE_STEP_FRACTION * parameter.step
    last_step = steps[-1] if steps.size else first_step
    bin_edges = np.concatenate(
        [coordinates[:1] - first_step / 2, coordinates[1:] - steps / 2, coordinates[-1:] + last_step / 2]
    )
    indices = np.searchsorted(parameter.from_coordinate(bin_edges), values) - 1
    return np.where(indices < axis.size, indices, -1)


def _check_axis_covers_map(
    name: str, axis: FloatArray, values: FloatArray, is_inside: BoolArray, is_strong: BoolArray, insist: bool
) -> None:
    """Raise `ValueError` if the `values` beyond `axis` show a wrong unit, or an axis that is too short."""
    is_outside = ~is_inside & np.isfinite(values) & (values != 0)  # maps are often zero outside the object
    if not is_outside.any():
        return
    parameter = PARAMETERS[name]
    valid_values = values[is_inside | is_outside]
    is_usable = is_inside.any() and parameter.low <= np.median(valid_values) <= parameter.high
    inside_count = int((is_inside & is_strong).sum())
    is_mostly_outside = (is_outside & is_strong).sum() > max(inside_count, _MAX_IGNORED_VOXEL_COUNT)
    is_covered = axis.size > 1 and not is_mostly_outside
    if is_usable and (is_covered or insist):
        return
    unit_advice = parameter.too_high_remedy or f"Give it in {parameter.unit}."
    raise ValueError(
        Message(
            select_python_or_cli_text(f"{name} =", f"--{parameter.option_name}-map holds"),
            f" {validation.format_range(valid_values)}, but the dictionary has {parameter.label} "
            f"{validation.format_range(axis)}. {unit_advice} "
            f"Simulate a {name} axis that covers the map, with ",
            select_python_or_cli_text(f"Dictionary.simulate({name}=...)", f"--{parameter.option_name}-range"),
            ".",
        )
    )
