"""Random weights for a network that is trained from scratch."""

import numpy as np

from epgnet.surrogate.architecture import GATE_COUNT, NetworkWeights

#: The update gates' biases span plus and minus this, which gives time scales from one step to twenty.
_MAX_UPDATE_BIAS = 3
#: A positive bias starts the reset gates mostly open, so that the candidate depends on the state.
_RESET_BIAS = 1
#: The gains of the random matrices. Below one, the gates start unsaturated and the coefficients small.
_KERNEL_GAIN = 0.3
_RECURRENT_GAIN = 0.5
_LINEAR_GAIN = 0.1


def create_random_weights(
    input_count: int, widths: tuple[int, ...], coefficient_count: int, seed: int
) -> NetworkWeights:
    """Create weights with normal kernels and orthogonal recurrent kernels.

    Args:
        input_count: The number of inputs of the first GRU.
        widths: The number of units in each GRU.
        coefficient_count: The number of units in the linear layer.
        seed: Selects the weights.
    """
    rng = np.random.default_rng(seed)
    weights = []
    for width in widths:
        orthogonal = np.hstack([np.linalg.qr(rng.normal(size=(width, width)))[0] for _ in range(GATE_COUNT)])
        kernel = rng.normal(0, _KERNEL_GAIN / np.sqrt(input_count), (input_count, GATE_COUNT * width))
        bias = np.zeros((2, GATE_COUNT * width))
        bias[0, :width] = np.linspace(-_MAX_UPDATE_BIAS, _MAX_UPDATE_BIAS, width)
        bias[0, width : 2 * width] = _RESET_BIAS
        weights += [kernel, _RECURRENT_GAIN * orthogonal, bias]
        input_count = width
    linear_kernel = rng.normal(0, _LINEAR_GAIN / np.sqrt(input_count), (input_count, coefficient_count))
    weights += [linear_kernel, np.zeros(coefficient_count)]
    return [array.astype(np.float32) for array in weights]
