"""The CUDA kernel for every network: one launch computes the samples of many signals from their tissues.

A block keeps the inputs and GRU states of its signals in shared memory, through all events. Each thread
computes one unit for `SIGNALS_PER_TILE` signals, so that a weight that it reads is used that many times.
General and residual networks differ only in the sizes and formulas of their `NetworkConfig`.

The inner loops index slices with unsigned numbers. Numba tests any other index for being negative, and
that would take several times as many instructions as the arithmetic.

The tiles are sized so that two blocks fit a multiprocessor of a T4, and one computes while the other waits.
`pytest tests/_compiler -s -k registers` prints the registers and the shared memory that each kernel takes.
"""

import math
from functools import cache
from typing import Any

from numba import cuda
from numpy import float32, uint64

from epgnet._compiler.cuda import runtime
from epgnet._compiler.cuda.trace import build_row_writer, compile_device_formula
from epgnet._compiler.jit import Compilable, bind_globals
from epgnet._compiler.types import DeviceArray
from epgnet.surrogate.architecture import GATE_COUNT, GRU_COUNT
from epgnet.surrogate.events import FLIP
from epgnet.surrogate.kernels.formulas import NetworkConfig

#: The threads in a block, unless a layer has more units.
THREADS_PER_BLOCK = 128
#: A larger tile reuses each weight more often, and needs more registers and shared memory.
SIGNALS_PER_TILE = 8

#: In each compiled copy of the functions below: the sizes and device functions that `get_kernel` lists.
NETWORK: Any = None
#: In each such copy: the shapes of the shared arrays. Numba needs literals, which attributes are not.
ACTIVATIONS_SHAPE: Any = None
RESULTS_SHAPE: Any = None


def count_tiles(width: int) -> int:
    """Return the number of tiles of signals in a block, for a network that is padded to `width` units."""
    return max(THREADS_PER_BLOCK // width, 1)


@cache
def get_kernel(config: NetworkConfig) -> Compilable:
    """Return `run_network` for `config`. Launch it with `width * count_tiles(width)` threads in a block."""
    tile_count = count_tiles(config.width)
    sizes = config._asdict() | {
        "coefficient_count": config.coefficient_count,
        "component_count": config.component_count,
    }
    namespace = sizes | {
        "encode_inputs": compile_device_formula(config.encode_inputs),
        "decode_channels": compile_device_formula(config.decode_channels),
        "write_inputs": build_row_writer(config.input_count),
        "write_channels": build_row_writer(config.channel_count),
        "accumulate_gates": runtime.compile_device_function(bind_globals(accumulate_gates, NETWORK=sizes)),
    }
    function = bind_globals(run_network, (*config, tile_count, SIGNALS_PER_TILE), NETWORK=namespace)
    function.__globals__.update(
        ACTIVATIONS_SHAPE=(tile_count, config.input_count + GRU_COUNT * config.width, SIGNALS_PER_TILE),
        RESULTS_SHAPE=(tile_count * SIGNALS_PER_TILE, config.coefficient_count),
    )
    return runtime.compile_gpu_kernel(function)


@cuda.jit(device=True)
def _compute_sigmoid(x: float) -> float32:
    return float32(1) / (float32(1) + float32(math.exp(-x)))


def accumulate_gates(sums: DeviceArray, values: DeviceArray, row_count: int, weights: DeviceArray) -> None:
    """Add the products of `row_count` rows of `values` with rows of `weights`, for each gate."""
    for row in range(row_count):
        for gate in range(GATE_COUNT):
            weight = weights[uint64((GATE_COUNT * row + gate) * NETWORK.width)]
            for slot in range(SIGNALS_PER_TILE):
                sums[gate, slot] += weight * values[uint64(row), slot]


def run_network(
    out: DeviceArray,
    events: DeviceArray,
    sample_indices: DeviceArray,
    tissues: DeviceArray,
    coarse_signals: DeviceArray,
    gru_weights: DeviceArray,
    linear_weights: DeviceArray,
) -> None:
    """The kernel that computes every tissue's signal for every sequence.

    Args:
        out: The array to fill, (sequences x outputs x tissues, samples x 1 or 2 components).
        events: The event tables, (sequences, events, 4).
        sample_indices: For each event, its index among the samples, or -1.
        tissues: T1 and T2 in ms, B1, and any pool's parameters, (tissues, parameters).
        coarse_signals: (tissues, events, flip fractions x outputs). A general network does not read it.
        gru_weights: For each layer, the rows of its kernel, its recurrent kernel and its two biases.
        linear_weights: The rows of the linear layer's kernel, then its bias.
    """
    width = NETWORK.width
    coefficient_count = NETWORK.coefficient_count
    signals_per_block = RESULTS_SHAPE[0]
    # For each tile: the inputs, then each layer's state.
    activations = cuda.shared.array(ACTIVATIONS_SHAPE, float32)
    results = cuda.shared.array(RESULTS_SHAPE, float32)
    input_gates = cuda.local.array((GATE_COUNT, SIGNALS_PER_TILE), float32)
    state_gates = cuda.local.array((GATE_COUNT, SIGNALS_PER_TILE), float32)
    new_state = cuda.local.array(SIGNALS_PER_TILE, float32)
    thread = cuda.threadIdx.x
    tile = activations[uint64(thread // width)]
    unit = thread % width
    # The first threads also encode and decode one signal each. Past the end, they repeat the last.
    signal_index = cuda.blockIdx.x * signals_per_block + thread
    signal_count = len(events) * len(tissues)
    sequence_index = min(signal_index, signal_count - 1) // len(tissues)
    tissue_index = min(signal_index, signal_count - 1) % len(tissues)
    tissue = tissues[tissue_index]
    stored_output_count = len(out) // signal_count
    flip_history = (float32(0), float32(0), float32(0))

    for slot in range(SIGNALS_PER_TILE):
        for layer in range(GRU_COUNT):
            tile[NETWORK.input_count + layer * width + unit, slot] = float32(0)
    for step in range(len(sample_indices)):
        event = events[sequence_index, step]
        coarse = coarse_signals[tissue_index, step] if NETWORK.coarse_count else coarse_signals[0, 0]
        if thread < signals_per_block:
            flip = event[FLIP] * tissue[2]
            flip_history = (flip, flip_history[0], max(flip, flip_history[2]))
            inputs = activations[thread // SIGNALS_PER_TILE, :, thread % SIGNALS_PER_TILE]
            NETWORK.write_inputs(inputs, NETWORK.encode_inputs(event, tissue, flip_history, coarse))
        cuda.syncthreads()

        # The GRUs.
        weight_offset = unit
        state_offset = NETWORK.input_count
        for layer in range(GRU_COUNT):
            input_count = width if layer else NETWORK.input_count
            bias = gru_weights[weight_offset + (input_count + width) * GATE_COUNT * width :]
            state = tile[uint64(state_offset + unit)]
            for gate in range(GATE_COUNT):
                for slot in range(SIGNALS_PER_TILE):
                    input_gates[gate, slot] = bias[gate * width]
                    state_gates[gate, slot] = bias[(GATE_COUNT + gate) * width]
            layer_inputs = tile[state_offset - input_count :]
            NETWORK.accumulate_gates(input_gates, layer_inputs, input_count, gru_weights[weight_offset:])
            recurrent_offset = weight_offset + input_count * GATE_COUNT * width
            NETWORK.accumulate_gates(state_gates, tile[state_offset:], width, gru_weights[recurrent_offset:])
            for slot in range(SIGNALS_PER_TILE):
                update = _compute_sigmoid(input_gates[0, slot] + state_gates[0, slot])
                reset = _compute_sigmoid(input_gates[1, slot] + state_gates[1, slot])
                candidate = float32(math.tanh(input_gates[2, slot] + reset * state_gates[2, slot]))
                new_state[slot] = candidate + update * (state[slot] - candidate)
            cuda.syncthreads()
            for slot in range(SIGNALS_PER_TILE):
                state[slot] = new_state[slot]
            cuda.syncthreads()
            weight_offset = weight_offset + (input_count + width + 2) * GATE_COUNT * width
            state_offset = state_offset + width

        # The linear layer.
        for index in range(thread, signals_per_block * coefficient_count, cuda.blockDim.x):
            signal = index // coefficient_count
            coefficient = index % coefficient_count
            last_state = activations[
                signal // SIGNALS_PER_TILE, ACTIVATIONS_SHAPE[1] - width :, signal % SIGNALS_PER_TILE
            ]
            weights = linear_weights[coefficient:]
            total = weights[width * coefficient_count]
            for row in range(width):
                total += last_state[uint64(row)] * weights[uint64(row * coefficient_count)]
            results[signal, coefficient] = total
        cuda.syncthreads()

        # A signal's channels overwrite its coefficients in `results`.
        if thread < signals_per_block and signal_index < signal_count and sample_indices[step] >= 0:
            channels = NETWORK.decode_channels(event, tissue, flip_history, coarse, results[thread])
            NETWORK.write_channels(results[thread], channels)
            for output in range(stored_output_count):
                out_row = (sequence_index * stored_output_count + output) * len(tissues) + tissue_index
                for component in range(NETWORK.component_count):
                    value = results[thread, NETWORK.output_count * component + output]
                    out[out_row, sample_indices[step] * NETWORK.component_count + component] = value
