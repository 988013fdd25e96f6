import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from schedule_samples import BASIC_SEQUENCE, REQUIRED_KEYWORDS

from epgnet import read_sequence


@pytest.mark.parametrize(
    "text",
    [
        "FA,TR,TE\n10.5,12,3\n20,12.5,3\n35.25,1500,3\n",
        "\ufeffflip;tr;te\r\n10,5;12;3\r\n20;12,5;3\r\n35,25;1500;3",
        "flip_deg\tTR (ms)\tTE [s]\n10.5\t12\t0.003\n20\t12.5\t3e-3\n35.25\t1500\t.003\n",
        "Flip angle (°)   TR (ms)   TE (us)\n 10.5   12   3000\n 20   12.5   3000\n 35.25   1500   3000\n",
        "FA (deg) TR (ms) TE\n10,5 12 3\n20 12,5 3\n35,25 1500 3\n",
        "# flipAngles TRs TEs\n10.5 12 3\n# a pause follows\n20 12.5 3\n35.25 1500 3\n",
        'Our scan, 2024,,\n,,\n"FA","TR","TE"\n\n"10,5",12,3\n,,\n20,"12,5",3\n"35,25",1500,3\n\n',
        "sep=;\nalpha;Repetition time;Echo time\ndeg;s;ms\n10.5;0.012;3\n20;0.0125;3\n35.25;1.5;3\n",
        "FA,TR (ms),TE\n-,ms,ms\n10.5,12,3\n20,12.5,3\n35.25,1500,3\n",
        "#,FA,TR,TE,Notes\n1,10.5,12,3,first\n2,20,12.5,,\n3,35.25,1500,,a pause\n",
        'FA,TR,TE,Notes\n10.5,12,3,"two\n\n1,2 lines"\n20,12.5,3,\n35.25,1500,3,"a ""b"""\n',
        '"Flip\nangle";"TR\n(ms)";TE\n10,5;12;3\n20;12,5;3\n35,25;1500;3\n',
        ",FA,TR,TE\n0,10.5,12,3\n1,20,12.5,3\n2,35.25,1500,3\n",
        "Pulse|FA|TR|TE|\n1|10.5|12|3|\n2|20|12.5|3|\n3|35.25|1,500.0|3|\n",
        "FA,10.5,20,35.25\nTR,12,12.5,1500\nTE,3\n",
        "FA;TR;TE\n10,5;12,0;3\n20;12,5;3\n35,25;1.500,0;3\n",
        "FA (°),TR,TE\n10.5,12,3\n20,12.5,3\n35.25,1500,3\n".encode("cp1252"),
    ],
)
def test_text_table_reads_in_common_layouts(read_schedule_text, text):
    assert read_schedule_text(text) == BASIC_SEQUENCE


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("10.5\n20\n35.25\n", {}),
        ("My flip angles\n\n10,5\n20\n35,25\n", {}),
        ("sep=,\n10.5\n20\n35.25\n", {}),
        ("FA\n10,50\n20,00\n35,25\n", {}),
        ("10.5, 20, 35.25\n", {}),
        ("10.5,1\n20,1\n35.25,1\n", {"columns": ["flip", None]}),
        ("theta,gain\n10.5,7\n20,7\n35.25,7\n", {"columns": {"Theta": "flip"}, "ignore": "*"}),
    ],
)
def test_text_table_with_only_flip_angles_reads(read_schedule_text, text, keywords):
    assert read_schedule_text(text, tr_ms=BASIC_SEQUENCE.tr_ms, te_ms=3, **keywords) == BASIC_SEQUENCE


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("", {}, "no rows of numbers"),
        ("20,5\t14\tsinc\ta b", {}, "no rows of numbers"),
        ("FA,TR\n", {}, "no rows of numbers"),
        ('FA,TR,note\n10,12,"a\n20,12,b\n30,12,c\n', {}, "quotation marks"),
        ('FA,TR,note\n10,12,\n10,12,"a\n20,12,b\n30,12,"c\n', {}, "quotation marks"),
        ("FA,TR\n10,12\n2O,12\n", {}, "Line 3 .* '2O'"),
        ("about 10\n20\n30\n", {"tr_ms": 12}, "Line 1 .* 'about 10'"),
        ("1O.5\n20\n30\n", {"tr_ms": 12}, "Line 1 .* '1O.5'"),
        ("FA,TR\n10,12\n20,12\nTotal,24\n", {}, "Line 4 .* 'Total'"),
        ("FA,TR\n10,12\n#DIV/0!,12\n30,12\n", {}, "Line 3 .* '#DIV/0!'"),
        ("FA,TR\n10,12\n,12\n30,12\n", {}, "no value on line 3"),
        ("FA,TR\n10,12\n20,12\n30\n", {}, "no value on line 4"),
        ("10\n20\nNaN\n", {"tr_ms": 12}, "no value on line 3"),
        ("FA TR PH\n10 12 0\n20 90\n", {}, "Line 3 .* 2 values for 3"),
        ("FA,TR\n10,5,12,5\n20,5,12,5\n", {}, "semicolons"),
        ("FA,TR\n10,12\n".encode("utf-16"), {}, "not UTF-8"),
    ],
)
def test_malformed_text_table_raises_with_cause(read_schedule_text, text, keywords, message):
    with pytest.raises(ValueError, match=message):
        read_schedule_text(text, te_ms=3, **keywords)


TEXT_FRAGMENTS = [
    "FA",
    "TR",
    "TI",
    "rf_pulse",
    "pulse",
    "ms",
    "12",
    "180",
    "0",
    ".5",
    "e9",
    *',;\t\n\n\n #"-',
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=25))
def test_random_text_gives_sequence_or_one_line_error(tmp_path_factory, fragments):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(fragments))
    try:
        assert len(read_sequence(path, tr_ms=12, te_ms=3, **REQUIRED_KEYWORDS)) >= 1
    except ValueError as error:
        assert re.fullmatch(r".+\. [A-Z].+\.", str(error))
