from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from epgnet import EPG, Dictionary
from epgnet.files import Images


def build_affine(voxel_mm, shape, rotation_deg=(0, 0, 0), center_mm=(0, 0, 0)):
    matrix = Rotation.from_euler("xyz", rotation_deg, degrees=True).as_matrix() * voxel_mm
    return nibabel.affines.from_matvec(matrix, center_mm - matrix @ (np.array(shape) - 1) / 2)


def build_images(data, affine):
    header = None if affine is None else nibabel.Nifti1Image(np.zeros((1, 1, 1)), affine).header
    return Images(data, Path("map.nii"), header)


def evaluate_linear_field(shape, affine):
    return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [2, -1, 0.5]


SCAN_SHAPE = (8, 6, 3)
SCAN_AFFINE = build_affine([2, 2, 5], SCAN_SHAPE)
SCAN = build_images(np.zeros((*SCAN_SHAPE, 4)), SCAN_AFFINE)
MAP_AFFINE = build_affine([4, 4, 5], (4, 3, 3))


@given(st.tuples(*[st.sampled_from([0, 20, 90, 135])] * 3), st.sampled_from([4, -4]))
def test_resampled_linear_field_is_exact(rotation_deg, voxel_mm):
    affine = build_affine([voxel_mm, 5, 6], (9, 9, 9), rotation_deg)
    actual = build_images(evaluate_linear_field((9, 9, 9), affine), affine).resample_to(SCAN)
    np.testing.assert_allclose(actual, evaluate_linear_field(SCAN_SHAPE, SCAN_AFFINE), atol=1e-4)


def test_match_resamples_b1_map_by_its_affine(lobes):
    b1 = np.broadcast_to(np.linspace(0.8, 1.15, 8)[:, None, None], SCAN_SHAPE)
    simulator = EPG()
    dictionary = Dictionary.simulate(lobes, simulator, t1_ms=900, t2_ms=[60, 80, 100], b1=b1[:, 0, 0])
    images = build_images(simulator.simulate(lobes, 900, 80, b1).signal, SCAN_AFFINE)
    maps = dictionary.match(images, b1=build_images(b1[::-1], build_affine([-2, 2, 5], SCAN_SHAPE)))
    np.testing.assert_allclose(maps.b1, b1)
    np.testing.assert_array_equal(maps.t2_ms, 80)


def test_resampling_flips_map_of_same_shape():
    values = np.random.default_rng(0).random(SCAN_SHAPE)
    actual = build_images(values, build_affine([-2, 2, 5], SCAN_SHAPE)).resample_to(SCAN)
    np.testing.assert_allclose(actual, values[::-1])


def test_resampling_converts_metres():
    measured_map = build_images(np.ones((4, 3, 3)), np.diag([1e-3, 1e-3, 1e-3, 1]) @ MAP_AFFINE)
    measured_map.header.set_xyzt_units("meter")
    np.testing.assert_allclose(measured_map.resample_to(SCAN), 1)


def test_single_slice_covers_its_thickness_and_no_more():
    affine = build_affine([4, 4, 5], (3, 3, 1), center_mm=(2, 0, 1))
    expected = np.full(SCAN_SHAPE, np.nan)
    expected[2:, :, 1] = 0.9
    np.testing.assert_allclose(build_images(np.full((3, 3), 0.9), affine).resample_to(SCAN), expected)


@pytest.mark.parametrize("background", [0, np.nan])
@pytest.mark.parametrize("value", [0.9, -40])
def test_background_does_not_leak_into_object(background, value):
    values = np.full((4, 3, 3), float(value))
    values[:2] = background
    np.testing.assert_allclose(build_images(values, MAP_AFFINE).resample_to(SCAN)[::2, ::2], values)


def test_map_without_affine_is_kept_on_same_shape():
    values = np.random.default_rng(0).random(SCAN_SHAPE)
    np.testing.assert_array_equal(build_images(values, None).resample_to(SCAN), values)


@pytest.mark.parametrize(
    ("values", "affine", "message"),
    [
        (np.ones((4, 3, 3)), None, "it has no position"),
        (np.ones((4, 3, 3)), np.eye(4), "it has no position"),
        (np.ones(SCAN_SHAPE), np.eye(4), "another affine"),
        (np.ones((4, 3, 3)), build_affine([4, 4, 5], (4, 3, 3), center_mm=(0, 0, 40)), "covers none"),
        (np.ones((4, 3, 3, 2)), MAP_AFFINE, "single volume"),
        (np.ones((4, 3, 3), complex), MAP_AFFINE, "complex"),
    ],
)
def test_resampling_raises_for_unusable_map(values, affine, message):
    with pytest.raises(ValueError, match=message):
        build_images(values, affine).resample_to(SCAN)


def test_resampling_raises_without_form_code_or_scan_geometry():
    measured_map = build_images(np.ones((4, 3, 3)), MAP_AFFINE)
    with pytest.raises(ValueError, match="the images have no position"):
        measured_map.resample_to(build_images(SCAN.data, None))
    with pytest.raises(ValueError, match="read_images"):
        measured_map.resample_to(SCAN.data)
    measured_map.header["sform_code"] = 0
    with pytest.raises(ValueError, match="it has no position"):
        measured_map.resample_to(SCAN)
