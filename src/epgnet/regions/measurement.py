"""Compute the statistics of a map in each region of a label image."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epgnet._utils.types import Array, BoolArray, IndexArray, PathLike
from epgnet.files import Images
from epgnet.files.paths import check_existing_file
from epgnet.fitting.maps import Maps
from epgnet.regions.labels import load_labels
from epgnet.regions.reference import look_up_reference_values, read_reference
from epgnet.regions.report import Regions
from epgnet.regions.selection import select_map

#: An image with more distinct values is probably not a label image. The limit also bounds the table's length.
_MAX_REGION_COUNT = 10_000


def measure(
    maps: Maps | ArrayLike | PathLike,
    labels: ArrayLike | PathLike,
    reference: Mapping[int, float] | PathLike | None = None,
    parameter: str | None = None,
    decimal: str | None = None,
) -> Regions:
    """Compute the statistics of one map in each region. Voxels that are NaN are left out.

    Args:
        maps: The result of `match`, a file from `write_maps`, or one map as an array or a file.
        labels: An array or a file of integers, one for each region and 0 for none. If both it and the map
            have a geometry, their voxels must coincide, though their axes may be permuted or flipped.
        reference: `{label: true value}` in the map's unit, or a table with a column of labels and one of
            values.
        parameter: The map to take, such as `"t2_ms"`. It is needed where `maps` holds both T1 and T2.
        decimal: The table's decimal mark, `"."` or `","`, if that is ambiguous.

    Returns:
        The statistics in the map's unit, in ascending order of label. A complex map gives those of its
        magnitude.

    Raises:
        ValueError: If a file cannot be read, the choice of map is ambiguous, the labels do not match the
            map, or the reference values are invalid or in another unit.
    """
    selected_map = select_map(maps, parameter)
    voxel_labels = load_labels(labels, selected_map.values.shape, selected_map.affine).ravel()
    region_labels, region_voxel_indices = _group_voxels_by_label(voxel_labels)

    values = selected_map.values.ravel()
    if np.iscomplexobj(values):
        values = np.abs(values)
    if selected_map.at_edge is None:
        is_at_edge = np.zeros(values.size, bool)
    else:
        is_at_edge = np.ravel(selected_map.at_edge) != 0
    statistics = [_compute_statistics(values, is_at_edge, indices) for indices in region_voxel_indices]
    voxel_counts, edge_counts, means, standard_deviations, medians = map(
        np.array, zip(*statistics, strict=True)
    )
    if not voxel_counts.any():
        raise ValueError("The map is NaN in every region. Check that the labels were drawn on this scan.")

    input_paths = _list_input_paths(maps, labels, reference)
    if isinstance(reference, str | os.PathLike):
        reference = read_reference(check_existing_file(reference), selected_map.name, decimal)
    return Regions(
        parameter=selected_map.name,
        label=region_labels,
        voxels=voxel_counts,
        at_edge=edge_counts,
        mean=means,
        sd=standard_deviations,
        median=medians,
        reference=look_up_reference_values(reference, region_labels, means, selected_map.name),
        sources=input_paths,
    )


def _group_voxels_by_label(voxel_labels: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[IndexArray]]:
    """Return the sorted nonzero labels, and the indices of the voxels that have each."""
    voxel_indices = np.flatnonzero(voxel_labels)
    voxel_indices = voxel_indices[np.argsort(voxel_labels[voxel_indices], kind="stable")]
    region_labels, region_starts = np.unique(voxel_labels[voxel_indices], return_index=True)
    if not 0 < region_labels.size <= _MAX_REGION_COUNT:
        raise ValueError(
            f"labels has {region_labels.size:,} regions. "
            f"Mark 1 to {_MAX_REGION_COUNT:,} with numbers above 0."
        )
    return region_labels, np.split(voxel_indices, region_starts[1:])


def _compute_statistics(
    values: Array, is_at_edge: BoolArray, voxel_indices: IndexArray
) -> tuple[int, int, float, float, float]:
    """Return the count, edge count, mean, standard deviation and median of a region's finite voxels."""
    finite_indices = voxel_indices[np.isfinite(values[voxel_indices])]
    if not finite_indices.size:
        return 0, 0, np.nan, np.nan, np.nan
    region_values = values[finite_indices].astype(np.float64)
    edge_count = int(is_at_edge[finite_indices].sum())
    standard_deviation = region_values.std(ddof=1) if region_values.size > 1 else np.nan
    return finite_indices.size, edge_count, region_values.mean(), standard_deviation, np.median(region_values)


def _list_input_paths(*inputs: object) -> tuple[Path, ...]:
    """Return the absolute path of each input that is a path, or an `Images` from a file."""
    candidates = [value.path if isinstance(value, Images) else value for value in inputs]
    return tuple(
        Path(candidate).expanduser().absolute()
        for candidate in candidates
        if isinstance(candidate, str | os.PathLike)
    )
