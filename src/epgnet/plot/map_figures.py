"""Figures of parameter maps, and of their differences from a reference."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, Self, runtime_checkable

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS
from epgnet.plot import colour_scales
from epgnet.plot.colour_scales import ColourScale
from epgnet.plot.fraction_figure import draw_fractions, is_fractions
from epgnet.plot.layout import add_edge_legend, escape_mathtext, mark_edge_voxels

#: The nominal width of an image. Its height follows from its aspect ratio.
_IMAGE_WIDTH_INCHES = 2.6


class SliceMaps(Protocol):
    """The maps of one slice: `Maps`, or a phantom. `Fractions` fits the protocol too.

    The figures also use `measured`, `foreground`, `at_edge`, `are_deviations` and the maps of further
    parameters, if the object has them.
    """

    @property
    def t1_ms(self) -> FloatArray:
        """The map of T1. NaN marks an invalid voxel."""
        ...

    @property
    def t2_ms(self) -> FloatArray:
        """The map of T2."""
        ...

    @property
    def pd(self) -> Array:
        """The map of PD, real or complex."""
        ...


@runtime_checkable
class _Transformable(Protocol):
    """Maps that can apply a function to each of their arrays, as `Maps` can."""

    def transformed(self, change: Callable[[Array], Array], /) -> Self: ...


class _ImageRow(NamedTuple):
    """The images of one quantity, one for each column of the figure, and their common scale."""

    images: list[FloatArray]
    scale: ColourScale


def maps(
    maps: SliceMaps | Mapping[str, SliceMaps],
    mask: ArrayLike | None = None,
    t1_max_ms: float | None = None,
    t2_max_ms: float | None = None,
) -> Figure:
    """Show each parameter that was measured, and the magnitude of PD.

    Invalid voxels are black, and those at the edge of the dictionary's grid are magenta. For
    `Fractions`, it shows the fraction of each component, also of a phantom beside them.

    Args:
        maps: The 2-D maps of one slice, or `{title: maps}` to put several side by side on common scales.
        mask: The voxels to show, in the shape of the maps; all by default.
        t1_max_ms: The upper limit of the T1 scale. By default 3,000 ms, or more if most voxels need it.
        t2_max_ms: The same for T2, from 300 ms.

    Returns:
        A figure with one colour bar for each quantity.

    Raises:
        ValueError: If the maps and `mask` are not 2-D and of one shape, or a limit is out of range.
    """
    titles, columns = _validate_maps(maps)
    is_visible = _validate_mask(mask, _get_shape(columns[0]))
    if any(is_fractions(column) for column in columns):
        if t1_max_ms is not None or t2_max_ms is not None:
            raise ValueError("t1_max_ms and t2_max_ms do not apply to fractions. Leave them out.")
        return draw_fractions(titles, columns, is_visible, _get_edge_masks(columns, is_visible))
    upper_limits_ms = {
        name: colour_scales.choose_relaxation_limit(
            name, max_ms, _get_foreground_values(columns, name, is_visible)
        )
        for name, max_ms in {"t1_ms": t1_max_ms, "t2_ms": t2_max_ms}.items()
    }
    measured_names = {
        name for column in columns for name in getattr(column, "measured", RELAXATION_PARAMETERS)
    }

    rows = []
    for name in PARAMETERS:
        if name not in measured_names:
            continue
        images = _get_masked_images(columns, name, is_visible)
        if name in upper_limits_ms:
            scale = colour_scales.create_relaxation_scale(name, upper_limits_ms[name])
        else:
            scale = colour_scales.create_parameter_scale(name, images)
        rows.append(_ImageRow(images, scale))
    pd_images = [np.abs(image) for image in _get_masked_images(columns, "pd", is_visible)]
    rows.append(_ImageRow(pd_images, colour_scales.create_pd_scale(pd_images)))

    if any(getattr(column, "are_deviations", False) for column in columns):
        rows = [_rescale_for_deviations(row) for row in rows]
    return _draw_image_grid(rows, titles, _get_edge_masks(columns, is_visible))


def difference(
    maps: SliceMaps | Mapping[str, SliceMaps],
    reference: SliceMaps,
    mask: ArrayLike | None = None,
    max_percent: float = 20,
) -> Figure:
    """Show by how many percent T1 and T2 exceed a reference. Voxels that are invalid in either are black.

    Args:
        maps: The 2-D maps of one slice, or `{title: maps}` to put several side by side on common scales.
        reference: The maps to compare with, such as the phantom.
        mask: The voxels to show, in the shape of the maps; all by default.
        max_percent: The scale runs from minus to plus this.

    Returns:
        A figure with one colour bar for T1 and one for T2.

    Raises:
        ValueError: If the maps, `reference` and `mask` are not 2-D and of one shape, or `max_percent` is
            out of range.
    """
    titles, columns = _validate_maps(maps)
    if any(is_fractions(column) for column in (*columns, reference)):
        raise ValueError("maps or reference holds fractions, which have no map of T1 or T2. Use plot.maps.")
    shape = _get_shape(columns[0])
    is_visible = _validate_mask(mask, shape)
    reference_shape = _get_shape(reference)
    if reference_shape != shape:
        raise ValueError(f"reference has shape {reference_shape}. Pass maps of the same shape, {shape}.")
    limit_percent = validation.check_scalar("max_percent", max_percent, 1e-6, 1e6)

    rows = []
    for name in RELAXATION_PARAMETERS:
        ratios = [getattr(column, name) / getattr(reference, name) for column in columns]
        images = [np.where(is_visible, 100 * (ratio - 1), np.nan) for ratio in ratios]
        label = f"{PARAMETERS[name].label} difference (%)"
        scale = ColourScale(label, colour_scales.DIVERGING_COLORMAP, -limit_percent, limit_percent)
        rows.append(_ImageRow(images, scale))
    return _draw_image_grid(rows, titles, _get_edge_masks(columns, is_visible))


def _get_shape(maps: object) -> tuple[int, ...]:
    """Return the shape of the maps, or `()` for an object that has none."""
    return np.shape(getattr(maps, "pd" if is_fractions(maps) else "t1_ms", 0))


def _validate_maps(maps: SliceMaps | Mapping[str, SliceMaps]) -> tuple[list[str], list[SliceMaps]]:
    """Return the title and the 2-D maps for each column of the figure."""
    maps_by_title = maps if isinstance(maps, Mapping) else {"": maps}
    columns = [_squeeze_slice_axis(column) for column in maps_by_title.values()]
    shapes = sorted({_get_shape(column) for column in columns})
    if len(shapes) != 1 or len(shapes[0]) != 2:
        raise ValueError(
            f"maps has shapes {shapes}. Pass the maps of one 2-D slice, all of one size. "
            "maps.transformed(lambda volume: volume[:, :, 3]) takes a slice."
        )
    return list(maps_by_title), columns


def _squeeze_slice_axis(maps: SliceMaps) -> SliceMaps:
    """Remove a third axis of length 1, which a single slice from raw data or DICOM has."""
    if isinstance(maps, _Transformable) and _get_shape(maps)[2:] == (1,):
        return maps.transformed(lambda volume: volume[:, :, 0])
    return maps


def _validate_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> BoolArray:
    """Return the voxels to show, as a boolean array of the maps' 2-D `shape`."""
    if mask is None:
        return np.ones(shape, bool)
    if np.shape(mask)[2:] == (1,):
        mask = np.asarray(mask)[:, :, 0]
    is_visible = validation.check_numeric("mask", mask, "biuf") != 0
    if is_visible.shape != shape:
        raise ValueError(f"mask has shape {is_visible.shape}. Pass one of the maps' shape, {shape}.")
    return is_visible


def _get_foreground_values(columns: list[SliceMaps], name: str, is_visible: BoolArray) -> FloatArray:
    """Return the values of the parameter `name` in the visible foreground of all columns."""
    return np.concatenate(
        [getattr(column, name)[is_visible & getattr(column, "foreground", True)] for column in columns]
    )


def _get_masked_images(columns: list[SliceMaps], name: str, is_visible: BoolArray) -> list[Array]:
    """Return each column's map of `name`, with NaN where it is hidden, invalid or missing."""
    return [
        np.where(is_visible & ~np.isnan(column.t1_ms), getattr(column, name, np.nan), np.nan)
        for column in columns
    ]


def _get_edge_masks(columns: list[SliceMaps], is_visible: BoolArray) -> list[BoolArray]:
    """Return each column's voxels at the edge of the grid, except in the background, where they are noise."""
    return [
        is_visible & getattr(column, "at_edge", False) & getattr(column, "foreground", True)
        for column in columns
    ]


def _rescale_for_deviations(row: _ImageRow) -> _ImageRow:
    """Return `row` on a scale for standard deviations."""
    scale = colour_scales.create_deviation_scale(row.scale.label, row.images)
    # Matplotlib draws +inf as invalid. A finite value above the scale gets the top colour.
    return _ImageRow([np.minimum(image, 2 * scale.high) for image in row.images], scale)


def _create_axes_grid(
    image_shape: tuple[int, ...], row_count: int, column_count: int
) -> tuple[Figure, Array]:
    """Return a new figure and its axes (rows, columns). The rows of a single column lie side by side."""
    height_inches = float(np.clip(_IMAGE_WIDTH_INCHES * image_shape[0] / image_shape[1], 1.5, 4))
    if column_count == 1:
        size_inches = (3.5 * row_count, height_inches + 0.2)
        figure, axes = plt.subplots(1, row_count, figsize=size_inches, layout="constrained")
    else:
        size_inches = (_IMAGE_WIDTH_INCHES * column_count + 1.2, row_count * height_inches + 0.5)
        figure, axes = plt.subplots(row_count, column_count, figsize=size_inches, layout="constrained")
    return figure, np.reshape(axes, (row_count, column_count))


def _draw_image_grid(rows: list[_ImageRow], titles: list[str], edge_masks: list[BoolArray]) -> Figure:
    """Draw each row with its colour bar. `titles` and `edge_masks` have one item for each column."""
    figure, axes = _create_axes_grid(rows[0].images[0].shape, len(rows), len(titles))
    for row_axes, (images, scale) in zip(axes, rows, strict=True):
        for ax, image, is_at_edge in zip(row_axes, images, edge_masks, strict=True):
            artist = ax.imshow(
                image, cmap=scale.colormap, vmin=scale.low, vmax=scale.high, interpolation="nearest"
            )
            if scale.label != colour_scales.PD_LABEL:
                mark_edge_voxels(ax, is_at_edge)
            ax.set_axis_off()
        figure.colorbar(
            artist, ax=row_axes, label=scale.label, shrink=0.9, extend="both" if scale.low else "max"
        )
    for ax, title in zip(axes[0], titles, strict=True):
        ax.set_title(escape_mathtext(title))
    add_edge_legend(figure, edge_masks)
    return figure
