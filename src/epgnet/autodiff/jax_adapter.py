"""A `SignalOperation` in JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from epgnet.autodiff.operation import SECOND_DERIVATIVE_MESSAGE, SignalOperation, Tensor

#: The tensors, and those of them that need a gradient, by name.
type _Residuals = tuple[list[Tensor], dict[str, Tensor]]


def apply_operation(operation: SignalOperation, tensors: list[Tensor]) -> Tensor:
    """Return the signal of `operation` for `tensors`, with gradients for those that JAX perturbs."""
    shape = operation.compute_signal_shape(tensor.shape for tensor in tensors)
    simulate = partial(_call_numpy, operation.compute_signal, jax.ShapeDtypeStruct(shape, operation.dtype))

    def run_forward(*primals: Any) -> tuple[Tensor, _Residuals]:
        values = [primal.value for primal in primals]
        named_primals = zip(operation.tensor_names, primals, strict=True)
        sources = {name: primal.value for name, primal in named_primals if primal.perturbed}
        return simulate(*values), (values, sources)

    def run_backward(residuals: _Residuals, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        values, sources = residuals
        if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
            return (None,) * len(values)
        result_types = [jax.ShapeDtypeStruct(source.shape, source.dtype) for source in sources.values()]
        compute_gradients = partial(operation.compute_gradients, tuple(sources))
        # JAX's cotangent of a complex array is the conjugate of the other frameworks' gradient.
        gradients = _call_numpy(compute_gradients, result_types, jnp.conj(cotangent), *values)
        return tuple(map(dict(zip(sources, gradients, strict=True)).get, operation.tensor_names))

    compute_signal = jax.custom_vjp(lambda *values: simulate(*values))
    compute_signal.defvjp(run_forward, run_backward, symbolic_zeros=True)
    return compute_signal(*(tensor.astype(jnp.promote_types(tensor.dtype, "float32")) for tensor in tensors))


def _raise_second_derivative_error(*_: object) -> NoReturn:
    raise NotImplementedError(SECOND_DERIVATIVE_MESSAGE)


def _call_numpy(function: Callable[..., Any], result_types: Any, *tensors: Tensor) -> Any:
    """Call `function` on the values of `tensors`. Untraced calls are direct, so exceptions keep their type.

    Args:
        function: Takes NumPy arrays, and returns one or a list of them.
        result_types: The `jax.ShapeDtypeStruct` of each result, in the same structure.
        tensors: The arguments.
    """

    def call_on_host(*values: Tensor) -> Any:
        return function(*map(np.asarray, values))

    if not any(isinstance(tensor, jax.core.Tracer) for tensor in tensors):
        device = next((min(tensor.devices(), key=str) for tensor in tensors if tensor.committed), None)
        return jax.device_put(call_on_host(*tensors), device)
    callback = jax.custom_jvp(
        lambda *values: jax.pure_callback(call_on_host, result_types, *values, vmap_method="sequential")
    )
    callback.defjvp(_raise_second_derivative_error)
    return callback(*tensors)
