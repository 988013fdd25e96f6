import numpy as np
import pytest

from epgnet import EPG, Dictionary, Interpolated, Pulse, Sequence, trains


@pytest.fixture(scope="session")
def fisp():
    sequence = Sequence(trains.lobes([35, 45, 70, 45, 25], 600), 12, 3, 20, pulse="ideal")
    return Dictionary.simulate(sequence, Interpolated(EPG()))


@pytest.fixture(scope="session")
def rf_spoiled(fisp):
    return Dictionary.simulate(fisp.sequence.replace(phase_deg=117 * np.cumsum(np.arange(600))), EPG())


@pytest.fixture(scope="session")
def b1_dictionary(fisp):
    return Dictionary.simulate(fisp.sequence, EPG(), [800, 900, 1000], [70, 80, 90], [0.8, 0.9, 1])


@pytest.fixture(scope="session")
def ideal_sequence(lobes):
    return lobes.replace(pulse=Pulse.ideal())


@pytest.fixture(scope="session")
def real_dictionary(ideal_sequence):
    return Dictionary.simulate(ideal_sequence, EPG())


@pytest.fixture(scope="session")
def complex_dictionary(ideal_sequence):
    return Dictionary.simulate(ideal_sequence.replace(phase_deg=4 * np.cumsum(np.arange(300))), EPG())
