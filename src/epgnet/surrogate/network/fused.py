"""The CPU kernels as one differentiable TensorFlow operation, as cuDNN provides on a GPU."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from epgnet._compiler.jit import map_in_parallel
from epgnet._utils.types import Float32Array
from epgnet.surrogate.architecture import NetworkWeights
from epgnet.surrogate.kernels.runner import NetworkRunner, pad_weights, unpad_weights

#: The signals in each job. It is fixed, so that results do not depend on the number of cores.
_SIGNALS_PER_JOB = 8


class FusedNetwork:
    """The network's forward and backward pass. Gradients are computed for the weights only.

    The activations of the last call are kept for its gradient, so calls must not overlap.
    """

    def __init__(self) -> None:
        self._runners: list[NetworkRunner] = []
        self._max_event_count = 0
        self._job_slices: list[slice] = []
        self._weights: NetworkWeights = []
        self._padded_weights: NetworkWeights = []

    def __call__(self, inputs: tf.Tensor, weights: list[tf.Variable]) -> tf.Tensor:
        """Map `inputs` (batch, events, inputs) to coefficients (batch, events, coefficients)."""

        @tf.custom_gradient
        def apply_network(*tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], list[tf.Tensor]]]:
            def compute_gradients(d_coefficients: tf.Tensor) -> list[tf.Tensor]:
                gradients = tf.numpy_function(
                    self._run_backward, [d_coefficients], [tf.float32] * len(tensors)
                )
                return [
                    tf.ensure_shape(gradient, tensor.shape)
                    for gradient, tensor in zip(gradients, tensors, strict=True)
                ]

            coefficients = tf.numpy_function(self._run_forward, [inputs, *tensors], tf.float32)
            return tf.ensure_shape(coefficients, (*inputs.shape[:2], tensors[-1].shape[0])), compute_gradients

        return apply_network(*map(tf.convert_to_tensor, weights))

    def _run_forward(self, inputs: Float32Array, *weights: Float32Array) -> Float32Array:
        self._weights = list(weights)
        self._padded_weights = pad_weights(self._weights)
        batch_size, event_count = inputs.shape[:2]
        self._allocate_runners(batch_size, event_count)
        coefficient_count = weights[-1].size
        coefficients = np.empty((batch_size, event_count, coefficient_count), np.float32)

        def run_job(index: int) -> None:
            signals = self._job_slices[index]
            padded = self._runners[index].run_forward(self._padded_weights, inputs[signals].swapaxes(0, 1))
            coefficients[signals] = padded[..., :coefficient_count].swapaxes(0, 1)

        list(map_in_parallel(run_job, range(len(self._runners))))
        return coefficients

    def _allocate_runners(self, batch_size: int, event_count: int) -> None:
        """Split a batch into jobs, and replace the runners unless those of the last call are sufficient."""
        starts = range(0, batch_size, _SIGNALS_PER_JOB)
        self._job_slices = [slice(start, start + _SIGNALS_PER_JOB) for start in starts]
        if event_count > self._max_event_count or len(starts) != len(self._runners):
            self._runners = [
                NetworkRunner(self._padded_weights, event_count, _SIGNALS_PER_JOB, is_training=True)
                for _ in starts
            ]
            self._max_event_count = event_count

    def _run_backward(self, d_coefficients: Float32Array) -> NetworkWeights:
        def run_job(index: int) -> NetworkWeights:
            job_gradient = d_coefficients[self._job_slices[index]].swapaxes(0, 1)
            return self._runners[index].run_backward(self._padded_weights, job_gradient)

        gradients_by_job = map_in_parallel(run_job, range(len(self._runners)))
        totals = [np.sum(gradients, axis=0) for gradients in zip(*gradients_by_job, strict=True)]
        return unpad_weights(totals, self._weights)
