"""Versions, signatures and damaged files."""

import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pulseq_scans import build_train, write_scan

from epgnet import read_sequence

EIGHT_FLIPS_DEG = [10, 15, 20, 25, 30, 35, 40, 45]
SIX_FLIPS_DEG = [10, 20, 30, 40, 50, 60]
SAMPLE_FLIPS_DEG = {
    "asymmetric": EIGHT_FLIPS_DEG,
    "slab_inversion": EIGHT_FLIPS_DEG,
    "rotation": EIGHT_FLIPS_DEG,
    "soft_delay_factor": EIGHT_FLIPS_DEG,
    "noise_label": EIGHT_FLIPS_DEG,
    "shim_columns": SIX_FLIPS_DEG,
    "coarse_voxel": SIX_FLIPS_DEG,
    "hard_by_duration": SIX_FLIPS_DEG,
    "alternating_slice_gradient": SIX_FLIPS_DEG,
    "v13_ringdown": [20] * 4,
    "v13_free_waveform": [20] * 4,
}


@pytest.mark.parametrize(("name", "expected_deg"), SAMPLE_FLIPS_DEG.items())
def test_sample_file_has_expected_flips(copy_sample, name, expected_deg):
    sequence = read_sequence(copy_sample(name))
    assert sequence.flip_deg == pytest.approx(expected_deg, abs=1e-3)
    assert (sequence.n_samples, sequence.spoiling) == (len(expected_deg), "gradient")


def test_parser_ignores_line_endings_and_comments(copy_sample):
    path = copy_sample("rotation", ("\n 2 100", "\n# a comment\n\n 2 100"), ("[RF]", "  [RF]  "))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    actual = read_sequence(path)
    assert actual == read_sequence(copy_sample("rotation"))


@pytest.mark.parametrize(
    ("name", "replacements", "message"),
    [
        ("mislabelled15", [], r"states version 1\.5\.0.*columns of version 1\.4"),
        ("rotation", [("minor 5", "minor 6")], r"version 1\.6\.1"),
        ("rotation", [("[VERSION]", "")], r"no \[VERSION\]"),
        ("rotation", [("54.8463", "nan")], "damaged.*not finite"),
        ("rotation", [(" 2 100 ", " 2 50 ")], "damaged: block 2 is shorter"),
        ("rotation", [("\n2      82.2694", "\n1      82.2694")], "damaged.*defined twice"),
        ("rotation", [("num_samples 200", "num_samples 900000000")], "over the limit"),
    ],
)
def test_invalid_file_error_names_cause(copy_sample, name, replacements, message):
    with pytest.raises(ValueError, match=message):
        read_sequence(copy_sample(name, *replacements))


def test_binary_file_error_names_format(tmp_path):
    (tmp_path / "scan.bseq").write_bytes(b"\x01pulseq\x02\x00\x00")
    with pytest.raises(ValueError, match="binary Pulseq file"):
        read_sequence(tmp_path / "scan.bseq")


def test_signature_accepts_converted_line_endings_and_rejects_changed_digit(tmp_path):
    path = write_scan(tmp_path / "a.seq", build_train())
    expected = read_sequence(path)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert read_sequence(path) == expected
    edited_content = content.replace(b" 240 ", b" 250 ", 1)
    path.write_bytes(edited_content)
    with pytest.raises(ValueError, match=r"a\.seq' does not match its signature"):
        read_sequence(path)
    path.write_bytes(edited_content.split(b"[SIGNATURE]")[0])
    assert read_sequence(path).tr_ms[0] == 10.1


def test_truncated_file_raises_at_any_length(copy_sample):
    path = copy_sample("rotation")
    text = path.read_text().split("[SIGNATURE]")[0].rstrip()
    for length in [*range(0, len(text), 53), len(text) - 1]:
        path.write_text(text[:length])
        with pytest.raises(ValueError, match=r"rotation\.seq"):
            read_sequence(path)


@pytest.mark.slow
@given(
    st.sampled_from(sorted(SAMPLE_FLIPS_DEG)),
    st.integers(0, 10**6),
    st.sampled_from(["0", "3", "-1", "1e14", "x", ""]),
)
@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupted_number_gives_sequence_or_error_that_names_file(copy_sample, name, number_index, token):
    path = copy_sample(name)
    text = path.read_text()
    numbers = list(re.finditer(r"(?<=\s)-?\d\S*", text[: text.index("[SHAPES]")]))
    start, end = numbers[number_index % len(numbers)].span()
    path.write_text(text[:start] + token + text[end:])
    try:
        assert len(read_sequence(path)) <= len(SAMPLE_FLIPS_DEG[name]) + 1
    except ValueError as error:
        assert path.name in str(error)
