"""Time `epgnet.train` for a new pulse, with nothing cached. Writes data/own_pulse.json."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from results import write_results
from simulation_tasks import compute_nrmse_percent
from timing import time_call

import epgnet
from epgnet import Dictionary, Pulse

SAMPLE_COUNT = 2000
TIME_BANDWIDTH = 6


def build_pulse() -> Pulse:
    """Return the excitation of OpenMRF's `test_mrf.seq`, a Hann-windowed sinc."""
    positions = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT - 0.5
    samples = np.sinc(TIME_BANDWIDTH * positions) * np.cos(np.pi * positions) ** 2
    return Pulse(samples, duration_ms=2, time_bandwidth=TIME_BANDWIDTH)


def main() -> None:
    """Write data/own_pulse.json."""
    pulse = build_pulse()
    sequence = epgnet.datasets.schedule("jiang", pulse).replace(ti_ms=18.02, te_ms=2.02)
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, EPGNET_CACHE=directory):
        network, seconds = time_call(lambda: epgnet.train(pulse, Path(directory, "own.npz")))
    actual = Dictionary.simulate(sequence, network).atoms
    expected = Dictionary.simulate(sequence, epgnet.EPG()).atoms
    results = {"minutes": round(seconds / 60, 1), "dictionary_nrmse": compute_nrmse_percent(actual, expected)}
    write_results("own_pulse", results | network.model(pulse).training, ("keras", "tensorflow"))
