"""Write k-space as an ISMRMRD file."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import storage, validation
from epgnet._utils.types import Array, FloatArray, PathLike
from epgnet.files.paths import get_suffix
from epgnet.files.raw.point_times import B0_SIGN_PARAMETER, FIRST_POINT_PARAMETER, split_into_readouts

if TYPE_CHECKING:
    from ismrmrd import Acquisition
    from ismrmrd.xsd import ismrmrdHeader

    from epgnet.reconstruction import KSpace

#: ISMRMRD stores the length of a readout in 16 bits.
_MAX_POINT_COUNT = 2**16 - 1
#: Noise is split into acquisitions of at most this length, so that any amount stays within that limit.
_NOISE_POINTS_PER_ACQUISITION = 1024
#: The range of `voxel_mm`. With 8 or more voxels, the field of view is at least 1 and is not read as metres.
_MIN_VOXEL_MM = 0.125
_MAX_VOXEL_MM = 100
#: The header requires a resonance frequency. This is that of protons at 3 T.
_RESONANCE_FREQUENCY_HZ = 127_732_000
#: Rows run from anterior to posterior and columns to the left, as an axial slice is usually shown.
_AXIAL_DIRECTIONS = {"read_dir": (0, 1, 0), "phase_dir": (1, 0, 0), "slice_dir": (0, 0, 1)}


def write_raw(path: PathLike, kspace: KSpace | Sequence[KSpace], voxel_mm: ArrayLike = (1, 1, 5)) -> None:
    """Write the result of `acquire`, or a list of such slices, as an axial scan in ISMRMRD.

    Args:
        path: A file name that ends in .mrd or .h5.
        kspace: The slices. Each is written with its trajectory and times, and the first with any noise.
        voxel_mm: The distance between rows, between columns, and between slices.

    Raises:
        ValueError: If `path` has another suffix, the slices differ in size, a sample has over 65,535 points,
            `time_ms` is not evenly spaced, or `voxel_mm` is invalid.
        ModuleNotFoundError: If h5py or ismrmrd is not installed.
    """
    from epgnet.files.raw.dependencies import h5py, ismrmrd
    from epgnet.reconstruction.volume import validate_slices

    if get_suffix(storage.check_writable(path)) not in (".mrd", ".h5"):
        raise ValueError(f"path = {str(path)!r} is not an ISMRMRD file name. End it in .mrd or .h5.")
    slices = validate_slices(kspace)
    voxel_mm = validation.check_range("voxel_mm", voxel_mm, _MIN_VOXEL_MM, _MAX_VOXEL_MM)
    if voxel_mm.shape != (3,):
        raise ValueError(f"voxel_mm has shape {voxel_mm.shape}. Pass three distances.")
    point_count = slices[0].data.shape[2]
    if point_count > _MAX_POINT_COUNT:
        raise ValueError(
            f"kspace has {point_count:,} points per sample, and ISMRMRD's limit is {_MAX_POINT_COUNT:,}. "
            "Use fewer."
        )

    # HDF5 crashes the process when a write to disk fails, so it writes to memory.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        group = ismrmrd.file.Folder(file)["dataset"]
        group.header = _build_xml_header(slices[0], len(slices), voxel_mm)
        batches = _generate_acquisition_batches(slices, thickness_mm=voxel_mm[2])
        group.acquisitions = next(batches)
        for batch in batches:
            group.acquisitions.extend(batch)
    with storage.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def _build_xml_header(kspace: KSpace, slice_count: int, voxel_mm: FloatArray) -> ismrmrdHeader:
    """Build a header with one encoding, whose encoded space is the image of `kspace`."""
    from epgnet.files.raw.dependencies import ismrmrd

    xsd = ismrmrd.xsd
    row_count, column_count = kspace.shape
    row_mm, column_mm, thickness_mm = voxel_mm.tolist()
    space = xsd.encodingSpaceType(
        matrixSize=xsd.matrixSizeType(x=row_count, y=column_count, z=1),
        fieldOfView_mm=xsd.fieldOfViewMm(x=row_count * row_mm, y=column_count * column_mm, z=thickness_mm),
    )
    slice_limits = xsd.limitType(minimum=0, maximum=slice_count - 1, center=slice_count // 2)
    encoding = xsd.encodingType(
        encodedSpace=space,
        reconSpace=space,
        encodingLimits=xsd.encodingLimitsType(slice=slice_limits),
        trajectory=xsd.trajectoryType.OTHER,
    )
    conditions = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=_RESONANCE_FREQUENCY_HZ)
    user_values = {FIRST_POINT_PARAMETER: kspace.time_ms is not None, B0_SIGN_PARAMETER: kspace.b0_sign}
    parameters = [
        xsd.userParameterLongType(name=name, value=int(value)) for name, value in user_values.items() if value
    ]
    user_parameters = xsd.userParametersType(userParameterLong=parameters) if parameters else None
    return xsd.ismrmrdHeader(
        experimentalConditions=conditions, encoding=[encoding], userParameters=user_parameters
    )


def _generate_acquisition_batches(
    slices: Sequence[KSpace], thickness_mm: float
) -> Iterator[list[Acquisition]]:
    """Yield the first slice's noise scans, if it has any, and then the readouts of each slice."""
    from epgnet.files.raw.dependencies import ismrmrd

    def build_acquisition(values: Array, positions: Array | None = None, **fields: object) -> Acquisition:
        return ismrmrd.Acquisition.from_array(np.ascontiguousarray(values, np.complex64), positions, **fields)

    noise = slices[0].noise
    if noise is not None:
        noise_flag = 1 << (ismrmrd.ACQ_IS_NOISE_MEASUREMENT - 1)
        noise_scan_count = math.ceil(noise.shape[1] / _NOISE_POINTS_PER_ACQUISITION)
        noise_scans = np.array_split(noise, noise_scan_count, axis=1)
        yield [build_acquisition(values, flags=noise_flag) for values in noise_scans]
    for slice_index, kspace in enumerate(slices):
        position_mm = (0, 0, (slice_index - len(slices) // 2) * thickness_mm)
        # ISMRMRD has no field for the Fourier sign, so the trajectory is negated for a sign of +1.
        trajectory = -(kspace.fourier_sign or -1) * kspace.trajectory
        timing_fields = _list_timing_fields(kspace)
        train_count = len(timing_fields)
        trains = zip(
            np.split(kspace.data.swapaxes(0, 1), train_count, axis=2),
            np.split(trajectory, train_count, axis=1),
            timing_fields,
            strict=True,
        )
        for train in trains:
            yield [
                build_acquisition(
                    values,
                    positions,
                    idx=ismrmrd.EncodingCounters(slice=slice_index),
                    position=position_mm,
                    **_AXIAL_DIRECTIONS,
                    **fields,
                )
                for values, positions, fields in zip(*train, strict=True)
            ]


def _list_timing_fields(kspace: KSpace) -> list[list[dict[str, object]]]:
    """Return the header fields for `time_ms`, by train and sample. Each readout of a sample gets a train."""
    _, sample_count, point_count = kspace.data.shape
    if kspace.time_ms is None:
        return [[{}] * sample_count]
    dwell_ms, first_points_ms = split_into_readouts(kspace.time_ms, sample_count)
    last_point_index = point_count // first_points_ms.shape[1] - 1

    def build_fields(first_point_ms: float) -> dict[str, object]:
        return {
            "sample_time_us": 1000 * dwell_ms,
            "center_sample": min(max(round(-first_point_ms / dwell_ms), 0), last_point_index),
            "user_float": (first_point_ms,),
        }

    return [list(map(build_fields, train_ms)) for train_ms in first_points_ms.T.tolist()]
