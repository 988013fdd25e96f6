"""The forward pass of the shipped network: three gated recurrent units (GRUs) and a linear layer.

The network takes one step for each event: a pulse or an inversion. Arrays are (events, tissues, ...).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epgnet._utils import validation
from epgnet.parameters import RELAXATION_PARAMETERS
from epgnet.reference.epg import RealArray
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Signals
from epgnet.surrogate.simulator import Surrogate
from epgnet.tissues import Tissues

type Weights = NDArray[np.float32]

#: The time before the first event. Magnetisation is at rest then, so training used this fixed value.
FIRST_GAP_MS = 10.0


class Events(NamedTuple):
    """A sequence as the network reads it. Each array is (events, 1).

    Attributes:
        flip: The flip angle in radians, and 0 for an inversion.
        gap_ms: The time since the previous event.
        efficiency: The efficiency of an inversion, and 0 for a pulse.
        te_ms: The echo time of a sampled pulse, and 0 for any other event.
    """

    flip: RealArray
    gap_ms: RealArray
    efficiency: RealArray
    te_ms: RealArray


def predict_signals(
    sequence: Sequence, t1_ms: ArrayLike, t2_ms: ArrayLike, b1: ArrayLike = 1, *, size: str = "paper"
) -> Signals:
    """Predict signals and their derivatives, as `Surrogate(size).unchecked()` does with a general network.

    Args:
        sequence: A gradient-spoiled train of Gaussian or sinc pulses, with ideal inversions.
        t1_ms: The tissues' T1. It broadcasts with `t2_ms` and `b1`.
        t2_ms: Their T2.
        b1: The factor on every flip angle.
        size: The network, `"paper"` or `"large"`.

    Returns:
        The signal in units of M0, and its derivatives for ln T1 and ln T2. Each is (..., samples).

    Raises:
        ValueError: If the request is outside the domain on which the network was trained.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    tissues = Tissues.from_arguments(t1_ms, t2_ms, b1).broadcast()
    model = Surrogate(size, "cpu").model(sequence.pulse)
    model.domain.check_tissues(tissues, RELAXATION_PARAMETERS)
    model.domain.check_timing(sequence)
    model.domain.check_flips([sequence], tissues)

    events = list_events(sequence)
    flip = events.flip * tissues.b1.ravel()
    activations = encode_inputs(events, flip, tissues.t1_ms.ravel(), tissues.t2_ms.ravel())
    for first in (0, 3, 6):
        input_weights, state_weights, biases = model.weights[first : first + 3]
        activations = run_gru(activations, input_weights, state_weights, biases)
    dense_weights, dense_bias = model.weights[9:]
    outputs = decode_outputs(activations @ dense_weights + dense_bias, events, flip, tissues.t2_ms.ravel())

    is_sampled = events.te_ms[:, 0] > 0
    samples = outputs[is_sampled].T.reshape(3, *tissues.shape, sequence.n_samples)
    return Signals.of(samples, RELAXATION_PARAMETERS, tissues)


def run_gru(
    inputs: RealArray,
    input_weights: Weights,
    state_weights: Weights,
    biases: Weights,
    initial_state: float = 0.0,
) -> RealArray:
    """Return the state (events, tissues, units) of one GRU after each of its `inputs` (events, tissues, n).

    The weights are in Keras's layout, with columns for the update gate, the reset gate and the candidate.
    """
    state = np.full((inputs.shape[1], len(state_weights)), initial_state)
    states = []
    for step_inputs in inputs:
        from_input = np.split(step_inputs @ input_weights + biases[0], 3, axis=-1)
        from_state = np.split(state @ state_weights + biases[1], 3, axis=-1)
        update = compute_sigmoid(from_input[0] + from_state[0])
        reset = compute_sigmoid(from_input[1] + from_state[1])
        candidate = np.tanh(from_input[2] + reset * from_state[2])
        state = update * state + (1 - update) * candidate
        states.append(state)
    return np.array(states)


def compute_sigmoid(x: RealArray) -> RealArray:
    """Return 1 / (1 + exp(-x)), in a form that cannot overflow."""
    return (1 + np.tanh(x / 2)) / 2


def list_events(sequence: Sequence) -> Events:
    """Return the pulses and inversions of `sequence`, in the order played."""
    rows = []
    gap_ms = FIRST_GAP_MS
    for n in range(len(sequence)):
        if n in sequence.ti_ms:
            rows.append((0.0, gap_ms, sequence.inversion_efficiency, 0.0))
            gap_ms = sequence.ti_ms[n]
        rows.append((np.radians(sequence.flip_deg[n]), gap_ms, 0.0, sequence.te_ms[n] * sequence.sampled[n]))
        gap_ms = sequence.tr_ms[n]
    return Events(*np.array(rows).T[..., None])


def encode_inputs(events: Events, flip: RealArray, t1_ms: RealArray, t2_ms: RealArray) -> RealArray:
    """Return the network's inputs (events, tissues, 8), each shifted and scaled to be of order one.

    The weights were trained with exactly these numbers. `flip` (events, tissues) includes B1.
    """
    columns = [
        (np.log(t1_ms) - 6.56) / 1.1,
        (np.log(t2_ms) - 4.95) / 1.5,
        (np.log(events.gap_ms) - 2.5) / 0.8,
        2 * events.efficiency,
        (flip - 0.7) / 0.55,
        np.log(flip + 0.04) + 0.7,  # resolves small flips
        3 * (1 - np.exp(-events.gap_ms / t1_ms)),  # the regrowth of Mz since the previous event
        2 * np.diff(flip, axis=0, prepend=0),  # a change of flip starts an oscillation
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def decode_outputs(outputs: RealArray, events: Events, flip: RealArray, t2_ms: RealArray) -> RealArray:
    """Turn `outputs` (events, tissues, 9) into the signal and its two derivatives (events, tissues, 3).

    For each of the three, the network gives the coefficients of a quadratic in the flip angle. The decay from
    the pulse to the echo is known exactly, so it is applied here and not learned.
    """
    constant, linear, quadratic = np.split(outputs, 3, axis=-1)
    # The constant term holds the echoes of earlier pulses, which vanish while all flips have been small.
    largest_flip = np.maximum.accumulate(flip, axis=0)[..., None]
    echo_gain = 0.1 * np.minimum(largest_flip / 0.25, 1) ** 2
    angle = flip[..., None]
    at_pulse = echo_gain * constant + 0.4 * angle * linear + 0.2 * angle**2 * quadratic
    at_echo = at_pulse * np.exp(-events.te_ms / t2_ms)[..., None]
    # By the product rule, the decay adds the signal times TE / T2 to the derivative for ln T2.
    at_echo[..., 2] += at_echo[..., 0] * events.te_ms / t2_ms
    return at_echo
