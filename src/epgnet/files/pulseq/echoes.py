"""Find the echo of each readout: the time at which it is nearest to the centre of k-space."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import FloatArray, IndexArray
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.gradients import NEGLIGIBLE_MOMENT, find_unique_rows

#: A readout that moves less than this in k-space, in cycles per metre, has no readout gradient.
MIN_READOUT_RADIUS = 1e-3
#: The first search grid has about this many points over all unique readouts, which bounds its memory.
_MAX_COARSE_POINTS = 400_000
#: It has at least this many intervals per readout, however many readouts there are.
_MIN_COARSE_INTERVALS = 16
#: The number of intervals in each later grid, which trades the cost of a pass against the number of passes.
_FINE_INTERVALS = 8
#: Readouts whose start in k-space agrees to this many decimals, in cycles per metre, are searched once.
_START_DECIMALS = 2


class Echoes(NamedTuple):
    """The echoes of all readouts. Positions in k-space are in cycles per metre.

    Attributes:
        time_s: The time of each echo from the start of its block.
        k: The position of each echo, (readouts, 3).
        k_max: The largest absolute position of the whole scan along x, y and z.
        readout_radius: The largest distance of any readout from its echo.
    """

    time_s: FloatArray
    k: FloatArray
    k_max: FloatArray
    readout_radius: float


def compute_readout_starts(scan: PulseqScan, origin_moments: FloatArray) -> FloatArray:
    """Return the position in k-space at the start of each readout's block.

    Args:
        scan: The scan.
        origin_moments: For each readout, the total gradient moment at the centre of k-space, (readouts, 3).

    Returns:
        Cycles per metre, (readouts, 3).
    """
    block_indices = scan.adc_block_indices
    return scan.gradients.compute_total_moments(block_indices, np.zeros(block_indices.size)) - origin_moments


def group_readouts(scan: PulseqScan) -> tuple[IndexArray, IndexArray]:
    """Group the readouts that have the same ADC timing, gradients and rotation.

    Args:
        scan: The scan.

    Returns:
        The index of the first readout of each group, and the index of each readout's group.
    """
    return find_unique_rows(
        scan.adc["sample_count"],
        scan.adc["dwell"],
        scan.adc["delay"],
        scan.gradients.event_indices[scan.adc_block_indices],
        scan.gradients.quaternions[scan.adc_block_indices],
    )


def find_echoes(scan: PulseqScan, origin_moments: FloatArray) -> Echoes:
    """Find the echo of each readout, to half a dwell time.

    Args:
        scan: The scan.
        origin_moments: For each readout, the total gradient moment at the centre of k-space, (readouts, 3).

    Returns:
        The echoes, and the extent of k-space.
    """
    start_k = compute_readout_starts(scan, origin_moments)
    rounded_start_k = np.round(start_k, _START_DECIMALS) + 0.0  # adding 0 converts -0.0 to 0.0
    first_indices, group_indices = find_unique_rows(group_readouts(scan)[1], rounded_start_k)
    unique_echoes = _search_echoes(scan, first_indices, start_k[first_indices])
    time_s = unique_echoes.time_s[group_indices]
    k = start_k + scan.gradients.compute_block_moments(scan.adc_block_indices, time_s)
    return unique_echoes._replace(time_s=time_s, k=k)


def _search_echoes(scan: PulseqScan, readout_indices: IndexArray, start_k: FloatArray) -> Echoes:
    """Search readouts that start at `start_k` on successively finer grids, in units of half a dwell time."""
    block_indices = scan.adc_block_indices[readout_indices]
    delay_s = scan.adc["delay"][readout_indices]
    half_dwell_s = scan.adc["dwell"][readout_indices] / 2
    lower = np.zeros(readout_indices.size)
    upper = 2 * scan.adc["sample_count"][readout_indices]
    interval_count = int(
        np.clip(
            _MAX_COARSE_POINTS // readout_indices.size,
            _MIN_COARSE_INTERVALS,
            upper.max() + _MIN_COARSE_INTERVALS,
        )
    )
    rows = np.arange(readout_indices.size)
    coarse_k = None
    while True:
        grid = np.round(np.linspace(lower, upper, interval_count + 1, axis=1))
        times_s = delay_s[:, None] + half_dwell_s[:, None] * grid
        k = start_k[:, None] + scan.gradients.compute_block_moments(block_indices, times_s)
        if coarse_k is None:
            coarse_k = k
        distances = np.sqrt(np.einsum("rpa,rpa->rp", k, k))
        # Of points that are equally near to within rounding, take the first.
        nearest = np.argmax(distances <= distances.min(axis=1, keepdims=True) + NEGLIGIBLE_MOMENT, axis=1)
        if np.all(upper - lower <= interval_count):
            break
        lower = grid[rows, np.maximum(nearest - 1, 0)]
        upper = grid[rows, np.minimum(nearest + 1, interval_count)]
        interval_count = _FINE_INTERVALS
    echo_k = k[rows, nearest]
    return Echoes(
        time_s=times_s[rows, nearest],
        k=echo_k,
        k_max=np.abs(coarse_k).max(axis=(0, 1)),
        readout_radius=float(np.linalg.norm(coarse_k - echo_k[:, None], axis=2).max()),
    )


def compute_receiver_phases(scan: PulseqScan, echoes: Echoes) -> FloatArray:
    """Return the phase of the receiver at each echo.

    Args:
        scan: The scan.
        echoes: Its echoes.

    Returns:
        Degrees, (readouts,).
    """
    adc = scan.adc
    elapsed_s = echoes.time_s - adc["delay"]
    phases_rad = adc["phase"] + 2 * np.pi * adc["frequency"] * elapsed_s
    for readout_index in np.flatnonzero(adc["phase_shape"]):
        sample_phases_rad = scan.file.read_shape(adc["phase_shape"][readout_index])
        sample_index = int(elapsed_s[readout_index] / adc["dwell"][readout_index])
        phases_rad[readout_index] += sample_phases_rad[min(sample_index, sample_phases_rad.size - 1)]
    return np.degrees(phases_rad)
