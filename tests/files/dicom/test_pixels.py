import numpy as np
import pydicom
import pytest
from dicom_files import ECHO_DATA, TE_MS, VENDORS, build_echo_images, capture_read_error, save_datasets

from epgnet import read_images


@pytest.mark.slow
@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("is_implicit_vr", [False, True])
@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["magnitude"], np.abs(ECHO_DATA)),
        (["magnitude", "phase"], ECHO_DATA),
        (["magnitude", "real", "imaginary"], ECHO_DATA),
    ],
)
def test_read_images_undoes_each_vendors_scaling(tmp_path, vendor, is_implicit_vr, parts, expected):
    directory = save_datasets(tmp_path, build_echo_images(ECHO_DATA, TE_MS, vendor, parts), is_implicit_vr)
    actual = read_images(directory, 4).data
    assert np.iscomplexobj(actual) == np.iscomplexobj(expected)
    assert actual == pytest.approx(expected, abs=2)


def test_compressed_files_are_read_or_name_their_decoder(tmp_path):
    images = build_echo_images(ECHO_DATA, TE_MS)
    for image in images:
        image.compress(pydicom.uid.RLELossless)
    assert read_images(save_datasets(tmp_path / "rle", images)).data == pytest.approx(
        np.abs(ECHO_DATA), abs=1
    )
    if not pydicom.pixels.get_decoder(pydicom.uid.JPEGLosslessSV1).is_available:
        images[0].file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
        assert "python-gdcm" in capture_read_error(tmp_path / "jpeg", images)


def test_clipping_at_12_bits_is_masked_where_the_header_states_16(tmp_path):
    images = build_echo_images(np.array([[[[4095, 4095, 3000, 0]]]]), (10, 20, 30, 40))
    assert read_images(save_datasets(tmp_path, images)).data.mask.ravel().tolist() == [
        True,
        True,
        False,
        False,
    ]
