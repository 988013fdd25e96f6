import numpy as np
import pydicom
import pytest
from dicom_files import (
    ECHO_DATA,
    TE_MS,
    TI_MS,
    build_echo_images,
    build_image,
    build_inversion_images,
    save_datasets,
)
from helpers import SAMPLE_FILES
from hypothesis import given
from hypothesis import strategies as st

from epgnet import datasets, read_images

SAMPLE_DIRECTORY = SAMPLE_FILES / "dicom"


@pytest.mark.slow
@given(
    st.permutations(range(11)),
    st.sampled_from(["InstanceNumber", "AcquisitionNumber", "TemporalPositionIdentifier", "TriggerTime"]),
)
def test_frames_are_sorted_by_their_counter(tmp_path_factory, indices, counter_name):
    images = [
        build_image([[index, index]], ScanningSequence="GR", **{counter_name: index + 1}) for index in indices
    ]
    directory = save_datasets(tmp_path_factory.mktemp("frames"), images)
    assert read_images(directory).data[0, 0].tolist() == list(range(11))


def test_temporal_position_takes_precedence_over_echo_time(tmp_path):
    images = [
        build_image([[index]], TemporalPositionIdentifier=index + 1, EchoTime=te_ms)
        for index, te_ms in enumerate([5, 3, 4])
    ]
    assert read_images(save_datasets(tmp_path, images)).data.ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("sample_name", ["molli", "trigger_time"])
def test_read_images_keeps_acquisition_order(sample_name):
    values = read_images(SAMPLE_DIRECTORY / sample_name).data[0, 0]
    assert values.tolist() == list(range(values.size))


def test_read_images_keeps_a_fingerprint_with_varying_te_in_order():
    directory = SAMPLE_DIRECTORY / "fingerprint_varying_te"
    images = sorted(map(pydicom.dcmread, directory.iterdir()), key=lambda image: int(image.AcquisitionNumber))
    expected = [image.pixel_array[0, 0] for image in images]
    assert read_images(directory).data[0, 0].tolist() == expected


def test_acquisition_time_takes_precedence_over_an_instance_number_that_follows_ti(tmp_path):
    headers = [
        (100, 1, "20270101", "235959.5"),
        (1100, 3, "20270102", "000000.25"),
        (180, 2, "20270102", "000001"),
    ]
    images = [
        build_image(
            [[index]],
            ScanningSequence="GR",
            InversionTime=ti_ms,
            InstanceNumber=instance_number,
            AcquisitionDate=date,
            AcquisitionTime=time,
        )
        for index, (ti_ms, instance_number, date, time) in enumerate(headers)
    ]
    assert read_images(save_datasets(tmp_path, images)).data.ravel().tolist() == [0, 1, 2]


def test_inversion_recovery_is_sorted_by_ti_and_not_by_clock_time(tmp_path):
    images = build_inversion_images(np.arange(3.0)[None, None], TI_MS)
    for image, time in zip(images, ("1205", "1200", "1210"), strict=True):
        image.AcquisitionTime = time
    assert read_images(save_datasets(tmp_path, images)).data.ravel().tolist() == [0, 1, 2]


def test_nist_multi_echo_series_is_sorted():
    phantom = datasets.nist_phantom("multi_echo")
    signal = read_images(phantom.folder).data[phantom.labels == 6].mean(axis=0)
    assert signal.size == 32
    assert (np.diff(signal[1::2]) < 0).all()


def test_nist_inversion_recovery_series_is_sorted_and_signed():
    phantom = datasets.nist_phantom("inversion_recovery")
    signal = read_images(phantom.folder).data[phantom.labels == 7].mean(axis=0)
    assert (np.diff(signal) > 0).all()
    assert signal[0] < -1000
    assert signal[-1] > 1000


@pytest.mark.parametrize(
    ("images", "keywords", "pattern"),
    [
        (build_echo_images(ECHO_DATA, TE_MS)[1:], {}, "Slice 0 .* has 3 magnitude images"),
        (
            build_echo_images(ECHO_DATA, TE_MS, parts=["magnitude", "phase"])[:-1],
            {},
            "Slice 2 .* has 3 phase images",
        ),
        (build_echo_images(ECHO_DATA, TE_MS, parts=["phase"]), {}, "only phase"),
        (
            build_echo_images(np.abs(ECHO_DATA), TE_MS, "GE", ["magnitude", "phase"]),
            {},
            "unit that is not stated",
        ),
        ([build_image([[1]], slice_index=index) for index in (0, 1, 3)], {}, "evenly spaced"),
        ([build_image([[1]]), build_image([[2]])], {}, "order is not known"),
        ([build_image([[1]]), build_image([[1, 2]], EchoTime=20)], {}, "differ in size"),
        ([], {}, "no MR images"),
        (build_echo_images(ECHO_DATA, TE_MS), {"samples": 5}, "4 images of each slice, but 5"),
        (build_echo_images(ECHO_DATA, TE_MS), {"time_axis": 0}, "Leave out time_axis"),
    ],
)
def test_incomplete_series_error_names_the_cause(tmp_path, images, keywords, pattern):
    with pytest.raises(ValueError, match=pattern):
        read_images(save_datasets(tmp_path, images), **keywords)
