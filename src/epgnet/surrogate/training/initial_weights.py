"""The weights from which training starts: random ones, or a trained network's."""

import numpy as np

from epgnet.pulse import Pulse
from epgnet.surrogate.architecture import WIDTHS_BY_SIZE, NetworkWeights, get_gru_widths
from epgnet.surrogate.coarse_epg import INITIAL_COARSE_BIAS, get_network_layout
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.encoding import TERM_COUNT
from epgnet.surrogate.model import Model, count_components, load_pretrained_model
from epgnet.surrogate.training.recipes import Recipe

#: From this time-bandwidth product, a pulse is nearer to the shipped sinc pulse than to the Gaussian one.
_MIN_SINC_TIME_BANDWIDTH = 3


def create_initial_weights(
    pulse: Pulse, widths: tuple[int, ...], recipe: Recipe, domain: Domain, parent: Model | None, seed: int
) -> NetworkWeights:
    """Create the weights for the first step of training.

    Args:
        pulse: The RF pulse to learn.
        widths: The number of units in each GRU.
        recipe: Selects random weights, or trained ones.
        domain: The new network's domain.
        parent: The network to fine-tune, or None for the nearest shipped one.
        seed: Selects any random weights.

    Raises:
        ValueError: If the network to fine-tune has other widths, or inputs that cannot be adapted.
    """
    # Keras loads here: after the quick checks, and before the examples, which take minutes.
    from epgnet.surrogate.network.initialization import create_random_weights

    if not recipe.fine_tune:
        input_count, term_count = get_network_layout(domain)
        coefficient_count = term_count * count_components(pulse) * domain.output_count
        return create_random_weights(input_count, widths, coefficient_count, seed)
    parent = parent or _load_nearest_pretrained_model(pulse, widths, recipe, domain)
    parent_widths = get_gru_widths(parent.weights)
    if parent_widths != widths:
        raise ValueError(
            f"size gives widths {widths}, but the weights to fine-tune have {parent_widths}. "
            "Use their size, or recipe='scratch'."
        )
    if parent.domain.preparations and get_network_layout(parent.domain) != get_network_layout(domain):
        raise ValueError(
            f"start has other inputs than a network for the {recipe.domain!r} domain. Leave one of start "
            "and recipe out."
        )
    return _adapt_weights(parent, domain, count_components(pulse))


def _load_nearest_pretrained_model(
    pulse: Pulse, widths: tuple[int, ...], recipe: Recipe, domain: Domain
) -> Model:
    size = "large" if widths == WIDTHS_BY_SIZE["large"] else "paper"
    if domain.pool_parameters:  # these networks ship for the sinc pulse only
        return load_pretrained_model(Pulse.sinc(), size, recipe.domain)
    nearest_pulse = Pulse.sinc() if pulse.time_bandwidth >= _MIN_SINC_TIME_BANDWIDTH else Pulse.gaussian()
    kind = recipe.domain if domain.preparations and size == "paper" else None  # no large one ships
    return load_pretrained_model(nearest_pulse, size, kind)


def _adapt_weights(parent: Model, domain: Domain, component_count: int) -> NetworkWeights:
    """Return the weights of `parent`, with the inputs and coefficients of a network for `domain`."""
    layout = get_network_layout(domain)
    first_kernel, *other_gru_weights, linear_kernel, linear_bias = parent.weights
    width = len(linear_kernel)
    # The linear layer's kernel, with its bias as the last row.
    linear = np.zeros((width + 1, layout.term_count, component_count, domain.output_count), np.float32)
    if get_network_layout(parent.domain) == layout:
        # Imaginary parts that `parent` lacks start from zero.
        parent_linear = np.vstack([linear_kernel, linear_bias])
        parent_linear = parent_linear.reshape(width + 1, layout.term_count, -1, domain.output_count)
        common_count = min(component_count, parent_linear.shape[2])
        linear[:, :, :common_count] = parent_linear[:, :, :common_count]
    else:
        # A general network becomes a residual one. Its new inputs start with weights of zero, and its
        # outputs as a weighted sum of the coarse signals.
        first_kernel = np.pad(first_kernel, ((0, layout.input_count - len(first_kernel)), (0, 0)))
        linear[-1, TERM_COUNT:, 0] = INITIAL_COARSE_BIAS
    return [first_kernel, *other_gru_weights, linear[:-1].reshape(width, -1), linear[-1].ravel()]
