import numpy as np
import pytest
from raw_scans import SEQUENCE, SPOKES, build_train, write_mrd

from epgnet import read_raw


@pytest.mark.parametrize(
    ("positions", "keywords", "pattern"),
    [
        (SPOKES * np.nan, {}, "trajectory.*not finite"),
        (None, {}, "holds no trajectory"),
        (SPOKES[..., [0, 1, 0]], {}, "move along z"),
        (SPOKES, {"trajectory": SPOKES[:, 1:]}, "24 readouts of 31 points"),
        (SPOKES, {"trajectory_unit": "furlongs"}, "trajectory_unit = 'furlongs'"),
    ],
)
def test_invalid_trajectory_error_names_the_cause(mrd_path, positions, keywords, pattern):
    write_mrd(mrd_path, build_train(positions=positions))
    with pytest.raises(ValueError, match=pattern):
        read_raw(mrd_path, SEQUENCE, **keywords)
