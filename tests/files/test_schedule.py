import re

import numpy as np
import pytest
from matlab_files import save_v73
from schedule_samples import BASIC_SEQUENCE, REQUIRED_KEYWORDS
from scipy.io import savemat

from epgnet import Pulse, Sequence, read_sequence
from epgnet.datasets import fetch


@pytest.mark.parametrize(
    ("text", "message", "keywords", "field", "expected"),
    [
        ("FA,TR\n0.5,12\n1,12", "radians", {"flip_unit": "rad"}, "flip_deg", [28.648, 57.296]),
        ("FA,TR\n0.5,12\n1,12", "fractions", {"nominal_flip_deg": 60}, "flip_deg", [30, 60]),
        ("FA,TR\n0.5,12\n1,12", "0.5 to 1", {"flip_unit": "deg"}, "flip_deg", [0.5, 1]),
        ("FA (%),TR\n50,12\n100,12", "nominal", {"nominal_flip_deg": 60}, "flip_deg", [30, 60]),
        ("FA,TR\n10,0.012\n20,0.013", "seconds", {"time_unit": "s"}, "tr_ms", [12, 13]),
        ("FA,TR\n10,12000\n20,13000", "microseconds", {"time_unit": "us"}, "tr_ms", [12, 13]),
        ("FA,dTR\n10,0\n20,1.5", "base TR", {"base_tr_ms": 12}, "tr_ms", [12, 13.5]),
        ("FA,TR,PH\n10,12,0\n20,12,1.57079633", "radians", {"phase_unit": "rad"}, "phase_deg", [0, 90]),
        ("FA,TR,PH\n10,12,0\n20,12,12.566371", "radians", {"phase_unit": "rad"}, "phase_deg", [0, 720]),
        ("FA,TR\n180,21\n20,12\n30,13", "180", {"flip_180": "inversion"}, "tr_ms", [12, 13]),
        ("FA,TR\n173,21\n20,12", "173", {"flip_180": "inversion"}, "inversion_efficiency", 0.9925),
        ("FA,TR\n20,12\n-190,21\n20,12", "-190", {"flip_180": "inversion"}, "ti_ms", {1: 21}),
        ("FA,TR,PH\n10,12,0\n20,12,180", "balanced", {"spoiling": "none"}, "phase_deg", [0, 180]),
        ("FA,TR\n10,12\n-20,12\n20,12", "balanced", {"spoiling": "gradient"}, "flip_deg", [10, -20, 20]),
        ("FA,TR\n180,21\n20,12", "inversion", {"flip_180": "pulse"}, "flip_deg", [180, 20]),
        ("10,12\n20,13", "decimal comma", {"columns": ["flip", "tr"]}, "tr_ms", [12, 13]),
        ("10,12\n20,13", "two columns", {"decimal": ",", "tr_ms": 9}, "flip_deg", [10.12, 20.13]),
        ("10.5 12\n20 13", "no header", {"columns": ["flip", "tr"]}, "tr_ms", [12, 13]),
        ("FA;TR\n10;12\n9;12\n20;1.500", "thousands", {"decimal": ","}, "tr_ms", [12, 12, 1500]),
        ('FA,TR\n10.5,12\n9,12\n20,"1,500"', "thousands", {"decimal": "."}, "tr_ms", [12, 12, 1500]),
        ("FA,TR,T2prep\n10,12,0\n20,12,40", "'T2prep'", {"ignore": ["T2prep"]}, "flip_deg", [10, 20]),
        ("FA,TR,kind\n10,12,IR\n20,12,", "'kind'", {"ignore": ["kind"]}, "flip_deg", [10, 20]),
        ("theta,TR\n10,12\n20,12", "'theta', 'TR'", {"columns": {"theta": "flip"}}, "flip_deg", [10, 20]),
        ("FA,alpha,TR\n10,5,12\n20,5,12", "'FA', 'alpha'", {"ignore": ["alpha"]}, "flip_deg", [10, 20]),
        ("FA\n10\n20", "no TR", {"tr_ms": 12}, "tr_ms", [12, 12]),
        ("FA,TR,TI\n10,12,20\n20,12,20", "2 inversion times", {"ti_ms": 20}, "ti_ms", {0: 20}),
        ("# TI = 18 ms\nFA,TR\n10,12\n20,12", "'TI = 18'", {"ti_ms": 18}, "ti_ms", {0: 18}),
    ],
)
def test_ambiguous_table_error_names_resolving_keyword(
    read_schedule_text, text, message, keywords, field, expected
):
    with pytest.raises(ValueError, match=f"{re.escape(message)}.*{next(iter(keywords))}="):
        read_schedule_text(text, te_ms=3)
    actual = getattr(read_schedule_text(text, te_ms=3, **keywords), field)
    assert (dict(actual) if field == "ti_ms" else actual) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("FA,TR\n10,12\n20,12\n", {"nominal_flip_deg": 60}, "not fractions"),
        ("FA,TR\n10,12\n20,12\n", {"base_te_ms": 2}, "no use"),
        ("FA,TR\n10,12\n20,12\n", {"columns": ["flip"]}, "names 1, but .* has 2"),
        ("FA,TR\n10,12\n20,12\n", {"ignore": ["TE"]}, "not in"),
        ("FA,TR\n10,12\n20,12\n", {"ti": 20}, "ti is not a keyword"),
        ("FA,TR\n10,12\n20,12\n", {"pulse": "gauss"}, "sinc, gaussian, ideal"),
        ("FA,TR\n10,12\n20,12\n", {"tr_ms": "nowhere.txt"}, "does not exist"),
        ("FA\n180\n20\n", {"tr_ms": 12, "flip_180": "inversion"}, "ti_ms="),
        ("FA,TR\n180,21\n20,12\n", {"flip_180": "inversion", "ti_ms": "none"}, "contradicts"),
        ("FA,TR\n180,21\n20,12\n170,21\n20,12\n", {"flip_180": "inversion"}, "inversion_efficiency="),
        ("FA,TR\n10,12\n20,12\n", {"refocusing_width": 2}, "spacing_ms="),
        ("FA,TR\n150,12\n120,12\n", {"spacing_ms": 10}, "tr_ms is given"),
        ("FA,TR,preparations\n10,12,t2 echo_ms=40\n20,12,\n", {}, "'t2 echo_ms=... delay_ms=..."),
        ("FA,TR,preparations\n10,12,spin lock\n20,12,\n", {}, "not a preparation"),
        ("FA,TR,spoiling\n10,12,none\n20,12,ideal\n", {}, "2 different values"),
        ("12\n13\n", {"flip_deg": [10, 20]}, "columns="),
    ],
)
def test_read_sequence_raises_for_invalid_keyword_or_column(read_schedule_text, text, keywords, message):
    with pytest.raises(ValueError, match=message):
        read_schedule_text(text, te_ms=3, **keywords)


def test_second_file_is_checked_for_units_and_length(read_schedule_text, tmp_path):
    tr_path = tmp_path / "tr.txt"
    tr_path.write_text("0.012\n0.0125\n1.5\n")
    with pytest.raises(ValueError, match=r"tr\.txt.*seconds"):
        read_schedule_text("10.5\n20\n35.25", tr_ms=tr_path, te_ms=3)
    assert read_schedule_text("10.5\n20\n35.25", tr_ms=str(tr_path), te_ms=3, time_unit="s") == BASIC_SEQUENCE
    with pytest.raises(ValueError, match="Lengths differ"):
        read_schedule_text("10.5\n20", tr_ms=tr_path, te_ms=3, time_unit="s")


@pytest.mark.parametrize("save_file", [savemat, save_v73])
@pytest.mark.parametrize("is_struct", [False, True])
def test_read_sequence_reads_matlab_variables_and_structs(tmp_path, save_file, is_struct):
    values = {
        "FA": BASIC_SEQUENCE.flip_deg[:, None],
        "TR": BASIC_SEQUENCE.tr_ms,
        "TE": np.uint8(3),
        "TI": np.uint8(200),
        "PH": np.array([0, 180, 0], np.uint8),
        "comment": "a test",
    }
    save_file(tmp_path / "a.mat", {"seq": values} if is_struct else values)
    expected = BASIC_SEQUENCE.replace(ti_ms=200, phase_deg=[0, 180, 0])
    assert read_sequence(tmp_path / "a.mat", pulse="gaussian", spoiling="gradient") == expected


def test_read_sequence_reads_numpy_files(tmp_path):
    np.save(tmp_path / "a.npy", np.stack([BASIC_SEQUENCE.flip_deg, BASIC_SEQUENCE.tr_ms]))
    actual = read_sequence(tmp_path / "a.npy", columns=["fa", "tr"], te_ms=3, **REQUIRED_KEYWORDS)
    assert actual == BASIC_SEQUENCE
    extras = {"inversion_before": [0, 2], "ti_ms": [20, 100], "pulse": "sinc"}
    np.savez(
        tmp_path / "a.npz", flip_deg=BASIC_SEQUENCE.flip_deg, tr_ms=BASIC_SEQUENCE.tr_ms, te_ms=3, **extras
    )
    expected = BASIC_SEQUENCE.replace(ti_ms={0: 20, 2: 100}, pulse=Pulse.sinc())
    assert read_sequence(tmp_path / "a.npz") == expected
    np.savez(tmp_path / "a.npz", FA=np.array([10, None]), TR=12, TE=3)
    with pytest.raises(ValueError, match="cannot be read"):
        read_sequence(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["jiang", "cao"])
def test_read_sequence_reads_openmrf_text_files(name):
    flip_path = fetch(f"openmrf/{name}_fa.txt")
    tr_path = fetch(f"openmrf/{name}_tr.txt")
    expected = Sequence(np.loadtxt(flip_path), np.loadtxt(tr_path), 2, pulse="gaussian")
    assert read_sequence(flip_path, tr_ms=tr_path, te_ms=2, **REQUIRED_KEYWORDS) == expected


def test_snapmrf_table_requires_nominal_flip_and_base_times():
    path = fetch("snapmrf/MRF001.csv")
    keywords = {"nominal_flip_deg": 60, "base_tr_ms": 16, "base_te_ms": 3.5}
    for missing_name in keywords:
        with pytest.raises(ValueError, match=f"{missing_name}="):
            read_sequence(path, **keywords | {missing_name: None})
    flip_fractions, phase_deg, tr_offset_ms, te_offset_ms = np.loadtxt(path, delimiter=",", skiprows=1).T
    expected = Sequence(
        60 * flip_fractions, 16 + tr_offset_ms, 3.5 + te_offset_ms, 40, phase_deg, pulse="ideal"
    )
    assert read_sequence(path, ti_ms=40, pulse="ideal", spoiling="gradient", **keywords) == expected


def test_read_sequence_reads_komamri_matlab_file():
    path = fetch("komamri/MRFinput.mat")
    with pytest.raises(ValueError, match="balanced"):
        read_sequence(path, **REQUIRED_KEYWORDS)
    sequence = read_sequence(path, spoiling="none", **REQUIRED_KEYWORDS)
    assert sequence.phase_deg.tolist() == [0, 180] * 500
    assert (sequence.flip_deg.max(), sequence.te_ms.max()) == pytest.approx((80, 5))
    assert 14.5 < sequence.tr_ms.min() < sequence.tr_ms.max() < 18
