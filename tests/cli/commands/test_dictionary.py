import shlex

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Pulse, Surrogate, read_sequence
from epgnet.datasets import fetch


@pytest.mark.parametrize(("name", "simulator"), [("epg", EPG()), ("surrogate", Surrogate())])
def test_dictionary_uses_chosen_simulator(run_cli, scan_sequence, grid_options, name, simulator):
    run_cli(f"dictionary scan.csv {grid_options} --simulator {name} -o d.npz")
    dictionary = Dictionary.load("d.npz")
    expected = simulator.simulate(scan_sequence, dictionary.t1_ms, dictionary.t2_ms).signal
    np.testing.assert_array_equal(dictionary.atoms, expected)


def test_dictionary_options_override_schedule(run_cli, scan_sequence, grid_options):
    schedule_options = "--ti-ms 0=30,80=100 --pulse ideal --repeat 2 --wait-ms 500"
    run_cli(f"dictionary scan.csv {grid_options} {schedule_options} -o d.npz")
    expected = scan_sequence.replace(ti_ms={0: 30, 80: 100}, pulse=Pulse.ideal()).repeated(2, 500)
    assert read_sequence("d.npz") == expected
    run_cli(f"dictionary scan.csv {grid_options} --time-bandwidth 0 -o d.npz")
    assert read_sequence("d.npz").pulse == Pulse(Pulse.gaussian().samples, 1, 0)


def test_dictionary_reads_pulseq_file(run_cli, grid_options):
    run_cli(f"dictionary {shlex.quote(str(fetch('openmrf/test_mrf.seq')))} {grid_options} -o d.npz")
    dictionary = Dictionary.load("d.npz")
    assert dictionary.atoms.shape == (9, 1000)
    assert dictionary.sequence.pulse.time_bandwidth == 6
