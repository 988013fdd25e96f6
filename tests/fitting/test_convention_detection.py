"""Images in each convention give their tissues, and images as simulated are left unchanged."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import shift

from epgnet import EPG, Dictionary, Interpolated, datasets

T1_MS = np.array([845, 1412, 1937])
T2_MS = np.array([60, 110, 250])


def simulate_images(dictionary, noise=0.0):
    """Return three bands of tissue (12, 9, samples), with complex noise of this standard deviation."""
    signals = EPG().simulate(dictionary.sequence, T1_MS, T2_MS).signal
    images = np.tile(np.repeat(signals, 3, axis=0), (12, 1, 1))
    if not noise:
        return images
    return images + noise * np.random.default_rng(0).normal(size=(*images.shape, 2)) @ [1, 1j]


def assert_tissues(maps, rtol=0.05):
    actual = [np.median(values[3:9, 1::3], axis=0) for values in (maps.t1_ms, maps.t2_ms)]
    np.testing.assert_allclose(actual, [T1_MS, T2_MS], rtol=rtol)


def make_one_sample_negative(series):
    series[0, 0, 7] = -1e-6
    return series


MAGNITUDE_TRANSFORMS = {
    "one negative": make_one_sample_negative,
    "resampled": lambda series: shift(np.pad(series, [(0, 3), (0, 0), (0, 0)]), (0.4, 0, 0)),
    "floor subtracted": lambda series: series - 0.002,
    "complex": lambda series: series.astype(np.complex64),
    "complex, with a phase": lambda series: series * np.exp(1j * np.arange(9))[:, None],
    "integers": lambda series: np.round(4000 * series).astype(np.uint16),
}


@pytest.mark.parametrize("transform_name", MAGNITUDE_TRANSFORMS)
def test_match_detects_magnitudes_after_processing(fisp, transform_name):
    maps = fisp.match(MAGNITUDE_TRANSFORMS[transform_name](np.abs(simulate_images(fisp, 0.002))))
    assert maps.matched_as == "as magnitudes"
    assert_tissues(maps)


@pytest.mark.parametrize("basis_source", ["magnitudes", "signals"])
def test_match_detects_magnitudes_in_a_basis(fisp, basis_source):
    atoms = np.abs(fisp.atoms[::20]) if basis_source == "magnitudes" else fisp.atoms[::20]
    basis = np.linalg.svd(atoms, full_matrices=False)[2][:8]
    coefficients = np.abs(simulate_images(fisp, 0.002)) @ basis.T
    assert_tissues(fisp.match(coefficients, basis))
    assert_tissues(fisp.match(coefficients, basis, refine=True), 0.01)


def test_magnitudes_match_a_compressed_dictionary_and_refine(fisp):
    assert_tissues(fisp.compress(12).match(np.abs(simulate_images(fisp))))
    assert_tissues(fisp.match(np.abs(simulate_images(fisp)), refine=True), 0.003)


def test_magnitude_argument_overrides_detection(fisp):
    for series in simulate_images(fisp), simulate_images(fisp, 0.002), np.abs(simulate_images(fisp)) - 0.001:
        assert_tissues(fisp.match(series, magnitude=True))
    assert fisp.match(np.abs(simulate_images(fisp)[0]), magnitude=False).matched_as == "as simulated"
    with pytest.raises(ValueError, match="magnitude = 'yes'"):
        fisp.match(simulate_images(fisp), magnitude="yes")


def test_detection_samples_a_small_object_in_a_large_image(fisp):
    basis = fisp.compress(8).basis
    images = np.random.default_rng(0).normal(0, 0.002, (200, 200, 8))
    images[:12, :9] += np.abs(simulate_images(fisp)) @ basis.T
    assert_tissues(fisp.match(images, basis).transformed(lambda values: values[:12, :9]))


@pytest.mark.parametrize("is_conjugated", [False, True])
@pytest.mark.parametrize("has_rf_phase", [False, True])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_match_undoes_conjugation_and_rf_phase(rf_spoiled, is_conjugated, has_rf_phase, noise):
    series = (
        2j
        * simulate_images(rf_spoiled, noise)
        * np.exp(1j * np.deg2rad(rf_spoiled.sequence.phase_deg) * has_rf_phase)
    )
    maps = rf_spoiled.match(series.conj() if is_conjugated else series)
    assert ("conjugated" in maps.matched_as, "RF phase" in maps.matched_as) == (is_conjugated, has_rf_phase)
    assert_tissues(maps, 0.1 if noise else 0.05)
    assert np.mean(maps.pd) == pytest.approx(2j, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("conjugated_part", ["both", "basis", "coefficients"])
def test_match_undoes_conjugation_in_a_basis(rf_spoiled, conjugated_part):
    basis = rf_spoiled.compress(8).basis
    coefficients = simulate_images(rf_spoiled) @ basis.conj().T
    coefficients = coefficients if conjugated_part == "basis" else coefficients.conj()
    assert_tissues(
        rf_spoiled.match(coefficients, basis if conjugated_part == "coefficients" else basis.conj())
    )


def test_match_undoes_alternating_sign(fisp):
    series = simulate_images(fisp) * (-1) ** np.arange(600)
    assert_tissues(fisp.match(series, refine=True), 0.003)
    assert_tissues(fisp.compress(8).match(series))
    assert fisp.match(series[0, 0]).t1_ms == pytest.approx(T1_MS[0], rel=0.03)


def test_unexplained_phase_raises_with_remedies(fisp):
    series = simulate_images(fisp, 0.002) * np.exp(1j * np.deg2rad(50) * np.cumsum(np.arange(600)))
    with pytest.raises(ValueError, match=r"RF phases.*magnitude=True.*insist=True"):
        fisp.match(series)
    assert_tissues(fisp.match(series, magnitude=True))
    assert fisp.match(series, insist=True).score.max() < 0.5


@given(
    t1_ms=st.floats(110, 4500),
    t2_ratio=st.floats(0.1, 0.4),
    noise=st.floats(0, 0.05),
    seed=st.integers(0, 99),
)
def test_noisy_voxel_is_matched_as_simulated(fisp, rf_spoiled, t1_ms, t2_ratio, noise, seed):
    for dictionary in fisp, rf_spoiled:
        voxel = EPG().simulate(dictionary.sequence, t1_ms, t1_ms * t2_ratio).signal
        voxel = voxel + noise * np.random.default_rng(seed).normal(size=(600, 2)) @ [1, 1j]
        assert dictionary.match(voxel).matched_as == "as simulated"


@pytest.mark.parametrize("sampling", ["random", 2, 4])
def test_undersampled_series_scores_low_and_is_matched_as_simulated(fisp, sampling):
    phantom = datasets.brain_phantom(32)
    kspace = np.fft.fft(phantom.images(fisp.sequence, Interpolated(EPG()), noise=0.01), axis=0)
    line_indices = np.arange(32)[:, None, None] + np.arange(600)
    is_sampled = (
        np.random.default_rng(0).random(line_indices.shape) < 1 / 16
        if sampling == "random"
        else line_indices % sampling == 0
    )
    aliased_images = np.fft.ifft(kspace * is_sampled, axis=0)
    maps = fisp.match(aliased_images)
    assert maps.matched_as == "as simulated"
    assert np.median(maps.score[phantom.mask]) < 0.85
    unit_atoms = fisp.atoms / np.linalg.norm(fisp.atoms.astype(float), axis=1, keepdims=True)
    np.testing.assert_array_equal(
        maps.t1_ms[16], fisp.t1_ms[np.abs(unit_atoms @ aliased_images[16].T).argmax(axis=0)]
    )


def test_measured_slice_is_matched_as_simulated_and_its_magnitudes_agree():
    scan = datasets.brain_scan()
    axes = np.geomspace(100, 5000, 40), np.geomspace(10, 2000, 40)
    dictionary = Dictionary.simulate(scan.sequence, Interpolated(EPG()), *axes)
    maps = dictionary.match(scan.coefficients, scan.basis, refine=True)
    assert maps.matched_as == "as simulated"
    assert np.mean(maps.foreground == scan.mask) > 0.9
    medians = [np.median(values[maps.foreground]) for values in (maps.t1_ms, maps.t2_ms)]
    np.testing.assert_allclose(medians, [989, 76], rtol=0.05)
    series = scan.coefficients[::5, ::5] @ scan.basis
    assert dictionary.match(series).matched_as == "as simulated"
    magnitude_maps = dictionary.match(np.abs(series) - 1e-3 * np.abs(series).max())
    assert np.median(magnitude_maps.t1_ms[magnitude_maps.foreground]) == pytest.approx(989, rel=0.1)
