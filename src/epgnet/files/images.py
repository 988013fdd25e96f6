"""Read image series from NumPy, MATLAB, NIfTI and DICOM files."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword, join_messages
from epgnet._utils.types import Array, FloatArray, PathLike
from epgnet.files import arrays
from epgnet.files.dicom import is_dicom
from epgnet.files.dicom.pixels import read_pixels
from epgnet.files.dicom.series import read_series
from epgnet.files.nifti import NIFTI_SUFFIXES, read_nifti
from epgnet.files.paths import check_existing_file, get_suffix
from epgnet.files.resampling import resample_map

#: An error message lists at most this many of a file's variables.
_MAX_LISTED_VARIABLE_COUNT = 20


@runtime_checkable
class Scan(Protocol):
    """Data with a geometry: `Images`, or the `Raw` of `read_raw`, whose length is its number of slices."""

    @property
    def header(self) -> Any:
        """The NIfTI header with the geometry, or None."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the images with time last, or that of one slice of raw data."""


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """An array from a file, with its geometry. It can be passed wherever an array is expected.

    Attributes:
        data: The values, with time last. They may be a read-only memory map of the file. DICOM samples
            that the scanner clipped are masked, as in `numpy.ma`, and `Dictionary.match` leaves them out.
        path: The file, or the directory of a DICOM series.
        header: The header of a NIfTI file, or one with the geometry of a DICOM series, and otherwise None.
    """

    data: Array
    path: Path
    header: Any = None

    @property
    def affine(self) -> FloatArray | None:
        """The 4 x 4 matrix from voxel indices to world coordinates, or None if the file has no geometry."""
        return None if self.header is None else self.header.get_best_affine()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return self.data.shape

    def resample_to(self, like: Scan) -> FloatArray:
        """Move this map, such as one of B1 or B0, to the voxels of a scan, by the affines of both.

        Values are interpolated linearly, but never with the zeros or NaNs of the map's background. A map that
        has the scan's shape, and its affine or none, is returned as it is.

        Args:
            like: The scan: images with time last from `read_images`, or raw data from `read_raw`.

        Returns:
            One value for each of its voxels. It is NaN outside this map, and the fitted maps are then too.

        Raises:
            ValueError: If the map is complex or holds several volumes, if the grids differ and one has no
                position in the scanner, or if the map covers none of the voxels.
        """
        validation.check_type("like", like, Scan, "read_images(path) or read_raw(path, sequence)")
        shape = (*like.shape, len(like)) if isinstance(like, Sized) else like.shape[:-1]
        return resample_map(repr(self.path.name), self.data, self.header, shape, like.header)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy, subok=np.ma.isMaskedArray(self.data))

    def __repr__(self) -> str:
        clipped_count = np.count_nonzero(np.ma.getmask(self.data))
        clipped_text = f", with {clipped_count:,} clipped samples" if clipped_count else ""
        return f"Images of shape {self.shape}, {self.data.dtype}, from {self.path.name!r}{clipped_text}"


def read_images(
    path: PathLike,
    samples: int | None = None,
    *,
    variable: str | None = None,
    time_axis: int | None = None,
    series: int | Iterable[int] | None = None,
) -> Images:
    """Read real or complex images from a .npy, .npz, .mat, .nii, .nii.gz or DICOM file, and put time last.

    Args:
        path: The file, or a directory of DICOM files. A file is memory-mapped where its format allows.
        samples: The length of the time axis, such as `sequence.n_samples` or the rank of a basis. The one
            axis of that length is then time. Without it, and in NIfTI files, the last axis is.
        variable: The array to take from a .npz or .mat file. The default is the only one that has two or
            more axes, with `samples` among them.
        time_axis: The axis that is time in the file, counted from 0.
        series: The number of the DICOM series to read, or several, from a directory that holds others too.

    Returns:
        The images, (..., samples), with their geometry if the file has one.

    Raises:
        ValueError: If the file cannot be read, if the variable or the time axis is ambiguous or does not
            match `samples`, or if a keyword does not apply to the file's format.
    """
    if samples is not None:
        samples = validation.check_integer("samples", samples, 1, 2**31)
    if is_dicom(path):
        dicom_path = Path(path).expanduser()
        reason = "is DICOM, whose headers give the order"
        _check_keywords_unset(dicom_path, reason, variable=variable, time_axis=time_axis)
        return _read_dicom_images(dicom_path, samples, series)

    file_path = check_existing_file(path)
    _check_keywords_unset(file_path, "is not DICOM", series=series)
    header = None
    if get_suffix(file_path) in NIFTI_SUFFIXES:
        _check_keywords_unset(file_path, "holds one array, with no name", variable=variable)
        data, header = read_nifti(file_path)
        if time_axis is None:
            time_axis = -1
    elif get_suffix(file_path) in arrays.SUFFIXES:
        data = _load_image_variable(file_path, variable, samples)
    else:
        raise ValueError(
            f"{str(file_path)!r} is not in a known image format. "
            f"Pass one of {', '.join(arrays.SUFFIXES + NIFTI_SUFFIXES)}, or DICOM."
        )
    if data.dtype.kind not in "biufc" or not data.ndim or not data.size:
        raise ValueError(
            f"{str(file_path)!r} holds {data.dtype} of shape {data.shape}. Pass an array of numbers."
        )
    time_axis = _select_time_axis(file_path, data.shape, samples, time_axis)
    return Images(np.moveaxis(data, time_axis, -1), file_path.absolute(), header)


def _check_keywords_unset(path: Path, reason: str, **keywords: object) -> None:
    """Raise `ValueError` if one of `keywords` is not None. `reason` says why it does not apply to `path`."""
    for name, value in keywords.items():
        if value is not None:
            raise ValueError(Message(f"{str(path)!r} {reason}. Leave out ", format_keyword(name), "."))


def _read_dicom_images(path: Path, sample_count: int | None, series: int | Iterable[int] | None) -> Images:
    """Read a DICOM series, and check that each slice has `sample_count` images if that is given."""
    data, header = read_pixels(read_series(path, series))
    if sample_count not in (None, data.shape[-1]):
        raise ValueError(
            f"{str(path)!r} has {data.shape[-1]} images of each slice, but {sample_count} are needed. "
            "Check that no file is missing, and that this is the series that was simulated."
        )
    return Images(data, path.absolute(), header)


def _select_time_axis(
    path: Path, shape: tuple[int, ...], sample_count: int | None, time_axis: int | None
) -> int:
    """Return the validated `time_axis`. Its default is the axis of length `sample_count`, or the last."""
    matching_axes = [axis for axis, length in enumerate(shape) if length == sample_count]
    if time_axis is None and len(matching_axes) > 1:
        raise ValueError(
            Message(
                f"{str(path)!r} has shape {shape}, so more than one axis could hold the {sample_count} "
                "samples. Pass ",
                join_messages(" or ", (format_keyword("time_axis", axis) for axis in matching_axes)),
                ".",
            )
        )
    if time_axis is None:
        time_axis = matching_axes[0] if matching_axes else -1
    time_axis = validation.check_integer("time_axis", time_axis, -len(shape), len(shape) - 1)
    if sample_count in (None, shape[time_axis]):
        return time_axis

    remedy = "Check that the files belong together, and that coefficients come with their basis."
    if matching_axes:
        keyword = format_keyword("time_axis", matching_axes[0])
        remedy = Message(f"If axis {matching_axes[0]} is time, pass ", keyword, ".")
    raise ValueError(
        Message(f"{str(path)!r} has shape {shape}, but its time axis needs {sample_count} samples. ", remedy)
    )


def _load_image_variable(path: Path, requested_name: str | None, sample_count: int | None) -> Array:
    """Load the requested variable of an array file, or else the only one that can hold the images."""
    variables = arrays.list_variables(path)
    if requested_name is None:
        candidates = _list_image_candidates(variables, sample_count)
    else:
        candidates = [requested_name] if requested_name in variables else []
    if len(candidates) == 1:
        return variables[candidates[0]].load()

    descriptions = [f"{name!r} {variable.shape}" for name, variable in variables.items()]
    contents = ", ".join(descriptions[:_MAX_LISTED_VARIABLE_COUNT]) or "nothing"
    if requested_name is not None:
        contents += f", but no {requested_name!r}"
    example_name = next(iter(candidates or variables), "images")
    raise ValueError(
        Message(
            f"{str(path)!r} holds {contents}. Choose one, as in ",
            format_keyword("variable", example_name),
            ".",
        )
    )


def _list_image_candidates(variables: dict[str, arrays.StoredArray], sample_count: int | None) -> list[str]:
    """Return the numeric variables, preferring those with several axes, then those with a matching axis."""
    candidates = [name for name, variable in variables.items() if variable.is_numeric or len(variables) == 1]
    multi_axis_names = [
        name for name in candidates if sum(length > 1 for length in variables[name].shape) > 1
    ]
    candidates = multi_axis_names or candidates
    matching_names = [name for name in candidates if sample_count in variables[name].shape]
    return matching_names or candidates
