import ismrmrd
import numpy as np
import pytest
from raw_scans import (
    DATA,
    SEQUENCE,
    SPOKES,
    build_acquisition,
    build_train,
    generate_complex_noise,
    write_mrd,
)

from epgnet import read_raw


def test_read_raw_drops_non_imaging_readouts_discarded_points_and_weights(mrd_path):
    padded_data = np.pad(DATA, [(0, 0), (0, 0), (3, 1)], constant_values=np.nan)
    weights = np.hypot(*SPOKES.T).T
    padded_positions = np.pad(np.dstack([SPOKES, weights]), [(0, 0), (3, 1), (0, 0)])
    acquisitions = build_train(padded_data, padded_positions, discard_pre=3, discard_post=1)
    for flag in (
        ismrmrd.ACQ_IS_NAVIGATION_DATA,
        ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
        ismrmrd.ACQ_IS_PARALLEL_CALIBRATION,
    ):
        acquisitions.insert(5, build_acquisition(generate_complex_noise(2, 9), flag=flag))
    noise = generate_complex_noise(2, 100)
    noise_scan = build_acquisition(noise, flag=ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    noise_path = write_mrd(mrd_path.with_name("noise.h5"), [noise_scan])
    for raw in (
        read_raw(write_mrd(mrd_path, [*acquisitions, noise_scan]), SEQUENCE),
        read_raw(write_mrd(mrd_path, acquisitions), SEQUENCE, noise=noise_path),
    ):
        np.testing.assert_array_equal(raw[0].data, DATA.swapaxes(0, 1))
        np.testing.assert_array_equal(raw[0].trajectory, SPOKES)
        np.testing.assert_array_equal(raw[0].noise, noise)


@pytest.mark.parametrize(
    ("acquisitions", "pattern"),
    [
        (build_train(flag=ismrmrd.ACQ_IS_NOISE_MEASUREMENT), "holds only noise scans"),
        (build_train(flag=ismrmrd.ACQ_COMPRESSION1), "compressed"),
        (build_train() + build_train(DATA[:, :1]), "active_channels is 1 and 2"),
    ],
)
def test_unsupported_acquisitions_error_names_the_cause(mrd_path, acquisitions, pattern):
    write_mrd(mrd_path, acquisitions)
    with pytest.raises(ValueError, match=pattern):
        read_raw(mrd_path, SEQUENCE)


def test_corrupt_file_error_names_the_file(mrd_path):
    valid_content = write_mrd(mrd_path, build_train()).read_bytes()
    for content in (
        b"",
        b"flip,tr\n" * 99,
        valid_content[: len(valid_content) // 2],
        valid_content.replace(b"<encoding>", b"<encoding "),
    ):
        mrd_path.write_bytes(content)
        with pytest.raises(ValueError, match=r"raw\.mrd' cannot be read as ISMRMRD"):
            read_raw(mrd_path, SEQUENCE)
