from unittest.mock import Mock

import numpy as np
import pytest
from helpers import REFERENCE_NAMES, compute_relative_error, load_reference, stack_relaxation_outputs

from epgnet import EPG, Pulse, Sequence, Surrogate, datasets, trains
from epgnet.surrogate import data, simulator
from epgnet.surrogate.training.evaluation import SquaredErrors

SIZES = ["paper", "large"]
PULSES = [Pulse.gaussian(), Pulse.sinc()]


def compute_nrmse(size, sequence, *tissues):
    actual = Surrogate(size).simulate(sequence, *tissues).signal
    expected = EPG().simulate(sequence, *tissues).signal
    return compute_relative_error(actual, expected, axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("pulse", PULSES, ids=repr)
@pytest.mark.parametrize("size", SIZES)
def test_general_model_is_more_accurate_than_the_paper_on_new_examples(pulse, size):
    model = Surrogate(size).model(pulse)
    test_set = data.generate(pulse, 150, "test", "paper", seed=2027)
    errors = SquaredErrors.from_dataset(model, test_set).compute_summary()
    assert errors["signal"]["nrmse"] < 0.77
    assert errors["derivatives"]["nrmse"] < 1.39
    assert model.training["command"].splitlines()[-1].startswith(f"epgnet.train({pulse!r}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in REFERENCE_NAMES if name not in ("lobes_ideal", "rf_spoiled_sinc")]
)
@pytest.mark.parametrize("size", SIZES)
def test_simulate_matches_brute_force_references(name, size):
    sequence, tissues, expected = load_reference(name)
    actual = stack_relaxation_outputs(Surrogate(size).simulate(sequence, *tissues, derivatives=True))
    assert compute_relative_error(actual[0], expected[0], axis=None) < 0.01
    assert compute_relative_error(actual[1:], expected[1:], axis=None) < 0.04


@pytest.mark.parametrize("name", datasets.SCHEDULES)
@pytest.mark.parametrize("size", SIZES)
def test_simulate_matches_epg_on_published_schedules_in_brain_tissue(name, size):
    assert compute_nrmse(size, datasets.schedule(name), [500, 850, 1400, 1900], [50, 60, 90, 130]) < 0.003


@pytest.mark.slow
@pytest.mark.parametrize("pulse_count", [3000, 20_000])
@pytest.mark.parametrize("size", SIZES)
def test_simulate_matches_epg_on_long_trains(pulse_count, size):
    sequence = Sequence(trains.random_train("spline11", pulse_count, 90, seed=5), 9, 4, 20, pulse="gaussian")
    assert compute_nrmse(size, sequence, [300, 900, 4000], [20, 80, 500]) < 0.01


def test_simulate_is_independent_of_batch_phase_and_sampling_mask(lobes):
    t1_ms = np.geomspace(100, 5000, 37)
    batch = Surrogate().unchecked().simulate(lobes, t1_ms, 2000, [[0.8], [1.1]], derivatives=True)
    assert batch.d_log_t2.shape == (2, 37, 300)
    masked = lobes.replace(phase_deg=180 * np.arange(300), sampled=np.arange(300) % 2 == 0)
    single = Surrogate().unchecked().simulate(masked, t1_ms[35], 2000, 1.1, derivatives=True)
    np.testing.assert_allclose(
        stack_relaxation_outputs(single), stack_relaxation_outputs(batch)[:, 1, 35, ::2], atol=1e-5
    )
    assert Surrogate().simulate(lobes, [], 80).signal.shape == (0, 300)


def test_simulate_returns_zeros_for_zero_b1(lobes):
    assert not stack_relaxation_outputs(Surrogate().simulate(lobes, 900, 80, b1=0, derivatives=True)).any()


def test_simulate_returns_only_the_requested_derivatives(lobes):
    both = Surrogate().simulate(lobes, 900, 80, derivatives=True)
    t2_only = Surrogate().simulate(lobes, 900, 80, derivatives="t2_ms")
    assert t2_only.d_log_t1 is None
    np.testing.assert_array_equal([t2_only.signal, t2_only.d_log_t2], stack_relaxation_outputs(both)[::2])


def test_differentiate_builds_one_request_and_returns_the_signals_of_simulate(lobes, monkeypatch):
    expected = Surrogate().simulate(lobes, [900, 1200], 80, derivatives=True)
    build_request = Mock(wraps=simulator.build_request)
    monkeypatch.setattr(simulator, "build_request", build_request)
    actual, _ = Surrogate().differentiate(lobes, [900, 1200], 80)
    assert build_request.call_count == 1
    np.testing.assert_array_equal(stack_relaxation_outputs(actual), stack_relaxation_outputs(expected))
