import numpy as np
import pytest

from epgnet import EPG, Sequence, optimize_flips
from epgnet.design.objective import Objective, count_passes, validate_weights
from epgnet.epg.adjoint import Adjoint
from epgnet.tissues import Tissues


@pytest.mark.slow
def test_objective_keeps_signs_and_passes_in_train_and_gradient():
    flip_deg = np.linspace(10, 50, 20) * (-1) ** np.arange(20)
    start = Sequence(flip_deg, 8, 4, 20, pulse="ideal", spoiling="none").repeated(3, 300)
    tissue = Tissues.from_arguments([900], 80, b0_hz=10).broadcast()
    unknown = ("t1_ms", "t2_ms", "b0_hz")
    designed = optimize_flips(
        start, EPG(), **tissue, unknown=unknown, min_flip_deg=1, knots=4, generations=4
    ).sequence
    assert designed == start.replace(flip_deg=np.tile(abs(designed.flip_deg[:20]) * np.sign(flip_deg), 3))
    assert designed != start

    objective = Objective.from_start(start, EPG(), tissue, unknown, validate_weights(None, 1, unknown))
    train = objective.start_train
    step_deg = np.random.default_rng(0).normal(0, 0.1, 20)
    _, gradient = objective.compute_cost_and_gradient(Adjoint.from_sequence(start, tissue), train)
    backward_cost, forward_cost = objective.compute_costs(np.array([train - step_deg, train + step_deg]))
    assert gradient @ step_deg == pytest.approx((forward_cost - backward_cost) / 2, rel=0.02)


def test_count_passes_ignores_dummy_pulses(fisp_sequence):
    is_sampled = np.arange(150) >= 75
    assert count_passes(fisp_sequence) == 1
    assert count_passes(fisp_sequence.replace(sampled=is_sampled)) == 1
    assert count_passes(fisp_sequence.replace(flip_deg=20, sampled=is_sampled)) == 1
    assert count_passes(fisp_sequence.replace(flip_deg=20, ti_ms=None, sampled=is_sampled)) == 1
    assert count_passes(fisp_sequence.repeated(4)) == 4
