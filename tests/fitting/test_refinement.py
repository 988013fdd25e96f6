"""Refinement off the grid, along any parameter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from epgnet import EPG, Dictionary, Interpolated, Pulse, Sequence, Signals, Surrogate, trains

REFERENCE_EPG = EPG(1e-4)


def draw_off_grid_tissues(count):
    rng = np.random.default_rng(0)
    t1_ms = np.exp(rng.uniform(np.log(300), np.log(4000), count))
    return t1_ms, t1_ms * np.exp(rng.uniform(np.log(0.04), np.log(0.4), count))


def compute_errors(maps, t1_ms, t2_ms):
    return np.abs([maps.t1_ms / t1_ms - 1, maps.t2_ms / t2_ms - 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["ideal", "few", "gaussian", "complex", "compressed", "coefficients", "network"]
)
def test_refine_reduces_the_error_tenfold(lobes, ideal_sequence, case):
    spoiled = ideal_sequence.replace(phase_deg=2 * np.cumsum(np.arange(300)))
    sequence = {"gaussian": lobes, "network": lobes, "complex": spoiled}.get(case, ideal_sequence)
    simulator = Surrogate() if case == "network" else EPG()
    reference_simulator = simulator if case == "network" else REFERENCE_EPG
    dictionary = Dictionary.simulate(
        sequence, Interpolated(simulator), rank=8 if case == "compressed" else None
    )
    t1_ms, t2_ms = draw_off_grid_tissues(10 if case == "few" else 200)
    images = 3j * reference_simulator.simulate(sequence, t1_ms, t2_ms).signal
    basis = None
    if case == "coefficients":
        basis = np.random.default_rng(0).normal(size=(6, 6, 2)) @ [1, 1j] @ dictionary.compress(6).basis
        images = images @ np.linalg.pinv(basis)
    grid_maps, refined_maps = (dictionary.match(images, basis, refine=refine) for refine in (False, True))
    assert (
        compute_errors(refined_maps, t1_ms, t2_ms).mean(axis=1)
        < compute_errors(grid_maps, t1_ms, t2_ms).mean(axis=1) / 10
    ).all()
    np.testing.assert_allclose(refined_maps.pd, 3j, rtol=3e-3)
    assert (refined_maps.score > grid_maps.score - 1e-6).all()


def test_refine_agrees_with_scipy_least_squares(ideal_sequence):
    t1_ms, t2_ms = draw_off_grid_tissues(400)
    images = REFERENCE_EPG.simulate(ideal_sequence, t1_ms, t2_ms).signal + np.random.default_rng(1).normal(
        0, 0.01, (400, 300)
    )
    maps = Dictionary.simulate(
        ideal_sequence, EPG(), np.geomspace(100, 5000, 12), np.geomspace(10, 2000, 12)
    ).match(images, refine=True)
    for index in range(5):
        fit = least_squares(
            lambda x, index=index: (
                x[2] * REFERENCE_EPG.simulate(ideal_sequence, *np.exp(x[:2])).signal - images[index]
            ),
            [np.log(t1_ms[index]), np.log(t2_ms[index]), 1],
            diff_step=1e-3,
        ).x
        actual = maps.t1_ms[index], maps.t2_ms[index], maps.pd[index]
        np.testing.assert_allclose(actual, [*np.exp(fit[:2]), fit[2]], rtol=3e-3)


@pytest.mark.filterwarnings("error")
def test_refine_keeps_noise_in_range_and_invalid_voxels_nan(ideal_sequence):
    dictionary = Dictionary.simulate(ideal_sequence, EPG())
    images = np.random.default_rng(0).normal(size=(20, 30, 300, 2)) @ [1e-20, 1e-20j]
    images[0, 0] = 0
    images[0, 1, 5] = np.nan
    grid_maps = dictionary.match(images)
    refined_maps = dictionary.match(images, refine=True)
    np.testing.assert_array_equal(np.isnan(refined_maps.t1_ms), np.isnan(grid_maps.t1_ms))
    t1_ms = refined_maps.t1_ms[1:]
    t2_ms = refined_maps.t2_ms[1:]
    assert (
        (t1_ms > 99.99).all() and (t1_ms < 5000.1).all() and (t2_ms > 9.99).all() and (t2_ms < 2000.1).all()
    )
    assert (t2_ms <= t1_ms).all() and (refined_maps.score[1:] > grid_maps.score[1:] - 1e-4).all()


@pytest.mark.slow
def test_refine_fits_each_voxel_at_its_measured_b1(ideal_sequence, tmp_path):
    Dictionary.simulate(ideal_sequence, EPG(), b1=np.linspace(0.8, 1.2, 9), rank=10).save(tmp_path / "atoms")
    dictionary = Dictionary.load(tmp_path / "atoms")
    t1_ms, t2_ms = np.reshape(draw_off_grid_tissues(600), (2, 20, 30))
    b1 = np.random.default_rng(2).uniform(0.8, 1.2, t1_ms.shape)
    images = np.asfortranarray(REFERENCE_EPG.simulate(ideal_sequence, t1_ms, t2_ms, b1).signal)
    grid_maps, refined_maps = (dictionary.match(images, b1=b1, refine=refine) for refine in (False, True))
    np.testing.assert_allclose(grid_maps.b1, np.round(b1 * 20) / 20)
    np.testing.assert_array_equal(refined_maps.b1, b1)
    assert (
        np.median(compute_errors(refined_maps, t1_ms, t2_ms), axis=(1, 2))
        < np.median(compute_errors(grid_maps, t1_ms, t2_ms), axis=(1, 2)) / 10
    ).all()
    partial_maps = dictionary.match(images[0, :5], b1=[0, np.nan, 0.7, 1.22, 1.3])
    np.testing.assert_allclose(partial_maps.b1, [np.nan, np.nan, np.nan, 1.2, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"b1": [95, 105]}, "b1 = 95 to 105.*1 is nominal"),
        ({"b1": [1, 0.9]}, "b1 axis"),
        ({"b1": [1, 1, 1]}, r"b1 has shape \(3,\)"),
        ({"refine": "yes"}, "refine = 'yes'"),
    ],
)
def test_match_error_names_invalid_option(ideal_sequence, options, message):
    dictionary = Dictionary.simulate(ideal_sequence, EPG(), [500, 900], 80)
    with pytest.raises(ValueError, match=message):
        dictionary.match(dictionary.atoms, **options)


def test_refine_accepts_normalised_atoms(fisp):
    unit_atoms = 1j * fisp.atoms / np.linalg.norm(fisp.atoms, axis=1, keepdims=True)
    voxel = 3 * REFERENCE_EPG.simulate(fisp.sequence, 1400, 90).signal
    maps = Dictionary(fisp.sequence, unit_atoms, **fisp.tissues).match(voxel, refine=True)
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms, maps.pd], [1400, 90, 3], rtol=0.002)


@pytest.mark.slow
@given(noise=st.sampled_from([0, 1e-3, 0.03, 1]), seed=st.integers(0, 99), magnitude=st.booleans())
def test_refine_never_lowers_a_score(fisp, noise, seed, magnitude):
    rng = np.random.default_rng(seed)
    images = fisp.atoms[rng.integers(4000, size=3)] + noise * rng.normal(size=(3, 600))
    grid_maps, refined_maps = (
        fisp.match(images, refine=refine, magnitude=magnitude) for refine in (False, True)
    )
    assert (refined_maps.score >= grid_maps.score).all()


def test_refine_converges_from_a_coarse_grid(ideal_sequence):
    axes = np.geomspace(100, 5000, 4), np.geomspace(10, 2000, 4)
    t1_ms, t2_ms = draw_off_grid_tissues(20)
    maps = Dictionary.simulate(ideal_sequence, EPG(), *axes).match(
        REFERENCE_EPG.simulate(ideal_sequence, t1_ms, t2_ms).signal, refine=True
    )
    assert compute_errors(maps, t1_ms, t2_ms).max() < 0.003


def test_refine_converges_to_t2_equal_to_t1(fisp):
    maps = fisp.match(REFERENCE_EPG.simulate(fisp.sequence, [333, 1000], [333, 1000]).signal, refine=True)
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms], [[333, 1000]] * 2, rtol=0.003)


def test_spin_echo_magnitudes_give_t2_and_b1_at_one_t1():
    sequence = Sequence.spin_echo([180] * 16, 12, pulse="sinc")
    t2_ms = np.array([33, 77, 444, 1400])
    b1 = np.array([0.72, 0.83, 0.91, 0.96])
    axes = np.geomspace(10, 3000, 30), np.linspace(0.6, 1, 9)
    dictionary = Dictionary.simulate(sequence, Interpolated(EPG()), 1000, *axes)
    maps = dictionary.match(np.abs(EPG().simulate(sequence, 1000, t2_ms, b1).signal), refine=True)
    np.testing.assert_allclose([maps.t2_ms, maps.b1], [t2_ms, b1], rtol=0.005)
    assert maps.assumed == ("t1_ms",)


def test_inversion_recovery_gives_t1_from_signed_values_or_magnitudes():
    delays_ms = np.array([50, 100, 200, 400, 800, 1600])
    t1_ms = np.geomspace(25, 2500, 40)
    sequence = Sequence([90] * 6, 60_000, 1, dict(enumerate(delays_ms)), pulse="ideal", spoiling="ideal")
    dictionary = Dictionary.simulate(sequence, EPG(), t2_ms=50, grid="wide")
    signal = 1 - 2 * np.exp(-delays_ms / t1_ms[:, None])
    for images in signal, np.abs(signal):
        np.testing.assert_allclose(dictionary.match(images, refine=True).t1_ms, t1_ms, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "axis", "value"),
    [("diffusion_um2_ms", [0, 1, 2, 3], 2.35), ("bound_fraction", [0, 0.1, 0.2], 0.13)],
)
def test_refine_fits_diffusion_and_bound_fraction(name, axis, value):
    hard_pulse = Pulse([1], 0.3, 0)
    sequence = Sequence(trains.lobes([40, 60], 120), 12, 3, 20, pulse=hard_pulse, spoiler_cycles_per_mm=4)
    dictionary = Dictionary.simulate(sequence, EPG(), np.geomspace(500, 2000, 6), 90, **{name: axis})
    maps = dictionary.match(EPG().simulate(sequence, 1100, 90, **{name: value}).signal, refine=True)
    np.testing.assert_allclose([maps.t1_ms, getattr(maps, name)], [1100, value], rtol=0.01)


def test_refine_converges_despite_a_parameter_with_zero_derivative():
    class RecoverySimulator:
        """Its inversion is cos(pi B1). That of the images is slightly stronger than any B1 gives."""

        def simulate(self, sequence, t1_ms, t2_ms, b1=1.0, derivatives=False):
            return Signals(1 + (np.cos(np.pi * b1) - 1)[:, None] * np.exp(-delays_ms / t1_ms[:, None]))

    delays_ms = np.array([50, 100, 200, 400, 800, 1600])
    expected_t1_ms = np.linspace(300, 400, 20)
    sequence = Sequence([90] * 6, 60_000, 1, pulse="ideal")
    dictionary = Dictionary.simulate(sequence, RecoverySimulator(), t2_ms=50, b1=np.linspace(0.5, 1.51, 102))
    maps = dictionary.match(1 - 2.004 * np.exp(-delays_ms / expected_t1_ms[:, None]), refine=True)
    np.testing.assert_allclose(maps.t1_ms, expected_t1_ms, rtol=0.005)
