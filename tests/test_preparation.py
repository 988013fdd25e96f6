"""Preparations, on their own and in a sequence."""

import numpy as np
import pytest

from epgnet import Preparation, Sequence, datasets, read_sequence

TRAIN_ARGUMENTS = {"flip_deg": [10, 20, 30], "tr_ms": 10, "te_ms": 5, "pulse": "sinc"}
SPIN_LOCK = Preparation([250, 250j], 20, 3)
SWEEP_TIMES = np.linspace(-3, 3, 500)


def test_ti_ms_is_equivalent_to_ideal_inversions():
    sequence = Sequence(**TRAIN_ARGUMENTS, ti_ms={0: 20, 2: 30}, inversion_efficiency=0.9)
    inversions = {index: Preparation.inversion(delay_ms, 0.9) for index, delay_ms in sequence.ti_ms.items()}
    assert sequence == Sequence(**TRAIN_ARGUMENTS, preparations=inversions)
    assert not sequence.extras
    assert not sequence.replace(preparations={1: SPIN_LOCK}).ti_ms
    without_inversion = Sequence(**TRAIN_ARGUMENTS, ti_ms=20, preparations={1: SPIN_LOCK}).replace(
        ti_ms="none"
    )
    assert list(without_inversion.preparations) == [1]


def test_repeated_and_duration_include_preparations():
    repeated = Sequence(
        **TRAIN_ARGUMENTS, ti_ms=20, preparations={1: [SPIN_LOCK, Preparation.t2(40, 5)]}
    ).repeated(2)
    assert list(repeated.preparations) == [0, 1, 3, 4]
    assert repeated.duration_ms == 2 * (30 + 20 + 23 + 45)
    assert "2 x ideal T2 preparation of 40 ms" in repr(repeated)


@pytest.mark.parametrize(
    ("rf_hz", "duration_ms", "expected_name"),
    [
        ([500], 1, "inversion"),
        (600 / np.cosh(SWEEP_TIMES) * np.exp(5j * np.log(np.cosh(SWEEP_TIMES))), 10, "inversion"),
        ([250j], 1, "saturation"),
        (np.repeat([250, 0, 500j, 0, -250], [1, 19, 1, 19, 1]), 41, "T2 or spin-lock preparation"),
        (np.repeat([250, 300j, -250], [1, 30, 1]), 32, "T2 or spin-lock preparation"),
        (
            60 * np.exp(-(SWEEP_TIMES**2) / 2 - 2j * np.pi * 0.43 * 8 * SWEEP_TIMES / 6),
            8,
            "fat or MT saturation",
        ),
        ([125, 0, -125], 3, "fat or MT saturation"),
        ([125], 1, "tip by 45 deg"),
        ([0], 5, "pause"),
    ],
)
def test_repr_classifies_waveform_by_its_effect(rf_hz, duration_ms, expected_name):
    sequence = Sequence(
        **TRAIN_ARGUMENTS, preparations=dict.fromkeys([0, 2], Preparation(rf_hz, duration_ms, 5))
    )
    assert f"prepared   2 x {expected_name}, as a waveform of {duration_ms} ms" in repr(sequence)


def test_repr_lists_preparation_classes_of_cardiac_scan():
    summary = repr(read_sequence(datasets.pulseq_file("cardiac")))
    for kind in ("4 x inversion", "13 x fat or MT saturation", "8 x T2 or spin-lock", "2 x saturation"):
        assert f" {kind}" in summary


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Preparation([], 5, 3), "rf_hz has shape"),
        (lambda: Preparation([np.nan], 5, 3), "rf_hz.*not finite"),
        (lambda: Preparation([100], 0.005, 3), "duration_ms = 0.005.*seconds"),
        (lambda: Preparation.t2(0.04, 3), "echo_ms = 0.04.*seconds"),
        (lambda: Preparation.inversion(20, 95), "percentage"),
        (lambda: Sequence(**TRAIN_ARGUMENTS, preparations={3: SPIN_LOCK}), "pulse index = 3"),
        (lambda: Sequence(**TRAIN_ARGUMENTS, preparations=[SPIN_LOCK]), "preparations = .*0: Preparation"),
        (
            lambda: Sequence(**TRAIN_ARGUMENTS, preparations={0: SPIN_LOCK.replace(delay_ms=0.2)}),
            "delay_ms = 0.2.*inside",
        ),
        (lambda: Sequence(**TRAIN_ARGUMENTS, ti_ms=20, preparations={0: SPIN_LOCK}), "both prepare pulse 0"),
    ],
)
def test_preparation_error_names_invalid_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
