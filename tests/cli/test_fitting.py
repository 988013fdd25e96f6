"""The options for grids and matching: tissues outside the grid, and parameters other than T1 and T2."""

import nibabel
import numpy as np
import pytest

from epgnet import EPG, Sequence, trains, write_sequence


@pytest.fixture
def scan_sequence():
    return Sequence(trains.lobes([35, 60], 160), 12, 3, 20, pulse="ideal")


def test_match_needs_wide_grid_for_phantom_and_excludes_background_from_medians(run_cli, scan_sequence):
    images = np.random.default_rng(0).normal(0, 0.002, (20, 20, 160))
    images[:8, :8] += EPG().simulate(scan_sequence, 60, 40).signal
    np.save("images.npy", images)
    run_cli("dictionary scan.csv -o d.npz")
    error = run_cli("match d.npz images.npy -o maps.npz", expected_status=1)
    assert "--grid wide" in error
    assert "pass --insist." in error
    assert "64 of them (100.0%)" in run_cli("match d.npz images.npy --insist -o maps.npz")
    assert np.load("maps.npz")["at_edge"][:8, :8].all()

    run_cli("dictionary scan.csv --grid wide -o d.npz")
    output = run_cli("match d.npz images.npy --refine -o maps.npz")
    words = output.partition("Medians of 64 strong voxels: T1 ")[2].split()
    assert (float(words[0]), float(words[3])) == pytest.approx((60, 40), rel=0.01)
    assert "0 of them" in output


def test_measured_map_error_names_option_for_its_axis(run_cli):
    run_cli("dictionary scan.csv --t1-ms 900 --t2-ms 80 -o d.npz")
    np.save("images.npy", np.ones((2, 3, 160)))
    np.save("b1.npy", np.full((2, 3), 0.9))
    assert "with --b1-range." in run_cli(
        "match d.npz images.npy --b1-map b1.npy -o maps.npz", expected_status=1
    )


def test_b0_works_as_axis_output_map_and_measured_map(run_cli, scan_sequence):
    balanced_sequence = scan_sequence.replace(spoiling="none", phase_deg=180 * np.arange(160))
    write_sequence("balanced.csv", balanced_sequence)
    b0_hz = np.array([[-7.3, 2.6, 5.5], [0.4, -1.2, 8.1]])
    np.save("b0.npy", b0_hz)
    np.save("images.npy", EPG().simulate(balanced_sequence, 900, 80, b0_hz=b0_hz).signal)
    axis_options = "--t1-range 500 2000 6 --t2-range 40 160 6 --b0-range -10 10 11"
    assert "B0 -10 to 10 Hz" in run_cli(f"dictionary balanced.csv {axis_options} -o d.npz")
    for map_option in ("", "--b0-map b0.npy"):
        assert " Hz, score" in run_cli(
            f"match d.npz images.npy {map_option} --refine -o maps.nii -o maps.png"
        )
        np.testing.assert_allclose(nibabel.load("maps_b0_hz.nii").get_fdata()[..., 0], b0_hz, atol=0.02)
        np.testing.assert_allclose(nibabel.load("maps_t2_ms.nii").get_fdata(), 80, rtol=0.005)
