"""The choice of the simulator that refines, and of its device."""

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Interpolated


@pytest.mark.parametrize("changes", [{"pulse": "gaussian"}, {"inversion_efficiency": 0.95}])
def test_refine_raises_unless_the_simulator_reproduces_the_atoms(ideal_sequence, changes):
    actual_sequence = ideal_sequence.replace(**changes)
    original = Dictionary.simulate(
        actual_sequence, EPG(), np.geomspace(500, 2000, 9), np.geomspace(40, 200, 9)
    )
    mislabelled = Dictionary(ideal_sequence, original.atoms, **original.tissues)
    voxel = EPG(1e-4).simulate(actual_sequence, 1400, 90).signal
    with pytest.raises(ValueError, match=r"EPG does not reproduce.*refine=simulator"):
        mislabelled.match(voxel, refine=True)

    class MinimalSimulator:  # it has neither derivatives nor further parameters
        def simulate(self, sequence, t1_ms, t2_ms, b1=1.0, derivatives=False):
            return EPG().simulate(actual_sequence, t1_ms, t2_ms, b1)

    assert mislabelled.match(voxel, refine=MinimalSimulator()).t2_ms == pytest.approx(90, rel=0.003)


def test_refine_runs_on_the_requested_device(ideal_sequence, monkeypatch):
    original = Dictionary.simulate(ideal_sequence, Interpolated(EPG()), [500, 900], [50, 80])
    devices = set()
    simulate = EPG.simulate

    def record_device(simulator, *args, **kwargs):
        devices.add(simulator.device)
        return simulate(simulator, *args, **kwargs)

    monkeypatch.setattr(EPG, "simulate", record_device)
    for dictionary in original, Dictionary(ideal_sequence, original.atoms, **original.tissues):
        dictionary.match(original.atoms, refine=True, device="cpu")
    assert devices == {"cpu"}
