"""The network's inputs, and how its coefficients become signals. Stored weights depend on every number here.

The network takes one step for each *event*: a pulse, or the preparations before one. The *gap* is the time
since the last event. A preparation has no readout, which a TE of zero marks.

A pulse of flip a leaves the transverse magnetisation F cos^2(a/2) + F* sin^2(a/2) + Z sin(a). That is nearly
a quadratic in a, so the network gives a coefficient q for each of three *terms*, and each *channel* (the
signal, or one of its derivatives) is

    (q0 x echo gain + q1 x 0.4 a + q2 x 0.2 a^2) x exp(-TE / T2)

The GRUs thus track magnetisation rather than its product with the flip, which keeps small flips accurate.
The fixed factors make each q about one. The decay from the pulse to the echo is exact, and needs no learning.

The CUDA kernel traces the methods of `InputBlock` on symbols, so both devices share these formulas.
"""

from dataclasses import dataclass

import numpy as np

from epgnet._compiler.jit import compile_kernel
from epgnet._utils.types import Array, Float32Array

INPUT_COUNT = 8
TERM_COUNT = 3
#: The outputs are the signal, its derivative for ln T1, and its derivative for ln T2.
BASIC_OUTPUT_COUNT = 3
T2_DERIVATIVE_INDEX = 2

#: The indices of the inputs that depend on the flip.
_FLIP_INPUT = 4
_LOG_FLIP_INPUT = 5
_FLIP_CHANGE_INPUT = 7
#: The spread of the flip angles, by which their input is divided.
_FLIP_SCALE_RAD = 0.55
#: Keeps the logarithm of a zero flip finite.
_LOG_FLIP_OFFSET_RAD = 0.04
#: The echo gain grows as the square of the largest flip so far, up to `_MAX_ECHO_GAIN` at this flip.
_SATURATION_FLIP_RAD = 0.25
#: The factors on the three terms, which make each coefficient about one.
_MAX_ECHO_GAIN = 0.1
_LINEAR_GAIN = 0.4
_QUADRATIC_GAIN = 0.2


@compile_kernel
def _sum_quadratic_terms(
    channels: Float32Array,
    coefficients: Float32Array,
    constant_gain: Float32Array,
    linear_gain: Float32Array,
    quadratic_gain: Float32Array,
) -> None:
    """Fill `channels` (channels, events, signals) with the sum of each coefficient times its gain."""
    channel_count, event_count, signal_count = channels.shape
    for event in range(event_count):
        for channel in range(channel_count):
            for signal in range(signal_count):
                channels[channel, event, signal] = (
                    coefficients[event, signal, channel] * constant_gain[event, signal]
                    + coefficients[event, signal, channel_count + channel] * linear_gain[event, signal]
                    + coefficients[event, signal, 2 * channel_count + channel] * quadratic_gain[event, signal]
                )


@dataclass(frozen=True)
class InputBlock:
    """The events and tissues of several signals. Every array broadcasts to (events, signals).

    Attributes:
        flip_rad: The flip angle times B1.
        gap_ms: The time since the previous event.
        inversion_efficiency: The efficiency of an inversion, and zero for a pulse.
        te_ms: The echo time of a pulse, and zero for a preparation.
        t1_ms: The tissues' T1.
        t2_ms: Their T2.
    """

    flip_rad: Float32Array
    gap_ms: Float32Array
    inversion_efficiency: Float32Array
    te_ms: Float32Array
    t1_ms: Float32Array
    t2_ms: Float32Array

    @property
    def output_count(self) -> int:
        """The number of outputs: the signal and its derivatives."""
        return BASIC_OUTPUT_COUNT

    def encode_inputs(self) -> Float32Array:
        """Return the network's inputs (events, signals, `INPUT_COUNT`), each of order one."""
        # Each has a typical value subtracted, and is divided by its spread. The flip comes in three forms.
        columns = np.broadcast_arrays(
            (np.log(self.t1_ms) - 6.56) / 1.1,
            (np.log(self.t2_ms) - 4.95) / 1.5,
            (np.log(self.gap_ms) - 2.5) / 0.8,
            2 * self.inversion_efficiency,
            (self.flip_rad - 0.7) / _FLIP_SCALE_RAD,
            np.log(self.flip_rad + _LOG_FLIP_OFFSET_RAD) + 0.7,  # resolves small flips
            3 - 3 * np.exp(-self.gap_ms / self.t1_ms),  # the regrowth of Mz in the gap
            2 * np.diff(self.flip_rad, axis=0, prepend=np.float32(0)),  # a change starts an oscillation
        )
        return np.stack(columns, axis=-1)

    def decode_channels(self, coefficients: Float32Array, channel_count: int) -> Float32Array:
        """Compute the signal and its derivatives from the network's coefficients.

        Args:
            coefficients: (events, signals, terms x channels), followed by any padding.
            channel_count: The number of outputs, doubled if they are complex.

        Returns:
            (channels, events, signals): the signal and its derivatives, then any imaginary parts of those.
        """
        channels = self._sum_terms(coefficients, channel_count)
        channels[T2_DERIVATIVE_INDEX :: self.output_count] += self.compute_decay_derivative(channels)
        return channels

    def _sum_terms(self, coefficients: Float32Array, channel_count: int) -> Float32Array:
        channels = np.empty((channel_count, *coefficients.shape[:2]), np.float32)
        _sum_quadratic_terms(channels, coefficients, *self.compute_term_gains())
        return channels

    def compute_term_gains(self) -> list[Float32Array]:
        """Return the factor (events, signals) on each term. It is zero where nothing is read out."""
        decay = self.compute_echo_decay()
        return [
            self.compute_echo_gain() * decay,
            _LINEAR_GAIN * self.flip_rad * decay,
            _QUADRATIC_GAIN * self.flip_rad**2 * decay,
        ]

    def compute_coefficient_gains(self, channel_count: int) -> Float32Array:
        """Return the factor on each coefficient, (events, signals, terms x `channel_count`)."""
        return np.repeat(np.stack(self.compute_term_gains(), axis=-1), channel_count, axis=-1)

    def compute_echo_gain(self) -> Float32Array:
        """Return the size of the echoes of earlier pulses, which vanish while all flips have been small."""
        peak_flip_rad = np.maximum.accumulate(self.flip_rad, axis=0)
        return _MAX_ECHO_GAIN * np.minimum(peak_flip_rad / _SATURATION_FLIP_RAD, 1) ** 2

    def compute_echo_decay(self) -> Float32Array:
        """Return the decay from each pulse to its echo, and zero where there is no pulse."""
        return np.exp(-self.te_ms / self.t2_ms) * (self.te_ms > 0)

    def compute_decay_derivative(self, channels: Array) -> Array:
        """Return what the decay to the echo adds to the ln T2 derivative.

        By the product rule it is the signal times TE / T2, the derivative of -TE / T2 with respect to ln T2.

        Args:
            channels: (channels, events, signals).

        Returns:
            (1 or 2, events, signals): the real part and any imaginary part.
        """
        return self.te_ms / self.t2_ms * channels[:: self.output_count]

    def compute_flip_gradient(self, d_inputs: Float32Array, d_gains: list[Float32Array]) -> Float32Array:
        """Backpropagate to `flip_rad`.

        Args:
            d_inputs: The gradient for the result of `encode_inputs`.
            d_gains: The gradient for the result of `compute_term_gains`.

        Returns:
            The gradient for `flip_rad`, (events, signals).
        """
        d_flip = d_inputs[..., _FLIP_INPUT] / _FLIP_SCALE_RAD
        d_flip += d_inputs[..., _LOG_FLIP_INPUT] / (self.flip_rad + _LOG_FLIP_OFFSET_RAD)
        d_flip -= 2 * np.diff(d_inputs[..., _FLIP_CHANGE_INPUT], axis=0, append=np.float32(0))
        decay = self.compute_echo_decay()
        d_echo, d_linear, d_quadratic = (d_gain * decay for d_gain in d_gains)
        d_flip += _LINEAR_GAIN * d_linear + 2 * _QUADRATIC_GAIN * self.flip_rad * d_quadratic

        # The echo gain's gradient goes to the pulse with the largest flip so far.
        peak_flip_rad = np.maximum.accumulate(self.flip_rad, axis=0)
        event_indices, signal_indices = np.indices(self.flip_rad.shape)
        peak_indices = np.maximum.accumulate(event_indices * (self.flip_rad == peak_flip_rad), axis=0)
        is_unsaturated = peak_flip_rad < _SATURATION_FLIP_RAD
        d_peak = 2 * _MAX_ECHO_GAIN / _SATURATION_FLIP_RAD**2 * peak_flip_rad * d_echo * is_unsaturated
        np.add.at(d_flip, (peak_indices, signal_indices), d_peak)
        return d_flip


def convert_channels_to_outputs(channels: Float32Array, out: Array) -> Array:
    """Combine channels into the outputs that `out` stores.

    Args:
        channels: (channels, events, signals).
        out: A real or complex array (..., outputs, tissues, samples). Only its dtype and shape are read.

    Returns:
        (outputs, events, signals), complex if `out` is.
    """
    outputs: Array = channels
    if np.iscomplexobj(out):
        real, imaginary = np.split(channels, 2)
        outputs = real + 1j * imaginary
    return outputs[: out.shape[-3]]
