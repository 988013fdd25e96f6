"""The relative loss, which weights each example's error against the size of its labels."""

from keras import KerasTensor, ops

#: An error is divided by the labels' energy to this power, so weak signals count nearly as much as strong.
_NORMALIZATION_POWER = 0.7
#: The power of each example's loss. At 0.5 it would favour the median error, and at 1 the NRMSE.
_ERROR_POWER = 0.7
#: Typical mean squares of the signal and of its derivatives. At these, the normalisation is exactly relative.
_TYPICAL_SIGNAL_ENERGY = 0.02
_TYPICAL_DERIVATIVE_ENERGY = 0.008
#: Makes the loss about one for a relative error of 1%.
_LOSS_SCALE = 1e4
#: Keeps the loss and its gradient finite for labels or errors of zero.
_EPSILON = 1e-6
#: This fraction of the signal's energy is added to the derivatives', so that tiny ones do not dominate.
_DERIVATIVE_FLOOR_FRACTION = 0.1


def compute_relative_loss(
    labels: KerasTensor, predictions: KerasTensor, output_count: int, derivative_weight: float
) -> KerasTensor:
    """Compute each example's loss, as the sum of a part for the signal and a part for the derivatives.

    Args:
        labels: (batch, events, channels).
        predictions: The network's values, in the same shape.
        output_count: The number of outputs: the signal and its derivatives.
        derivative_weight: The factor on the derivatives' part.

    Returns:
        The losses, (batch,).
    """
    signal_energy, derivative_energy = _compute_energies(labels, output_count)
    signal_error, derivative_error = _compute_energies(predictions - labels, output_count)
    signal_energy = signal_energy + _EPSILON
    derivative_energy = derivative_energy + _DERIVATIVE_FLOOR_FRACTION * signal_energy
    signal_loss = _normalize_error(signal_error, signal_energy, _TYPICAL_SIGNAL_ENERGY)
    derivative_loss = _normalize_error(derivative_error, derivative_energy, _TYPICAL_DERIVATIVE_ENERGY)
    return signal_loss + derivative_weight * derivative_loss


def _compute_energies(channels: KerasTensor, output_count: int) -> tuple[KerasTensor, KerasTensor]:
    """Return the mean square over events of the signal, and its sum over the derivatives, each (batch,)."""
    component_count = channels.shape[-1] // output_count
    energies = ops.reshape(ops.mean(ops.square(channels), axis=1), (-1, component_count, output_count))
    return ops.sum(energies[..., 0], axis=1), ops.sum(energies[..., 1:], axis=(1, 2))


def _normalize_error(error: KerasTensor, energy: KerasTensor, typical_energy: float) -> KerasTensor:
    scale = typical_energy * ops.power(energy / typical_energy, _NORMALIZATION_POWER)
    return ops.power(_LOSS_SCALE * error / scale + _EPSILON, _ERROR_POWER)
