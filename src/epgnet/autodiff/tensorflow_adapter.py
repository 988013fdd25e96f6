"""A `SignalOperation` in TensorFlow.

`tf.custom_gradient` does not tell which inputs need a gradient, but a tape skips each node that leads to none
of its sources. So the signal is a constant plus a tensor of zeros for each input, which carries its gradient.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NoReturn

import numpy as np
import tensorflow as tf

from epgnet._utils.types import Array
from epgnet.autodiff.operation import SECOND_DERIVATIVE_MESSAGE, SignalOperation, Tensor
from epgnet.parameters import RELAXATION_PARAMETERS


def apply_operation(operation: SignalOperation, tensors: list[Tensor]) -> Tensor:
    """Return the signal of `operation` for `tensors`, with gradients for all of them."""
    tensors = [_convert_to_float(tensor) for tensor in tensors]
    with tf.device(tensors[0].device or None):
        (signal,) = _call_numpy(
            lambda *values: [operation.compute_signal(*values)],
            [tf.stop_gradient(tensor) for tensor in tensors],
            [tf.as_dtype(operation.dtype)],
        )
        shapes = operation.select_tissue_shapes(tensor.shape for tensor in tensors).values()
        tissue_shape = reduce(tf.broadcast_static_shape, map(tf.TensorShape, shapes))
        signal = tf.ensure_shape(signal, tissue_shape.concatenate([operation.sequence.n_samples]))

        # One simulation gives the derivatives for both T1 and T2, so they share a node.
        relaxation_names = [name for name in operation.tensor_names if name in RELAXATION_PARAMETERS]
        name_groups = [[name] for name in operation.tensor_names if name not in relaxation_names]
        if relaxation_names:
            name_groups.append(relaxation_names)
        return sum(
            (_create_gradient_node(operation, names, tensors, signal) for names in name_groups), signal
        )


def _convert_to_float(tensor: Tensor) -> Tensor:
    """Return `tensor` as float32 or float64. A complex one is left for the operation to reject."""
    tensor = tf.convert_to_tensor(tensor)
    return tensor if tensor.dtype == tf.float64 or tensor.dtype.is_complex else tf.cast(tensor, tf.float32)


def _call_numpy(
    function: Callable[..., list[Array]], tensors: list[Tensor], dtypes: list[tf.DType]
) -> list[Tensor]:
    """Call `function` on the values of `tensors`. Eager calls are direct, so exceptions keep their type."""
    if tf.executing_eagerly():
        return [tf.constant(result) for result in function(*map(np.asarray, tensors))]
    results = tf.numpy_function(lambda *values: function(*map(np.asarray, values)), tensors, dtypes, False)
    return tf.nest.flatten(results)


def _raise_second_derivative_error(*_: Tensor) -> NoReturn:
    raise NotImplementedError(SECOND_DERIVATIVE_MESSAGE)


def _create_gradient_node(
    operation: SignalOperation, names: list[str], tensors: list[Tensor], signal: Tensor
) -> Tensor:
    """Return zeros like `signal`, which backpropagate as the signal does to the tensors called `names`."""
    sources = [tensors[operation.tensor_names.index(name)] for name in names]

    @tf.custom_gradient
    def compute_gradients(*inputs: Tensor) -> tuple[list[Tensor], Callable[..., NoReturn]]:
        dtypes = [source.dtype for source in sources]
        gradients = _call_numpy(partial(operation.compute_gradients, names), list(inputs), dtypes)
        shaped = [tf.reshape(gradient, tf.shape(x)) for gradient, x in zip(gradients, sources, strict=True)]
        return shaped, _raise_second_derivative_error

    @tf.custom_gradient
    def create_zeros(*_: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        return tf.zeros_like(signal), lambda gradient: compute_gradients(gradient, *tensors)

    return create_zeros(*sources)
