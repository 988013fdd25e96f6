"""The figure that `plot.maps` draws for fractions."""

import math
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from epgnet._utils.types import BoolArray, FloatArray
from epgnet.parameters import PARAMETERS
from epgnet.plot import colour_scales
from epgnet.plot.layout import add_edge_legend, escape_mathtext, mark_edge_voxels

#: More panels continue on the next line, so that each stays readable.
_MAX_PANELS_PER_LINE = 3
_PANEL_WIDTH_INCHES = 2.2
_TITLE_HEIGHT_INCHES = 0.5
_COLOUR_BAR_WIDTH_INCHES = 1.0
#: A panel's height over its width stays in this range, however oblong the image is.
_ASPECT_RATIO_RANGE = (0.5, 1.5)


def is_fractions(maps: object) -> bool:
    """Return whether `maps` is a `Fractions`, which this package's layer cannot import."""
    return hasattr(maps, "components") and hasattr(maps, "values")


def draw_fractions(
    titles: list[str], results: list[Any], is_visible: BoolArray, edge_masks: list[BoolArray]
) -> Figure:
    """Draw one panel for each component. Each result starts a new line of panels.

    Args:
        titles: The title of each result.
        results: `Fractions` of a 2-D slice, or phantoms.
        is_visible: The voxels to show.
        edge_masks: Each result's voxels at the edge of the grid.

    Returns:
        A figure with one colour bar.

    Raises:
        ValueError: If a result has no fractions.
    """
    fraction_maps = [_get_fraction_maps(result) for result in results]
    column_count = min(max(len(images) for images in fraction_maps), _MAX_PANELS_PER_LINE)
    line_counts = [math.ceil(len(images) / column_count) for images in fraction_maps]
    aspect_ratio = np.clip(is_visible.shape[0] / is_visible.shape[1], *_ASPECT_RATIO_RANGE)
    size_inches = (
        _PANEL_WIDTH_INCHES * column_count + _COLOUR_BAR_WIDTH_INCHES,
        (_PANEL_WIDTH_INCHES * aspect_ratio + _TITLE_HEIGHT_INCHES) * sum(line_counts),
    )
    figure, axes = plt.subplots(
        sum(line_counts), column_count, figsize=size_inches, squeeze=False, layout="constrained"
    )
    for ax in axes.flat:
        ax.set_axis_off()
    scale = colour_scales.create_fraction_scale()
    axes_by_result = np.split(axes, np.cumsum(line_counts)[:-1])
    for title, result, images, is_at_edge, result_axes in zip(
        titles, results, fraction_maps, edge_masks, axes_by_result, strict=True
    ):
        for index, (ax, image) in enumerate(zip(result_axes.flat, images, strict=False)):
            masked_image = np.where(is_visible, image, np.nan)
            artist = ax.imshow(
                masked_image, cmap=scale.colormap, vmin=scale.low, vmax=scale.high, interpolation="nearest"
            )
            mark_edge_voxels(ax, is_at_edge & (images.argmax(axis=0) == index))
            label = _format_component(result.components, index)
            ax.set_title(f"{escape_mathtext(title)}\n{label}".strip(), fontsize="medium")
    figure.colorbar(artist, ax=axes, label=scale.label, shrink=0.9, aspect=20 * sum(line_counts) ** 0.5)
    add_edge_legend(figure, edge_masks)
    return figure


def _get_fraction_maps(result: Any) -> FloatArray:
    """Return the fractions of `result` as (components, rows, columns), with NaN in the background."""
    values = result.values if is_fractions(result) else getattr(result, "fractions", None)
    if values is None:
        raise ValueError(
            f"maps mixes fractions with a {type(result).__name__} that has none. Draw two figures."
        )
    return np.where(values.sum(axis=-1) > 0, np.moveaxis(values, -1, 0), np.nan)


def _format_component(components: Mapping[str, FloatArray], index: int) -> str:
    """Return the parameters in which the component at `index` differs from others, as in `T2 20 ms`."""
    names = [name for name, values in components.items() if np.ptp(values) > 0] or ["t1_ms", "t2_ms"]
    labels = [
        f"{PARAMETERS[name].label} {components[name][index]:.4g} {PARAMETERS[name].unit}".strip()
        for name in names
        if name in components
    ]
    return ", ".join(labels)
