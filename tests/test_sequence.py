"""`Sequence`: its argument checks, immutability, copies and summary."""

import copy

import numpy as np
import pytest

from epgnet import EPG, Pulse, Sequence

VALID_ARGUMENTS = {"flip_deg": [10, 20, 30], "tr_ms": 10, "te_ms": 5, "pulse": "gaussian"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flip_deg": [10, np.nan, 30]}, r"flip_deg\[1\] = nan"),
        ({"flip_deg": []}, "flip_deg has shape"),
        ({"flip_deg": [[1, 2], [3, 4]]}, "flip_deg has shape"),
        ({"flip_deg": "30"}, "flip_deg must hold real numbers"),
        ({"flip_deg": [[1], [2, 3]]}, "flip_deg must hold real numbers"),
        ({"flip_deg": np.ones(100_001)}, "100,000"),
        ({"tr_ms": 0}, "tr_ms = 0 is outside"),
        ({"tr_ms": 0.012, "te_ms": 0.002}, "tr_ms = 0.012.*seconds"),
        ({"te_ms": 0.005}, "te_ms = 0.005.*seconds"),
        ({"te_ms": -1}, "te_ms = -1"),
        ({"te_ms": 10}, "is not below tr_ms"),
        ({"te_ms": 0.4}, "inside the 1 ms pulse"),
        ({"te_ms": 9.8}, "inside the next"),
        ({"ti_ms": 0.8, "pulse": Pulse.sinc()}, "ti_ms = 0.8.*inside the 2 ms pulse"),
        ({"ti_ms": 0.02}, "ti_ms = 0.02.*seconds"),
        ({"ti_ms": {3: 20}}, "pulse index = 3"),
        ({"ti_ms": [20, 30]}, "pulse index: time"),
        ({"tr_ms": [10, 10]}, "flip_deg has 3, tr_ms has 2"),
        ({"inversion_efficiency": 95}, "percentage"),
        ({"pulse": "sink"}, "is not a Pulse"),
        ({"pulse": None}, "pulse is missing.*T2.*sinc.*gaussian.*ideal"),
        ({"sampled": [0, 1, 2]}, "mask, not indices"),
        ({"sampled": [False] * 3}, "at least one"),
    ],
)
def test_sequence_error_names_invalid_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        Sequence(**VALID_ARGUMENTS | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sequence(**VALID_ARGUMENTS, spoiling="balanced"), "spoiling = 'balanced'.*'none'"),
        (
            lambda: Sequence(**VALID_ARGUMENTS, spoiling="none", spoiler_cycles_per_mm=2),
            "describes a gradient spoiler",
        ),
        (lambda: Sequence(30, 10, 5, pulse="ideal", spoiler_cycles_per_slice=4), "needs a slice"),
        (lambda: Sequence.spin_echo([180] * 3, 10), "pulse is missing"),
        (lambda: Sequence.spin_echo([180] * 3, 3, pulse="sinc"), "spacing_ms = 3.*overlap"),
        (lambda: Sequence.spin_echo([180] * 3, 10, pulse="sinc").replace(te_ms=4), "te_ms cannot be set"),
        (lambda: Sequence.spin_echo([180] * 3, 10, pulse="sinc").repeated(2), "cannot be repeated"),
    ],
)
def test_sequence_error_names_invalid_spoiler_or_spin_echo_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sequence_is_immutable():
    flip_deg = np.array([10.0, 20.0])
    ti_ms = {0: 20}
    sequence = Sequence(flip_deg, 10, 5, ti_ms, pulse="gaussian")
    flip_deg[0] = 99
    ti_ms[0] = 99
    assert (sequence.flip_deg[0], sequence.ti_ms[0]) == (10, 20)
    with pytest.raises(AttributeError):
        sequence.tr_ms = 3
    with pytest.raises(ValueError, match="read-only"):
        sequence.flip_deg[0] = 1
    with pytest.raises(TypeError):
        sequence.ti_ms[1] = 5


def test_sequence_equals_its_copies_and_differs_after_replace():
    sequence = Sequence(
        **VALID_ARGUMENTS | {"pulse": Pulse([1, 2j, 1], 1, 2)}, ti_ms={2: 30, 0: 20}, sampled=[1, 0, 1]
    )
    assert len({sequence, copy.deepcopy(sequence), Sequence.from_arrays(sequence.to_arrays())}) == 1
    assert sequence != sequence.replace(te_ms=4)


def test_with_flips_equals_replace(lobes):
    assert lobes.with_flips([lobes.flip_deg / 2]) == [lobes.replace(flip_deg=lobes.flip_deg / 2)]
    with pytest.raises(ValueError, match="rows of 300"):
        lobes.with_flips(lobes.flip_deg)


def test_repeated_adds_wait_to_last_tr_and_samples_last_repetition():
    repeated = Sequence(**VALID_ARGUMENTS, ti_ms=20, sampled=[1, 0, 1]).repeated(2, wait_ms=1500)
    assert repeated.tr_ms.tolist() == [10, 10, 1510, 10, 10, 10]
    assert repeated.ti_ms == {0: 20, 3: 20}
    assert repeated.sampled.tolist() == [0, 0, 0, 1, 0, 1]


def test_repeated_with_long_wait_restores_equilibrium(lobes):
    expected = EPG().simulate(lobes, 500, 50).signal
    actual = EPG().simulate(lobes.repeated(3, wait_ms=20_000), 500, 50).signal
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_repr_shows_length_timing_and_pulse(lobes):
    for expected_text in ("300 pulses", "3.62 s", "12 / 3 ms", "TI 20 ms", "Pulse.gaussian()"):
        assert expected_text in repr(lobes)


def test_repr_of_spin_echo_shows_spacing_and_no_tr():
    summary = repr(Sequence.spin_echo([180] * 4, spacing_ms=12.7, pulse="sinc"))
    assert "12.7 ms between echoes" in summary
    assert "TR" not in summary
