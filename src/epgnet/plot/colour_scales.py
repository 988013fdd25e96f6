"""The colour map and limits for each quantity in a figure of maps."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from cmcrameri import cm
from matplotlib.colors import Colormap, ListedColormap
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import FloatArray
from epgnet.parameters import PARAMETERS

PD_LABEL = "PD (a.u.)"
#: It leaves out the dark ends of `vik`, which would look like the black of invalid voxels.
DIVERGING_COLORMAP = ListedColormap(cm.vik(np.linspace(0.1, 0.9, 255))).with_extremes(bad="black")
_SEQUENTIAL_COLORMAP = cm.batlow.with_extremes(bad="black")
_RELAXATION_COLORMAPS = {"t1_ms": cm.lipari, "t2_ms": cm.navia}
#: Upper limits that suit the brain.
_DEFAULT_UPPER_LIMITS_MS = {"t1_ms": 3000, "t2_ms": 300}
#: The upper limit of T1 or T2 is at least this many times the median, so that most voxels lie below it.
_MIN_LIMIT_TO_MEDIAN_RATIO = 1.25
#: Other scales span these percentiles, so that a few outliers do not compress the remaining voxels.
_LOWER_PERCENTILE = 0.5
_UPPER_PERCENTILE = 99.5
#: Standard deviations have a long tail, so their scale ends at a lower percentile.
_DEVIATION_PERCENTILE = 95


class ColourScale(NamedTuple):
    """The label, colour map and limits of one colour bar."""

    label: str
    colormap: Colormap
    low: float
    high: float


def relaxation_colours(base: Colormap, upper: float) -> Colormap:
    """Remap colours for relaxation times, as Fuderer et al. (2025) recommend.

    Half of the colours are spread linearly up to `upper / e`, and half logarithmically above.

    Args:
        base: The colour map to remap.
        upper: The upper limit of the scale, which starts at 0.

    Returns:
        A colour map for a linear scale from 0 to `upper`. NaN is black.
    """
    ratios = np.linspace(0, upper, 256) * np.e / upper  # each value divided by `upper / e`
    positions = np.where(ratios < 1, ratios, 1 + np.log(np.maximum(ratios, 1))) / 2
    return ListedColormap(base(positions)).with_extremes(bad="black")


def choose_relaxation_limit(name: str, max_ms: float | None, values_ms: FloatArray) -> float:
    """Choose the upper limit of the scale for T1 or T2.

    Args:
        name: `"t1_ms"` or `"t2_ms"`.
        max_ms: The user's limit. If it is None, the default is doubled until it holds most of `values_ms`.
        values_ms: The values in the foreground. They may hold NaN.

    Returns:
        The limit in ms.

    Raises:
        ValueError: If `max_ms` is out of range.
    """
    if max_ms is not None:
        argument_name = name.replace("_", "_max_")
        return validation.check_scalar(
            argument_name, max_ms, PARAMETERS[name].low, 1e6, validation.SECONDS_REMEDY
        )
    default_ms = _DEFAULT_UPPER_LIMITS_MS[name]
    median_ms = _compute_finite_percentile(values_ms, 50, default=0)
    doubling_count = np.ceil(np.log2(max(_MIN_LIMIT_TO_MEDIAN_RATIO * median_ms / default_ms, 1)))
    return float(default_ms * 2**doubling_count)


def create_relaxation_scale(name: str, upper_limit_ms: float) -> ColourScale:
    """Return the scale from 0 to `upper_limit_ms` for the parameter `name`, which is T1 or T2."""
    colormap = relaxation_colours(_RELAXATION_COLORMAPS[name], upper_limit_ms)
    return ColourScale(_format_label(name), colormap, 0, upper_limit_ms)


def create_parameter_scale(name: str, images: ArrayLike) -> ColourScale:
    """Return a scale that spans the `images` of the parameter `name`. It is centred on 0 for a signed one."""
    low = _compute_finite_percentile(images, _LOWER_PERCENTILE, default=0)
    high = _compute_finite_percentile(images, _UPPER_PERCENTILE, default=1)
    parameter = PARAMETERS[name]
    if parameter.low < 0:
        limit = max(-low, high, parameter.step)
        return ColourScale(_format_label(name), DIVERGING_COLORMAP, -limit, limit)
    return ColourScale(_format_label(name), _SEQUENTIAL_COLORMAP, low, high)


def create_pd_scale(images: ArrayLike) -> ColourScale:
    """Return a grey scale for `images` of the magnitude of PD."""
    high = _compute_finite_percentile(images, _UPPER_PERCENTILE, default=1)
    return ColourScale(PD_LABEL, plt.colormaps["gray"].with_extremes(bad="black"), 0, high)


def create_fraction_scale() -> ColourScale:
    """Return the scale from 0 to 1 for the fraction of a component."""
    return ColourScale("Fraction", _SEQUENTIAL_COLORMAP, 0, 1)


def create_deviation_scale(label: str, images: ArrayLike) -> ColourScale:
    """Return a scale for `images` of the standard deviation of the quantity `label`. They may hold +inf."""
    high = _compute_finite_percentile(images, _DEVIATION_PERCENTILE, default=1)
    return ColourScale(f"SD of {label}", _SEQUENTIAL_COLORMAP, 0, high)


def _format_label(name: str) -> str:
    """Return the display name and unit of a parameter, as in `T1 (ms)`."""
    parameter = PARAMETERS[name]
    return f"{parameter.label} ({parameter.unit})" if parameter.unit else parameter.label


def _compute_finite_percentile(values: ArrayLike, percentile: float, default: float) -> float:
    """Return a percentile of the finite `values`, or `default` if there are none."""
    array = np.asarray(values)
    finite_values = array[np.isfinite(array)]
    return float(np.percentile(finite_values, percentile)) if finite_values.size else default
