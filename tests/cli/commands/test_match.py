import json
from pathlib import Path

import nibabel
import numpy as np
from scipy.io import loadmat, savemat

from epgnet import EPG, Dictionary

T1_MS = np.array([[500, 900, 1400], [900, 1400, 500]])
T2_MS = np.array([[50, 80, 120], [120, 50, 80]])


def simulate_images(sequence, b1=1.0):
    return EPG().simulate(sequence, T1_MS, T2_MS, b1).signal


def test_match_writes_nifti_maps_for_schedule_in_two_text_files(run_cli, scan_sequence, grid_options):
    np.savetxt("fa.txt", np.radians(scan_sequence.flip_deg))
    np.savetxt("tr.txt", scan_sequence.tr_ms)
    command_line = (
        f"dictionary fa.txt --tr-ms tr.txt --te-ms 3 --ti-ms 20 --pulse gaussian {grid_options} -o d.npz"
    )
    assert "Pass --flip-unit rad, --flip-unit deg or" in run_cli(command_line, expected_status=1)
    assert "9 atoms x 160 samples" in run_cli(f"{command_line} --flip-unit rad")
    affine = np.diag([2, 3, 4, 1])
    nibabel.Nifti1Image(2j * simulate_images(scan_sequence)[:, :, None], affine).to_filename("images.nii.gz")
    run_cli("match d.npz images.nii.gz -o maps.nii -o maps.npz")
    np.testing.assert_array_equal(nibabel.load("maps_t2_ms.nii").get_fdata()[..., 0], T2_MS)
    np.testing.assert_array_equal(nibabel.load("maps_t1_ms.nii").affine, affine)
    np.testing.assert_allclose(np.load("maps.npz")["pd"], 2j, atol=0.01)


def test_match_combines_basis_b1_map_and_refinement(run_cli, scan_sequence):
    axis_options = "--t1-range 400 1600 8 --t2-range 40 130 8 --b1-range 0.8 1.2 3"
    run_cli(f"dictionary scan.csv {axis_options} --rank 8 -o d.npz")
    basis = Dictionary.load("d.npz").basis
    b1 = np.array([[0.8, 1, 1.2], [1.2, 0.9, 1]])
    coefficients = np.moveaxis(simulate_images(scan_sequence, b1) @ basis.T, -1, 0)
    savemat("scan.mat", {"coefficients": coefficients, "field": b1})
    command_line = "match d.npz scan.mat --basis d.npz --b1-map scan.mat --refine -o maps.mat"
    assert "as in --b1-variable " in run_cli(command_line, expected_status=1)
    run_cli(f"{command_line} --b1-variable field")
    maps = loadmat("maps.mat")
    np.testing.assert_allclose([maps["t1_ms"], maps["t2_ms"], maps["b1"]], [T1_MS, T2_MS, b1], rtol=0.01)


def test_match_detects_magnitude_images(run_cli, scan_sequence, grid_options):
    run_cli(f"dictionary scan.csv {grid_options} -o d.npz")
    np.save("images.npy", np.abs(simulate_images(scan_sequence)))
    assert "magnitudes" in run_cli("match d.npz images.npy -o maps.npz")
    np.testing.assert_array_equal(np.load("maps.npz")["t1_ms"], T1_MS)
    assert "as magnitudes" in run_cli("match d.npz images.npy --refine -o maps.npz")
    assert "as simulated" in run_cli("match d.npz images.npy --no-magnitude -o maps.npz")


def test_match_writes_bids_maps_with_sequence_in_sidecar(run_cli, scan_sequence, grid_options):
    np.save("images.npy", EPG().simulate(scan_sequence, T1_MS, T2_MS).signal)
    run_cli(f"dictionary scan.csv {grid_options} -o d.npz")
    assert "--bids applies only to NIfTI" in run_cli("match d.npz images.npy --bids -o a.npz", 1)
    run_cli("match d.npz images.npy --bids -o sub-01.nii.gz")
    np.testing.assert_allclose(1000 * nibabel.load("sub-01_T1map.nii.gz").get_fdata()[..., 0], T1_MS, 1e-6)
    fields = json.loads(Path("sub-01_T1map.json").read_text())
    assert (fields["Units"], fields["Settings"]["refine"]) == ("s", False)
    assert fields["Sequence"]["pulse"] == "Pulse.gaussian()"
