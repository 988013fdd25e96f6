import numpy as np
import pypulseq as pp
import pytest
from pulseq_scans import (
    build_crusher,
    build_delay,
    build_hard_pulse,
    build_inversion,
    build_saturation,
    build_tr,
    build_train,
    simulate_bloch,
)

from epgnet import read_sequence


def test_ti_or_efficiency_makes_inversion_ideal(read_blocks, copy_sample):
    blocks = [*build_inversion(), *build_train()]
    sequence = read_blocks(blocks, te_ms=2, ti_ms=30, inversion_efficiency=0.9, pulse="sinc")
    assert (sequence.te_ms[0], sequence.ti_ms[0], sequence.inversion_efficiency) == (2, 30, 0.9)
    assert sequence.pulse.name == "sinc"
    slab_sequence = read_sequence(copy_sample("slab_inversion"), inversion_efficiency=1)
    assert slab_sequence.ti_ms[0] == pytest.approx(21.095)


def test_off_resonance_pulse_is_not_an_inversion(read_blocks):
    """The waveform's phase advances at 2 kHz, so an offset of -2 kHz puts it on resonance."""

    def build_scan(offset_hz):
        field_hz = 250 * np.exp(2j * np.pi * 2000 * (np.arange(400) + 0.5) * 5e-6)
        rf = pp.make_arbitrary_rf(
            field_hz, 1, dwell=5e-6, no_signal_scaling=True, freq_offset=offset_hz, use="inversion"
        )
        return [[rf], *build_crusher(), *build_train()]

    assert list(read_blocks(build_scan(-2000), inversion_efficiency=1).ti_ms) == [0]
    with pytest.raises(ValueError, match="preparations of its own"):
        read_blocks(build_scan(2000), inversion_efficiency=1)


def test_inversion_without_crusher_raises_unless_ideal_crushers_are_assumed(read_blocks):
    blocks = [[build_hard_pulse(180, "inversion")], *build_delay(20), *build_train(selective=False)]
    with pytest.raises(ValueError, match=r"no crusher follows.*assume_ideal_crushers=True"):
        read_blocks(blocks, inversion_efficiency=1)
    assert dict(read_blocks(blocks, inversion_efficiency=1, assume_ideal_crushers=True).ti_ms) == {0: 21.1}


def test_rephased_crusher_raises_unless_ideal_crushers_are_assumed(read_blocks):
    for blocks in (
        [*build_saturation(crusher=(1600, "z")), *build_train()],
        [*build_saturation(crusher=(900, "x")), *build_train()] * 2,
        [*build_train(), *build_saturation(110, -440, 8e-3, (1600, "z")), *build_train()],
    ):
        with pytest.raises(ValueError, match=r"crusher later gradients undo.*assume_ideal_crushers=True"):
            read_blocks(blocks)
        assert read_blocks(blocks, assume_ideal_crushers=True).preparations


@pytest.mark.parametrize(
    ("name", "message"),
    [("inversion_no_crusher", "no crusher follows"), ("saturation_crusher_multiple", "later gradients undo")],
)
def test_sample_file_with_ineffective_crusher_raises(copy_sample, name, message):
    with pytest.raises(ValueError, match=message):
        read_sequence(copy_sample(name))


def test_inversion_as_wide_as_slab_sets_uniform_slab_width(read_blocks):
    """The adiabatic pulse sweeps 1,270 Hz, which this gradient spreads over the slab of 240 mm."""
    blocks = build_inversion(gradient_hz_per_m=1270 / 0.24)
    for partition_index in range(-4, 4):
        blocks += build_tr(20, thickness_m=0.24, partition=partition_index / 0.24, spoiler_x=400)
    width_mm = read_blocks(blocks, (0.2, 0.2, 0.24)).uniform_slab_mm
    assert 120 < width_mm < 220

    def compute_mz(position_mm):
        excitation = [[pp.make_block_pulse(np.pi / 2, duration=1e-4)], [pp.make_adc(4, duration=4e-5)]]
        offset_hz = 1270 * position_mm / 240
        return abs(
            simulate_bloch([*build_inversion(), *excitation], 1e6, 1e6, b0_hz=offset_hz, selective=False)[0]
        )

    center_mz = compute_mz(0)
    assert center_mz - compute_mz(0.98 * width_mm / 2) < 0.03
    assert center_mz - compute_mz(1.05 * width_mm / 2) > 0.03
