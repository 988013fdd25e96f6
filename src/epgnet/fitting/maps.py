"""The result of matching."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from epgnet._utils.types import Array, FloatArray
from epgnet.parameters import BASIC_PARAMETERS, PARAMETERS

#: The names of the maps that follow those of the tissue parameters.
QUALITY_MAP_NAMES = ("pd", "score", "at_edge")


@dataclass(frozen=True, eq=False)
class Maps:
    """The best atom in each voxel, or its refinement. A voxel that is zero or not finite is NaN.

    Every tissue parameter is an attribute, as in `maps.b0_hz`. One that the dictionary lacks has its default.

    Attributes:
        t1_ms: The tissue's T1, in ms. Every map has the images' shape without their last axis.
        t2_ms: Its T2, in ms.
        b1: Its B1.
        pd: Proton density, the factor on the simulated signal. It carries the phase of complex data.
        score: The magnitude of the correlation between voxel and signal, from 0 to 1.
        at_edge: True where the result lies at an end of one of the grid's axes. The tissue may lie beyond
            it, and then all of the voxel's values are wrong.
        foreground: True in the object: where the fitted signal or PD is strong, and the fit is not of noise.
        others: The maps of the dictionary's further parameters, by name.
        assumed: The parameters that had one value in the dictionary, and so were not measured.
        known: The parameters that a measured map fixed in each voxel.
        matched_as: A description of the detected convention in which the images are stored.
    """

    t1_ms: FloatArray
    t2_ms: FloatArray
    b1: FloatArray
    pd: Array
    score: FloatArray
    _: KW_ONLY
    at_edge: Any = None
    foreground: Any = None
    others: Mapping[str, FloatArray] = field(default_factory=dict)
    assumed: tuple[str, ...] = ("b1",)
    known: tuple[str, ...] = ()
    matched_as: str = ""

    def __post_init__(self) -> None:
        if self.at_edge is None:
            vars(self).update(at_edge=np.zeros(np.shape(self.t1_ms), bool))
        if self.foreground is None:
            vars(self).update(foreground=np.isfinite(self.t1_ms))

    def __getattr__(self, name: str) -> FloatArray:
        if name not in PARAMETERS or name in BASIC_PARAMETERS:
            raise AttributeError(f"Maps has no attribute {name!r}")
        if name in self.others:
            return self.others[name]
        return np.where(np.isnan(self.t1_ms), np.nan, PARAMETERS[name].default or 0)

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of the parameters that could differ from voxel to voxel."""
        return tuple(name for name in (*BASIC_PARAMETERS, *self.others) if name not in self.assumed)

    def arrays(self) -> dict[str, Array]:
        """Collect the maps that a file holds.

        Returns:
            The tissue parameters, then `pd`, `score` and `at_edge`, by name.
        """
        names = (*BASIC_PARAMETERS, *self.others, *QUALITY_MAP_NAMES)
        return {name: np.asarray(getattr(self, name)) for name in names}

    def transformed(self, change: Callable[[Array], Array]) -> "Maps":
        """Apply a function to every map.

        Args:
            change: Returns the new array for one map. `lambda volume: volume[:, :, 3]` takes a slice.

        Returns:
            New maps, with the same `assumed`, `known` and `matched_as`.
        """
        arrays: dict[str, Any] = {name: change(values) for name, values in self.arrays().items()}
        others = {name: arrays.pop(name) for name in self.others}
        return replace(self, **arrays, foreground=change(np.asarray(self.foreground)), others=others)

    def summary(self) -> str:
        """Describe the maps.

        Returns:
            A few lines with the medians over the foreground, and how much of it is at the grid's edge.
        """
        is_foreground = np.asarray(self.foreground)
        voxel_count = np.count_nonzero(is_foreground)
        if not voxel_count:
            return "No voxel was matched."
        arrays = self.arrays()
        medians = [format_parameter(name, np.median(arrays[name][is_foreground])) for name in self.measured]
        medians.append(f"score {np.median(arrays['score'][is_foreground]):.4f}")
        assumptions = [format_parameter(name, arrays[name][is_foreground][0]) for name in self.assumed]
        edge_count = np.count_nonzero(arrays["at_edge"][is_foreground])

        lines = [f"Matched {self.matched_as}."] if self.matched_as else []
        lines.append(f"Medians of {voxel_count:,} strong voxels: {', '.join(medians)}")
        if assumptions:
            lines.append(f"Assumed, and not measured: {', '.join(assumptions)}")
        lines.append(
            "At the edge of the grid, and perhaps beyond it: "
            f"{edge_count:,} of them ({edge_count / voxel_count:.1%})"
        )
        return "\n".join(lines)


def format_parameter(name: str, value: float) -> str:
    """Return a parameter's label, value and unit, as in `T1 900 ms`."""
    parameter = PARAMETERS[name]
    return f"{parameter.label} {value:.4g} {parameter.unit}".strip()
