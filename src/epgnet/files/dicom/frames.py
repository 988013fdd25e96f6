"""Read the header of each DICOM frame. All tags that differ between vendors are interpreted here.

No tag that describes the patient is read.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from epgnet.files import arrays
from epgnet.files.dicom import is_dicom
from epgnet.files.dicom.tags import FrameTags, list_frame_tags

#: Every file's header is read, so this bounds the time spent on a directory that holds a whole archive.
MAX_FILES = 200_000
_MR_STORAGE_CLASSES = (
    "1.2.840.10008.5.1.4.1.1.4",  # classic
    "1.2.840.10008.5.1.4.1.1.4.1",  # enhanced
    "1.2.840.10008.5.1.4.1.1.4.4",  # converted from classic to enhanced
)

#: The parts of a complex image, in the order in which GE numbers them.
_PARTS = ("magnitude", "phase", "real", "imaginary")
_PARTS_BY_CODE = {
    "MAGNITUDE": "magnitude",
    "M": "magnitude",
    "PHASE": "phase",
    "P": "phase",
    "REAL": "real",
    "R": "real",
    "CR": "real",
    "IMAGINARY": "imaginary",
    "I": "imaginary",
}
#: The `ScanningSequence` code for each value of an enhanced file's `EchoPulseSequence`.
_SCANNING_SEQUENCE_CODES = {"SPIN": "SE", "GRADIENT": "GR"}
#: The `ImageType` values of a parameter map.
_MAP_TYPE_PATTERN = re.compile(r"(?!PHASE).*[ _]MAP|UNSPECIFIED|B[01]|ADC")
#: In these GE sequences, the first "echo" is a field map in Hz, and the second its magnitude image.
_GE_FIELD_MAP_SEQUENCES = ("b0map", "3db0map")

#: The timing fields, including counters, are the tags of the acquisition and relationship groups whose
#: keyword matches this pattern.
_TIMING_KEYWORD_PATTERN = re.compile(
    r"Time|Delay|Interval|Duration|Length|Angle|Number|Index|Identifier|BValue"
)
_TIMING_GROUPS = (0x0018, 0x0020)
#: The timing fields that give the sequence, or an image's position in it.
_MODELLED_FIELDS = (
    "RepetitionTime",
    "EchoTime",
    "EffectiveEchoTime",
    "InversionTime",
    "InversionTimes",
    "FlipAngle",
    "EchoNumbers",
    "SeriesNumber",
    "AcquisitionNumber",
    "FrameAcquisitionNumber",
    "InstanceNumber",
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "FrameAcquisitionDateTime",
)
#: The timing fields that do not change the signal. Any other must be constant if the scan is simulated.
_IRRELEVANT_FIELDS = (
    "AcquisitionDuration",
    "FrameAcquisitionDuration",
    "FrameReferenceDateTime",
    "TimeOfLastCalibration",
    "TimeOfSecondaryCapture",
    "DimensionIndexValues",
    "InStackPositionNumber",
    "NumberOfAverages",
)

#: Identifies an intensity scale: GE's analog and digital receiver gains, the UID of a Philips series that
#: lacks its private scale factors, or None for a Philips series that has them.
type GainKey = tuple[float, float] | str | None


class Frame(NamedTuple):
    """The header of one image. A number that the header lacks is 0.

    Attributes:
        path: The file.
        frame_index: The index among the frames of that file.
        instance_uid: The file's `SOPInstanceUID`.
        series_uid: The `SeriesInstanceUID`.
        series_number: The number of the series, as the scanner shows it.
        description: The description of the series, or else the name of its protocol.
        part: `"magnitude"`, `"phase"`, `"real"` or `"imaginary"`.
        is_map: Whether it is a parameter map that the scanner computed from other frames.
        is_derived: Whether the scanner computed it. The header need not say what it holds.
        is_mosaic: Whether it tiles several slices.
        shape: The number of rows and columns.
        position_mm: The centre of the first pixel.
        orientation: The direction cosines along a row, and then along a column.
        pixel_spacing_mm: The distance between rows, and between columns.
        thickness_mm: The slice thickness.
        frame_of_reference_uid: Positions are comparable only between frames in which this is equal.
        rescale_slope: The factor that, with `rescale_intercept`, makes stored values proportional to signal.
        rescale_intercept: The offset that is added after `rescale_slope`.
        gain_key: Intensities are comparable only between frames in which this is equal.
        tr_ms: The repetition time.
        te_ms: The echo time.
        ti_ms: The inversion time, in ms.
        echo_number: The number of the echo, counted from 1.
        clipping_range: The stored values at which a pixel is clipped, or None if it cannot be.
        time_point: The temporal position.
        acquisition_order: A key that sorts the frames of one time point in the order of their acquisition.
        flip_deg: The flip angle.
        has_variable_flip: Whether the flip angle varies within the train.
        echo_train_length: The number of refocusing pulses after each excitation.
        scanning_sequence: The codes of `ScanningSequence`, such as `"SE"`, `"GR"` and `"IR"`.
        unmodelled_features: The features that change the contrast, but that the header does not describe.
        other_timing: The keyword and value of each timing field that is neither modelled nor irrelevant.
    """

    path: Path
    frame_index: int
    instance_uid: str
    series_uid: str
    series_number: int
    description: str
    part: str
    is_map: bool
    is_derived: bool
    is_mosaic: bool
    shape: tuple[int, int]
    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing_mm: tuple[float, ...]
    thickness_mm: float
    frame_of_reference_uid: str
    rescale_slope: float
    rescale_intercept: float
    gain_key: GainKey
    tr_ms: float
    te_ms: float
    ti_ms: float
    echo_number: int
    clipping_range: tuple[int, int] | None
    time_point: int
    acquisition_order: tuple[float, ...]
    flip_deg: float
    has_variable_flip: bool
    echo_train_length: int
    scanning_sequence: frozenset[str]
    unmodelled_features: tuple[str, ...]
    other_timing: tuple[tuple[str, str], ...]


@contextmanager
def wrap_pydicom_errors(path: Path) -> Iterator[None]:
    """Convert pydicom's errors to one that names the file. Hide its warnings, which quote the header.

    Args:
        path: The file that is read in this context.

    Raises:
        ValueError: If pydicom cannot read the file.
    """
    from pydicom import errors

    error_types = (errors.InvalidDicomError, errors.BytesLengthException, AttributeError, StopIteration)
    with warnings.catch_warnings(), arrays.wrap_read_errors(path, "a DICOM image", *error_types):
        warnings.simplefilter("ignore")
        yield


def read_frames(path: Path) -> list[Frame]:
    """Read the headers of MR images. Other files are skipped.

    Args:
        path: A file, or a directory, which is searched recursively.

    Returns:
        The frames, sorted by file name.

    Raises:
        ValueError: If there are no MR images or over `MAX_FILES` files, or a DICOM file is corrupt.
    """
    frames = []
    for file_path in filter(is_dicom, _list_files(path)):
        frames += _read_file_frames(file_path)
    if not frames:
        raise ValueError(f"{str(path)!r} holds no MR images in DICOM format. Pass the directory of a scan.")
    return frames


def _list_files(path: Path) -> list[Path]:
    """Return the sorted files below a directory, or `path` itself if it is a file."""
    if not path.is_dir():
        return [path]
    all_paths = (Path(directory, name) for directory, _, names in os.walk(path) for name in names)
    file_paths = sorted(islice(all_paths, MAX_FILES + 1))
    if len(file_paths) > MAX_FILES:
        raise ValueError(f"{str(path)!r} holds over {MAX_FILES:,} files. Pass the directory of one series.")
    return file_paths


def _read_file_frames(path: Path) -> list[Frame]:
    """Return the frames of one DICOM file, or none if it is not an MR image."""
    import pydicom

    with wrap_pydicom_errors(path):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        is_mr_image = (
            header.file_meta.get("MediaStorageSOPClassUID") in _MR_STORAGE_CLASSES
            or header.get("SOPClassUID") in _MR_STORAGE_CLASSES
        )
        if not header or (is_mr_image and "Rows" not in header):
            raise ValueError("it ends before its image")
        if not is_mr_image:
            return []
        return [_build_frame(path, index, tags) for index, tags in enumerate(list_frame_tags(header))]


def _build_frame(path: Path, frame_index: int, tags: FrameTags) -> Frame:
    """Interpret the tags of one frame."""
    image_types = tags.get_codes("FrameType", "ImageType")
    is_map = _is_parameter_map(tags, image_types)
    series_uid = tags.get_text("SeriesInstanceUID")
    scanning_sequence = _read_scanning_sequence(tags)
    rescale_slope, rescale_intercept, gain_key = _read_scaling(tags, is_map, series_uid)
    return Frame(
        path=path,
        frame_index=frame_index,
        instance_uid=tags.get_text("SOPInstanceUID"),
        series_uid=series_uid,
        series_number=int(tags.get_number("SeriesNumber")),
        description=tags.get_text("SeriesDescription") or tags.get_text("ProtocolName"),
        part="magnitude" if is_map else _read_part(tags, image_types),
        is_map=is_map,
        is_derived="DERIVED" in image_types,
        is_mosaic="MOSAIC" in image_types or "VFRAME" in image_types,  # Siemens's term, and UIH's
        shape=(int(tags.get_number("Rows")), int(tags.get_number("Columns"))),
        position_mm=tags.get_numbers("ImagePositionPatient"),
        orientation=tags.get_numbers("ImageOrientationPatient"),
        pixel_spacing_mm=tags.get_numbers("PixelSpacing"),
        thickness_mm=tags.get_number("SliceThickness"),
        frame_of_reference_uid=tags.get_text("FrameOfReferenceUID"),
        rescale_slope=rescale_slope,
        rescale_intercept=rescale_intercept,
        gain_key=gain_key,
        tr_ms=tags.get_number("RepetitionTime"),
        te_ms=tags.get_number("EffectiveEchoTime", "EchoTime"),
        ti_ms=_read_inversion_time_ms(tags),
        echo_number=int(tags.get_number("EchoNumbers")),
        clipping_range=None if is_map else _read_clipping_range(tags),
        time_point=int(tags.get_number("TemporalPositionIndex", "TemporalPositionIdentifier")),
        acquisition_order=_read_acquisition_order(tags, frame_index),
        flip_deg=tags.get_number("FlipAngle"),
        has_variable_flip=tags.get_text("VariableFlipAngleFlag") == "Y",
        echo_train_length=_read_echo_train_length(tags, scanning_sequence),
        scanning_sequence=scanning_sequence,
        unmodelled_features=_list_unmodelled_features(tags),
        other_timing=_list_other_timing(tags),
    )


def _is_parameter_map(tags: FrameTags, image_types: list[str]) -> bool:
    """Return True for a map that the scanner computed, or a colour rendering of one."""
    is_color = tags.get_number("SamplesPerPixel") > 1
    is_ge_field_map = (
        tags.get_text("GESequenceName").lower() in _GE_FIELD_MAP_SEQUENCES
        and tags.get_number("EchoNumbers") == 1
    )
    is_in_hz = tags.get_codes("RescaleType") == ["HZ"]
    return is_color or is_ge_field_map or is_in_hz or any(map(_MAP_TYPE_PATTERN.fullmatch, image_types))


def _read_part(tags: FrameTags, image_types: list[str]) -> str:
    """Return the frame's part of the complex image. GE states it only in a private tag."""
    ge_index = tags.get_number("GEPart", default=-1)
    if ge_index in range(len(_PARTS)):
        return _PARTS[int(ge_index)]
    codes = tags.get_codes("ComplexImageComponent") + image_types
    return next((_PARTS_BY_CODE[code] for code in codes if code in _PARTS_BY_CODE), "magnitude")


def _read_scanning_sequence(tags: FrameTags) -> frozenset[str]:
    """Return the codes of `ScanningSequence`, and their equivalents in an enhanced file."""
    enhanced_codes = [
        _SCANNING_SEQUENCE_CODES.get(code, code) for code in tags.get_codes("EchoPulseSequence")
    ]
    return frozenset(tags.get_codes("ScanningSequence") + enhanced_codes)


def _read_echo_train_length(tags: FrameTags, scanning_sequence: frozenset[str]) -> int:
    """Return the number of refocusing pulses in a shot. In echo-planar imaging, the tags count lines."""
    if "EP" in scanning_sequence:
        return 1
    return int(tags.get_number("RFEchoTrainLength", "EchoTrainLength"))


def _read_inversion_time_ms(tags: FrameTags) -> float:
    """Return the standard inversion time, or else the delay of a Philips inversion prepulse, or else 0."""
    has_prepulse = tags.get_text("PhilipsPrepulseType") == "INV"
    prepulse_delay_ms = tags.get_number("PhilipsPrepulseDelay") if has_prepulse else 0
    return max(tags.get_number("InversionTimes", "InversionTime"), 0) or prepulse_delay_ms


def _read_acquisition_order(tags: FrameTags, frame_index: int) -> tuple[float, ...]:
    """Return a frame's clock time and counters, from the most reliable to the least."""
    date_time = tags.get_text("FrameAcquisitionDateTime") or tags.get_text("AcquisitionDateTime")
    date = date_time[:8] or tags.get_text("AcquisitionDate")
    time = re.split("[+-]", date_time[8:])[0] or tags.get_text("AcquisitionTime").replace(":", "")
    return (
        float(date.replace(".", "") or 0),
        float(time.ljust(6, "0")),
        tags.get_number("SeriesNumber"),
        tags.get_number("FrameAcquisitionNumber", "AcquisitionNumber"),
        tags.get_number("EchoNumbers"),
        tags.get_number("InstanceNumber"),
        frame_index,
        tags.get_number("NominalCardiacTriggerDelayTime", "TriggerTime"),
    )


def _read_clipping_range(tags: FrameTags) -> tuple[int, int] | None:
    """Return the minimum and maximum stored value. Return None for Philips, which scales images to fit."""
    if tags.get_number("PhilipsSlope"):
        return None
    level_count = 2 ** int(tags.get_number("BitsStored", default=16))
    min_value = -level_count // 2 if tags.get_number("PixelRepresentation") else 0
    return min_value, min_value + level_count - 1


def _read_scaling(tags: FrameTags, is_map: bool, series_uid: str) -> tuple[float, float, GainKey]:
    """Return the slope and intercept that make stored values proportional to the signal, and the gain key.

    Philips scales each series for display, and only its private tags undo that. GE does not document how its
    receiver gains scale an image, so images are comparable only if those are equal.
    """
    slope = tags.get_number("RescaleSlope") or 1
    intercept = tags.get_number("RescaleIntercept")
    if tags.get_values("ModalityLUTSequence", "RealWorldValueLUTData"):
        raise ValueError("a ModalityLUTSequence or RealWorldValueLUTData scales it, and only slopes are read")
    if slope == 1 and intercept == 0:
        slope = tags.get_number("RealWorldValueSlope") or 1
        intercept = tags.get_number("RealWorldValueIntercept")
    if is_map or "PHILIPS" not in tags.get_text("Manufacturer").upper():
        return slope, intercept, (tags.get_number("GEAnalogGain"), tags.get_number("GEDigitalGain"))
    philips_slope = tags.get_number("PhilipsSlope")
    if not philips_slope:
        return slope, intercept, series_uid
    philips_intercept = tags.get_number("PhilipsIntercept", default=-intercept / slope)
    return 1 / philips_slope, -philips_intercept / philips_slope, None


def _list_unmodelled_features(tags: FrameTags) -> tuple[str, ...]:
    """Return the features of the scan that change its contrast, but that its header does not describe."""
    transfer_codes = tags.get_codes("SequenceVariant", "MagnetizationTransfer")
    gating_codes = tags.get_codes("CardiacSynchronizationTechnique")
    has_transfer = any(code in transfer_codes for code in ("MTC", "ON_RESONANCE", "OFF_RESONANCE"))
    is_gated = any(code in gating_codes for code in ("PROSPECTIVE", "RETROSPECTIVE", "PACED"))
    features = {
        "magnetisation-transfer pulses": has_transfer,
        "a T2 preparation": tags.get_text("T2Preparation") == "YES",
        "a saturation pulse": tags.get_text("SaturationRecovery") == "YES",
        "diffusion gradients": tags.get_number("DiffusionBValue") > 0,
        "cardiac gating": is_gated or tags.get_number("NominalInterval") > 0,
    }
    return tuple(feature for feature, is_used in features.items() if is_used)


def _list_other_timing(tags: FrameTags) -> tuple[tuple[str, str], ...]:
    """Return the keyword and value of each timing field that is neither modelled nor irrelevant."""
    # Iterating over a dataset parses every element, and `keys` does not.
    keywords = {_get_other_timing_keyword(int(tag)) for dataset in tags.datasets for tag in dataset.keys()}  # noqa: SIM118
    return tuple((keyword, tags.get_text(keyword)) for keyword in sorted(keywords - {""}))


@cache
def _get_other_timing_keyword(tag: int) -> str:
    """Return the keyword of a timing field that is neither modelled nor irrelevant, and otherwise ""."""
    from pydicom.datadict import keyword_for_tag

    keyword = keyword_for_tag(tag) if tag >> 16 in _TIMING_GROUPS else ""
    is_timing = _TIMING_KEYWORD_PATTERN.search(keyword) and not keyword.endswith("Sequence")
    return keyword if is_timing and keyword not in (*_MODELLED_FIELDS, *_IRRELEVANT_FIELDS) else ""
