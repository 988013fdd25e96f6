"""Write DICOM series as Siemens, Philips and GE scanners do, and example images for them."""

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from epgnet import read_images

VENDORS = ("Siemens", "Philips", "GE")
ORIENTATION = [0.8, 0.6, 0, 0, 0, -1]
NORMAL = np.cross(ORIENTATION[:3], ORIENTATION[3:])
#: The `ImageType` code of each part, in the order in which GE numbers them.
_PART_CODES = {"magnitude": "M", "phase": "P", "real": "R", "imaginary": "I"}
_PART_FUNCTIONS = {"magnitude": np.abs, "phase": np.angle, "real": np.real, "imaginary": np.imag}

TE_MS = (9, 18, 27, 108)
TI_MS = (50, 400, 1100)
_RNG = np.random.default_rng(0)
#: Complex images (rows, columns, slices, echoes) for `TE_MS`.
ECHO_DATA = _RNG.uniform(500, 1500, (6, 5, 3, 4)) * np.exp(2j * np.pi * _RNG.random((6, 5, 3, 4)))
#: Signed images (rows, columns, inversion times) for `TI_MS`.
INVERSION_DATA = ECHO_DATA.real[:, :, 0, :3] * [0.3, 1, 0.6]


def _build_dataset(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def build_image(values, vendor="Siemens", part="magnitude", slice_index=0, series=1, **tags):
    """Build a classic image. `values` are phases in radians, or else below 2,000."""
    dataset = _build_dataset(
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=f"1.2.3.{series}",
        FrameOfReferenceUID="1.2.4",
        SeriesNumber=series,
        SeriesDescription=f"scan{series}",
        PatientName="Lovelace^Ada",
        PatientID="SECRET1815",
        Manufacturer=vendor,
        ScanningSequence="SE",
        RepetitionTime=3000,
        EchoTime=10,
        FlipAngle=90,
        EchoTrainLength=1,
        ImageOrientationPatient=ORIENTATION,
        ImagePositionPatient=np.round([10, -20, 30] + 4 * slice_index * NORMAL, 4).tolist(),
        PixelSpacing=[2, 3],
        SliceThickness=2.5,
    )
    encode_values = {"Siemens": _encode_siemens, "Philips": _encode_philips, "GE": _encode_ge}[vendor]
    stored_values = encode_values(dataset, np.asarray(values, float), part)
    dataset.update(tags)
    _set_pixels(dataset, stored_values)
    return dataset


def _encode_siemens(dataset, values, part):
    """Add Siemens's type and scaling tags to `dataset`, and return the values to store."""
    dataset.ImageType = ["ORIGINAL", "PRIMARY", _PART_CODES[part], "ND"]
    if part == "phase":
        values = values * (4096 / np.pi)
    if part != "magnitude":
        dataset.RescaleSlope = 2
        dataset.RescaleIntercept = -4096
        values = (values + 4096) / 2
    return np.round(values).astype(np.uint16)


def _encode_philips(dataset, values, part):
    """The same for Philips, whose images each fill 12 bits, and whose public slope is only for display."""
    code = _PART_CODES[part]
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "PHASE MAP" if part == "phase" else f"{code}_SE", code, "SE"]
    max_value = np.pi if part == "phase" else np.abs(values).max()
    offset = 0 if part == "magnitude" else 2047.5
    scale = (4095 - offset) / max_value
    private_block = dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
    private_block.add_new(0x0D, "FL", offset)
    private_block.add_new(0x0E, "FL", scale)
    dataset.RescaleSlope = 1.5
    dataset.RescaleIntercept = -1.5 * offset
    return np.round(values * scale + offset).astype(np.uint16)


def _encode_ge(dataset, values, part):
    """The same for GE, which states the part in a private tag and stores phases in milliradians."""
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "OTHER"]
    private_block = dataset.private_block(0x43, "GEMS_PARM_01", create=True)
    private_block.add_new(0x2F, "SS", list(_PART_CODES).index(part))
    return np.round(values * (1000 if part == "phase" else 1)).astype(np.int16)


def _set_pixels(dataset, stored_values):
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(stored_values, "MONOCHROME2", 16, generate_instance_uid=False)


def _copy_tags(source, *keywords, **tags):
    """Build a dataset of those `keywords` that `source` has, and of `tags`."""
    return _build_dataset(
        **{keyword: source.get(keyword) for keyword in keywords if keyword in source}, **tags
    )


def _build_frame_item(image):
    """Build the per-frame functional groups of a classic image."""
    part = next((part for part, code in _PART_CODES.items() if code in image.ImageType), "magnitude")
    time_point = image.get("TemporalPositionIdentifier", 1)
    item = _build_dataset(
        PlanePositionSequence=[_copy_tags(image, "ImagePositionPatient")],
        PixelValueTransformationSequence=[_copy_tags(image, "RescaleSlope", "RescaleIntercept")],
        MREchoSequence=[_build_dataset(EffectiveEchoTime=float(image.EchoTime))],
        MRModifierSequence=[_build_dataset(InversionTimes=float(image.get("InversionTime", 0)))],
        MRTimingAndRelatedParametersSequence=[
            _copy_tags(image, "RepetitionTime", "FlipAngle", "EchoTrainLength")
        ],
        FrameContentSequence=[_build_dataset(TemporalPositionIndex=time_point)],
        MRImageFrameTypeSequence=[_build_dataset(ComplexImageComponent=part.upper())],
    )
    if image.Manufacturer == "Philips":
        private_block = item.private_block(0x2005, "Philips MR Imaging DD 005", create=True)
        private_block.add_new(0x0F, "SQ", [image.group_dataset(0x2005)])
    return item


def build_enhanced_file(images):
    """Build one enhanced file whose frames are the classic `images`."""
    shared_item = _build_dataset(
        PlaneOrientationSequence=[_copy_tags(images[0], "ImageOrientationPatient")],
        PixelMeasuresSequence=[_copy_tags(images[0], "PixelSpacing", "SliceThickness")],
    )
    dataset = _copy_tags(
        images[0],
        "SOPInstanceUID",
        "SeriesInstanceUID",
        "SeriesNumber",
        "FrameOfReferenceUID",
        "Manufacturer",
        SOPClassUID=uid.EnhancedMRImageStorage,
        ComplexImageComponent="MIXED",
        EchoPulseSequence="SPIN",
        SharedFunctionalGroupsSequence=[shared_item],
        PerFrameFunctionalGroupsSequence=[_build_frame_item(image) for image in images],
    )
    _set_pixels(dataset, np.stack([image.pixel_array for image in images]))
    return dataset


def build_echo_images(data, te_ms, vendor="Siemens", parts=("magnitude",), **tags):
    """Build an echo train from `data` (rows, columns, slices, echoes). Siemens has a series for each part."""
    images = []
    for part_index, part in enumerate(parts):
        series_number = 1 + part_index if vendor == "Siemens" else 1
        for slice_index in range(data.shape[2]):
            for echo_index, echo_time_ms in enumerate(te_ms):
                values = _PART_FUNCTIONS[part](data[:, :, slice_index, echo_index])
                defaults = {"series": series_number, "EchoTime": echo_time_ms, "EchoNumbers": echo_index + 1}
                images.append(build_image(values, vendor, part, slice_index, **defaults | tags))
    return images


def build_inversion_images(data, ti_ms, vendor="Siemens", part="magnitude", **tags):
    """Build a series for each image of `data` (rows, columns, inversion times), the longest TI first."""
    return [
        build_image(data[..., index], vendor, part, series=len(ti_ms) - index, InversionTime=time_ms, **tags)
        for index, time_ms in enumerate(ti_ms)
    ]


def save_datasets(directory, datasets, is_implicit_vr=False):
    """Add files to `directory`, under names that do not follow their order."""
    directory.mkdir(parents=True, exist_ok=True)
    existing_count = len(list(directory.iterdir()))
    file_numbers = existing_count + np.random.default_rng(0).permutation(len(datasets))
    for file_number, dataset in zip(file_numbers, datasets, strict=True):
        if is_implicit_vr:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        dataset.save_as(directory / f"IM{file_number}", enforce_file_format=True)
    return directory


def capture_read_error(directory, datasets, **keywords):
    """Save `datasets`, and return the error message of `read_images`, which must not name the patient."""
    with pytest.raises(ValueError) as exception_info:
        read_images(save_datasets(directory, datasets), **keywords)
    message = str(exception_info.value)
    assert "Lovelace" not in message
    return message
