import pytest
from schedule_samples import BASIC_SEQUENCE

from epgnet import EPG, Dictionary, Pulse, read_sequence
from epgnet.files import read_pulse


@pytest.mark.slow
def test_saved_dictionary_gives_its_sequence_and_pulse(tmp_path):
    sequence = BASIC_SEQUENCE.replace(ti_ms={1: 30}, pulse=Pulse([1, 2j, 3], 1, 0), sampled=[1, 0, 1])
    Dictionary.simulate(sequence, EPG(), [900], [80]).save(tmp_path / "d.npz")
    assert read_sequence(tmp_path / "d.npz") == sequence
    assert read_sequence(tmp_path / "d.npz", te_ms=4) == sequence.replace(te_ms=4)
    assert read_pulse(tmp_path / "d.npz") == sequence.pulse
