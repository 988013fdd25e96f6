"""Split a scan of several slices into one scan for each slice."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.rotations import compute_final_mz, compute_rotation
from epgnet._utils.types import BoolArray, FloatArray, IndexArray
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import TrainPulse
from epgnet.files.pulseq.gradients import NEGLIGIBLE_MOMENT, find_unique_rows

#: Slice positions are rounded to 0.01 mm, because a file stores six digits of each frequency.
_POSITION_DECIMALS = 5
#: Readouts belong to one slice if their positions span at most ten of those rounding steps.
_MAX_SINGLE_SLICE_SPAN_M = 10.0 ** (1 - _POSITION_DECIMALS)
#: A pulse of another slice may lower Mz by this much where this slice gives signal.
_MAX_CROSSTALK = 0.01
#: Where a slice gives signal, in slice thicknesses from its centre. Its transition bands end near 0.75.
_SIGNAL_OFFSETS = np.linspace(-0.75, 0.75, 13)


class SlicePositions(NamedTuple):
    """Positions in metres along the slice normal of the first readout.

    Attributes:
        pulse_m: The position that each pulse selects. It is 0 for a non-selective pulse, and for every
            pulse if that of the first readout is non-selective.
        readout_m: The position of each readout's slice. All are 0 in a scan of one slice.
        is_selective: Whether each pulse has a gradient.
    """

    pulse_m: FloatArray
    readout_m: FloatArray
    is_selective: BoolArray


def compute_slice_positions(scan: PulseqScan) -> SlicePositions:
    """Compute the slice positions from the frequency offset and the gradient of each pulse.

    Args:
        scan: The scan.

    Returns:
        The positions of its pulses and readouts.
    """
    slice_moments = scan.compute_moments_during_pulses(np.arange(scan.pulse_count), 1)[:, -1]
    pulse_m = _compute_pulse_positions(scan, slice_moments)
    readout_m = pulse_m[scan.readout_pulse_indices]
    # In a scan of one slice, a zero pulse need not have the slice's frequency.
    if np.ptp(readout_m[scan.is_nonzero[scan.readout_pulse_indices]]) <= _MAX_SINGLE_SLICE_SPAN_M:
        readout_m = np.zeros_like(readout_m)
    return SlicePositions(pulse_m, readout_m, np.abs(slice_moments).max(axis=1) > NEGLIGIBLE_MOMENT)


def _compute_pulse_positions(scan: PulseqScan, slice_moments: FloatArray) -> FloatArray:
    """Return `SlicePositions.pulse_m` from the gradient moment during each pulse, (pulses, 3)."""
    sampled_indices = scan.readout_pulse_indices[scan.is_nonzero[scan.readout_pulse_indices]]
    first_moment = slice_moments[sampled_indices[0]]
    largest_component = first_moment[np.abs(first_moment).argmax()]
    if abs(largest_component) < NEGLIGIBLE_MOMENT:
        return np.zeros(scan.pulse_count)
    normal = np.sign(largest_component) * first_moment / np.linalg.norm(first_moment)
    normal_moments = slice_moments @ normal
    offset_cycles = scan.rf["frequency"] * scan.duration_s
    has_gradient = np.abs(normal_moments) > NEGLIGIBLE_MOMENT
    positions_m = np.divide(offset_cycles, normal_moments, out=np.zeros(scan.pulse_count), where=has_gradient)
    return positions_m.round(_POSITION_DECIMALS) + 0.0  # adding 0 converts -0.0 to 0.0


def split_slices(scan: PulseqScan, positions: SlicePositions) -> list[tuple[PulseqScan, IndexArray]]:
    """Split a scan by slice.

    Args:
        scan: The scan.
        positions: The result of `compute_slice_positions(scan)`.

    Returns:
        For each slice, the scan without the pulses of the other slices, and the indices of the pulses kept.

    Raises:
        ValueError: If the pulses of one slice saturate another, or `TrainPulse` does not support them.
    """
    slice_positions_m = np.unique(positions.readout_m)
    if slice_positions_m.size == 1:
        return [(scan, np.arange(scan.pulse_count))]
    is_slice_pulse = positions.is_selective & np.isin(positions.pulse_m, slice_positions_m)
    slices = []
    for position_m in slice_positions_m:
        is_other_slice = is_slice_pulse & (positions.pulse_m != position_m)
        kept_indices = np.flatnonzero(~is_other_slice)
        slice_scan = scan.select_pulses(kept_indices)
        excitation = TrainPulse(slice_scan, slice_scan.readout_pulse_indices)
        _check_crosstalk(scan, np.flatnonzero(is_other_slice & scan.is_nonzero), excitation)
        slices.append((slice_scan, kept_indices))
    return slices


def _check_crosstalk(scan: PulseqScan, pulse_indices: IndexArray, excitation: TrainPulse) -> None:
    """Raise `ValueError` if one of `pulse_indices` changes Mz in the slice of `excitation`."""
    points_m = excitation.slice_center_m + np.outer(_SIGNAL_OFFSETS, excitation.slice_vector_m)
    # Of the pulses with one shape and frequency, the strongest has the most crosstalk.
    sorted_indices = pulse_indices[np.argsort(-np.abs(scan.complex_flip_deg[pulse_indices]), kind="stable")]
    first_indices, _ = find_unique_rows(
        scan.shape_indices[sorted_indices], scan.rf["frequency"][sorted_indices]
    )
    for pulse_index in sorted_indices[first_indices]:
        shape = scan.shapes[scan.shape_indices[pulse_index]]
        step_s = shape.duration_s / shape.samples.size
        moments = scan.compute_moments_during_pulses(np.array([pulse_index]), shape.samples.size)[0]
        step_cycles = points_m @ np.diff(moments, axis=0).T - scan.rf["frequency"][pulse_index] * step_s
        field_hz = scan.rf["amplitude"][pulse_index] * shape.samples
        mz = compute_final_mz(compute_rotation(field_hz, step_cycles, step_s))
        scan.check_pulses(
            mz.min() < 1 - _MAX_CROSSTALK,
            pulse_index,
            "more than one slice, so close that the pulses of one saturate another,",
            "Leave a wider gap between slices, or write a file for each.",
        )
