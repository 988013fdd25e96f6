"""Read spin echoes with one echo in each shot, whose echo time, inversion time or TR is stepped.

Their `Sequence` is a gradient-spoiled train with one sample for each timing, as `separate_scans` builds it.
"""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import FloatArray, IndexArray
from epgnet.files.pulseq import spin_echo
from epgnet.files.pulseq.echoes import find_echoes
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import TrainPulse, compute_flip_magnitudes
from epgnet.files.pulseq.preparations import PreparationBuilder, PreparationOptions, format_crusher_remedy
from epgnet.files.pulseq.spoiling import Voxel
from epgnet.preparation import Preparation, build_spoiler
from epgnet.relaxometry import STEADY_STATE_SHOT_COUNT, PulseArguments, build_echo_pulses
from epgnet.sequence import Sequence

#: Shots have one timing if their times in seconds and flips in degrees agree to these decimals, which
#: removes rounding error.
_TIME_DECIMALS = 5
_FLIP_DECIMALS = 2
#: The lower bound on half a pulse's duration, which keeps the train's TEs and TRs above zero.
_MIN_HALF_PULSE_MS = 0.25
#: Shots must be this far apart, because the simulation keeps no transverse magnetisation between them.
_MIN_RECOVERY_MS = 100


class _ShotPulses(NamedTuple):
    """The indices of the pulses of a shot."""

    preparation_indices: IndexArray
    excitation_index: int
    refocusing_index: int

    @property
    def first_index(self) -> int:
        """The index of the earliest pulse."""
        return int(self.preparation_indices[0]) if self.preparation_indices.size else self.excitation_index


class _ShotStart(NamedTuple):
    """The part of a shot before its excitation: its start, its preparations and any selective inversion."""

    time_s: float
    preparations: list[Preparation]
    inversion: PulseArguments | None = None


def _list_shots(scan: PulseqScan, shot_pulses: IndexArray) -> list[_ShotPulses]:
    preparation_pulses = spin_echo.list_preparation_pulses(scan, shot_pulses)
    return [
        _ShotPulses(indices, *pair)
        for indices, pair in zip(preparation_pulses, shot_pulses.tolist(), strict=True)
    ]


def compute_timing_indices(scan: PulseqScan, shot_pulses: IndexArray) -> IndexArray:
    """Group the shots that have the same flips, times and period.

    Args:
        scan: The scan.
        shot_pulses: The indices of each shot's excitation and refocusing pulse, (shots, 2).

    Returns:
        The index of each shot's group. Groups are ordered by their last shot.
    """
    shots = _list_shots(scan, shot_pulses)
    start_times_s = [scan.compute_times(shot.first_index) for shot in shots]
    periods_s = np.diff(start_times_s).round(_TIME_DECIMALS).tolist()
    keys = []
    for shot, start_s in zip(shots, start_times_s, strict=True):
        pulse_indices = np.append(shot.preparation_indices, [shot.excitation_index, shot.refocusing_index])
        times_s = (scan.compute_times(pulse_indices) - start_s).round(_TIME_DECIMALS)
        flips_deg = np.abs(scan.complex_flip_deg[pulse_indices]).round(_FLIP_DECIMALS)
        keys.append((*times_s.tolist(), *flips_deg.tolist()))
    # A file may omit the delay after its last shot, so that shot takes the period of the latest equal shot.
    last_period_s = dict(zip(keys, periods_s, strict=False)).get(keys[-1], 0.0)
    timings = list(zip(keys, [*periods_s, last_period_s], strict=True))
    last_indices = {timing: index for index, timing in enumerate(timings)}
    return np.unique([last_indices[timing] for timing in timings], return_inverse=True)[1]


def has_single_echoes(scan: PulseqScan, shot_pulses: IndexArray) -> bool:
    """Test for shots of one echo that `Sequence.spin_echo` cannot represent.

    Args:
        scan: The scan.
        shot_pulses: The result of `spin_echo.find_shot_pulses`.

    Returns:
        True if each shot has one echo, and the timings differ or a preparation is slice-selective.

    Raises:
        ValueError: If `TrainPulse` does not support the excitations of such shots.
    """
    if shot_pulses.shape[1] != 2:
        return False
    excitation = TrainPulse(scan, shot_pulses[:, 0])
    preparation_indices = np.concatenate(spin_echo.list_preparation_pulses(scan, shot_pulses))
    has_selective_preparation = excitation.is_selective and excitation.is_matching[preparation_indices].any()
    return bool(has_selective_preparation or compute_timing_indices(scan, shot_pulses).any())


def read_single_echoes(scan: PulseqScan, shot_pulses: IndexArray, options: PreparationOptions) -> Sequence:
    """Convert a scan of single spin echoes to a `Sequence`.

    Args:
        scan: A scan of one slice. Its `center_s` is adjusted.
        shot_pulses: The indices of each shot's excitation and refocusing pulse, (shots, 2).
        options: The caller's overrides of its preparations.

    Returns:
        The shots in the file's order, with the last readout of each timing sampled.

    Raises:
        ValueError: If the scan has a feature that a `Sequence` cannot represent.
    """
    excitation_indices, refocusing_indices = shot_pulses.T
    excitation = TrainPulse(scan, excitation_indices)
    scan.check_pulses(
        ~excitation.is_matching[refocusing_indices],
        refocusing_indices,
        "single echoes with stepped times, whose refocusing pulse differs from the excitation in shape or "
        "slice,",
        "Use one shape and thickness, or write a file for each time.",
    )
    echoes = find_echoes(scan, spin_echo.compute_origin_moments(scan, shot_pulses))
    voxel = Voxel(excitation, echoes)
    matching_indices = np.flatnonzero(excitation.is_matching)
    pulse = excitation.build_pulse(matching_indices, excitation.center_fraction, not voxel.is_slab)
    half_pulse_ms = max(pulse.duration_ms / 2, _MIN_HALF_PULSE_MS)
    echo_times_s = 2 * (scan.compute_times(refocusing_indices) - scan.compute_times(excitation_indices))
    is_read = np.isin(refocusing_indices, scan.readout_pulse_indices)
    spin_echo.check_readout_times(scan, echoes, echo_times_s[is_read])
    crusher_moment = spin_echo.measure_crusher(scan, shot_pulses, echoes, voxel, excitation)

    timing_indices = compute_timing_indices(scan, shot_pulses)
    last_shots_by_timing = dict(zip(timing_indices[is_read], np.flatnonzero(is_read).tolist(), strict=True))
    builder = PreparationBuilder(scan, excitation, voxel, options)
    starts = [
        _read_shot_start(scan, shot, builder, crusher_moment, half_pulse_ms)
        for shot in _list_shots(scan, shot_pulses)
    ]
    builder.check_crushers(crusher_moment)
    rows, preparations = _build_train(
        scan, shot_pulses, starts, echo_times_s, set(last_shots_by_timing.values()), half_pulse_ms
    )
    flip_deg, tr_ms, te_ms, sampled = zip(*rows, strict=True)
    return Sequence(
        flip_deg,
        tr_ms,
        te_ms,
        pulse=pulse,
        sampled=sampled,
        preparations=preparations,
        uniform_slab_mm=builder.uniform_slab_mm,
    )


def _build_train(
    scan: PulseqScan,
    shot_pulses: IndexArray,
    starts: list[_ShotStart],
    echo_times_s: FloatArray,
    sampled_shot_indices: set[int],
    half_pulse_ms: float,
) -> tuple[list[PulseArguments], dict[int, list[Preparation]]]:
    """Return a row for each pulse of the train, and the preparations by the row that they precede."""
    next_starts_s = [start.time_s for start in starts[1:]] + [np.inf]
    rows: list[PulseArguments] = []
    preparations = {}
    for shot_index, (pulse_indices, start) in enumerate(zip(shot_pulses, starts, strict=True)):
        if sampled_shot_indices.isdisjoint(range(shot_index, shot_index + STEADY_STATE_SHOT_COUNT)):
            continue  # no sampled echo depends on this shot
        preparations[len(rows)] = start.preparations
        if start.inversion is not None:
            rows.append(start.inversion)
            preparations[len(rows)] = [build_spoiler(half_pulse_ms)]
        te_ms = round(1000 * float(echo_times_s[shot_index]), 6)
        recovery_ms = 1000 * float(next_starts_s[shot_index] - scan.compute_times(pulse_indices[0])) - te_ms
        scan.check_pulses(
            recovery_ms < _MIN_RECOVERY_MS,
            pulse_indices,
            f"spin-echo shots less than {_MIN_RECOVERY_MS} ms apart",
        )
        recovery_ms = round(recovery_ms, 6) if np.isfinite(recovery_ms) else half_pulse_ms
        excitation_deg, refocusing_deg = compute_flip_magnitudes(scan, pulse_indices)
        is_sampled = shot_index in sampled_shot_indices
        rows += build_echo_pulses(
            excitation_deg, refocusing_deg, te_ms, recovery_ms, half_pulse_ms, is_sampled
        )
    return rows, preparations


def _read_shot_start(
    scan: PulseqScan,
    shot: _ShotPulses,
    builder: PreparationBuilder,
    crusher_moment: FloatArray,
    half_pulse_ms: float,
) -> _ShotStart:
    """Read the pulses before the excitation of `shot`. A selective inversion becomes a pulse of the train."""
    spoiler = build_spoiler(half_pulse_ms)
    spoiler_ms = spoiler.duration_ms + spoiler.delay_ms
    first_pulse_s = float(scan.compute_times(shot.first_index))
    start_s = first_pulse_s - spoiler_ms / 1000
    if not shot.preparation_indices.size:
        return _ShotStart(start_s, [spoiler])
    is_selective = builder.excitation.is_selective and builder.excitation.is_matching[shot.first_index]
    if shot.preparation_indices.size > 1 or not is_selective:
        return _ShotStart(*builder.build_preparations(shot.preparation_indices, shot.excitation_index))

    if not builder.options.assume_ideal_crushers:
        _check_inversion_crusher(scan, shot, builder.voxel, crusher_moment)
    ti_ms = 1000 * (float(scan.compute_times(shot.excitation_index)) - first_pulse_s)
    flip_deg = float(compute_flip_magnitudes(scan, shot.preparation_indices)[0])
    inversion = PulseArguments(flip_deg, round(ti_ms - spoiler_ms, 6), half_pulse_ms, False)
    return _ShotStart(start_s, [spoiler], inversion)


def _check_inversion_crusher(
    scan: PulseqScan, shot: _ShotPulses, voxel: Voxel, crusher_moment: FloatArray
) -> None:
    """Raise `ValueError` if the transverse magnetisation at the edges of an inverted slice gives an echo."""
    moment = scan.compute_moments(shot.excitation_index) - scan.compute_moments(shot.first_index)
    # Zero, one or two crushers of the echo could rephase it.
    residual_moments = moment - np.outer(np.arange(-2, 3), crusher_moment)
    scan.check_pulses(
        not voxel.is_spoiled_by(residual_moments).all(),
        shot.preparation_indices,
        "a selective inversion whose crusher is missing, or is undone by the echo's,",
        format_crusher_remedy("Crush it along another axis."),
    )
