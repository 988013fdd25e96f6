"""A Pulseq file supplies the slices and the samples that the raw data do not distinguish."""

import numpy as np
import pulseq_scans
import pytest
from raw_scans import AXIAL_DIRECTIONS, build_acquisition, build_radial_blocks, write_mrd

from epgnet import read_raw, read_sequence


def test_pulseq_file_separates_slices_that_the_raw_data_do_not_count(tmp_path, mrd_path):
    blocks_per_tr = 4
    radial_train, k_per_m = build_radial_blocks([20] * 12, 16, 0.2, is_selective=True)
    train_blocks = radial_train[-12 * blocks_per_tr :]  # without the inversion
    blocks = []
    for position_m in (0.01, -0.01):
        excitation = pulseq_scans.build_sinc_block(20, "excitation", position=position_m)
        blocks += [block if index % blocks_per_tr else excitation for index, block in enumerate(train_blocks)]
    pulseq_path = pulseq_scans.write_scan(tmp_path / "scan.seq", blocks)
    acquisitions = [
        build_acquisition(np.full((1, 32), value), **AXIAL_DIRECTIONS) for value in (1, 2) for _ in k_per_m
    ]
    raw = read_raw(write_mrd(mrd_path, acquisitions), read_sequence(pulseq_path), pulseq=pulseq_path)
    assert [kspace.data.mean() for kspace in raw] == [2, 1]
    assert raw.header.get_best_affine()[2, 2:] == pytest.approx([20, -10])


def test_pulseq_file_sorts_the_readouts_of_stepped_echo_times(tmp_path, mrd_path):
    blocks = []
    for delay_ms in (1, 10, 40):
        for line in range(-40, 40, 5):
            shot = pulseq_scans.build_spin_echo([180], line=line)
            delay = pulseq_scans.build_delay(delay_ms)
            blocks += [*shot[:2], *delay, *shot[2:5], *delay, *shot[5:], *pulseq_scans.build_delay(900)]
    pulseq_path = pulseq_scans.write_scan(tmp_path / "scan.seq", blocks)
    acquisitions = [
        build_acquisition(np.full((1, 36), 1 + index // 16), acquisition_time_stamp=400 * index)
        for index in range(48)
    ]
    kspace = read_raw(write_mrd(mrd_path, acquisitions), read_sequence(pulseq_path), pulseq=pulseq_path)[0]
    np.testing.assert_array_equal(kspace.data[0], np.repeat([[1], [2], [3]], 16 * 36, axis=1))
    assert kspace.timing.elapsed_ticks is None
