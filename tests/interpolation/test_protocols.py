from epgnet import EPG, Interpolated, Surrogate
from epgnet.interpolation.piecewise import InterpolatingSimulator
from epgnet.interpolation.protocols import PhaseGraphSimulator


def test_phase_graph_protocol_matches_only_epg():
    assert isinstance(EPG(), PhaseGraphSimulator)
    assert not isinstance(Surrogate(), PhaseGraphSimulator)
    assert not isinstance(Interpolated(EPG()), PhaseGraphSimulator)


def test_interpolating_protocol_matches_only_interpolated():
    assert isinstance(Interpolated(EPG()), InterpolatingSimulator)
    assert not isinstance(EPG(), InterpolatingSimulator)
    assert not isinstance(Surrogate(), InterpolatingSimulator)
