"""The data come from a direct DFT of signals that EPG simulates for each voxel, with no temporal basis."""

import numpy as np
import pytest
from kspace_scans import compute_dft_factors, draw_complex_noise, replace_data

from epgnet import EPG, Sequence, Surrogate, datasets, trains
from epgnet.reconstruction import KSpace, cartesian, fit_kspace, radial, simulate_coils
from epgnet.reconstruction.timing import RecordedTiming

SHAPE = (20, 18)
SAMPLE_COUNT = 240
PHANTOM = datasets.brain_phantom(SHAPE)
IS_TISSUE = PHANTOM.white_matter | PHANTOM.grey_matter
COILS = simulate_coils(SHAPE, 3)
LINES = cartesian(SHAPE, SAMPLE_COUNT)
#: They hold the phantom's white and grey matter, and need fewer simulations than the defaults.
RANGES = {"t1_ms": (400, 4500), "t2_ms": (30, 1600)}


def build_sequence(pulse="ideal", ti_ms=20, **fields):
    return Sequence(trains.lobes([35, 70, 25], SAMPLE_COUNT), 12, 3, ti_ms=ti_ms, pulse=pulse, **fields)


SEQUENCE = build_sequence()


def simulate_scan(sequence=SEQUENCE, trajectory=LINES, b1=1.0, b0_hz=None, time_ms=None):
    mask = PHANTOM.mask
    tissues = PHANTOM.t1_ms[mask], PHANTOM.t2_ms[mask], np.broadcast_to(b1, SHAPE)[mask]
    signals = EPG().simulate(sequence, *tissues).signal * PHANTOM.pd[mask, None]
    row_factors, column_factors = compute_dft_factors(trajectory, SHAPE)
    rows, columns = np.nonzero(mask)
    factors = row_factors[..., rows] * column_factors[..., columns] * signals.T[:, None]
    if b0_hz is not None:
        factors = factors * np.exp(2j * np.pi * np.outer(time_ms / 1000, b0_hz[mask]))
    data = np.moveaxis(factors @ COILS[:, mask].T, -1, 0) / np.sqrt(mask.size)
    return KSpace(data + 1e-4 * draw_complex_noise(0, *data.shape), trajectory, SHAPE, time_ms=time_ms)


def assert_accurate(maps, tolerance=0.015, mask=IS_TISSUE):
    for name in ("t1_ms", "t2_ms"):
        assert np.median(np.abs(getattr(maps, name) / getattr(PHANTOM, name) - 1)[mask]) < tolerance, name


@pytest.fixture(scope="module")
def line_scan():
    return simulate_scan()


@pytest.mark.slow
def test_fit_kspace_recovers_maps_and_complex_pd_from_ordered_lines(line_scan):
    maps = fit_kspace(replace_data(line_scan, 300j * line_scan.data), SEQUENCE, EPG(), 2 * COILS)
    assert_accurate(maps)
    assert np.median(np.abs(maps.pd[IS_TISSUE] / PHANTOM.pd[IS_TISSUE] / 150j - 1)) < 0.015
    np.testing.assert_array_equal(maps.foreground, PHANTOM.mask)
    assert not maps.at_edge[IS_TISSUE].any()
    assert np.median(maps.score[IS_TISSUE]) > 0.99
    assert maps.assumed == ("b1",)


@pytest.mark.slow
def test_fit_kspace_recovers_maps_from_spokes_with_the_network_and_estimated_coils():
    sequence = build_sequence("sinc")
    kspace = simulate_scan(sequence, radial(SHAPE, SAMPLE_COUNT))
    assert_accurate(fit_kspace(kspace, sequence, Surrogate(), t2_ms=(20, 1000)), tolerance=0.04)


@pytest.mark.slow
def test_fit_kspace_detects_conjugated_data():
    sequence = build_sequence(phase_deg=117 * np.cumsum(np.arange(SAMPLE_COUNT)))
    kspace = simulate_scan(sequence, radial(SHAPE, SAMPLE_COUNT))
    conjugated = replace_data(kspace, (1j * kspace.data).conj())
    maps = fit_kspace(conjugated, sequence, EPG(), COILS.conj(), **RANGES)
    assert maps.matched_as == "conjugated"
    assert_accurate(maps)
    assert np.median(np.abs(maps.pd[IS_TISSUE] / PHANTOM.pd[IS_TISSUE] / 1j - 1)) < 0.015


@pytest.mark.slow
def test_fit_kspace_uses_b1_and_b0_maps_and_is_nan_where_they_are_unknown():
    b1 = np.linspace(0.85, 1.1, SHAPE[0])[:, None] * np.ones(SHAPE)
    b0_hz = np.linspace(-20, 80, SHAPE[1]) * np.ones(SHAPE)
    kspace = simulate_scan(b1=b1, b0_hz=b0_hz, time_ms=np.linspace(-2.5, 2.5, SHAPE[1]))
    b1[0, 0] = 0
    b0_hz[0, 1] = np.nan
    maps = fit_kspace(kspace, SEQUENCE, EPG(), COILS, b1=b1, b0_hz=b0_hz, **RANGES)
    assert_accurate(maps, tolerance=0.02)
    assert maps.known == ("b1",)
    np.testing.assert_array_equal(np.argwhere(np.isnan(maps.t2_ms)), [[0, 0], [0, 1]])


@pytest.mark.slow
def test_fit_kspace_honours_fourier_sign_and_accepts_a_b1_error():
    kspace = KSpace(simulate_scan(b1=0.9).data, -LINES, SHAPE, fourier_sign=1)
    maps = fit_kspace(kspace, SEQUENCE, EPG(), COILS, **RANGES)
    assert np.median(np.abs(maps.t1_ms / PHANTOM.t1_ms - 1)[IS_TISSUE]) < 0.05


@pytest.mark.slow
def test_fit_kspace_refuses_a_sequence_without_the_inversion(line_scan):
    with pytest.raises(ValueError, match="insist=True"):
        fit_kspace(line_scan, build_sequence(ti_ms=None), EPG(), COILS, **RANGES)


@pytest.mark.slow
def test_fit_kspace_marks_and_refuses_tissues_beyond_the_range(line_scan):
    ranges = {"t1_ms": (400, 4500), "t2_ms": (30, 55)}
    maps = fit_kspace(line_scan, SEQUENCE, EPG(), COILS, iterations=2, insist=True, **ranges)
    assert maps.t2_ms.max() == 55
    assert maps.at_edge[PHANTOM.grey_matter].mean() > 0.9
    with pytest.raises(ValueError, match="insist=True"):
        fit_kspace(line_scan, SEQUENCE, EPG(), COILS, iterations=2, **ranges)


def test_fit_kspace_refuses_recorded_timing_of_another_sequence(line_scan):
    kspace = replace_data(line_scan, line_scan.data, timing=RecordedTiming(tr_ms=(9.0,)))
    with pytest.raises(ValueError, match="TR = 9 ms"):
        fit_kspace(kspace, SEQUENCE, EPG())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kspace": []}, "one slice of a volume"),
        ({"sequence": Sequence(np.full(9, 30), 12, 3, pulse="ideal")}, "sequence has 9 samples"),
        ({"sequence": build_sequence(spoiling="none")}, "balanced"),
        ({"sequence": Sequence.spin_echo(np.full(SAMPLE_COUNT, 180), 7, pulse="ideal")}, "t1_ms is not set"),
        ({"simulator": "epg"}, "simulator"),
        ({"coils": COILS[:2]}, "coils has 2 maps"),
        ({"t1_ms": (0.5, 3)}, "t1_ms"),
        ({"t1_ms": (10, 1e9)}, "narrower range"),
        ({"t1_ms": 900, "t2_ms": 60}, "both have one value"),
        ({"b1": (0.8, 1.2)}, "b1 has shape"),
        ({"b1": np.full(SHAPE, 100)}, "nominal"),
        ({"b1": np.zeros(SHAPE)}, "zero or NaN everywhere"),
        ({"b0_hz": 10}, "time_ms"),
        ({"smoothing": -1}, "smoothing"),
        ({"iterations": 0}, "iterations"),
    ],
)
def test_fit_kspace_rejects_invalid_arguments(line_scan, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_kspace(**{"kspace": line_scan, "sequence": SEQUENCE, "simulator": EPG()} | arguments)


@pytest.mark.slow
def test_fit_kspace_gives_published_t2_of_measured_mouse_brain():
    scan = datasets.mouse_brain()
    maps = fit_kspace(scan.kspace, scan.sequence, EPG(), t1_ms=scan.t1_ms)
    assert np.median(maps.t2_ms[scan.mask]) == pytest.approx(54, rel=0.05)
