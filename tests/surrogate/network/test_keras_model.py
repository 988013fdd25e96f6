import keras
import numpy as np
import pytest

from epgnet import Pulse, Surrogate
from epgnet.surrogate.kernels.runner import NetworkRunner, pad_weights
from epgnet.surrogate.network import Network

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", ["paper", "large"])
def test_network_matches_the_cpu_kernels(size):
    weights = Surrogate(size).model(Pulse.sinc()).weights
    inputs = np.random.default_rng(0).normal(0, 0.3, (50, 5, 8)).astype(np.float32)
    padded_weights = pad_weights(weights)
    runner = NetworkRunner(padded_weights, max_event_count=30, max_signal_count=5)
    first_part = runner.run_forward(padded_weights, inputs[:30]).copy()
    second_part = runner.run_forward(padded_weights, inputs[30:], resume=True)
    expected = keras.ops.convert_to_numpy(Network(weights)(inputs.swapaxes(0, 1))).swapaxes(0, 1)
    np.testing.assert_allclose(np.concatenate([first_part, second_part])[..., :9], expected, atol=2e-4)


def test_network_of_paper_size_has_three_grus_and_at_most_the_papers_parameter_count():
    network = Network(Surrogate().model(Pulse.gaussian()).weights)
    assert [type(layer).__name__ for layer in network.stack.layers] == ["GRU", "GRU", "GRU", "Dense"]
    assert network.count_params() <= 16_643
