import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
from dicom_files import ECHO_DATA, NORMAL, ORIENTATION, TE_MS, build_echo_images, save_datasets

from epgnet import Maps, read_images, write_maps


def test_written_maps_have_the_dicom_geometry_and_no_patient_data(tmp_path):
    images = read_images(save_datasets(tmp_path / "scan", build_echo_images(ECHO_DATA, TE_MS)))
    maps = Maps(*np.ones((5, 6, 5, 3)))
    paths = write_maps([tmp_path / name for name in ("m.nii", "m.npz", "m.mat", "m.png")], maps, images)
    voxel_index = [5, 2, 1]
    row, column, slice_index = voxel_index
    in_plane_lps_mm = [10, -20, 30] + np.array([3 * column, 2 * row]) @ np.reshape(ORIENTATION, (2, 3))
    expected = (in_plane_lps_mm + 4 * slice_index * NORMAL) * [-1, -1, 1]
    header = nibabel.load(tmp_path / "m_t2_ms.nii").header
    for affine in (header.get_sform(), header.get_qform()):
        assert nibabel.affines.apply_affine(affine, voxel_index) == pytest.approx(expected, abs=1e-3)
    for path in paths:
        assert not any(text in path.read_bytes() for text in (b"Lovelace", b"SECRET", b"scan1"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_affine_of_a_philips_file_matches_nibabel(tmp_path):
    from nibabel.nicom import dicomwrappers

    compressed_path = Path(dicomwrappers.__file__).parent / "tests" / "data" / "philips_mprage.dcm.gz"
    path = tmp_path / "mprage"
    path.write_bytes(gzip.decompress(compressed_path.read_bytes()))
    images = read_images(path)
    assert images.shape == (256, 256, 176, 1)
    expected = np.diag([-1, -1, 1, 1]) @ dicomwrappers.wrapper_from_file(path).affine
    # nibabel counts the slices from the other end.
    if expected[:3, 2] @ images.affine[:3, 2] < 0:
        expected = expected @ nibabel.affines.from_matvec(np.diag([1, 1, -1]), [0, 0, 175])
    assert images.affine == pytest.approx(expected, abs=0.02)
