import hashlib
import shlex

import numpy as np
import pypulseq as pp
import pytest
from pulseq_scans import (
    build_inversion,
    build_spin_echo,
    build_tr,
    build_train,
    read_with_pypulseq,
    write_scan,
)

from epgnet import read_sequence, write_sequence
from epgnet.cli import main


@pytest.mark.filterwarnings("ignore:Loading older")
@pytest.mark.parametrize("version", ["1.4", "1.5"])
def test_written_file_differs_only_in_flips_according_to_pypulseq(tmp_path, version):
    blocks = build_inversion()
    for index, flip_deg in enumerate([10, 0, 10, 60, 30]):
        blocks += build_tr(flip_deg, 117 * index**2 % 360)
    like = write_scan(tmp_path / "a.seq", blocks, version)
    path = tmp_path / "new.seq"
    expected = read_sequence(like).replace(flip_deg=[25, 40.5, -70, 0, 30])
    write_sequence(path, expected, like=like)
    assert read_sequence(path) == expected

    original = read_with_pypulseq(like)
    written = read_with_pypulseq(path)
    assert written.check_timing()[0]
    assert written.block_durations == original.block_durations
    for block_id, event_ids in written.block_events.items():
        assert np.array_equal(event_ids[2:], original.block_events[block_id][2:])
    pulses = [
        written.get_block(block_id).rf for block_id, event_ids in written.block_events.items() if event_ids[1]
    ]
    assert np.array_equal(pulses[0].signal, original.get_block(1).rf.signal)
    flips_deg = [360 * 5e-5 * abs(rf.signal.sum()) for rf in pulses[1:]]
    assert flips_deg == pytest.approx([25, 40.5, 70, 0, 30], abs=1e-4)
    signed_bytes, signature = path.read_bytes().split(b"\n[SIGNATURE]")
    assert hashlib.md5(signed_bytes).hexdigest().encode() in signature


@pytest.mark.parametrize(
    "name", ["v13_ringdown", "hard_by_duration", "phase_ppm", "rotation", "slab_inversion"]
)
def test_write_preserves_other_versions_and_extensions(copy_sample, tmp_path, name):
    like = copy_sample(name)
    sequence = read_sequence(like, field_t=1.5, inversion_efficiency=0.9)
    flips_deg = np.linspace(50, 5, len(sequence))
    write_sequence(tmp_path / "new.seq", sequence.replace(flip_deg=flips_deg), like=like)
    actual = read_sequence(tmp_path / "new.seq", field_t=1.5, inversion_efficiency=0.9)
    assert actual.flip_deg == pytest.approx(flips_deg, abs=1e-3)
    assert actual.replace(flip_deg=sequence.flip_deg, pulse=sequence.pulse) == sequence


def test_write_sets_flips_in_every_spin_echo_shot(tmp_path):
    like = write_scan(tmp_path / "a.seq", [*build_spin_echo([180] * 3), [pp.make_delay(2)]] * 2)
    expected = read_sequence(like).replace(flip_deg=[160, 120, 130])
    write_sequence(tmp_path / "new.seq", expected, like=like)
    assert read_sequence(tmp_path / "new.seq") == expected


def test_write_raises_and_creates_no_file_unless_only_flips_change(tmp_path):
    like = write_scan(tmp_path / "a.seq", [*build_inversion(), *build_train()])
    sequence = read_sequence(like)
    path = tmp_path / "new.seq"
    for invalid_sequence, message in [
        (sequence.replace(tr_ms=12), "in tr_ms"),
        (sequence.replace(pulse="sinc"), "in pulse"),
        (read_sequence(like, ti_ms=100), "preparations"),
        (sequence.repeated(2), "8 pulses and not 4"),
        (sequence.replace(flip_deg=0), "0 at every pulse"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_sequence(path, invalid_sequence, like=like)
    with pytest.raises(ValueError, match=r"like='scan\.seq'"):
        write_sequence(path, sequence)
    with pytest.raises(ValueError, match="overwrite the input"):
        write_sequence(like, sequence, like=like)
    assert list(tmp_path.iterdir()) == [like]


def test_design_command_writes_triggered_scan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    beat = [
        [pp.make_trigger("physio1", duration=0.2)],
        *build_inversion(),
        *build_train([15] * 10, selective=False),
    ]
    write_scan("scan.seq", beat * 3)
    search_options = "--knots 4 --generations 3 --simulator epg"
    arguments = shlex.split(f"design scan.seq --t1-ms 900 --t2-ms 70 {search_options} -o new.seq")
    assert main(arguments) == 1
    assert "--heartbeats-ms or --trigger-times-ms" in capsys.readouterr().err
    assert main([*arguments, "--heartbeats-ms", "800,950", "--te-ms", "2"]) == 1
    assert "in te_ms" in capsys.readouterr().err
    assert main([*arguments, "--heartbeats-ms", "800,950"]) == 0
    original = read_sequence("scan.seq", heartbeats_ms=[800, 950])
    designed = read_sequence("new.seq", heartbeats_ms=[800, 950])
    assert designed.flip_deg.max() > 20
    assert designed.replace(flip_deg=15) == original
    assert read_with_pypulseq("new.seq").check_timing()[0]
