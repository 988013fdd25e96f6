import shutil

import numpy as np
import pydicom
import pytest
from dicom_files import (
    ECHO_DATA,
    INVERSION_DATA,
    TE_MS,
    TI_MS,
    VENDORS,
    build_echo_images,
    build_image,
    build_inversion_images,
    capture_read_error,
    save_datasets,
)

from epgnet import read_images

GEOMETRY_MISMATCH = "differ in FrameOfReferenceUID, ImageOrientationPatient, PixelSpacing or size"


@pytest.mark.parametrize("vendor", VENDORS)
def test_inversion_times_are_joined_from_their_series_and_directories(tmp_path, vendor):
    for index, image in enumerate(build_inversion_images(INVERSION_DATA, TI_MS, vendor, "real")):
        save_datasets(tmp_path / f"series {-index}", [image])
    assert read_images(tmp_path).data == pytest.approx(INVERSION_DATA, abs=1)


def test_read_images_skips_maps_other_files_and_copies(tmp_path):
    map_type = ["ORIGINAL", "PRIMARY", "T2 MAP", "T2", "UNSPECIFIED"]
    images = [
        *build_echo_images(ECHO_DATA, TE_MS, "Philips"),
        build_image(np.ones((6, 5)), "Philips", ImageType=map_type, EchoTime=0),
        build_image(np.ones((2, 2)), series=9, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage),
    ]
    save_datasets(tmp_path, images)
    (tmp_path / "notes.txt").write_text("T2 scan")
    shutil.copy(tmp_path / "IM0", tmp_path / "IM0 (copy)")
    assert read_images(tmp_path).data == pytest.approx(np.abs(ECHO_DATA), abs=1)


def test_several_series_are_listed_in_the_error_and_can_be_selected(tmp_path):
    mosaic = build_image([[1]], series=9, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    images = [
        *build_echo_images(ECHO_DATA, TE_MS),
        *build_echo_images(ECHO_DATA / 2, TE_MS, series=7),
        mosaic,
    ]
    message = capture_read_error(tmp_path, images)
    assert "1 'scan1' (12 images), 7 'scan7' (12 images), 9 'scan9'" in message
    assert "series=" in message
    assert read_images(tmp_path, series=7).data == pytest.approx(np.abs(ECHO_DATA) / 2, abs=1)
    assert "no series 3" in capture_read_error(tmp_path, [], series=[1, 3])
    assert "dcm2niix" in capture_read_error(tmp_path, [], series=9)


@pytest.mark.parametrize(
    ("changed_tags", "expected_text"),
    [
        ({"InversionTime": TI_MS[1]}, "not one scan"),
        ({"EchoTime": 80}, "not one scan"),
        ({"ScanningSequence": "GR"}, "not one scan"),
        ({"FrameOfReferenceUID": "1.2.5"}, GEOMETRY_MISMATCH),
        ({"PixelSpacing": [2, 2]}, GEOMETRY_MISMATCH),
        ({"ImagePositionPatient": [10, -20, 33]}, "not one evenly spaced stack"),
        ({"ImagePositionPatient": None}, "lacks its size, position"),
    ],
)
def test_series_of_different_measurements_raise(tmp_path, changed_tags, expected_text):
    images = build_inversion_images(np.abs(INVERSION_DATA), TI_MS)
    images[0].update(changed_tags)
    assert expected_text in capture_read_error(tmp_path, images)


def test_ge_series_with_different_receiver_gains_raise(tmp_path):
    images = build_inversion_images(INVERSION_DATA, TI_MS, "GE", "real")
    for gain, image in zip((13, 13, 11), images, strict=True):
        image.private_block(0x19, "GEMS_ACQU_01", create=True).add_new(0x95, "SS", gain)
    assert "receiver gains" in capture_read_error(tmp_path, images)


def test_philips_series_without_private_scale_factors_raise(tmp_path):
    images = build_inversion_images(INVERSION_DATA, TI_MS, "Philips", "real")
    for image in images:
        image.remove_private_tags()
    assert "private scale factors" in capture_read_error(tmp_path, images)
