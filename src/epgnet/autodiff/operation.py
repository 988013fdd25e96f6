"""The signal and its gradients as pure functions of NumPy arrays, which all three adapters call.

The backward pass simulates again, with the derivatives that the framework then requests. So a forward pass
computes no derivative, and keeps no Jacobian in memory.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import Array, FloatArray
from epgnet.epg import EPG
from epgnet.epg.pullback import AdjointSolver
from epgnet.interpolation import Interpolated
from epgnet.parameters import PARAMETERS
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Differentiable, Signals, Simulator, simulate_stacked
from epgnet.surrogate.simulator import Surrogate
from epgnet.tissues import Tissues

#: A tensor of TensorFlow, PyTorch or JAX. Naming their classes would import them.
type Tensor = Any
type Shape = tuple[int, ...]

#: The fields of a sequence that an argument can replace.
SEQUENCE_FIELDS = ("flip_deg", "tr_ms")
SECOND_DERIVATIVE_MESSAGE = (
    "simulate_signal has no second derivatives. For a Gauss-Newton approximation of the Hessian, take the "
    "Jacobian from simulator.simulate(..., derivatives=True)."
)


@dataclass(frozen=True, eq=False)
class SignalOperation:
    """One call of `simulate_signal`, as a function of the values of its tensors.

    Attributes:
        sequence: The sequence, before any of `SEQUENCE_FIELDS` is replaced.
        simulator: The simulator.
        constants: The arguments that are not tensors, by name.
        tensor_names: The names of the others. Each method takes their `values` in this order.
    """

    sequence: Sequence
    simulator: Simulator
    constants: Mapping[str, ArrayLike]
    tensor_names: tuple[str, ...]

    def __post_init__(self) -> None:
        validation.check_type("sequence", self.sequence, Sequence, SEQUENCE_EXAMPLE)
        validation.check_type("simulator", self.simulator, Simulator, "EPG() or Surrogate()")
        for name in (*self.constants, *self.tensor_names):
            if name not in (*PARAMETERS, *SEQUENCE_FIELDS):
                raise ValueError(
                    f"{name} is not an argument of simulate_signal. "
                    f"Use {', '.join((*PARAMETERS, *SEQUENCE_FIELDS))}."
                )
        constants = {name: validation.check_numeric(name, value) for name, value in self.constants.items()}
        # The copies keep the backward pass correct if the caller overwrites an array before it.
        vars(self)["constants"] = {name: values.copy() for name, values in constants.items()}

    @property
    def dtype(self) -> np.dtype:
        """The signal's dtype. It depends on no tensor's values, which are unknown during tracing."""
        is_real = self.sequence.is_real and "b0_hz" not in (*self.constants, *self.tensor_names)
        return np.dtype(np.float32 if is_real else np.complex64)

    def select_tissue_shapes(self, tensor_shapes: Iterable[Any]) -> dict[str, Any]:
        """Return the shape of each tissue parameter by name, given the shapes of the tensors."""
        shapes = {name: np.shape(value) for name, value in self.constants.items()}
        shapes.update(zip(self.tensor_names, tensor_shapes, strict=True))
        return {name: shape for name, shape in shapes.items() if name in PARAMETERS}

    def compute_signal_shape(self, tensor_shapes: Iterable[Shape]) -> Shape:
        """Return the signal's shape, or raise `ValueError` if the tissue parameters do not broadcast."""
        shapes = self.select_tissue_shapes(tensor_shapes)
        placeholders = Tissues({name: np.broadcast_to(0.0, shape) for name, shape in shapes.items()})
        return (*placeholders.broadcast().shape, self.sequence.n_samples)

    def compute_signal(self, *values: Array) -> Array:
        """Return the signal, (..., samples), of dtype `dtype`."""
        sequence, tissues = self._build_inputs(values)
        signal = simulate_stacked(self.simulator, sequence, tissues)[0]
        if np.iscomplexobj(signal) and self.dtype.kind != "c":
            raise ValueError(
                f"{type(self.simulator).__name__} returned a complex signal, but sequence.is_real is True. "
                "Pass b0_hz=0 to get a complex tensor."
            )
        return signal.astype(self.dtype, copy=False)

    def compute_gradients(
        self, names: Collection[str], signal_gradient: Array, *values: Array
    ) -> list[Array]:
        """Backpropagate the gradient of a real cost from the signal to some of the tensors.

        Args:
            names: Those of `tensor_names` that need a gradient.
            signal_gradient: d cost / d Re(signal) + i d cost / d Im(signal), (..., samples).
            values: The values of all tensors.

        Returns:
            The gradient for each of `names`, with the shape and dtype of its value.

        Raises:
            ValueError: If the simulator has no derivative for one of `names`.
        """
        sequence, tissues = self._build_inputs(values)
        gradients: dict[str, Array] = {}
        if fields := [name for name in SEQUENCE_FIELDS if name in names]:
            gradients |= _compute_field_gradients(self.simulator, sequence, tissues, fields, signal_gradient)
        if parameter_names := [name for name in PARAMETERS if name in names]:
            derivatives = simulate_stacked(self.simulator, sequence, tissues, parameter_names)[1:]
            for name, derivative in zip(parameter_names, derivatives, strict=True):
                gradient = np.vecdot(signal_gradient, derivative).real
                gradients[name] = gradient / tissues[name] if PARAMETERS[name].is_logarithmic else gradient
        values_by_name = dict(zip(self.tensor_names, values, strict=True))
        return [_reduce_gradient(gradients[name], values_by_name[name]) for name in names]

    def _build_inputs(self, values: Iterable[Array]) -> tuple[Sequence, Tissues]:
        """Return the sequence with its fields replaced, and the validated tissues, not yet broadcast."""
        arguments = {**self.constants, **dict(zip(self.tensor_names, values, strict=True))}
        changes = {name: arguments.pop(name) for name in SEQUENCE_FIELDS if name in arguments}
        if "tr_ms" in changes and self.sequence.excitation:
            if np.ndim(changes["tr_ms"]):
                raise ValueError(
                    f"tr_ms has shape {np.shape(changes['tr_ms'])}, but a spin-echo train has one echo "
                    "spacing. Pass a scalar."
                )
            changes["te_ms"] = np.divide(changes["tr_ms"], 2)
        sequence = self.sequence.replace(**changes) if changes else self.sequence
        return sequence, Tissues.from_arguments(**arguments)


def _compute_field_gradients(
    simulator: Simulator, sequence: Sequence, tissues: Tissues, fields: list[str], signal_gradient: Array
) -> dict[str, FloatArray]:
    """Return the gradients for at least `fields`, which are among `SEQUENCE_FIELDS`, by name."""
    while isinstance(simulator, Interpolated):
        simulator = simulator.simulator
    if isinstance(simulator, Surrogate):  # it approximates EPG, and was not trained on these gradients
        simulator = EPG()
    if isinstance(simulator, EPG):
        solver = AdjointSolver(simulator.tolerance, simulator.states, simulator.slice_points)
        return solver.compute_gradients(sequence, tissues, Signals(signal_gradient), "tr_ms" in fields)

    # A user-defined simulator may model other physics, for which EPG's gradient would be wrong.
    if "tr_ms" in fields or not isinstance(simulator, Differentiable):
        raise ValueError(
            f"{type(simulator).__name__} has no gradient for {fields[-1]}. "
            f"Use EPG(), or pass {fields[-1]} as a NumPy array, which needs no gradient."
        )
    _, pullback = simulator.differentiate(sequence, derivatives=False, **tissues)
    return {"flip_deg": pullback(Signals(signal_gradient))}


def _reduce_gradient(gradient: Array, value: Array) -> Array:
    """Sum `gradient` over the axes along which `value` was broadcast, and convert it to `value`'s dtype."""
    padded_shape = (1,) * (gradient.ndim - value.ndim) + value.shape
    broadcast_axes = tuple(axis for axis, length in enumerate(padded_shape) if length == 1)
    return np.asarray(gradient.sum(broadcast_axes, np.float64), value.dtype).reshape(value.shape)
