"""Arrange the frames of one measurement by part, slice and time."""

import os
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epgnet._utils import validation
from epgnet._utils.types import FloatArray, PathLike
from epgnet.files.dicom import geometry, selection
from epgnet.files.dicom.frames import Frame, read_frames
from epgnet.files.dicom.selection import SeriesNumbers, group_frames
from epgnet.files.paths import check_existing_file

type _FrameSortKey = Callable[[Frame], tuple[float, ...]]


class Series(NamedTuple):
    """The frames of one measurement.

    Attributes:
        path: The directory or file.
        parts: For each part of the complex image that is used, its frames by slice and then by sample.
        affine: The matrix from (row, column, slice) to mm towards right, anterior and superior.
    """

    path: Path
    parts: dict[str, list[list[Frame]]]
    affine: FloatArray

    @property
    def slices(self) -> list[list[Frame]]:
        """The frames of the first part, by slice and then by sample."""
        return next(iter(self.parts.values()))

    def __str__(self) -> str:
        times_ms = np.array([(frame.ti_ms, frame.te_ms, frame.tr_ms) for frame in self.slices[0]])
        ranges = [
            f"{name} {validation.format_range(values)} ms"
            for name, values in zip(("TI", "TE", "TR"), times_ms.T, strict=True)
            if values.any()
        ]
        return f"{' and '.join(self.parts).capitalize()} images, with {', '.join(ranges)}"


def read_series(path: PathLike, series: SeriesNumbers = None) -> Series:
    """Read the headers of one measurement, and arrange its frames.

    Args:
        path: A DICOM file, or a directory of them.
        series: The number of the series to read, or several. By default all are read.

    Returns:
        The frames. Spin echoes with one image for each time are sorted by TI and TE, and all others in
        acquisition order.

    Raises:
        ValueError: If a file is corrupt, or the frames are not one complete measurement of one stack.
    """
    is_directory = os.path.isdir(os.path.expanduser(path))
    path = Path(path).expanduser() if is_directory else check_existing_file(path)
    frames = selection.select_frames(path, read_frames(path), series)
    part_names = selection.select_parts(path, frames)
    selection.check_one_measurement(path, frames)
    geometry.check_geometry(path, frames)

    frames = [frame for part_name in part_names for frame in frames if frame.part == part_name]
    slice_indices, affine = geometry.arrange_slices(path, frames)
    slice_count = max(slice_indices) + 1
    parts: dict[str, list[list[Frame]]] = {name: [[] for _ in range(slice_count)] for name in part_names}
    for frame, slice_index in zip(frames, slice_indices, strict=True):
        parts[frame.part][slice_index].append(frame)
    get_sort_key = _get_timing_key if _is_stepped_spin_echo(frames) else _get_acquisition_key
    for slices in parts.values():
        for slice_frames in slices:
            slice_frames.sort(key=get_sort_key)
    _check_complete(path, parts, get_sort_key)
    return Series(path, parts, affine)


def is_spin_echo(frame: Frame) -> bool:
    """Test the scanning sequence of a frame.

    Args:
        frame: The frame.

    Returns:
        True if its header marks it as a spin echo, with or without an inversion.
    """
    codes = frame.scanning_sequence
    return "GR" not in codes and ("SE" in codes or codes == {"IR"})


def _is_stepped_spin_echo(frames: list[Frame]) -> bool:
    """Return True for spin echoes with one image for each time, whose sequence the headers determine."""
    if not all(is_spin_echo(frame) and not frame.unmodelled_features for frame in frames):
        return False
    image_keys = {(frame.part, frame.position_mm, frame.ti_ms, frame.te_ms) for frame in frames}
    has_fixed_ti = len({frame.ti_ms for frame in frames}) == 1
    has_fixed_te = len({frame.te_ms for frame in frames}) == 1
    # An echo train is one time point. Frames that count time points are a time series, whatever their TE.
    trains = group_frames(
        frames, lambda frame: (frame.part, frame.series_uid, frame.position_mm, frame.ti_ms)
    )
    is_one_time_point = all(len({frame.time_point for frame in train}) == 1 for train in trains.values())
    return (has_fixed_ti or has_fixed_te) and is_one_time_point and len(image_keys) == len(frames)


def _get_timing_key(frame: Frame) -> tuple[float, ...]:
    return frame.ti_ms, frame.te_ms


def _get_acquisition_key(frame: Frame) -> tuple[float, ...]:
    return frame.time_point, *frame.acquisition_order


def _check_complete(path: Path, parts: dict[str, list[list[Frame]]], get_sort_key: _FrameSortKey) -> None:
    """Check that every slice of every part has the same times, one receiver gain and a unique order."""
    longest_slice = max((frames for slices in parts.values() for frames in slices), key=len)
    expected_times = list(map(_get_timing_key, longest_slice))
    for part_name, slices in parts.items():
        for slice_index, frames in enumerate(slices):
            if list(map(_get_timing_key, frames)) != expected_times:
                raise ValueError(
                    f"Slice {slice_index} of {str(path)!r} has {len(frames)} {part_name} images, which do "
                    f"not have the echo and inversion times of the {len(longest_slice)} in another slice or "
                    "part. Add the files that are missing."
                )
            if len({frame.gain_key for frame in frames}) > 1:
                raise ValueError(
                    f"Slice {slice_index} of {str(path)!r} has images with different receiver gains, so that "
                    "their intensities cannot be compared. Scan them with one prescan."
                )
            _check_unique_order(frames, get_sort_key)


def _check_unique_order(frames: list[Frame], get_sort_key: _FrameSortKey) -> None:
    """Raise `ValueError` if two of the sorted `frames` have the same sort key."""
    for frame, next_frame in pairwise(frames):
        if get_sort_key(frame) == get_sort_key(next_frame):
            raise ValueError(
                f"{str(frame.path)!r} and {str(next_frame.path)!r} have the same position, EchoNumbers, "
                "InstanceNumber and acquisition time, so their order is not known. If they are different "
                "echoes or frames, export the series again with those fields and its EchoTime."
            )
