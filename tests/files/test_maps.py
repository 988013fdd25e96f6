import os
from dataclasses import replace

import numpy as np
import pytest
from image_samples import SCAN_AFFINE, create_ramp_maps, write_and_read_scan
from scipy.io import loadmat

from epgnet import write_maps


@pytest.mark.parametrize(("name", "load_archive"), [("a.npz", np.load), ("a.MAT", loadmat)])
def test_write_maps_stores_every_map_in_archive(tmp_path, name, load_archive):
    maps = create_ramp_maps(4, 5, 3)
    write_maps(tmp_path / name, maps, like=write_and_read_scan(tmp_path / "scan.nii"))
    stored = load_archive(str(tmp_path / name))
    for key, values in (maps.arrays() | {"affine": SCAN_AFFINE}).items():
        np.testing.assert_array_equal(stored[key], values)


@pytest.mark.parametrize("alias_kind", ["derived", "spelling", "symbolic", "hard", "directory"])
def test_write_maps_never_overwrites_input(tmp_path, alias_kind):
    input_path = tmp_path / "scan_pd.nii"
    images = write_and_read_scan(input_path)
    original_content = input_path.read_bytes()
    (tmp_path / "sub").mkdir()
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "symbolic_b1.nii").symlink_to(input_path)
    os.link(input_path, tmp_path / "hard_score.nii")
    name = {"derived": "scan", "spelling": "sub/../scan", "directory": "link/scan"}.get(
        alias_kind, alias_kind
    )
    with pytest.raises(ValueError, match="would overwrite the input"):
        write_maps(tmp_path / f"{name}.nii", create_ramp_maps(4, 5, 3), like=images)
    assert input_path.read_bytes() == original_content
    assert not list(tmp_path.glob("*t1_ms*"))


def test_write_maps_removes_outdated_map_but_not_foreign_file(tmp_path):
    maps = create_ramp_maps(4, 5)
    write_maps(tmp_path / "a.nii", maps)
    write_and_read_scan(tmp_path / "a_bound_fraction.nii")
    files = write_maps(tmp_path / "a.nii", replace(maps, others={}))
    sidecar_paths = [file.with_suffix(".json") for file in files]
    assert set(tmp_path.iterdir()) == {*files, *sidecar_paths, tmp_path / "a_bound_fraction.nii"}
    assert tmp_path / "a_at_edge.nii" in files


def test_write_maps_failure_keeps_previous_files(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    paths = [tmp_path / "a.nii", tmp_path / "a.npz", tmp_path / "a.mat"]
    write_maps(paths, create_ramp_maps(4, 5))
    original_content = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr("scipy.io.savemat", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_maps(paths, create_ramp_maps(6, 5))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == original_content


def test_write_maps_raises_for_invalid_arguments(tmp_path):
    with pytest.raises(ValueError, match="geometry does not apply"):
        write_maps(
            tmp_path / "a.nii", create_ramp_maps(5, 4, 3), like=write_and_read_scan(tmp_path / "scan.nii")
        )
    with pytest.raises(ValueError, match="names no format"):
        write_maps(tmp_path / "a.dcm", create_ramp_maps(4, 5))
    with pytest.raises(ValueError, match="name first"):
        write_maps(create_ramp_maps(4, 5), tmp_path / "a.npz")


def test_write_maps_omits_nifti_file_for_assumed_t1(tmp_path):
    files = write_maps(tmp_path / "a.nii", replace(create_ramp_maps(4, 5), assumed=("t1_ms", "b1")))
    assert [file.name for file in files[:2]] == ["a_t2_ms.nii", "a_b1.nii"]
