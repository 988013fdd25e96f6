import numpy as np
import pytest
from kspace_scans import NOISE, compute_errors_percent, compute_total_error, replace_data

from epgnet import EPG, Dictionary, Interpolated, Pulse, Sequence, Surrogate, datasets, trains
from epgnet.reconstruction import acquire, reconstruct, simulate_coils, spiral


def assert_meets_accuracy_target(dictionary, result, phantom):
    t1_errors_percent, t2_errors_percent = compute_errors_percent(dictionary, result, phantom)
    assert (t1_errors_percent < 3).all()
    assert (t2_errors_percent < 6).all()


def compute_coil_images(result):
    return result.coefficients.astype(complex) * result.coils[..., None]


@pytest.mark.slow
def test_reconstruct_meets_accuracy_target_at_half_size_with_either_dictionary():
    # Half the matrix and half the spokes: the same undersampling, and finer anatomy for each voxel.
    sequence = Sequence(trains.lobes([35, 45, 70, 45, 25], 560), 12, 3, ti_ms=20, pulse=Pulse.sinc())
    phantom = datasets.brain_phantom(112)
    kspace = acquire(phantom, sequence, EPG(), noise=NOISE)
    for simulator, coils in [(Interpolated(EPG()), simulate_coils(112)), (Surrogate(), None)]:
        dictionary = Dictionary.simulate(sequence, simulator)
        result = reconstruct(kspace, dictionary, coils)
        assert_meets_accuracy_target(dictionary, result, phantom)
        assert result.noise == pytest.approx(NOISE, rel=0.05)
        assert (result.mask != phantom.mask).mean() < 0.01
        pd = dictionary.match(result.coefficients[phantom.white_matter], basis=result.basis).pd
        assert np.median(np.abs(pd) / phantom.pd[phantom.white_matter]) == pytest.approx(1, rel=0.02)


@pytest.mark.slow
def test_reconstruct_handles_spiral_complex_basis_and_odd_rectangular_shape(three_lobe_sequence):
    sequence = three_lobe_sequence.replace(phase_deg=np.arange(400) ** 2 / 4)
    phantom = datasets.brain_phantom((63, 49))
    dictionary = Dictionary.simulate(sequence, EPG(), rank=12)
    kspace = acquire(phantom, sequence, EPG(), spiral((63, 49), 400, 12), coils=4, noise=NOISE / 2)
    result = reconstruct(kspace, dictionary)
    assert np.abs(result.basis.imag).max() > 0.01
    assert_meets_accuracy_target(dictionary, result, phantom)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-20, 1e20j])
def test_result_scales_with_data(three_lobe_scan, three_lobe_dictionary, factor):
    expected = reconstruct(three_lobe_scan, three_lobe_dictionary)
    actual = reconstruct(replace_data(three_lobe_scan, three_lobe_scan.data * factor), three_lobe_dictionary)
    assert compute_total_error(compute_coil_images(actual) / factor, compute_coil_images(expected)) < 2e-3
    assert actual.noise / abs(factor) == pytest.approx(expected.noise, rel=1e-3)
    np.testing.assert_array_equal(actual.mask, expected.mask)


def test_time_series_depends_only_on_span_of_basis(three_lobe_scan, three_lobe_dictionary):
    coils = simulate_coils(three_lobe_scan.shape, 3)
    basis = three_lobe_dictionary.basis[:4]
    expected = reconstruct(three_lobe_scan, basis, coils)
    actual = reconstruct(three_lobe_scan, np.random.default_rng(0).standard_normal((4, 4)) @ basis, coils)
    assert (
        compute_total_error(actual.coefficients @ actual.basis, expected.coefficients @ expected.basis) < 1e-3
    )


@pytest.mark.slow
def test_reconstruct_accepts_cropped_unnormalized_coils_and_preserves_inputs(
    three_lobe_sequence, three_lobe_dictionary
):
    phantom = datasets.brain_phantom(48)
    coils = 1e-6 * simulate_coils(48, 4) * np.linspace(1, 3, 48) * phantom.mask
    kspace = acquire(phantom, three_lobe_sequence, EPG(), coils=coils, noise=1e-6 * NOISE)
    original_data = kspace.data.copy()
    original_coils = coils.copy()
    result = reconstruct(kspace, three_lobe_dictionary, coils)
    assert_meets_accuracy_target(three_lobe_dictionary, result, phantom)
    assert not result.coefficients[~phantom.mask].any()
    np.testing.assert_array_equal(kspace.data, original_data)
    np.testing.assert_array_equal(coils, original_coils)
