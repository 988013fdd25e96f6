"""Interpolation over parameters beyond T1, T2 and B1, against closed forms."""

import numpy as np
import pytest
from helpers import compute_relative_error
from hypothesis import given, settings
from hypothesis import strategies as st

from epgnet import Interpolated, Sequence, Signals
from epgnet.parameters import PARAMETERS, validate_parameter_names
from epgnet.request import has_real_signals
from epgnet.simulator import simulate_stacked
from epgnet.tissues import Tissues

SEQUENCE = Sequence([30] * 40, 10, 4, pulse="ideal")
PARAMETER_RANGES = {
    "t1_ms": (200, 3000),
    "t2_ms": (20, 900),
    "b1": (0.5, 1.4),
    "b0_hz": (-30, 9),
    "bound_fraction": (0, 0.3),
}
PARAMETER_SUBSETS = st.lists(st.sampled_from(list(PARAMETER_RANGES)), unique=True, max_size=3)


class AnalyticSimulator:
    """Recovery times decay. Off-resonance adds phase up to TE, or throughout the train if `is_balanced`."""

    def __init__(self, is_balanced=False):
        self.is_balanced = is_balanced
        self.call_sizes = []

    def simulate(self, sequence, t1_ms, t2_ms, b1=1.0, derivatives=False, **others):
        tissues = Tissues.from_arguments(t1_ms, t2_ms, b1, **others).broadcast()
        derivative_names = validate_parameter_names("", derivatives)
        self.call_sizes.append(tissues.size)
        derivative_arrays = [self._compute_derivative(tissues, name) for name in derivative_names]
        outputs = np.array([self._compute_signal(tissues), *derivative_arrays])
        is_real = has_real_signals(sequence, tissues, derivative_names)
        outputs = np.float32(outputs.real) if is_real else np.complex64(outputs)
        return Signals.of(outputs, derivative_names, tissues)

    def _compute_signal(self, tissues):
        times_ms = 10.0 * np.arange(1, 41)
        values = {name: getattr(tissues, name)[..., None] for name in PARAMETERS}
        recovery = 1 - 2 * np.exp(-times_ms * (1 / values["t1_ms"] + values["bound_fraction"] / 100))
        decay = np.exp(-times_ms * (1 / values["t2_ms"] + values["diffusion_um2_ms"] / 1000))
        precession = np.exp(2e-3j * np.pi * values["b0_hz"] * (times_ms if self.is_balanced else 4))
        return np.sin(values["b1"] / 2) * recovery * decay * precession

    def _compute_derivative(self, tissues, name):
        """Return the central difference along the parameter's coordinate."""
        parameter = PARAMETERS[name]
        coordinates = parameter.to_coordinate(getattr(tissues, name))
        upper_tissues = tissues.replace(**{name: parameter.from_coordinate(coordinates + 1e-5)})
        lower_tissues = tissues.replace(**{name: parameter.from_coordinate(coordinates - 1e-5)})
        return (self._compute_signal(upper_tissues) - self._compute_signal(lower_tissues)) / 2e-5


def build_grid(value_count=30, **other_axes):
    axes = {
        "t1_ms": np.geomspace(200, 3000, value_count),
        "t2_ms": np.geomspace(20, 300, value_count),
        "b1": 1,
    }
    axes |= other_axes
    return Tissues(dict(zip(axes, np.meshgrid(*axes.values()), strict=True))).flatten()


def measure_simulated_fraction(tissues, derivative_names=(), is_balanced=False):
    """Check every interpolated output, and return the fraction of the tissues that was simulated."""
    simulator = AnalyticSimulator(is_balanced)
    actual = simulate_stacked(Interpolated(simulator), SEQUENCE, tissues, derivative_names)
    expected = simulate_stacked(AnalyticSimulator(is_balanced), SEQUENCE, tissues, derivative_names)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    errors = compute_relative_error(actual, expected)
    assert errors[0].max() < 1e-3
    assert errors.max() < 5e-3
    return sum(simulator.call_sizes) / tissues.size


@pytest.mark.parametrize("derivative_names", [(), ("t2_ms",), ("t1_ms", "b1", "b0_hz")])
def test_rough_parameter_is_fitted_value_by_value(derivative_names):
    tissues = build_grid(b0_hz=np.linspace(-40, 40, 9))
    assert measure_simulated_fraction(tissues, derivative_names, is_balanced=True) < 0.15


def test_discrete_values_are_simulated_in_same_calls():
    simulator = AnalyticSimulator()
    Interpolated(simulator).simulate(SEQUENCE, **build_grid(b1=np.linspace(0.7, 1.3, 21)))
    assert len(simulator.call_sizes) <= 5
    assert simulator.call_sizes[0] % 21 == 0


def test_coarse_grid_with_rough_and_smooth_parameter_is_interpolated():
    tissues = build_grid(12, b0_hz=np.linspace(-40, 40, 5), diffusion_um2_ms=np.linspace(0, 3, 30))
    assert measure_simulated_fraction(tissues, is_balanced=True) < 0.2


@pytest.mark.parametrize(("is_balanced", "min_fraction", "max_fraction"), [(False, 0, 0.25), (True, 1, 1.02)])
def test_scattered_off_resonance_is_interpolated_only_if_smooth(is_balanced, min_fraction, max_fraction):
    rng = np.random.default_rng(0)
    ranges = {"t1_ms": (700, 1500), "t2_ms": (40, 110), "b1": (1, 1), "b0_hz": (-60, 60)}
    tissues = Tissues({name: rng.uniform(*bounds, 4000) for name, bounds in ranges.items()})
    assert min_fraction <= measure_simulated_fraction(tissues, ("t2_ms", "b0_hz"), is_balanced) < max_fraction


@settings(max_examples=25)
@given(
    varying_names=PARAMETER_SUBSETS,
    derivative_names=PARAMETER_SUBSETS,
    value_count=st.sampled_from([2, 5, 20, 3000]),
    seed=st.integers(0, 99),
)
def test_interpolated_meets_tolerance_for_any_parameters_and_derivatives(
    varying_names, derivative_names, value_count, seed
):
    rng = np.random.default_rng(seed)
    axes = {
        name: rng.uniform(*bounds, value_count if name in varying_names else 1)
        for name, bounds in PARAMETER_RANGES.items()
    }
    tissues = Tissues({name: rng.choice(values, 3000) for name, values in axes.items()})
    assert measure_simulated_fraction(tissues, tuple(derivative_names)) < 1.6


def test_interpolant_simulates_tissues_outside_its_pieces():
    tissues = build_grid(b0_hz=[0, 10])
    interpolant = Interpolated(AnalyticSimulator(is_balanced=True)).fitted(SEQUENCE, tissues, ())
    for change in [{"b0_hz": 5}, {"b0_hz": 0}, {"t1_ms": 9000}, {"b1": 0.9}, {"bound_fraction": 0.1}]:
        changed_tissues = tissues.take(slice(50)).replace(**change).broadcast()
        expected = simulate_stacked(AnalyticSimulator(is_balanced=True), SEQUENCE, changed_tissues)
        assert compute_relative_error(interpolant.compute_outputs(changed_tissues), expected).max() < 1e-3


def test_interpolated_signals_give_derivative_per_unit():
    tissues = build_grid()
    actual = Interpolated(AnalyticSimulator()).simulate(SEQUENCE, **tissues, derivatives="t2_ms")
    expected = AnalyticSimulator().simulate(SEQUENCE, **tissues, derivatives="t2_ms")
    assert compute_relative_error(actual.derivative("t2_ms"), expected.derivative("t2_ms")).max() < 5e-3
