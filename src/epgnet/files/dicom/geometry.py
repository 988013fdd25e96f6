"""Check the geometry of DICOM frames, and arrange them as one stack of slices."""

from pathlib import Path

import numpy as np

from epgnet._utils.types import FloatArray
from epgnet.files.dicom.formatting import format_values
from epgnet.files.dicom.frames import Frame

#: Headers round their values, so positions that differ by this much are equal.
_POSITION_TOLERANCE_MM = 0.05
#: The same for direction cosines, and for pixel spacings in mm.
_GRID_TOLERANCE = 1e-3
#: The same for the length of the slice normal, which is 1 if the orientation is valid.
_NORMAL_LENGTH_TOLERANCE = 0.01


def check_geometry(path: Path, frames: list[Frame]) -> None:
    """Check that each frame is one slice with a complete geometry, and that all have the same pixel grid.

    Args:
        path: The directory or file, for messages.
        frames: The frames.

    Raises:
        ValueError: If a frame is a mosaic or lacks a geometry tag, or the grids differ.
    """
    for frame in frames:
        if frame.is_mosaic:
            raise ValueError(f"{str(frame.path)!r} is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
        value_counts = (len(frame.position_mm), len(frame.orientation), len(frame.pixel_spacing_mm))
        if value_counts != (3, 6, 2) or min(frame.shape + frame.pixel_spacing_mm) <= 0:
            raise ValueError(
                f"{str(frame.path)!r} lacks its size, position, orientation or pixel spacing. "
                "Check that it is complete, or export it again."
            )
    if not all(has_same_grid(frames[0], frame) for frame in frames):
        raise ValueError(
            f"The images in {str(path)!r} differ in size, ImageOrientationPatient or PixelSpacing. "
            "Keep one stack of slices."
        )


def has_same_grid(frame: Frame, other: Frame) -> bool:
    """Compare the pixel grids of two frames.

    Args:
        frame: One frame.
        other: The other.

    Returns:
        True if they have the same shape, orientation and pixel spacing.
    """
    values = frame.orientation + frame.pixel_spacing_mm
    other_values = other.orientation + other.pixel_spacing_mm
    value_pairs = zip(values, other_values, strict=False)
    return frame.shape == other.shape and all(abs(a - b) < _GRID_TOLERANCE for a, b in value_pairs)


def arrange_slices(path: Path, frames: list[Frame]) -> tuple[list[int], FloatArray]:
    """Assign frames to the slices of one stack.

    Args:
        path: The directory or file, for messages.
        frames: Frames that have passed `check_geometry`.

    Returns:
        The slice index of each frame, and the affine (4, 4) from (row, column, slice) to NIfTI's axes in mm.

    Raises:
        ValueError: If the orientation is invalid, or the slices are not evenly spaced along one line.
    """
    first_frame = frames[0]
    row_direction, column_direction = np.reshape(first_frame.orientation, (2, 3))
    normal = np.cross(row_direction, column_direction)
    if abs(np.linalg.norm(normal) - 1) > _NORMAL_LENGTH_TOLERANCE:
        raise ValueError(
            f"{str(first_frame.path)!r} has an ImageOrientationPatient that is not valid. Export it again."
        )

    positions_mm = np.array([frame.position_mm for frame in frames])
    offsets_mm = positions_mm @ normal
    sorted_offsets_mm = np.sort(offsets_mm)
    is_new_slice = np.diff(sorted_offsets_mm, prepend=-np.inf) > _POSITION_TOLERANCE_MM
    slice_offsets_mm = sorted_offsets_mm[is_new_slice]
    slice_indices = np.searchsorted(slice_offsets_mm, offsets_mm, side="right") - 1

    origin_mm = positions_mm[offsets_mm.argmin()]
    if slice_offsets_mm.size > 1:
        slice_step_mm = (positions_mm[offsets_mm.argmax()] - origin_mm) / (slice_offsets_mm.size - 1)
    else:
        slice_step_mm = normal * (abs(first_frame.thickness_mm) or 1)
    expected_positions_mm = origin_mm + np.outer(slice_indices, slice_step_mm)
    if np.abs(expected_positions_mm - positions_mm).max() > 2 * _POSITION_TOLERANCE_MM:
        raise ValueError(
            f"The slices in {str(path)!r} are not one evenly spaced stack: along their normal, they lie at "
            f"{format_values(slice_offsets_mm.round(1))} mm. "
            "Add any that are missing, or put each slice in a separate directory."
        )

    row_spacing_mm, column_spacing_mm = first_frame.pixel_spacing_mm
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [column_direction * row_spacing_mm, row_direction * column_spacing_mm, slice_step_mm, origin_mm]
    )
    affine[:2] *= -1  # DICOM's x and y point left and posterior, and NIfTI's right and anterior
    return slice_indices.tolist(), affine
