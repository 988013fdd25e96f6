"""Convert the RF pulses between those of the train to `Preparation` objects, and check their crushers."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.rotations import compose_rotations, compute_final_mz
from epgnet._utils.types import BoolArray, FloatArray, IndexArray
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import TrainPulse
from epgnet.files.pulseq.preparation_fields import MZ_TOLERANCE, PreparationFields
from epgnet.files.pulseq.spoiling import MIN_SPOILING_CYCLES, MOMENT_TOLERANCE_CYCLES, Voxel
from epgnet.preparation import Preparation

#: Much of a train's transverse magnetisation survives an interruption that is shorter than this.
COHERENCE_TIME_S = 0.15
#: The tissue for which the decay of unwanted echoes is estimated.
_TYPICAL_T1_S = 1.5
_TYPICAL_T2_S = 0.1
#: Pulses that take Mz from 1 to below this are an inversion.
_MAX_INVERSION_MZ = -0.9
#: Pulses that leave Mz above this, such as fat saturation, also preserve the train's transverse states.
_MIN_TRANSPARENT_MZ = 0.85
#: Pulses that leave at least this Mz create too little transverse magnetisation to need a crusher.
_MIN_UNCRUSHED_MZ = 0.999
#: A crusher is checked for rephasing if more transverse magnetisation than this reaches the next pulse.
_MAX_UNCHECKED_MXY = 0.5
#: The number of TRs after which transverse magnetisation is taken to have decayed.
_MAX_DEPHASING_ORDER = 20
#: The mean over a voxel is taken along one line. These unequal weights on x, y and z keep equal moments on
#: different axes from cancelling along it.
_AXIS_WEIGHTS = (1, 0.83, 1.19)
#: That line extends this many voxels to each side, under a Hann window.
_LINE_HALF_LENGTH = 2
#: It has a base number of points plus a number per cycle of dephasing, up to a limit on time and memory.
_BASE_LINE_POINTS = 64
_LINE_POINTS_PER_CYCLE = 8
_MAX_LINE_POINTS = 50_000


class PreparationOptions(NamedTuple):
    """The caller's overrides of the file's preparations.

    Attributes:
        ideal_inversions: Replace a single inverting pulse by an instantaneous inversion at its centre.
        assume_ideal_crushers: Accept a preparation whose crusher is missing, or is rephased later.
    """

    ideal_inversions: bool = False
    assume_ideal_crushers: bool = False


class _PulseGroup(NamedTuple):
    """Consecutive pulses up to a crusher, which become one `Preparation`.

    Attributes:
        first: The index of the first, among the pulses between two pulses of the train.
        last: The index of the last.
        mz: Mz after the group, from Mz = 1.
        preparation: The group as a preparation, with no delay after it.
    """

    first: int
    last: int
    mz: float
    preparation: Preparation


class PreparationBuilder:
    """Builds the preparations of a scan. Each unique one is validated and built once.

    Args:
        scan: The scan.
        excitation: The pulse that selects the imaged slice.
        voxel: The voxel of the scan.
        options: The caller's overrides.
    """

    def __init__(
        self, scan: PulseqScan, excitation: TrainPulse, voxel: Voxel, options: PreparationOptions
    ) -> None:
        self.excitation = excitation
        self.voxel = voxel
        self.options = options
        self._scan = scan
        self._end_s = scan.start_s + scan.duration_s
        self._fields = PreparationFields(scan, excitation, voxel)
        self._group_cache: dict[bytes, list[_PulseGroup]] = {}
        # The crushers that dephase much transverse magnetisation, and the pulse before each.
        self._crusher_moments: list[FloatArray] = []
        self._crushed_pulse_indices: list[int] = []

    @property
    def uniform_slab_mm(self) -> float | None:
        """The central width of a slab in which all preparations are uniform, or None for the whole slab."""
        return self._fields.uniform_slab_mm

    def build_preparations(
        self, pulse_indices: IndexArray, next_index: int, previous_index: int | None = None
    ) -> tuple[float, list[Preparation]]:
        """Convert the pulses that precede a pulse of the train, and record their crushers.

        Args:
            pulse_indices: The non-zero preparation pulses, in order.
            next_index: The pulse of the train that follows them.
            previous_index: The pulse of the train that precedes them, if its magnetisation may persist.

        Returns:
            The time of the scan in seconds at which the first preparation starts, and the preparations.

        Raises:
            ValueError: If the pulses lack a crusher, are not uniform, or depend on gradients between them.
        """
        scan = self._scan
        starts_s = scan.compute_times(pulse_indices, scan.start_s)
        ends_s = scan.compute_times(pulse_indices, self._end_s)
        end_moments = scan.compute_moments(pulse_indices, self._end_s)
        next_time_s = scan.compute_times(next_index)
        next_moment = scan.compute_moments(next_index)
        # The next pulse's slice gradient is not a crusher, nor is a gradient that cancels it.
        final_moments = np.array([scan.compute_moments(next_index, scan.start_s), next_moment])
        is_crushed = bool(self.voxel.is_spoiled_by(final_moments - end_moments[-1]).all())
        groups = self._get_groups(pulse_indices, starts_s, end_moments, is_crushed)

        for group in groups:
            squared_decay = np.exp(2 * (ends_s[group.last] - next_time_s) / _TYPICAL_T2_S)
            if (1 - group.mz**2) * squared_decay > _MAX_UNCHECKED_MXY**2:
                self._record_crusher(pulse_indices[group.last], next_moment - end_moments[group.last])
        if (
            previous_index is not None
            and all(group.mz > _MIN_TRANSPARENT_MZ for group in groups)
            and next_time_s - scan.compute_times(previous_index) < COHERENCE_TIME_S
        ):
            # The train's own transverse magnetisation survives these pulses.
            self._record_crusher(pulse_indices[-1], next_moment - scan.compute_moments(previous_index))

        group_starts_s = []
        group_ends_s = []
        for group in groups:
            if group.preparation.kind == "waveform":
                group_starts_s.append(starts_s[group.first])
                group_ends_s.append(ends_s[group.last])
            else:  # an ideal inversion is instantaneous, at the centre of its pulse
                center_s = scan.compute_times(pulse_indices[group.first])
                group_starts_s.append(center_s)
                group_ends_s.append(center_s)
        delays_s = np.append(group_starts_s[1:], next_time_s) - group_ends_s
        preparations = [
            group.preparation.replace(delay_ms=max(round(1000 * delay_s, 6), 0))
            for group, delay_s in zip(groups, delays_s.tolist(), strict=True)
        ]
        return float(group_starts_s[0]), preparations

    def check_crushers(self, spoiler_moment: FloatArray) -> None:
        """Check that no later gradient rephases the crusher of a preparation that has been built.

        Args:
            spoiler_moment: The train's spoiler in cycles per metre, (3,).

        Raises:
            ValueError: If a multiple of the spoiler, or the next crusher, rephases a crusher into an echo.
        """
        if self.options.assume_ideal_crushers:
            return
        pulse_indices = np.array(self._crushed_pulse_indices, np.intp)
        crusher_moments = np.reshape(self._crusher_moments, (-1, 3))
        orders = np.arange(-_MAX_DEPHASING_ORDER, _MAX_DEPHASING_ORDER + 1)
        residual_moments = crusher_moments[:, None] - np.outer(orders, spoiler_moment)
        is_rephased = self._is_rephased(residual_moments).any(axis=1)
        # Equal crushers form a stimulated echo, unless the stored magnetisation has relaxed in between.
        is_within_t1 = np.diff(self._scan.compute_times(pulse_indices)) < 2 * _TYPICAL_T1_S
        is_rephased[1:] |= is_within_t1 & self._is_rephased(np.diff(crusher_moments, axis=0))
        self._scan.check_pulses(
            is_rephased,
            pulse_indices,
            "a preparation whose crusher later gradients undo, which makes echoes,",
            format_crusher_remedy("Crush along another axis, and differently each time."),
        )

    def _record_crusher(self, pulse_index: int, moment: FloatArray) -> None:
        self._crushed_pulse_indices.append(pulse_index)
        self._crusher_moments.append(moment)

    def _is_rephased(self, moments: FloatArray) -> BoolArray:
        """Return whether each residual moment, (..., 3), is small enough to give an echo."""
        tolerance_cycles = MIN_SPOILING_CYCLES
        if not self.voxel.is_slab:
            # A selective pulse adds phase across the slice itself, which can complete a rephasing.
            tolerance_cycles = max(tolerance_cycles, self.excitation.time_bandwidth)
        is_rephased_through_plane = self.voxel.compute_through_plane_cycles(moments) < tolerance_cycles
        return is_rephased_through_plane & (self.voxel.compute_in_plane_cycles(moments) < MIN_SPOILING_CYCLES)

    def _get_groups(
        self, pulse_indices: IndexArray, starts_s: FloatArray, end_moments: FloatArray, is_crushed: bool
    ) -> list[_PulseGroup]:
        """Return the groups of `pulse_indices`, built once for equal RF events, timing and gradients."""
        scan = self._scan
        start_moments = scan.compute_moments(pulse_indices, scan.start_s)
        gap_moments = start_moments[1:] - end_moments[:-1]
        key_parts = [
            scan.rf["id"][pulse_indices],
            1e6 * (starts_s - starts_s[0]),
            gap_moments.ravel(),
            (end_moments - start_moments).ravel(),
            [is_crushed],
        ]
        # Rounding makes the key exact to a microsecond, and to a cycle per metre.
        key = np.rint(np.concatenate(key_parts)).astype(np.int64).tobytes()
        if key not in self._group_cache:
            index_groups = self._split_at_crushers(pulse_indices, gap_moments)
            self._group_cache[key] = [self._build_group(pulse_indices, indices) for indices in index_groups]
            if not is_crushed:
                self._check_uncrushed_pulses(pulse_indices[index_groups[-1]])
        return self._group_cache[key]

    def _build_group(self, pulse_indices: IndexArray, member_indices: IndexArray) -> _PulseGroup:
        """Return the group that consists of `pulse_indices[member_indices]`."""
        group_pulse_indices = pulse_indices[member_indices]
        mz = self._fields.compute_mz(group_pulse_indices)
        if self.options.ideal_inversions and member_indices.size == 1 and mz < _MAX_INVERSION_MZ:
            preparation = Preparation.inversion(0)
        else:
            waveform_hz, duration_s = self._fields.merge_fields(group_pulse_indices)
            preparation = Preparation(np.round(waveform_hz, 4), round(1000 * duration_s, 6), 0)
        return _PulseGroup(member_indices[0], member_indices[-1], mz, preparation)

    def _split_at_crushers(self, pulse_indices: IndexArray, gap_moments: FloatArray) -> list[IndexArray]:
        """Return groups of indices into `pulse_indices`, which have `gap_moments` between them.

        The pulses are split at every crusher. If that changes Mz, they are not split at pairs of equal
        crushers, which a refocusing pulse between them cancels.
        """
        is_crusher = self.voxel.is_spoiled_by(gap_moments)
        is_equal_to_next = self.voxel.compute_cycles(np.diff(gap_moments, axis=0)) < MOMENT_TOLERANCE_CYCLES
        is_paired = np.append(is_equal_to_next, False) | np.append(False, is_equal_to_next)
        for is_boundary in (is_crusher, is_crusher & ~is_paired[: len(gap_moments)]):
            index_groups = np.split(np.arange(pulse_indices.size), np.flatnonzero(is_boundary) + 1)
            if self._is_split_accurate(pulse_indices, gap_moments, index_groups):
                return index_groups
        raise self._scan.file.create_unsupported_error(
            "gradients inside a preparation that change its result, as in diffusion preparation,",
            self._scan.rf_block_indices[pulse_indices[0]],
            "Apply gradients only after it, and make successive crushers unequal.",
        )

    def _is_split_accurate(
        self, pulse_indices: IndexArray, gap_moments: FloatArray, index_groups: list[IndexArray]
    ) -> bool:
        """Return whether ideal spoiling after each group gives the mean Mz that `gap_moments` give."""
        voxel = self.voxel
        in_plane_cycles = voxel.project_onto_slice(gap_moments) @ (voxel.sizes_m * _AXIS_WEIGHTS)
        gap_cycles = gap_moments @ voxel.thickness_vector_m + in_plane_cycles
        point_count = _LINE_POINTS_PER_CYCLE * np.abs(gap_cycles).sum() + _BASE_LINE_POINTS
        positions = np.linspace(
            -_LINE_HALF_LENGTH, _LINE_HALF_LENGTH, int(min(point_count, _MAX_LINE_POINTS))
        )
        weights = np.hanning(positions.size)
        rotations_by_pulse = [self._fields.get_field(index).rotations for index in pulse_indices]
        for rotations in zip(*rotations_by_pulse, strict=True):  # once for each B1
            exact_rotation = rotations[0]
            for cycles, rotation in zip(gap_cycles, rotations[1:], strict=True):
                precession = (np.exp(-1j * np.pi * cycles * positions), np.zeros(1, complex))
                exact_rotation = compose_rotations(compose_rotations(exact_rotation, precession), rotation)
            exact_mz = np.sum(compute_final_mz(exact_rotation) * weights) / weights.sum()
            group_rotations = [
                reduce(compose_rotations, rotations[indices[0] : indices[-1] + 1]) for indices in index_groups
            ]
            model_mz = np.prod([compute_final_mz(rotation) for rotation in group_rotations])
            if abs(exact_mz - model_mz) > MZ_TOLERANCE:
                return False
        return True

    def _check_uncrushed_pulses(self, pulse_indices: IndexArray) -> None:
        """Raise `ValueError` if pulses without a crusher leave transverse magnetisation to be read out."""
        mz = self._fields.compute_mz(pulse_indices)
        feature = "a preparation that no crusher follows"
        remedy = "Add a gradient after it."
        if mz >= _MAX_INVERSION_MZ:
            self._scan.check_pulses(mz < _MIN_UNCRUSHED_MZ, pulse_indices[-1], feature, remedy)
        elif not self.options.assume_ideal_crushers:  # an inversion is incomplete wherever B1 is not 1
            self._scan.check_pulses(True, pulse_indices[-1], feature, format_crusher_remedy(remedy))


def format_crusher_remedy(file_remedy: str) -> Message:
    """Return the remedy for an ineffective crusher: the sentence `file_remedy`, and then the override."""
    return Message(
        f"{file_remedy} To simulate it as if its crusher worked, pass ",
        format_keyword("assume_ideal_crushers", True),
        ".",
    )
