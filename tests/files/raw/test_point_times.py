from pathlib import Path

import ismrmrd
import nibabel
import numpy as np
import pulseq_scans
import pytest
from raw_scans import (
    DATA,
    MATRIX_SIZE,
    SAMPLE_COUNT,
    SEQUENCE,
    SPOKES,
    build_acquisition,
    build_radial_blocks,
    build_train,
    write_mrd,
)

from epgnet import read_raw, read_sequence, write_raw
from epgnet.files import Images
from epgnet.reconstruction import KSpace

POINT_INDICES = np.arange(2 * MATRIX_SIZE)


@pytest.mark.parametrize(
    ("fields", "expected_ms"),
    [
        ({"center_sample": 10}, 0.05 * (POINT_INDICES - 10)),
        ({"center_sample": 10, "discard_pre": 3, "discard_post": 2}, 0.05 * (POINT_INDICES[3:-2] - 10)),
        ({}, 0.05 * (POINT_INDICES - MATRIX_SIZE)),
        ({"discard_pre": 3}, 0.05 * (POINT_INDICES[3:] - MATRIX_SIZE)),
    ],
)
def test_times_follow_dwell_time_and_center(tmp_path, fields, expected_ms):
    path = write_mrd(tmp_path / "a.mrd", build_train(sample_time_us=50, **fields))
    raw = read_raw(path, SEQUENCE, trajectory_unit="cycles/fov")
    np.testing.assert_allclose(raw[0].time_ms, expected_ms, atol=1e-9)


@pytest.mark.parametrize(
    ("dwell_us", "ignore_fields"), [(0, []), (np.inf, []), (1e9, []), (5, ["sample_time_us"])]
)
def test_unknown_times_stay_none(tmp_path, dwell_us, ignore_fields):
    path = write_mrd(tmp_path / "a.mrd", build_train(sample_time_us=dwell_us))
    assert read_raw(path, SEQUENCE, ignore_fields=ignore_fields)[0].time_ms is None


def test_times_rise_in_reversed_readouts(tmp_path):
    acquisitions = [
        build_acquisition(
            values[:, :MATRIX_SIZE],
            flag=ismrmrd.ACQ_IS_REVERSE if index % 2 else None,
            counters={"kspace_encode_step_1": index % MATRIX_SIZE},
            sample_time_us=50,
        )
        for index, values in enumerate(DATA)
    ]
    kspace = read_raw(write_mrd(tmp_path / "a.mrd", acquisitions, trajectory_type="cartesian"), SEQUENCE)[0]
    polarities = np.resize([1, -1], SAMPLE_COUNT)[:, None]
    np.testing.assert_allclose(kspace.time_ms, 0.05 * polarities * kspace.trajectory[..., 0], atol=1e-6)


@pytest.mark.parametrize("discard_count", [0, 3])
def test_pulseq_times_replace_header_times(tmp_path, discard_count):
    blocks, _ = build_radial_blocks(SEQUENCE.flip_deg, MATRIX_SIZE, 0.16)
    pulseq_path = pulseq_scans.write_scan(tmp_path / "a.seq", blocks, fov=(0.16, 0.16, 0.005))
    acquisitions = 2 * build_train(
        positions=None, sample_time_us=1, center_sample=4, discard_pre=discard_count
    )
    raw = read_raw(
        write_mrd(tmp_path / "a.mrd", acquisitions), read_sequence(pulseq_path), pulseq=pulseq_path
    )
    expected_ms = 0.08 * (POINT_INDICES[discard_count:] + 0.5 - MATRIX_SIZE)
    np.testing.assert_allclose(raw[0].time_ms, np.tile(expected_ms, 2), atol=1e-6)


@pytest.mark.parametrize(
    "time_ms",
    [
        0.3 * POINT_INDICES,
        0.3 * POINT_INDICES + 0.7,
        np.tile(0.1 * POINT_INDICES[:MATRIX_SIZE] - 0.75, 2),
        0.1 * POINT_INDICES - np.linspace(0, 2, SAMPLE_COUNT)[:, None],
    ],
)
def test_write_raw_keeps_times_and_b0_sign(tmp_path, time_ms):
    kspace = KSpace(DATA.swapaxes(0, 1), SPOKES, MATRIX_SIZE, time_ms=time_ms, b0_sign=-1)
    write_raw(tmp_path / "a.mrd", [kspace, kspace])
    actual = read_raw(tmp_path / "a.mrd", SEQUENCE)[1]
    np.testing.assert_allclose(actual.time_ms, time_ms, atol=1e-5)
    np.testing.assert_array_equal(actual.data, kspace.data)
    np.testing.assert_allclose(actual.trajectory, kspace.trajectory, atol=1e-5)
    assert actual.b0_sign == -1


def test_write_raw_raises_for_uneven_times(tmp_path):
    kspace = KSpace(DATA.swapaxes(0, 1), SPOKES, MATRIX_SIZE, time_ms=np.sqrt(POINT_INDICES))
    with pytest.raises(ValueError, match="equal steps"):
        write_raw(tmp_path / "a.mrd", kspace)
    assert not list(tmp_path.iterdir())


def test_map_is_not_resampled_to_raw_data_without_position(tmp_path):
    raw = read_raw(write_mrd(tmp_path / "a.mrd", build_train()), SEQUENCE)
    image = nibabel.Nifti1Image(np.ones((4, 4, 1)), np.diag([40, 40, 5, 1]))
    with pytest.raises(ValueError, match="the images have no position"):
        Images(image.get_fdata(), Path("b0.nii"), image.header).resample_to(raw)
