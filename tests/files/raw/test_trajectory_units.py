import numpy as np
import pytest
from raw_scans import SAMPLE_COUNT, SEQUENCE, SPOKES, build_train, write_mrd

from epgnet import read_raw
from epgnet.files.raw.trajectory_units import infer_image_shape


@pytest.mark.parametrize(
    "units_per_cycle", [1 / 16, 2 * np.pi / 16, 1 / 8, 1, 2, 1 / 0.16, 2 * np.pi / 0.16, 1 / 160]
)
def test_trajectory_unit_is_inferred(mrd_path, units_per_cycle):
    acquisitions = build_train(positions=SPOKES * units_per_cycle)
    write_mrd(mrd_path, acquisitions, encoded_space=(32, SAMPLE_COUNT, 1, 320, 160, 5))
    np.testing.assert_allclose(read_raw(mrd_path, SEQUENCE)[0].trajectory, SPOKES, atol=1e-4)


def test_ambiguous_trajectory_unit_must_be_passed(mrd_path):
    write_mrd(mrd_path, build_train(positions=SPOKES * 0.7 / 16))
    with pytest.raises(ValueError, match=r"trajectory's unit cannot be inferred.*trajectory_unit="):
        read_raw(mrd_path, SEQUENCE)
    raw = read_raw(mrd_path, SEQUENCE, trajectory_unit="cycles/voxel")
    np.testing.assert_allclose(raw[0].trajectory, 0.7 * SPOKES, atol=1e-4)


@pytest.mark.parametrize(("extent", "expected_side"), [(128.55, 256), (49.5, 100), (110, 220), (7.75, 16)])
def test_infer_image_shape_covers_trajectory_without_matrix(extent, expected_side):
    trajectory = np.array([[[extent, 0], [0, -0.98 * extent]]])
    assert infer_image_shape(None, trajectory) == (expected_side, expected_side)
