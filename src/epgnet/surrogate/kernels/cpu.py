"""CPU kernels for a GRU layer and a linear layer, forward and backward.

They compute what `keras.layers.GRU` (reset_after) and `Dense` do, close to the arithmetic peak, where
a framework spends most of its time between the small operations of each step. Arrays are contiguous
float32 with time first. Batch sizes are multiples of `ROWS`, and widths are multiples of `LANES`.

With input x and state h, one step of a GRU is

    update = sigmoid(x W_u + h U_u)       candidate = tanh(x W_c + reset * recurrent)
    reset = sigmoid(x W_r + h U_r)        recurrent = h U_c
    new h = update * h + (1 - update) * candidate

where each product includes its bias. A name that starts with `d_` is a cost's gradient for that value.
Indices into pointers count SIMD vectors.
"""

import math

from epgnet._compiler.jit import compile_inline, compile_kernel
from epgnet._compiler.matmul import LANES, multiply_matrices
from epgnet._compiler.simd import (
    create_zero_vector,
    load_vector,
    offset_pointer,
    set_flush_denormals,
    store_vector,
)
from epgnet._compiler.types import Pointer
from epgnet._utils.types import Float32Array

#: The tape records `update`, `reset`, `candidate` and `recurrent`, in that order, for the backward pass.
TAPE_VALUES_PER_UNIT = 4


@compile_inline
def _apply_affine(y: Pointer, x: Pointer, weights: Float32Array, bias: Pointer, row_count: int) -> None:
    """Compute y = x @ weights + bias."""
    input_count, column_count = weights.shape
    weights_pointer = offset_pointer(weights, 0)
    multiply_matrices(
        y, (bias, 0), (x, input_count, 1), weights_pointer, row_count, input_count, column_count
    )


@compile_inline
def _add_affine_gradient(
    d_weights: Float32Array, d_bias: Pointer, x: Pointer, d_y: Pointer, row_count: int
) -> None:
    """Add the gradients for the weights and the bias of `_apply_affine`."""
    input_count, column_count = d_weights.shape
    total = offset_pointer(d_weights, 0)
    multiply_matrices(
        total, (total, column_count), (x, 1, input_count), d_y, input_count, row_count, column_count
    )
    zero = create_zero_vector(LANES)
    for row in range(row_count):
        for vector in range(column_count // LANES):
            d_y_row = offset_pointer(d_y, row * column_count)
            store_vector(
                d_bias, vector, load_vector(zero, d_bias, vector) + load_vector(zero, d_y_row, vector)
            )


@compile_kernel
def run_linear_layer(y: Float32Array, x: Float32Array, weights: Float32Array, bias: Float32Array) -> None:
    """Compute y = x @ weights + bias.

    Args:
        y: The array to fill, (time, batch, units).
        x: The inputs, (time, batch, inputs).
        weights: (inputs, units).
        bias: (units,).
    """
    for step in range(x.shape[0]):
        _apply_affine(
            offset_pointer(y[step], 0),
            offset_pointer(x[step], 0),
            weights,
            offset_pointer(bias, 0),
            x.shape[1],
        )


@compile_kernel
def add_linear_layer_gradient(
    d_weights: Float32Array, d_bias: Float32Array, x: Float32Array, d_y: Float32Array
) -> None:
    """Add the gradients for the weights and the bias of `run_linear_layer`.

    Args:
        d_weights: The gradient to add to, (inputs, units).
        d_bias: The gradient to add to, (units,).
        x: The inputs of the forward pass, (time, batch, inputs).
        d_y: The gradient for its result, (time, batch, units).
    """
    for step in range(x.shape[0]):
        _add_affine_gradient(
            d_weights,
            offset_pointer(d_bias, 0),
            offset_pointer(x[step], 0),
            offset_pointer(d_y[step], 0),
            x.shape[1],
        )


@compile_kernel
def run_gru_layer(
    states: Float32Array,
    tape: Float32Array,
    inputs: Float32Array,
    kernel: Float32Array,
    recurrent_kernel: Float32Array,
    bias: Float32Array,
    gates: Float32Array,
) -> None:
    """Run one GRU over all time steps.

    Args:
        states: (time + 1, batch, width). `states[0]` is the initial state, and the rest is filled.
        tape: Receives what the backward pass needs, (time, batch, 4 * width). If it has one time step,
            that is overwritten.
        inputs: (time, batch, inputs).
        kernel: (inputs, 3 * width).
        recurrent_kernel: (width, 3 * width).
        bias: The biases for the two kernels, (2, 3 * width).
        gates: Scratch space, (2, batch, 3 * width).
    """
    was_flushing = set_flush_denormals(True)
    zero = create_zero_vector(LANES)
    batch_size = states.shape[1]
    vector_count = states.shape[2] // LANES
    input_gates = offset_pointer(gates[0], 0)
    state_gates = offset_pointer(gates[1], 0)
    for step in range(inputs.shape[0]):
        old_state = offset_pointer(states[step], 0)
        new_state = offset_pointer(states[step + 1], 0)
        record = offset_pointer(tape[step % len(tape)], 0)
        step_inputs = offset_pointer(inputs[step], 0)
        _apply_affine(input_gates, step_inputs, kernel, offset_pointer(bias[0], 0), batch_size)
        _apply_affine(state_gates, old_state, recurrent_kernel, offset_pointer(bias[1], 0), batch_size)
        # Short loops with independent iterations keep the arithmetic units busier than one long chain.
        # The first computes the update and reset gates.
        for row in range(batch_size):
            for vector in range(2 * vector_count):
                gate_index = 3 * row * vector_count + vector
                from_input = load_vector(zero, input_gates, gate_index)
                exponent = -1 * from_input - load_vector(zero, state_gates, gate_index)
                store_vector(record, gate_index + row * vector_count, 1 / (1 + math.exp(exponent)))
        # The second computes exp(2 a), where the candidate is tanh(a).
        for row in range(batch_size):
            for vector in range(vector_count):
                gate_index = (3 * row + 2) * vector_count + vector
                tape_index = 4 * row * vector_count + vector
                recurrent = load_vector(zero, state_gates, gate_index)
                store_vector(record, tape_index + 3 * vector_count, recurrent)
                from_input = load_vector(zero, input_gates, gate_index)
                reset = load_vector(zero, record, tape_index + vector_count)
                store_vector(input_gates, gate_index, math.exp(2 * (from_input + reset * recurrent)))
        # The third computes the candidate and the new state.
        for row in range(batch_size):
            for vector in range(vector_count):
                state_index = row * vector_count + vector
                tape_index = 4 * row * vector_count + vector
                exponential = load_vector(zero, input_gates, (3 * row + 2) * vector_count + vector)
                candidate = 1 - 2 / (1 + exponential)
                store_vector(record, tape_index + 2 * vector_count, candidate)
                update = load_vector(zero, record, tape_index)
                state = load_vector(zero, old_state, state_index)
                store_vector(new_state, state_index, candidate + update * (state - candidate))
    set_flush_denormals(was_flushing)


@compile_kernel
def backpropagate_gru_layer(
    d_weights: tuple[Float32Array, Float32Array, Float32Array],
    d_states: Float32Array,
    states: Float32Array,
    tape: Float32Array,
    inputs: Float32Array,
    transposed_kernels: tuple[Float32Array, Float32Array],
    d_gates: Float32Array,
) -> None:
    """Backpropagate through `run_gru_layer`.

    Args:
        d_weights: The gradients to add to, for the kernel, the recurrent kernel and the bias.
        d_states: (time + 1, batch, width). On entry, `d_states[1:]` is the gradient for `states[1:]`. On
            return it is the gradient for `inputs`, unless the transposed kernel is empty.
        states: The states of the forward pass.
        tape: Its tape.
        inputs: Its inputs. For their gradient they must be as wide as `states`.
        transposed_kernels: The transposes of the kernel and of the recurrent kernel.
        d_gates: Scratch space for a chunk of time steps, (2, chunk length, batch, 3 * width).
    """
    was_flushing = set_flush_denormals(True)
    d_kernel, d_recurrent_kernel, d_bias = d_weights
    zero = create_zero_vector(LANES)
    batch_size = states.shape[1]
    width = states.shape[2]
    chunk_length = d_gates.shape[1]
    vector_count = width // LANES
    for stop in range(inputs.shape[0], 0, -chunk_length):
        start = max(stop - chunk_length, 0)
        for step in range(stop - 1, start - 1, -1):
            d_input_gates = offset_pointer(d_gates[0, step - start], 0)
            d_state_gates = offset_pointer(d_gates[1, step - start], 0)
            old_state = offset_pointer(states[step], 0)
            record = offset_pointer(tape[step], 0)
            d_old_state = offset_pointer(d_states[step], 0)
            d_new_state = offset_pointer(d_states[step + 1], 0)
            for row in range(batch_size):
                for vector in range(vector_count):
                    state_index = row * vector_count + vector
                    gate_index = 3 * row * vector_count + vector
                    tape_index = 4 * row * vector_count + vector
                    update = load_vector(zero, record, tape_index)
                    reset = load_vector(zero, record, tape_index + vector_count)
                    candidate = load_vector(zero, record, tape_index + 2 * vector_count)
                    recurrent = load_vector(zero, record, tape_index + 3 * vector_count)
                    d_state = load_vector(zero, d_new_state, state_index)
                    d_carried = d_state * update
                    d_candidate = (d_state - d_carried) * (1 - candidate * candidate)
                    d_update = (
                        d_carried * (1 - update) * (load_vector(zero, old_state, state_index) - candidate)
                    )
                    d_recurrent = d_candidate * reset
                    d_reset = d_recurrent * recurrent * (1 - reset)
                    store_vector(d_input_gates, gate_index, d_update)
                    store_vector(d_state_gates, gate_index, d_update)
                    store_vector(d_input_gates, gate_index + vector_count, d_reset)
                    store_vector(d_state_gates, gate_index + vector_count, d_reset)
                    store_vector(d_input_gates, gate_index + 2 * vector_count, d_candidate)
                    store_vector(d_state_gates, gate_index + 2 * vector_count, d_recurrent)
                    d_total = load_vector(zero, d_old_state, state_index) + d_carried
                    store_vector(d_old_state, state_index, d_total)
                    store_vector(d_new_state, state_index, zero)
            multiply_matrices(
                d_old_state,
                (d_old_state, width),
                (d_state_gates, 3 * width, 1),
                offset_pointer(transposed_kernels[1], 0),
                batch_size,
                3 * width,
                width,
            )
        # The gradients for the weights and the inputs take one matrix product each for the whole chunk.
        row_count = (stop - start) * batch_size
        d_input_gates = offset_pointer(d_gates[0], 0)
        d_state_gates = offset_pointer(d_gates[1], 0)
        chunk_inputs = offset_pointer(inputs[start], 0)
        chunk_states = offset_pointer(states[start], 0)
        _add_affine_gradient(d_kernel, offset_pointer(d_bias[0], 0), chunk_inputs, d_input_gates, row_count)
        _add_affine_gradient(
            d_recurrent_kernel, offset_pointer(d_bias[1], 0), chunk_states, d_state_gates, row_count
        )
        if transposed_kernels[0].size:
            d_inputs = offset_pointer(d_states[start + 1], 0)
            multiply_matrices(
                d_inputs,
                (d_inputs, width),
                (d_input_gates, 3 * width, 1),
                offset_pointer(transposed_kernels[0], 0),
                row_count,
                3 * width,
                width,
            )
    set_flush_denormals(was_flushing)
