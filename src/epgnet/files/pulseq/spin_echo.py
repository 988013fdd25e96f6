"""Read a spin-echo (CPMG) train, in which the readouts follow refocusing pulses.

`shot_pulses` holds pulse indices, (shots, 1 + echoes): each shot's excitation, then its refocusing pulses.
"""

import numpy as np

from epgnet._utils.types import FloatArray, IndexArray
from epgnet.files.pulseq.echoes import MIN_READOUT_RADIUS, Echoes, compute_receiver_phases, find_echoes
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import (
    PHASE_TOLERANCE_DEG,
    TrainPulse,
    compute_flip_magnitudes,
    compute_rf_phases,
    count_half_cycles,
)
from epgnet.files.pulseq.preparations import PreparationBuilder, PreparationOptions
from epgnet.files.pulseq.spoiling import (
    MIN_SPOILING_CYCLES,
    MOMENT_TOLERANCE_CYCLES,
    Voxel,
    compute_cycles_per_mm,
)
from epgnet.preparation import Preparation
from epgnet.sequence import Sequence

#: Rounding to the rasters makes the two halves of an echo spacing differ by up to this much.
_MAX_SPACING_ERROR_S = 25e-6
#: The centre of k-space may be this far from the spin echo. The simulator samples at the spin echo.
_MAX_ECHO_OFFSET_S = 2e-4
#: Shots must be this far apart, because the simulation keeps no transverse magnetisation between them.
_MIN_RECOVERY_S = 0.3
#: Shots are equal if their flips and periods differ by no more than these rounding errors.
_MAX_FLIP_DIFFERENCE_DEG = 0.01
_MAX_PERIOD_DIFFERENCE_S = 1e-6
#: An unlabelled excitation must exceed 0, and its refocusing pulse must exceed it, by more than this angle.
#: That excludes a gradient-echo train with a constant flip or a leading zero pulse.
_MIN_FLIP_INCREASE_DEG = 1
#: The refocused slice may differ from the excited one in position and direction by this many thicknesses.
_MAX_SLICE_MISMATCH = 0.02


def find_shot_pulses(scan: PulseqScan) -> IndexArray | None:
    """Detect a spin-echo scan, and divide it into shots.

    Args:
        scan: The scan.

    Returns:
        Pulse indices, (shots, 1 + echoes), with the excitation first. None if it is not a spin-echo scan.

    Raises:
        ValueError: If a shot lacks an excitation, or the shots differ in length.
    """
    readout_pulse_indices = scan.readout_pulse_indices
    first_index = readout_pulse_indices[0]
    if first_index == 0 or (scan.use[first_index] != "r" and not _is_first_readout_refocused(scan)):
        return None
    # Comparing event ids also finds the refocusing pulses of dummy shots, which are not read out.
    is_imaging_event = np.isin(scan.rf["id"], scan.rf["id"][readout_pulse_indices])
    is_refocusing = is_imaging_event | (scan.use == "r")
    excitation_indices = np.flatnonzero(~is_refocusing[:-1] & is_refocusing[1:])
    last_indices = np.flatnonzero(is_refocusing & ~np.append(is_refocusing[1:], False))
    if is_refocusing[0]:
        last_indices = last_indices[1:]  # the first run has no excitation
    # A run of refocusing pulses without an imaging event belongs to a preparation.
    imaging_counts = np.cumsum(is_imaging_event)
    is_shot = imaging_counts[last_indices] > imaging_counts[excitation_indices]
    echo_counts = (last_indices - excitation_indices)[is_shot]
    excitation_indices = excitation_indices[is_shot]
    scan.check_pulses(
        not excitation_indices.size or excitation_indices[0] > first_index,
        readout_pulse_indices,
        "refocusing pulses with no excitation",
    )
    scan.check_pulses(
        echo_counts != echo_counts[0], excitation_indices, "spin-echo trains of more than one length"
    )
    return excitation_indices[:, None] + np.arange(echo_counts[0] + 1)


def _is_first_readout_refocused(scan: PulseqScan) -> bool:
    """Return whether the first readout samples the spin echo of the two pulses before it, whatever `use`."""
    pulse_indices = scan.readout_pulse_indices[0] - np.array([1, 0])
    excitation_s, refocusing_s = scan.compute_times(pulse_indices)
    echo_s = 2 * refocusing_s - excitation_s - scan.block_start_s[scan.adc_block_indices[0]]
    is_during_readout = 0 <= echo_s - scan.adc["delay"][0] <= scan.adc_duration_s[0]

    excitation_moment, refocusing_moment = scan.compute_moments(pulse_indices)
    echo_moment = scan.gradients.compute_total_moments(scan.adc_block_indices[:1], np.array([echo_s]))[0]
    free_decay_k = echo_moment - refocusing_moment
    spin_echo_k = free_decay_k - (refocusing_moment - excitation_moment)
    is_rephased = np.linalg.norm(spin_echo_k) < np.linalg.norm(free_decay_k)

    excitation_deg, refocusing_deg = np.abs(scan.complex_flip_deg[pulse_indices])
    has_increasing_flips = (
        excitation_deg > _MIN_FLIP_INCREASE_DEG and refocusing_deg > excitation_deg + _MIN_FLIP_INCREASE_DEG
    )
    return bool(is_during_readout and is_rephased and has_increasing_flips)


def _find_readout_shots(scan: PulseqScan, shot_pulses: IndexArray) -> IndexArray:
    """Return the index of each readout's shot."""
    return np.searchsorted(shot_pulses[:, 0], scan.readout_pulse_indices) - 1


def compute_origin_moments(scan: PulseqScan, shot_pulses: IndexArray) -> FloatArray:
    """Return the total gradient moment at the centre of k-space: that at the pulse, plus one crusher.

    Args:
        scan: The scan.
        shot_pulses: The result of `find_shot_pulses`.

    Returns:
        Cycles per metre, (readouts, 3).
    """
    crusher_moments = scan.compute_moments(shot_pulses[:, 1]) - scan.compute_moments(shot_pulses[:, 0])
    pulse_moments = scan.compute_moments(scan.readout_pulse_indices)
    return pulse_moments + crusher_moments[_find_readout_shots(scan, shot_pulses)]


def read_spin_echo(scan: PulseqScan, shot_pulses: IndexArray, options: PreparationOptions) -> Sequence:
    """Convert a scan whose shots repeat one spin-echo train to a `Sequence`.

    Args:
        scan: A scan of one slice. Its `center_s` is adjusted.
        shot_pulses: The result of `find_shot_pulses`.
        options: The caller's overrides of its preparations.

    Returns:
        The train. With several shots, it is in their steady state.

    Raises:
        ValueError: If the scan has a feature that a `Sequence` cannot represent.
    """
    excitation_indices = shot_pulses[:, 0]
    refocusing_indices = shot_pulses[:, 1:]
    scan.check_pulses(
        ~scan.is_nonzero[excitation_indices] | ~scan.is_nonzero[refocusing_indices].any(axis=1),
        excitation_indices,
        "a spin-echo train with no RF",
    )
    excitation = TrainPulse(scan, excitation_indices)
    refocusing = TrainPulse(scan, refocusing_indices.ravel(), "refocusing")
    echoes = find_echoes(scan, compute_origin_moments(scan, shot_pulses))
    voxel = Voxel(excitation, echoes)
    has_slice_profile = not voxel.is_slab
    excitation_pulse = excitation.build_pulse(
        excitation_indices, excitation.center_fraction, has_slice_profile
    )
    refocusing_pulse = refocusing.build_pulse(
        refocusing_indices.ravel(), refocusing.center_fraction, has_slice_profile
    )

    flips_deg = _compute_signed_flips(scan, shot_pulses, echoes)
    is_read = np.isin(refocusing_indices, scan.readout_pulse_indices)
    is_sampled = is_read.any(axis=0)
    has_other_flips = (np.abs(flips_deg - flips_deg[0]) > _MAX_FLIP_DIFFERENCE_DEG).any(axis=1)
    has_other_readouts = (is_read != is_sampled).any(axis=1) & is_read.any(axis=1)  # a dummy shot has none
    scan.check_pulses(
        has_other_flips | has_other_readouts,
        excitation_indices,
        "spin-echo trains that differ from shot to shot",
    )

    spacing_s = _measure_echo_spacing(scan, shot_pulses)
    check_readout_times(scan, echoes, spacing_s)
    crusher_moment = measure_crusher(scan, shot_pulses, echoes, voxel, refocusing)
    builder = PreparationBuilder(scan, excitation, voxel, options)
    preparations, shot_tr_ms = _read_repetition(scan, shot_pulses, spacing_s, builder)
    builder.check_crushers(crusher_moment)
    return Sequence.spin_echo(
        flips_deg[0, 1:],
        round(1000 * spacing_s, 6),
        flips_deg[0, 0],
        excitation_pulse,
        refocusing_pulse,
        _measure_refocusing_width(scan, excitation, refocusing) if has_slice_profile else 1,
        sampled=is_sampled,
        preparations={0: preparations},
        spoiler_cycles_per_mm=compute_cycles_per_mm(crusher_moment),
        shot_tr_ms=shot_tr_ms,
        uniform_slab_mm=builder.uniform_slab_mm,
    )


def _compute_signed_flips(scan: PulseqScan, shot_pulses: IndexArray, echoes: Echoes) -> FloatArray:
    """Return the flips in degrees, negative for a pulse in antiphase to its shot's first refocusing pulse.

    Raises:
        ValueError: If a refocusing pulse violates the CPMG condition, or the receiver's phase changes.
    """
    phases_deg = compute_rf_phases(scan, shot_pulses)
    refocusing_indices = shot_pulses[:, 1:].ravel()
    cpmg_offsets_deg = (phases_deg[:, 1:] - phases_deg[:, :1] - 90).ravel()
    half_cycle_counts = count_half_cycles(
        scan,
        cpmg_offsets_deg * scan.is_nonzero[refocusing_indices],
        refocusing_indices,
        "a refocusing pulse whose phase is not 90 degrees from the excitation's (the CPMG condition)",
    ).reshape(len(shot_pulses), -1)

    excitation_phases_deg = phases_deg[_find_readout_shots(scan, shot_pulses), 0]
    receiver_offsets_deg = compute_receiver_phases(scan, echoes) - excitation_phases_deg
    receiver_changes_deg = (receiver_offsets_deg - receiver_offsets_deg[0] + 180) % 360 - 180
    scan.check_pulses(
        np.abs(receiver_changes_deg) > PHASE_TOLERANCE_DEG,
        scan.readout_pulse_indices,
        "a receiver whose phase changes from echo to echo",
    )
    flips_deg = compute_flip_magnitudes(scan, shot_pulses)
    flips_deg[:, 1:] *= np.where((half_cycle_counts - half_cycle_counts[:, :1]) % 2, -1, 1)
    return flips_deg


def _measure_echo_spacing(scan: PulseqScan, shot_pulses: IndexArray) -> float:
    """Return the echo spacing in seconds, or raise `ValueError` if it varies."""
    intervals_s = np.diff(scan.compute_times(shot_pulses), axis=1)
    spacing_s = intervals_s[0, 1] if intervals_s.shape[1] > 1 else 2 * intervals_s[0, 0]
    intervals_s[:, 0] += spacing_s / 2  # the first refocusing pulse is half a spacing after the excitation
    scan.check_pulses(
        np.abs(intervals_s - spacing_s).ravel() > _MAX_SPACING_ERROR_S,
        shot_pulses[:, 1:].ravel(),
        "unevenly spaced spin echoes",
    )
    return float(spacing_s)


def check_readout_times(scan: PulseqScan, echoes: Echoes, spacing_s: FloatArray | float) -> None:
    """Check that each readout is centred half of `spacing_s` after its refocusing pulse.

    Args:
        scan: The scan.
        echoes: Its echoes.
        spacing_s: The echo spacing: one value, or one for each readout.

    Raises:
        ValueError: If a readout is not centred on its spin echo.
    """
    pulse_times_s = scan.compute_times(scan.readout_pulse_indices)
    spin_echo_s = pulse_times_s + spacing_s / 2 - scan.block_start_s[scan.adc_block_indices]
    if echoes.readout_radius > MIN_READOUT_RADIUS:
        is_off_center = np.abs(spin_echo_s - echoes.time_s) > _MAX_ECHO_OFFSET_S
    else:  # without a readout gradient, the echo only has to occur during the ADC event
        half_duration_s = scan.adc_duration_s / 2
        offsets_s = np.abs(spin_echo_s - scan.adc["delay"] - half_duration_s)
        is_off_center = offsets_s > _MAX_ECHO_OFFSET_S + half_duration_s
    scan.check_pulses(
        is_off_center, scan.readout_pulse_indices, "a readout that is not centred on its spin echo"
    )


def measure_crusher(
    scan: PulseqScan, shot_pulses: IndexArray, echoes: Echoes, voxel: Voxel, refocusing: TrainPulse
) -> FloatArray:
    """Measure the gradient moment on each side of a refocusing pulse.

    Args:
        scan: The scan.
        shot_pulses: The result of `find_shot_pulses`.
        echoes: The echoes of the scan.
        voxel: Its voxel.
        refocusing: Its refocusing pulse.

    Returns:
        The moment in the first shot, in cycles per metre, (3,).

    Raises:
        ValueError: If the crushers change within a shot, are too weak, or leave the slice dephased.
    """
    gap_moments = np.diff(scan.compute_moments(shot_pulses), axis=1)
    crusher_moments = gap_moments[:, 0]
    error_cycles = voxel.compute_cycles(gap_moments[:, 1:] - 2 * crusher_moments[:, None])
    scan.check_pulses(
        error_cycles.ravel() > MOMENT_TOLERANCE_CYCLES,
        shot_pulses[:, 1:-1].ravel(),
        "crushers that change from echo to echo",
    )
    if not voxel.is_slab:
        scan.check_pulses(
            voxel.compute_through_plane_cycles(echoes.k) > 2 * MOMENT_TOLERANCE_CYCLES,
            scan.readout_pulse_indices,
            "a slice that is not rephased at its echo",
        )
    min_through_plane_cycles = max(MIN_SPOILING_CYCLES, refocusing.slice_moment @ voxel.thickness_vector_m)
    is_weak_through_plane = voxel.compute_through_plane_cycles(crusher_moments) < min_through_plane_cycles
    is_weak_in_plane = voxel.compute_in_plane_cycles(crusher_moments) < MIN_SPOILING_CYCLES
    scan.check_pulses(
        is_weak_through_plane & is_weak_in_plane,
        shot_pulses[:, 1],
        "a refocusing pulse whose crushers are too weak",
        "Make them stronger.",
    )
    return crusher_moments[0]


def _measure_refocusing_width(scan: PulseqScan, excitation: TrainPulse, refocusing: TrainPulse) -> float:
    """Return the thickness of the refocused slice divided by that of the excited one."""
    if not refocusing.is_selective:
        return 1
    thickness_m = np.linalg.norm(excitation.slice_vector_m)
    # For a non-selective excitation, the NaN fails the comparison below.
    width = np.linalg.norm(refocusing.slice_vector_m) / (thickness_m or np.nan)
    direction_error_m = refocusing.slice_vector_m - width * excitation.slice_vector_m
    position_error_m = refocusing.slice_center_m - excitation.slice_center_m
    scan.check_pulses(
        not np.linalg.norm([direction_error_m, position_error_m]) < _MAX_SLICE_MISMATCH * thickness_m,
        refocusing.pulse_indices,
        "a refocusing pulse that selects another slice than the excitation",
    )
    return round(float(width), 4)


def list_preparation_pulses(scan: PulseqScan, shot_pulses: IndexArray) -> list[IndexArray]:
    """List the preparation pulses of each shot.

    Args:
        scan: The scan.
        shot_pulses: The result of `find_shot_pulses`.

    Returns:
        For each shot, the indices of the non-zero pulses between the previous shot and its excitation.
    """
    starts = np.append(0, shot_pulses[:-1, -1] + 1)
    ranges = [np.arange(start, stop) for start, stop in zip(starts, shot_pulses[:, 0], strict=True)]
    return [indices[scan.is_nonzero[indices]] for indices in ranges]


def _read_repetition(
    scan: PulseqScan, shot_pulses: IndexArray, spacing_s: float, builder: PreparationBuilder
) -> tuple[list[Preparation], float | None]:
    """Return the preparations that the shots repeat, and the shots' period in ms, or None for one shot."""
    excitation_indices = shot_pulses[:, 0]
    shot_starts_s = scan.compute_times(excitation_indices)
    shot_preparations: list[list[Preparation]] = [[] for _ in shot_pulses]
    for shot_index, pulse_indices in enumerate(list_preparation_pulses(scan, shot_pulses)):
        if pulse_indices.size:
            shot_starts_s[shot_index], shot_preparations[shot_index] = builder.build_preparations(
                pulse_indices, excitation_indices[shot_index]
            )
    if len(shot_pulses) == 1:
        return shot_preparations[0], None

    recoveries_s = shot_starts_s[1:] - scan.compute_times(shot_pulses[:-1, -1]) - spacing_s / 2
    scan.check_pulses(
        recoveries_s < _MIN_RECOVERY_S,
        excitation_indices[1:],
        f"spin-echo trains less than {1000 * _MIN_RECOVERY_S:g} ms apart",
    )
    periods_s = np.diff(scan.compute_times(excitation_indices))
    is_different = np.array([preparations != shot_preparations[-1] for preparations in shot_preparations[1:]])
    is_different |= np.abs(periods_s - periods_s[-1]) > _MAX_PERIOD_DIFFERENCE_S
    scan.check_pulses(
        is_different,
        excitation_indices[1:],
        "spin-echo trains whose preparation or TR differs from shot to shot",
    )
    return shot_preparations[-1], round(1000 * float(periods_s[-1]), 3)
