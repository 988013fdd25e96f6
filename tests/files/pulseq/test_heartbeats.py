import pypulseq as pp
import pytest
from pulseq_scans import build_delay, build_inversion, build_t2_preparation, build_train, write_scan

from epgnet import read_sequence


def build_cardiac_scan(delays_ms=None):
    """Return three beats. With `delays_ms`, each trigger of 1 ms is replaced by that delay plus 1 ms."""
    blocks = []
    for beat_index, preparation in enumerate([build_inversion(), [], build_t2_preparation()]):
        if delays_ms is None:
            blocks.append([pp.make_trigger("physio1", delay=0, duration=1e-3)])
        else:
            blocks += build_delay(delays_ms[beat_index] + 1)
        blocks += [*build_delay(300), *preparation, *build_train()]
    return blocks


@pytest.fixture(scope="module")
def scan_path(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("heart") / "cardiac.seq", build_cardiac_scan())


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The sequence for heartbeats of 900 and 1,050 ms, whose blocks last 353.2 and 341 ms."""
    blocks = build_cardiac_scan([0, 546.8, 709])
    return read_sequence(write_scan(tmp_path_factory.mktemp("heart") / "delays.seq", blocks))


def test_heartbeats_and_trigger_times_become_delays(scan_path, expected):
    assert read_sequence(scan_path, heartbeats_ms=[900, 1050]) == expected
    assert read_sequence(scan_path, trigger_times_ms=[43_200_000, 43_200_900, 43_201_950]) == expected
    assert read_sequence(scan_path, heartbeats_ms=900) == read_sequence(scan_path, heartbeats_ms=[900, 900])


@pytest.mark.parametrize(
    ("keyword", "table"),
    [
        ("heartbeats_ms", "900\n1050\n"),
        ("heartbeats_ms", "Volunteer 3\n\nbeat;RR (s)\n1;0,9\n2;1,05\n"),
        ("heartbeats_ms", "trigger time,R-R interval\n0,\n900,900\n1950,1050\n"),
        ("trigger_times_ms", "trigger time,R-R interval\n0,\n900,900\n1950,1050\n"),
        ("trigger_times_ms", "Trigger time\ns\n12.5\n13.4\n14.45\n"),
    ],
)
def test_heartbeats_are_read_from_table(scan_path, expected, tmp_path, keyword, table):
    (tmp_path / "beats.csv").write_text(table)
    assert read_sequence(scan_path, **{keyword: tmp_path / "beats.csv"}) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("HR (bpm)\n110\n120\n", "is not known. Pass times"),
        ("beat,RR\n1,900\n2,\n3,1050\n", "no value on line 3"),
        ("beat,RR\n1,\n2,1050\n", "less 1 empty, has 1 values"),
    ],
)
def test_invalid_heartbeat_table_raises(scan_path, tmp_path, table, message):
    (tmp_path / "beats.csv").write_text(table)
    with pytest.raises(ValueError, match=message):
        read_sequence(scan_path, heartbeats_ms=tmp_path / "beats.csv")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "2 intervals between its 3 triggers.*heartbeats_ms= or trigger_times_ms="),
        ({"heartbeats_ms": [900] * 3}, "has 3 values, but the scan has 3 triggers"),
        ({"heartbeats_ms": [0.9, 1.05]}, "if this is in seconds"),
        ({"heartbeats_ms": [900, float("nan")]}, "not finite"),
        ({"heartbeats_ms": [900, 300]}, "runs for 341 ms there, so the scanner missed"),
        ({"trigger_times_ms": [900, 0, 1950]}, "in the order of the scan"),
        ({"heartbeats_ms": 900, "trigger_times_ms": [0, 900, 1800]}, "only one"),
    ],
)
def test_heartbeats_inconsistent_with_scan_raise(scan_path, keywords, message):
    with pytest.raises(ValueError, match=message):
        read_sequence(scan_path, **keywords)


def test_single_trigger_is_ignored_before_first_pulse_and_raises_after_it(read_blocks):
    trigger = [pp.make_trigger("physio1", duration=1e-3)]
    assert read_blocks([trigger, *build_train()]) == read_blocks(build_train())
    with pytest.raises(ValueError, match="first trigger that comes after the first pulse"):
        read_blocks([*build_train(), trigger, *build_train()])


def test_heartbeats_for_untriggered_scan_raise(read_blocks):
    with pytest.raises(ValueError, match="does not wait between triggers"):
        read_blocks(build_train(), heartbeats_ms=900)


def test_heartbeats_for_schedule_table_raise(tmp_path):
    (tmp_path / "a.csv").write_text("flip,tr,te,RR\n10,12,3,900\n20,12,3,950\n")
    with pytest.raises(ValueError, match="meaning of 'RR' is not known"):
        read_sequence(tmp_path / "a.csv", pulse="sinc", ti_ms=20)
    with pytest.raises(ValueError, match="heartbeats_ms= is for Pulseq files"):
        read_sequence(tmp_path / "a.csv", heartbeats_ms=900)
