"""RF pulses."""

import numpy as np
import pytest

from epgnet import Pulse


def test_pulse_equality_ignores_scale_of_samples():
    scaled_pulse = Pulse(7 * Pulse.sinc().samples.astype(np.float32), 2, 4)
    assert scaled_pulse.name == "sinc"
    assert hash(scaled_pulse) == hash(Pulse.sinc())
    assert Pulse(scaled_pulse.samples, 3, 4).name is None


def test_pulse_with_phase_of_pi_is_real():
    assert Pulse([np.exp(1j * np.pi), 5, np.exp(1j * np.pi)], 1, 2).is_real


def test_sinc_has_time_bandwidth_zero_crossings():
    pulse = Pulse.sinc(duration_ms=3, time_bandwidth=8)
    assert (pulse.duration_ms, pulse.time_bandwidth) == (3, 8)
    assert np.count_nonzero(np.diff(np.sign(pulse.samples))) + 2 == 8  # and one at each end
    assert Pulse.named("Sinc") == Pulse.sinc(2, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], 1, 2), "samples has shape"),
        (([1, np.inf], 1, 2), r"samples\[1\] = inf"),
        (([1, -1], 1, 2), "too little area"),
        (([1], 0.002, 2), "duration_ms = 0.002.*seconds"),
        (([1], 2000, 2), "duration_ms = 2000"),
        (([1], 1, -2), "time_bandwidth = -2"),
    ],
)
def test_pulse_error_names_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        Pulse(*arguments)
