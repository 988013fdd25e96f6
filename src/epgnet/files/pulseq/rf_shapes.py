"""Read the waveform of an RF event, and resample waveforms."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import ComplexArray, FloatArray
from epgnet.files.pulseq.parser import PulseqFile

#: A resampled waveform has at most this many samples, which bounds memory for a very long pulse.
MAX_RF_SAMPLES = 1_000_000
#: Samples at either end that are below this fraction of the maximum are zero padding.
_ZERO_THRESHOLD = 1e-12
#: Samples above this fraction of the maximum belong to the peak, which may be a plateau of rounded values.
_PEAK_THRESHOLD = 0.99999


class RfShape(NamedTuple):
    """A uniformly sampled RF waveform without its zero padding. Times are from the start of the event.

    Attributes:
        samples: The waveform, relative to the event's amplitude.
        start_s: The start of the first sample.
        duration_s: The duration of all of `samples`.
        peak_s: The time of the maximum magnitude.
        end_s: The end of the event, including its zero padding.
    """

    samples: ComplexArray
    start_s: float
    duration_s: float
    peak_s: float
    end_s: float


def read_rf_shape(file: PulseqFile, magnitude_id: float, phase_id: float, time_id: float) -> RfShape:
    """Combine the shapes of an RF event into one waveform.

    Args:
        file: The parsed file.
        magnitude_id: The id of the magnitude shape.
        phase_id: The id of the phase shape, in cycles, or 0 for none.
        time_id: The id of the time shape, or 0 for one sample per raster step.

    Returns:
        The waveform and its timing.

    Raises:
        ValueError: If a shape is missing or damaged, or the shapes differ in length.
    """
    samples = file.read_shape(magnitude_id).astype(np.complex128)
    if phase_id:
        phase_cycles = file.read_shape(phase_id)
        if phase_cycles.size != samples.size:
            raise file.create_corruption_error(
                f"shapes {magnitude_id:.0f} and {phase_id:.0f} of one pulse differ in length"
            )
        samples *= np.exp(2j * np.pi * phase_cycles)
    start = 0.0  # `start` and `step` are in raster steps
    step = 1.0
    if time_id:
        samples, start, step = _sample_uniformly(samples, file.read_time_shape(time_id, samples.size))

    magnitudes = np.abs(samples)
    nonzero_indices = np.flatnonzero(magnitudes >= _ZERO_THRESHOLD * magnitudes.max())
    peak_indices = np.flatnonzero(magnitudes >= _PEAK_THRESHOLD * magnitudes.max())
    start_index = nonzero_indices[0]
    stop_index = nonzero_indices[-1] + 1
    positions = np.array(
        [start_index, stop_index, (peak_indices[0] + peak_indices[-1] + 1) / 2, samples.size]
    )
    start_s, stop_s, peak_s, end_s = (start + step * positions) * file.rf_raster_s
    return RfShape(samples[start_index:stop_index], start_s, stop_s - start_s, peak_s, end_s)


def _sample_uniformly(samples: ComplexArray, times: FloatArray) -> tuple[ComplexArray, float, float]:
    """Return uniform samples of a waveform defined at `times`, with their start and step in that unit."""
    if times[0] and np.allclose(times, times[0] * (2 * np.arange(times.size) + 1)):
        return samples, 0.0, 2 * times[0]  # `times` are the midpoints of equal steps
    # Otherwise they are the vertices of a piecewise-linear waveform.
    sample_count = int(np.clip(round(np.ptp(times)), 1, MAX_RF_SAMPLES))
    step = max(np.ptp(times), 1) / sample_count
    midpoints = times[0] + (np.arange(sample_count) + 0.5) * step
    return np.interp(midpoints, times, samples), times[0], step


def resample_waveform(samples: ComplexArray, sample_count: int) -> ComplexArray:
    """Average a piecewise-constant waveform over another number of equal steps.

    Args:
        samples: The waveform.
        sample_count: The number of steps in the result.

    Returns:
        A waveform with the same mean, (sample_count,).
    """
    areas = np.append(0, np.cumsum(samples)) / samples.size
    edges = np.linspace(0, samples.size, sample_count + 1)
    return np.diff(np.interp(edges, np.arange(areas.size), areas)) * sample_count
