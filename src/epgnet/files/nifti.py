"""Read an image series from a NIfTI file, and write one map to a NIfTI file. nibabel is imported on use."""

import gzip
import math
import os
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils.types import Array, FloatArray
from epgnet.files import arrays
from epgnet.files.paths import get_suffix

if TYPE_CHECKING:
    from nibabel import Nifti1Header

NIFTI_SUFFIXES = (".nii", ".nii.gz")

_QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
_QFORM_FIELDS = ("qform_code", *_QUATERNION_FIELDS, "qoffset_x", "qoffset_y", "qoffset_z")
_SFORM_FIELDS = ("sform_code", "srow_x", "srow_y", "srow_z")
#: NIfTI-1 stores the length of each axis as an int16.
_MAX_NIFTI1_AXIS_LENGTH = 2**15 - 1
#: The bits of `xyzt_units` that hold the spatial unit.
_SPATIAL_UNIT_MASK = 0b111
#: The millimetres in the units that those bits name: metre and micrometre. Any other is taken as millimetres.
_MM_PER_SPATIAL_UNIT = {1: 1e3, 3: 1e-3}
#: The `sform_code` or `qform_code` of a scanner's own coordinates.
_SCANNER_FORM_CODE = 1
#: The `descrip` of a header whose voxel sizes are real, but whose position and orientation are placeholders.
NO_POSITION_DESCRIPTION = "no position in the scanner"


def pad_to_volume_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape`, extended with axes of length 1 to at least three axes."""
    return shape + (1,) * (3 - len(shape))


def get_scanner_affine(header: "Nifti1Header | None") -> FloatArray | None:
    """Return the affine of `header` in mm, or None if it is missing, singular or only a placeholder."""
    if header is None or header["descrip"] == NO_POSITION_DESCRIPTION.encode():
        return None
    form_code = header["sform_code"] or header["qform_code"]
    affine = header.get_best_affine()
    is_placeholder = not form_code or (form_code != _SCANNER_FORM_CODE and np.array_equal(affine, np.eye(4)))
    if is_placeholder or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        return None
    mm_per_unit = _MM_PER_SPATIAL_UNIT.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_MASK, 1)
    return np.diag([mm_per_unit, mm_per_unit, mm_per_unit, 1]) @ affine


def read_nifti(path: Path) -> tuple[Array, "Nifti1Header"]:
    """Read a NIfTI-1 or NIfTI-2 file.

    Args:
        path: A .nii or .nii.gz file.

    Returns:
        The values with the header's scaling applied, and the header. Values that are neither compressed nor
        scaled are memory-mapped.

    Raises:
        ValueError: If the file is corrupt, or too large to load.
    """
    import nibabel

    is_compressed = get_suffix(path) == ".nii.gz"
    header_errors = (nibabel.wrapstruct.WrapStructError, nibabel.spatialimages.HeaderDataError)
    with (
        arrays.wrap_read_errors(path, "a NIfTI file", *header_errors),
        gzip.open(path) if is_compressed else path.open("rb") as stream,
    ):
        header = _read_header(stream)
        proxy = nibabel.arrayproxy.ArrayProxy(stream, header, mmap="r")
        is_scaled = (proxy.slope, proxy.inter) != (1, 0)
        expected_byte_count = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
        if not is_compressed and expected_byte_count > path.stat().st_size:
            raise ValueError("it is shorter than its header says")
        if not (is_scaled or is_compressed):
            return np.asarray(proxy), header

        # Read one volume at a time: nibabel would hold the whole series twice, or in double precision.
        dtype = np.result_type(proxy.dtype, np.float32) if is_scaled else proxy.dtype
        arrays.check_loadable_size(proxy.shape, dtype)
        data = np.empty(proxy.shape, dtype, order="F")
        for volume_index in range(proxy.shape[-1]):
            data[..., volume_index] = proxy[..., volume_index]
        stream.seek(0, os.SEEK_END)  # gzip verifies its checksum only at the end
        return data, header


def _read_header(stream: BufferedIOBase) -> "Nifti1Header":
    """Read a header, and correct the two defects that the standard's reference library corrects."""
    from nibabel import Nifti1Header, Nifti2Header

    is_nifti2 = Nifti2Header.may_contain_header(stream.read(Nifti2Header.sizeof_hdr))
    stream.seek(0)
    header_class = Nifti2Header if is_nifti2 else Nifti1Header
    header = header_class.from_fileobj(stream)
    # With too small an offset, nibabel would read the header as data.
    header["vox_offset"] = max(header["vox_offset"], header.single_vox_offset)
    # With a norm above 1, nibabel would raise an error.
    quaternion_norm = np.linalg.norm([header[field] for field in _QUATERNION_FIELDS])
    if quaternion_norm > 1:
        for field in _QUATERNION_FIELDS:
            header[field] /= quaternion_norm
    header.get_best_affine()  # an invalid geometry raises here, where the error can name the file
    return header


def write_nifti_map(path: Path, map_name: str, values: Array, source_header: "Nifti1Header | None") -> None:
    """Write one map as float32.

    Args:
        path: A .nii or .nii.gz file.
        map_name: The map's name, which the header's description records.
        values: The map, in any shape.
        source_header: The header whose geometry to copy, or None for the identity affine.
    """
    import nibabel

    volume = values.astype(np.float32).reshape(pad_to_volume_shape(values.shape))
    image_class = nibabel.Nifti1Image if max(volume.shape) <= _MAX_NIFTI1_AXIS_LENGTH else nibabel.Nifti2Image
    image = image_class(volume, np.eye(4) if source_header is None else None)
    if source_header is not None:
        _copy_geometry(source_header, image.header)
    image.header["descrip"] = _format_description(map_name)
    image.to_filename(path)


def _copy_geometry(source: "Nifti1Header", destination: "Nifti1Header") -> None:
    """Copy only the geometry: the source's dtype, scaling and display range apply to its own values.

    The fields are copied one by one, because a rounded or unused one may not survive conversion to an affine.
    """
    for field in (*_QFORM_FIELDS, *_SFORM_FIELDS):
        destination[field] = source[field]
    destination["pixdim"][:4] = source["pixdim"][:4]
    if not (source["sform_code"] or source["qform_code"]):
        destination.set_sform(source.get_best_affine(), "aligned")
    destination["xyzt_units"] = source["xyzt_units"] & _SPATIAL_UNIT_MASK


def is_written_map(path: Path, map_name: str) -> bool:
    """Return whether `write_nifti_map` wrote `path` for `map_name`, and not some other program."""
    import nibabel

    try:
        description = nibabel.load(path).header["descrip"]  # type: ignore[index]
    except Exception:  # the file is missing, or nibabel raises one of its many errors for a corrupt one
        return False
    return bool(description == _format_description(map_name).encode())


def _format_description(map_name: str) -> str:
    """Return the `descrip` field that marks a file as a map from this package."""
    return f"epgnet {map_name}"
