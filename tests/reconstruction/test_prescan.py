import numpy as np
import pytest
from kspace_scans import IMAGE_SIDE, NOISE, build_sequence, simulate_dictionary

from epgnet import EPG, datasets
from epgnet.reconstruction import KSpace, acquire, reconstruct, simulate_coils


@pytest.mark.slow
@pytest.mark.parametrize(
    "coils", [None, simulate_coils(IMAGE_SIDE)[:, 9:31, 9:32]], ids=["estimated", "true"]
)
def test_fov_padding_prevents_aliasing_of_larger_object(scan, dictionary, baseline_result, coils):
    crop = np.s_[9:31, 9:32]
    shape = np.array([22, 23])
    result = reconstruct(KSpace(scan.data, scan.trajectory * shape / IMAGE_SIDE, shape), dictionary, coils)
    actual = np.abs(result.coefficients[..., 0]) * IMAGE_SIDE / np.sqrt(shape.prod())
    expected = np.abs(baseline_result.coefficients[crop][..., 0])
    np.testing.assert_allclose(actual, expected, atol=0.03 * expected.max())
    assert result.unexplained < 0.05


@pytest.mark.slow
def test_convention_detection_finds_conjugation_and_rf_phase():
    phase_deg = 117 * np.cumsum(np.arange(200))
    dictionary = simulate_dictionary(build_sequence(200, phase_deg=phase_deg))
    kspace = acquire(datasets.brain_phantom(24), dictionary.sequence, EPG(), coils=1, noise=NOISE / 4)
    expected = reconstruct(kspace, dictionary)
    assert expected.stored == "as simulated"
    data_with_rf_phase = kspace.data * np.exp(1j * np.deg2rad(phase_deg))[:, None]
    for data, sign, expected_convention in [
        (kspace.data.conj(), -1, "conjugated"),
        (data_with_rf_phase, 1, "with the RF phase left in"),
        (data_with_rf_phase.conj(), -1, "conjugated, with the RF phase left in"),
    ]:
        for stored_kspace in (
            KSpace(data, kspace.trajectory, 24),
            KSpace(data, sign * kspace.trajectory, 24, fourier_sign=-1),
            KSpace(data, -sign * kspace.trajectory, 24, fourier_sign=1),
        ):
            actual = reconstruct(stored_kspace, dictionary)
            assert actual.stored == expected_convention
            np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=0.01)
