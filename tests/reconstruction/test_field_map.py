import numpy as np
import pytest
from kspace_scans import (
    NOISE,
    build_field_map,
    build_sequence,
    compute_direct_dft,
    compute_total_error,
    draw_complex_noise,
)

from epgnet import EPG, Dictionary, Sequence, datasets, trains
from epgnet.reconstruction import KSpace, acquire, reconstruct, simulate_coils, spiral
from epgnet.reconstruction.field_map import FieldMap

pytestmark = pytest.mark.slow

SIDE = 24
SAMPLE_COUNT = 200
PHANTOM = datasets.brain_phantom(SIDE)
B0_HZ = build_field_map((SIDE, SIDE))
COILS = simulate_coils(SIDE, 3)
TRAJECTORY = spiral(SIDE, SAMPLE_COUNT, interleaves=4)
TIME_MS = np.linspace(0, 9, TRAJECTORY.shape[1])
AXES = {"t1_ms": np.geomspace(300, 5000, 20), "t2_ms": np.geomspace(30, 2000, 20)}
SPOILED_SEQUENCE = build_sequence(SAMPLE_COUNT)
BALANCED_SEQUENCE = Sequence(
    trains.lobes([35, 60], SAMPLE_COUNT),
    12,
    2,
    ti_ms=20,
    phase_deg=180 * (np.arange(SAMPLE_COUNT) % 2),
    spoiling="none",
    pulse="ideal",
)


def simulate_scan(sequence, b0_hz, noise=0, time_ms=TIME_MS):
    """Return the exact time series (voxels, samples) in the phantom, and their k-space by a direct DFT."""
    mask = PHANTOM.mask
    series = np.zeros((SIDE, SIDE, SAMPLE_COUNT), complex)
    signals = EPG().simulate(sequence, PHANTOM.t1_ms[mask], PHANTOM.t2_ms[mask], b0_hz=b0_hz[mask]).signal
    series[mask] = PHANTOM.pd[mask, None] * signals
    data = compute_direct_dft(series, COILS, TRAJECTORY, b0_hz, time_ms)
    data += noise * draw_complex_noise(0, *data.shape)
    return series[mask], KSpace(data, TRAJECTORY, SIDE, time_ms=TIME_MS)


def compute_series(result):
    return result.coefficients[PHANTOM.mask] @ result.basis


def compute_error_without_readout_phase(sequence, b0_hz, basis):
    """Return the error of the time series for an instantaneous readout, which no correction can beat."""
    expected, kspace = simulate_scan(sequence, b0_hz, time_ms=0 * TIME_MS)
    return compute_total_error(compute_series(reconstruct(kspace, basis, COILS)), expected)


def compute_local_t2_error(dictionary, result):
    mask = (PHANTOM.white_matter | PHANTOM.grey_matter) & (B0_HZ > 40)
    maps = dictionary.match(result.coefficients[mask], basis=result.basis, refine=True)
    return np.mean(np.abs(maps.t2_ms / PHANTOM.t2_ms[mask] - 1))


@pytest.fixture(scope="module")
def spoiled_dictionary():
    return Dictionary.simulate(SPOILED_SEQUENCE, EPG(), **AXES)


@pytest.fixture(scope="module")
def blurred_scan():
    return simulate_scan(SPOILED_SEQUENCE, B0_HZ, NOISE)[1]


def test_b0_map_restores_local_t2_with_estimated_coils(spoiled_dictionary, blurred_scan):
    sharp_scan = simulate_scan(SPOILED_SEQUENCE, 0 * B0_HZ, NOISE)[1]
    sharp_error, blurred_error, corrected_error = (
        compute_local_t2_error(spoiled_dictionary, reconstruct(scan, spoiled_dictionary, b0_hz=b0_hz))
        for scan, b0_hz in [(sharp_scan, None), (blurred_scan, None), (blurred_scan, B0_HZ)]
    )
    assert blurred_error > 3 * sharp_error
    assert corrected_error < 1.3 * sharp_error


@pytest.mark.parametrize("sequence", [SPOILED_SEQUENCE, BALANCED_SEQUENCE], ids=["spoiled", "balanced"])
def test_acquire_equals_direct_dft(sequence):
    b0_hz = np.where(PHANTOM.mask, B0_HZ, np.nan)
    actual = acquire(PHANTOM, sequence, EPG(), TRAJECTORY, coils=COILS, time_ms=TIME_MS, b0_hz=b0_hz)
    assert compute_total_error(actual.data, simulate_scan(sequence, B0_HZ)[1].data) < 1e-3
    np.testing.assert_array_equal(actual.time_ms, TIME_MS)


def test_phase_before_te_is_counted_once_with_balanced_train():
    b0_hz = B0_HZ / 10 + 10
    expected, kspace = simulate_scan(BALANCED_SEQUENCE, b0_hz)
    dictionary = Dictionary.simulate(BALANCED_SEQUENCE, EPG(), b0_hz=np.arange(9, 25), rank=12, **AXES)
    result = reconstruct(kspace, dictionary.basis, COILS, b0_hz=b0_hz)
    baseline_error = compute_error_without_readout_phase(BALANCED_SEQUENCE, b0_hz, dictionary.basis)
    assert compute_total_error(compute_series(result), expected) < 1.1 * baseline_error
    assert FieldMap.from_arguments(b0_hz, b0_hz.shape, dictionary).echo_offsets_ms is None


def test_phase_of_varying_te_is_corrected_without_b0_axis():
    sequence = SPOILED_SEQUENCE.replace(te_ms=np.resize([1, 2.9, 2], SAMPLE_COUNT))
    series, kspace = simulate_scan(sequence, B0_HZ)
    expected = series * np.exp(-2j * np.pi * np.outer(B0_HZ[PHANTOM.mask], sequence.te_ms - 1) / 1000)
    result = reconstruct(kspace, Dictionary.simulate(sequence, EPG(), **AXES), COILS, b0_hz=B0_HZ)
    assert compute_total_error(compute_series(result), expected) < 0.05


def test_b0_map_raises_for_balanced_dictionary_without_axis(blurred_scan):
    dictionary = Dictionary.simulate(BALANCED_SEQUENCE, EPG(), b0_hz=0, **AXES)
    with pytest.raises(ValueError, match="Simulate an axis"):
        reconstruct(blurred_scan, dictionary, b0_hz=B0_HZ)


def test_detected_conjugation_reverses_field_sign():
    sequence = SPOILED_SEQUENCE.replace(phase_deg=3 * np.arange(SAMPLE_COUNT) ** 2 % 360)
    dictionary = Dictionary.simulate(sequence, EPG(), **AXES)
    expected, kspace = simulate_scan(sequence, B0_HZ)
    conjugated = KSpace(kspace.data.conj(), TRAJECTORY, SIDE, time_ms=TIME_MS)
    result = reconstruct(conjugated, dictionary, COILS.conj(), b0_hz=B0_HZ)
    assert result.stored == "conjugated"
    baseline_error = compute_error_without_readout_phase(sequence, B0_HZ, dictionary)
    assert compute_total_error(compute_series(result), expected) < 1.1 * baseline_error


def test_positive_fourier_sign_needs_b0_sign_for_real_signals(spoiled_dictionary, blurred_scan):
    def reconstruct_magnitudes(data, trajectory, coils=COILS, **signs):
        kspace = KSpace(data, trajectory, SIDE, time_ms=TIME_MS, **signs)
        return np.abs(reconstruct(kspace, spoiled_dictionary, coils, b0_hz=B0_HZ).coefficients)

    data = blurred_scan.data
    expected = reconstruct_magnitudes(data, TRAJECTORY)
    conjugated = reconstruct_magnitudes(data.conj(), TRAJECTORY, COILS.conj(), fourier_sign=1, b0_sign=-1)
    reversed_gradients = reconstruct_magnitudes(data, -TRAJECTORY, fourier_sign=1, b0_sign=1)
    assert compute_total_error(conjugated, expected) < 0.02
    assert compute_total_error(reversed_gradients, expected) < 1e-3
    with pytest.raises(ValueError, match="b0_sign=-1"):
        reconstruct_magnitudes(data.conj(), TRAJECTORY, fourier_sign=1)


def test_volume_uses_field_of_each_slice_and_discards_unknown_voxels(spoiled_dictionary, blurred_scan):
    b0_hz = np.stack([np.full_like(B0_HZ, np.nan), B0_HZ], axis=-1)
    b0_hz[12, 12, 1] = np.nan
    coils = np.stack([COILS, COILS], axis=-1)
    actual = reconstruct([blurred_scan] * 2, spoiled_dictionary, coils, b0_hz=b0_hz).coefficients
    expected = reconstruct(blurred_scan, spoiled_dictionary, COILS, b0_hz=B0_HZ).coefficients
    expected[12, 12] = 0
    assert not actual[np.isnan(b0_hz)].any()
    assert compute_total_error(actual[:, :, 1], expected) < 0.02
    with pytest.raises(ValueError, match=r"images' shape, \(24, 24, 2\)"):
        reconstruct([blurred_scan] * 2, spoiled_dictionary, b0_hz=B0_HZ)


def test_field_stays_aligned_on_padded_grid(spoiled_dictionary, blurred_scan):
    cropped_scan = KSpace(blurred_scan.data, TRAJECTORY * [16 / SIDE, 1], (16, SIDE), time_ms=TIME_MS)
    actual = reconstruct(cropped_scan, spoiled_dictionary, b0_hz=B0_HZ[4:-4]).coefficients
    expected = reconstruct(blurred_scan, spoiled_dictionary, b0_hz=B0_HZ).coefficients[4:-4]
    assert compute_total_error(np.abs(actual[3:]) * np.sqrt(SIDE / 16), np.abs(expected[3:])) < 0.05


def test_b0_map_raises_without_times(spoiled_dictionary, blurred_scan):
    with pytest.raises(ValueError, match="time_ms is None"):
        reconstruct(KSpace(blurred_scan.data, TRAJECTORY, SIDE), spoiled_dictionary, b0_hz=B0_HZ)
    with pytest.raises(ValueError, match="time_ms is None"):
        acquire(PHANTOM, SPOILED_SEQUENCE, EPG(), b0_hz=B0_HZ)
