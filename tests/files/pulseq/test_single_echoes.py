import numpy as np
import pytest
from pulseq_scans import (
    build_crusher,
    build_delay,
    build_sinc_block,
    build_spin_echo,
    compute_misfit,
    simulate_bloch,
    write_scan,
)

from epgnet import EPG, read_sequence, relaxometry, write_sequence
from epgnet.files.pulseq import read_trajectory


def build_single_echo(extra_ms=0, ti_ms=None, gap_ms=1500):
    """Return one shot with a TE of 12 ms plus twice `extra_ms`, after a selective inversion if any."""
    blocks = build_spin_echo([180])
    blocks = [
        *blocks[:2],
        *build_delay(extra_ms + 0.01),
        *blocks[2:5],
        *build_delay(extra_ms + 0.01),
        *blocks[5:],
    ]
    preparation = (
        []
        if ti_ms is None
        else [build_sinc_block(180, "inversion"), *build_crusher(9000), *build_delay(ti_ms)]
    )
    return [*preparation, *blocks, *build_crusher(5300), *build_delay(gap_ms)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "timings",
    [
        [{"extra_ms": time_ms} for time_ms in (0, 10, 40)],
        [{"ti_ms": time_ms} for time_ms in (100, 1200, 2400)],
        [{"gap_ms": time_ms} for time_ms in (400, 900, 3000)],
    ],
    ids=["TE", "selective TI", "TR"],
)
def test_stepped_single_echoes_have_one_sample_for_each_timing(tmp_path, timings):
    blocks = [block for timing in timings for _ in range(3) for block in build_single_echo(**timing)]
    path = write_scan(tmp_path / "a.seq", blocks)
    actual = EPG().simulate(read_sequence(path), 900, 70, 0.9).signal
    assert compute_misfit(actual, simulate_bloch(blocks, 900, 70, 0.9)[2::3]) < 0.003
    assert read_trajectory(path).sample.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("name", "parameter"), [("stepped_echo_time", "t2_ms"), ("stepped_selective_inversion", "t1_ms")]
)
def test_stepped_sample_file_has_grid_for_its_parameter_and_cannot_be_written(
    copy_sample, tmp_path, name, parameter
):
    path = copy_sample(name)
    sequence = read_sequence(path)
    assert sequence.n_samples == 4
    assert np.size(relaxometry.grid(sequence)[parameter]) > 100
    with pytest.raises(ValueError, match="no train of flips to replace"):
        write_sequence(tmp_path / "copy.seq", sequence, like=path)
