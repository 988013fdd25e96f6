import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from epgnet import Pulse
from epgnet.surrogate.data.examples import FAMILIES, draw_example


@settings(max_examples=200)
@given(
    family=st.sampled_from(FAMILIES),
    pulse_count=st.integers(1, 1500),
    duration_ms=st.sampled_from([0, 2, 6, 15]),
    seed=st.integers(0, 10**6),
)
def test_draw_example_returns_a_valid_sequence_and_tissue(family, pulse_count, duration_ms, seed):
    pulse = Pulse([1], duration_ms, 2)
    sequence, t1_ms, t2_ms = draw_example(np.random.default_rng(seed), family, pulse_count, pulse)
    assert len(sequence) == pulse_count
    assert 0 <= sequence.flip_deg.min() <= sequence.flip_deg.max() <= 120 + 1e-9
    assert 100 <= t1_ms <= 5000
    assert 10 <= t2_ms <= 2000
