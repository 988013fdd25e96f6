import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import compute_relative_error
from hypothesis import given
from hypothesis import strategies as st

from epgnet import EPG, Dictionary, Interpolated, Pulse, Sequence, Surrogate, crlb, datasets, trains
from epgnet.simulator import OutsideDomain, simulate_stacked
from epgnet.surrogate import measurement, probes
from epgnet.surrogate.data.examples import draw_example

RIPPLE = Sequence(18 + 5 * np.sin(2 * np.pi * np.arange(1000) / 20), 5, 2, 20, pulse="sinc")


def parse_t2_range(error):
    return map(float, re.search(r"t2_ms from (\d+) to (\d+)", str(error)).groups())


def compute_surrogate_bounds(sequence, *tissues):
    return crlb(sequence, Surrogate(), *tissues)


@pytest.mark.slow
def test_validation_rejects_a_ripple_at_long_t2_and_accepts_the_reported_range():
    expected = EPG().simulate(RIPPLE, 4000, 1500).signal
    unchecked = Surrogate().unchecked().simulate(RIPPLE, 4000, 1500).signal
    assert compute_relative_error(unchecked, expected) > 0.05
    for function in (Surrogate().simulate, Surrogate().differentiate, compute_surrogate_bounds):
        with pytest.raises(OutsideDomain, match="off EPG at t1_ms = 4000, t2_ms = 1500"):
            function(RIPPLE, 4000, 1500)
    with pytest.raises(OutsideDomain) as error:
        Dictionary.simulate(RIPPLE, Interpolated(Surrogate()))
    low_ms, high_ms = parse_t2_range(error.value)
    assert low_ms == 10
    assert high_ms >= 50
    t2_ms = np.geomspace(low_ms, high_ms, 30)
    dictionary = Dictionary.simulate(RIPPLE, Interpolated(Surrogate()), t2_ms=t2_ms)
    actual = Surrogate().simulate(RIPPLE, [300, 5000], dictionary.t2_ms.max()).signal
    expected = EPG().simulate(RIPPLE, [300, 5000], dictionary.t2_ms.max()).signal
    assert compute_relative_error(actual, expected).max() < 0.02


def test_validation_rejects_an_inaccurate_bound_of_an_accurate_signal():
    sequence = datasets.schedule("cao", Pulse.sinc())
    actual = Surrogate().simulate(sequence, 5000, 2000).signal
    expected = EPG().simulate(sequence, 5000, 2000).signal
    assert compute_relative_error(actual, expected) < 0.02
    with pytest.raises(OutsideDomain, match="Cramér-Rao bound is"):
        compute_surrogate_bounds(sequence, 5000, 2000)


def test_validation_error_names_the_failing_sequence(lobes):
    with pytest.raises(OutsideDomain, match=r"For sequence\[1\], the network's signal"):
        Surrogate().simulate([lobes, lobes.replace(flip_deg=np.tile([20, 60], 150))], 900, 80)


@pytest.mark.slow
@given(
    period=st.floats(2, 60),
    depth=st.floats(0, 0.3),
    pulse_count=st.integers(8, 200),
    max_t2_ms=st.floats(30, 2000),
    derivatives=st.booleans(),
)
def test_validation_accepts_only_results_within_the_limits(
    period, depth, pulse_count, max_t2_ms, derivatives
):
    rng = np.random.default_rng(0)
    indices = np.arange(pulse_count)
    envelope_deg = 10 + 40 * np.sin(np.pi * indices / pulse_count)
    flip_deg = envelope_deg * (1 + depth * np.sin(2 * np.pi * indices / period))
    sequence = Sequence(flip_deg, 10, 3, 20, pulse="gaussian")
    t1_ms = rng.uniform(max(max_t2_ms, 300), 5000, 20)
    t2_ms = max_t2_ms * rng.uniform(0.35, 1, 20)
    unchecked = Surrogate().unchecked().simulate(sequence, t1_ms, t2_ms).signal
    max_error = compute_relative_error(unchecked, EPG().simulate(sequence, t1_ms, t2_ms).signal).max()
    try:
        Surrogate().simulate(sequence, t1_ms, t2_ms, derivatives=derivatives)
    except OutsideDomain:
        assert max_error > 0.015 or derivatives
        return
    assert max_error < 0.02
    if derivatives:
        actual = compute_surrogate_bounds(sequence, t1_ms, t2_ms)
        expected = crlb(sequence, EPG(), t1_ms, t2_ms)
        np.testing.assert_allclose([actual.t1_ms, actual.t2_ms], [expected.t1_ms, expected.t2_ms], rtol=0.1)


@pytest.mark.slow
def test_validation_accepts_95_percent_of_the_papers_domain():
    rejected_count = 0
    for seed, family in enumerate(trains.PAPER_FAMILIES * 12):
        example = draw_example(np.random.default_rng(seed), family, 1120, Pulse.sinc())
        try:
            Surrogate().simulate(*example, derivatives=True)
        except OutsideDomain:
            rejected_count += 1
    assert rejected_count <= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", datasets.SCHEDULES)
@pytest.mark.parametrize("pulse", [Pulse.gaussian(), Pulse.sinc()], ids=repr)
def test_validation_of_a_published_dictionary_needs_few_probes_and_caches_them(name, pulse, monkeypatch):
    probe_counts = []

    def simulate_and_count(simulator, sequence, tissues, derivative_names):
        probe_counts.append(tissues.size)
        return simulate_stacked(simulator, sequence, tissues, derivative_names)

    monkeypatch.setattr(measurement, "simulate_stacked", simulate_and_count)
    probes._get_cached_probes.cache_clear()
    sequence = datasets.schedule(name, pulse)
    assert len(Dictionary.simulate(sequence, Interpolated(Surrogate())).atoms) == 7812
    assert 0 < sum(probe_counts) < 25
    probe_counts.clear()
    Dictionary.simulate(sequence, Interpolated(Surrogate()))
    assert not probe_counts


@pytest.mark.slow
@pytest.mark.parametrize("index", [374, 804, 835])
def test_validation_rejects_an_inaccurate_bound_that_agrees_with_a_coarse_epg(index):
    hard = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "evaluations" / "hard_requests.py")
    rng = np.random.default_rng([2027, index])
    unknown = ["t1_ms", "t2_ms"]
    sequence = hard["draw_sequence"](rng, Pulse.named(["gaussian", "sinc"][index % 2]), rng.random() < 0.15)
    tissues = hard["draw_tissues"](rng, rng.choice([1, 8, 40]))
    tissues = dict(zip(tissues, np.broadcast_arrays(*tissues.values()), strict=True))
    surrogate = Surrogate(["paper", "large"][index // 2 % 2])

    def compute_bounds(simulator):
        bounds = crlb(sequence, simulator, **tissues, unknown=unknown)
        return np.array([bounds.t1_ms, bounds.t2_ms])

    bound_errors = np.abs(compute_bounds(surrogate.unchecked()) / compute_bounds(EPG()) - 1)
    inaccurate_indices = np.flatnonzero((bound_errors > 0.1).any(axis=0))
    assert inaccurate_indices.size
    for tissue_index in inaccurate_indices:
        tissue = {name: values[tissue_index] for name, values in tissues.items()}
        with pytest.raises(OutsideDomain):
            surrogate.simulate(sequence, **tissue, derivatives=unknown)
