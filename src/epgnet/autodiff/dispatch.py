"""`simulate_signal`, which passes its tensors to the adapter of their framework."""

import importlib
import sys
from typing import Any

from numpy.typing import ArrayLike

from epgnet.autodiff.operation import SignalOperation, Tensor
from epgnet.sequence import Sequence
from epgnet.simulator import Simulator

#: The names of each framework's tensor classes, by its module.
_TENSOR_CLASS_NAMES = {"tensorflow": ("Tensor", "Variable"), "torch": ("Tensor",), "jax": ("Array",)}


def simulate_signal(
    sequence: Sequence,
    simulator: Simulator,
    t1_ms: Tensor | ArrayLike,
    t2_ms: Tensor | ArrayLike,
    b1: Tensor | ArrayLike = 1.0,
    *,
    flip_deg: Tensor | ArrayLike | None = None,
    tr_ms: Tensor | ArrayLike | None = None,
    **others: Tensor | ArrayLike,
) -> Tensor:
    """Simulate a signal through which TensorFlow, PyTorch or JAX can backpropagate.

    Each argument from `t1_ms` on may be a tensor, and the tissue parameters broadcast together. Gradients for
    tissue parameters come from the derivatives of `simulator`, and those for `flip_deg` and `tr_ms` from the
    adjoint of EPG. With `EPG()` they are within 1%. There are no second derivatives.

    Args:
        sequence: One sequence.
        simulator: Any simulator, such as `EPG()` or `Surrogate()`. For gradients with respect to `flip_deg`,
            a user-defined one needs a method `differentiate`. It has none with respect to `tr_ms`.
        t1_ms: The tissues' T1, in ms.
        t2_ms: Their T2, in ms.
        b1: Their factor on the flip angle.
        flip_deg: Replaces the sequence's flip angles: a scalar, or (pulses,).
        tr_ms: Replaces its repetition times: a scalar, or (pulses,). Echo times and the delays after
            preparations stay fixed. For spin echoes it is the echo spacing, a scalar.
        **others: Further tissue parameters, such as `b0_hz`.

    Returns:
        The signal for M0 = 1, (..., samples), as a tensor of the arguments' framework and on their device,
        or as a NumPy array if no argument is a tensor. It is complex64 if `b0_hz` is passed or
        `sequence.is_real` is False, and otherwise float32.

    Raises:
        ValueError: If an argument is invalid, or the tensors belong to different frameworks. Under
            `tf.function` and `jax.jit`, the framework wraps an error about a tensor's values in its own.
    """
    arguments = {"t1_ms": t1_ms, "t2_ms": t2_ms, "b1": b1, **others}
    for name, value in (("flip_deg", flip_deg), ("tr_ms", tr_ms)):
        if value is not None:
            arguments[name] = value
    arguments = {name: _unwrap_keras_variable(value) for name, value in arguments.items()}
    frameworks = {name: _detect_framework(name, value) for name, value in arguments.items()}
    tensors = {name: value for name, value in arguments.items() if frameworks[name]}
    constants = {name: value for name, value in arguments.items() if not frameworks[name]}
    operation = SignalOperation(sequence, simulator, constants, tuple(tensors))
    if not tensors:
        return operation.compute_signal()

    framework, *other_frameworks = {frameworks[name] for name in tensors}
    if other_frameworks:
        origins = ", ".join(f"{name} is from {frameworks[name]}" for name in tensors)
        raise ValueError(f"The tensors belong to different frameworks: {origins}. Use one framework.")
    adapter = importlib.import_module(f"epgnet.autodiff.{framework}_adapter")
    return adapter.apply_operation(operation, list(tensors.values()))


def _unwrap_keras_variable(value: Any) -> Any:
    """Return the backend's tensor if `value` is a Keras variable, and otherwise `value`."""
    variable_class = getattr(sys.modules.get("keras"), "Variable", ())
    return value.value if isinstance(value, variable_class) else value


def _detect_framework(name: str, value: object) -> str | None:
    """Return the module name of the framework whose tensor the argument `name` is, or None.

    A framework that is not in `sys.modules` has created no tensor, so none is imported.

    Raises:
        ValueError: If `value` is a list of tensors, whose gradients a conversion to NumPy would drop.
    """
    if isinstance(value, list | tuple):
        if any(_detect_framework(name, _unwrap_keras_variable(item)) for item in value):
            raise ValueError(f"{name} is a {type(value).__name__} of tensors. Stack them into one tensor.")
        return None
    for framework, class_names in _TENSOR_CLASS_NAMES.items():
        module = sys.modules.get(framework)
        if any(isinstance(value, getattr(module, class_name, ())) for class_name in class_names):
            return framework
    return None
