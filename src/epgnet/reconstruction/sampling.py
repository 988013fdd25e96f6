"""Select subsets of the points of a trajectory."""

import numpy as np

from epgnet._utils.types import Array, BoolArray, IndexArray

#: For some points of a trajectory: the index of each one's sample, and its index within that readout.
type PointIndices = tuple[IndexArray, IndexArray]

#: Outer k-space, where noise dominates, is beyond this quantile of the points' radii.
_OUTER_QUANTILE = 0.75


def compute_radii(trajectory: Array) -> Array:
    """Return the distance (samples, points) of each position from the centre of k-space."""
    return np.hypot(trajectory[..., 0], trajectory[..., 1])


def find_outer_points(radii: Array, is_measured: BoolArray) -> BoolArray:
    """Return the mask (samples, points) of the outer quarter of the measured points, by their `radii`."""
    return is_measured & (radii >= np.quantile(radii[is_measured], _OUTER_QUANTILE))


def draw_points(is_eligible: BoolArray, max_count: int) -> PointIndices:
    """Draw a random subset of points, with a fixed seed.

    Args:
        is_eligible: The mask (samples, points) of the points to draw from.
        max_count: The size of the subset. If there are fewer points, all are returned.

    Returns:
        The indices along both axes, in the order of acquisition.
    """
    flat_indices = np.flatnonzero(is_eligible)
    if flat_indices.size > max_count:
        flat_indices = np.sort(np.random.default_rng(0).choice(flat_indices, max_count, replace=False))
    return np.divmod(flat_indices, is_eligible.shape[1])
