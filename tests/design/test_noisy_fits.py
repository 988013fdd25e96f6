import numpy as np
import pytest
from bound_arrays import stack_bounds

from epgnet import EPG, Pulse, Surrogate, crlb, monte_carlo


def assert_monte_carlo_matches_crlb(*arguments, rtol, **keywords):
    actual = stack_bounds(monte_carlo(*arguments, **keywords))
    np.testing.assert_allclose(actual, stack_bounds(crlb(*arguments, **keywords)), rtol=rtol)


@pytest.mark.parametrize("phase_increment_deg", [0, 3])
def test_monte_carlo_matches_crlb_for_real_and_complex_signals(lobes, phase_increment_deg):
    sequence = lobes.replace(phase_deg=phase_increment_deg * np.cumsum(np.arange(300)), pulse=Pulse.ideal())
    assert_monte_carlo_matches_crlb(sequence, EPG(), [900, 500], [85, 65], 0.002, [1, 0.9], rtol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sequence_fixture", "keywords"),
    [
        ("fisp_sequence", {"t1_ms": [1000, 5000, 100, 40, 300], "t2_ms": [1000, 2000, 10, 20, 600]}),
        ("fisp_sequence", {"t1_ms": 900, "t2_ms": 80, "b1": 0.9, "unknown": ["t1_ms", "t2_ms", "b1"]}),
        (
            "balanced_sequence",
            {"t1_ms": 900, "t2_ms": 80, "b0_hz": 12, "unknown": ["t1_ms", "t2_ms", "b0_hz"]},
        ),
        ("spin_echo_sequence", {"t1_ms": 900, "t2_ms": 80, "unknown": "t2_ms"}),
    ],
)
def test_monte_carlo_matches_crlb_for_any_tissue_and_unknowns(request, sequence_fixture, keywords):
    sequence = request.getfixturevalue(sequence_fixture)
    assert_monte_carlo_matches_crlb(sequence, EPG(), **keywords, noise=5e-4, rtol=0.07)


def test_monte_carlo_is_not_truncated_by_network_domain(lobes):
    actual = monte_carlo(lobes, Surrogate(), 900, 10, 1e-3)
    expected = crlb(lobes, EPG(), 900, 10, 1e-3)
    np.testing.assert_allclose(stack_bounds(actual), stack_bounds(expected), rtol=0.07)
