import numpy as np
import pytest
from scipy.spatial import KDTree

from epgnet.reconstruction import cartesian, radial, spiral


def test_radial_spokes_cross_center_at_golden_angle():
    spokes = radial(64, 50) @ [1, 1j]
    assert spokes.shape == (50, 128)
    assert not spokes[:, 64].any()
    np.testing.assert_allclose(np.abs(np.diff(spokes)), 0.5, rtol=1e-4)
    np.testing.assert_allclose(np.angle(spokes[1:, 0] / spokes[:-1, 0], deg=True), 111.246, atol=1e-3)
    np.testing.assert_array_equal(radial(64, 25, spokes=2).reshape(50, 128, 2), radial(64, 50))


@pytest.mark.parametrize("build_trajectory", [radial, spiral])
def test_trajectory_reaches_edge_of_each_axis(build_trajectory):
    np.testing.assert_allclose(
        np.abs(build_trajectory((64, 41), 300)).max(axis=(0, 1)), [32, 20.5], rtol=0.02
    )


def test_evenly_rotated_spiral_arms_meet_nyquist():
    arm = spiral(64, 1, interleaves=8)[0] @ [1, 1j]
    points = np.outer(arm, np.exp(2j * np.pi * np.arange(8) / 8)).ravel()
    query_points = np.random.default_rng(0).uniform(-21, 21, (2000, 2))
    assert 0.45 < KDTree(np.c_[points.real, points.imag]).query(query_points)[0].max() < 0.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((64, 0), "samples = 0"), (((8, 8, 8), 5), "not 2-D"), ((1024, 10**5, 4096), "The limit is")],
)
def test_radial_rejects_invalid_sizes(arguments, message):
    with pytest.raises(ValueError, match=message):
        radial(*arguments)


def test_cartesian_repeats_the_rows_of_the_dft_grid_in_order():
    lines = cartesian((9, 8), 20)
    row_frequencies, column_frequencies = (np.fft.fftshift(np.fft.fftfreq(side, 1 / side)) for side in (9, 8))
    np.testing.assert_allclose(lines[:, 3, 0], np.resize(row_frequencies, 20))
    np.testing.assert_allclose(lines[11, :, 1], column_frequencies)
