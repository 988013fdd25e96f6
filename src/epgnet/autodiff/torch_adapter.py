"""A `SignalOperation` in PyTorch."""

from itertools import compress
from typing import Any, NoReturn

import torch

from epgnet._utils.types import Array
from epgnet.autodiff.operation import SECOND_DERIVATIVE_MESSAGE, SignalOperation, Tensor


def apply_operation(operation: SignalOperation, tensors: list[Tensor]) -> Tensor:
    """Return the signal of `operation` for `tensors`, on the first device among them that is not the CPU."""
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), "cpu")
    # Autograd records these conversions, and so returns each gradient to its tensor's device and dtype.
    host_tensors = [tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32)) for tensor in tensors]
    return _Signal.apply(operation, *host_tensors).to(device)


def _convert_to_arrays(tensors: tuple[Tensor, ...]) -> list[Array]:
    return [tensor.numpy(force=True) for tensor in tensors]


class _Signal(torch.autograd.Function):
    """The signal, as a function of the tensors."""

    @staticmethod
    def forward(operation: SignalOperation, *tensors: Tensor) -> Tensor:
        return torch.from_numpy(operation.compute_signal(*_convert_to_arrays(tensors)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        context.operation = inputs[0]
        context.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(context: Any, signal_gradient: Tensor) -> tuple[Tensor | None, ...]:
        operation = context.operation
        names = tuple(compress(operation.tensor_names, context.needs_input_grad[1:]))
        gradients = _Gradients.apply(operation, names, signal_gradient, *context.saved_tensors)
        gradients_by_name = dict(zip(names, gradients, strict=True))
        return None, *map(gradients_by_name.get, operation.tensor_names)


class _Gradients(torch.autograd.Function):
    """The backward pass of `_Signal`. As a node of the graph, it can reject a second derivative."""

    @staticmethod
    def forward(operation: SignalOperation, names: tuple[str, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, operation.compute_gradients(names, *_convert_to_arrays(tensors))))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        """Save nothing: `backward` only raises."""

    @staticmethod
    def backward(context: Any, *_: Tensor) -> NoReturn:
        raise NotImplementedError(SECOND_DERIVATIVE_MESSAGE)
