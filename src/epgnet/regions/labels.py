"""Validate a label image, and align it with the voxels of a map."""

import os

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epgnet._utils import validation
from epgnet._utils.messages import Message
from epgnet._utils.types import Array, FloatArray, PathLike
from epgnet.files import read_images
from epgnet.files.nifti import pad_to_volume_shape

#: Labels are below this, so that they fit in an int32.
LABEL_LIMIT = 2**31
#: The largest distance between corresponding voxels of the labels and the map along any axis. It allows for
#: the rounding of affines in headers, and is too small to move a label to another voxel.
_MAX_MISALIGNMENT_VOXELS = 0.1


def load_labels(
    labels: ArrayLike | PathLike, map_shape: tuple[int, ...], map_affine: FloatArray | None
) -> NDArray[np.int64]:
    """Load a label image, with its voxels in the order of a map's.

    Args:
        labels: An array or a file of non-negative integers.
        map_shape: The map's shape.
        map_affine: The map's 4 x 4 affine, or None. If the labels have one too, their axes are permuted and
            flipped to match it.

    Returns:
        The labels, in `map_shape` except for axes of length 1.

    Raises:
        ValueError: If a label is invalid, or the shape or the geometry differs from the map's.
    """
    if isinstance(labels, str | os.PathLike):
        labels = read_images(labels)
    values = validation.check_numeric("labels", labels, "biuf")
    label_affine = getattr(labels, "affine", None)
    if label_affine is not None and map_affine is not None:
        values = _reorient_labels(values.reshape(pad_to_volume_shape(values.shape)), label_affine, map_affine)
    if _drop_unit_axes(values.shape) != _drop_unit_axes(map_shape):
        raise ValueError(
            f"labels has shape {values.shape}, but the map has {map_shape}. Draw them on the map."
        )
    is_valid = (values >= 0) & (values < LABEL_LIMIT) & (values == np.rint(values))
    if not is_valid.all():
        raise ValueError(
            Message(
                validation.format_first_invalid("labels", values, ~is_valid),
                " is not a non-negative integer. Pass the map first and the labels second, "
                "and resample labels only by the nearest neighbour.",
            )
        )
    return values.astype(np.int64)


def _drop_unit_axes(shape: tuple[int, ...]) -> list[int]:
    """Return the lengths in `shape` that exceed 1."""
    return [length for length in shape if length > 1]


def _reorient_labels(labels: Array, label_affine: FloatArray, map_affine: FloatArray) -> Array:
    """Permute and flip the axes of `labels` to match the map's. DICOM converters differ in their choice."""
    from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

    label_to_map_voxels = np.linalg.pinv(map_affine) @ label_affine
    orientation = io_orientation(label_to_map_voxels)
    if np.isfinite(orientation).all():
        reoriented_labels = apply_orientation(labels, orientation)
        residual = label_to_map_voxels @ inv_ornt_aff(orientation, labels.shape[:3]) - np.eye(4)
        last_voxel = [*np.subtract(reoriented_labels.shape[:3], 1), 1]  # in homogeneous coordinates
        misalignment_bound_voxels = (np.abs(residual[:3]) @ last_voxel).max()
        if misalignment_bound_voxels < _MAX_MISALIGNMENT_VOXELS:
            return reoriented_labels
    raise ValueError(
        f"labels.affine does not match the affine of maps: {_format_affine(label_affine)} against "
        f"{_format_affine(map_affine)}. Draw the labels on the map, or resample them to it."
    )


def _format_affine(affine: FloatArray) -> str:
    """Return the first three rows of `affine` on one line."""
    row_texts = [", ".join(f"{value:g}" for value in row) for row in affine[:3]]
    return f"[[{'], ['.join(row_texts)}]]"
