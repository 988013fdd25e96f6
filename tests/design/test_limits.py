import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from epgnet.design.limits import FlipLimits


@given(st.floats(0, 20), st.floats(1, 60), st.floats(1, 50), st.floats(0.01, 30), st.integers(0, 99))
def test_make_feasible_returns_feasible_train_and_is_idempotent(
    min_deg, range_deg, rms_margin_deg, max_step_deg, seed
):
    limits = FlipLimits(min_deg, min_deg + range_deg, min_deg + rms_margin_deg, max_step_deg)
    train = limits.make_feasible(np.random.default_rng(seed).uniform(-10, 100, 40))
    assert limits.is_feasible(train)
    np.testing.assert_allclose(limits.make_feasible(train), train, atol=1e-6)
