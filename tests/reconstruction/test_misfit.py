import numpy as np
import pytest
from kspace_scans import (
    IMAGE_SIDE,
    NOISE,
    PHANTOM,
    SAMPLE_COUNT,
    build_cartesian_trajectory,
    draw_complex_noise,
    replace_data,
)
from scipy import ndimage

from epgnet import EPG
from epgnet.reconstruction import acquire, reconstruct, simulate_coils


@pytest.mark.slow
@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: np.roll(data, 20, axis=1),
        lambda data: data * (-1) ** np.arange(SAMPLE_COUNT)[:, None],
        lambda data: data[:, np.random.default_rng(0).permutation(SAMPLE_COUNT)],
        lambda data: data[..., np.random.default_rng(0).permutation(2 * IMAGE_SIDE)],
        lambda data: draw_complex_noise(0, *data.shape),
    ],
    ids=["delayed", "alternating", "readouts shuffled", "points shuffled", "noise alone"],
)
def test_misfit_check_rejects_corrupted_data(scan, dictionary, corrupt_data):
    with pytest.raises(ValueError, match=r"left unexplained.*Likely causes.*insist=True"):
        reconstruct(replace_data(scan, corrupt_data(scan.data[:2])), dictionary)


@pytest.mark.slow
def test_misfit_check_rejects_wrong_coils_unless_insist_is_set(scan, dictionary):
    coils = np.roll(simulate_coils(IMAGE_SIDE), 3, axis=0)
    with pytest.raises(ValueError, match="sensitivities of another scan"):
        reconstruct(scan, dictionary, coils)
    assert reconstruct(scan, dictionary, coils, insist=True).unexplained > 0.5


@pytest.mark.slow
def test_misfit_check_accepts_small_delay_and_strong_noise(scan, dictionary):
    phase_jitter = np.exp(0.1j * np.random.default_rng(0).standard_normal((SAMPLE_COUNT, 1)))
    delayed_data = ndimage.shift(scan.data, (0, 0, 0.25), mode="nearest") * phase_jitter
    assert 0.05 < reconstruct(replace_data(scan, delayed_data), dictionary).unexplained < 0.3
    noisy_data = scan.data + 10 * NOISE * draw_complex_noise(0, *scan.data.shape)
    assert reconstruct(replace_data(scan, noisy_data), dictionary).noise == pytest.approx(10 * NOISE, rel=0.1)


def test_sampling_check_rejects_scan_that_crosses_center_once(dictionary):
    trajectory = build_cartesian_trajectory(np.arange(SAMPLE_COUNT) // 10, IMAGE_SIDE)
    kspace = acquire(PHANTOM, dictionary.sequence, EPG(), trajectory, coils=1)
    with pytest.raises(ValueError, match="only in 50 samples, from 180 to 229 of 400"):
        reconstruct(kspace, dictionary)
