"""Tolerances on the hardest requests."""

import numpy as np
import pytest
from helpers import assert_outputs_close, compute_relative_error, stack_relaxation_outputs

from epgnet import EPG, Interpolated, Sequence, trains


def draw_tissues(rng, count):
    t1_ms = np.exp(rng.uniform(np.log(100), np.log(5000), count))
    return t1_ms, np.minimum(np.exp(rng.uniform(np.log(10), np.log(2000), count)), t1_ms)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_stretched_states_meet_the_tolerance_for_scattered_b1(seed):
    rng = np.random.default_rng(seed)
    sequence = Sequence(
        trains.lobes(rng.uniform(10, 80, 2 + seed), 3000), 8 + seed, 3, ti_ms=20, pulse="ideal"
    )
    t1_ms, t2_ms = draw_tissues(rng, 4000)
    b1 = rng.uniform(0.6, 1.4, 4000)
    is_hard = t1_ms > 3500
    expected = EPG(states=1501).simulate(sequence, t1_ms[is_hard], t2_ms[is_hard], b1[is_hard]).signal
    assert (
        compute_relative_error(EPG().simulate(sequence, t1_ms, t2_ms, b1).signal[is_hard], expected).max()
        < 1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 29])
def test_interpolated_derivatives_meet_the_tolerance_at_the_longest_t2(seed):
    rng = np.random.default_rng(seed)
    pulse_count = int(rng.choice([300, 600, 1000])) // 2
    pulse = str(rng.choice(["ideal", "ideal", "sinc", "gaussian"]))
    flips = trains.lobes(rng.uniform(10, 80, rng.integers(2, 9)), pulse_count)
    sequence = Sequence(flips, rng.uniform(7, 14), 3, ti_ms=20, pulse=pulse)
    t1_ms, t2_ms = draw_tissues(rng, 1500)
    longest = np.argsort(t2_ms)[-12:]
    actual = stack_relaxation_outputs(Interpolated(EPG()).simulate(sequence, t1_ms, t2_ms, derivatives=True))[
        :, longest
    ]
    assert_outputs_close(
        actual,
        stack_relaxation_outputs(
            EPG(1e-4).simulate(sequence, t1_ms[longest], t2_ms[longest], derivatives=True)
        ),
        1e-3,
    )
