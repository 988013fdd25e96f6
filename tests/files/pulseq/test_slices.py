import pytest
from pulseq_scans import (
    build_delay,
    build_inversion,
    build_tr,
    build_train,
    compute_misfit,
    simulate_bloch,
    write_scan,
)

from epgnet import EPG, read_sequence, write_sequence
from epgnet.files.pulseq import read_trajectory


def test_two_slices_become_one_train_with_tr_of_one_slice(copy_sample, tmp_path):
    path = copy_sample("two_slices")
    sequence = read_sequence(path)
    assert (len(sequence), sequence.shot_tr_ms) == (6, 8154)
    assert set(read_trajectory(path).slice_m) == {-0.01, 0.01}
    expected = sequence.replace(flip_deg=150)
    write_sequence(tmp_path / "copy.seq", expected, like=path)
    assert read_sequence(tmp_path / "copy.seq") == expected


def test_interleaved_slices_match_bloch_signal_of_each_slice(tmp_path):
    positions_m = (-0.01, 0.01)
    blocks = []
    for flip_deg in (10, 35, 60, 20, 45, 70):
        for position_m in positions_m:
            blocks += build_tr(flip_deg, position=position_m, spoiler_z=800)
    actual = EPG().simulate(read_sequence(write_scan(tmp_path / "a.seq", blocks)), 900, 70).signal
    for index, position_m in enumerate(positions_m):
        assert compute_misfit(actual, simulate_bloch(blocks, 900, 70, position=position_m)[index::2]) < 0.005


@pytest.mark.parametrize(
    ("build_blocks", "message"),
    [
        (lambda: [*build_train(), *build_train(position=0.005)], "saturate another"),
        (
            lambda: [*build_inversion(), *build_train(), *build_delay(300), *build_train(position=0.02)],
            "differ between slices",
        ),
    ],
)
def test_slices_with_crosstalk_or_unequal_signals_raise(read_blocks, build_blocks, message):
    with pytest.raises(ValueError, match=message):
        read_blocks(build_blocks())
