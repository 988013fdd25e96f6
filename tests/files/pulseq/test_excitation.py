import pytest
from pulseq_scans import build_inversion, build_tr, build_train, write_scan

from epgnet import read_sequence


def test_declared_pulse_center_defines_te_and_ti(copy_sample, tmp_path):
    assert set(read_sequence(copy_sample("asymmetric")).te_ms) == {2.97}
    path = write_scan(tmp_path / "a.seq", [*build_inversion(center=8.5e-3), *build_train()])
    assert read_sequence(path, inversion_efficiency=1).ti_ms[0] == pytest.approx(1.5 + 3.9)


@pytest.mark.parametrize("fov", [None, (0.2, 0.2, 0.1)])
def test_time_bandwidth_comes_from_spectrum_without_slice_thickness(read_blocks, fov):
    assert read_blocks(build_train(), fov).pulse.time_bandwidth == pytest.approx(4, rel=0.01)


def test_partitioned_slab_has_no_slice_profile_and_accepts_slab_inversion(read_blocks):
    blocks = build_inversion(gradient_hz_per_m=20_000)
    for partition_index in range(-2, 2):
        blocks += build_tr(20, thickness_m=0.05, partition=20 * partition_index, spoiler_z=160)
    sequence = read_blocks(blocks, (0.2, 0.2, 0.05))
    assert (sequence.pulse.time_bandwidth, sequence.spoiler_cycles_per_slice) == (0, None)
    assert list(sequence.preparations) == [0]
