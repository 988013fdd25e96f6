"""The Keras model."""

from typing import TYPE_CHECKING

from epgnet._utils.optional import import_optional
from epgnet.surrogate.architecture import NetworkWeights, get_gru_widths

if TYPE_CHECKING:
    import keras
else:
    keras = import_optional(
        "keras",
        "Training needs Keras and TensorFlow, the `train` extra",
        "pip install '.[train]' in a clone of epgnet, or pip install keras tensorflow",
    )


def has_gpu() -> bool:
    """Return whether the Keras backend computes on a GPU."""
    result = keras.ops.sin(keras.ops.ones(4))  # a constant alone may stay on the host
    return "cpu" not in str(result.device).lower()


class Network(keras.Model):
    """Three stacked GRUs and a linear layer.

    Args:
        weights: The initial weights, which also give the size of each layer.
        fused: Compute the same function from the same weights with the CPU kernels. It needs TensorFlow.
    """

    def __init__(self, weights: NetworkWeights, fused: bool = False) -> None:
        super().__init__()
        grus = [keras.layers.GRU(width, return_sequences=True) for width in get_gru_widths(weights)]
        inputs = keras.Input((None, len(weights[0])))
        self.stack = keras.Sequential([inputs, *grus, keras.layers.Dense(weights[-1].size)])
        self.stack.set_weights(weights)
        self.fused = None
        if fused:
            from epgnet.surrogate.network.fused import FusedNetwork

            self.fused = FusedNetwork()
        self.built = True

    def call(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        """Map `inputs` (batch, events, inputs) to coefficients (batch, events, coefficients)."""
        return self.fused(inputs, self.stack.weights) if self.fused else self.stack(inputs)
