import ismrmrd
import numpy as np
import pytest
from raw_scans import SEQUENCE

from epgnet import EPG, datasets, read_raw, write_raw
from epgnet.reconstruction import acquire


def test_write_raw_output_is_read_back_by_ismrmrd_and_read_raw(mrd_path):
    phantom = datasets.brain_phantom((20, 17))
    slices = [
        acquire(phantom, SEQUENCE, EPG(), coils=3, noise=0.1, noise_points=1500, seed=seed) for seed in (0, 1)
    ]
    write_raw(mrd_path, slices, (2, 3, 4))
    with ismrmrd.File(mrd_path, "r") as file:
        assert file["dataset"].header.encoding[0].reconSpace.fieldOfView_mm.y == 51
        np.testing.assert_array_equal(file["dataset"].acquisitions[-1].data, slices[1].data[:, -1])
    raw = read_raw(mrd_path, SEQUENCE)
    assert raw.header.get_zooms() == (2, 3, 4)
    for actual, expected in zip(raw, slices, strict=True):
        np.testing.assert_array_equal(actual.data, expected.data)
        np.testing.assert_array_equal(actual.trajectory, expected.trajectory)
        np.testing.assert_array_equal(actual.noise, slices[0].noise)
    assert slices[0].noise.real.std() == pytest.approx(0.1, rel=0.05)
