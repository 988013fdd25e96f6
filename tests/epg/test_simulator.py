import multiprocessing

import numpy as np
import pytest
from helpers import (
    REFERENCE_NAMES,
    assert_outputs_close,
    compute_relative_error,
    load_reference,
    simulate_isochromat_derivatives,
    stack_relaxation_outputs,
)
from hypothesis import given
from hypothesis import strategies as st

from epgnet import EPG, Pulse, Sequence, datasets

IDEAL = Pulse.ideal()


@pytest.mark.parametrize("name", REFERENCE_NAMES)
def test_default_tolerance_holds_on_references(name):
    sequence, tissues, expected = load_reference(name)
    actual = stack_relaxation_outputs(EPG().simulate(sequence, *tissues, derivatives=True))
    assert actual.dtype == expected.dtype
    assert_outputs_close(actual, expected, 1e-3)
    assert compute_relative_error(EPG().simulate(sequence, *tissues).signal, expected[0]).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lobes_ideal", "rf_spoiled_sinc", "segmented_sinc", "varying_gaussian"])
def test_tightest_tolerance_holds_on_references(name):
    sequence, tissues, expected = load_reference(name)
    assert_outputs_close(
        stack_relaxation_outputs(EPG(1e-4).simulate(sequence, *tissues, derivatives=True)), expected, 1e-4
    )


def test_signals_match_snapmrf_atoms():
    atoms = np.fromfile(datasets.fetch("snapmrf/atoms_mrf.ra"), "<c8", offset=64).reshape(109, 100)
    t1, t2, _, b1 = np.fromfile(datasets.fetch("snapmrf/params_mrf.ra"), "<f4", offset=64).reshape(109, 4).T
    sequence = Sequence(datasets.schedule("snapmrf").flip_deg[:100], 16, 3.5, 40, pulse=IDEAL)
    signal = EPG().simulate(sequence, t1, t2, b1).signal
    np.testing.assert_allclose(signal / np.linalg.norm(signal, axis=1, keepdims=True), 1j * atoms, atol=1e-5)


@pytest.mark.parametrize(
    ("flips", "ti_ms", "expected"),
    [([30, 30, 30], None, [0.475615, 0.412528, 0.335848]), ([30, 0, 30], 20, [-0.456779, 0, -0.378331])],
)
def test_first_samples_match_known_values(flips, ti_ms, expected):
    out = EPG().simulate(Sequence(flips, 10, 5, ti_ms, pulse=IDEAL), 1000, 100, derivatives=True)
    np.testing.assert_allclose(out.signal, expected, atol=1e-6)
    assert np.isfinite(stack_relaxation_outputs(out)).all()


@given(flip=st.floats(5, 170), t1=st.floats(200, 1500), ratio=st.floats(0.02, 0.5))
def test_fisp_steady_state_matches_closed_form(flip, t1, ratio):
    e1 = np.exp(-10 / t1)
    e2 = np.exp(-10 / (t1 * ratio))
    cos = np.cos(np.deg2rad(flip))
    p = 1 - e1 * cos - e2**2 * (e1 - cos)
    q = e2 * (1 - e1) * (1 + cos)
    expected = np.tan(np.deg2rad(flip) / 2) * (1 - (e1 - cos) * (1 - e2**2) / np.sqrt(p**2 - q**2)) * e2**0.5
    sequence = Sequence(np.full(2500, flip), 10, 5, pulse=IDEAL)
    assert EPG().simulate(sequence, t1, t1 * ratio).signal[-1] == pytest.approx(expected, rel=1e-3)


PULSES = {
    "hard and selective": Pulse([1], 1.5, 1.2),
    "long and non-selective": Pulse([1, 2, 1], 6, 0),
    "asymmetric": Pulse([-0.2, 0.3, 1, 0.8], 3, 3),
    "complex": Pulse([0.5 - 0.3j, 1, 0.6 + 0.5j], 2, 2),
    "instant and selective": Pulse([1, 2, 1], 0, 2),
    "ideal": IDEAL,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PULSES)
@pytest.mark.parametrize(
    ("t1", "t2", "b1", "phases"), [(900, 80, 1.3, 360), (30, 2, 0.7, 0), (4000, 2000, 1, 0)]
)
def test_arbitrary_pulse_matches_bloch_isochromats(name, t1, t2, b1, phases):
    rng = np.random.default_rng(1)
    sequence = Sequence(
        rng.uniform(-60, 180, 12),
        rng.uniform(9, 14, 12),
        rng.uniform(3.5, 5, 12),
        {0: 15, 7: 40},
        rng.uniform(0, phases, 12),
        0.9,
        PULSES[name],
        sampled=np.arange(12) % 4 != 3,
    )
    actual = stack_relaxation_outputs(EPG().simulate(sequence, t1, t2, b1, derivatives=True))
    assert_outputs_close(actual, simulate_isochromat_derivatives(sequence, t1, t2, b1), 1e-3)


@pytest.mark.parametrize("step", [180, 37.3])
def test_linear_rf_phase_leaves_signal_unchanged(step):
    sequence = Sequence(np.linspace(20, 70, 12), 10, 4, {5: 20}, 11 + step * np.arange(12) % 360, pulse=IDEAL)
    actual = stack_relaxation_outputs(EPG().simulate(sequence, 900, 200, derivatives=True))
    assert actual.dtype == np.float32
    assert_outputs_close(actual, simulate_isochromat_derivatives(sequence, 900, 200), 1e-4)


def test_tissues_broadcast_and_stay_unchanged(lobes):
    t1 = np.array([[600, 0, 900, 0, 1200]])[:, ::2]
    out = EPG().simulate(lobes, t1, [[50], [80]], b1=0.9)
    assert (out.signal.shape, out.d_log_t1) == ((2, 3, 300), None)
    assert compute_relative_error(out.signal[1, 2], EPG().simulate(lobes, 1200, 80, 0.9).signal) < 1e-3
    assert t1.tolist() == [[600, 900, 1200]]
    assert EPG().simulate(lobes, [], 80, derivatives=True).d_log_t2.shape == (0, 300)


def test_zero_flip_gives_zero_signal(lobes):
    assert not stack_relaxation_outputs(EPG().simulate(lobes, 900, 80, b1=0, derivatives=True)).any()
    assert not stack_relaxation_outputs(
        EPG().simulate(lobes.replace(flip_deg=0), 900, 80, derivatives=True)
    ).any()


@pytest.mark.parametrize(
    ("tissues", "message"),
    [
        ((0.9, 0.085), "t1_ms = 0.9.*seconds"),
        ((900, [80, np.nan]), r"t2_ms\[1\] = nan"),
        ((900, 0), "t2_ms = 0"),
        ((900, 80, 100), "b1 = 100.*1 is nominal"),
        (([900, 800], [80, 70, 60]), r"t1_ms \(2,\), t2_ms \(3,\)"),
        ((np.full((50_000, 1), 900), np.full(50_000, 80)), "limit is 16 GiB"),
    ],
)
def test_invalid_tissue_error_names_argument(lobes, tissues, message):
    with pytest.raises(ValueError, match=message):
        EPG().simulate(lobes, *tissues)


@pytest.mark.parametrize(
    "setting", [{"tolerance": 0}, {"states": 2.5}, {"slice_points": 0}, {"device": "tpu"}]
)
def test_invalid_setting_error_names_argument(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        EPG(**setting)


def _simulate_two_tissues(sequence):
    return EPG().simulate(sequence, 900, [20, 80]).signal


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_simulate_works_in_forked_process(lobes):
    expected = _simulate_two_tissues(lobes)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(_simulate_two_tissues, [lobes]).get(timeout=120), expected
        )
