"""Backpropagate through a trained network, from its signals to the flip angles."""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.memory import MAX_RESULT_BYTES
from epgnet._utils.types import Array, Float32Array, FloatArray
from epgnet.parameters import BASIC_PARAMETERS
from epgnet.sequence import Sequence
from epgnet.simulator import Pullback, Signals, stack_gradient
from epgnet.surrogate.encoding import (
    BASIC_OUTPUT_COUNT,
    T2_DERIVATIVE_INDEX,
    TERM_COUNT,
    InputBlock,
    convert_channels_to_outputs,
)
from epgnet.surrogate.events import SequenceEvents
from epgnet.surrogate.kernels.runner import NetworkRunner, get_padded_width, pad_weights
from epgnet.surrogate.model import Model
from epgnet.tissues import Tissues

#: A bound on what the backward pass stores for each unit, event and tissue. The runner holds about 18
#: float32 values for each, and pads a single tissue to four.
_BYTES_PER_UNIT_AND_EVENT = 320


def predict_with_pullback(
    out: Array,
    model: Model,
    sequence: Sequence,
    tissues: Tissues,
    output_indices: list[int],
    signals: Signals,
) -> Pullback:
    """Run a general network, and keep its activations for backpropagation.

    Args:
        out: The array to fill, (outputs, tissues, samples).
        model: The network.
        sequence: The train.
        tissues: Flattened tissues.
        output_indices: Which of the network's outputs `out` stores.
        signals: The result that views `out`.

    Returns:
        The function from a cost's gradient for `signals` to its gradient for `flip_deg`, per degree.

    Raises:
        ValueError: If there are no tissues, or too many for the memory limit.
    """
    events = SequenceEvents.from_sequence(sequence)
    event_count = len(events.table)
    padded_weights = pad_weights(model.weights, pad_inputs=True)
    _check_tissue_count(tissues.size, get_padded_width(padded_weights), event_count)
    t1_ms, t2_ms, b1 = np.array([tissues[name] for name in BASIC_PARAMETERS], np.float32)
    flip_rad, gap_ms, efficiency, te_ms = events.table.T[..., None]
    block = InputBlock(flip_rad * b1, gap_ms, efficiency, te_ms, t1_ms, t2_ms)
    runner = NetworkRunner(padded_weights, event_count, tissues.size, is_training=True)
    coefficients = runner.run_forward(padded_weights, block.encode_inputs()).copy()
    all_outputs = np.empty((BASIC_OUTPUT_COUNT, *out.shape[1:]), out.dtype)
    outputs = convert_channels_to_outputs(
        block.decode_channels(coefficients, model.channel_count), all_outputs
    )
    out[:] = outputs[output_indices][:, events.sampled_indices].swapaxes(1, 2)

    def compute_channel_gradient(gradient: Signals | ArrayLike) -> Float32Array:
        """Return the gradient (events, tissues, channels) for the sums of the terms."""
        d_outputs = np.zeros_like(all_outputs)
        d_out = stack_gradient(gradient, signals).reshape(out.shape)
        d_outputs[output_indices] = d_out if np.iscomplexobj(d_outputs) else d_out.real
        d_samples = np.concatenate([d_outputs.real, d_outputs.imag])[: model.channel_count]
        d_channels = np.zeros((model.channel_count, event_count, tissues.size), np.float32)
        d_channels[:, events.sampled_indices] = d_samples.swapaxes(1, 2)
        # The transpose of `compute_decay_derivative`.
        d_t2_derivative = d_channels[T2_DERIVATIVE_INDEX::BASIC_OUTPUT_COUNT]
        d_channels[::BASIC_OUTPUT_COUNT] += block.te_ms / block.t2_ms * d_t2_derivative
        return d_channels.transpose(1, 2, 0)

    def compute_flip_gradient(gradient: Signals | ArrayLike) -> FloatArray:
        d_channels = compute_channel_gradient(gradient)
        d_terms = [d_channels * gain[..., None] for gain in block.compute_term_gains()]
        runner.run_backward(padded_weights, np.concatenate(d_terms, axis=-1))
        terms = np.split(coefficients[..., : TERM_COUNT * model.channel_count], TERM_COUNT, axis=-1)
        d_gains = [np.vecdot(term, d_channels) for term in terms]
        d_flip_rad = block.compute_flip_gradient(runner.input_gradient[:, : tissues.size], d_gains) @ b1
        return np.deg2rad(d_flip_rad[events.is_pulse], dtype=np.float64)

    return compute_flip_gradient


def _check_tissue_count(tissue_count: int, width: int, event_count: int) -> None:
    max_tissue_count = MAX_RESULT_BYTES // (_BYTES_PER_UNIT_AND_EVENT * width * event_count)
    if not 1 <= tissue_count <= max_tissue_count:
        raise ValueError(
            f"t1_ms, t2_ms and b1 give {tissue_count:,} tissues. "
            f"Differentiate 1 to {max_tissue_count:,} at a time."
        )
