"""The batched solver against SciPy's."""

import numpy as np
import pytest
from scipy.optimize import nnls

from epgnet.fitting.mixtures.nnls import solve_nnls


def solve_from_matrices(matrices, targets):
    return solve_nnls(matrices.mT @ matrices, np.einsum("ptk,pt->pk", matrices, targets))


@pytest.mark.parametrize("unknown_count", [1, 2, 3, 6, 16])
def test_nnls_equals_scipy_for_random_scaled_columns(unknown_count):
    rng = np.random.default_rng(unknown_count)
    scales = 10 ** rng.uniform(-4, 4, (100, 1, unknown_count))
    matrices = (rng.normal(size=(100, 20, unknown_count)) + 1) * scales
    targets = rng.normal(size=(100, 20)) + 0.5
    expected = np.array([nnls(matrix, target)[0] for matrix, target in zip(matrices, targets, strict=True)])
    actual = solve_from_matrices(matrices, targets)
    np.testing.assert_allclose(actual * scales[:, 0], expected * scales[:, 0], atol=1e-8)


def test_nnls_reaches_scipys_residual_for_nearly_parallel_exponentials():
    rng = np.random.default_rng(0)
    matrix = np.exp(-10 * np.arange(1, 33)[:, None] / np.geomspace(10, 2000, 16))
    targets = rng.random((100, 16)) @ matrix.T + rng.normal(0, 0.01, (100, 32))
    weights = solve_from_matrices(np.broadcast_to(matrix, (100, 32, 16)), targets)
    assert weights.min() >= 0
    expected = [nnls(matrix, target)[1] for target in targets]
    np.testing.assert_allclose(np.linalg.norm(weights @ matrix.T - targets, axis=1), expected, rtol=1e-3)


def test_nnls_handles_zero_and_duplicate_columns():
    matrices = np.array([[[1.0, 0, 1], [2, 0, 2]]] * 2)
    weights = solve_from_matrices(matrices, np.array([[3.0, 6], [0, 0]]))
    np.testing.assert_allclose(weights.sum(axis=1), [3, 0])
    assert not weights[:, 1].any()
