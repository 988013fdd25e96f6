"""Read BART's file pairs: a `.hdr` that lists the size of each axis, and a `.cfl` of complex values."""

import math
from pathlib import Path

import numpy as np

from epgnet._utils.types import Array, Complex64Array
from epgnet.files.arrays import wrap_read_errors
from epgnet.files.paths import check_existing_file
from epgnet.files.raw.readouts import Readouts, check_file_size

SUFFIXES = (".cfl", ".hdr")

# BART's arrays have 16 axes, each with a fixed meaning.
_AXIS_COUNT = 16
_POINT_AXIS = 1
_SPOKE_AXIS = 2
_COIL_AXIS = 3
_ECHO_AXIS = 5
_TIME_AXIS = 10
_SLICE_AXIS = 13
#: The axes that enumerate the readouts, from the slowest to the fastest.
_READOUT_AXES = (_SLICE_AXIS, _TIME_AXIS, _ECHO_AXIS, _SPOKE_AXIS)
#: The axes that must have size 1 in k-space data. A trajectory has its coordinates along the first of them.
_OTHER_AXES = tuple(
    axis for axis in range(_AXIS_COUNT) if axis not in (_POINT_AXIS, _COIL_AXIS, *_READOUT_AXES)
)
_VALUE_DTYPE = np.dtype("<c8")
#: The shape is at the start of a header, so a large file that is no header is not read whole.
_MAX_HEADER_CHARACTERS = 2**16


def read_bart(path: Path, trajectory_path: Path | None, sample_count: int) -> Readouts:
    """Read BART k-space data, and their trajectory.

    Args:
        path: The file of k-space data (1, points, spokes, coils, ...).
        trajectory_path: The file of the trajectory (2 or 3, points, spokes, 1, ...), or None.
        sample_count: The number of samples in the sequence. If a time axis has that size, the spokes of a
            frame are repetitions. Otherwise each spoke is a sample.

    Returns:
        The readouts, ordered by slice, train and sample.

    Raises:
        ValueError: If a file cannot be read, or has other axes.
    """
    file_name = repr(str(path))
    kspace = read_cfl(path)
    if any(kspace.shape[axis] > 1 for axis in _OTHER_AXES):
        raise ValueError(
            f"{file_name} has the axes {_format_shape(kspace)}. Pass k-space of 1 x points x spokes x coils, "
            f"with any time on axis {_ECHO_AXIS} or {_TIME_AXIS} and any slices on axis {_SLICE_AXIS}."
        )
    readout_axes = _order_readout_axes(kspace.shape, sample_count)
    trajectory = None
    if trajectory_path is not None:
        trajectory = _read_matching_trajectory(trajectory_path, kspace, readout_axes)

    transposed = kspace.transpose(*_OTHER_AXES, *readout_axes, _COIL_AXIS, _POINT_AXIS)
    transposed = transposed.squeeze(tuple(range(len(_OTHER_AXES))))
    axis_sizes = [kspace.shape[axis] for axis in readout_axes]
    data = [transposed[index] for index in np.ndindex(*axis_sizes)]
    slice_indices = np.arange(len(data)) // math.prod(axis_sizes[1:])
    return Readouts(file_name, data, slice_indices, trajectory)


def read_noise(path: Path) -> Complex64Array:
    """Read every value of a BART file as a noise sample.

    Args:
        path: The `.cfl` or the `.hdr` file.

    Returns:
        The samples, (coils, points).
    """
    values = np.moveaxis(read_cfl(path), _COIL_AXIS, 0)
    return values.reshape(len(values), -1)


def read_cfl(path: Path) -> Complex64Array:
    """Read a BART array.

    Args:
        path: The `.cfl` or the `.hdr` file.

    Returns:
        The array, with all 16 of BART's axes.

    Raises:
        ValueError: If either file is missing or corrupt, or the array is too large.
    """
    header_path = check_existing_file(path.with_suffix(".hdr"))
    data_path = check_existing_file(path.with_suffix(".cfl"))
    shape = _read_shape(header_path)
    byte_count = data_path.stat().st_size
    expected_byte_count = _VALUE_DTYPE.itemsize * math.prod(shape)
    if byte_count != expected_byte_count:
        raise ValueError(
            f"{str(data_path)!r} has {byte_count:,} bytes, but its header describes {expected_byte_count:,}. "
            "Check that it is complete, and that the two files belong to the same array."
        )
    readout_count = shape[_SPOKE_AXIS] * math.prod(shape[_COIL_AXIS + 1 :])
    check_file_size(repr(str(data_path)), byte_count, readout_count)
    return np.fromfile(data_path, _VALUE_DTYPE).reshape(shape, order="F")


def _read_shape(header_path: Path) -> list[int]:
    """Return the size of all 16 axes, from the first line that is not a comment."""
    with (
        wrap_read_errors(header_path, "a BART header", StopIteration),
        header_path.open(encoding="utf-8-sig") as file,
    ):
        lines = (line.strip() for line in file.read(_MAX_HEADER_CHARACTERS).splitlines())
        shape_line = next(line for line in lines if line and not line.startswith("#"))
        shape = [int(token) for token in shape_line.split()]
        if min(shape) < 1 or math.prod(shape[_AXIS_COUNT:]) > 1:
            raise ValueError(f"its axes are {shape}")
    return (shape + [1] * _AXIS_COUNT)[:_AXIS_COUNT]


def _order_readout_axes(shape: tuple[int, ...], sample_count: int) -> list[int]:
    """Return `_READOUT_AXES`, with a time axis last if it has `sample_count` frames and the spokes do not."""
    axes = list(_READOUT_AXES)
    for axis in (_ECHO_AXIS, _TIME_AXIS):
        if shape[axis] == sample_count and shape[axes[-1]] != sample_count:
            axes.remove(axis)
            axes.append(axis)
    return axes


def _read_matching_trajectory(path: Path, kspace: Complex64Array, readout_axes: list[int]) -> Array:
    """Return positions (readouts, points, 2 or 3), broadcast to the axes of `kspace` and in its order."""
    positions = read_cfl(path).real
    coordinate_count = 2 if len(positions) == 2 else 3
    point_count = kspace.shape[_POINT_AXIS]
    full_shape = list(kspace.shape)
    full_shape[0] = coordinate_count
    full_shape[_COIL_AXIS] = 1
    size_pairs = zip(positions.shape, full_shape, strict=True)
    is_broadcastable = all(size in (1, full_size) for size, full_size in size_pairs)
    if not is_broadcastable or positions.shape[:2] != (coordinate_count, point_count):
        raise ValueError(
            f"{str(path)!r} has the axes {_format_shape(positions)}, but the data have "
            f"{_format_shape(kspace)}. Pass a trajectory of 2 or 3 x points x spokes, with the data's "
            "time axes."
        )
    positions = np.broadcast_to(positions, full_shape)
    positions = positions.transpose(*readout_axes, _POINT_AXIS, _COIL_AXIS, *_OTHER_AXES)
    return positions.reshape(-1, point_count, coordinate_count)


def _format_shape(array: Array) -> str:
    """Format a shape without its trailing axes of size 1, as in `1 x 32 x 24`."""
    last_axis = max((axis for axis, size in enumerate(array.shape) if size > 1), default=0)
    return " x ".join(map(str, array.shape[: last_axis + 1]))
