"""Identify the RF pulse that a train repeats and the slice that it selects, and measure RF phases."""

import math

import numpy as np

from epgnet._utils.types import BoolArray, ComplexArray, FloatArray, IndexArray
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.gradients import NEGLIGIBLE_MOMENT
from epgnet.files.pulseq.rf_shapes import resample_waveform
from epgnet.pulse import MAX_SAMPLE_COUNT, Pulse

#: Phases that should be equal may differ by this much, because the file stores rounded values.
PHASE_TOLERANCE_DEG = 0.5
#: Flip angles are rounded to this many decimals, because the file stores six digits of each amplitude.
_FLIP_DECIMALS = 3

#: A waveform's area must exceed this fraction of its magnitude's, or the area is not its flip angle.
_MIN_AREA_FRACTION = 0.05
#: A non-selective pulse is off resonance if its frequency offset adds more than this phase.
_MAX_OFF_RESONANCE_CYCLES = 0.05
#: A gradient is constant during a pulse if its means over this many steps differ by at most this fraction.
_GRADIENT_STEP_COUNT = 16
_MAX_GRADIENT_VARIATION = 0.02
#: Pulses have the same shape if their waveforms, resampled to this length, have at least this correlation
#: and their durations differ by at most this much. The train then gets one duration.
_COMPARISON_SAMPLE_COUNT = 64
_MIN_SHAPE_CORRELATION = 0.9999
_MAX_DURATION_DIFFERENCE_S = 1e-3
#: Pulses select the same slice if their gradient moments differ by at most this fraction, and their
#: frequency offsets by less than this many cycles per pulse.
_MAX_SLICE_MOMENT_DIFFERENCE = 0.01
_MAX_FREQUENCY_DIFFERENCE_CYCLES = 0.01
#: The tolerance on the moment is this much wider for a zero pulse, whose duration may include padding.
_ZERO_PULSE_TOLERANCE_FACTOR = 20
#: The bandwidth is measured on a waveform of this length, zero-padded by this factor for resolution.
_SPECTRUM_SAMPLE_COUNT = 256
_SPECTRUM_PADDING_FACTOR = 100
#: A declared thickness is used if its ratio to the spectrum's is in this range. That allows for different
#: definitions of bandwidth, but excludes a stack of two or more slices.
_MIN_THICKNESS_RATIO = 0.7
_MAX_THICKNESS_RATIO = 1.4
#: The centre of a pulse may lie outside it by this fraction of its duration, to allow for rounding.
_CENTER_MARGIN = 0.01
#: Padding moves the centre by half samples, so a waveform whose centre is further than this fraction from
#: its midpoint is first upsampled to at least this many samples.
_MAX_MIDPOINT_OFFSET = 1e-3
_MIN_PADDED_SAMPLE_COUNT = 200


class TrainPulse:
    """The waveform and the slice that the pulses of a train have in common.

    Args:
        scan: The scan. Before version 1.5, this sets `scan.center_s` for the train's zero pulses.
        pulse_indices: Pulses of the train. At least one must be non-zero.
        role: "excitation" or "refocusing", for error messages.

    Attributes:
        pulse_indices: Those of the argument that are non-zero.
        is_matching: For every pulse of the scan, whether it has this waveform and selects this slice.
        slice_moment: The gradient moment during the pulse in cycles per metre, (3,).
        gradient_signs: For every pulse of the scan, -1 if its gradient opposes `slice_moment`, otherwise 1.
        slice_vector_m: The slice's normal times its thickness, (3,). It is zero for a non-selective pulse.
        slice_center_m: The position of the slice, (3,).

    Raises:
        ValueError: If the pulses differ in shape or slice, or are of a kind that `Pulse` cannot represent.
    """

    def __init__(self, scan: PulseqScan, pulse_indices: IndexArray, role: str = "excitation") -> None:
        self._scan = scan
        self._role = role
        self.pulse_indices = pulse_indices[scan.is_nonzero[pulse_indices]]
        # The reference is the first pulse with the most frequent shape.
        shape_indices = scan.shape_indices[self.pulse_indices]
        is_most_frequent = shape_indices == np.bincount(shape_indices).argmax()
        self._reference_index = int(self.pulse_indices[np.argmax(is_most_frequent)])
        self._samples = scan.shapes[scan.shape_indices[self._reference_index]].samples
        self.duration_s = float(scan.duration_s[self._reference_index])
        scan.check_pulses(
            abs(self._samples.sum()) <= _MIN_AREA_FRACTION * np.abs(self._samples).sum(),
            self._reference_index,
            f"an adiabatic, multiband or off-resonance {role}",
        )

        moments = scan.compute_moments_during_pulses(np.arange(scan.pulse_count), _GRADIENT_STEP_COUNT)
        slice_moments = moments[:, -1]
        reference_moment = slice_moments[self._reference_index]
        self.slice_moment = reference_moment * (np.abs(reference_moment).max() > NEGLIGIBLE_MOMENT)
        self.gradient_signs = np.where(slice_moments @ self.slice_moment < 0, -1, 1)
        self.is_matching = self._match_pulses(moments)
        if scan.file.minor_version < 5:
            self._set_zero_pulse_centers()
        self.slice_vector_m, self.slice_center_m = self._measure_slice()

    @property
    def is_selective(self) -> bool:
        """Whether the pulse selects a slice or a slab."""
        return bool(self.slice_vector_m.any())

    @property
    def time_bandwidth(self) -> float:
        """The cycles of phase that the slice gradient adds across the slice during the pulse."""
        return float(self.slice_moment @ self.slice_vector_m)

    @property
    def center_fraction(self) -> float:
        """The pulse's centre according to `scan.center_s`, as a fraction of its duration."""
        index = self._reference_index
        return float(self._scan.center_s[index] - self._scan.start_s[index]) / self.duration_s

    def build_pulse(self, pulse_indices: IndexArray, center_fraction: float, is_selective: bool) -> Pulse:
        """Build the `Pulse` of the train, zero-padded so that its midpoint is at `center_fraction`.

        This also moves `scan.center_s` to that point, so that later times and moments refer to it.

        Args:
            pulse_indices: The pulses of the scan that the result represents.
            center_fraction: The centre, as a fraction of the duration without padding.
            is_selective: Whether to model the slice profile. If not, the time-bandwidth product is 0.

        Returns:
            The pulse, with a peak magnitude of 1 and a real area.

        Raises:
            ValueError: If `center_fraction` is outside the pulse.
        """
        scan = self._scan
        scan.check_pulses(
            not -_CENTER_MARGIN <= center_fraction <= 1 + _CENTER_MARGIN,
            self._reference_index,
            "a pulse whose centre lies outside it",
        )
        samples = _resample_for_padding(self._samples, center_fraction)
        padding = round((2 * center_fraction - 1) * samples.size)  # negative for padding at the start
        self._move_centers(pulse_indices, (1 + padding / samples.size) / 2)

        # Pulses of several durations get the one duration that preserves their total energy.
        nonzero_indices = pulse_indices[scan.is_nonzero[pulse_indices]]
        squared_flips = np.abs(scan.complex_flip_deg[nonzero_indices]) ** 2
        duration_s = squared_flips.sum() / (squared_flips / scan.duration_s[nonzero_indices]).sum()
        padded_length_ratio = 1 + abs(padding) / samples.size
        padded_samples = np.pad(samples, (max(-padding, 0), max(padding, 0)))
        waveform = padded_samples * np.exp(-1j * np.angle(samples.sum())) / np.abs(samples).max()
        time_bandwidth = round(self.time_bandwidth * padded_length_ratio, 3) if is_selective else 0.0
        return Pulse(waveform, round(1000 * duration_s * padded_length_ratio, 6), time_bandwidth)

    def _move_centers(self, pulse_indices: IndexArray, center_fraction: float) -> None:
        """Set `scan.center_s` to `center_fraction` of each pulse. Zero pulses move as the reference does."""
        scan = self._scan
        nonzero_indices = pulse_indices[scan.is_nonzero[pulse_indices]]
        zero_indices = pulse_indices[~scan.is_nonzero[pulse_indices]]
        shift = center_fraction - self.center_fraction
        offsets_s = (self.center_fraction + shift) * scan.duration_s[nonzero_indices]
        scan.center_s[nonzero_indices] = scan.start_s[nonzero_indices] + offsets_s
        scan.center_s[zero_indices] += shift * self.duration_s

    def _set_zero_pulse_centers(self) -> None:
        """Give matching zero pulses the reference's centre, since they have no peak to define their own."""
        scan = self._scan
        delays_s = scan.rf["delay"]
        is_zero = self.is_matching & ~scan.is_nonzero
        index = self._reference_index
        scan.center_s[is_zero] = delays_s[is_zero] + scan.center_s[index] - delays_s[index]

    def _check_train(self, is_valid: BoolArray, feature: str, remedy: str = "") -> None:
        """Raise `ValueError` unless `is_valid`, which covers the whole scan, holds for `pulse_indices`."""
        self._scan.check_pulses(~is_valid[self.pulse_indices], self.pulse_indices, feature, remedy)

    def _match_pulses(self, moments: FloatArray) -> BoolArray:
        """Return which pulses of the scan match the reference, and check that all of `pulse_indices` do.

        Args:
            moments: The gradient moment during each pulse of the scan, (pulses, steps + 1, 3).
        """
        scan = self._scan
        has_constant_gradient = _has_constant_gradient(moments)
        self._check_train(has_constant_gradient, "a gradient that changes during a pulse, as in VERSE,")

        waveforms = np.array(
            [resample_waveform(shape.samples, _COMPARISON_SAMPLE_COUNT) for shape in scan.shapes]
        )
        reference_waveform = waveforms[scan.shape_indices[self._reference_index]]
        has_same_shape = _is_proportional(waveforms, reference_waveform)[scan.shape_indices]
        has_same_shape &= np.abs(scan.duration_s - self.duration_s) <= _MAX_DURATION_DIFFERENCE_S
        self._check_train(
            has_same_shape,
            f"{self._role} pulses of more than one shape",
            "Use one shape, and vary its amplitude.",
        )

        has_same_slice = self._has_same_slice(moments[:, -1])
        self._check_train(has_same_slice, "more than one slice", "Write the file for one slice.")
        is_symmetric = _is_proportional(reference_waveform[::-1], reference_waveform)
        self._check_train(
            (self.gradient_signs > 0) | is_symmetric, "an asymmetric pulse whose gradient changes sign"
        )
        return has_same_slice & (~scan.is_nonzero | (has_same_shape & has_constant_gradient))

    def _has_same_slice(self, slice_moments: FloatArray) -> BoolArray:
        """Return whether each pulse, with these moments (pulses, 3), selects the reference's slice."""
        scan = self._scan
        # A zero pulse is indistinguishable from its padding, so compare its gradient's amplitude.
        scales = self.gradient_signs * np.where(scan.is_nonzero, 1, self.duration_s / scan.duration_s)
        differences = np.linalg.norm(scales[:, None] * slice_moments - self.slice_moment, axis=1)
        tolerance = _MAX_SLICE_MOMENT_DIFFERENCE * np.linalg.norm(self.slice_moment) + NEGLIGIBLE_MOMENT
        tolerances = tolerance * np.where(scan.is_nonzero, 1, _ZERO_PULSE_TOLERANCE_FACTOR)
        offset_cycles = self.gradient_signs * scan.rf["frequency"] * scan.duration_s
        offset_differences = np.abs(offset_cycles - offset_cycles[self._reference_index])
        has_same_offset = offset_differences < _MAX_FREQUENCY_DIFFERENCE_CYCLES
        return (differences <= tolerances) & (has_same_offset | ~scan.is_nonzero)

    def _measure_slice(self) -> tuple[FloatArray, FloatArray]:
        """Return `slice_vector_m` and `slice_center_m`."""
        offset_cycles = self._scan.rf["frequency"][self._reference_index] * self.duration_s
        moment_norm = float(np.linalg.norm(self.slice_moment))
        if not moment_norm:
            self._scan.check_pulses(
                abs(offset_cycles) > _MAX_OFF_RESONANCE_CYCLES,
                self._reference_index,
                f"an off-resonance {self._role}",
            )
            return np.zeros(3), np.zeros(3)
        slice_vector_m = self.slice_moment / moment_norm * self._select_thickness(moment_norm)
        return slice_vector_m, self.slice_moment * offset_cycles / moment_norm**2

    def _select_thickness(self, moment_norm: float) -> float:
        """Return a declared thickness in metres if the spectrum agrees with it, otherwise the spectrum's."""
        time_bandwidth = _measure_time_bandwidth(self._samples)
        file = self._scan.file
        for thickness_m in [*file.parse_definition("SliceThickness")[:1], *file.parse_definition("FOV")[2:3]]:
            if _MIN_THICKNESS_RATIO < moment_norm * thickness_m / time_bandwidth < _MAX_THICKNESS_RATIO:
                return thickness_m
        return time_bandwidth / moment_norm


def _has_constant_gradient(moments: FloatArray) -> BoolArray:
    """Return whether the `moments` of each pulse, (pulses, steps + 1, 3), grow linearly."""
    step_moments = np.diff(moments, axis=1)
    tolerances = _MAX_GRADIENT_VARIATION * np.abs(step_moments).max(axis=(1, 2)) + NEGLIGIBLE_MOMENT
    return np.ptp(step_moments, axis=1).max(axis=1) <= tolerances


def _is_proportional(waveforms: ComplexArray, reference: ComplexArray) -> BoolArray:
    """Return whether each of `waveforms`, (..., samples), equals `reference` times a complex factor."""
    norms = np.linalg.norm(waveforms, axis=-1)
    return np.abs(waveforms @ reference.conj()) >= _MIN_SHAPE_CORRELATION * norms * np.linalg.norm(reference)


def _measure_time_bandwidth(samples: ComplexArray) -> float:
    """Return the full width at half maximum of a waveform's spectrum, in cycles per pulse duration."""
    from scipy.fft import fft, fftfreq

    waveform = resample_waveform(samples, _SPECTRUM_SAMPLE_COUNT)
    spectrum = np.abs(fft(waveform, _SPECTRUM_PADDING_FACTOR * waveform.size))
    frequencies = fftfreq(spectrum.size, 1 / waveform.size)
    bin_width = 1 / _SPECTRUM_PADDING_FACTOR
    return np.ptp(frequencies[spectrum >= spectrum.max() / 2]) + bin_width


def _resample_for_padding(samples: ComplexArray, center_fraction: float) -> ComplexArray:
    """Return a waveform that is fine enough to centre by padding, and short enough to double in length."""
    if samples.size < _MIN_PADDED_SAMPLE_COUNT and abs(center_fraction - 0.5) > _MAX_MIDPOINT_OFFSET:
        samples = np.repeat(samples, math.ceil(_MIN_PADDED_SAMPLE_COUNT / samples.size))
    if samples.size > MAX_SAMPLE_COUNT // 2:
        samples = resample_waveform(samples, MAX_SAMPLE_COUNT // 2)
    return samples


def compute_flip_magnitudes(scan: PulseqScan, pulse_indices: IndexArray) -> FloatArray:
    """Return the unsigned flip angles of pulses.

    Args:
        scan: The scan.
        pulse_indices: The pulses, of any shape.

    Returns:
        Degrees, rounded to the precision of the file, in the shape of `pulse_indices`.
    """
    return np.round(np.abs(scan.complex_flip_deg[pulse_indices]), _FLIP_DECIMALS)


def compute_rf_phases(scan: PulseqScan, pulse_indices: IndexArray) -> FloatArray:
    """Return the phases of pulses at their centres. A frequency offset adds phase from the event's start.

    Args:
        scan: The scan.
        pulse_indices: The pulses, of any shape.

    Returns:
        Degrees, in the shape of `pulse_indices`.
    """
    rf = scan.rf
    offset_phases_rad = 2 * np.pi * rf["frequency"] * (scan.center_s - rf["delay"])
    return np.degrees(rf["phase"] + offset_phases_rad + np.angle(scan.complex_flip_deg))[pulse_indices]


def count_half_cycles(
    scan: PulseqScan, phases_deg: FloatArray, pulse_indices: IndexArray, feature: str
) -> FloatArray:
    """Divide phases that must be multiples of 180 degrees by 180.

    Args:
        scan: The scan.
        phases_deg: The phases, (pulses,).
        pulse_indices: The pulse to which each phase belongs.
        feature: What any other phase means, as a noun phrase for the error message.

    Returns:
        Whole numbers, (pulses,).

    Raises:
        ValueError: If a phase is not a multiple of 180 degrees.
    """
    half_cycle_counts = np.round(phases_deg / 180)
    residuals_deg = np.abs(phases_deg - 180 * half_cycle_counts)
    scan.check_pulses(residuals_deg > PHASE_TOLERANCE_DEG, pulse_indices, feature)
    return half_cycle_counts


def check_shims(scan: PulseqScan) -> None:
    """Check that all non-zero pulses have one RF shim, since each shim would need its own B1 map.

    Args:
        scan: The scan.

    Raises:
        ValueError: If the shim changes.
    """
    nonzero_indices = np.flatnonzero(scan.is_nonzero)
    columns = [scan.extensions.shim_ids[scan.rf_block_indices]]
    columns += [column for name, column in scan.rf.items() if name.startswith("shim")]
    shims = np.column_stack(columns)[nonzero_indices]
    scan.check_pulses(
        (shims != shims[0]).any(axis=1),
        nonzero_indices,
        "an RF shim (parallel transmission, pTx) that changes from pulse to pulse",
        "Give every pulse the same shim.",
    )
