"""Move a measured map, such as one of B1 or B0, to the voxels of a scan. nibabel is imported on use."""

from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.files.nifti import get_scanner_affine, pad_to_volume_shape

if TYPE_CHECKING:
    from nibabel import Nifti1Header

#: Two affines describe the same voxels if they agree to this, which allows for rounding in files' headers.
_AFFINE_TOLERANCE_MM = 1e-2


def resample_map(
    file_name: str,
    data: Array,
    header: "Nifti1Header | None",
    target_shape: tuple[int, ...],
    target_header: "Nifti1Header | None",
) -> FloatArray:
    """Interpolate a map linearly at the centres of other voxels.

    Args:
        file_name: The quoted name of the map's file, for messages.
        data: The map's real values. NaN, infinite and masked ones are unknown.
        header: Its geometry, or None.
        target_shape: The shape of the result.
        target_header: The geometry of the result, or None.

    Returns:
        The values in `target_shape`. A map that is already on those voxels is not interpolated. A voxel is
        NaN if it lies outside the map or in an unknown voxel, and zero if it lies in the map's background.

    Raises:
        ValueError: If the map is complex or holds several volumes, if the grids differ and one has no
            position in the scanner, or if the map covers none of the voxels.
    """
    if np.iscomplexobj(data):
        raise ValueError(f"{file_name} holds complex values. Pass a map of real numbers.")
    values = np.ma.filled(data.astype(np.float64), np.nan)
    has_same_shape = _drop_unit_axes(values.shape) == _drop_unit_axes(target_shape)
    if has_same_shape and _is_same_position(header, target_header):
        return values.reshape(target_shape)

    affine = get_scanner_affine(header)
    target_affine = get_scanner_affine(target_header)
    if affine is None or target_affine is None:
        mismatch = f"shape {values.shape}, not {target_shape}"
        if has_same_shape:
            mismatch = "another affine (position, orientation or voxel size) than the images"
        subject = "it has" if affine is None else "the images have"
        raise ValueError(
            f"{file_name} has {mismatch}, and cannot be resampled: {subject} no position in the scanner (no "
            "affine, or a placeholder such as the identity). Pass files with the scanner's geometry, or a "
            "map on the images' voxels."
        )
    if _drop_unit_axes((*values.shape[3:], *target_shape[3:])):
        raise ValueError(
            f"{file_name} has shape {values.shape}, and the images' voxels {target_shape}. Only a single "
            "volume can be resampled: pass one with up to three axes."
        )
    volume = values.reshape(pad_to_volume_shape(values.shape)[:3])
    result = _interpolate_volume(volume, affine, pad_to_volume_shape(target_shape)[:3], target_affine)
    if np.isnan(result).all():
        raise ValueError(f"{file_name} covers none of the images' voxels. Pass a map of the same slices.")
    return result.reshape(target_shape)


def _drop_unit_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length > 1]


def _is_same_position(header: "Nifti1Header | None", other_header: "Nifti1Header | None") -> bool:
    """Return whether two affines agree. An array without one is taken to be on the other's voxels."""
    if header is None or other_header is None:
        return True
    return np.allclose(header.get_best_affine(), other_header.get_best_affine(), atol=_AFFINE_TOLERANCE_MM)


def _interpolate_volume(
    volume: FloatArray, affine: FloatArray, target_shape: tuple[int, ...], target_affine: FloatArray
) -> FloatArray:
    """Interpolate between the measured voxels only, so that the background does not bias the edge."""
    from nibabel import Nifti1Image
    from nibabel.processing import resample_from_to

    def sample_values(values: Array, order: int, mode: str) -> FloatArray:
        image = Nifti1Image(values.astype(np.float64), affine)
        return resample_from_to(image, (target_shape, target_affine), order, mode).get_fdata()

    is_known = np.isfinite(volume)
    is_measured = is_known & ~_find_background(volume)
    # "grid-constant" extends the map to the outer faces of its voxels, so a single slice has its thickness.
    result = np.where(sample_values(is_known, 0, "grid-constant") > 0, 0, np.nan)
    return np.divide(
        sample_values(np.where(is_measured, volume, 0), 1, "nearest"),
        sample_values(is_measured, 1, "nearest"),
        out=result,
        where=sample_values(is_measured, 0, "grid-constant") > 0,
    )


def _find_background(volume: FloatArray) -> BoolArray:
    """Return the zeros that mark missing values. A signed map also crosses zero, but not in whole blocks."""
    from scipy import ndimage

    is_zero = volume == 0
    if not (volume < 0).any():
        return is_zero
    return ndimage.binary_opening(is_zero, np.ones(np.minimum(volume.shape, 2), bool))
