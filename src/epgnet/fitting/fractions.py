"""The result of fitting mixtures."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.fitting.maps import QUALITY_MAP_NAMES, format_parameter
from epgnet.parameters import PARAMETERS

#: The most components. Few scans separate more than five, and each gets a file and a panel of a figure.
MAX_COMPONENT_COUNT = 16
#: The name of each component's map in a file.
FRACTION_MAP_NAMES = tuple(f"fraction_{index + 1}" for index in range(MAX_COMPONENT_COUNT))


@dataclass(frozen=True, eq=False)
class Fractions:
    """The fraction of each voxel's proton density that each component holds. The background is NaN.

    Each parameter in `components` is an attribute with one value for each component, as in `fractions.t2_ms`.

    Attributes:
        values: The fractions (..., components), which sum to 1 in each voxel.
        components: The components' parameters by name, except those in `known`. Given components keep their
            order, and found ones are sorted by T2.
        pd: The proton density of all components together. It carries the phase of complex data.
        score: The magnitude of the correlation between voxel and fitted signal, from 0 to 1.
        at_edge: True where the largest fraction is that of a found component at an end of the grid's axes.
        foreground: True in the object, where the maps are not NaN.
        searched: The parameters of the components that were found from the images, and not given.
        is_at_count_limit: True if the search found as many components as it may, so that more may exist.
        assumed: The parameters that had one value in the dictionary and in all components.
        known: The parameters that a measured map fixed in each voxel.
        matched_as: A description of the detected convention in which the images are stored.
    """

    values: FloatArray
    components: Mapping[str, FloatArray]
    pd: Array
    score: FloatArray
    _: KW_ONLY
    at_edge: BoolArray
    foreground: BoolArray
    searched: tuple[str, ...] = ()
    is_at_count_limit: bool = False
    assumed: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    matched_as: str = ""

    def __getattr__(self, name: str) -> FloatArray:
        if name not in PARAMETERS or name not in self.components:
            raise AttributeError(f"Fractions has no attribute {name!r}")
        return self.components[name]

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of the parameters that could differ between components or between voxels."""
        return (*(name for name in self.components if name not in self.assumed), *self.known)

    def arrays(self) -> dict[str, Array]:
        """Collect the maps that a file holds.

        Returns:
            `fraction_1`, `fraction_2` and so on, then `pd`, `score` and `at_edge`, by name.
        """
        fraction_maps = dict(zip(FRACTION_MAP_NAMES, np.moveaxis(self.values, -1, 0), strict=False))
        return fraction_maps | {name: np.asarray(getattr(self, name)) for name in QUALITY_MAP_NAMES}

    def transformed(self, change: Callable[[Array], Array]) -> "Fractions":
        """Apply a function to every map.

        Args:
            change: Returns the new array for one map. `lambda volume: volume[:, :, 3]` takes a slice.

        Returns:
            New fractions of the same components.
        """
        return replace(
            self,
            values=np.stack([change(values) for values in np.moveaxis(self.values, -1, 0)], axis=-1),
            pd=change(self.pd),
            score=change(self.score),
            at_edge=change(self.at_edge),
            foreground=change(self.foreground),
        )

    def summary(self) -> str:
        """Describe the fractions.

        Returns:
            A line for each component with its mean fraction over the foreground, and the median score.
        """
        voxel_count = np.count_nonzero(self.foreground)
        if not voxel_count:
            return "No voxel was fitted."
        median_score = np.median(self.score[self.foreground])
        lines = [f"Matched {self.matched_as}."] if self.matched_as else []
        lines.append(
            f"{'Found' if self.searched else 'Given'} components, with their mean fractions in "
            f"{voxel_count:,} voxels (median score {median_score:.4f}):"
        )
        varying_names = [name for name in self.components if name not in self.assumed]
        for index, mean_fraction in enumerate(self.values[self.foreground].mean(axis=0)):
            parameters = [format_parameter(name, self.components[name][index]) for name in varying_names]
            lines.append(f"  {index + 1}. {', '.join(parameters)}: {mean_fraction:.3f}")
        if self.is_at_count_limit:
            lines.append("The search reached its limit on the number of components, so there may be more.")
        if self.assumed:
            assumptions = [format_parameter(name, self.components[name][0]) for name in self.assumed]
            lines.append(f"Assumed, and not measured: {', '.join(assumptions)}")
        if edge_count := np.count_nonzero(self.at_edge):
            lines.append(f"Mostly a component at the edge of the grid, or beyond it: {edge_count:,} voxels")
        return "\n".join(lines)
