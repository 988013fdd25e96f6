"""The framework-independent core of `simulate_signal`."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import compute_relative_error
from isochromats import draw_random_case, simulate_isochromats

from epgnet import EPG, Interpolated, Sequence, Signals, Surrogate
from epgnet.autodiff import simulate_signal
from epgnet.autodiff.operation import SignalOperation
from epgnet.parameters import PARAMETERS

SPIN_ECHOES = Sequence.spin_echo([180] * 8, 10, pulse="ideal")


class DecaySimulator:
    """A user's simulator: T2 decay, scaled by the sine of each flip angle."""

    def simulate(self, sequence, t1_ms, t2_ms, b1=1.0, derivatives=False):
        exponent = np.cumsum(sequence.tr_ms) / np.asarray(t2_ms)[..., None]
        signal = np.sin(np.deg2rad(sequence.flip_deg)) * np.exp(-exponent)
        return Signals(signal, 0 * signal, signal * exponent) if derivatives else Signals(signal)


class DifferentiableDecaySimulator(DecaySimulator):
    def differentiate(self, sequence, t1_ms, t2_ms, b1=1.0, derivatives=True):
        signals = self.simulate(sequence, t1_ms, t2_ms, b1, derivatives)
        flip_derivative = np.deg2rad(signals.signal / np.tan(np.deg2rad(sequence.flip_deg)))
        return signals, lambda gradient: gradient.signal * flip_derivative


def compute_gradients(sequence, simulator, signal_gradient, constants, **tensors):
    operation = SignalOperation(sequence, simulator, constants, tuple(tensors))
    values = [np.asarray(value, float) for value in tensors.values()]
    return dict(zip(tensors, operation.compute_gradients(tensors, signal_gradient, *values), strict=True))


@pytest.mark.slow
def test_gradients_for_every_tissue_parameter_match_isochromats():
    sequence, tissue = draw_random_case(15)
    assert tissue.keys() == PARAMETERS.keys()
    weights = np.random.default_rng(0).normal(size=(sequence.n_samples, 2)) @ [1, 1j]
    for name, gradient in compute_gradients(sequence, EPG(), weights, {}, **tissue).items():
        step = 1e-5 * tissue[name]
        up, down = (
            simulate_isochromats(sequence, position_count=40, **tissue | {name: tissue[name] + sign * step})
            for sign in (1, -1)
        )
        assert gradient == pytest.approx(np.vdot(weights, up - down).real / (2 * step), rel=0.01), name


@pytest.mark.slow
def test_spacing_gradient_of_perfect_spin_echoes_has_closed_form():
    echo_numbers = np.arange(1, 9)
    expected = np.exp(-12 * echo_numbers / 80)
    signal = simulate_signal(SPIN_ECHOES, EPG(), 900, 80, tr_ms=12)
    np.testing.assert_allclose(signal, expected, rtol=1e-4)
    gradients = compute_gradients(SPIN_ECHOES, EPG(), np.ones(8), {"t1_ms": 900, "t2_ms": 80}, tr_ms=12)
    assert gradients["tr_ms"] == pytest.approx(-expected @ echo_numbers / 80, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("simulator", [Surrogate(), Interpolated(EPG())], ids=["surrogate", "interpolated"])
def test_approximate_simulator_gives_gradients_near_those_of_epg(lobes, simulator):
    tensors = {"t1_ms": [900, 1400], "t2_ms": [60, 90], "flip_deg": lobes.flip_deg, "tr_ms": lobes.tr_ms}
    signal = EPG().simulate(lobes, tensors["t1_ms"], tensors["t2_ms"]).signal
    actual = compute_gradients(lobes, simulator, signal, {}, **tensors)
    for name, expected in compute_gradients(lobes, EPG(), signal, {}, **tensors).items():
        assert compute_relative_error(actual[name], expected) < 0.05, name


def test_user_simulator_gives_tissue_gradients(lobes):
    time_ms = np.cumsum(lobes.tr_ms)
    gradients = compute_gradients(lobes, DecaySimulator(), np.ones(300), {"t1_ms": 900}, t2_ms=80)
    expected = np.sin(np.deg2rad(lobes.flip_deg)) @ (np.exp(-time_ms / 80) * time_ms / 80**2)
    assert gradients["t2_ms"] == pytest.approx(expected)


def test_user_simulator_gives_flip_gradient_through_differentiate(lobes):
    tissue = {"t1_ms": 900, "t2_ms": 80}
    gradients = compute_gradients(lobes, DifferentiableDecaySimulator(), np.ones(300), tissue, flip_deg=60)
    assert gradients["flip_deg"] == pytest.approx(
        np.deg2rad(0.5) * np.exp(-np.cumsum(lobes.tr_ms) / 80).sum()
    )


@pytest.mark.parametrize(
    ("simulator", "name", "message"),
    [
        (DecaySimulator(), "flip_deg", r"DecaySimulator has no gradient for flip_deg. Use EPG\(\)"),
        (DifferentiableDecaySimulator(), "tr_ms", "has no gradient for tr_ms"),
        (DecaySimulator(), "b0_hz", "does not model b0_hz"),
    ],
)
def test_unavailable_gradient_error_names_argument(lobes, simulator, name, message):
    with pytest.raises(ValueError, match=message):
        compute_gradients(lobes, simulator, np.ones(300), {"t1_ms": 900, "t2_ms": 80}, **{name: 20})


def test_gradient_ignores_later_changes_to_a_constant(lobes):
    flip_deg = np.full(300, 30.0)
    operation = SignalOperation(lobes, DecaySimulator(), {"t1_ms": 900, "flip_deg": flip_deg}, ("t2_ms",))
    expected = operation.compute_gradients(["t2_ms"], np.ones(300), np.array(80.0))
    flip_deg[:] = 60
    assert operation.compute_gradients(["t2_ms"], np.ones(300), np.array(80.0)) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"te_ms": 3}, "te_ms is not an argument of simulate_signal"),
        ({"tr_ms": [10] * 8}, r"tr_ms has shape \(8,\), but a spin-echo train has one echo spacing"),
        ({"flip_deg": np.ones((2, 8))}, r"flip_deg has shape \(2, 8\)"),
        ({"flip_deg": np.ones(7)}, "flip_deg has 7"),
        ({"t1_ms": [900] * 2, "t2_ms": [80] * 3}, "Shapes do not broadcast"),
        ({"simulator": EPG}, "is not a Simulator"),
        ({"sequence": [SPIN_ECHOES]}, "is not a Sequence"),
    ],
)
def test_invalid_argument_error_names_argument(changes, message):
    arguments = {"sequence": SPIN_ECHOES, "simulator": EPG(), "t1_ms": 900, "t2_ms": 80}
    with pytest.raises(ValueError, match=message):
        simulate_signal(**arguments | changes)


@pytest.mark.slow
def test_simulate_signal_imports_no_framework_for_numpy_arguments():
    program = """
import sys
import epgnet

sequence = epgnet.Sequence([30, 40], 10, 3, pulse="ideal")
assert epgnet.autodiff.simulate_signal(sequence, epgnet.EPG(), [900, 1400], 80).shape == (2, 2)
assert not {"tensorflow", "keras", "torch", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
