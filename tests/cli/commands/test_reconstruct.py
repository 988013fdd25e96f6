import gzip
import json
from pathlib import Path

import finufft
import ismrmrd
import nibabel
import numpy as np
import pulseq_scans
import pytest
from kspace_scans import build_field_map
from raw_scans import PATIENT_NAME, build_acquisition, build_radial_blocks, write_mrd

from epgnet import (
    EPG,
    Dictionary,
    Interpolated,
    Sequence,
    datasets,
    read_images,
    read_raw,
    read_sequence,
    trains,
    write_raw,
    write_sequence,
)
from epgnet.cli import main
from epgnet.datasets.phantom import PHANTOM_PATH
from epgnet.reconstruction import acquire, reconstruct, spiral

#: T1 in ms, T2 in ms and PD of white matter, grey matter and CSF.
TISSUES = np.array([[850, 60, 0.7], [1400, 90, 0.8], [4000, 1500, 1.0]])
#: The atlas has voxels of 1 mm, so this is also its number of voxels along each side.
FOV_MM = 224
COIL_COUNT = 8
POSITIONS_MM = np.arange(FOV_MM) - FOV_MM // 2


def load_tissue_fractions():
    """Return the fraction (x, y, tissues) of each tissue in each voxel of the atlas, padded to the FOV."""
    amounts = np.load(PHANTOM_PATH)["amounts"].astype(float)
    padding = [((FOV_MM - length) // 2, (FOV_MM - length + 1) // 2) for length in amounts.shape[:2]]
    amounts = np.pad(amounts, [*padding, (0, 0)])
    return amounts / np.maximum(amounts.sum(axis=2, keepdims=True), 1)


def build_coil_sensitivities():
    """Return Gaussian sensitivities (coils, x, y) with linear phases, whose centres lie on a ring."""
    directions = np.exp(2j * np.pi * np.arange(COIL_COUNT) / COIL_COUNT)[:, None, None]
    positions_mm = np.add.outer(POSITIONS_MM, 1j * POSITIONS_MM)
    squared_distances = np.abs(positions_mm / 130 - directions) ** 2
    return 0.7 * directions * np.exp(-squared_distances + 1j * (positions_mm / directions).real / 90)


def build_noise_mixing_matrix():
    """Return the matrix that turns white noise into noise that is unequal and correlated between coils."""
    coil_indices = np.arange(COIL_COUNT)
    correlation = 0.4 ** np.abs(np.subtract.outer(coil_indices, coil_indices))
    return np.linalg.cholesky(correlation) * np.geomspace(0.6, 1.7, COIL_COUNT)[:, None]


def downsample_fractions(fractions, matrix_size):
    """Average the atlas's tissue fractions over the larger voxels of the maps."""
    voxel_mm = FOV_MM / matrix_size
    centres_mm = (np.arange(matrix_size)[:, None] - matrix_size // 2) * voxel_mm
    overlaps_mm = np.clip(0.5 + voxel_mm / 2 - np.abs(POSITIONS_MM - centres_mm), 0, 1)
    weights = overlaps_mm / voxel_mm
    return np.einsum("ia,jb,abt->ijt", weights, weights, fractions, optimize=True)


def write_atlas_scan(directory, matrix_size, pulse_count, is_selective=False, noise=0.004):
    """Write scan.seq and raw.mrd without epgnet's physics.

    Isochromats follow the Bloch equation. Voxels of 1 mm mix three tissues, and the maps' voxels are larger.
    Returns the tissue fractions of the maps' voxels, and the signal of each tissue.
    """
    fov_m = FOV_MM / 1000
    flip_deg = trains.lobes([35, 45, 70, 45, 25], pulse_count)
    blocks, k_per_m = build_radial_blocks(flip_deg, matrix_size, fov_m, is_selective=is_selective)
    pulseq_scans.write_scan(directory / "scan.seq", blocks, fov=(fov_m, fov_m, 0.005))
    signals = [
        pd * pulseq_scans.simulate_bloch(blocks, t1_ms, t2_ms, selective=is_selective)
        for t1_ms, t2_ms, pd in TISSUES
    ]

    fractions = load_tissue_fractions()
    sensitivities = build_coil_sensitivities()
    k_rad_per_mm = [np.ascontiguousarray(2e-3 * np.pi * k_per_m[..., axis]).ravel() for axis in (0, 1)]
    kspace = 0
    for index, signal in enumerate(signals):
        tissue_kspace = finufft.nufft2d2(*k_rad_per_mm, sensitivities * fractions[..., index], nthreads=1)
        kspace = kspace + tissue_kspace.reshape(COIL_COUNT, pulse_count, -1) * signal[:, None]
    kspace *= matrix_size / FOV_MM**2

    rng = np.random.default_rng(0)
    mixing_matrix = build_noise_mixing_matrix()

    def generate_noise():
        return noise * mixing_matrix @ (rng.standard_normal((COIL_COUNT, 2 * matrix_size, 2)) @ [1, 1j])

    acquisitions = [
        build_acquisition(generate_noise(), flag=ismrmrd.ACQ_IS_NOISE_MEASUREMENT) for _ in range(16)
    ]
    acquisitions += [build_acquisition(samples + generate_noise()) for samples in kspace.swapaxes(0, 1)]
    write_mrd(directory / "raw.mrd", acquisitions, (matrix_size, matrix_size, 1, FOV_MM, FOV_MM, 5))
    return downsample_fractions(fractions, matrix_size), np.array(signals)


def compute_median_errors(directory, fractions, signals):
    """Return errors in percent for T1 and T2 (rows), in voxels of over half white or grey matter (columns).

    A mixed voxel has no single T1 or T2. Its expected value is the best fit to its exact, noise-free signal.
    """
    dictionary = Dictionary.simulate(read_sequence(directory / "scan.seq"), Interpolated(EPG()))
    pure_maps = dictionary.match(signals[:2], refine=True)
    np.testing.assert_allclose(np.transpose([pure_maps.t1_ms, pure_maps.t2_ms]), TISSUES[:2, :2], rtol=0.01)
    errors_percent = np.empty((2, 2))
    for column in (0, 1):
        is_tissue = fractions[..., column] > 0.5
        expected = dictionary.match(fractions[is_tissue] @ signals, refine=True)
        for row, name in enumerate(("t1_ms", "t2_ms")):
            actual = nibabel.load(directory / f"maps_{name}.nii.gz").get_fdata()[is_tissue, 0]
            errors_percent[row, column] = 100 * np.median(np.abs(actual / getattr(expected, name) - 1))
    return errors_percent


@pytest.mark.slow
def test_reconstruct_maps_independently_simulated_scan_and_omits_patient_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fractions, signals = write_atlas_scan(tmp_path, 112, 560)
    assert main(["reconstruct", "scan.seq", "raw.mrd", "-o", "maps.nii.gz", "-o", "maps.png"]) == 0
    assert (compute_median_errors(tmp_path, fractions, signals) < [[3], [6]]).all()
    assert nibabel.load("maps_pd.nii.gz").header.get_zooms() == (2, 2, 5)

    nifti_contents = [gzip.decompress(path.read_bytes()) for path in tmp_path.glob("maps_*.nii.gz")]
    sidecar_content = (tmp_path / "maps_t1_ms.json").read_bytes()
    printed_text = "".join(capsys.readouterr())
    for content in (
        *nifti_contents,
        sidecar_content,
        (tmp_path / "maps.png").read_bytes(),
        printed_text.encode(),
    ):
        assert PATIENT_NAME[:9].encode() not in content


@pytest.fixture
def scan_directory(tmp_path, monkeypatch):
    """Raw data of two slices, of which the first holds only noise, with a table as their schedule."""
    monkeypatch.chdir(tmp_path)
    sequence = Sequence(trains.lobes([35, 70], 200), 12, 3, 20, pulse="ideal")
    phantom = datasets.brain_phantom(24)
    brain_slice = acquire(phantom, sequence, EPG(), coils=2, noise=0.001)
    phantom.pd[:] = 0
    empty_slice = acquire(phantom, sequence, EPG(), coils=2, noise=0.001)
    write_raw("raw.mrd", [empty_slice, brain_slice])
    write_sequence("scan.csv", sequence)
    write_sequence("other.csv", sequence.replace(flip_deg=trains.lobes([70, 10, 70], 200)))
    return tmp_path


def test_reconstruct_accepts_empty_slice_in_volume(scan_directory):
    assert main(["reconstruct", "scan.csv", "raw.mrd", "-o", "maps.npz"]) == 0
    t1_ms = np.load("maps.npz")["t1_ms"]
    assert t1_ms.shape == (24, 24, 2)
    assert np.median(t1_ms[..., 1][datasets.brain_phantom(24).white_matter]) == pytest.approx(850, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("other.csv raw.mrd", "pass --insist."),
        ("raw.mrd scan.csv", "Name the sequence first"),
        ("scan.csv scan.csv", "cannot be read as ISMRMRD"),
        ("scan.csv raw.mrd --slices 2", "--slices 2 is not among"),
        ("scan.csv raw.mrd --magnitude", "raw data are complex"),
    ],
)
def test_reconstruct_error_prints_one_line_and_writes_no_file(scan_directory, capsys, arguments, message):
    assert main(f"reconstruct {arguments} -o maps.npz".split()) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not list(scan_directory.glob("maps*"))


@pytest.mark.slow
def test_reconstruct_deblurs_with_b0_map_on_another_grid(run_cli, scan_sequence):
    phantom = datasets.brain_phantom(24)
    trajectory = spiral(24, scan_sequence.n_samples, interleaves=4)
    time_ms = np.linspace(0, 9, trajectory.shape[1])
    fine_b0_hz = build_field_map((47, 47))
    kspace = acquire(
        phantom, scan_sequence, EPG(), trajectory, coils=2, time_ms=time_ms, b0_hz=fine_b0_hz[::2, ::2]
    )
    write_raw("raw.mrd", kspace, voxel_mm=(8, 8, 5))
    raw = read_raw("raw.mrd", scan_sequence)
    affine = raw.header.get_best_affine() @ np.diag([0.5, 0.5, 1, 1])
    nibabel.Nifti1Image(fine_b0_hz[:40, :, None], affine).to_filename("b0.nii")

    command_line = "reconstruct scan.csv raw.mrd --t1-range 300 5000 20 --t2-range 30 2000 20 --refine"
    run_cli(f"{command_line} -o blurred.npz")
    assert "no value for 96 of 576" in run_cli(f"{command_line} --b0-map b0.nii -o sharp.npz -o sharp.nii")
    mask = (phantom.white_matter | phantom.grey_matter) & (fine_b0_hz[::2, ::2] > 40)
    blurred_error, sharp_error = (
        np.abs(np.load(name)["t2_ms"][mask, 0] / phantom.t2_ms[mask] - 1).mean()
        for name in ("blurred.npz", "sharp.npz")
    )
    assert sharp_error < blurred_error / 3
    assert np.isnan(np.load("sharp.npz")["t1_ms"][20:]).all()
    assert json.loads(Path("sharp_t1_ms.json").read_text())["Settings"]["is_readout_b0_corrected"]

    dictionary = Dictionary.simulate(scan_sequence, EPG(), t1_ms=[500, 900, 1400], t2_ms=[50, 80, 120])
    result = reconstruct(raw, dictionary, b0_hz=read_images("b0.nii"), iterations=1, insist=True)
    assert result.coefficients[19].any() and not result.coefficients[20:].any()


@pytest.mark.slow
def test_reconstruct_raises_for_b0_map_without_times(run_cli, scan_directory):
    np.save("b0.npy", np.full((24, 24, 2), 20))
    assert "--b0-map needs the time" in run_cli("reconstruct scan.csv raw.mrd --b0-map b0.npy -o maps.npz", 1)
    assert not list(scan_directory.glob("maps*"))
