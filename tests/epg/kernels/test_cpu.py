"""Ctrl-C during a simulation."""

import os
import signal
import subprocess
import sys

import pytest

INTERRUPTED = """
import signal
import numpy as np, epgnet
from epgnet.epg.kernels import cpu

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
sequence = epgnet.Sequence(np.random.default_rng(0).uniform(5, 70, 1000), 12, 3, pulse="sinc")
simulator = epgnet.EPG(states=500, slice_points=256, progress=False)
simulator.simulate(sequence, 1000, 100)
get_kernel = cpu.get_kernel
call_counts = [0]


def count_call(config):
    call_counts[0] += 1
    if call_counts[0] == 3:
        print(flush=True)
    return get_kernel(config)


cpu.get_kernel = count_call
try:
    simulator.simulate(sequence, np.linspace(1000, 1100, 4096), 100)
except KeyboardInterrupt:
    print(call_counts[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_interrupt_stops_running_jobs_between_kernel_calls():
    """The whole job takes at least 256 calls. Two jobs that ran to their end would take at least 64."""
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"NUMBA_NUM_THREADS": "2"},
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert int(process.stdout.read()) < 20
