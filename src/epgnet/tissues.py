"""`Tissues`, which holds values for the tissue parameters."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.types import Array, FloatArray, IndexArray
from epgnet.parameters import BASIC_PARAMETERS, PARAMETERS


class Tissues(Mapping[str, FloatArray]):
    """Float64 arrays by parameter name: always T1, T2 and B1, and optionally other `PARAMETERS`.

    Each parameter is also an attribute, which is an array of its default if the parameter was omitted.

    Args:
        values: The values by name. They are not validated, and names outside `PARAMETERS` are ignored.
    """

    def __init__(self, values: Mapping[str, ArrayLike]) -> None:
        self._values = {name: np.asarray(values[name], np.float64) for name in PARAMETERS if name in values}

    @classmethod
    def from_arguments(
        cls, t1_ms: ArrayLike, t2_ms: ArrayLike, b1: ArrayLike = 1.0, **others: ArrayLike
    ) -> "Tissues":
        """Validate a user's tissue arguments.

        Args:
            t1_ms: The longitudinal relaxation times.
            t2_ms: The transverse relaxation times.
            b1: The factors on the flip angle.
            others: Values of further `PARAMETERS`.

        Returns:
            Copies of the arguments, not yet broadcast.

        Raises:
            ValueError: If a name is not in `PARAMETERS`, or a value is out of range.
        """
        for name in others:
            if name not in PARAMETERS:
                raise ValueError(f"{name} is not a tissue parameter. Use {', '.join(PARAMETERS)}.")
        arguments = {"t1_ms": t1_ms, "t2_ms": t2_ms, "b1": b1} | others
        return cls({name: PARAMETERS[name].validate_values(values) for name, values in arguments.items()})

    def __getitem__(self, name: str) -> FloatArray:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> FloatArray:
        if name not in PARAMETERS:
            raise AttributeError(name)
        return self[name] if name in self else np.full(self.shape, PARAMETERS[name].default, np.float64)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of each array, after `broadcast`."""
        return self["t1_ms"].shape

    @property
    def size(self) -> int:
        """The number of tissues, after `broadcast`."""
        return self["t1_ms"].size

    @property
    def extras(self) -> tuple[str, ...]:
        """The names of the parameters other than T1, T2 and B1 that differ from their defaults."""
        return tuple(
            name
            for name, values in self.items()
            if name not in BASIC_PARAMETERS and (values != PARAMETERS[name].default).any()
        )

    def replace(self, **changes: ArrayLike) -> "Tissues":
        """Return a copy with the parameters in `changes` replaced or added, without validation."""
        return Tissues({**self._values, **changes})

    def broadcast(self) -> "Tissues":
        """Return the tissues as arrays of one shape, or raise `ValueError` if they do not broadcast."""
        try:
            return Tissues(dict(zip(self, np.broadcast_arrays(*self.values()), strict=True)))
        except ValueError:
            shapes = ", ".join(f"{name} {values.shape}" for name, values in self.items())
            raise ValueError(
                f"Shapes do not broadcast: {shapes}. Use scalars or arrays of one shape."
            ) from None

    def flatten(self) -> "Tissues":
        """Return a copy with 1-D arrays."""
        return Tissues({name: values.flatten() for name, values in self.items()})

    def take(self, indices: Array | list[int] | list[np.intp] | slice | int) -> "Tissues":
        """Return the tissues at `indices`, which may be integers, a slice or a mask."""
        return Tissues({name: values[indices] for name, values in self.items()})

    def find_unique(self) -> tuple["Tissues", IndexArray]:
        """Deduplicate 1-D tissues.

        Returns:
            The unique tissues, and the inverse indices: `unique.take(inverse)` equals `self`.
        """
        order = np.lexsort(list(self.values()))
        is_first_of_group = np.ones(order.size, bool)
        is_first_of_group[1:] = np.diff(list(self.take(order).values())).any(axis=0)
        inverse = np.empty_like(order)
        inverse[order] = np.cumsum(is_first_of_group) - 1
        return self.take(order[is_first_of_group]), inverse
