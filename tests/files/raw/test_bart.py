import numpy as np
import pytest
from raw_scans import DATA, MATRIX_SIZE, SAMPLE_COUNT, SEQUENCE, SPOKES, write_cfl

from epgnet import read_raw


@pytest.mark.parametrize("time_axis", [2, 5, 10])
def test_bart_samples_are_read_from_spoke_echo_or_time_axis(tmp_path, time_axis):
    shape = [1, 2 * MATRIX_SIZE] + [SAMPLE_COUNT if axis == time_axis else 1 for axis in range(2, 14)]
    data = np.concatenate([DATA[:, coil].T.reshape(shape) for coil in (0, 1)], axis=3)
    write_cfl(tmp_path / "k.cfl", np.concatenate([data, 2 * data], axis=13))
    positions = np.pad(SPOKES.T, [(0, 1), (0, 0), (0, 0)]).reshape(3, *shape[1:])
    raw = read_raw(tmp_path / "k", SEQUENCE, trajectory=write_cfl(tmp_path / "t.cfl", positions))
    assert len(raw) == 2
    assert raw.shape == (MATRIX_SIZE, MATRIX_SIZE)
    assert raw.header is None
    np.testing.assert_array_equal(raw[1].data, 2 * DATA.swapaxes(0, 1))
    np.testing.assert_array_equal(raw[1].trajectory, SPOKES)


def test_bart_files_that_do_not_match_raise(tmp_path):
    path = write_cfl(tmp_path / "k.cfl", DATA.T[None].swapaxes(2, 3))
    with pytest.raises(ValueError, match="holds no trajectory"):
        read_raw(path, SEQUENCE)
    with pytest.raises(ValueError, match="has the axes 3 x 32 x 5, but the data have 1 x 32 x 24 x 2"):
        read_raw(path, SEQUENCE, trajectory=write_cfl(tmp_path / "t.cfl", np.ones((3, 32, 5))))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="12,280 bytes, but its header describes 12,288"):
        read_raw(path, SEQUENCE)
