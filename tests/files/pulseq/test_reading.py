"""A file must give the signal of a Bloch simulation of its blocks, or an error that names the cause."""

import os
from pathlib import Path

import numpy as np
import pypulseq as pp
import pytest
from pulseq_scans import (
    build_crusher,
    build_delay,
    build_inversion,
    build_readout,
    build_saturation,
    build_spin_echo,
    build_t2_preparation,
    build_tr,
    build_train,
    compute_misfit,
    simulate_bloch,
    write_scan,
)

from epgnet import EPG, Dictionary, read_sequence
from epgnet.datasets import fetch
from epgnet.files import read_pulse


class RandomScanBuilder:
    """Draws a random scan.

    Attributes:
        slice_options: The slice's position and selectivity, as keywords of `play`.
        may_be_unsupported: Whether a feature was drawn for which the reader may raise `ValueError`.
    """

    def __init__(self, rng):
        self.rng = rng
        self.slice_options = {}
        self.may_be_unsupported = False

    def draw_choice(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def draw_rarely_unsupported(self, supported, unsupported):
        is_unsupported = self.rng.random() < 0.1
        self.may_be_unsupported |= is_unsupported
        return unsupported if is_unsupported else supported

    def draw_preparation(self):
        uses = self.draw_choice(["undefined"] * 3, ["excitation"] * 3)
        build_preparation = self.draw_choice(
            build_inversion,
            lambda: build_inversion(
                self.draw_rarely_unsupported(2000, 2e5), freq_offset=self.draw_choice(0, 100)
            ),
            lambda: build_t2_preparation(
                self.draw_choice(20, 50), uses, self.draw_rarely_unsupported(0, 1400)
            ),
            lambda: build_saturation(
                crusher=self.draw_choice((1600, "z"), (11000, "z"), (300, "x"), (1100, "x"))
            ),
            lambda: build_saturation(110, self.draw_choice(-440, 60, -60), 8e-3),
            lambda: [*build_t2_preparation(), *build_saturation(110, -440, 8e-3)],
        )
        return build_preparation() + build_delay(self.draw_choice(1, 40))

    def draw_spin_echo(self):
        shot = build_spin_echo(
            self.rng.uniform(100, 180, 8).round(),
            phase_deg=self.draw_rarely_unsupported(self.draw_choice(90, -90), 0),
            excitation_deg=self.draw_choice(90, 70),
            refocusing_width=self.draw_choice(1, 1.5),
            crusher_area=self.draw_choice(0, 1000),
        )
        return self.draw_choice(list, self.draw_preparation)() + shot

    def draw_tr_options(self):
        self.slice_options["selective"] = self.draw_choice(True, True, False)
        options = {
            "spoiler_z": self.draw_choice(0, 400, -600, 800, 1200, 3000),
            "spoiler_x": self.draw_choice(0, 0, 0, 100, 400),
        }
        if self.slice_options["selective"]:
            self.slice_options["position"] = self.draw_choice(0, 0, 0.0123)
            options["center_fraction"] = self.draw_choice(0.5, 0.5, 0.7)
            options["time_bandwidth"] = self.draw_choice(2, 4, 6)
            options["partition"] = self.draw_rarely_unsupported(self.draw_choice(0, 30), 800)
        else:
            options["duration_s"] = self.draw_choice(2e-4, 1e-3)
        return options | self.slice_options

    def draw_gradient_echo(self):
        options = self.draw_tr_options()
        linear_deg, quadratic_deg = self.draw_choice((0, 0), (180, 0), (40, 0), (0, 117))
        is_receiver_locked = self.draw_rarely_unsupported(True, False)
        dummy_count = self.draw_choice(0, 2)
        blocks = []
        for segment_index in range(2):
            if segment_index:
                blocks += build_delay(600)
            build_start = self.draw_choice(
                list, lambda: build_crusher(9000), self.draw_preparation, self.draw_preparation
            )
            blocks += build_start()
            flips_deg = self.rng.uniform(5, 75, 10).round() * (self.rng.random(10) > 0.1)
            for index, flip_deg in enumerate(flips_deg, 10 * segment_index):
                phase_deg = (linear_deg * index + quadratic_deg * index * (index + 1) / 2) % 360
                blocks += build_tr(
                    flip_deg,
                    phase_deg,
                    adc_phase_deg=30 + phase_deg * is_receiver_locked,
                    has_adc=index >= dummy_count,
                    extra_ms=self.draw_choice(0, 1.5),
                    **options,
                )
        return blocks

    def draw_blocks(self):
        return self.draw_spin_echo() if self.rng.random() < 0.15 else self.draw_gradient_echo()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", range(20))
def test_random_scan_matches_bloch_simulation_or_raises(tmp_path, seed):
    rng = np.random.default_rng(seed)
    builder = RandomScanBuilder(rng)
    blocks = builder.draw_blocks()
    fov = (0.2, 0.2, 0.005 if builder.slice_options.get("selective", True) else 0.02)
    try:
        sequence = read_sequence(write_scan(tmp_path / "a.seq", blocks, ["1.4", "1.5"][seed % 2], fov))
    except ValueError as error:
        assert "does not model" in str(error)
        assert builder.may_be_unsupported or "a preparation whose crusher later gradients undo" in str(error)
    else:
        t1_ms, t2_ms, b1, b0_hz = rng.uniform([300, 30, 0.8, -40], [2000, 120, 1.15, 40])
        actual = EPG().simulate(sequence, t1_ms, t2_ms, b1, b0_hz=b0_hz).signal
        expected = simulate_bloch(blocks, t1_ms, t2_ms, b1, b0_hz, **builder.slice_options)
        assert compute_misfit(actual, expected) < 0.01


APPROXIMATED_SCANS = {
    "alternating gradient": lambda: [
        block for index in range(12) for block in build_tr(10 + 5 * index, gradient_sign=(-1) ** index)
    ],
    "flips set by duration": lambda: [
        block
        for index in range(1, 9)
        for block in build_tr(7 * index, selective=False, duration_s=index / 1e4)
    ],
    "the last of three shots": lambda: [*build_spin_echo([160] * 6), *build_delay(2500)] * 3,
}


@pytest.mark.parametrize("name", APPROXIMATED_SCANS)
def test_approximated_scan_matches_bloch_simulation(tmp_path, name):
    blocks = APPROXIMATED_SCANS[name]()
    sequence = read_sequence(write_scan(tmp_path / "a.seq", blocks))
    expected = simulate_bloch(blocks, 900, 80, selective=bool(sequence.pulse.time_bandwidth))[
        -len(sequence) :
    ]
    assert compute_misfit(EPG().simulate(sequence, 900, 80).signal, expected) < 0.01


def build_verse_train():
    """Return a train whose slice gradient ramps during its pulses."""
    blocks = build_train([10, 20])
    gradient = pp.make_trapezoid("z", amplitude=4e5, flat_time=4e-4, rise_time=1e-3)
    blocks[1][1] = gradient
    blocks[7][1] = gradient
    return blocks


#: A function that builds each unsupported scan, by the text that its error must contain.
UNSUPPORTED_SCANS = {
    "changes from TR to TR": lambda: [*build_train(), *build_tr(10, spoiler_z=1200), *build_tr(10)],
    "not rewound": lambda: [
        block for line in (-90, 5, 90, 5) for block in build_tr(10, line=line, is_rewound=False)
    ],
    "too weak": lambda: build_train(spoiler_z=40),
    "more than one slice": lambda: [*build_train(), *build_tr(10, position=0.01)],
    "more than one shape": lambda: [*build_train(), *build_tr(10, time_bandwidth=6)],
    "more than one readout": lambda: [*build_tr(10), build_readout(), *build_train()],
    "VERSE": build_verse_train,
    "receiver": lambda: [*build_train(), *build_tr(10, 117, adc_phase_deg=0)],
    "not rephased": lambda: build_train(partition=150),
    "PSIF": lambda: build_train(partition=800, selective=False),
    "is not uniform over the whole slice": lambda: [*build_inversion(gradient_hz_per_m=4e5), *build_train()],
    "no crusher follows": lambda: [*build_saturation()[:1], *build_train()],
    "gradients inside a preparation": lambda: [*build_t2_preparation(inner_area=2000), *build_train()],
    "directly after a balanced": lambda: [
        *build_train(spoiler_z=0),
        *build_t2_preparation(),
        *build_train(spoiler_z=0),
    ],
    "recurs every few TRs": lambda: [*build_saturation(110, -440, 8e-3), *build_tr(20)] * 4,
    "CPMG": lambda: build_spin_echo([180] * 3, phase_deg=0),
    "unevenly spaced": lambda: [*build_spin_echo([180] * 2), *build_delay(1), *build_spin_echo([180])[2:]],
    "differ from shot to shot": lambda: [
        *build_spin_echo([180] * 2),
        *build_delay(900),
        *build_spin_echo([150] * 2),
    ],
    "no RF pulse that is read out": lambda: build_train(has_adc=False),
}


@pytest.mark.slow
@pytest.mark.parametrize("message", UNSUPPORTED_SCANS)
def test_unsupported_scan_error_names_feature(read_blocks, message):
    with pytest.raises(ValueError, match=message):
        read_blocks(UNSUPPORTED_SCANS[message]())


def test_read_pulse_does_not_require_field_strength(copy_sample):
    assert read_pulse(copy_sample("phase_ppm")).time_bandwidth == 4


def test_published_file_has_jiang_train():
    sequence = read_sequence(fetch("openmrf/test_mrf.seq"), inversion_efficiency=1)
    assert sequence.flip_deg == pytest.approx(np.loadtxt(fetch("openmrf/jiang_fa.txt")), abs=1e-3)
    assert sequence.tr_ms == pytest.approx(np.loadtxt(fetch("openmrf/jiang_tr.txt")), abs=0.015)
    assert (dict(sequence.ti_ms), set(sequence.te_ms), sequence.n_samples) == ({0: 18.02}, {2.02}, 1000)
    assert (sequence.pulse.duration_ms, sequence.pulse.time_bandwidth, sequence.is_real) == (2, 6, True)
    assert sequence.spoiler_cycles_per_slice == 4


@pytest.mark.slow
@pytest.mark.parametrize(("name", "tolerance"), [("test_mrf", 0.005), ("test_cmrf", 0.01)])
def test_published_file_matches_bloch_reference_signals_and_tissues(name, tolerance):
    reference_path = Path(os.environ.get("EPGNET_REFERENCE", "absent"), "pulseq", f"{name}.npz")
    if not reference_path.exists():
        pytest.skip("EPGNET_REFERENCE does not name a directory with the Pulseq references")
    sequence = read_sequence(fetch(f"openmrf/{name}.seq"))
    tissues = dict(np.load(reference_path))
    expected_signals = tissues.pop("signal")
    assert max(map(compute_misfit, EPG().simulate(sequence, **tissues).signal, expected_signals)) < tolerance
    grid = {"t1_ms": np.geomspace(200, 3000, 6), "t2_ms": np.geomspace(20, 400, 6)}
    for signal, t1_ms, t2_ms, b1, b0_hz in zip(
        expected_signals, tissues["t1_ms"], tissues["t2_ms"], tissues["b1"], tissues["b0_hz"], strict=True
    ):
        maps = Dictionary.simulate(sequence, EPG(), **grid, b1=b1, b0_hz=b0_hz).match(signal, refine=True)
        assert (maps.t1_ms, maps.t2_ms) == pytest.approx((t1_ms, t2_ms), rel=0.01)
