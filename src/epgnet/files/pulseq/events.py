"""List the RF pulses and readouts of a Pulseq file, with their times and gradient moments."""

from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.types import BoolArray, FloatArray, IndexArray
from epgnet.files.pulseq.extensions import read_extensions
from epgnet.files.pulseq.gradients import GradientIntegrator, find_unique_rows
from epgnet.files.pulseq.parser import PulseqFile
from epgnet.files.pulseq.rf_shapes import read_rf_shape
from epgnet.sequence import MAX_PULSE_COUNT

#: The limit on RF events is above that on the pulses of a train, because it includes preparations.
_MAX_RF_EVENTS = 2 * MAX_PULSE_COUNT
#: The arrays of a `PulseqScan` that have a value for each pulse, besides the columns of `rf`.
_PER_PULSE_ATTRIBUTES = (
    "rf_block_indices",
    "shape_indices",
    "start_s",
    "duration_s",
    "center_s",
    "complex_flip_deg",
    "is_nonzero",
    "use",
)


class PulseqScan:
    """The RF pulses and imaging readouts of a file, in the order of execution.

    Args:
        file: The parsed file.
        larmor_mhz: The Larmor frequency, which converts offsets in parts per million to Hz and radians.

    Attributes:
        file: As above.
        extensions: The labels, triggers, rotations and shims of each block.
        gradients: The integrator of the file's gradients.
        block_start_s: The start of each block, followed by the end of the last.
        shapes: The unique RF waveforms.
        rf: The columns of [RF], with a row for each pulse.
        rf_block_indices: The block of each pulse.
        shape_indices: The index in `shapes` of each pulse.
        start_s: The start of each pulse from the start of its block, after any zero padding.
        duration_s: The duration of each pulse, without zero padding.
        center_s: The centre of each pulse from the start of its block. `TrainPulse` adjusts it.
        complex_flip_deg: The area of each pulse: its flip angle, with the phase of its waveform.
        is_nonzero: Whether each pulse has a non-zero amplitude and waveform.
        use: The initial of each pulse's declared purpose: "e" for excitation, "r" for refocusing, "u" for
            undefined, and so on.
        adc: The columns of [ADC], with a row for each imaging readout.
        adc_block_indices: The block of each imaging readout.
        readout_pulse_indices: The pulse that precedes each imaging readout.
        is_noise: For every ADC event of the file, whether it is a noise scan.
        is_imaging: For every ADC event of the file, whether it is neither a noise scan nor a navigator.

    Raises:
        ValueError: If the file is damaged, has too many pulses, has no pulse that is read out, or has
            several readouts after one pulse.
    """

    def __init__(self, file: PulseqFile, larmor_mhz: float = 0) -> None:
        self.file = file
        self.extensions = read_extensions(file)
        self.gradients = GradientIntegrator(file, self.extensions.quaternions)
        self.rf_block_indices, self.rf = file.list_events("RF")
        self.adc_block_indices, self.adc = file.list_events("ADC")
        if self.pulse_count > _MAX_RF_EVENTS:
            raise ValueError(
                f"{file.name} is over the limit of {MAX_PULSE_COUNT:,} pulses. Pass a part of the scan."
            )
        for events in (self.rf, self.adc):
            events["frequency"] = events["frequency"] + larmor_mhz * events["frequency_ppm"]
            events["phase"] = events["phase"] + larmor_mhz * events["phase_ppm"]
        self._read_pulses()
        self.block_start_s = np.append(0, np.cumsum(self._compute_block_durations()))
        self._select_imaging_readouts()
        self._check_readouts()

    @property
    def pulse_count(self) -> int:
        """The number of RF events."""
        return self.rf_block_indices.size

    @property
    def adc_duration_s(self) -> FloatArray:
        """The duration of each readout."""
        return self.adc["sample_count"] * self.adc["dwell"]

    def _read_pulses(self) -> None:
        """Set the waveform, timing, flip angle and use of each pulse."""
        rf = self.rf
        first_indices, self.shape_indices = find_unique_rows(
            rf["magnitude_shape"], rf["phase_shape"], rf["time_shape"]
        )
        self.shapes = [
            read_rf_shape(
                self.file, rf["magnitude_shape"][index], rf["phase_shape"][index], rf["time_shape"][index]
            )
            for index in first_indices
        ]
        self.start_s = rf["delay"] + np.array([shape.start_s for shape in self.shapes])[self.shape_indices]
        self.duration_s = np.array([shape.duration_s for shape in self.shapes])[self.shape_indices]
        peak_s = np.array([shape.peak_s for shape in self.shapes])[self.shape_indices]
        self.center_s = rf["delay"] + (rf["center"] if self.file.minor_version >= 5 else peak_s)
        shape_means = np.array([shape.samples.mean() for shape in self.shapes], np.complex128)
        self.complex_flip_deg = 360 * rf["amplitude"] * self.duration_s * shape_means[self.shape_indices]
        is_nonzero_shape = np.array([shape.samples.any() for shape in self.shapes], bool)
        self.is_nonzero: BoolArray = (rf["amplitude"] != 0) & is_nonzero_shape[self.shape_indices]
        self.use = np.where(rf["use"], rf["use"], ord("u")).astype(np.uint32).view("U1")

    def _compute_event_end_times(self) -> FloatArray:
        """Return the time in each block at which its last event ends, in seconds."""
        end_s = np.maximum(self.gradients.end_s, self.extensions.trigger_end_s)
        rf_end_s = self.rf["delay"] + np.array([shape.end_s for shape in self.shapes])[self.shape_indices]
        end_s[self.rf_block_indices] = np.maximum(end_s[self.rf_block_indices], rf_end_s)
        adc_end_s = self.adc["delay"] + self.adc_duration_s
        end_s[self.adc_block_indices] = np.maximum(end_s[self.adc_block_indices], adc_end_s)
        return end_s

    def _compute_block_durations(self) -> FloatArray:
        """Return the duration of each block in seconds."""
        file = self.file
        event_end_s = self._compute_event_end_times()
        if file.minor_version < 4:
            # The `duration` column holds the id of a delay, and a block lasts as long as its longest event.
            delay_ids = np.append(0, file.tables["DELAYS"]["id"])
            delays_s = np.append(0, file.tables["DELAYS"]["delay"])
            delay_indices = file.find_ids(file.blocks["duration"], delay_ids, "delay")
            return np.maximum(event_end_s, delays_s[delay_indices])
        durations_s = file.blocks["duration"] * file.block_raster_s
        is_too_short = event_end_s > durations_s + file.gradient_raster_s
        if is_too_short.any():
            raise file.create_corruption_error(
                f"block {file.blocks['id'][is_too_short][0]:.0f} is shorter than its events"
            )
        return durations_s

    def _select_imaging_readouts(self) -> None:
        """Remove noise scans and navigators from `adc`, and find the pulse before each remaining readout."""
        block_indices = self.adc_block_indices
        midpoints_s = self.block_start_s[block_indices] + self.adc["delay"] + self.adc_duration_s / 2
        pulse_starts_s = self.block_start_s[self.rf_block_indices] + self.start_s
        pulse_indices = np.searchsorted(pulse_starts_s, midpoints_s) - 1

        # An unlabelled noise scan precedes the first pulse, or is an extra readout without gradients after
        # the last pulse.
        is_leading = pulse_indices < 0
        is_extra = np.diff(pulse_indices, prepend=-1) == 0
        has_gradient = self.gradients.event_indices[block_indices].any(axis=1)
        is_navigator = self.extensions.is_navigator[block_indices]
        is_trailing = is_extra & (pulse_indices == self.pulse_count - 1) & ~has_gradient & ~is_navigator
        self.is_noise: BoolArray = self.extensions.is_noise[block_indices] | is_leading | is_trailing
        self.is_imaging = ~self.is_noise & ~is_navigator

        self.adc = {name: column[self.is_imaging] for name, column in self.adc.items()}
        self.adc_block_indices = block_indices[self.is_imaging]
        self.readout_pulse_indices = pulse_indices[self.is_imaging]

    def _check_readouts(self) -> None:
        if not self.is_nonzero[self.readout_pulse_indices].any():
            raise ValueError(f"{self.file.name} has no RF pulse that is read out. Pass an imaging sequence.")
        if not np.all(self.adc_duration_s > 0):
            raise self.file.create_corruption_error("an ADC event has no samples")
        self.file.check_blocks(
            np.diff(self.readout_pulse_indices, prepend=-1) == 0,
            self.adc_block_indices,
            "more than one readout after a pulse",
            "Keep one, or give the others the label NAV.",
        )

    def select_pulses(self, pulse_indices: IndexArray) -> Self:
        """Return a copy with a subset of the pulses, and their readouts. Gradients and times are kept.

        Args:
            pulse_indices: The pulses to keep, in ascending order.
        """
        subset = copy(self)
        subset.rf = {name: column[pulse_indices] for name, column in self.rf.items()}
        for name in _PER_PULSE_ATTRIBUTES:
            setattr(subset, name, getattr(self, name)[pulse_indices])
        is_kept = np.isin(self.readout_pulse_indices, pulse_indices)
        subset.adc = {name: column[is_kept] for name, column in self.adc.items()}
        subset.adc_block_indices = self.adc_block_indices[is_kept]
        subset.readout_pulse_indices = np.searchsorted(pulse_indices, self.readout_pulse_indices[is_kept])
        return subset

    def check_pulses(
        self, is_unsupported: ArrayLike, pulse_indices: IndexArray | int, feature: str, remedy: str = ""
    ) -> None:
        """Check that no pulse has an unsupported feature.

        Args:
            is_unsupported: A boolean for each of `pulse_indices`, or one for the first of them.
            pulse_indices: The pulse or pulses that were tested.
            feature: A noun phrase that describes the feature.
            remedy: What the user can do about it. It may be a `Message`.

        Raises:
            ValueError: If any of `is_unsupported` is true. The message names the first such pulse's block.
        """
        block_indices = np.atleast_1d(self.rf_block_indices[pulse_indices])
        self.file.check_blocks(is_unsupported, block_indices, feature, remedy)

    def compute_times(
        self, pulse_indices: IndexArray | int, offsets_s: FloatArray | None = None
    ) -> FloatArray:
        """Return the times of pulses from the start of the scan.

        Args:
            pulse_indices: The pulses, of any shape.
            offsets_s: For every pulse of the scan, a time from the start of its block. The default is
                `center_s`.

        Returns:
            Seconds, in the shape of `pulse_indices`.
        """
        if offsets_s is None:
            offsets_s = self.center_s
        return self.block_start_s[self.rf_block_indices[pulse_indices]] + offsets_s[pulse_indices]

    def compute_moments(
        self, pulse_indices: IndexArray | int, offsets_s: FloatArray | None = None
    ) -> FloatArray:
        """Return the gradient moments from the start of the scan to pulses.

        Args:
            pulse_indices: The pulses, of any shape.
            offsets_s: For every pulse of the scan, a time from the start of its block. The default is
                `center_s`.

        Returns:
            Cycles per metre, (*pulse_indices.shape, 3).
        """
        if offsets_s is None:
            offsets_s = self.center_s
        block_indices = np.asarray(self.rf_block_indices[pulse_indices])
        return self.gradients.compute_total_moments(block_indices, np.asarray(offsets_s[pulse_indices]))

    def compute_moments_during_pulses(self, pulse_indices: IndexArray, step_count: int) -> FloatArray:
        """Return the gradient moment from the start of each pulse to the edges of equal steps of it.

        Args:
            pulse_indices: The pulses, (pulses,).
            step_count: The number of steps into which each pulse is divided.

        Returns:
            Cycles per metre, (pulses, step_count + 1, 3).
        """
        fractions = np.linspace(0, 1, step_count + 1)
        times_s = self.start_s[pulse_indices, None] + self.duration_s[pulse_indices, None] * fractions
        moments = self.gradients.compute_block_moments(self.rf_block_indices[pulse_indices], times_s)
        return moments - moments[:, :1]
