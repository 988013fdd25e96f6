"""Read a spoiled or balanced train, in which each readout follows its own excitation."""

import numpy as np

from epgnet._utils.types import BoolArray, FloatArray, IndexArray
from epgnet.files.pulseq.echoes import Echoes, compute_receiver_phases, find_echoes
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import (
    TrainPulse,
    compute_flip_magnitudes,
    compute_rf_phases,
    count_half_cycles,
)
from epgnet.files.pulseq.preparations import COHERENCE_TIME_S, PreparationBuilder, PreparationOptions
from epgnet.files.pulseq.spoiling import MOMENT_TOLERANCE_CYCLES, Spoiler, Voxel
from epgnet.preparation import Preparation
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence

#: After a pause this long, a crusher of any strength is taken to destroy the transverse magnetisation.
_MIN_PAUSE_S = 0.1
#: Crushers count as pauses only if they occur in less than this fraction of the TRs.
_MAX_PAUSE_FRACTION = 0.5
#: The duration of the preparation without RF that represents a crusher in a pause.
_PAUSE_PREPARATION_MS = 1
#: Equal crushers at most this many pulses apart refocus the train's transverse magnetisation.
_MAX_REFOCUSING_PULSE_COUNT = 12
#: A pulse of undefined use that is not read out is a dummy candidate below this flip, and otherwise is
#: more probably an inversion.
_MAX_DUMMY_FLIP_DEG = 150
#: The limits on the phase across the slice at an echo: absolute, and relative to the median of all echoes.
#: A residual within them is absorbed by moving the pulse's centre.
_MAX_RESIDUAL_CYCLES = 0.5
_MAX_RESIDUAL_VARIATION_CYCLES = 0.05
#: A smaller median residual is rounding error, so the declared centre is kept.
_NEGLIGIBLE_RESIDUAL_CYCLES = 0.005
#: Phases are rounded, because the file stores six digits of radians and so cannot state exactly 180 degrees.
_PHASE_DECIMALS = 2


def read_gradient_echo(scan: PulseqScan, options: PreparationOptions) -> tuple[Sequence, IndexArray]:
    """Convert a gradient-echo scan to a `Sequence`.

    Args:
        scan: A scan of one slice. Its `center_s` is adjusted.
        options: The caller's overrides of its preparations.

    Returns:
        The sequence, and the index in `scan` of each pulse of its train.

    Raises:
        ValueError: If the scan has a feature that a `Sequence` cannot represent.
    """
    excitation = TrainPulse(scan, scan.readout_pulse_indices)
    echoes = find_echoes(scan, scan.compute_moments(scan.readout_pulse_indices))
    voxel = Voxel(excitation, echoes)
    train_indices, preparation_indices, spoiler = _classify_pulses(scan, excitation, voxel)
    spoiler.check_echo_orders(scan, echoes)
    center_fraction = _select_pulse_center(scan, excitation, voxel, echoes)
    has_slice_profile = excitation.is_selective and not voxel.is_slab
    pulse = excitation.build_pulse(train_indices, center_fraction, has_slice_profile)
    spoiling = spoiler.compute_arguments(scan, excitation)

    builder = PreparationBuilder(scan, excitation, voxel, options)
    preparations, tr_ends_s = _read_preparations(
        scan, train_indices, preparation_indices, pulse, spoiler, builder
    )
    is_sampled = np.isin(train_indices, scan.readout_pulse_indices)
    tr_ms = np.round(1000 * (tr_ends_s - scan.compute_times(train_indices)), 6)
    te_ms = np.zeros(train_indices.size)
    te_ms[is_sampled] = np.round(1000 * _compute_echo_times(scan, echoes), 6)
    te_ms[~is_sampled] = np.minimum(np.median(te_ms[is_sampled]), tr_ms[~is_sampled] - pulse.duration_ms / 2)

    flip_deg, phase_deg = _compute_flips_and_phases(scan, train_indices, is_sampled, echoes)
    if spoiling.spoiler_cycles_per_slice:
        # The spoiler also adds a uniform phase to a slice that is off centre.
        cycles_per_tr = np.round(spoiler.moment @ excitation.slice_center_m, 4)
        phase_deg -= 360 * np.arange(train_indices.size) * cycles_per_tr
    sequence = Sequence(
        flip_deg,
        tr_ms,
        te_ms,
        phase_deg=np.round(phase_deg, _PHASE_DECIMALS) % 360,
        pulse=pulse,
        sampled=is_sampled,
        preparations=preparations,
        spoiling=spoiling.spoiling,
        spoiler_cycles_per_slice=spoiling.spoiler_cycles_per_slice,
        spoiler_cycles_per_mm=spoiling.spoiler_cycles_per_mm,
        uniform_slab_mm=builder.uniform_slab_mm,
    )
    return sequence, train_indices


def _classify_pulses(
    scan: PulseqScan, excitation: TrainPulse, voxel: Voxel
) -> tuple[IndexArray, IndexArray, Spoiler]:
    """Return the indices of the train's pulses, those of the preparations' pulses, and the train's spoiler.

    The `use` column cannot decide this: versions before 1.5 lack it, and preparations contain "excitations".
    A pulse that is not read out belongs to the train if it has the train's shape and spoiler.
    """
    is_read = np.isin(np.arange(scan.pulse_count), scan.readout_pulse_indices)
    is_small_flip = np.abs(scan.complex_flip_deg) < _MAX_DUMMY_FLIP_DEG
    is_excitation = (scan.use == "e") | ((scan.use == "u") & is_small_flip)
    is_candidate = is_read | (excitation.is_matching & is_excitation)

    # Zero pulses that cannot belong to the train have no effect, and are dropped.
    pulse_indices = np.flatnonzero(scan.is_nonzero | is_candidate)
    is_read = is_read[pulse_indices]
    is_candidate = is_candidate[pulse_indices]
    gap_moments = np.diff(scan.compute_moments(pulse_indices), axis=0)
    is_train_gap = is_read[1:] & is_read[:-1]
    if not is_train_gap.any():
        is_train_gap = is_read[1:] & is_candidate[:-1]
    spoiler = Spoiler(voxel, gap_moments[is_train_gap])

    if excitation.is_selective:
        is_dummy = excitation.is_matching[pulse_indices] & (is_candidate | scan.is_nonzero[pulse_indices])
    elif spoiler.is_balanced:
        # No crusher may separate a dummy pulse from a readout.
        segment_indices = np.append(0, np.cumsum(voxel.is_spoiled_by(gap_moments)))
        is_dummy = is_candidate & np.isin(segment_indices, segment_indices[is_read])
    else:
        is_before_spoiler = np.append(~spoiler.is_different_from(gap_moments), True)
        is_after_spoiling = np.append(True, voxel.is_spoiled_by(gap_moments))
        is_dummy = is_candidate & is_before_spoiler & is_after_spoiling & spoiler.is_measured
    is_train = is_read | is_dummy
    is_preparation = ~is_train & scan.is_nonzero[pulse_indices]
    return pulse_indices[is_train], pulse_indices[is_preparation], spoiler


def _compute_echo_times(scan: PulseqScan, echoes: Echoes) -> FloatArray:
    """Return the time from the centre of each readout's pulse to its echo, in seconds."""
    echo_times_s = scan.block_start_s[scan.adc_block_indices] + echoes.time_s
    return echo_times_s - scan.compute_times(scan.readout_pulse_indices)


def _select_pulse_center(scan: PulseqScan, excitation: TrainPulse, voxel: Voxel, echoes: Echoes) -> float:
    """Return the fraction of the pulse's duration that becomes the midpoint of the `Pulse`.

    The simulator rephases a slice from that midpoint, so it must be the point from which the file rephases.
    """
    declared_center = excitation.center_fraction
    if voxel.is_slab or not excitation.is_selective:
        # The padding must end before the echo. Without a slice profile, the midpoint is equally valid.
        has_time_for_padding = (
            _compute_echo_times(scan, echoes).min() >= declared_center * excitation.duration_s
        )
        return declared_center if has_time_for_padding else 0.5

    is_nonzero = scan.is_nonzero[scan.readout_pulse_indices]
    pulse_indices = scan.readout_pulse_indices[is_nonzero]
    center_offsets_s = scan.center_s[pulse_indices] - scan.start_s[pulse_indices]
    echo_cycles = echoes.k[is_nonzero] @ excitation.slice_vector_m
    residual_cycles = excitation.gradient_signs[pulse_indices] * echo_cycles
    centers = center_offsets_s / scan.duration_s[pulse_indices] + residual_cycles / excitation.time_bandwidth
    median_center = float(np.median(centers))
    variation_cycles = np.abs(centers - median_center) * excitation.time_bandwidth
    scan.check_pulses(
        (variation_cycles > _MAX_RESIDUAL_VARIATION_CYCLES)
        | (np.abs(residual_cycles) > _MAX_RESIDUAL_CYCLES),
        pulse_indices,
        "a slice that is not rephased from the centre of its pulse",
    )
    shift_cycles = abs(median_center - declared_center) * excitation.time_bandwidth
    return declared_center if shift_cycles < _NEGLIGIBLE_RESIDUAL_CYCLES else median_center


def _read_preparations(
    scan: PulseqScan,
    train_indices: IndexArray,
    preparation_indices: IndexArray,
    pulse: Pulse,
    spoiler: Spoiler,
    builder: PreparationBuilder,
) -> tuple[dict[int, list[Preparation]], FloatArray]:
    """Return the preparations by the position in the train that they precede, and the end of each TR in s."""
    # The last TR ends where its pulse would recur if its block followed the end of the file.
    last_end_s = scan.block_start_s[-1] + max(scan.center_s[train_indices[-1]], pulse.duration_ms / 2000)
    tr_ends_s = np.append(scan.compute_times(train_indices[1:]), last_end_s)
    positions, group_starts = np.unique(
        np.searchsorted(train_indices, preparation_indices), return_index=True
    )
    inner_positions = positions[(positions > 0) & (positions < train_indices.size)]
    _check_preparation_spacing(scan, spoiler.voxel, train_indices, inner_positions)

    preparations = {}
    pulse_groups = np.split(preparation_indices, group_starts)[1:]
    for position, pulse_indices in zip(positions.tolist(), pulse_groups, strict=True):
        if position == train_indices.size:
            continue  # pulses after the train affect no readout
        previous_index = train_indices[position - 1] if position else None
        start_s, preparations[position] = builder.build_preparations(
            pulse_indices, train_indices[position], previous_index
        )
        if previous_index is not None:
            tr_ends_s[position - 1] = start_s
            _check_leading_crusher(scan, spoiler, previous_index, pulse_indices[0], preparations[position][0])
    builder.check_crushers(spoiler.moment)

    for position in _find_crushed_pauses(scan, spoiler, train_indices, list(preparations)):
        # This preparation has no RF, and only spoils.
        preparations[position] = [Preparation([0], _PAUSE_PREPARATION_MS, pulse.duration_ms)]
        tr_ends_s[position - 1] -= (_PAUSE_PREPARATION_MS + pulse.duration_ms) / 1000
    return preparations, tr_ends_s


def _check_preparation_spacing(
    scan: PulseqScan, voxel: Voxel, train_indices: IndexArray, positions: IndexArray
) -> None:
    """Raise `ValueError` if the preparations at `positions` repeat one crusher every few TRs.

    Such a crusher acts as a stronger spoiler, and does not destroy the train's echoes.
    """
    previous_indices = train_indices[positions - 1]
    next_indices = train_indices[positions]
    is_short = scan.compute_times(next_indices) - scan.compute_times(previous_indices) < COHERENCE_TIME_S
    crusher_moments = scan.compute_moments(next_indices) - scan.compute_moments(previous_indices)
    has_same_crusher = voxel.compute_cycles(np.diff(crusher_moments, axis=0)) < MOMENT_TOLERANCE_CYCLES
    is_frequent = np.diff(positions) <= _MAX_REFOCUSING_PULSE_COUNT
    scan.check_pulses(
        is_short[1:] & is_short[:-1] & has_same_crusher & is_frequent,
        previous_indices + 1,
        "a preparation that recurs every few TRs, before the train's echoes have decayed,",
        f"Leave over {_MAX_REFOCUSING_PULSE_COUNT} pulses or {1000 * COHERENCE_TIME_S:g} ms between them, "
        "or vary their crushers.",
    )


def _check_leading_crusher(
    scan: PulseqScan, spoiler: Spoiler, previous_index: int, first_index: int, preparation: Preparation
) -> None:
    """Raise `ValueError` if a balanced train's coherent magnetisation reaches the pulse `first_index`."""
    moment = scan.compute_moments(first_index, scan.start_s) - scan.compute_moments(previous_index)
    is_coherent = spoiler.is_balanced and not spoiler.voxel.is_spoiled_by(moment)
    is_immediate = scan.compute_times(first_index) - scan.compute_times(previous_index) < _MIN_PAUSE_S
    scan.check_pulses(
        is_coherent and is_immediate and preparation.kind == "waveform",
        first_index,
        "a preparation directly after a balanced train, with no crusher before it,",
        "Add a crusher.",
    )


def _find_crushed_pauses(
    scan: PulseqScan, spoiler: Spoiler, train_indices: IndexArray, prepared_positions: list[int]
) -> list[int]:
    """Return the positions in the train that follow a pause with a crusher.

    Raises:
        ValueError: If the spoiler changes anywhere else, except before `prepared_positions`.
    """
    tr_moments = np.diff(scan.compute_moments(train_indices), axis=0)
    is_prepared = np.isin(np.arange(1, train_indices.size), prepared_positions)
    is_changed = spoiler.is_different_from(tr_moments) & ~is_prepared
    voxel = spoiler.voxel
    is_crushed = voxel.is_spoiled_by(tr_moments - spoiler.moment) & voxel.is_spoiled_by(tr_moments)
    is_long = np.diff(scan.compute_times(train_indices)) >= _MIN_PAUSE_S
    is_rare = is_changed.sum() < _MAX_PAUSE_FRACTION * is_changed.size
    scan.check_pulses(
        is_changed & ~(is_crushed & is_long & is_rare),
        train_indices,
        "a spoiler that changes from TR to TR, or a readout or encoding that is not rewound,",
        "It spoils the echoes that T2 is measured from. Give every TR the same gradient area.",
    )
    return (np.flatnonzero(is_changed) + 1).tolist()


def _compute_flips_and_phases(
    scan: PulseqScan, train_indices: IndexArray, is_sampled: BoolArray, echoes: Echoes
) -> tuple[FloatArray, FloatArray]:
    """Return the train's flips and phases in degrees. A receiver offset of 180 makes a flip negative."""
    is_nonzero = scan.is_nonzero[train_indices]
    phases_deg = compute_rf_phases(scan, train_indices)
    receiver_offsets_deg = np.zeros(train_indices.size)
    receiver_offsets_deg[is_sampled] = compute_receiver_phases(scan, echoes) - phases_deg[is_sampled]
    receiver_offsets_deg[is_sampled] -= receiver_offsets_deg[is_sampled & is_nonzero][0]
    phases_deg += receiver_offsets_deg * ~is_nonzero  # a zero pulse takes the receiver's phase
    half_cycle_counts = count_half_cycles(
        scan, receiver_offsets_deg * is_nonzero, train_indices, "a receiver that does not follow the RF phase"
    )
    flips_deg = compute_flip_magnitudes(scan, train_indices) * np.where(half_cycle_counts % 2, -1, 1)
    return flips_deg, phases_deg + 180 * half_cycle_counts - phases_deg[0]
