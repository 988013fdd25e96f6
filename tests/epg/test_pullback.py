"""The adjoint's gradients for flip angles and TRs, and its search for a resolution."""

import numpy as np
import pytest
from helpers import compute_relative_error
from isochromats import draw_random_case, simulate_isochromats

from epgnet import EPG, Preparation, Sequence, Signals, trains
from epgnet.epg.pullback import AdjointSolver
from epgnet.tissues import Tissues

pytestmark = pytest.mark.slow

RANDOM_TRAIN = Sequence(np.random.default_rng(0).uniform(5, 70, 300), 10, 3, ti_ms=20, pulse="gaussian")


def shift_field(sequence, name, step):
    changes = {name: getattr(sequence, name) + step}
    if name == "tr_ms" and sequence.excitation:
        changes["te_ms"] = changes["tr_ms"] / 2
    return sequence.replace(**changes)


def assert_gradients_match_isochromats(sequence, tissue, position_count):
    """Compare the gradients of a random linear cost with central differences along random directions."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(sequence.n_samples, 2)) @ [1, 1j]
    gradients = AdjointSolver().compute_gradients(
        sequence, Tissues.from_arguments(**tissue), Signals(weights), has_timing=True
    )
    for name, gradient in gradients.items():
        steps = 1e-4 * rng.normal(size=(min(2, gradient.size), gradient.size))
        expected = []
        for step in steps:
            up, down = (
                simulate_isochromats(
                    shift_field(sequence, name, sign * step), position_count=position_count, **tissue
                )
                for sign in (1, -1)
            )
            expected.append(np.vdot(weights, up - down).real / 2)
        assert compute_relative_error(steps @ gradient, expected) < 0.005, name


# The seeds give: a bound pool with diffusion; a spoiler along the slice; balanced SSFP; complex spin echoes.
@pytest.mark.parametrize("seed", [0, 1, 7, 19])
def test_gradients_match_isochromats_with_preparations(seed):
    sequence, tissue = draw_random_case(seed)
    assert_gradients_match_isochromats(sequence, tissue, 200 if sequence.spoiler_cycles_per_slice else 60)


def test_spacing_gradient_includes_diffusion_and_recovery_between_shots():
    sequence = Sequence.spin_echo(
        [130, 90, 110, 70],
        12,
        pulse="ideal",
        preparations={0: Preparation.t2(20, 10)},
        sampled=[True, False, True, True],
        spoiler_cycles_per_mm=30,
        shot_tr_ms=150,
    )
    tissue = {"t1_ms": 200, "t2_ms": 150, "diffusion_um2_ms": 2}
    weights = np.array([1, 0.5, 2])
    gradients = AdjointSolver().compute_gradients(
        sequence, Tissues.from_arguments(**tissue), Signals(weights), has_timing=True
    )
    up, down = (EPG().simulate(shift_field(sequence, "tr_ms", step), **tissue).signal for step in (0.1, -0.1))
    assert gradients["tr_ms"] == pytest.approx(weights @ (up - down) / 0.2, rel=0.002)


@pytest.mark.parametrize("t2_ms", [40, 300, 2000])
def test_searched_resolution_is_within_one_percent_for_long_t2(t2_ms):
    tissues = Tissues.from_arguments(4000, t2_ms)
    gradient = Signals(np.random.default_rng(1).normal(size=300))
    actual = AdjointSolver().compute_gradients(RANDOM_TRAIN, tissues, gradient, has_timing=True)
    converged_solver = AdjointSolver(state_count=151, point_count=512)
    expected = converged_solver.compute_gradients(RANDOM_TRAIN, tissues, gradient, has_timing=True)
    for name, values in expected.items():
        assert compute_relative_error(actual[name], values) < 0.01


@pytest.mark.parametrize("pulse", ["ideal", "gaussian"])
def test_pullback_of_many_tissues_is_the_sum_of_their_pullbacks(pulse):
    sequence = Sequence(trains.lobes([35, 60], 40), 12, 3, ti_ms=20, pulse=pulse)
    simulator = EPG(states=21, slice_points=8)
    t2_ms = np.linspace(70, 90, 19)  # one group, which leaves the last register partly empty
    weights = np.random.default_rng(2).normal(size=(19, 40))
    weights[3] = 0
    _, pullback = simulator.differentiate(sequence, 1000, t2_ms, derivatives=False)
    expected = sum(
        simulator.differentiate(sequence, 1000, value, derivatives=False)[1](row)
        for value, row in zip(t2_ms, weights, strict=True)
    )
    assert compute_relative_error(pullback(weights), expected) < 1e-4


def test_differentiate_returns_the_signals_of_simulate():
    signals, pullback = EPG().differentiate(RANDOM_TRAIN, [900, 1400], 80)
    expected = EPG().simulate(RANDOM_TRAIN, [900, 1400], 80, derivatives=True)
    np.testing.assert_array_equal(signals.d_log_t2, expected.d_log_t2)
    np.testing.assert_array_equal(pullback(np.zeros((2, 300))), np.zeros(300))


def test_differentiate_rejects_a_batch_of_sequences():
    with pytest.raises(ValueError, match=r"(?s)sequence = \[.* is not a Sequence"):
        EPG().differentiate([RANDOM_TRAIN, RANDOM_TRAIN], 900, 80)


def test_pullback_rejects_a_tape_that_exceeds_memory():
    sequence = Sequence(np.full(50_000, 30), 10, 3, pulse="ideal")
    with pytest.raises(ValueError, match=r"t2_ms = 1e\+06 and 50,000 pulses need a gradient tape"):
        AdjointSolver().compute_gradients(
            sequence, Tissues.from_arguments(1e6, 1e6), Signals(np.ones(50_000))
        )
