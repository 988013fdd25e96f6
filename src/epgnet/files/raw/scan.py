"""Read a raw data file as the k-space of each slice."""

from __future__ import annotations

import operator
from collections import abc
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_argument_value
from epgnet._utils.types import Array, FloatArray, IndexArray, PathLike
from epgnet.files.ignored_fields import list_ignored_fields
from epgnet.files.images import Images
from epgnet.files.raw import geometry, loading, sorting, stack
from epgnet.files.raw.readouts import Readouts
from epgnet.files.raw.trajectory import resolve_times, resolve_trajectory
from epgnet.files.raw.trajectory_units import infer_image_shape
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence

if TYPE_CHECKING:
    from epgnet.files.pulseq import Trajectory
    from epgnet.reconstruction import KSpace
    from epgnet.reconstruction.timing import RecordedTiming

#: The range of `fov_mm`. The lower limit detects a slice thickness that was passed in metres.
_MIN_FOV_MM = 0.1
_MAX_FOV_MM = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Raw(abc.Sequence[Any]):
    """A scan's raw data, for `reconstruct`. `raw[n]` is the `KSpace` of slice n.

    Attributes:
        path: The file.
        sequence: The sequence of one slice's samples: simulate the dictionary for this. It differs from the
            argument of `read_raw` only if that spans all partitions of a stack.
        shape: The number of voxels along x (read) and y (phase).
        header: A NIfTI header with the geometry, or None if the field of view is unknown.
    """

    path: Path
    sequence: Sequence
    shape: tuple[int, int]
    header: Any
    _readouts: Readouts
    _trajectory: Array  # (readouts, points, 2), in cycles per field of view
    _readout_indices: IndexArray  # (slices, trains, samples)
    _fourier_sign: int | None
    _b0_sign: int | None
    _is_stack: bool

    def __len__(self) -> int:
        return len(self._readout_indices)

    def __getitem__(self, index: int) -> KSpace:  # type: ignore[override]
        from epgnet.reconstruction import KSpace

        readout_indices = self._readout_indices[operator.index(index)].T  # (samples, trains)
        sample_count = len(readout_indices)
        data = np.stack([self._readouts.data[readout] for readout in readout_indices.ravel()], axis=1)
        positions = self._trajectory[readout_indices]
        try:
            return KSpace(
                data.reshape(len(data), sample_count, -1),
                positions.reshape(sample_count, -1, 2),
                self.shape,
                self._readouts.noise,
                time_ms=self._compute_point_times(readout_indices, positions),
                fourier_sign=self._fourier_sign,
                b0_sign=self._b0_sign,
                timing=self._compute_timing(readout_indices[:, 0]),
                from_stack=self._is_stack,
            )
        except ValueError as error:
            raise ValueError(Message(f"In slice {index} of {self._readouts.file_name}, ", error)) from error

    def _compute_point_times(self, readout_indices: IndexArray, positions: Array) -> FloatArray | None:
        """Return a slice's `KSpace.time_ms`, or None if the files record none, or none that is possible."""
        from epgnet.reconstruction.kspace import MAX_TIME_MS

        if self._readouts.times is None:
            return None
        time_ms = self._readouts.times.compute_point_times(readout_indices, positions)
        return time_ms if np.abs(time_ms).max() <= MAX_TIME_MS else None

    def _compute_timing(self, train_indices: IndexArray) -> RecordedTiming:
        """Return the timing that the file records for the readouts of one train."""
        from epgnet.reconstruction.timing import RecordedTiming

        time_stamps = self._readouts.time_stamps
        elapsed_ticks = None
        # Time stamps that never advance by more than 1 are unset, or count readouts.
        if time_stamps is not None and (np.diff(time_stamps) > 1).any():
            train_stamps = time_stamps[train_indices]
            intervals = np.diff(train_stamps, prepend=train_stamps[0]).view(np.int32)  # 32 bits wrap around
            elapsed_ticks = np.cumsum(intervals, dtype=np.int64)
        times_ms = self._readouts.header_times_ms
        return RecordedTiming(elapsed_ticks, times_ms.get("TR", ()), times_ms.get("echo_spacing", ()))

    def images(self, coefficients: ArrayLike) -> Images:
        """Attach the scan's geometry to a reconstruction.

        Args:
            coefficients: The reconstruction's coefficients, (rows, columns, slices, rank).

        Returns:
            The coefficients as `Images`, which `write_maps` accepts for `like`.
        """
        return Images(np.asarray(coefficients), self.path, self.header)

    def __repr__(self) -> str:
        coil_count, point_count = self._readouts.data[0].shape
        slice_count, train_count, sample_count = self._readout_indices.shape
        voxel_text = ""
        if self.header is not None:
            voxel_text = " of {:.3g} x {:.3g} x {:.3g} mm".format(*self.header.get_zooms())
        noise = self._readouts.noise
        noise_text = "no noise scan" if noise is None else f"{noise.shape[1]:,} points of noise"
        return (
            f"Raw data for {self.shape[0]} x {self.shape[1]} x {slice_count} voxels{voxel_text}: "
            f"{coil_count} coils x {sample_count:,} samples x {train_count * point_count:,} points, "
            f"{noise_text}"
        )


def read_raw(
    path: PathLike,
    sequence: Sequence,
    *,
    pulseq: PathLike | None = None,
    trajectory: PathLike | ArrayLike | None = None,
    trajectory_unit: str | None = None,
    noise: PathLike | None = None,
    shape: int | tuple[int, int] | None = None,
    fov_mm: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    fourier_sign: int | None = None,
    b0_sign: int | None = None,
    ignore_fields: str | abc.Iterable[str] = (),
) -> Raw:
    """Read ISMRMRD raw data (.mrd, .h5), or BART's (.cfl): one slice, several, or a stack.

    Args:
        path: The file.
        sequence: The sequence that was scanned. A slice may hold several repetitions of it.
        pulseq: The scan's .seq file. It gives the trajectory if the data hold none.
        trajectory: Positions (readouts, points, 2 or 3) to use instead, or a .npy, .mat or .cfl file of them.
        trajectory_unit: The unit of `trajectory` or of the file's own trajectory. By default it is inferred
            from the image's size.
        noise: A file with the noise scans, if they were stored separately.
        shape: The number of voxels along x and y, instead of the file's.
        fov_mm: The field of view along x, y and z (a slice's thickness, or a slab's), instead of the file's.
        slices: The indices of the slices to keep, counted from 0 along z. By default all, or of a stack,
            those within the sequence's `uniform_slab_mm`.
        fourier_sign: The sign in the exponent of the scanner's transform, along all axes. See `KSpace`.
        b0_sign: The sign of the phase that off-resonance gives the data. See `KSpace`.
        ignore_fields: ISMRMRD counters and timing fields to leave unread, as in `["set"]`.

    Returns:
        The k-space of each slice, sorted along z, with the scan's geometry. Its `time_ms` comes from the
        Pulseq file or the readouts' headers, and is None if neither has a dwell time.

    Raises:
        ValueError: If an argument is invalid, a file is corrupt or too large, the readouts do not match the
            sequence, or the scan is neither 2-D nor a fully sampled stack.
        ModuleNotFoundError: If an ISMRMRD file is read without h5py or ismrmrd.
    """
    from epgnet.reconstruction.kspace import check_shape, check_sign

    path = loading.resolve_path(path)
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    fov_mm = None if fov_mm is None else _check_fov(fov_mm)
    pulseq_trajectory = None if pulseq is None else _read_pulseq_trajectory(pulseq)
    check_sign("fourier_sign", fourier_sign)
    check_sign("b0_sign", b0_sign)
    readouts = loading.load_readouts(
        path,
        sequence.n_samples,
        trajectory=trajectory,
        noise_path=noise,
        pulseq_trajectory=pulseq_trajectory,
        ignored_fields=list_ignored_fields(ignore_fields),
    )

    positions, partition_steps, fov_mm = resolve_trajectory(
        readouts, pulseq_trajectory, trajectory_unit, fov_mm
    )
    readouts.times = resolve_times(readouts, pulseq_trajectory)
    # `positions` replaces both trajectories, so their memory can be freed.
    readouts.trajectory = None
    readouts.cartesian_trajectory = None
    image_shape = check_shape(infer_image_shape(readouts.space, positions) if shape is None else shape)
    voxel_mm = np.ones(3) if fov_mm is None else fov_mm / [*image_shape, 1]

    if partition_steps is None:
        readout_indices = sorting.sort_by_slice(readouts, sequence.n_samples)
    else:
        readout_indices = stack.sort_by_partition(readouts, partition_steps, positions, sequence.n_samples)
        if readout_indices.shape[2] < sequence.n_samples:
            sequence = stack.restrict_to_strongest_partition(sequence, readouts, readout_indices)
        stack.transform_partitions_to_slices(
            readouts.data, readout_indices, partition_steps.min(), fourier_sign or -1
        )
        voxel_mm[2] /= len(readout_indices)

    slice_count = len(readout_indices)
    stored_poses = None if readouts.poses is None else readouts.poses[readout_indices[:, 0, 0]]
    poses, has_scanner_geometry = geometry.compute_slice_poses(stored_poses, slice_count, voxel_mm[2])
    slice_indices = geometry.sort_along_normal(poses)
    if slices is not None:
        slice_indices = slice_indices[_check_slices(slices, slice_count, readouts.file_name)]
    if partition_steps is not None and sequence.uniform_slab_mm is not None:
        slab_mm = None if fov_mm is None else fov_mm[2]
        slice_indices = stack.select_uniform_slices(
            slice_indices, slice_count, slab_mm, sequence.uniform_slab_mm, is_explicit=slices is not None
        )
    header = None
    if fov_mm is not None:
        header = geometry.build_nifti_header(
            readouts.file_name, poses[slice_indices], image_shape, voxel_mm, has_scanner_geometry
        )

    raw = Raw(
        path=path.absolute(),
        sequence=sequence,
        shape=image_shape,
        header=header,
        _readouts=readouts,
        _trajectory=positions,
        _readout_indices=readout_indices[slice_indices],
        _fourier_sign=fourier_sign,
        _b0_sign=b0_sign or readouts.b0_sign,
        _is_stack=partition_steps is not None,
    )
    raw[len(raw) // 2]  # builds one `KSpace`, so that its validation errors are raised here
    return raw


def _check_fov(fov_mm: ArrayLike) -> FloatArray:
    """Return `fov_mm` as three sizes, or raise `ValueError`."""
    sizes_mm = validation.check_range("fov_mm", fov_mm, _MIN_FOV_MM, _MAX_FOV_MM, "Pass it in millimetres.")
    if sizes_mm.shape != (3,):
        raise ValueError(f"fov_mm has shape {sizes_mm.shape}. Pass three sizes: along x, y and z.")
    return sizes_mm


def _check_slices(slices: ArrayLike, slice_count: int, file_name: str) -> IndexArray:
    """Return `slices` as sorted, unique indices below `slice_count`, or raise `ValueError`."""
    indices = np.unique(validation.check_numeric("slices", slices, "iu"))
    if not indices.size or indices[0] < 0 or indices[-1] >= slice_count:
        raise ValueError(
            Message(
                format_argument_value("slices", " ".join(map(str, indices))),
                f" is not among the slices of {file_name}. Use 0 to {slice_count - 1}.",
            )
        )
    return indices


def _read_pulseq_trajectory(path: PathLike) -> Trajectory:
    """Read the trajectory of a Pulseq file. Its reader is imported only if it is needed."""
    from epgnet.files.pulseq import read_trajectory

    return read_trajectory(path)
