"""The network's encoding and decoding for one event of one signal, traced from the CPU's input blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from epgnet._compiler.trace import Argument, Symbol
from epgnet._utils.types import Array
from epgnet.parameters import BASIC_PARAMETERS
from epgnet.surrogate.coarse_epg import ResidualInputBlock, count_coarse_signals, get_network_layout
from epgnet.surrogate.encoding import T2_DERIVATIVE_INDEX, TERM_COUNT, InputBlock
from epgnet.surrogate.events import EFFICIENCY, GAP, TE
from epgnet.surrogate.kernels.runner import get_padded_width, pad_weights
from epgnet.surrogate.model import Model


class _FlipSymbol(Symbol):
    """One event's flip angle, which also answers the encoding's two operations along the event axis.

    Args:
        flip_history: This event's flip, the previous event's, and the largest so far.
    """

    def __init__(self, flip_history: Argument) -> None:
        super().__init__(flip_history[0].operation, *flip_history[0].operands)
        self._previous = flip_history[1]
        self._peak = flip_history[2]

    def __array_function__(self, function: Callable[..., object], *_: object) -> Any:
        return self - self._previous if function is np.diff else NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *operands: object, **options: object) -> Any:
        if ufunc is np.maximum and method == "accumulate":
            return self._peak
        return super().__array_ufunc__(ufunc, method, *operands, **options)


def _load_symbols(memory: Argument, count: int) -> Array:
    """Return the first `count` items of `memory`, as an array of symbols."""
    return np.fromiter((memory[index] for index in range(count)), object)


class NetworkConfig(NamedTuple):
    """The sizes that are compiled into the network's kernel, and the formulas that depend on them.

    A formula takes a row of an event table, a tissue's parameters, the `flip_history` of `_FlipSymbol`, and
    the event's coarse signals, flattened.

    Attributes:
        width: The padded number of units in each GRU.
        input_count: The number of inputs of the first GRU.
        output_count: The number of outputs: the signal and its derivatives.
        channel_count: That number, doubled if the outputs are complex.
        coarse_count: The number of coarse signals, which is zero for a general network.
        pool_parameter_count: The number of a bound pool's parameters among the inputs.
    """

    width: int
    input_count: int
    output_count: int
    channel_count: int
    coarse_count: int
    pool_parameter_count: int

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return the sizes of `model`."""
        return cls(
            width=get_padded_width(pad_weights(model.weights)),
            input_count=get_network_layout(model.domain).input_count,
            output_count=model.domain.output_count,
            channel_count=model.channel_count,
            coarse_count=count_coarse_signals(model.domain),
            pool_parameter_count=len(model.domain.pool_parameters),
        )

    @property
    def component_count(self) -> int:
        """1 for real outputs, and 2 for complex ones."""
        return self.channel_count // self.output_count

    @property
    def coefficient_count(self) -> int:
        """The number of units in the linear layer."""
        return (TERM_COUNT + self.coarse_count) * self.channel_count

    def _create_block(
        self, event: Argument, tissue: Argument, flip_history: Argument, coarse: Argument
    ) -> InputBlock:
        """Return an input block that has symbols in place of its axes of events and signals."""
        fields: tuple[Any, ...] = (
            _FlipSymbol(flip_history),
            event[GAP],
            event[EFFICIENCY],
            event[TE],
            tissue[0],
            tissue[1],
        )
        if not self.coarse_count:
            return InputBlock(*fields)
        coarse_signals = _load_symbols(coarse, self.coarse_count * self.output_count)
        tissue_values = _load_symbols(tissue, len(BASIC_PARAMETERS) + self.pool_parameter_count)
        fields += (coarse_signals.reshape(self.coarse_count, -1), tissue_values[len(BASIC_PARAMETERS) :])
        return ResidualInputBlock(*fields)

    def encode_inputs(
        self, event: Argument, tissue: Argument, flip_history: Argument, coarse: Argument
    ) -> Array:
        """The formula for `InputBlock.encode_inputs`."""
        return self._create_block(event, tissue, flip_history, coarse).encode_inputs()

    def decode_channels(
        self,
        event: Argument,
        tissue: Argument,
        flip_history: Argument,
        coarse: Argument,
        coefficients: Argument,
    ) -> Array:
        """The formula for `InputBlock.decode_channels`."""
        block = self._create_block(event, tissue, flip_history, coarse)
        gains = block.compute_coefficient_gains(self.channel_count)
        terms = _load_symbols(coefficients, self.coefficient_count) * gains
        channels = terms.reshape(-1, self.channel_count).sum(axis=0)
        channels[T2_DERIVATIVE_INDEX :: self.output_count] += block.compute_decay_derivative(channels)
        return channels
