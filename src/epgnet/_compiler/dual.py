"""Dual numbers: values that carry their derivatives through any formula, by the chain rule.

The parts of a dual number may be floats, NumPy arrays, or the symbols from which kernels are built.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from epgnet._compiler.types import Pointer
from epgnet._utils.types import Array

#: What a formula computes with. The last type stands for `Dual` and for `trace.Symbol`.
type Number = float | Array | NDArrayOperatorsMixin

#: For each function: from its result and its arguments, its derivative with respect to each argument.
_PARTIAL_DERIVATIVES: dict[np.ufunc, Callable[..., tuple[Number, ...]]] = {
    np.add: lambda result, a, b: (1, 1),
    np.subtract: lambda result, a, b: (1, -1),
    np.multiply: lambda result, a, b: (b, a),
    np.divide: lambda result, a, b: (1 / b, -result / b),
    np.negative: lambda result, x: (-1,),
    np.exp: lambda result, x: (result,),
    np.sqrt: lambda result, x: (0.5 / result,),
    np.rint: lambda result, x: (0,),
}


class Dual(NDArrayOperatorsMixin):
    """A value and its tangents, which are its derivatives with respect to a few chosen inputs."""

    def __init__(self, value: Number, *tangents: Number) -> None:
        self.value: Any = value
        self.tangents: tuple[Any, ...] = tangents

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *operands: Any, **options: object) -> Any:
        if method != "__call__" or options or ufunc not in _PARTIAL_DERIVATIVES:
            return NotImplemented
        dual_class = type(self)  # NumPy asks a subclass first, and to that a plain Dual is a constant
        values = [operand.value if type(operand) is dual_class else operand for operand in operands]
        result = ufunc(*values)
        partials = _PARTIAL_DERIVATIVES[ufunc](result, *values)
        terms = [
            [partial * tangent for tangent in operand.tangents]
            for operand, partial in zip(operands, partials, strict=True)
            if type(operand) is dual_class
        ]
        return dual_class(result, *(sum(others, first) for first, *others in zip(*terms, strict=True)))


class OuterDual(Dual):
    """A dual number whose parts may be dual numbers themselves. It gives mixed second derivatives."""


def get_primal(number: Number) -> Any:
    """Return `number` without its tangents."""
    return number.value if isinstance(number, Dual) else number


def unpack_dual(floats: Pointer, index: int, tangent_count: int) -> Number:
    """Return number `index` of `floats`, in which each value is followed by its `tangent_count` tangents."""
    start = index * (1 + tangent_count)
    if not tangent_count:
        return floats[start]
    return Dual(*(floats[start + offset] for offset in range(1 + tangent_count)))


def flatten_duals(numbers: object, tangent_count: int) -> Iterator[Any]:
    """Yield the parts of all `numbers` in nested lists, for `unpack_dual`. Constants get zero tangents."""
    if isinstance(numbers, tuple | list):
        for item in numbers:
            yield from flatten_duals(item, tangent_count)
    elif isinstance(numbers, Dual):
        yield from (numbers.value, *numbers.tangents)
    else:
        yield from (numbers, *[0] * tangent_count)
