import runpy
from pathlib import Path

import numpy as np
import pytest

from epgnet import EPG, Pulse, Sequence, Surrogate, trains
from epgnet.simulator import simulate_stacked
from epgnet.surrogate import measurement, probes
from epgnet.surrogate.error_metrics import compute_tissue_errors
from epgnet.tissues import Tissues

DERIVATIVE_NAMES = ("t1_ms", "t2_ms")


@pytest.mark.slow
@pytest.mark.parametrize(("index", "kind"), [(133, None), (804, "prepared")])
def test_measurement_finds_every_excess_on_trains_where_a_coarse_epg_misses_one(index, kind):
    hard = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "evaluations" / "hard_requests.py")
    rng = np.random.default_rng([2027, index])
    sequence = hard["draw_sequence"](rng, Pulse.named(["gaussian", "sinc"][index % 2]), rng.random() < 0.15)
    tissues = Tissues.from_arguments(**hard["draw_tissues"](rng, rng.choice([1, 8, 40]))).broadcast()
    surrogate = Surrogate(["paper", "large"][index // 2 % 2]).unchecked()
    outputs = simulate_stacked(surrogate, sequence, tissues, DERIVATIVE_NAMES)

    def compute_ratios(simulator):
        reference = simulate_stacked(simulator, sequence, tissues, DERIVATIVE_NAMES)
        return np.array([errors.max_ratio for errors in compute_tissue_errors(outputs, reference)])

    inaccurate_indices = np.flatnonzero(compute_ratios(EPG()) > 1.05)
    assert compute_ratios(EPG(states=96, slice_points=32))[inaccurate_indices].min() < 0.65

    model = surrogate.model(sequence.pulse, kind)
    network_outputs = measurement.NetworkOutputs(model, sequence, tissues, DERIVATIVE_NAMES, outputs)
    measured = dict(network_outputs.measure_errors(inaccurate_indices))
    assert list(measured) == list(inaccurate_indices)
    assert min(errors.max_ratio for errors in measured.values()) > 1


@pytest.mark.slow
@pytest.mark.parametrize("has_bound_pool", [False, True])
def test_measurement_of_an_accurate_network_needs_no_search_for_a_resolution(has_bound_pool, monkeypatch):
    simulators = []

    def simulate_and_record(simulator, sequence, tissues, derivative_names):
        simulators.extend([simulator] * tissues.size)
        return simulate_stacked(simulator, sequence, tissues, derivative_names)

    monkeypatch.setattr(measurement, "simulate_stacked", simulate_and_record)
    probes._get_cached_probes.cache_clear()
    sequence = Sequence(trains.lobes([35, 43, 60, 45, 27], 1000), 10, 4, 20, pulse="sinc")
    rng = np.random.default_rng(0)
    pool = {"bound_fraction": rng.uniform(0.02, 0.2, 100)} if has_bound_pool else {}
    t1_ms = rng.uniform(600, 3000, 100)
    t2_ms = rng.uniform(30, 600, 100)
    Surrogate().simulate(sequence, t1_ms, t2_ms, derivatives=[*DERIVATIVE_NAMES, *pool], **pool)
    assert 0 < len(simulators) <= 20
    assert all(simulator.states and simulator.slice_points for simulator in simulators)
