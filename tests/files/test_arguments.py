import pytest
from schedule_samples import CUSTOM_PULSE, PREPARATIONS, PREPARED_SEQUENCE, WAVEFORM_PREPARATION

from epgnet import Preparation, Pulse, Sequence, read_sequence, write_sequence
from epgnet.files import read_pulse

SPIN_ECHO_SEQUENCE = Sequence.spin_echo(
    [180, 160], 12.7, 80, "sinc", CUSTOM_PULSE, 1.2, preparations={0: WAVEFORM_PREPARATION}
)


def test_check_complete_requires_pulse_and_inversion(read_schedule_text):
    text = "FA,TR,TE\n10,12,3\n20,12,3\n"
    pattern = "T2.*pulse='sinc'.*pulse='gaussian'.*pulse='ideal'.*T1.*ti_ms=20.*ti_ms='none'"
    with pytest.raises(ValueError, match=pattern):
        read_schedule_text(text, {})
    for keywords, missing_keyword in (({"pulse": "sinc"}, "ti_ms="), ({"ti_ms": 20}, "pulse=")):
        with pytest.raises(ValueError, match=missing_keyword):
            read_schedule_text(text, keywords)
    with pytest.raises(ValueError, match="ti_ms="):
        read_schedule_text(text, {"pulse": "sinc"}, preparations={1: Preparation.t2(40, 10)})
    with pytest.raises(ValueError, match="ti_ms="):
        read_schedule_text("FA,TR,TE,TI,rf_pulse\n10,12,3,,sinc\n20,12,3,,sinc\n", {})
    expected = Sequence([10, 20], 12, 3, pulse=Pulse.sinc())
    assert read_schedule_text(text, {"pulse": "Sinc", "ti_ms": "None"}) == expected
    assert read_schedule_text("FA,TR,TE,TI,pulse\n10,12,3,0,sinc\n20,12,3,0,sinc\n", {}) == expected
    actual = read_schedule_text(text, {"pulse": "sinc"}, preparations={0: Preparation.inversion(20)})
    assert actual.ti_ms == {0: 20}


def test_overrides_change_only_named_fields(tmp_path):
    path = tmp_path / "a.csv"
    write_sequence(path, PREPARED_SEQUENCE)
    actual = read_sequence(path, preparations={1: [], 2: PREPARATIONS[4]}, spoiling="ideal")
    assert actual.preparations == {0: tuple(PREPARATIONS[:2]), 2: (PREPARATIONS[4],)}
    assert (actual.spoiling, actual.spoiler_cycles_per_slice) == ("ideal", None)
    for keywords in ({"ti_ms": "none"}, {"ti_ms": 30}, {"inversion_efficiency": 0.9}):
        with pytest.raises(ValueError, match="preparations of its own"):
            read_sequence(path, **keywords)
    write_sequence(path, SPIN_ECHO_SEQUENCE)
    expected = Sequence.spin_echo(
        [180, 160], 9, 80, "gaussian", CUSTOM_PULSE, 1.2, preparations={0: WAVEFORM_PREPARATION}
    )
    assert read_sequence(path, spacing_ms=9, pulse="gaussian") == expected
    assert (read_pulse(path), read_pulse(path, refocusing=True)) == (Pulse.sinc(), CUSTOM_PULSE)


def test_spacing_ms_reads_flips_as_refocusing_angles(read_schedule_text):
    actual = read_schedule_text(
        "180\n160\n120\n", spacing_ms=10, pulse="sinc", refocusing_pulse="gaussian", ti_ms=100
    )
    assert actual == Sequence.spin_echo([180, 160, 120], 10, 90, "sinc", "gaussian", ti_ms=100)
