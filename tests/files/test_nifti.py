import nibabel
import numpy as np
import pytest
from image_samples import IMAGE_SERIES, SAMPLE_DIRECTORY, SCAN_AFFINE, create_ramp_maps, write_and_read_scan

from epgnet import Dictionary, Sequence, read_images, write_maps


def test_nifti_scaling_is_applied(tmp_path):
    image = nibabel.Nifti1Image(IMAGE_SERIES.real.astype(np.int16), np.eye(4))
    image.header.set_slope_inter(0.5, -3)
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(read_images(tmp_path / "a.nii"), IMAGE_SERIES.real / 2 - 3)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_quaternion_rounded_above_unit_norm_gives_affine(tmp_path, image_class):
    header = image_class(IMAGE_SERIES, None).header
    header["qform_code"] = 1
    header["quatern_c"] = 0.7071072
    header["quatern_d"] = 0.7071072
    image_class(IMAGE_SERIES, None, header).to_filename(tmp_path / "a.nii")
    images = read_images(tmp_path / "a.nii")
    np.testing.assert_allclose(images.affine[:3, :3], [[-1, 0, 0], [0, 0, 1], [0, 1, 0]], atol=1e-3)
    np.testing.assert_array_equal(images, IMAGE_SERIES)


def test_nifti_maps_are_written_for_quaternion_above_unit_norm(tmp_path):
    images = read_images(SAMPLE_DIRECTORY / "quaternion.nii")
    sequence = Sequence(np.full(images.shape[-1], 30), 12, 3, pulse="ideal")
    maps = Dictionary(sequence, np.ones((1, len(sequence))), 900, 80).match(images)
    first_path, *_ = write_maps(tmp_path / "maps.nii", maps, like=images)
    np.testing.assert_allclose(nibabel.load(first_path).affine, np.diag([2, 2, 3, 1]))


def test_nifti_maps_copy_geometry_but_not_dtype_or_scaling(tmp_path):
    maps = create_ramp_maps(4, 5, 3)
    files = write_maps(tmp_path / "v1.2.nii.gz", maps, like=write_and_read_scan(tmp_path / "scan.nii"))
    expected = maps.arrays() | {"pd": np.abs(maps.pd), "pd_phase_deg": 90 + 0 * maps.b1}
    assert [file.name for file in files] == [f"v1.2_{name}.nii.gz" for name in expected]
    for file, values in zip(files, expected.values(), strict=True):
        image = nibabel.load(file)
        np.testing.assert_allclose(image.get_fdata(), values, rtol=1e-6)
        np.testing.assert_allclose(
            [image.get_sform(), image.get_qform()], [SCAN_AFFINE, SCAN_AFFINE], atol=1e-6
        )
        header = image.header
        assert (header.get_data_dtype(), header["qform_code"], header["cal_max"]) == (np.float32, 1, 0)
        assert header.get_xyzt_units()[0] == "mm"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "diagonal"),
    [
        ({"qform_code": 1, "quatern_c": 0.7071072, "quatern_d": 0.7071072}, [2, 2, 3, 1]),  # rounded up
        ({"srow_z": 0}, [2, 2, 0, 1]),  # a slice with no thickness
    ],
)
def test_nifti_maps_are_written_for_degenerate_geometry(tmp_path, fields, diagonal):
    data = np.ones((4, 5, 3, 7), "f4")
    header = nibabel.Nifti1Image(data, np.diag([2, 2, 3, 1])).header
    for field, value in fields.items():
        header[field] = value
    nibabel.Nifti1Image(data, None, header).to_filename(tmp_path / "scan.nii")
    paths = [tmp_path / "a.nii", tmp_path / "a.png"]
    image = nibabel.load(
        write_maps(paths, create_ramp_maps(4, 5, 3), like=read_images(tmp_path / "scan.nii"))[0]
    )
    np.testing.assert_array_equal(image.affine, np.diag(diagonal))
    assert np.linalg.det(image.get_qform()) == pytest.approx(12)
