"""Call the CPU kernels: pad the network's weights, and hold the buffers for a block of signals."""

import numpy as np

from epgnet._compiler.jit import allocate_aligned
from epgnet._compiler.matmul import LANES, ROWS
from epgnet._utils.types import Float32Array
from epgnet.surrogate.architecture import (
    ARRAYS_PER_GRU,
    GATE_COUNT,
    GRU_COUNT,
    NetworkWeights,
    get_gru_weights,
    get_gru_widths,
    list_weight_shapes,
)
from epgnet.surrogate.kernels import cpu

#: The weights' gradient is accumulated over about this many signals x events at a time. More make a longer
#: matrix product, and need a larger buffer.
_GRADIENT_ROW_COUNT = 32


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _view_unpadded(padded: Float32Array, original: Float32Array, array_index: int) -> Float32Array:
    """Return the view (rows, gates, units) of `padded` that holds `original`, the weights' `array_index`."""
    gate_count = GATE_COUNT if array_index < ARRAYS_PER_GRU * GRU_COUNT else 1
    row_count = len(np.atleast_2d(original))
    by_gate = np.atleast_2d(padded)[:row_count].reshape(row_count, gate_count, -1)
    return by_gate[..., : original.shape[-1] // gate_count]


def _copy_transposed(matrix: Float32Array) -> Float32Array:
    transposed = allocate_aligned(*matrix.T.shape)
    transposed[:] = matrix.T
    return transposed


def pad_weights(weights: NetworkWeights, pad_inputs: bool = False) -> NetworkWeights:
    """Pad all layers to one width that the kernels support. The added units stay at zero.

    Args:
        weights: The network's weights.
        pad_inputs: Pad the inputs to that width too, which `NetworkRunner.input_gradient` needs.

    Returns:
        Aligned copies of `weights`, padded with zeros.
    """
    width = _round_up(max(get_gru_widths(weights)), LANES)
    input_count = width if pad_inputs else _round_up(len(weights[0]), ROWS)
    shapes = list_weight_shapes(input_count, (width,) * GRU_COUNT, _round_up(weights[-1].size, LANES))
    padded_weights = [allocate_aligned(*shape) for shape in shapes]
    for index, (padded, original) in enumerate(zip(padded_weights, weights, strict=True)):
        view = _view_unpadded(padded, original, index)
        view[:] = original.reshape(view.shape)
    return padded_weights


def unpad_weights(padded_weights: NetworkWeights, original_weights: NetworkWeights) -> NetworkWeights:
    """Undo `pad_weights`: return the values of `padded_weights` in the shapes of `original_weights`."""
    return [
        _view_unpadded(padded, original, index).reshape(original.shape)
        for index, (padded, original) in enumerate(zip(padded_weights, original_weights, strict=True))
    ]


def get_padded_width(padded_weights: NetworkWeights) -> int:
    """Return the width that all GRUs of `padded_weights` have."""
    return len(padded_weights[1])


class NetworkRunner:
    """The buffers for the forward and backward pass. Each thread needs its own.

    Args:
        padded_weights: The result of `pad_weights`. Only its shapes are read.
        max_event_count: The most events in one call.
        max_signal_count: The most signals in one call.
        is_training: Keep the activations of every event, which `run_backward` needs.
    """

    def __init__(
        self,
        padded_weights: NetworkWeights,
        max_event_count: int,
        max_signal_count: int,
        is_training: bool = False,
    ) -> None:
        batch_size = _round_up(max_signal_count, ROWS)
        width = get_padded_width(padded_weights)
        tape_length = max_event_count if is_training else 1
        chunk_length = max(1, _GRADIENT_ROW_COUNT // batch_size)
        self._inputs = allocate_aligned(max_event_count, batch_size, len(padded_weights[0]))
        self._coefficients = allocate_aligned(max_event_count, batch_size, padded_weights[-1].size)
        self._states = allocate_aligned(GRU_COUNT, max_event_count + 1, batch_size, width)
        self._tapes = allocate_aligned(GRU_COUNT, tape_length, batch_size, cpu.TAPE_VALUES_PER_UNIT * width)
        self._gates = allocate_aligned(2, batch_size, GATE_COUNT * width)
        self._d_gates = allocate_aligned(2, chunk_length, batch_size, GATE_COUNT * width)
        self._d_states = allocate_aligned(max_event_count + 1 if is_training else 0, batch_size, width)
        self._last_event_count = 0

    def run_forward(
        self, padded_weights: NetworkWeights, inputs: Float32Array, resume: bool = False
    ) -> Float32Array:
        """Run the network.

        Args:
            padded_weights: The result of `pad_weights`.
            inputs: (events, signals, inputs).
            resume: Start from the states at the end of the last call, and not from zero.

        Returns:
            The padded coefficients, (events, signals, coefficients). The next call overwrites them.
        """
        event_count, signal_count, input_count = inputs.shape
        self._states[:, 0] = self._states[:, self._last_event_count] if resume else 0
        self._last_event_count = event_count
        layer_inputs = self._inputs[:event_count]
        layer_inputs[:, :signal_count, :input_count] = inputs
        for layer, states in enumerate(self._states):
            layer_weights = get_gru_weights(padded_weights, layer)
            cpu.run_gru_layer(states, self._tapes[layer], layer_inputs, *layer_weights, self._gates)
            layer_inputs = states[1 : event_count + 1]
        cpu.run_linear_layer(self._coefficients, layer_inputs, *padded_weights[-2:])
        return self._coefficients[:event_count, :signal_count]

    def run_backward(self, padded_weights: NetworkWeights, d_coefficients: Float32Array) -> NetworkWeights:
        """Backpropagate through the last `run_forward`.

        Args:
            padded_weights: The weights of that call.
            d_coefficients: The gradient for its result, (events, signals, coefficients).

        Returns:
            The gradient for `padded_weights`.
        """
        event_count, signal_count, coefficient_count = d_coefficients.shape
        d_weights = [allocate_aligned(*array.shape) for array in padded_weights]
        d_padded = self._coefficients[:event_count]
        d_padded[:] = 0
        d_padded[:, :signal_count, :coefficient_count] = d_coefficients
        cpu.add_linear_layer_gradient(*d_weights[-2:], self._states[-1, 1 : event_count + 1], d_padded)
        linear_kernel = padded_weights[-2]
        zero_bias = allocate_aligned(len(linear_kernel))
        cpu.run_linear_layer(self._d_states[1:], d_padded, _copy_transposed(linear_kernel), zero_bias)
        for layer in reversed(range(GRU_COUNT)):
            self._backpropagate_layer(layer, padded_weights, d_weights, event_count)
        return d_weights

    def _backpropagate_layer(
        self, layer: int, padded_weights: NetworkWeights, d_weights: NetworkWeights, event_count: int
    ) -> None:
        """Add one GRU's gradient to `d_weights`, and replace that for its states by that for its inputs."""
        inputs = self._states[layer - 1, 1 : event_count + 1] if layer else self._inputs[:event_count]
        kernel, recurrent_kernel, _ = get_gru_weights(padded_weights, layer)
        has_input_gradient = inputs.shape[2] == self._states.shape[3]
        transposed_kernel = _copy_transposed(kernel) if has_input_gradient else allocate_aligned(0, 0)
        self._d_states[0] = 0
        cpu.backpropagate_gru_layer(
            tuple(get_gru_weights(d_weights, layer)),
            self._d_states,
            self._states[layer],
            self._tapes[layer],
            inputs,
            (transposed_kernel, _copy_transposed(recurrent_kernel)),
            self._d_gates,
        )

    @property
    def input_gradient(self) -> Float32Array:
        """The gradient for the padded inputs (events, signals, width) from the last `run_backward`."""
        return self._d_states[1 : self._last_event_count + 1]
