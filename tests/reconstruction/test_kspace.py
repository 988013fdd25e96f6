import numpy as np
import pytest

from epgnet.reconstruction import KSpace, radial

SHAPE = (64, 48)
TRAJECTORY = radial(SHAPE, 20)
DATA = np.ones((3, 20, 128), np.complex64)


@pytest.mark.parametrize(
    ("trajectory", "message"),
    [
        (TRAJECTORY / SHAPE, "cycles per field of view"),
        (2 * np.pi * TRAJECTORY / SHAPE, "cycles per field of view"),
        (TRAJECTORY / 0.25, "cycles per field of view"),
        (TRAJECTORY + np.array(SHAPE) / 2, "cycles per field of view"),
        (TRAJECTORY[..., ::-1], "swapped"),
        (TRAJECTORY.transpose(2, 0, 1), r"\(samples, points, 2\)"),
        (TRAJECTORY @ [1, 1j], r"\(samples, points, 2\)"),
        (TRAJECTORY.transpose(1, 0, 2), "128 samples of 20 points"),
        (TRAJECTORY * np.nan, "not finite"),
    ],
)
def test_kspace_rejects_wrong_trajectory_units_and_axes(trajectory, message):
    with pytest.raises(ValueError, match=message):
        KSpace(DATA, trajectory, SHAPE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA.transpose(1, 2, 0), r"Pass data of shape \(coils, 20, 128\)"),
        (DATA[0], r"Pass data of shape \(coils, 20, 128\)"),
        (DATA.real, "complex"),
        (DATA * 0, "zero everywhere"),
        (DATA * np.nan, r"data\[0, 0, 0\].*not finite"),
    ],
)
def test_kspace_rejects_invalid_data(data, message):
    with pytest.raises(ValueError, match=message):
        KSpace(data, TRAJECTORY, SHAPE)


def test_kspace_accepts_slight_overshoot_and_finer_grid():
    assert KSpace(DATA, 1.02 * TRAJECTORY, SHAPE).shape == SHAPE
    assert repr(KSpace(DATA, TRAJECTORY, 128)).endswith("128 x 128 image: 3 coils x 20 samples x 128 points")


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (np.ones((64, 8), complex), r"shape \(8, points\)"),
        (np.ones((8, 64)), "Pass complex"),
        (np.full((8, 64), np.nan * 1j), "not finite"),
        (np.zeros((8, 64), complex), r"noise\[0\] is zero"),
    ],
)
def test_kspace_rejects_invalid_noise_scan(scan, noise, message):
    with pytest.raises(ValueError, match=message):
        KSpace(scan.data, scan.trajectory, scan.shape, noise=noise)
