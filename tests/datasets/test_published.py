import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import EPG, Dictionary, Interpolated, Pulse, Surrogate, datasets


def match_scan(scan, simulator, pulse):
    dictionary = Dictionary.simulate(scan.sequence.replace(pulse=pulse), simulator)
    return dictionary.match(scan.coefficients[scan.mask], basis=scan.basis)


def compute_medians(maps):
    return [np.median(values) for values in (maps.t1_ms, maps.t2_ms, maps.score)]


@pytest.mark.slow
def test_brain_scan_maps_match_independent_medians():
    scan = datasets.brain_scan()
    assert scan.mask.sum() == 27_266
    ideal_pulse_maps = match_scan(scan, EPG(), Pulse.ideal())
    epg_maps = match_scan(scan, EPG(), Pulse.sinc())
    assert compute_medians(ideal_pulse_maps) == pytest.approx([951, 153, 0.9973], rel=1e-2)
    assert compute_medians(epg_maps) == pytest.approx([989, 76, 0.9984], rel=1e-2)
    for size in ("paper", "large"):
        surrogate_maps = match_scan(scan, Surrogate(size), Pulse.sinc())
        assert compute_medians(surrogate_maps)[:2] == pytest.approx([989, 76], rel=0.05)
        assert np.mean(np.abs(surrogate_maps.t1_ms / epg_maps.t1_ms - 1)) < 0.005
        assert np.mean(np.abs(surrogate_maps.t2_ms / epg_maps.t2_ms - 1)) < 0.0075


@pytest.mark.parametrize(
    ("name", "pulse_count", "max_flip_deg"),
    [("jiang", 1000, 70), ("cao", 500, 90), ("snapmrf", 1000, 60), ("komamri", 1000, 80)],
)
def test_schedule_has_published_length_and_max_flip(name, pulse_count, max_flip_deg):
    sequence = datasets.schedule(name)
    assert (len(sequence), round(sequence.flip_deg.max()), sequence.is_real) == (
        pulse_count,
        max_flip_deg,
        True,
    )


@pytest.mark.parametrize(("name", "file_name"), [("mrf", "test_mrf.seq"), ("cardiac", "test_cmrf.seq")])
def test_pulseq_file_has_expected_name_and_header(name, file_name):
    path = datasets.pulseq_file(name)
    assert (path.name, path.read_text()[:8]) == (file_name, "# Pulseq")


def test_brain_scan_dictionary_from_default_network_matches_epg():
    try:
        sequence = datasets.brain_scan().sequence
    except OSError as error:
        pytest.skip(str(error))
    dictionary = Dictionary.simulate(sequence, Interpolated(Surrogate()))
    is_worst_case = (dictionary.t1_ms > 4000) & (dictionary.t2_ms < 12)  # where the network is furthest off
    expected = (
        EPG().simulate(sequence, dictionary.t1_ms[is_worst_case], dictionary.t2_ms[is_worst_case]).signal
    )
    assert compute_relative_error(dictionary.atoms[is_worst_case], expected).max() < 0.02
