"""The options that define a sequence."""

import shlex

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Preparation, Pulse, Sequence, trains, write_sequence
from epgnet.cli import main
from epgnet.cli.parser import build_parser
from epgnet.cli.schedule import read_schedule

FLIP_DEG = trains.lobes([35, 60], 160)
TABLE_OPTIONS = "fa.txt --tr-ms 12 --te-ms 3"
PLAIN_SEQUENCE = Sequence(FLIP_DEG, 12, 3, pulse="sinc")
WAVEFORM_PREPARATION = Preparation([100, 200 + 50j], 4, 15)


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("fa.txt", FLIP_DEG)
    (tmp_path / "rf.csv").write_text("real,imag\n100,0\n200,50\n")
    write_sequence("scan.csv", PLAIN_SEQUENCE.replace(ti_ms=20, spoiler_cycles_per_slice=4))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (f"{TABLE_OPTIONS} --pulse sinc --ti-ms none", PLAIN_SEQUENCE),
        (
            f"{TABLE_OPTIONS} --pulse sinc --pulse-duration-ms 2.56 --time-bandwidth 8 "
            "--ti-ms 20 --spoiling none",
            PLAIN_SEQUENCE.replace(pulse=Pulse.sinc(2.56, 8), ti_ms=20, spoiling="none"),
        ),
        (
            "scan.csv --time-bandwidth 6 --spoiler-cycles-per-slice -3 --spoiler-cycles-per-mm 2",
            PLAIN_SEQUENCE.replace(
                ti_ms=20, pulse=Pulse.sinc(2, 6), spoiler_cycles_per_slice=-3, spoiler_cycles_per_mm=2
            ),
        ),
        (
            "scan.csv --time-bandwidth 0",
            PLAIN_SEQUENCE.replace(ti_ms=20, pulse=Pulse(PLAIN_SEQUENCE.pulse.samples, 2, 0)),
        ),
        (
            f"{TABLE_OPTIONS} --pulse sinc --preparation 0,80 saturation delay_ms=500 "
            "--preparation 0 waveform rf_hz=rf.csv duration_ms=4 delay_ms=15",
            PLAIN_SEQUENCE.replace(
                preparations={
                    0: [Preparation.saturation(500), WAVEFORM_PREPARATION],
                    80: Preparation.saturation(500),
                }
            ),
        ),
        (
            "scan.csv --spoiling ideal --preparation 80 t2 echo_ms=40 delay_ms=10",
            PLAIN_SEQUENCE.replace(ti_ms=20, spoiling="ideal", preparations={80: Preparation.t2(40, 10)}),
        ),
        (
            "fa.txt --spacing-ms 10 --pulse gaussian --excitation-deg 80 --refocusing-pulse sinc "
            "--refocusing-duration-ms 3 --refocusing-time-bandwidth 2 --refocusing-width 1.2 --ti-ms none",
            Sequence.spin_echo(FLIP_DEG, 10, 80, "gaussian", Pulse.sinc(3, 2), 1.2),
        ),
    ],
)
def test_read_schedule_builds_sequence_from_options(options, expected):
    assert read_schedule(build_parser().parse_args(shlex.split(f"dictionary {options} -o d.npz"))) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{TABLE_OPTIONS} --ti-ms 20", "--pulse sinc (usual"),
        (f"{TABLE_OPTIONS} --pulse sinc", "--ti-ms 20, or --ti-ms none."),
        ("scan.csv --repeat 2", "--wait-ms"),
        ("scan.csv --repeat 0 --wait-ms 5", "--repeat 0 is not valid"),
        ("scan.csv --pulse sinc --pulse-duration-ms 2000", "--pulse-duration-ms 2000 is outside"),
        ("scan.csv --pulse-duration-ms 2000", "--pulse-duration-ms 2000 is outside"),
        ("scan.csv --preparation t2 echo_ms=40", "names no pulses"),
        ("scan.csv --preparation 80 t2 40 10", "'t2 echo_ms=... delay_ms=... [efficiency=...]'"),
        ("scan.csv --preparation 160 saturation delay_ms=5", "from 0 to 159"),
        ("scan.csv --excitation-deg 80", "Give --spacing-ms too"),
        (
            "fa.txt --spacing-ms 10 --pulse sinc --refocusing-pulse rf.csv",
            "Pass --refocusing-duration-ms and",
        ),
    ],
)
def test_read_schedule_error_names_missing_or_invalid_option(capsys, tmp_path, options, message):
    assert main(shlex.split(f"dictionary {options} -o d.npz")) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "d.npz").exists()


def test_schedule_options_give_dictionary_that_matches_inverted_scan():
    grid_options = "--t1-ms 100 845 1412 --t2-ms 38 80"
    assert (
        main(shlex.split(f"dictionary {TABLE_OPTIONS} --pulse sinc --ti-ms 20 {grid_options} -o d.npz")) == 0
    )
    maps = Dictionary.load("d.npz").match(EPG().simulate(PLAIN_SEQUENCE.replace(ti_ms=20), 1412, 80).signal)
    assert (maps.t1_ms, maps.t2_ms) == (1412, 80)
