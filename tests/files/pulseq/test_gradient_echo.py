import numpy as np
import pypulseq as pp
import pytest
from pulseq_scans import (
    build_inversion,
    build_saturation,
    build_sinc_block,
    build_t2_preparation,
    build_tr,
    build_train,
)


def test_train_separates_noise_scans_preparations_and_dummy_pulses(read_blocks):
    noise_scan = [pp.make_adc(32, duration=3.2e-3)]
    first_segment = [*build_inversion(), *build_tr(20, has_adc=False), *build_train()]
    sequence = read_blocks([noise_scan, *first_segment, *build_inversion(), *build_tr(15), noise_scan])
    assert sequence.flip_deg == pytest.approx([20, 10, 0, 35, 60, 15], abs=1e-3)
    assert sequence.sampled.tolist() == [False] + [True] * 5
    assert sequence.tr_ms[:5] == pytest.approx([10, 10, 10, 10, 8.3])
    assert sequence.te_ms == pytest.approx(4.2)
    for index in (0, 5):
        (preparation,) = sequence.preparations[index]
        assert (preparation.duration_ms, preparation.delay_ms) == (10, 3.9)
        assert np.abs(preparation.rf_hz).max() == pytest.approx(700, rel=1e-3)
    waveform = build_sinc_block(1, "excitation")[0].signal.real
    assert np.abs(sequence.pulse.waveform - waveform / waveform.sum()).sum() < 1e-5
    assert (sequence.pulse.duration_ms, sequence.pulse.time_bandwidth) == (2, 4)


def test_rf_spoiling_phases_are_read(read_blocks):
    expected_deg = 117 * np.arange(5) * np.arange(1, 6) / 2 % 360
    blocks = [block for phase_deg in expected_deg for block in build_tr(20, phase_deg)]
    assert read_blocks(blocks).phase_deg == pytest.approx(expected_deg)


def test_alternating_phases_give_real_signal(read_blocks):
    assert read_blocks([block for phase_deg in (0, 180, 0, 180) for block in build_tr(20, phase_deg)]).is_real


def test_alternating_phases_with_fixed_receiver_give_negative_flips(read_blocks):
    blocks = [block for phase_deg in (0, 180, 0, 180) for block in build_tr(20, phase_deg, adc_phase_deg=90)]
    sequence = read_blocks(blocks)
    assert (sequence.flip_deg.tolist(), np.ptp(sequence.phase_deg)) == ([20, -20, 20, -20], 0)


@pytest.mark.parametrize("selective", [True, False])
def test_large_flip_in_spoiled_train_is_an_excitation(read_blocks, selective):
    dummy_tr = build_tr(90, has_adc=False, selective=selective)
    sequence = read_blocks([*dummy_tr, *build_train([120, 170, 30], selective=selective)])
    assert (sequence.flip_deg.tolist(), sequence.excitation) == ([90, 120, 170, 30], None)


@pytest.mark.parametrize("uses", [("undefined",) * 3, ("excitation", "refocusing", "excitation")])
def test_preparation_is_distinguished_from_train_with_same_pulse_shape(read_blocks, uses):
    train = build_train(selective=False)
    sequence = read_blocks(
        [*train, *build_t2_preparation(30, uses), *build_saturation(110, -440, 8e-3), *train]
    )
    assert (len(sequence), list(sequence.preparations)) == (8, [4])
    assert [preparation.duration_ms for preparation in sequence.preparations[4]] == [31.5, 8]
