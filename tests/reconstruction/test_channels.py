import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kspace_scans import (
    IMAGE_SIDE,
    NOISE,
    PHANTOM,
    compute_t2_error_percent,
    draw_complex_noise,
    replace_data,
)

from epgnet import EPG
from epgnet.reconstruction import acquire, reconstruct, simulate_coils
from epgnet.reconstruction.channels import compute_channel_matrix


@pytest.mark.slow
@pytest.mark.parametrize("coils", [None, simulate_coils(IMAGE_SIDE)], ids=["estimated", "true"])
def test_whitening_downweights_noisy_and_zero_channels(scan, dictionary, baseline_result, coils):
    data = scan.data.copy()
    data[2] += 20 * NOISE * draw_complex_noise(0, *data[2].shape)
    data[5] = 0
    result = reconstruct(replace_data(scan, data), dictionary, coils)
    baseline_error = compute_t2_error_percent(dictionary, baseline_result)
    assert compute_t2_error_percent(dictionary, result) < 1.25 * baseline_error
    assert result.noise == pytest.approx(NOISE, rel=0.1)


def test_whitening_with_noise_scan_removes_correlated_noise(scan, dictionary, baseline_result):
    interference_gains = 20 * NOISE * draw_complex_noise(1, 8, 1)  # one source, which every coil receives
    data = scan.data + interference_gains[..., None] * draw_complex_noise(2, *scan.data.shape[1:])
    noise = NOISE * draw_complex_noise(3, 8, 4096) + interference_gains * draw_complex_noise(4, 4096)
    result = reconstruct(replace_data(scan, data, noise=1e6 * noise), dictionary)
    baseline_error = compute_t2_error_percent(dictionary, baseline_result)
    assert compute_t2_error_percent(dictionary, result) < 1.25 * baseline_error


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 8), st.integers(0, 99))
def test_channels_have_equal_and_independent_noise(scan, coil_count, seed):
    coupling = np.eye(coil_count) + 0.2 * draw_complex_noise(seed, coil_count, coil_count)
    coloring_matrix = coupling * np.geomspace(1, 50, coil_count)[:, None]
    noise = coloring_matrix @ draw_complex_noise(0, coil_count, 20_000)
    kspace = replace_data(scan, scan.data[:coil_count], noise=noise)
    total_matrix = compute_channel_matrix(kspace, None) @ coloring_matrix
    covariance = total_matrix @ total_matrix.conj().T
    np.testing.assert_allclose(covariance / covariance[0, 0], np.eye(coil_count), atol=0.05)


@pytest.mark.slow
def test_compression_of_24_coils_to_12_channels_keeps_t2_error(dictionary):
    kspace = acquire(PHANTOM, dictionary.sequence, EPG(), coils=24, noise=NOISE)
    assert compute_channel_matrix(kspace, None).shape == (12, 24)
    coils = simulate_coils(IMAGE_SIDE, 24)
    compressed_error = compute_t2_error_percent(dictionary, reconstruct(kspace, dictionary, coils))
    full_error = compute_t2_error_percent(dictionary, reconstruct(kspace, dictionary, coils, channels=24))
    assert compressed_error < 1.05 * full_error
