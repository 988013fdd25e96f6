import pytest

from epgnet import read_sequence


def test_version_1_3_block_lasts_as_long_as_its_events_or_its_delay(copy_sample):
    sequence = read_sequence(copy_sample("v13_ringdown"))
    assert (sequence.tr_ms[0], sequence.te_ms[0], sequence.pulse.duration_ms) == (5.3, 1.6, 1)
    path = copy_sample("v13_ringdown", ("\n4 0 0", "\n4 1 0"), ("[RF]", "[DELAYS]\n1 5100\n\n[RF]"))
    assert read_sequence(path).tr_ms.tolist() == [8.3, 5.3, 5.3, 5.3]


def test_ppm_offsets_require_field_strength(copy_sample):
    path = copy_sample("phase_ppm")
    with pytest.raises(ValueError, match=r"field strength.*field_t="):
        read_sequence(path)
    assert read_sequence(path, field_t=3).phase_deg[:4] == pytest.approx([0, 117, 351, 342], abs=0.1)
    with pytest.raises(ValueError, match="Give it in tesla"):
        read_sequence(path, field_t=3000)
