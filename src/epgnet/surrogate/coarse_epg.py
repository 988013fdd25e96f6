"""Coarse signals from a very small EPG, which a residual network corrects for prepared scans or two pools.

A preparation multiplies the magnetisation by any factor, and a bound pool exchanges with it. GRUs learn
such products slowly, while EPG gets them exactly and cheaply. What makes EPG slow is the slice profile and
the many states. So EPG simulates the train with a hard pulse and a fixed number of states, at three fractions
of the flip angle that represent the centre and the edges of the slice. The network takes these coarse signals
as inputs, weights them, and adds the residual. Stored weights depend on all of this.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from epgnet._compiler.jit import compile_kernel
from epgnet._utils.types import Float32Array
from epgnet.epg import EPG
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence
from epgnet.simulator import simulate_stacked
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.encoding import INPUT_COUNT, TERM_COUNT, InputBlock
from epgnet.surrogate.events import SequenceEvents
from epgnet.tissues import Tissues

#: The flip angle at the centre of the slice and towards its edges, relative to the nominal one.
_FLIP_FRACTIONS = (1, 0.75, 0.4)
#: More states give a better coarse signal, and take longer. With two pools, each costs twice as much.
_ONE_POOL_STATE_COUNT = 48
_TWO_POOL_STATE_COUNT = 24
#: Lower limits on the hard pulse's duration and on its TE, which must be positive and follow the pulse.
_MIN_DURATION_MS = 0.01
_MIN_TE_MS = 0.02
#: Keeps a coarse signal finite when it is divided by a flip of zero.
_MIN_EXCITATION = 1e-3
#: Makes the signal and its derivatives for ln T1, ln T2 and the bound fraction about equally large.
OUTPUT_SCALES = np.array([1, 1, 2, 0.25], np.float32)
#: The factor on every coefficient. It is small because each is a correction.
_RESIDUAL_GAIN = 0.25
#: The initial bias of the coefficients on the coarse signals, which gives each signal a weight of a half.
INITIAL_COARSE_BIAS = 0.5 / _RESIDUAL_GAIN


class NetworkLayout(NamedTuple):
    """The number of a network's inputs, and the number of terms in each of its channels."""

    input_count: int
    term_count: int


def count_coarse_signals(domain: Domain) -> int:
    """Return the number of coarse signals that a network for `domain` takes. A general one takes none."""
    return len(_FLIP_FRACTIONS) if domain.preparations else 0


def get_network_layout(domain: Domain) -> NetworkLayout:
    """Return the layout of a network for `domain`."""
    coarse_count = count_coarse_signals(domain)
    if not coarse_count:
        return NetworkLayout(INPUT_COUNT, TERM_COUNT)
    # One input marks a preparation. The pool's parameters and the outputs of each coarse signal follow.
    extra_input_count = 1 + len(domain.pool_parameters) + coarse_count * domain.output_count
    return NetworkLayout(INPUT_COUNT + extra_input_count, TERM_COUNT + coarse_count)


def _replace_with_hard_pulse(sequence: Sequence, flip_fraction: float) -> Sequence:
    """Return `sequence` with an immediate readout, and a hard pulse that saturates a bound pool equally."""
    samples = sequence.pulse.samples
    mean_power = np.mean(abs(samples) ** 2)
    duration_ms = sequence.pulse.duration_ms * abs(flip_fraction * samples.mean()) ** 2 / mean_power
    return sequence.replace(
        flip_deg=flip_fraction * sequence.flip_deg,
        pulse=Pulse([1], max(duration_ms, _MIN_DURATION_MS) if duration_ms else 0, 0),
        te_ms=max(duration_ms / 2, _MIN_TE_MS),
        phase_deg=0,
        sampled=None,
        spoiler_cycles_per_slice=None,
    )


def simulate_coarse_signals(
    sequence: Sequence, tissues: Tissues, domain: Domain, device: str = "cpu"
) -> Float32Array:
    """Simulate the coarse signals, with the derivatives that `domain` has.

    Args:
        sequence: The train.
        tissues: Flattened tissues.
        domain: The network's domain.
        device: The `device` of the EPG simulator.

    Returns:
        (tissues, events, flip fractions, outputs), in units of M0. It is zero at preparations.
    """
    hard_sequences = [_replace_with_hard_pulse(sequence, fraction) for fraction in _FLIP_FRACTIONS]
    state_count = _TWO_POOL_STATE_COUNT if domain.pool_parameters else _ONE_POOL_STATE_COUNT
    simulator = EPG(device=device, states=state_count, progress=False)
    outputs = simulate_stacked(simulator, hard_sequences, tissues, domain.derivative_names)
    is_pulse = SequenceEvents.from_sequence(sequence).is_pulse
    # The memory keeps EPG's layout. A block of signals fits in the cache, so it is faster to transpose.
    preparation_indices = np.flatnonzero(~is_pulse)
    by_event = np.insert(outputs, preparation_indices - np.arange(preparation_indices.size), 0, axis=-1)
    return by_event.transpose(2, 3, 1, 0)


@compile_kernel
def _add_coarse_terms(
    channels: Float32Array, coefficients: Float32Array, coarse_signals: Float32Array, decay: Float32Array
) -> None:
    """Add each coarse signal times its coefficient and `decay` to `channels` (channels, events, signals)."""
    event_count, signal_count, coarse_count, output_count = coarse_signals.shape
    channel_count = len(channels)
    for channel in range(channel_count):
        output = channel % output_count
        for event in range(event_count):
            for signal in range(signal_count):
                total = np.float32(0)
                for coarse in range(coarse_count):
                    coefficient = coefficients[event, signal, (TERM_COUNT + coarse) * channel_count + channel]
                    total += coefficient * coarse_signals[event, signal, coarse, output]
                channels[channel, event, signal] += total * decay[event, signal]


@dataclass(frozen=True)
class ResidualInputBlock(InputBlock):
    """The input block of a residual network.

    The CUDA kernel traces its methods on symbols, which have no axes of events and signals.

    Attributes:
        coarse_signals: (events, signals, flip fractions, outputs).
        pool_values: The bound fraction, the exchange rate in 1/s and the bound T1 in ms, (3, signals).
            It is empty for one pool.
    """

    coarse_signals: Float32Array
    pool_values: Float32Array

    @property
    def output_count(self) -> int:
        """The number of outputs: the signal and its derivatives."""
        return self.coarse_signals.shape[-1]

    def encode_inputs(self) -> Float32Array:
        """Return the general inputs, a preparation flag, any pool's parameters and the coarse signals."""
        shape = self.coarse_signals.shape[:-2]
        columns = [self.te_ms == 0]
        if len(self.pool_values):
            bound_fraction, exchange_per_s, bound_t1_ms = self.pool_values
            # Each is centred on a typical value, and scaled to be of order one.
            columns += [
                12 * bound_fraction - 1.5,
                2 * np.log(exchange_per_s / 25),
                2 * np.log(bound_t1_ms / 700),
            ]
        extra_inputs = np.stack(
            [np.broadcast_to(column, shape) for column in columns], -1, dtype=self.coarse_signals.dtype
        )
        # A coarse signal divided by its flip is about the magnetisation before the pulse.
        excitation = np.asarray(self.flip_rad + self.compute_echo_gain() + _MIN_EXCITATION)
        scales = 2 * OUTPUT_SCALES[: self.output_count] / np.array(_FLIP_FRACTIONS, np.float32)[:, None]
        magnetisation = self.coarse_signals.reshape(*shape, -1) * scales.ravel() / excitation[..., None]
        inputs = [super().encode_inputs(), extra_inputs, magnetisation]
        return np.concatenate(inputs, axis=-1)

    def compute_coefficient_gains(self, channel_count: int) -> Float32Array:
        """Return the factor on each coefficient: for the quadratic's terms, then for the coarse signals."""
        component_count = channel_count // self.output_count
        scales = np.tile(OUTPUT_SCALES[: self.output_count], component_count * TERM_COUNT)
        quadratic_gains = super().compute_coefficient_gains(channel_count) / scales
        coarse_signals = np.tile(self.coarse_signals, component_count).reshape(
            *quadratic_gains.shape[:-1], -1
        )
        coarse_gains = coarse_signals * np.asarray(self.compute_echo_decay())[..., None]
        return _RESIDUAL_GAIN * np.concatenate([quadratic_gains, coarse_gains], axis=-1)

    def _sum_terms(self, coefficients: Float32Array, channel_count: int) -> Float32Array:
        channels = super()._sum_terms(coefficients, channel_count)
        channels /= np.resize(OUTPUT_SCALES[: self.output_count], channel_count)[:, None, None]
        decay = np.broadcast_to(self.compute_echo_decay(), channels.shape[1:])
        _add_coarse_terms(channels, coefficients, self.coarse_signals, decay)
        return _RESIDUAL_GAIN * channels
