"""Write a PNG overview of maps. Matplotlib is imported on use."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from epgnet._utils.types import Array, FloatArray
from epgnet.fitting.fractions import Fractions
from epgnet.fitting.maps import Maps

#: The number of slices to draw. More would show more of a volume, at a smaller size each.
_MAX_SLICE_COUNT = 5
#: A voxel is background if its PD is below this fraction of the reference PD. A larger fraction hides more
#: noise, but also more tissue of low signal.
_MIN_PD_FRACTION = 0.05
#: The percentile that gives the reference PD. Unlike the maximum, it ignores a few outliers.
_REFERENCE_PD_PERCENTILE = 99
_DOTS_PER_INCH = 150


def write_overview(stream: BinaryIO, maps: Maps | Fractions, affine: FloatArray | None) -> None:
    """Draw evenly spaced slices along the shortest axis of the maps.

    Args:
        stream: The file to which the PNG is written.
        maps: Maps with two or three axes that are longer than 1.
        affine: The 4 x 4 matrix from voxel indices to world coordinates, which orients the slices, or None.
    """
    import matplotlib.pyplot as plt

    from epgnet import plot

    maps = maps.transformed(_reshape_to_volume)
    if isinstance(maps, Maps):  # the background of fractions is NaN already
        maps = _mask_background(maps)
    original_indices: list[Array] = list(np.indices(maps.pd.shape, sparse=True))
    if affine is not None and np.isfinite(affine).all():
        maps, original_indices = _reorient_to_ras(maps, original_indices, affine)

    slice_axis = 2 - int(np.argmin(maps.pd.shape[::-1]))  # the last of the shortest axes
    slice_count = maps.pd.shape[slice_axis]
    panel_count = min(slice_count, _MAX_SLICE_COUNT)
    slice_indices = ((np.arange(panel_count) + 0.5) * slice_count / panel_count).astype(int)
    quarter_turn_count = 0 if affine is None else 1
    panels = {}
    for slice_index in slice_indices:
        title = f"Slice {original_indices[slice_axis].ravel()[slice_index]}" if slice_count > 1 else ""
        panels[title] = _extract_slice(maps, slice_index, slice_axis, quarter_turn_count)

    figure = plot.maps(panels)
    try:
        figure.savefig(stream, format="png", dpi=_DOTS_PER_INCH)
    finally:
        plt.close(figure)


def _reshape_to_volume(array: Array) -> Array:
    """Return `array` with exactly three axes, by dropping or adding axes of length 1."""
    return np.atleast_3d(array if array.ndim == 3 else array.squeeze())


def _mask_background(maps: Maps) -> Maps:
    """Set T1 to NaN in the voxels that hold only noise, which would be drawn as bright speckle."""
    pd_magnitude = np.nan_to_num(np.abs(maps.pd))
    reference_pd = 0.0
    if pd_magnitude.any():
        reference_pd = np.percentile(pd_magnitude[pd_magnitude > 0], _REFERENCE_PD_PERCENTILE)
    has_high_pd = pd_magnitude >= _MIN_PD_FRACTION * reference_pd
    # At the edge of the dictionary's grid, even noise can get a large PD.
    is_visible = np.where(maps.at_edge, maps.foreground, has_high_pd)
    return replace(maps, t1_ms=np.where(is_visible, maps.t1_ms, np.nan))


def _reorient_to_ras(
    maps: Maps | Fractions, indices: list[Array], affine: FloatArray
) -> tuple[Maps | Fractions, list[Array]]:
    """Permute and flip the maps and their sparse voxel `indices` to RAS axes, unless `affine` is singular."""
    from nibabel.orientations import apply_orientation, io_orientation

    orientation = io_orientation(affine)
    if not np.isfinite(orientation).all():
        return maps, indices
    reoriented_maps = maps.transformed(lambda volume: apply_orientation(volume, orientation))
    source_axes = np.argsort(orientation[:, 0])
    return reoriented_maps, [apply_orientation(indices[axis], orientation) for axis in source_axes]


def _extract_slice(
    maps: Maps | Fractions, index: int, axis: int, quarter_turn_count: int
) -> Maps | Fractions:
    """Return one slice of every map, rotated counterclockwise."""
    return maps.transformed(lambda volume: np.rot90(volume.take(index, axis), quarter_turn_count))
