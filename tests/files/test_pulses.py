import numpy as np
import pytest

from epgnet import Pulse
from epgnet.files import read_pulse


def test_read_pulse_gives_sinc_with_time_bandwidth_zero_crossings():
    pulse = read_pulse("sinc", 2.56, 8)
    assert (pulse.duration_ms, pulse.time_bandwidth) == (2.56, 8)
    assert np.count_nonzero(np.diff(np.sign(pulse.samples))) + 2 == 8  # and one at each end


def test_read_pulse_requires_duration_and_time_bandwidth_for_waveform(tmp_path):
    (tmp_path / "rf.csv").write_text("real,imag\n1,0\n2,1\n1,0\n")
    with pytest.raises(ValueError, match="pulse_duration_ms= and time_bandwidth="):
        read_pulse(tmp_path / "rf.csv")
    assert read_pulse(tmp_path / "rf.csv", 2, 3) == Pulse([1, 2 + 1j, 1], 2, 3)
