"""Turn a formula into a CUDA device function.

Numba would widen `x * 0.5` to float64, which most GPUs compute 32 times more slowly. A traced formula is
straight-line code in float32. It needs no extension of the compiler, and the CUDA simulator runs the very
same code.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy import float32, uint64

from epgnet._compiler.cuda import runtime
from epgnet._compiler.trace import Argument, Trace

_EXPRESSIONS = {
    "constant": "float32({})",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "equal": "float32({} == {})",
    "greater": "float32({} > {})",
    "minimum": "min({}, {})",
    "rint": "float32(math.floor({} + float32(0.5)))",
    "exp": "exp({})",
    "log": "float32(math.log({}))",
}
#: Python builds a longer tuple by appending to a list, which Numba is slow to compile.
_MAX_TUPLE_LENGTH = 30


def _compute_exp(x: float) -> float32:
    """Return exp(x), right to the last bit near zero. There 1 - exp(x) is all that remains of T1."""
    if abs(x) < float32(0.25):
        return float32(1) + float32(math.expm1(x))
    return float32(math.exp(x))


class _Variable(NamedTuple):
    """A variable of the generated code. If it is memory, its item 0 is at the sum of `offsets`."""

    name: str
    offsets: tuple[str, ...] = ()
    stride: int = 1

    def __str__(self) -> str:
        return self.name

    def format_item(self, index: str) -> str:
        if not self.offsets:  # a tuple needs a literal index
            return f"{self.name}[{int(index) * self.stride}]"
        # An unsigned index spares the test for a negative one.
        return (
            f"{self.name}[uint64(({' + '.join(self.offsets)}) * {self.stride} + {int(index) * self.stride})]"
        )


def compile_device_formula(formula: Callable[..., object], strides: Mapping[str, int] | None = None) -> Any:
    """Compile `formula` for one GPU thread.

    Args:
        formula: Its arguments are float32 scalars, tuples from other formulas, arrays, or offsets into those.
        strides: For a parameter's name, the distance between the items of that array that are this thread's.

    Returns:
        A device function, which returns every number of the formula's result in one flat tuple.
    """
    trace = Trace(formula)
    lines: list[str] = []

    def emit_line(operation: str, *operands: Any) -> _Variable:
        if operation == "argument":
            return _Variable(operands[0], (), (strides or {}).get(operands[0], 1))
        if operation == "offset":
            return operands[0]._replace(offsets=(*operands[0].offsets, str(operands[1])))
        result = _Variable(f"_{len(lines)}")
        if operation == "store":
            lines.append(f"{operands[0].format_item(operands[1])} = {operands[2]}")
        elif operation == "load":
            lines.append(f"{result} = {operands[0].format_item(operands[1])}")
        else:
            lines.append(f"{result} = {_EXPRESSIONS[operation].format(*map(str, operands))}")
        return result

    items = [f"{result}," for result in trace.emit_operations(emit_line)]
    starts = range(0, len(items), _MAX_TUPLE_LENGTH)
    tuples = [f"({' '.join(items[start : start + _MAX_TUPLE_LENGTH])})" for start in starts]
    source = [f"def formula({', '.join(trace.names)}):", *lines, f"return {' + '.join(tuples)}"]
    scope: dict[str, Any] = {"__name__": __name__, "float32": float32, "uint64": uint64, "math": math}
    scope["exp"] = runtime.compile_device_function(_compute_exp)
    exec("\n    ".join(source), scope)
    return runtime.compile_device_function(scope["formula"])


def build_row_writer(count: int) -> Any:
    """Return a device function that copies a tuple of `count` values to a row.

    Its indices are constants, so that the tuple stays in registers.
    """

    def write_row(row: Argument, values: Argument) -> None:
        for index in range(count):
            row[index] = values[index]

    return compile_device_formula(write_row)
