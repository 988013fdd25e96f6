"""Read the acquisitions that an ISMRMRD file stores in HDF5, and select them by their flags."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

from epgnet._utils.types import Array, BoolArray, Complex64Array, Float32Array
from epgnet.files.arrays import wrap_read_errors
from epgnet.files.raw.dependencies import ismrmrd
from epgnet.files.raw.readouts import check_file_size

if TYPE_CHECKING:
    import h5py

#: The flags of acquisitions that are no part of the image.
NON_IMAGING_FLAGS = (
    ismrmrd.ACQ_IS_NOISE_MEASUREMENT,
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)
_COMPRESSION_FLAGS = range(ismrmrd.ACQ_COMPRESSION1, ismrmrd.ACQ_COMPRESSION4 + 1)
_FORMAT_NAME = "ISMRMRD in HDF5"
#: The acquisitions in one HDF5 read. It trades the number of calls against the size of each call's buffers.
_READ_BATCH_SIZE = 1024


class AcquisitionGroup(NamedTuple):
    """The contents of one HDF5 group.

    Attributes:
        xml_header: The root element of the XML header.
        headers: A structured array with the header of each acquisition.
        data: The values (coils, points) of each acquisition.
        trajectories: The positions (points, dimensions) of each acquisition.
    """

    xml_header: ElementTree.Element
    headers: Array
    data: list[Complex64Array]
    trajectories: list[Float32Array]


def has_any_flag(headers: Array, *flags: int) -> BoolArray:
    """Test the flags of acquisitions.

    Args:
        headers: The acquisitions' headers.
        *flags: ISMRMRD flags, which are bit numbers counted from 1.

    Returns:
        For each acquisition, whether any of `flags` is set.
    """
    bit_mask = np.uint64(sum(1 << (flag - 1) for flag in flags))
    return (headers["flags"] & bit_mask) != 0


def get_valid_points(header: np.void) -> slice:
    """Return the points of an acquisition that are not marked to be discarded.

    Args:
        header: The acquisition's header.

    Returns:
        The range that `discard_pre` and `discard_post` leave.
    """
    stop = max(int(header["number_of_samples"]) - int(header["discard_post"]), 0)
    return slice(int(header["discard_pre"]), stop)


def read_groups(path: Path) -> list[AcquisitionGroup]:
    """Read every HDF5 group that holds acquisitions. Converters put a scan's noise in a separate group.

    Args:
        path: The ISMRMRD file.

    Returns:
        The groups, in the file's order.

    Raises:
        ValueError: If the file is corrupt, compressed or too large.
    """
    with wrap_read_errors(path, _FORMAT_NAME):
        file = ismrmrd.File(path, "r")
    with file:
        with wrap_read_errors(path, _FORMAT_NAME):
            groups = [file[key] for key in file if file[key].has_header() and file[key].has_acquisitions()]
            datasets = [group.acquisitions.data for group in groups]
        readout_count = sum(getattr(dataset, "size", 0) for dataset in datasets)
        check_file_size(repr(str(path)), path.stat().st_size, readout_count)
        with wrap_read_errors(path, _FORMAT_NAME, ElementTree.ParseError, AttributeError):
            return [_read_group(dataset) for dataset in datasets]


def _read_group(dataset: "h5py.Dataset") -> AcquisitionGroup:
    """Read a dataset of acquisitions, and the XML header of its group."""
    # The ismrmrd package's parser rejects a header that lacks any element, as other programs' often do.
    xml_header = ElementTree.fromstring(dataset.parent["xml"][0].rstrip(b"\0"))
    batch_starts = range(0, dataset.size, _READ_BATCH_SIZE)
    records = np.concatenate([dataset[start : start + _READ_BATCH_SIZE] for start in batch_starts])
    headers = np.empty(len(records), ismrmrd.hdf5.acquisition_header_dtype)
    for field_name in headers.dtype.names or ():
        headers[field_name] = records["head"][field_name]
    if has_any_flag(headers, *_COMPRESSION_FLAGS).any():
        raise ValueError("its data are compressed")
    if not any(positions.size for positions in records["traj"]):
        headers["trajectory_dimensions"] = 0  # some programs set it although they store no trajectory

    group = AcquisitionGroup(xml_header, headers, data=[], trajectories=[])
    for values, positions, coil_count, point_count, dimension_count in zip(
        records["data"],
        records["traj"],
        headers["active_channels"].tolist(),
        headers["number_of_samples"].tolist(),
        headers["trajectory_dimensions"].tolist(),
        strict=True,
    ):
        group.data.append(values.view(np.complex64).reshape(coil_count, point_count))
        group.trajectories.append(positions.reshape(point_count, dimension_count))
    return group


def find_flagged_noise(
    file_name: str, groups: list[AcquisitionGroup], coil_count: int
) -> Complex64Array | None:
    """Find the acquisitions that are flagged as noise, in the last of `groups` that has any.

    Args:
        file_name: The quoted path, for messages.
        groups: The groups of the file.
        coil_count: The number of coils in the imaging data.

    Returns:
        The noise samples (coils, points), or None if there are none.

    Raises:
        ValueError: If a noise scan does not have `coil_count` coils.
    """
    for group in reversed(groups):
        is_noise = has_any_flag(group.headers, ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
        noise = concatenate_noise(file_name, group, is_noise, coil_count)
        if noise is not None:
            return noise
    return None


def concatenate_noise(
    file_name: str, group: AcquisitionGroup, is_noise: BoolArray, coil_count: int
) -> Complex64Array | None:
    """Concatenate the valid points of noise scans.

    Args:
        file_name: The quoted path, for messages.
        group: The acquisitions.
        is_noise: For each acquisition, whether it is a noise scan.
        coil_count: The number of coils in the imaging data.

    Returns:
        The noise samples (coils, points). None if there are none, or if all are zero, as simulators write.

    Raises:
        ValueError: If a noise scan does not have `coil_count` coils.
    """
    noise_scans = []
    for index in np.flatnonzero(is_noise):
        values = group.data[index]
        if len(values) != coil_count:
            raise ValueError(
                f"{file_name} has a noise scan of {len(values)} coils, but the data have {coil_count}. "
                "Pass the noise that was recorded with this scan."
            )
        noise_scans.append(values[:, get_valid_points(group.headers[index])])
    if not any(values.any() for values in noise_scans):
        return None
    return np.concatenate(noise_scans, axis=1)
