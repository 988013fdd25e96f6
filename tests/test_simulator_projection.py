"""Simulators that project their own outputs give what a product on the host gives."""

import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import EPG, Signals, Surrogate
from epgnet.interpolation.piecewise import PiecewiseInterpolant
from epgnet.simulator import ProjectingSimulator, simulate_stacked
from epgnet.tissues import Tissues

TISSUES = Tissues.from_arguments([900, 600, 900], [80, 50, 80]).broadcast()


class NegatedEPG(EPG):
    def simulate(self, *arguments, **options):
        return Signals(-super().simulate(*arguments, **options).signal)


@pytest.mark.parametrize(
    ("simulator", "derivative_names"),
    [(EPG(), ()), (EPG(), ("t2_ms",)), (Surrogate(), ()), (Surrogate(), ("t2_ms",)), (NegatedEPG(), ())],
    ids=["EPG", "EPG derivative", "network", "network derivative", "subclass that overrides simulate"],
)
def test_projected_outputs_match_product_of_simulated_ones(simulator, derivative_names, lobes):
    projection = np.random.default_rng(0).normal(size=(300, 8)) * np.exp(1j * np.arange(8))
    interpolant = PiecewiseInterpolant.from_simulator(simulator, lobes, TISSUES, derivative_names)
    expected = simulate_stacked(simulator, lobes, TISSUES, derivative_names) @ projection
    assert isinstance(simulator, ProjectingSimulator)
    assert compute_relative_error(interpolant.compute_outputs(TISSUES, projection), expected).max() < 1e-3
