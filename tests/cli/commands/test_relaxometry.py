import numpy as np
import pytest
from dicom_files import build_echo_images, build_enhanced_file, build_inversion_images, save_datasets

from epgnet import EPG, Dictionary, datasets, read_images, read_sequence
from epgnet.cli import main
from epgnet.regions import measure


def compute_nist_errors(series_name, output_directory):
    """Map a series of the NIST phantom, and return the absolute error of each sphere in percent."""
    phantom = datasets.nist_phantom(series_name)
    output_path = output_directory / "maps.nii"
    assert main(["relaxometry", str(phantom.folder), "-o", str(output_path), "--pulse", "sinc"]) == 0
    regions = measure(output_directory / f"maps_{phantom.parameter}.nii", phantom.labels, phantom.reference)
    return np.abs(regions.error_percent)


def map_dicom_files(directory, dicom_datasets):
    """Save the datasets under `directory`, run the command on them, and return the maps."""
    scan_directory = save_datasets(directory / "scan", dicom_datasets)
    output_path = directory / "maps.npz"
    assert main(["relaxometry", str(scan_directory), "-o", str(output_path), "--pulse", "ideal"]) == 0
    return np.load(output_path)


def simulate_decay(te_ms, t2_ms):
    """Return uniform echo images (2, 2, 1, echoes)."""
    return 1900 * np.exp(-te_ms / np.full((2, 2, 1, 1), t2_ms))


@pytest.mark.slow
def test_relaxometry_measures_t2_of_nist_phantom(tmp_path):
    assert np.median(compute_nist_errors("multi_echo", tmp_path)) < 6


def test_foreground_includes_every_sphere_of_nist_phantom():
    phantom = datasets.nist_phantom("multi_echo")
    sequence = read_sequence(phantom.folder, pulse="sinc")
    dictionary = Dictionary.simulate(sequence, EPG(), t1_ms=1000, t2_ms=np.geomspace(4, 4000, 60))
    foreground = dictionary.match(read_images(phantom.folder)).foreground
    assert foreground[phantom.labels > 0].all()
    assert not foreground[:15].any()


@pytest.mark.slow
def test_relaxometry_measures_t1_of_nist_phantom(tmp_path):
    errors_percent = compute_nist_errors("inversion_recovery", tmp_path)
    assert errors_percent[:10].max() < 6
    assert errors_percent[10:].max() < 12


@pytest.mark.parametrize(("vendor", "component"), [("Philips", "real"), ("GE", "magnitude")])
def test_relaxometry_t1_is_unbiased_by_incomplete_inversion(tmp_path, vendor, component):
    t1_ms = np.array([[300, 800], [1300, 1900]])[..., None]
    ti_ms = np.array([50, 150, 400, 800, 1600, 2900])
    images = 1900 * (1 - (1 + 0.9 * (1 - np.exp(-(6000 - ti_ms) / t1_ms))) * np.exp(-ti_ms / t1_ms))
    if component == "magnitude":
        images = np.abs(images)
    dicom_datasets = build_inversion_images(images, ti_ms, vendor, component, RepetitionTime=6000)
    assert map_dicom_files(tmp_path, dicom_datasets)["t1_ms"] == pytest.approx(t1_ms[..., 0], rel=0.01)


@pytest.mark.parametrize(
    ("components", "options", "extra_maps"),
    [
        (["magnitude"], ["--b1", "1"], []),
        (["magnitude"], [], ["b1"]),
        (["magnitude", "phase"], ["--b1", "1"], ["pd_phase_deg"]),
    ],
)
def test_relaxometry_writes_only_measured_maps(tmp_path, components, options, extra_maps):
    te_ms = 10 * np.arange(1, 7)
    scan_directory = save_datasets(
        tmp_path / "scan", build_echo_images(simulate_decay(te_ms, 60), te_ms, "Siemens", components)
    )
    arguments = [str(scan_directory), "--pulse", "ideal", "-o", str(tmp_path / "a.nii"), *options]
    assert main(["relaxometry", *arguments]) == 0
    map_names = {path.stem.removeprefix("a_") for path in tmp_path.glob("a_*")}
    assert map_names == {"t2_ms", "pd", "score", "at_edge", *extra_maps}


def test_relaxometry_reads_complex_echoes_from_enhanced_file(tmp_path):
    t2_ms = np.geomspace(20, 300, 8).reshape(2, 2, 2, 1)
    te_ms = 10 * np.arange(1, 13)
    images = 1900 * np.exp(1j * np.log(t2_ms) - te_ms / t2_ms)
    dicom_datasets = build_echo_images(images, te_ms, "Philips", ["magnitude", "phase"])
    maps = map_dicom_files(tmp_path, [build_enhanced_file(dicom_datasets)])
    assert maps["t2_ms"] == pytest.approx(t2_ms[..., 0], rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--pulse"),
        ("--pulse sinc --series 9", "no series 9"),
        ("--pulse sinc --refocusing-width 2", "--refocusing-width does not apply"),
        ("--pulse sinc --b1-map b1.npy", "adiabatic"),
    ],
)
def test_relaxometry_error_prints_one_line_and_writes_no_file(tmp_path, capsys, options, message):
    scan_directory = save_datasets(
        tmp_path / "scan", build_inversion_images(np.ones((2, 2, 3)), (50, 400, 1100))
    )
    assert main(["relaxometry", str(scan_directory), "-o", str(tmp_path / "maps.nii"), *options.split()]) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert message in error_line
    assert list(tmp_path.iterdir()) == [scan_directory]


def test_match_selects_one_series_in_dicom_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    te_ms = 10 * np.arange(1, 7)
    for series_number, t2_ms in {3: 40, 4: 80}.items():
        save_datasets(
            tmp_path / "scan", build_echo_images(simulate_decay(te_ms, t2_ms), te_ms, series=series_number)
        )
    sequence = read_sequence("scan", series=4, pulse="ideal")
    Dictionary.simulate(sequence, EPG(), t1_ms=1000, t2_ms=[20, 40, 80, 160]).save("atoms.npz")
    assert main(["match", "atoms.npz", "scan", "--series", "4", "-o", "maps.npz"]) == 0
    assert (np.load("maps.npz")["t2_ms"] == 80).all()
