import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from schedule_samples import CUSTOM_PULSE, NON_DEFAULT_SEQUENCE, PREPARATIONS, PREPARED_SEQUENCE
from scipy.io import savemat

from epgnet import Pulse, Sequence, read_sequence, write_sequence

PULSES = [Pulse.ideal(), Pulse.sinc(), Pulse.sinc(3, 6), Pulse.gaussian(), CUSTOM_PULSE, Pulse([1, 2], 1, 0)]


@st.composite
def draw_sequence(draw):
    pulse_count = draw(st.integers(1, 6))

    def draw_per_pulse(values):
        return draw(st.lists(values, min_size=pulse_count, max_size=pulse_count))

    def build_range_strategy(low, high):
        return (
            st.floats(low, high) | st.integers(int(low) + 1, int(high)) | st.sampled_from([high, low + 0.125])
        )

    return Sequence(
        draw_per_pulse(build_range_strategy(-180, 180)),
        draw_per_pulse(build_range_strategy(10, 5000)),
        draw_per_pulse(build_range_strategy(1, 5)),
        draw(st.dictionaries(st.integers(0, pulse_count - 1), build_range_strategy(1, 3000))),
        draw_per_pulse(build_range_strategy(-1000, 1000)),
        draw(st.floats(0, 1)),
        draw(
            st.sampled_from(
                [Pulse.ideal(), Pulse.sinc(), Pulse.gaussian(), CUSTOM_PULSE, Pulse([1, 2], 1, 0)]
            )
        ),
        [*draw_per_pulse(st.booleans())[1:], True],
    )


@st.composite
def draw_extended_sequence(draw):
    base_sequence = draw(draw_sequence())
    pulses = st.sampled_from(PULSES)
    preparation_lists = st.lists(st.sampled_from(PREPARATIONS), max_size=3)
    cycles = st.none() | st.floats(0.1, 9)
    if draw(st.booleans()):
        timing = draw(st.floats(8, 50)), draw(st.floats(0, 180))
        pulse_arguments = draw(pulses), draw(st.none() | pulses), draw(st.floats(0.5, 3))
        keywords = {"preparations": {0: draw(preparation_lists)}, "spoiler_cycles_per_mm": draw(cycles)}
        return Sequence.spin_echo(
            base_sequence.flip_deg, *timing, *pulse_arguments, sampled=base_sequence.sampled, **keywords
        )
    changes = {"spoiling": draw(st.sampled_from(["gradient", "gradient", "none", "ideal"]))}
    if changes["spoiling"] == "gradient":
        changes["spoiler_cycles_per_mm"] = draw(cycles)
        changes["spoiler_cycles_per_slice"] = draw(cycles) if base_sequence.pulse.time_bandwidth else None
    return base_sequence.replace(
        preparations=draw(st.dictionaries(st.integers(0, len(base_sequence) - 1), preparation_lists)),
        **changes,
    )


def resave_as_spreadsheet(path, separator, decimal_mark, row_slice=slice(None)):
    """Rewrite a table as a spreadsheet does: ten digits, a byte-order mark and Windows line ends."""

    def format_cell(cell):
        try:
            return f"{float(cell):.10G}".replace(".", decimal_mark)
        except ValueError:
            return cell

    header, *rows = csv.reader(path.read_text().splitlines())
    assert {len(row) for row in rows} == {len(header)}
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(
            [header, *(map(format_cell, row) for row in rows[row_slice])]
        )


@given(draw_sequence(), st.sampled_from(["csv", "tsv", "txt"]))
def test_written_table_reads_back_unchanged(tmp_path_factory, sequence, suffix):
    path = tmp_path_factory.getbasetemp() / f"sequence.{suffix}"
    write_sequence(path, sequence)
    assert read_sequence(path) == sequence


@pytest.mark.slow
@settings(max_examples=100)
@given(draw_extended_sequence(), st.sampled_from(["csv", "tsv", "txt", "npz", "mat"]))
def test_preparations_spoilers_and_spin_echoes_read_back_unchanged(tmp_path_factory, sequence, suffix):
    path = tmp_path_factory.getbasetemp() / f"extended.{suffix}"
    if suffix == "npz":
        np.savez(path, **sequence.to_arrays())
    elif suffix == "mat":
        savemat(path, sequence.to_arrays())
    else:
        write_sequence(path, sequence)
    assert read_sequence(path) == sequence


@pytest.mark.parametrize(("separator", "decimal_mark"), [(",", "."), (";", ","), (",", ","), ("\t", ",")])
def test_written_table_reads_back_after_spreadsheet_resave(tmp_path, separator, decimal_mark):
    path = tmp_path / "a.csv"
    write_sequence(path, NON_DEFAULT_SEQUENCE)
    resave_as_spreadsheet(path, separator, decimal_mark)
    assert read_sequence(path) == NON_DEFAULT_SEQUENCE
    write_sequence(path, PREPARED_SEQUENCE)
    resave_as_spreadsheet(path, separator, decimal_mark)
    actual = read_sequence(path).to_arrays()
    for name, values in PREPARED_SEQUENCE.to_arrays().items():
        assert np.array_equal(actual[name], values) or np.allclose(actual[name], values, rtol=1e-8, atol=0)


def test_written_table_with_truncated_preparation_raises(tmp_path):
    path = tmp_path / "a.csv"
    write_sequence(path, PREPARED_SEQUENCE)
    resave_as_spreadsheet(path, ",", ".", row_slice=slice(-1))
    with pytest.raises(ValueError, match="Restore any rows"):
        read_sequence(path)
    with pytest.raises(ValueError, match="no pulse uses"):
        read_sequence(path, ignore="preparations")


def test_written_table_with_truncated_pulse_raises(tmp_path):
    path = tmp_path / "a.csv"
    write_sequence(path, NON_DEFAULT_SEQUENCE)
    resave_as_spreadsheet(path, ",", ".", row_slice=slice(1, None))
    with pytest.raises(ValueError, match=r"complete RF pulse.*pulse="):
        read_sequence(path)
    assert len(read_sequence(path, pulse=CUSTOM_PULSE)) == 2


def test_write_sequence_rejects_unknown_suffix(tmp_path):
    with pytest.raises(ValueError, match=r"End it in \.csv"):
        write_sequence(tmp_path / "a.xlsx", NON_DEFAULT_SEQUENCE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("respell_header", [str.upper, lambda header: header.replace("_", " ").title()])
@pytest.mark.parametrize("ti_ms", [None, 20, {0: 20, 1: 30, 2: 40}])
def test_written_table_with_respelled_header_reads_back_unchanged(tmp_path, respell_header, ti_ms):
    sequence = Sequence([30, -170, 50], 10, 4, ti_ms=ti_ms, pulse="sinc")
    path = tmp_path / "table.csv"
    write_sequence(path, sequence)
    header, body = path.read_text().split("\n", 1)
    path.write_text(f"{respell_header(header)}\n{body}")
    assert read_sequence(path) == sequence


def test_table_with_marker_columns_but_no_ti_column_requires_ti_ms(tmp_path):
    path = tmp_path / "table.csv"
    header = "TI (ms): 20\nFA,TR (ms),TE (ms),RF Pulse,Inversion Efficiency\n"
    path.write_text(header + "30,10,4,sinc,0.95\n40,10,4,sinc,0.95\n")
    with pytest.raises(ValueError, match="whether an inversion comes first"):
        read_sequence(path)
