"""The layers of the network, and the order and shapes of their weights."""

from epgnet._utils.types import Float32Array

#: In Keras's order and layout: (kernel, recurrent kernel, bias) for each GRU, then the linear layer's two.
type NetworkWeights = list[Float32Array]

GRU_COUNT = 3
#: A GRU's weights have columns for the update gate, the reset gate and the candidate, in that order.
GATE_COUNT = 3
#: The kernel, the recurrent kernel and the bias.
ARRAYS_PER_GRU = 3
#: The arrays of all GRUs, then the linear layer's kernel and bias.
WEIGHT_ARRAY_COUNT = ARRAYS_PER_GRU * GRU_COUNT + 2
#: The width of each GRU. The paper size's last is narrower, to stay within 16,643 parameters.
WIDTHS_BY_SIZE = {"paper": (32, 32, 30), "large": (64, 64, 64)}
#: The widest layer that the CUDA kernel supports, with a thread for each unit. `train` creates none wider.
MAX_WIDTH = 256


def get_gru_weights(weights: NetworkWeights, layer: int) -> NetworkWeights:
    """Return the kernel, the recurrent kernel and the bias of the GRU with index `layer`."""
    return weights[ARRAYS_PER_GRU * layer : ARRAYS_PER_GRU * (layer + 1)]


def get_gru_widths(weights: NetworkWeights) -> tuple[int, ...]:
    """Return the number of units in each GRU."""
    return tuple(len(weights[ARRAYS_PER_GRU * layer + 1]) for layer in range(GRU_COUNT))


def list_weight_shapes(
    input_count: int, widths: tuple[int, ...], coefficient_count: int
) -> list[tuple[int, ...]]:
    """Return the shape of each array of `NetworkWeights`.

    Args:
        input_count: The number of inputs of the first GRU.
        widths: The number of units in each GRU.
        coefficient_count: The number of units in the linear layer.
    """
    shapes: list[tuple[int, ...]] = []
    for width in widths:
        column_count = GATE_COUNT * width
        shapes += [(input_count, column_count), (width, column_count), (2, column_count)]
        input_count = width
    return [*shapes, (input_count, coefficient_count), (coefficient_count,)]
