import numpy as np
import pytest
from helpers import stack_relaxation_outputs

from epgnet import EPG, Pulse
from epgnet._utils.fisher import compute_variance_gradient, compute_variances


@pytest.fixture(params=[0, 5], ids=["real", "complex"])
def outputs(request, lobes):
    """The signals of two tissues and their derivatives, in double precision."""
    sequence = lobes.replace(phase_deg=request.param * np.cumsum(np.arange(300)), pulse=Pulse.ideal())
    outputs = stack_relaxation_outputs(EPG().simulate(sequence, [900, 500], [85, 65], derivatives=True))
    return outputs.astype(np.result_type(outputs, float))


def test_variance_gradient_matches_finite_differences(outputs):
    rng = np.random.default_rng(0)
    weights = rng.random((2, 3))
    step = 1e-6 * rng.permuted(outputs, axis=-1)
    forward_cost = np.sum(weights * compute_variances(outputs + step))
    backward_cost = np.sum(weights * compute_variances(outputs - step))
    actual = np.vdot(compute_variance_gradient(outputs, weights), step).real
    assert actual == pytest.approx((forward_cost - backward_cost) / 2, rel=1e-5)


def test_regularized_variances_match_exact_ones(outputs):
    np.testing.assert_allclose(
        compute_variances(outputs, regularize=True), compute_variances(outputs), rtol=1e-8
    )


def test_regularized_variances_are_finite_for_unidentifiable_parameters(outputs):
    outputs[2] = outputs[0]  # the second unknown scales the signal, as PD does
    assert np.isposinf(compute_variances(outputs)[:, 1:]).all()
    variances = compute_variances(outputs, regularize=True)
    assert np.isfinite(variances).all()
    assert (variances[:, 1:] > 1e6 * variances[:, :1]).all()
