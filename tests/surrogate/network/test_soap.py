import keras
import numpy as np
import pytest

from epgnet.surrogate.network.soap import SOAP

pytestmark = pytest.mark.slow


def test_soap_whitens_correlated_gradients_and_skips_overflow():
    rng = np.random.default_rng(0)
    mixing_matrix = np.linalg.qr(rng.normal(size=(4, 4)))[0] * [1, 0.3, 0.1, 0.03]
    variable = keras.Variable(np.zeros((4, 16), np.float32))
    optimizer = SOAP(1.0, beta_1=0.0)

    def apply_gradient(gradient):
        previous_value = variable.numpy()
        optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [variable])
        return variable.numpy() - previous_value

    updates = np.hstack([apply_gradient(mixing_matrix @ rng.normal(size=(4, 16))) for _ in range(200)][100:])
    assert np.linalg.cond(mixing_matrix @ mixing_matrix.T) > 1000
    assert np.linalg.cond(updates @ updates.T) < 2
    assert not apply_gradient(np.full((4, 16), np.inf)).any()
