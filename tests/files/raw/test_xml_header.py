import ismrmrd
import numpy as np
import pytest
from helpers import SAMPLE_FILES
from raw_scans import AXIAL_DIRECTIONS, build_acquisition, locate_peak_mm, simulate_point_source, write_mrd

from epgnet import Sequence, datasets, read_raw


def test_komamri_file_has_fov_in_metres_and_spokes_in_slice_counter():
    raw = read_raw(datasets.fetch("komamri/radial.mrd"), Sequence(np.full(500, 30), 12, 3, pulse="ideal"))
    assert len(raw) == 1
    assert raw.shape == (100, 100)
    assert raw[0].data.shape == (1, 500, 100)
    assert raw.header.get_zooms() == pytest.approx((2.3, 2.3, 1))
    np.testing.assert_allclose(np.linalg.norm(np.diff(raw[0].trajectory, axis=1), axis=2), 1, atol=1e-3)


def test_cartesian_trajectory_follows_counters_and_removes_oversampling(mrd_path):
    line_indices = np.arange(48) % 16
    kx_per_mm = (np.arange(32) - 16) / 320
    ky_per_mm = (line_indices[:, None] - 7) / 160
    k_per_mm = np.stack(np.broadcast_arrays(kx_per_mm, ky_per_mm), axis=-1)
    # The stronger source lies outside the image, in the oversampled margin.
    data = simulate_point_source(k_per_mm, [30, -20]) + 2 * simulate_point_source(k_per_mm, [110, 40])
    acquisitions = []
    for index, values in enumerate(data):
        is_reversed = index % 2 == 1
        acquisition = build_acquisition(
            values[:, ::-1] if is_reversed else values,
            flag=ismrmrd.ACQ_IS_REVERSE if is_reversed else None,
            counters={"kspace_encode_step_1": line_indices[index]},
            center_sample=16,
            **AXIAL_DIRECTIONS,
        )
        acquisitions.append(acquisition)
    write_mrd(
        mrd_path,
        acquisitions,
        encoded_space=(32, 16, 1, 320, 160, 5),
        trajectory_type="cartesian",
        limits_xml="<kspace_encoding_step_1><center>7</center></kspace_encoding_step_1>",
    )
    raw = read_raw(mrd_path, Sequence(np.full(48, 30), 12, 3, pulse="ideal"))
    np.testing.assert_allclose(locate_peak_mm(raw, smoothing=0), [30, -20, 0], atol=0.01)


def test_reversed_readout_has_kx_zero_at_center_sample():
    path = SAMPLE_FILES / "raw" / "reversed_asymmetric_echo.mrd"
    raw = read_raw(path, Sequence([20] * 32, 10, 4, pulse="ideal"))
    np.testing.assert_array_equal(raw[0].trajectory[0, :, 0], np.arange(24) - 8)
    np.testing.assert_array_equal(raw[0].trajectory[1, :, 0], 15 - np.arange(24))
