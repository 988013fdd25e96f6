"""Measure the voxel, and the spoiler gradient as the cycles of phase that it adds across a voxel."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import BoolArray, FloatArray
from epgnet.files.pulseq.echoes import MIN_READOUT_RADIUS, Echoes
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import TrainPulse

#: A moment of at least this many cycles per voxel spoils: half a cycle moves a signal to the edge of the
#: sampled k-space.
MIN_SPOILING_CYCLES = 0.45
#: Moments that differ by less than this many cycles per voxel count as equal.
MOMENT_TOLERANCE_CYCLES = 0.1
#: A moment of at most this many cycles per voxel is the rounding error of a gradient that is rewound.
_MAX_BALANCED_CYCLES = 0.02
#: Echoes that span more than this many cycles across the slice encode partitions, which are one cycle apart.
_MIN_PARTITION_SPAN_CYCLES = 0.5
#: An axis is frequency-encoded if readouts extend beyond the echoes by this fraction of their radius.
_MIN_READOUT_EXTENT_FRACTION = 0.1
#: An axis is phase-encoded if the echoes span more than this along it, in cycles per metre.
_MIN_ENCODING_EXTENT = 0.5
#: The voxel size assumed along an axis that is not encoded, unless the readout's resolution is coarser.
_UNENCODED_VOXEL_SIZE_M = 0.01
#: Beyond this multiple of the time-bandwidth product, the signal does not depend on the cycles per slice.
_STRONG_SPOILER_RATIO = 3
#: An echo's position along the spoiler, in units of the spoiler, is its dephasing order. Phase encoding may
#: move any echo up to the first limit, but at least one must be within the second.
_MAX_ECHO_ORDER = 0.75
_MAX_CENTRAL_ECHO_ORDER = 0.25


class Voxel:
    """The size of a voxel, from the slice thickness and the extent of k-space.

    Args:
        excitation: The pulse that selects the slice.
        echoes: The echoes of the scan.

    Attributes:
        is_slab: Whether the slice is divided into partitions, as in 3D imaging. Each has one flip angle.
        thickness_vector_m: The slice's normal times a voxel's thickness, (3,). It is zero for a
            non-selective pulse.
        sizes_m: The in-plane size of a voxel along x, y and z.
    """

    def __init__(self, excitation: TrainPulse, echoes: Echoes) -> None:
        slice_vector_m = excitation.slice_vector_m
        echo_cycles = echoes.k @ slice_vector_m
        self.is_slab = bool(np.ptp(echo_cycles) > _MIN_PARTITION_SPAN_CYCLES)
        partition_count = max(1, 2 * np.abs(echo_cycles).max()) if self.is_slab else 1
        self.thickness_vector_m = slice_vector_m / partition_count
        self.sizes_m = _compute_voxel_sizes(echoes)
        self._normal = slice_vector_m / (np.linalg.norm(slice_vector_m) or 1)

    def project_onto_slice(self, vectors: FloatArray) -> FloatArray:
        """Return the in-plane component of each of `vectors`, (..., 3)."""
        return vectors - np.multiply.outer(vectors @ self._normal, self._normal)

    def compute_through_plane_cycles(self, moments: FloatArray) -> FloatArray:
        """Return the absolute cycles that each of `moments`, (..., 3), adds across a voxel's thickness."""
        return np.abs(moments @ self.thickness_vector_m)

    def compute_in_plane_cycles(self, moments: FloatArray) -> FloatArray:
        """Return the cycles that each of `moments`, (..., 3), adds across a voxel within the slice."""
        return np.linalg.norm(self.project_onto_slice(moments) * self.sizes_m, axis=-1)

    def compute_cycles(self, moments: FloatArray) -> FloatArray:
        """Return the larger of the through-plane and in-plane cycles for each of `moments`, (..., 3)."""
        return np.maximum(self.compute_through_plane_cycles(moments), self.compute_in_plane_cycles(moments))

    def is_spoiled_by(self, moments: FloatArray) -> BoolArray:
        """Return whether each of `moments`, (..., 3), dephases a voxel enough to remove its signal."""
        return self.compute_cycles(moments) >= MIN_SPOILING_CYCLES


def _compute_voxel_sizes(echoes: Echoes) -> FloatArray:
    """Return the size of a voxel along x, y and z in metres: 1 / (2 k_max) along an encoded axis."""
    radius = echoes.readout_radius
    readout_extents = echoes.k_max - np.abs(echoes.k).max(axis=0)
    is_frequency_encoded = readout_extents > _MIN_READOUT_EXTENT_FRACTION * radius + MIN_READOUT_RADIUS
    is_phase_encoded = np.ptp(echoes.k, axis=0) > _MIN_ENCODING_EXTENT
    readout_resolution_m = 0.5 / radius if radius > MIN_READOUT_RADIUS else 0
    return np.where(
        is_frequency_encoded | is_phase_encoded,
        0.5 / np.maximum(echoes.k_max, _MIN_ENCODING_EXTENT),
        max(_UNENCODED_VOXEL_SIZE_M, readout_resolution_m),
    )


class SpoilingArguments(NamedTuple):
    """The arguments of `Sequence` that describe a spoiler."""

    spoiling: str
    spoiler_cycles_per_slice: float | None = None
    spoiler_cycles_per_mm: float | None = None


class Spoiler:
    """The net gradient moment that most TRs have.

    Args:
        voxel: The voxel of the scan.
        tr_moments: The moment of each TR whose two pulses both belong to the train, (TRs, 3).

    Attributes:
        voxel: As above.
        is_measured: Whether there is any such TR.
        moment: The median of `tr_moments` in cycles per metre, or zero if it is not measured, (3,).
        is_balanced: Whether `moment` is measured and negligible.
    """

    def __init__(self, voxel: Voxel, tr_moments: FloatArray) -> None:
        self.voxel = voxel
        self.is_measured = len(tr_moments) > 0
        median_index = (len(tr_moments) - 1) // 2
        self.moment = np.sort(tr_moments, axis=0)[median_index] if self.is_measured else np.zeros(3)
        self.is_balanced = self.is_measured and bool(
            voxel.compute_cycles(self.moment) <= _MAX_BALANCED_CYCLES
        )

    def is_different_from(self, moments: FloatArray) -> BoolArray:
        """Return whether each of `moments`, (..., 3), differs from the spoiler's."""
        tolerance_cycles = _MAX_BALANCED_CYCLES if self.is_balanced else MOMENT_TOLERANCE_CYCLES
        return self.voxel.compute_cycles(moments - self.moment) > tolerance_cycles

    def check_echo_orders(self, scan: PulseqScan, echoes: Echoes) -> None:
        """Check that each readout samples dephasing order 0, which its own pulse has just excited.

        Args:
            scan: The scan.
            echoes: Its echoes.

        Raises:
            ValueError: If the spoiler lies between a pulse and its readout.
        """
        if self.is_balanced or not self.is_measured:
            return
        orders = np.abs(echoes.k @ self.moment / (self.moment @ self.moment))
        scan.check_pulses(
            (orders > _MAX_ECHO_ORDER) | (orders.min() > _MAX_CENTRAL_ECHO_ORDER),
            scan.readout_pulse_indices,
            "a spoiler between a pulse and its readout, as in PSIF or with a slice that is not rephased,",
            "Move the spoiler after the readout.",
        )

    def compute_arguments(self, scan: PulseqScan, excitation: TrainPulse) -> SpoilingArguments:
        """Express the spoiler in the terms of `Sequence`.

        Args:
            scan: The scan.
            excitation: The pulse of its train.

        Returns:
            The arguments. `spoiler_cycles_per_slice` is set only if the signal depends on it.

        Raises:
            ValueError: If the spoiler dephases a voxel only partly.
        """
        if self.is_balanced:
            return SpoilingArguments("none")
        if not self.is_measured:
            return SpoilingArguments("gradient")
        first_pulse_index = scan.readout_pulse_indices[0]
        remedy = "Make it at least half a cycle across a voxel, or rewind it fully."
        scan.check_pulses(
            not self.voxel.is_spoiled_by(self.moment),
            first_pulse_index,
            "a spoiler too weak to dephase a voxel",
            remedy,
        )
        slice_cycles = round(float(self.moment @ excitation.slice_vector_m), 3)
        in_plane_cycles = self.voxel.compute_in_plane_cycles(self.moment)
        is_along_slice = (
            not self.voxel.is_slab
            and in_plane_cycles < MIN_SPOILING_CYCLES
            and 0 < abs(slice_cycles) < _STRONG_SPOILER_RATIO * excitation.time_bandwidth
        )
        is_weak = abs(slice_cycles) < excitation.time_bandwidth
        scan.check_pulses(
            is_along_slice and is_weak and in_plane_cycles > MOMENT_TOLERANCE_CYCLES,
            first_pulse_index,
            "a weak spoiler along the slice, and one within it that dephases only part of a voxel,",
            remedy,
        )
        return SpoilingArguments(
            "gradient", slice_cycles if is_along_slice else None, compute_cycles_per_mm(self.moment)
        )


def compute_cycles_per_mm(moment: FloatArray) -> float:
    """Return the magnitude of `moment`, a vector in cycles per metre, in cycles per millimetre."""
    return round(float(np.linalg.norm(moment)) / 1000, 6)
