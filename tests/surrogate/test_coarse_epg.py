"""The residual networks, which correct coarse EPG signals for prepared scans and magnetisation transfer."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_relative_error, load_extended_reference

from epgnet import EPG, Preparation, Pulse, Recipe, Sequence, Surrogate, train
from epgnet.simulator import OutsideDomain, stack_outputs
from epgnet.surrogate import data
from epgnet.surrogate.training.evaluation import SquaredErrors

TR_MS = np.full(120, 5.5) + np.isin(np.arange(120), [39, 79]) * 650
PREPARATIONS = {0: Preparation.inversion(3), 40: Preparation.t2(50, 6), 80: Preparation.saturation(200)}
CARDIAC = Sequence(np.tile(np.linspace(4, 18, 40), 3), TR_MS, 1.4, pulse="sinc", preparations=PREPARATIONS)
SHORT_RECIPE = Recipe(signals=16, test_signals=4, pulses=60, steps=2, long_share=0, learning_rate=1e-5)


@pytest.mark.parametrize("reference_name", ["prepared_ideal", "transfer_fisp"])
@pytest.mark.parametrize("size", ["paper", "large"])
def test_residual_model_matches_brute_force_references(reference_name, size):
    sequence, tissues, expected = load_extended_reference(reference_name)
    derivative_names = [name for name in ("t1_ms", "t2_ms", "bound_fraction") if name in tissues]
    actual = Surrogate(size).simulate(sequence, **tissues, derivatives=derivative_names)
    assert compute_relative_error(actual.signal, expected["signal"]).max() < 0.007
    for name in derivative_names:
        assert compute_relative_error(actual.derivative(name), expected[f"d_{name}"]).max() < 0.05


def test_residual_model_scales_waveform_preparations_by_b1():
    sequence, tissues, _ = load_extended_reference("prepared_waveforms")
    del tissues["b0_hz"]
    actual = Surrogate().simulate(sequence, **tissues).signal
    expected = EPG().simulate(sequence, **tissues).signal
    assert compute_relative_error(actual, expected).max() < 0.007


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pulse_name", "kind"), [("gaussian", "prepared"), ("sinc", "prepared"), ("sinc", "transfer")]
)
def test_residual_model_is_more_accurate_than_the_paper_on_new_examples(pulse_name, kind):
    model = Surrogate().model(Pulse.named(pulse_name), kind)
    test_set = data.generate(model.pulse, 40, "test", kind, 280, seed=2028)
    errors = SquaredErrors.from_dataset(model, test_set).compute_summary()
    assert errors["signal"]["nrmse"] < 0.77
    assert f"domain={kind!r}" in model.training["command"].splitlines()[-1]


def test_large_transfer_model_is_selected_by_size_and_is_more_accurate():
    small_model = Surrogate("paper").model(Pulse.sinc(), "transfer")
    large_model = Surrogate("large").model(Pulse.sinc(), "transfer")
    test_set = data.generate(Pulse.sinc(), 40, "test", "transfer", 280, seed=2028)

    def compute_median_error(model):
        return SquaredErrors.from_dataset(model, test_set).compute_summary()["d_bound_fraction"]["median"]

    assert large_model.parameter_count > 60_000 > small_model.parameter_count
    assert compute_median_error(large_model) < min(compute_median_error(small_model), 2)


def test_residual_model_is_independent_of_batch_sampling_mask_and_requested_outputs():
    surrogate = Surrogate()
    t1_ms = np.linspace(600, 2000, 37)
    sequences = [CARDIAC.replace(preparations={}), CARDIAC]
    derivative_names = ["t2_ms", "bound_fraction"]
    batch = surrogate.unchecked().simulate(
        sequences, t1_ms, 60, bound_fraction=0.1, derivatives=["t1_ms", *derivative_names]
    )
    masked = CARDIAC.replace(sampled=np.arange(120) % 2 == 0, phase_deg=180 * np.arange(120))
    single = surrogate.unchecked().simulate(
        masked, t1_ms[35], 60, bound_fraction=0.1, derivatives=derivative_names
    )
    np.testing.assert_allclose(stack_outputs(single), stack_outputs(batch)[[0, 2, 3], 1, 35, ::2], atol=1e-5)
    assert surrogate.simulate(CARDIAC, [], 80).signal.shape == (0, 120)
    assert not surrogate.simulate(CARDIAC, 900, 80, b1=0).signal.any()


def test_missing_model_error_names_the_training_call():
    with pytest.raises(OutsideDomain, match=r"no shipped network for bound_fraction.*recipe='transfer'"):
        Surrogate().simulate(CARDIAC.replace(pulse="gaussian"), 900, 80, bound_fraction=0.1)
    with pytest.raises(OutsideDomain, match=r"no other preparations.*train\(sequence, path\)"):
        Surrogate().differentiate(CARDIAC, 900, 80)


@pytest.mark.slow
def test_prepared_model_learns_the_pulse_and_spoiler_of_a_sequence(tmp_path):
    sequence = CARDIAC.replace(pulse=Pulse.sinc(2, 4.2), spoiler_cycles_per_slice=6)
    train(sequence, tmp_path / "network.npz", recipe=replace(SHORT_RECIPE, domain="prepared"))
    surrogate = Surrogate.load(tmp_path / "network.npz")
    actual = surrogate.simulate(sequence, 1200, 45).signal
    assert compute_relative_error(actual, EPG().simulate(sequence, 1200, 45).signal) < 0.01
    with pytest.raises(OutsideDomain, match="spoiler_cycles_per_slice = None is not the one"):
        surrogate.simulate(sequence.replace(spoiler_cycles_per_slice=None), 1200, 45)
    with pytest.raises(OutsideDomain, match="bound_fraction is outside"):
        surrogate.simulate(sequence, 1200, 45, bound_fraction=0.1)
    with pytest.raises(OutsideDomain, match="spoiling"):
        train(CARDIAC.replace(spoiling="none"), tmp_path / "balanced.npz")


@pytest.mark.slow
def test_transfer_model_trains_for_a_complex_pulse(tmp_path):
    pulse = Pulse(Pulse.sinc().samples * np.exp(0.01j * np.linspace(-1, 1, 64) ** 2), 2, 4)
    surrogate = train(pulse, tmp_path / "network.npz", recipe=replace(SHORT_RECIPE, domain="transfer"))
    sequence = CARDIAC.replace(pulse=pulse)
    arguments = {"t1_ms": 1200, "t2_ms": 45, "bound_fraction": 0.1, "derivatives": "bound_fraction"}
    actual = stack_outputs(surrogate.simulate(sequence, **arguments))
    expected = stack_outputs(EPG().simulate(sequence, **arguments))
    assert actual.dtype == np.complex64
    assert (compute_relative_error(actual, expected) < [0.01, 0.05]).all()
