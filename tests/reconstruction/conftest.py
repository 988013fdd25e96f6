"""Two scans that the tests share: a 40 x 40 one with eight coils, and a smaller one with another train."""

import pytest
from kspace_scans import NOISE, PHANTOM, SAMPLE_COUNT, build_sequence, simulate_dictionary

from epgnet import EPG, Dictionary, Pulse, Sequence, datasets, trains
from epgnet.reconstruction import acquire, reconstruct


@pytest.fixture(scope="session")
def dictionary():
    return simulate_dictionary(build_sequence(SAMPLE_COUNT))


@pytest.fixture(scope="session")
def scan():
    return acquire(PHANTOM, build_sequence(SAMPLE_COUNT), EPG(), noise=NOISE)


@pytest.fixture(scope="session")
def baseline_result(scan, dictionary):
    return reconstruct(scan, dictionary)


@pytest.fixture(scope="session")
def three_lobe_sequence():
    return Sequence(trains.lobes([35, 70, 25], 400), 12, 3, ti_ms=20, pulse=Pulse.ideal())


@pytest.fixture(scope="session")
def three_lobe_dictionary(three_lobe_sequence):
    return Dictionary.simulate(three_lobe_sequence, EPG(), rank=10)


@pytest.fixture(scope="session")
def three_lobe_scan(three_lobe_sequence):
    return acquire(datasets.brain_phantom((33, 28)), three_lobe_sequence, EPG(), coils=3, noise=NOISE)
