"""The list of conventions, and their conversions."""

import numpy as np
import pytest

from epgnet.fitting.signal_convention import RF_PHASE_NAME, list_phase_conventions

RF_PHASE_FACTORS = np.exp(1j * np.deg2rad(117 * np.cumsum(np.arange(8))))


@pytest.mark.parametrize("has_complex_signals", [False, True])
def test_phase_conventions_store_and_restore_a_signal(has_complex_signals):
    signal = np.random.default_rng(0).normal(size=(8, 2)) @ [1, 1j * has_complex_signals]
    expected = {
        "as simulated": signal,
        "conjugated": signal.conj(),
        "with the RF phase left in": signal * RF_PHASE_FACTORS,
        "conjugated, with the RF phase left in": (signal * RF_PHASE_FACTORS).conj(),
    }
    if not has_complex_signals:
        del expected["conjugated"]
    conventions = list_phase_conventions(has_complex_signals, {RF_PHASE_NAME: RF_PHASE_FACTORS.conj()})
    assert [convention.name for convention in conventions] == list(expected)
    for convention in conventions:
        stored = convention.convert_to_stored(signal)
        np.testing.assert_allclose(stored, expected[convention.name])
        np.testing.assert_allclose(convention.convert_to_simulated(stored), signal)
