import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epgnet import EPG, Sequence
from epgnet.relaxometry import grid, separate_scans

TI_MS = np.array([50, 400, 1100.0])
TR_MS = np.array([1000, 1500, 2500.0])


def simulate_signal(sequence, t1_ms, t2_ms=80, b1=1):
    return EPG().simulate(sequence, t1_ms, t2_ms, b1).signal


@given(st.floats(100, 4000), st.floats(0.7, 1))
def test_inversion_recovery_matches_textbook_formula(t1_ms, efficiency):
    mz_before_inversion = 1 - 2 * np.exp(-(TR_MS - TI_MS - 6) / t1_ms) + np.exp(-(TR_MS - TI_MS) / t1_ms)
    expected = (1 - (1 + efficiency * mz_before_inversion) * np.exp(-TI_MS / t1_ms)) * np.exp(-12 / 80)
    sequence = separate_scans(TR_MS, 12, TI_MS, pulse="ideal", inversion_efficiency=efficiency)
    assert simulate_signal(sequence, t1_ms) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("b1", [0.8, 1, 1.1])
def test_default_inversion_rotates_by_b1_times_180_degrees(b1):
    ideal_sequence = separate_scans(TR_MS, 12, TI_MS, pulse="sinc", inversion_efficiency=-np.cos(np.pi * b1))
    default_sequence = separate_scans(TR_MS, 12, TI_MS, pulse="sinc")
    assert simulate_signal(default_sequence, 900, b1=b1) == pytest.approx(
        simulate_signal(ideal_sequence, 900, b1=b1), abs=1e-3
    )


def test_turbo_spin_echo_recovers_from_end_of_train():
    expected = (1 - 2 * np.exp(-TI_MS / 900) + np.exp(-(TR_MS - 150) / 900)) * np.exp(-12 / 80)
    sequence = separate_scans(TR_MS, 12, TI_MS, pulse="ideal", train_ms=150)
    assert simulate_signal(sequence, 900) == pytest.approx(expected, abs=1e-3)


def test_single_echoes_decay_exponentially_with_imperfect_pulses():
    te_ms = np.array([10, 40, 160])
    actual = simulate_signal(separate_scans(20_000, te_ms, pulse="sinc"), 1000, b1=0.7)
    assert actual / actual[0] == pytest.approx(np.exp(-(te_ms - 10) / 80), rel=2e-3)


@pytest.mark.parametrize(
    ("sequence", "expected_axes"),
    [
        (Sequence.spin_echo([180] * 8, 10, pulse="sinc"), ["t2_ms", "b1"]),
        (separate_scans(3000, [10, 20, 40], pulse="sinc"), ["t2_ms"]),
        (separate_scans(TR_MS, 12, TI_MS, pulse="sinc"), ["t1_ms", "b1"]),
        (separate_scans(TR_MS, 12, TI_MS, pulse="sinc", inversion_efficiency=1), ["t1_ms"]),
    ],
)
def test_grid_has_axis_for_each_measured_parameter(sequence, expected_axes):
    assert [name for name, axis in grid(sequence).items() if np.size(axis) > 1] == expected_axes


def test_grid_rejects_sequence_without_spin_echoes(lobes):
    with pytest.raises(ValueError, match="not made of spin echoes"):
        grid(lobes)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"tr_ms": TR_MS / 1000}, "seconds"),
        ({"te_ms": 4}, "shorter pulse"),
        ({"tr_ms": TR_MS[:2]}, "have shapes"),
        ({"ti_ms": None, "inversion_efficiency": 1}, "no inversion"),
    ],
)
def test_separate_scans_error_explains_invalid_argument(override, message):
    with pytest.raises(ValueError, match=message):
        separate_scans(**{"tr_ms": TR_MS, "te_ms": 12, "ti_ms": TI_MS, "pulse": "sinc"} | override)
