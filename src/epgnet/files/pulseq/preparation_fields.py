"""Compute the RF field of preparation pulses at the centre of the slice, and its effect on Mz."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from epgnet._utils.rotations import Rotation, compose_rotations, compute_final_mz, compute_rotation
from epgnet._utils.types import BoolArray, ComplexArray, FloatArray, IndexArray
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import TrainPulse
from epgnet.files.pulseq.rf_shapes import MAX_RF_SAMPLES
from epgnet.files.pulseq.spoiling import Voxel

#: The largest allowed difference in Mz between the file's preparation and the waveform that models it.
MZ_TOLERANCE = 0.03
#: The candidate time steps of a waveform, longest first. A longer step is faster to simulate.
_TIME_STEPS_S = (20e-6, 10e-6, 5e-6, 2e-6, 1e-6)
#: A time step is short enough if averaging over it preserves this fraction of the waveform's energy.
_MIN_ENERGY_FRACTION = 0.9995
#: The number of samples per cycle of a frequency offset, within the range of `_TIME_STEPS_S`.
_SAMPLES_PER_OFFSET_CYCLE = 100
#: An upsampling factor that exceeds an integer by less than this is rounded down.
_UPSAMPLING_TOLERANCE = 0.01
#: Pulses are evaluated at a reduced B1 too, since some errors cancel at the nominal flip angles.
_B1_VALUES = (1, 0.85)
#: The longest supported pulse, which bounds the time step that `MAX_RF_SAMPLES` allows.
_MAX_PULSE_DURATION_S = 10
#: The field of view assumed if the file declares none.
_DEFAULT_FOV_M = 0.25
#: A selective preparation must be uniform up to these distances from the centre, in units of the slice
#: thickness, the slab thickness and the field of view. A slice's signal includes its transition bands, and
#: of a slab, at least the central half must be uniform.
_UNIFORM_SLICE_RADIUS = 0.75
_UNIFORM_SLAB_RADIUS = 0.25
_UNIFORM_FOV_RADIUS = 0.4
#: The number of positions tested along each of those directions.
_UNIFORMITY_POINT_COUNT = 12
#: A direction along which the gradient adds at most this many cycles needs no test.
_MIN_TESTED_CYCLES = 1e-3
#: The distances from the centre of a slab, in slab thicknesses, at which its uniform width is measured.
_SLAB_OFFSETS = np.linspace(0, 0.5, 101)
#: A slab within this distance of the isocentre counts as centred.
_MAX_SLAB_OFFSET_M = 1e-4


class PulseField(NamedTuple):
    """A pulse at the centre of the slice.

    Attributes:
        field_hz: Its uniformly sampled field.
        rotations: The rotation that it applies on resonance: at B1 = 1 first, then at a reduced B1.
    """

    field_hz: ComplexArray
    rotations: list[Rotation]


class PreparationFields:
    """Computes, validates and caches the fields of the preparation pulses of a scan.

    Args:
        scan: The scan.
        excitation: The pulse that selects the imaged slice.
        voxel: The voxel of the scan.

    Attributes:
        uniform_slab_mm: The central width of a slab in which all pulses computed so far are uniform, or
            None for the whole slab.
    """

    def __init__(self, scan: PulseqScan, excitation: TrainPulse, voxel: Voxel) -> None:
        self._scan = scan
        self._excitation = excitation
        self._voxel = voxel
        self._cache: dict[bytes, PulseField] = {}
        self.uniform_slab_mm: float | None = None

    def get_field(self, pulse_index: int) -> PulseField:
        """Return the field of the pulse `pulse_index`, computed once for equal RF and gradient events.

        Raises:
            ValueError: If the pulse is too long, or is not uniform over the imaged volume.
        """
        scan = self._scan
        block_index = scan.rf_block_indices[pulse_index]
        gradient_indices = scan.gradients.event_indices[block_index]
        quaternion = scan.gradients.quaternions[block_index]
        key = np.hstack([scan.rf["id"][pulse_index], gradient_indices, quaternion]).tobytes()
        if key not in self._cache:
            self._cache[key] = self._compute_field(pulse_index)
        return self._cache[key]

    def compute_mz(self, pulse_indices: IndexArray) -> float:
        """Return Mz after the pulses `pulse_indices`, from Mz = 1, on resonance and without gradients."""
        rotations = [self.get_field(index).rotations[0] for index in pulse_indices]
        return float(compute_final_mz(reduce(compose_rotations, rotations))[0])

    def merge_fields(self, pulse_indices: IndexArray) -> tuple[ComplexArray, float]:
        """Combine consecutive pulses and the gaps between them into one uniformly sampled waveform.

        Args:
            pulse_indices: The pulses.

        Returns:
            The waveform in Hz, and its duration in seconds.
        """
        times_s, areas, energy = self._integrate_fields(pulse_indices)
        duration_s = max(times_s[-1], _TIME_STEPS_S[0])
        for step_s in _TIME_STEPS_S:
            step_count = int(np.clip(round(duration_s / step_s), 1, MAX_RF_SAMPLES))
            edges_s = np.linspace(0, duration_s, step_count + 1)
            waveform_hz = np.diff(np.interp(edges_s, times_s, areas)) / edges_s[1]
            if np.mean(np.abs(waveform_hz) ** 2) * duration_s >= _MIN_ENERGY_FRACTION * energy:
                break
        return waveform_hz, duration_s

    def _integrate_fields(self, pulse_indices: IndexArray) -> tuple[FloatArray, ComplexArray, float]:
        """Return the edges of all samples in seconds, the field's integral at each, and its total energy."""
        scan = self._scan
        starts_s = scan.compute_times(pulse_indices, scan.start_s)
        start_moments = scan.compute_moments(pulse_indices, scan.start_s)
        # Gradients rotate the frame of a slice that is off centre.
        frame_cycles = (start_moments - start_moments[0]) @ self._excitation.slice_center_m
        times_s = []
        areas = []
        total_area = 0j
        energy = 0.0
        for index, start_s, cycles in zip(pulse_indices, starts_s - starts_s[0], frame_cycles, strict=True):
            field_hz = self.get_field(index).field_hz
            duration_s = scan.duration_s[index]
            times_s.append(start_s + np.linspace(0, duration_s, field_hz.size + 1))
            cumulative_hz = np.append(0, np.cumsum(field_hz)) * np.exp(-2j * np.pi * cycles)
            areas.append(total_area + cumulative_hz * duration_s / field_hz.size)
            total_area = areas[-1][-1]
            energy += np.mean(np.abs(field_hz) ** 2) * duration_s
        return np.concatenate(times_s), np.concatenate(areas), energy

    def _compute_field(self, pulse_index: int) -> PulseField:
        scan = self._scan
        shape = scan.shapes[scan.shape_indices[pulse_index]]
        scan.check_pulses(
            shape.duration_s > _MAX_PULSE_DURATION_S,
            pulse_index,
            f"a pulse of over {_MAX_PULSE_DURATION_S} s",
        )
        frequency_hz = scan.rf["frequency"][pulse_index]
        samples = _upsample_for_offset(shape.samples, shape.duration_s, frequency_hz)
        step_s = shape.duration_s / samples.size
        moments = scan.compute_moments_during_pulses(np.array([pulse_index]), samples.size)[0]
        phase_cycles = frequency_hz * (shape.start_s + step_s * (np.arange(samples.size) + 0.5))
        phase_cycles -= (moments[1:] + moments[:-1]) / 2 @ self._excitation.slice_center_m
        phases_rad = scan.rf["phase"][pulse_index] + 2 * np.pi * phase_cycles
        field_hz = scan.rf["amplitude"][pulse_index] * samples * np.exp(1j * phases_rad)
        if moments.any():
            self._check_uniformity(pulse_index, field_hz, np.diff(moments, axis=0), step_s)
        no_precession = np.zeros((1, field_hz.size))
        rotations = [compute_rotation(b1 * field_hz, no_precession, step_s) for b1 in _B1_VALUES]
        return PulseField(field_hz, rotations)

    def _list_test_offsets(self, step_moments: FloatArray) -> FloatArray:
        """Return offsets in metres, (points, 3), that span the imaged volume along a pulse's gradient."""
        fov_m = self._scan.file.parse_definition("FOV")
        if fov_m.size != 3:
            fov_m = np.full(3, _DEFAULT_FOV_M)
        radius = _UNIFORM_SLAB_RADIUS if self._voxel.is_slab else _UNIFORM_SLICE_RADIUS
        in_plane_edges_m = self._voxel.project_onto_slice(np.diag(_UNIFORM_FOV_RADIUS * fov_m))
        edges_m = np.vstack([self._excitation.slice_vector_m * radius, in_plane_edges_m])
        edges_m = edges_m[np.abs(edges_m @ step_moments.T).sum(axis=1) > _MIN_TESTED_CYCLES]
        return np.multiply.outer(np.linspace(-1, 1, _UNIFORMITY_POINT_COUNT), edges_m).reshape(-1, 3)

    def _check_uniformity(
        self, pulse_index: int, field_hz: ComplexArray, step_moments: FloatArray, step_s: float
    ) -> None:
        """Check that a selective pulse leaves one Mz in the imaged volume, and update `uniform_slab_mm`."""
        center_mz = compute_final_mz(compute_rotation(field_hz, np.zeros((1, field_hz.size)), step_s))

        def is_uniform_at(offsets_m: FloatArray) -> BoolArray:
            mz = compute_final_mz(compute_rotation(field_hz, offsets_m @ step_moments.T, step_s))
            return np.abs(mz - center_mz) <= MZ_TOLERANCE

        feature = "a selective pulse that is not read out and is not uniform over the whole slice or slab"
        remedy = "Make it wider, or non-selective."
        is_uniform = is_uniform_at(self._list_test_offsets(step_moments))
        self._scan.check_pulses(not is_uniform.all(), pulse_index, feature, remedy)
        if not self._voxel.is_slab:
            return

        slab_vector_m = self._excitation.slice_vector_m
        slab_offsets_m = np.outer(_SLAB_OFFSETS, slab_vector_m)
        is_uniform = is_uniform_at(slab_offsets_m) & is_uniform_at(-slab_offsets_m)
        if is_uniform.all():
            return
        # Partitions are counted from the isocentre, so only a slab that is centred there can be cropped.
        is_off_center = np.abs(self._excitation.slice_center_m).max() > _MAX_SLAB_OFFSET_M
        self._scan.check_pulses(is_off_center, pulse_index, feature, remedy)
        half_width_m = float(_SLAB_OFFSETS[is_uniform.argmin() - 1] * np.linalg.norm(slab_vector_m))
        self.uniform_slab_mm = min(round(2000 * half_width_m, 1), self.uniform_slab_mm or np.inf)


def _upsample_for_offset(samples: ComplexArray, duration_s: float, frequency_hz: float) -> ComplexArray:
    """Repeat each of `samples` often enough to resolve the phase of an offset of `frequency_hz`."""
    sample_rate_hz = np.clip(
        _SAMPLES_PER_OFFSET_CYCLE * abs(frequency_hz), 1 / _TIME_STEPS_S[0], 1 / _TIME_STEPS_S[-1]
    )
    sample_count = min(sample_rate_hz * duration_s, MAX_RF_SAMPLES)
    repeat_count = int(np.ceil(sample_count / samples.size - _UPSAMPLING_TOLERANCE))
    return np.repeat(samples, max(repeat_count, 1))
