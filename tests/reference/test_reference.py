"""The plain reference code against closed forms and brute force, and the fast code against it."""

import numpy as np
import pytest
from helpers import compute_relative_error, load_extended_reference, load_reference, stack_relaxation_outputs
from hypothesis import given, settings
from hypothesis import strategies as st
from isochromats import simulate_isochromats

from epgnet import EPG, Dictionary, Preparation, Pulse, Sequence, Surrogate, crlb, trains
from epgnet.reference import compute_crlb, match_atoms, predict_signals, simulate_signal

SEEDS = st.integers(0, 9999)


def test_simulate_signal_matches_closed_form_for_first_echoes():
    sequence = Sequence([30, 30, 30], 10, 5, pulse="ideal")
    inverted_sequence = Sequence([30, 0, 30], 10, 5, ti_ms=20, pulse="ideal")
    assert simulate_signal(sequence, 1000, 100) == pytest.approx([0.475615, 0.412528, 0.335848], abs=1e-6)
    assert simulate_signal(inverted_sequence, 1000, 100) == pytest.approx([-0.456779, 0, -0.378331], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lobes_ideal", "rf_spoiled_sinc", "segmented_sinc", "varying_gaussian"])
def test_simulate_signal_agrees_with_isochromats(name):
    sequence, tissues, expected = load_reference(name)
    index = np.abs(np.log(tissues[1] / 90)).argmin()
    signal = simulate_signal(sequence, *(values[index] for values in tissues), position_count=128)
    assert compute_relative_error(signal, expected[0, index]) < 1e-4


@pytest.mark.slow
def test_simulate_signal_with_ideal_preparations_agrees_with_isochromats():
    sequence, tissues, arrays = load_extended_reference("prepared_ideal")
    signal = simulate_signal(
        sequence, **{name: values[0] for name, values in tissues.items()}, position_count=128
    )
    assert compute_relative_error(signal, arrays["signal"][0]) < 1e-4


def test_simulate_signal_subdivides_a_pulse_of_few_samples():
    sequence = Sequence([70, 20, 85, 50], 10, 3, ti_ms=20, pulse=Pulse([1, 2j, 3], 1.5, 1))
    expected = simulate_isochromats(sequence, 1100, 75)
    assert compute_relative_error(simulate_signal(sequence, 1100, 75, position_count=128), expected) < 1e-4


def draw_tissues(rng, tissue_count):
    """Return random T1, T2 and B1, as the rows of one array."""
    return rng.uniform([[300], [20], [0.7]], [[3000], [300], [1.3]], (3, tissue_count))


@pytest.mark.slow
@settings(max_examples=6)
@given(SEEDS, st.sampled_from(["ideal", "sinc", "gaussian", Pulse([1, 2j, 3], 1.5, 1)]))
def test_epg_agrees_with_simulate_signal(seed, pulse):
    rng = np.random.default_rng(seed)
    preparations = {
        0: Preparation.inversion(20, 0.9),
        9: [Preparation.t2(40, 3), Preparation.saturation(90)][: seed % 3],
    }
    sequence = Sequence(
        rng.uniform(-20, 90, 16),
        rng.uniform(9, 15, 16),
        rng.uniform(2, 6, 16),
        phase_deg=rng.uniform(0, 360, 16) * (seed % 2),
        pulse=pulse,
        sampled=np.arange(16) % 5 > 0,
        preparations=preparations,
    )
    tissues = draw_tissues(rng, 2)
    expected = simulate_signal(sequence, *tissues, position_count=128)
    assert compute_relative_error(EPG().simulate(sequence, *tissues).signal, expected).max() < 1e-3


@pytest.mark.slow
@settings(max_examples=8)
@given(SEEDS, st.sampled_from(["sinc", "gaussian"]), st.sampled_from(["paper", "large"]))
def test_surrogate_agrees_with_predict_signals(seed, pulse, size):
    rng = np.random.default_rng(seed)
    flip_deg = trains.random_train("spline5", 60, 80, seed)
    sequence = Sequence(
        flip_deg,
        tr_ms=rng.uniform(8, 15, 60),
        te_ms=3,
        ti_ms={0: 20, 30: 50},
        inversion_efficiency=0.95,
        pulse=pulse,
        sampled=np.arange(60) % 7 > 0,
    )
    tissues = draw_tissues(rng, 6).reshape(3, 2, 3)
    actual = Surrogate(size).unchecked().simulate(sequence, *tissues, derivatives=True)
    expected = predict_signals(sequence, *tissues, size=size)
    np.testing.assert_allclose(
        stack_relaxation_outputs(actual), stack_relaxation_outputs(expected), atol=2e-5
    )


@given(SEEDS)
def test_dictionary_match_agrees_with_match_atoms(lobes, seed):
    rng = np.random.default_rng(seed)
    t1_axis_ms = np.geomspace(300, 3000, 12)
    t2_axis_ms = np.geomspace(20, 300, 12)
    dictionary = Dictionary.simulate(lobes.replace(pulse="ideal"), EPG(), t1_axis_ms, t2_axis_ms)
    noise = rng.normal(0, 0.02, (2, 3, 300, 2)) @ [1, 1j]
    voxels = 3j * dictionary.atoms[rng.integers(len(dictionary), size=(2, 3))] + noise
    maps = dictionary.match(voxels)
    indices, pd, score = match_atoms(dictionary.atoms, voxels)
    np.testing.assert_array_equal(
        [maps.t1_ms, maps.t2_ms], [dictionary.t1_ms[indices], dictionary.t2_ms[indices]]
    )
    np.testing.assert_allclose([maps.pd, maps.score], [pd, score], rtol=1e-6)


def test_compute_crlb_gives_the_bounds_of_a_straight_line():
    """Orthogonal columns each have a standard deviation of the noise over their norm."""
    assert compute_crlb([1, 1, 1, 1], [[-3, -1, 1, 3]], noise=2) == pytest.approx([2 / np.sqrt(20), 1])
    assert np.isinf(compute_crlb([[1, 2], [0, 0]], [[[2, 4], [0, 0]]])).all()


@settings(max_examples=8)
@given(SEEDS, st.booleans())
def test_crlb_agrees_with_compute_crlb(seed, is_complex):
    rng = np.random.default_rng(seed)
    phase_deg = rng.uniform(0, 360, 80) * is_complex
    sequence = Sequence(
        rng.uniform(5, 70, 80), tr_ms=12, te_ms=3, ti_ms=20, phase_deg=phase_deg, pulse="ideal"
    )
    t1_ms, t2_ms, b1 = draw_tissues(rng, 3)
    signal, *derivatives = stack_relaxation_outputs(
        EPG().simulate(sequence, t1_ms, t2_ms, b1, derivatives=True)
    )
    bounds = crlb(sequence, EPG(), t1_ms, t2_ms, 0.02, b1)
    actual = np.transpose([bounds.t1_ms / t1_ms, bounds.t2_ms / t2_ms, bounds.pd])
    np.testing.assert_allclose(actual, compute_crlb(signal, derivatives, 0.02), rtol=1e-5)


FISP = Sequence([30] * 4, 10, 3, pulse="sinc")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate_signal(FISP.replace(spoiling="none"), 900, 80), "has spoiling"),
        (
            lambda: simulate_signal(FISP.replace(spoiler_cycles_per_slice=2), 900, 80),
            "spoiler_cycles_per_slice",
        ),
        (lambda: simulate_signal(Sequence.spin_echo([180], 10, pulse="sinc"), 900, 80), "has excitation"),
        (
            lambda: simulate_signal(FISP.replace(preparations={0: Preparation([250], 1, 5)}), 900, 80),
            "waveforms",
        ),
        (lambda: simulate_signal(FISP, 0.9, 80), "seconds"),
        (lambda: simulate_signal(FISP, np.full(10**6, 900), 80), "1,000,000 tissues"),
        (lambda: predict_signals(FISP.replace(flip_deg=150), 900, 80), "flip_deg"),
        (
            lambda: predict_signals(FISP.replace(preparations={0: Preparation.t2(40, 9)}), 900, 80),
            "preparations",
        ),
        (lambda: match_atoms(np.ones((3, 4)), np.ones(5)), r"\(3, 4\), and voxels \(5,\)"),
        (lambda: match_atoms(np.eye(3), np.zeros(3)), "voxels holds a signal that is zero"),
        (lambda: compute_crlb([1, 2], [1, 2]), "derivatives has shape"),
    ],
)
def test_reference_raises_for_unsupported_or_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
