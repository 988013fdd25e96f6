import keras
import numpy as np
import pytest

from epgnet.surrogate.network import Network
from epgnet.surrogate.network.initialization import create_random_weights

pytestmark = pytest.mark.slow


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the fused operation is TensorFlow's")
@pytest.mark.parametrize("widths", [(32, 32, 30), (5, 18, 7)])
def test_fused_gradients_match_automatic_differentiation(widths):
    import tensorflow as tf

    inputs = np.random.default_rng(0).normal(size=(11, 23, 8)).astype(np.float32)

    def compute_gradients(fused):
        network = Network(create_random_weights(8, widths, 9, seed=0), fused)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(3 * network(inputs)))
        return [gradient.numpy() for gradient in tape.gradient(loss, network.trainable_weights)]

    for actual, expected in zip(compute_gradients(fused=True), compute_gradients(fused=False), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
