import numpy as np
import pytest
from raw_scans import DATA, SEQUENCE, SPOKES, build_train, write_mrd

from epgnet import read_raw


def test_repeated_trains_add_points_to_each_sample(mrd_path):
    write_mrd(mrd_path, build_train() + build_train(2 * DATA, -SPOKES))
    kspace = read_raw(mrd_path, SEQUENCE)[0]
    np.testing.assert_array_equal(kspace.data, np.concatenate([DATA, 2 * DATA], axis=2).swapaxes(0, 1))
    np.testing.assert_array_equal(kspace.trajectory, np.concatenate([SPOKES, -SPOKES], axis=1))


def test_incomplete_train_raises(mrd_path):
    write_mrd(mrd_path, build_train()[1:])
    with pytest.raises(ValueError, match="23 imaging readouts, but the sequence reads out 24"):
        read_raw(mrd_path, SEQUENCE)
