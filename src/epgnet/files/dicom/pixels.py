"""Read the pixels of a series, in units that are comparable between its images."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils.types import Array, BoolArray, Complex64Array, Float32Array, FloatArray
from epgnet.files import arrays
from epgnet.files.dicom.frames import Frame, wrap_pydicom_errors
from epgnet.files.dicom.series import Series

if TYPE_CHECKING:
    from nibabel import Nifti1Header
    from pydicom import Dataset

#: The values that stand for a phase of 2 pi: in radians, degrees, 12 bits, milliradians and Siemens's units.
_PHASE_PERIODS = (2 * np.pi, 360, 4096, 2000 * np.pi, 8192)
#: The phases must span this fraction of a period to identify it. A finite number of pixels never spans all.
_MIN_PHASE_SPAN_RATIO = 0.97
#: Rounding may take the phases this far beyond their nominal range.
_MAX_PHASE_SPAN_RATIO = 1.001
#: Scanners also clip at 12 bits where the header states 16.
_MAX_12_BIT_VALUE = 4095
#: NIfTI-1 stores the size of an axis as a signed 16-bit integer.
_MAX_NIFTI1_SIZE = 2**15 - 1


def read_pixels(series: Series) -> tuple[Array, Nifti1Header]:
    """Read the images of a series.

    Args:
        series: The frames to read.

    Returns:
        The images (rows, columns, slices, samples), and a NIfTI header that holds only their geometry. A
        single slice has no slice axis. The images are complex64 if the series has two parts, and otherwise
        float32. If any samples are clipped, they are a masked array.

    Raises:
        ValueError: If the images are too large, a file cannot be decoded, or the phase has an unknown unit.
    """
    slice_count = len(series.slices)
    sample_count = len(series.slices[0])
    shape = (*series.slices[0][0].shape, slice_count, sample_count)
    is_complex = len(series.parts) > 1
    dtype = np.complex64 if is_complex else np.float32
    arrays.check_loadable_size(shape, dtype)
    data: Array = np.empty(shape, dtype, order="F")
    is_clipped = np.zeros(shape, bool, order="F")
    outputs = [data.real, data.imag] if is_complex else [data]
    for output, (part_name, slices) in zip(outputs, series.parts.items(), strict=True):
        is_at_limit = _read_part_into(output, slices)
        if part_name != "phase":
            is_clipped |= is_at_limit
    if "phase" in series.parts:
        _convert_polar_to_complex(series, data)

    images = np.ma.MaskedArray(data, is_clipped) if is_clipped.any() else data
    if slice_count == 1:
        images = images[:, :, 0]
    return images, _build_nifti_header(shape, series.affine)


def _build_nifti_header(shape: tuple[int, ...], affine: FloatArray) -> Nifti1Header:
    """Build a NIfTI header that holds only a shape and an affine."""
    import nibabel

    header = nibabel.Nifti2Header() if max(shape) > _MAX_NIFTI1_SIZE else nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    return header


def _read_part_into(output: Float32Array, slices: list[list[Frame]]) -> BoolArray:
    """Fill `output` with rescaled frames, reading each file once. Return which pixels are clipped."""
    from pydicom.pixels import pixel_array

    frames_by_path = defaultdict(list)
    for slice_index, frames in enumerate(slices):
        for sample_index, frame in enumerate(frames):
            frames_by_path[frame.path].append((frame, np.s_[:, :, slice_index, sample_index]))
    is_at_limit = np.zeros(output.shape, bool, order="F")
    is_at_12_bit_limit = np.zeros(output.shape, bool, order="F")
    max_stored_value = 0
    for path, indexed_frames in frames_by_path.items():
        dataset = _read_decodable_dataset(path)
        with wrap_pydicom_errors(path):
            for frame, output_index in indexed_frames:
                stored_values = pixel_array(dataset, index=frame.frame_index)
                output[output_index] = stored_values * frame.rescale_slope + frame.rescale_intercept
                if frame.clipping_range is None:
                    continue
                min_value, max_value = frame.clipping_range
                is_signed = min_value * frame.rescale_slope + frame.rescale_intercept < 0
                is_at_minimum = is_signed & (stored_values == min_value)
                is_at_limit[output_index] = is_at_minimum | (stored_values == max_value)
                is_at_12_bit_limit[output_index] = stored_values == _MAX_12_BIT_VALUE
                max_stored_value = max(max_stored_value, int(stored_values.max()))
    if max_stored_value == _MAX_12_BIT_VALUE:
        is_at_limit |= is_at_12_bit_limit
    return is_at_limit


def _read_decodable_dataset(path: Path) -> Dataset:
    """Read a file with its pixel data. Raise `ValueError` if no decoder for its compression is installed."""
    import pydicom
    from pydicom.pixels import get_decoder

    with wrap_pydicom_errors(path):
        dataset = pydicom.dcmread(path)
        transfer_syntax = dataset.file_meta.TransferSyntaxUID
        decoder = get_decoder(transfer_syntax)
    if not decoder.is_available:
        plugins = "; ".join(decoder.missing_dependencies).replace("requires gdcm", "requires python-gdcm")
        raise ValueError(
            f"{str(path)!r} is compressed as {transfer_syntax.name}, for which pydicom needs one of these "
            f"decoders: {plugins}. Install one, or export the series uncompressed."
        )
    return dataset


def _convert_polar_to_complex(series: Series, data: Complex64Array) -> None:
    """Convert `data` in place, whose real part holds magnitudes and whose imaginary part holds phases."""
    period = _infer_phase_period(series.path, series.parts["phase"][0][0].rescale_intercept, data.imag)
    radians_per_unit = np.float32(2 * np.pi / period)
    for volume in np.moveaxis(data, -1, 0):
        volume[...] = volume.real * np.exp(1j * radians_per_unit * volume.imag)


def _infer_phase_period(path: Path, rescale_intercept: float, phase: Float32Array) -> float:
    """Return the value that stands for 2 pi in `phase`.

    Siemens and Philips store the phase from zero up, with an intercept of minus half a period. Otherwise the
    range of the values gives the period, because the noise around an object takes every phase.
    """
    min_phase = phase.min()
    max_phase = phase.max()
    phase_limit = -_MAX_PHASE_SPAN_RATIO * rescale_intercept
    if rescale_intercept < 0 and min_phase >= -phase_limit and max_phase <= phase_limit:
        return -2 * rescale_intercept
    span = float(max_phase - min_phase)
    for period in _PHASE_PERIODS:
        if _MIN_PHASE_SPAN_RATIO * period <= span <= _MAX_PHASE_SPAN_RATIO * period:
            return period
    raise ValueError(
        f"The phase images in {str(path)!r} range from {min_phase:g} to {max_phase:g}, in a unit that is "
        "not stated. Use the magnitude images alone, or export real and imaginary images."
    )
