"""Compute the k-space trajectory of the readouts of a Pulseq file."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import BoolArray, Float32Array, FloatArray, IndexArray, PathLike
from epgnet.files.paths import check_existing_file
from epgnet.files.pulseq import single_echoes, spin_echo
from epgnet.files.pulseq.echoes import compute_readout_starts, find_echoes, group_readouts
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.parser import PulseqFile
from epgnet.files.pulseq.slices import compute_slice_positions, split_slices

#: The limit on points over all readouts, which bounds the result to 3 GiB.
MAX_POINTS = 2**28
#: The number of coordinates integrated at once, which bounds the temporary float64 arrays.
_BATCH_SIZE = 2**20
#: Files before version 1.4 often declare the field of view in millimetres. No real one exceeds this.
_MAX_FOV_M = 2


class Trajectory(NamedTuple):
    """The imaging readouts of a Pulseq file, in the order of acquisition.

    Attributes:
        k_per_m: The k-space position at the midpoint of each ADC sample, in cycles per metre along x, y
            and z, (readouts, points, 3).
        fov_m: The field of view that the file declares along x, y and z, or None.
        dwell_s: The time between the points of each readout, (readouts,).
        imaging: For every ADC event of the file, whether it is one of these readouts, and not a noise scan
            or a navigator.
        noise: For every ADC event of the file, whether it is a noise scan.
        sample: The index of the sample of the file's `Sequence` that each readout measures, (readouts,).
        slice_m: The position of each readout's slice along its normal, (readouts,). All are 0 if there is
            one slice.
        first_point_s: The time of each readout's first point after its TE, (readouts,).
    """

    k_per_m: Float32Array
    fov_m: tuple[float, ...] | None
    dwell_s: FloatArray
    imaging: BoolArray
    noise: BoolArray
    sample: IndexArray
    slice_m: FloatArray
    first_point_s: FloatArray


def read_trajectory(path: PathLike) -> Trajectory:
    """Integrate the gradients from each excitation to the points of its readouts.

    Args:
        path: A Pulseq text file of version 1.2 to 1.5.

    Returns:
        The k-space positions of the imaging readouts, with the sample and the slice of each.

    Raises:
        ValueError: If the file is missing or damaged, its readouts differ in length or have more than
            2**28 points in total, or its shots or slices are not supported.
    """
    scan = PulseqScan(PulseqFile(check_existing_file(path)))
    point_count = _count_readout_points(scan)
    origin_moments = _compute_origin_moments(scan)
    k_per_m = _compute_k_space_positions(scan, origin_moments, point_count)
    slice_positions = compute_slice_positions(scan)
    sample_indices = np.empty(scan.readout_pulse_indices.size, np.intp)
    for slice_scan, pulse_indices in split_slices(scan, slice_positions):
        is_in_slice = np.isin(scan.readout_pulse_indices, pulse_indices)
        sample_indices[is_in_slice] = _compute_sample_indices(slice_scan)
    return Trajectory(
        k_per_m=k_per_m,
        fov_m=_read_fov(scan.file),
        dwell_s=scan.adc["dwell"],
        imaging=scan.is_imaging,
        noise=scan.is_noise,
        sample=sample_indices,
        slice_m=slice_positions.readout_m,
        first_point_s=scan.adc["delay"] + scan.adc["dwell"] / 2 - find_echoes(scan, origin_moments).time_s,
    )


def _count_readout_points(scan: PulseqScan) -> int:
    """Return the number of points in a readout, or raise `ValueError` if it varies or is too large."""
    file = scan.file
    point_count = int(scan.adc["sample_count"][0])
    file.check_blocks(
        scan.adc["sample_count"] != point_count, scan.adc_block_indices, "readouts of more than one length"
    )
    if scan.adc_block_indices.size * point_count > MAX_POINTS:
        raise ValueError(f"{file.name} is over the limit of {MAX_POINTS:,} points. Pass a part of the scan.")
    return point_count


def _compute_origin_moments(scan: PulseqScan) -> FloatArray:
    """Return the total gradient moment (readouts, 3) at which each readout would be at k = 0."""
    shot_pulses = spin_echo.find_shot_pulses(scan)
    if shot_pulses is None:
        return scan.compute_moments(scan.readout_pulse_indices)
    return spin_echo.compute_origin_moments(scan, shot_pulses)


def _compute_k_space_positions(
    scan: PulseqScan, origin_moments: FloatArray, point_count: int
) -> Float32Array:
    """Return `Trajectory.k_per_m`. Readouts that differ only in their start are integrated once."""
    first_indices, group_indices = group_readouts(scan)
    midpoints = np.arange(point_count) + 0.5
    group_k = np.empty((first_indices.size, point_count, 3), np.float32)
    for batch in np.array_split(np.arange(first_indices.size), 1 + group_k.size // _BATCH_SIZE):
        readout_indices = first_indices[batch]
        times_s = (
            scan.adc["delay"][readout_indices, None] + scan.adc["dwell"][readout_indices, None] * midpoints
        )
        group_k[batch] = scan.gradients.compute_block_moments(
            scan.adc_block_indices[readout_indices], times_s
        )
    k_per_m = group_k[group_indices]
    k_per_m += compute_readout_starts(scan, origin_moments)[:, None].astype(np.float32)
    return k_per_m


def _read_fov(file: PulseqFile) -> tuple[float, ...] | None:
    """Return the field of view along x, y and z in metres, or None if `file` declares none."""
    fov = file.parse_definition("FOV")
    if fov.size != 3:
        return None
    if file.minor_version < 4 and fov.max() > _MAX_FOV_M:
        fov = fov / 1000
    return tuple(fov.tolist())


def _compute_sample_indices(scan: PulseqScan) -> IndexArray:
    """Return the sample that each readout of a one-slice `scan` measures."""
    readout_indices = np.arange(scan.readout_pulse_indices.size)
    shot_pulses = spin_echo.find_shot_pulses(scan)
    if shot_pulses is None:
        return readout_indices
    is_read = np.isin(shot_pulses, scan.readout_pulse_indices)
    if shot_pulses.shape[1] > 2:
        return readout_indices % is_read.sum(axis=1).max()
    timing_indices = single_echoes.compute_timing_indices(scan, shot_pulses)[is_read[:, 1]]
    return np.unique(timing_indices, return_inverse=True)[1]
