"""The gradient for the flip angles, on which the free search relies."""

import numpy as np
import pytest
from helpers import compute_relative_error, simulate_isochromat_derivatives, stack_relaxation_outputs

from epgnet import Pulse, Sequence, Signals
from epgnet.epg.adjoint import Adjoint


@pytest.mark.slow
@pytest.mark.parametrize("pulse", [Pulse.ideal(), Pulse([0.3, 1, 0.5], 2, 2), Pulse([0.5 - 0.3j, 1], 2, 1.5)])
@pytest.mark.parametrize("max_phase_deg", [0, 360])
def test_adjoint_matches_finite_differences_of_bloch_isochromats(pulse, max_phase_deg):
    rng = np.random.default_rng(1)
    flip_deg = rng.uniform(0, 90, 12)
    phase_deg = rng.uniform(0, max_phase_deg, 12)
    is_sampled = np.arange(12) % 4 != 3
    sequence = Sequence(flip_deg, 10, 4, {0: 15, 7: 40}, phase_deg, 0.9, pulse, is_sampled)
    tissues = [(900, 80, 1.2), (300, 200, 0.8)]
    signals, pullback = Adjoint(12, 64).differentiate(sequence, *np.transpose(tissues))
    imaginary_unit = 0 if sequence.is_real else 1j
    weights = rng.normal(size=(*stack_relaxation_outputs(signals).shape, 2)) @ [1, imaginary_unit]

    def compute_cost(train):
        outputs = [
            simulate_isochromat_derivatives(sequence.replace(flip_deg=train), *tissue) for tissue in tissues
        ]
        return np.vdot(weights, np.stack(outputs, axis=1)).real

    steps_deg = 0.1 * rng.normal(size=(2, 12))
    expected = [(compute_cost(flip_deg + step) - compute_cost(flip_deg - step)) / 2 for step in steps_deg]
    assert compute_relative_error(steps_deg @ pullback(Signals(*weights)), expected) < 2e-3
