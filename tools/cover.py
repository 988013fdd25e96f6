"""Draw book/_static/cover.png: the T2 map of the measured NIST phantom, beside its reference values."""

import matplotlib.pyplot as plt
import numpy as np
import repository
from cmcrameri import cm
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from scipy.ndimage import binary_fill_holes

import epgnet
from epgnet._utils.storage import write_atomically
from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.regions import Regions

SPHERE_RADIUS_VOXELS = 6.5
#: The first spheres form a ring. Their labels lie outside it, at this multiple of its radius.
RING_SPHERE_COUNT = 10
LABEL_RADIUS_RATIO = 1.4
#: Half the width of a panel, which includes those labels.
HALF_WIDTH_VOXELS = 77
#: A voxel is background if its first echo is below this fraction of the maximum.
MIN_SIGNAL_FRACTION = 0.1
T2_COLOR_LIMITS_MS = (5, 3000)


def annotate_panel(axes: Axes, title: str, centers: list[FloatArray], values_ms: Array) -> None:
    """Label the spheres at `centers` (x, y) with `values_ms`, and crop the panel to the phantom."""
    ring_center = np.mean(centers[:RING_SPHERE_COUNT], axis=0)
    outline = [withStroke(linewidth=3, foreground="black")]
    for index, (center, value_ms) in enumerate(zip(centers, values_ms, strict=True)):
        is_on_ring = index < RING_SPHERE_COUNT
        position = ring_center + LABEL_RADIUS_RATIO * (center - ring_center) if is_on_ring else center
        axes.text(
            *position,
            f"{value_ms:.0f}",
            ha="center",
            va="center_baseline",
            weight="bold",
            path_effects=outline,
        )
    x, y = ring_center
    axes.set_title(title)
    axes.set_xlim(x - HALF_WIDTH_VOXELS, x + HALF_WIDTH_VOXELS)
    axes.set_ylim(y + HALF_WIDTH_VOXELS, y - HALF_WIDTH_VOXELS)
    axes.set_axis_off()


def draw_cover(t2_ms: Array, has_signal: BoolArray, spheres: Regions, centers: list[FloatArray]) -> Figure:
    """Draw the fitted map on the left, and the spheres' reference values on the right."""
    plt.style.use("dark_background")
    plt.rcParams["font.size"] = 15
    figure, (left_axes, right_axes) = plt.subplots(1, 2, figsize=(10, 5.9), layout="constrained")
    color_norm = LogNorm(*T2_COLOR_LIMITS_MS)
    image = left_axes.imshow(np.where(has_signal, t2_ms, np.nan), cmap=cm.navia, norm=color_norm)
    right_axes.imshow(np.where(binary_fill_holes(has_signal), 0.3, 0), cmap="gray", vmin=0, vmax=1)
    for center, reference_ms in zip(centers, spheres.reference, strict=True):
        right_axes.add_patch(
            plt.Circle(center, SPHERE_RADIUS_VOXELS, color=cm.navia(color_norm(reference_ms)))
        )
    annotate_panel(left_axes, "Measured, and fitted by epgnet", centers, spheres.mean)
    annotate_panel(right_axes, "The spheres' known values", centers, spheres.reference)
    figure.colorbar(
        image,
        ax=[left_axes, right_axes],
        label="T2 (ms) in the NIST phantom",
        location="bottom",
        shrink=0.6,
        format="%g",
    )
    return figure


def main() -> None:
    """Fit the phantom's multi-echo scan, write the cover, and print the error of the fit."""
    phantom = epgnet.datasets.nist_phantom("multi_echo")
    sequence = epgnet.read_sequence(phantom.folder, pulse="sinc")
    simulator = epgnet.Interpolated(epgnet.EPG())
    dictionary = epgnet.Dictionary.simulate(sequence, simulator, **epgnet.relaxometry.grid(sequence))
    images = epgnet.read_images(phantom.folder)
    maps = dictionary.match(images, refine=True)
    spheres = epgnet.regions.measure(maps, phantom.labels, phantom.reference)

    first_echo = images.data[..., 0]
    has_signal = first_echo > MIN_SIGNAL_FRACTION * first_echo.max()
    centers = [np.argwhere(phantom.labels == label).mean(axis=0)[::-1] for label in phantom.reference]
    figure = draw_cover(maps.t2_ms, has_signal, spheres, centers)
    with write_atomically(repository.ROOT / "book" / "_static" / "cover.png") as temporary_path:
        figure.savefig(temporary_path, dpi=110)
    print(f"Median error in T2: {np.median(np.abs(spheres.error_percent)):.1f}%")


if __name__ == "__main__":
    main()
