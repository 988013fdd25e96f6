"""Compute the voxels' positions in the scanner: from ISMRMRD's directions and positions to a NIfTI affine.

A pose is an array (4, 3): the directions of x, y and z, and the centre of the image in mm, in DICOM's axes.
"""

from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, FloatArray, IndexArray
from epgnet.files.nifti import NO_POSITION_DESCRIPTION

if TYPE_CHECKING:
    from nibabel import Nifti1Header

#: Headers round their values, so the components of equal directions may differ by this much.
DIRECTION_TOLERANCE = 1e-3
#: The same for the distances between slices.
_SPACING_TOLERANCE_MM = 0.05
#: Slices whose poses differ by less than this, in mm or as direction cosines, share one pose.
_SHARED_POSE_TOLERANCE = 1e-3
#: Accepts rounded unit vectors, and rejects the zeros of a file that has no geometry.
_ORTHONORMALITY_TOLERANCE = 1e-2
#: DICOM's and ISMRMRD's axes point left, posterior and superior (LPS), and NIfTI's right, anterior, superior.
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def compute_slice_poses(
    stored_poses: Array | None, slice_count: int, thickness_mm: float
) -> tuple[FloatArray, bool]:
    """Compute the pose of each slice.

    Slices that share one stored position, as those of a stack do, are laid out adjacently around it.

    Args:
        stored_poses: The file's poses (slices, 4, 3), or None if it has none.
        slice_count: The number of slices.
        thickness_mm: The distance between slices that share one stored position.

    Returns:
        The poses (slices, 4, 3), and True if they come from the file. Otherwise their axes are NIfTI's.
    """
    has_scanner_geometry = stored_poses is not None and _is_orthonormal(stored_poses)
    if has_scanner_geometry:
        poses = np.array(stored_poses, float)
    else:
        default_pose = np.vstack([_LPS_TO_RAS[:3, :3], np.zeros(3)])
        poses = np.array([default_pose] * slice_count)
    if np.ptp(poses, axis=0).max() < _SHARED_POSE_TOLERANCE:
        poses[:, 3] += np.outer(np.arange(slice_count) - slice_count // 2, poses[0, 2] * thickness_mm)
    return poses, has_scanner_geometry


def sort_along_normal(poses: FloatArray) -> IndexArray:
    """Sort slices by their position along the first one's z direction.

    Args:
        poses: The slices' poses, (slices, 4, 3).

    Returns:
        The indices that sort `poses`.
    """
    return np.argsort(poses[:, 3] @ poses[0, 2], kind="stable")


def build_nifti_header(
    file_name: str, poses: FloatArray, shape: tuple[int, int], voxel_mm: Array, has_scanner_geometry: bool
) -> "Nifti1Header":
    """Build a NIfTI header that holds only the geometry of a volume.

    Args:
        file_name: The quoted path, for messages.
        poses: The slices' poses (slices, 4, 3), sorted along z.
        shape: The number of voxels along x and y.
        voxel_mm: The voxel size along x, y and z.
        has_scanner_geometry: Whether `poses` come from the file. If not, only the sizes are meaningful.

    Returns:
        The header.

    Raises:
        ValueError: If the slices are not parallel and evenly spaced.
    """
    import nibabel

    voxel_axes_mm = poses[0, :3] * voxel_mm[:, None]
    if len(poses) > 1:
        voxel_axes_mm[2] = _compute_slice_step_mm(file_name, poses)
    origin_mm = poses[0, 3] - np.array(shape) // 2 @ voxel_axes_mm[:2]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*voxel_axes_mm, origin_mm])

    form_code = "scanner" if has_scanner_geometry else "aligned"
    header = nibabel.Nifti1Header()
    header.set_data_shape((*shape, len(poses)))
    header.set_qform(_LPS_TO_RAS @ affine, form_code)
    header.set_sform(_LPS_TO_RAS @ affine, form_code)
    header.set_xyzt_units("mm")
    if not has_scanner_geometry:
        header["descrip"] = NO_POSITION_DESCRIPTION
    return header


def _is_orthonormal(poses: Array) -> bool:
    """Return True if `poses` (slices, 4, 3) are finite, and their directions are orthonormal."""
    if not np.isfinite(poses).all():
        return False
    directions = poses[:, :3]
    return np.allclose(directions @ directions.swapaxes(1, 2), np.eye(3), atol=_ORTHONORMALITY_TOLERANCE)


def _compute_slice_step_mm(file_name: str, poses: FloatArray) -> FloatArray:
    """Return the vector from one slice's centre to the next, which must be the same for all slices."""
    centers_mm = poses[:, 3]
    step_mm = (centers_mm[-1] - centers_mm[0]) / (len(poses) - 1)
    is_rotated = np.abs(poses[:, :3] - poses[0, :3]).max() > DIRECTION_TOLERANCE
    is_uneven = np.abs(np.diff(centers_mm, axis=0) - step_mm).max() > _SPACING_TOLERANCE_MM
    is_coplanar = abs(step_mm @ poses[0, 2]) < _SPACING_TOLERANCE_MM
    if is_rotated or is_uneven or is_coplanar:
        requirement = "parallel" if is_rotated else "evenly spaced"
        raise ValueError(
            Message(
                f"The {len(poses)} slices of {file_name} are not {requirement}, so one volume cannot hold "
                "them. Select a subset that is, as in ",
                format_keyword("slices", 0),
                ".",
            )
        )
    return step_mm
