"""The protocol that all simulators implement: batches of sequences, and pullbacks."""

import numpy as np
import pytest
from helpers import compute_relative_error, stack_relaxation_outputs

from epgnet import EPG, Pulse, Signals, Surrogate


@pytest.mark.parametrize("simulator", [EPG(), Surrogate()], ids=repr)
def test_simulate_adds_first_axis_for_list_of_sequences(lobes, simulator):
    sequences = [
        *lobes.with_flips(np.outer([1, 0.5, 0.8], lobes.flip_deg)),
        lobes.replace(ti_ms={100: 30}, tr_ms=9),
        lobes.replace(pulse=Pulse.sinc()),
        lobes.repeated(2, wait_ms=500),
        lobes.replace(te_ms=5),
    ]
    tissues = ([[500], [900], [1400]], [40, 80, 120], 0.9)
    batch_outputs = stack_relaxation_outputs(simulator.simulate(sequences, *tissues, derivatives=True))
    assert batch_outputs.shape == (3, 7, 3, 3, 300)
    for index, sequence in enumerate(sequences):
        expected = stack_relaxation_outputs(simulator.simulate(sequence, *tissues, derivatives=True))
        assert compute_relative_error(batch_outputs[:, index], expected).max() < 1e-5
    assert simulator.simulate([lobes], 900, 80).signal.shape == (1, 300)


def test_simulate_error_names_invalid_item_of_batch(lobes):
    with pytest.raises(ValueError, match=r"sequence\[1\] gives 150 real samples"):
        EPG().simulate([lobes, lobes.replace(sampled=np.arange(300) % 2)], 900, 80)
    with pytest.raises(ValueError, match=r"sequence\[1\] = 30"):
        EPG().simulate([lobes, 30], 900, 80)
    with pytest.raises(ValueError, match=r"sequence = \[\]"):
        EPG().simulate([], 900, 80)


def test_simulate_error_names_batch_item_outside_domain(lobes):
    with pytest.raises(ValueError, match=r"flip_deg\[1, 0\] = 130"):
        Surrogate().simulate([lobes, lobes.replace(flip_deg=130)], 900, 80)
    with pytest.raises(ValueError, match="tr_ms"):
        Surrogate().simulate([lobes.replace(tr_ms=50), lobes], 900, 80)


def test_pullback_agrees_with_finite_differences(lobes):
    surrogate = Surrogate().unchecked()
    tissues = ([900, 500], [85, 65], [1, 0.8])
    sequence = lobes.replace(ti_ms={0: 20, 200: 30}, sampled=np.arange(300) % 7 != 0)

    def simulate_outputs(sequences):
        return stack_relaxation_outputs(surrogate.simulate(sequences, *tissues, derivatives=True))

    signals, pullback = surrogate.differentiate(sequence, *tissues)
    outputs = stack_relaxation_outputs(signals)
    np.testing.assert_allclose(outputs, simulate_outputs(sequence), atol=1e-6)

    weights = np.random.default_rng(0).normal(size=outputs.shape)
    steps_deg = 0.1 * np.eye(300)[[0, 2, 5, 7, 50, 199, 200, 299]]
    forward_outputs = simulate_outputs(sequence.with_flips(sequence.flip_deg + steps_deg))
    backward_outputs = simulate_outputs(sequence.with_flips(sequence.flip_deg - steps_deg))
    expected = np.einsum("osvt,ovt->s", forward_outputs - backward_outputs, weights) / 2
    assert compute_relative_error(steps_deg @ pullback(Signals(*weights)), expected) < 5e-3
