"""One weight update in Keras, and the state from which training resumes."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import KerasTensor, ops

from epgnet._utils.types import Array, Float32Array
from epgnet.surrogate.architecture import NetworkWeights
from epgnet.surrogate.coarse_epg import OUTPUT_SCALES, get_network_layout
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.encoding import T2_DERIVATIVE_INDEX, InputBlock
from epgnet.surrogate.network.keras_model import Network, has_gpu
from epgnet.surrogate.network.loss import compute_relative_loss
from epgnet.surrogate.network.soap import SOAP
from epgnet.surrogate.training.recipes import Recipe

#: The learning rate rises while the optimiser's statistics are still unreliable: for this many steps, or
#: for the run's steps divided by `_WARMUP_DIVISOR` if that is fewer.
_MAX_WARMUP_STEP_COUNT = 200
_WARMUP_DIVISOR = 20
#: With SOAP, the gradient is clipped to this norm, so that one batch cannot dominate the covariances.
_MAX_GRADIENT_NORM = 1.0


class _WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that rises briefly, and falls linearly from `peak_rate` to zero at `step_count`."""

    def __init__(self, peak_rate: float, step_count: int) -> None:
        self.peak_rate = peak_rate
        self.step_count = step_count

    def __call__(self, step: KerasTensor) -> KerasTensor:
        step = ops.cast(step, "float32")
        warmup_step_count = min(_MAX_WARMUP_STEP_COUNT, self.step_count / _WARMUP_DIVISOR)
        return (
            self.peak_rate * (1 - step / self.step_count) * ops.minimum(1.0, (step + 1) / warmup_step_count)
        )


class DecodedNetwork(Network):
    """The network, with its coefficients multiplied by their gains and summed over `term_count` terms."""

    def __init__(self, weights: NetworkWeights, term_count: int, fused: bool) -> None:
        super().__init__(weights, fused)
        self.term_count = term_count

    def call(self, inputs: tuple[KerasTensor, KerasTensor]) -> KerasTensor:
        """Map the encoded inputs and the coefficients' gains to channels (batch, events, channels)."""
        encoded_inputs, gains = inputs
        channel_count = gains.shape[-1] // self.term_count
        summation_matrix = np.tile(np.eye(channel_count, dtype=np.float32), (self.term_count, 1))
        return ops.matmul(super().call(encoded_inputs) * gains, summation_matrix)


def _create_optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    weight_decay = recipe.weight_decay or None
    if recipe.optimizer == "soap":
        schedule = _WarmupLinearDecay(recipe.learning_rate, recipe.steps)
        optimizer = SOAP(schedule, global_clipnorm=_MAX_GRADIENT_NORM, weight_decay=weight_decay)
    else:
        optimizer = keras.optimizers.Adam(recipe.learning_rate, weight_decay=weight_decay)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


class Trainer:
    """Trains on the backend's GPU if it has one. On TensorFlow's CPU it uses the fused kernels.

    Args:
        weights: The initial weights.
        recipe: The optimiser, the loss and their settings.
        domain: The network's domain, which determines its inputs and outputs.
    """

    def __init__(self, weights: NetworkWeights, recipe: Recipe, domain: Domain) -> None:
        backend = keras.backend.backend()
        is_fused = backend == "tensorflow" and not has_gpu()
        self._network = DecodedNetwork(weights, get_network_layout(domain).term_count, is_fused)
        self._output_scales = np.ones(domain.output_count, np.float32)
        if domain.preparations:
            self._output_scales = OUTPUT_SCALES[: domain.output_count]
        optimizer = _create_optimizer(recipe)
        optimizer.build(self._network.trainable_variables)

        def compute_loss(labels: KerasTensor, predictions: KerasTensor) -> KerasTensor:
            return compute_relative_loss(labels, predictions, domain.output_count, recipe.derivative_weight)

        loss = compute_loss if recipe.loss == "relative" else "mae"
        # In TensorFlow, XLA excludes both cuDNN's GRU and the fused kernels.
        self._network.compile(optimizer, loss, jit_compile=backend == "jax")
        self._variables = [*self._network.stack.weights, *optimizer.variables]

    def update_weights(self, block: InputBlock, labels: Float32Array) -> float:
        """Take one step of the optimiser.

        Args:
            block: The events and tissues of a batch.
            labels: Its labels, (signals, events, channels).

        Returns:
            The batch's loss before the step.
        """
        # The decoder adds the derivative of the decay to the echo, so the network must not learn it.
        targets = labels.copy()
        targets.T[T2_DERIVATIVE_INDEX :: block.output_count] -= block.compute_decay_derivative(labels.T)
        gains = block.compute_coefficient_gains(labels.shape[-1])
        for array in (targets, gains):
            array *= np.resize(self._output_scales, array.shape[-1])
        inputs = (block.encode_inputs().swapaxes(0, 1), gains.swapaxes(0, 1))
        self._network.reset_metrics()
        return float(self._network.train_on_batch(inputs, targets))

    @property
    def weights(self) -> NetworkWeights:
        """The network's current weights."""
        return self._network.stack.get_weights()

    @property
    def state(self) -> dict[str, Array]:
        """The weights and the optimiser's variables, by their keys in a checkpoint."""
        return {f"state_{index}": variable.numpy() for index, variable in enumerate(self._variables)}

    def restore_state(self, state: Mapping[str, Array]) -> None:
        """Set the weights and the optimiser's variables to an earlier `state`."""
        for index, variable in enumerate(self._variables):
            variable.assign(state[f"state_{index}"])
