import dataclasses

import numpy as np
import pytest

from epgnet import Dictionary, Pulse, Surrogate
from epgnet.surrogate.model import Model


@pytest.mark.slow
def test_train_writes_network_that_dictionary_can_use(run_cli, grid_options):
    np.savetxt("rf.txt", Pulse.gaussian().samples)
    error = run_cli("train rf.txt -o net.npz", expected_status=1)
    assert "Pass --pulse-duration-ms and --time-bandwidth" in error
    shape_options = "--pulse-duration-ms 1 --time-bandwidth 1.9"
    recipe_options = "--steps 1 --signals 4 --test-signals 2 --pulses 40"
    assert "test NRMSE" in run_cli(f"train rf.txt {shape_options} {recipe_options} -o net.npz")

    command_line = f"dictionary scan.csv --pulse net.npz --simulator net.npz {grid_options} -o d.npz"
    assert "off EPG" in run_cli(command_line, expected_status=1)  # one large step has degraded the weights
    pretrained_weights = Surrogate().model(Pulse.gaussian()).weights
    dataclasses.replace(Model.load("net.npz"), weights=pretrained_weights).save("net.npz")
    run_cli(command_line)
    dictionary = Dictionary.load("d.npz")
    expected = Surrogate.load("net.npz").simulate(dictionary.sequence, dictionary.t1_ms, dictionary.t2_ms)
    assert dictionary.sequence.pulse.time_bandwidth == 1.9
    np.testing.assert_array_equal(dictionary.atoms, expected.signal)
