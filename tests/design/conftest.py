import numpy as np
import pytest

from epgnet import Sequence, trains


@pytest.fixture(scope="session")
def fisp_sequence():
    return Sequence(trains.lobes([35, 60, 20], 150), 12, 3, 20, pulse="ideal")


@pytest.fixture(scope="session")
def balanced_sequence(fisp_sequence):
    return fisp_sequence.replace(spoiling="none", phase_deg=180 * np.arange(150), te_ms=6)


@pytest.fixture(scope="session")
def diffusion_sequence(fisp_sequence):
    return fisp_sequence.replace(spoiler_cycles_per_mm=5)


@pytest.fixture(scope="session")
def spin_echo_sequence():
    return Sequence.spin_echo([180] * 8, 10, pulse="ideal")
