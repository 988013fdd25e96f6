import numpy as np

from epgnet.surrogate.error_metrics import MIN_ERROR_RATIO, compute_tissue_errors


def test_tissue_errors_match_closed_forms_for_orthogonal_outputs():
    # The signal has norm 1 and the derivative 0.1, so each bound is the reciprocal of a norm.
    reference = np.repeat(np.diag([1, 0.1])[:, None], 4, axis=1)
    predicted = reference * np.array([[1, 1.01, 1, 1], [1, 1, 1.25, -1]])[..., None]
    exact, scaled_signal, scaled_derivative, negated_derivative = compute_tissue_errors(predicted, reference)

    np.testing.assert_allclose(list(exact.by_quantity.values()), 0, atol=1e-9)
    assert exact.nearby_ratio == MIN_ERROR_RATIO
    np.testing.assert_allclose(list(scaled_signal.by_quantity.values()), [0.01, 0, 1 / 101], atol=1e-9)
    np.testing.assert_allclose(scaled_signal.max_ratio, 0.5)
    np.testing.assert_allclose(list(scaled_derivative.by_quantity.values()), [0, 0.125, 0.2], atol=1e-9)
    np.testing.assert_allclose(scaled_derivative.max_ratio, 2)
    np.testing.assert_allclose(list(negated_derivative.by_quantity.values()), [0, 1, 0], atol=1e-9)
