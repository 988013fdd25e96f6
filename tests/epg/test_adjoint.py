"""Gradients for the flip angles, against central differences."""

import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import EPG, Sequence, Signals, Surrogate
from epgnet.epg.adjoint import Adjoint


def compute_energy_gradient(sequence, t1_ms, t2_ms, indices):
    """Return the central differences of sum(signal^2) for the flips at `indices`."""
    steps = 0.5 * np.eye(len(sequence))[indices]
    simulator = EPG(states=120, slice_points=48)
    up, down = (
        simulator.simulate(sequence.with_flips(sequence.flip_deg + sign * steps), t1_ms, t2_ms).signal
        for sign in (1, -1)
    )
    return np.sum(up.astype(float) ** 2 - down.astype(float) ** 2, axis=1)


def test_adjoint_sums_the_gradient_over_repeated_shots():
    sequence = Sequence.spin_echo([150, 120, 110, 140], 10, pulse="sinc", shot_tr_ms=400)
    signals, pullback = Adjoint(40, 32).differentiate(sequence, 1000, 80, derivatives=False)
    assert (
        compute_relative_error(
            pullback(2 * signals.signal), compute_energy_gradient(sequence, 1000, 80, range(4))
        )
        < 0.005
    )


SIN_SQUARED = Sequence(5 + 55 * np.sin(np.pi * np.arange(336) / 112) ** 2, 12, 3, ti_ms=20, pulse="sinc")


def test_surrogate_gradient_for_flips_agrees_with_epg():
    signals, pullback = Surrogate().differentiate(SIN_SQUARED, 1400, 90)
    indices = np.arange(0, 336, 7)
    expected = compute_energy_gradient(SIN_SQUARED, 1400, 90, indices)
    assert compute_relative_error(pullback(2 * signals.signal)[indices], expected) < 0.02


@pytest.mark.parametrize("simulator", [Surrogate(), Surrogate().unchecked()], ids=["checked", "unchecked"])
def test_pullback_takes_any_form_of_the_signals_gradient(simulator):
    signals, pullback = simulator.differentiate(SIN_SQUARED, [900, 1400], 90)
    gradient = 2 * signals.signal
    expected = pullback(Signals(gradient, 0 * gradient, 0 * gradient))
    plain_signals, plain_pullback = simulator.differentiate(SIN_SQUARED, [900, 1400], 90, derivatives=False)
    assert not plain_signals.slopes
    for actual in (pullback(Signals(gradient)), pullback(gradient), plain_pullback(gradient.tolist())):
        assert compute_relative_error(actual, expected) < 1e-4
    with pytest.raises(ValueError, match=r"gradient has shape \(336,\).*\(2, 336\)"):
        pullback(gradient[0])
    with pytest.raises(ValueError, match="t1_ms derivative, which was not simulated"):
        plain_pullback(Signals(gradient, gradient))
