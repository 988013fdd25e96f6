"""The layout and text handling that several figures use."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from epgnet._utils.types import BoolArray

#: Magenta, which none of the colour scales contains.
_EDGE_COLOUR = "#ff00ff"


def create_stacked_axes(row_count: int, x_label: str) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its `row_count` axes, from the top down, above one x axis with `x_label`."""
    size_inches = (8, 1.4 + 1.5 * row_count)
    figure, axes = plt.subplots(
        row_count, sharex=True, squeeze=False, figsize=size_inches, layout="constrained"
    )
    axes[-1, 0].set_xlabel(x_label)
    return figure, list(axes[:, 0])


def mark_edge_voxels(ax: Axes, is_at_edge: BoolArray) -> None:
    """Cover the voxels of an image that lie at the edge of the dictionary's grid."""
    if is_at_edge.any():
        overlay = np.where(is_at_edge, 1, np.nan)
        ax.imshow(overlay, cmap=ListedColormap([_EDGE_COLOUR]), interpolation="nearest")


def add_edge_legend(figure: Figure, edge_masks: list[BoolArray]) -> None:
    """Explain the colour of `mark_edge_voxels`, if any of `edge_masks` has such a voxel."""
    if any(is_at_edge.any() for is_at_edge in edge_masks):
        handle = Patch(color=_EDGE_COLOUR, label="At the edge of the dictionary's grid: not a measurement")
        figure.legend(handles=[handle], loc="outside lower center", frameon=False)


def escape_mathtext(label: object) -> str:
    """Return `label` as text that matplotlib shows literally, and does not parse as mathematics."""
    return str(label).replace("$", r"\$")
