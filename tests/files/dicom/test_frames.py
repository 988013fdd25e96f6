import numpy as np
import pytest
from dicom_files import (
    ECHO_DATA,
    TE_MS,
    build_echo_images,
    build_enhanced_file,
    capture_read_error,
    save_datasets,
)
from hypothesis import given
from hypothesis import strategies as st

from epgnet import read_images

PREFIX_END = 132  # a file that ends before this is not recognised as DICOM


@pytest.mark.slow
@pytest.mark.parametrize("vendor", ["Siemens", "Philips"])
@pytest.mark.parametrize("is_implicit_vr", [False, True])
def test_enhanced_file_equals_its_classic_files(tmp_path, vendor, is_implicit_vr):
    images = build_echo_images(ECHO_DATA, TE_MS, vendor, ["magnitude", "phase"])
    expected = read_images(save_datasets(tmp_path / "classic", images))
    directory = save_datasets(tmp_path / "enhanced", [build_enhanced_file(images[::-1])], is_implicit_vr)
    for path in (directory, directory / "IM0"):
        actual = read_images(path)
        assert np.array_equal(actual.data, expected.data)
        assert np.array_equal(actual.affine, expected.affine)


def test_ge_field_map_is_not_an_echo(tmp_path):
    images = build_echo_images(np.array([[[[-40, 900]]]]), (4.5, 6.8), "GE", ("real",), ScanningSequence="GR")
    for image in images:
        image.private_block(0x19, "GEMS_ACQU_01", create=True).add_new(0x9C, "LO", "3db0map")
    assert read_images(save_datasets(tmp_path, images)).data.ravel().tolist() == [900]


@given(st.floats(0, 0.999))
def test_truncated_file_error_names_the_file(tmp_path_factory, kept_fraction):
    directory = save_datasets(
        tmp_path_factory.mktemp("truncated"), build_echo_images(ECHO_DATA[:, :, :1], TE_MS)
    )
    content = (directory / "IM1").read_bytes()
    truncated_size = PREFIX_END + int(kept_fraction * (len(content) - PREFIX_END))
    (directory / "IM1").write_bytes(content[:truncated_size])
    with pytest.raises(ValueError, match="IM1"):
        read_images(directory)


def test_read_images_limits_file_count(tmp_path, monkeypatch):
    monkeypatch.setattr("epgnet.files.dicom.frames.MAX_FILES", 11)
    assert "over 11 files" in capture_read_error(tmp_path, build_echo_images(ECHO_DATA, TE_MS))
