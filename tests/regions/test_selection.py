import numpy as np
import pytest

from epgnet import Maps, write_maps
from epgnet.regions.selection import select_map


@pytest.mark.parametrize(("name", "file_suffix"), [("t1_ms", "T1map"), ("t2_ms", "T2map")])
def test_bids_map_is_read_in_milliseconds_with_its_edge_mask(tmp_path, name, file_suffix):
    t1_ms = np.array([[800.0, 900], [1000, 1100]])
    ones = np.ones((2, 2))
    maps = Maps(t1_ms, t1_ms / 10, ones, ones, ones, at_edge=t1_ms > 1000)
    write_maps(tmp_path / "sub-01.nii", maps, bids=True)
    selected = select_map(tmp_path / f"sub-01_{file_suffix}.nii", None)
    assert selected.name == name
    np.testing.assert_allclose(selected.values.squeeze(), getattr(maps, name), rtol=1e-6)
    np.testing.assert_array_equal(selected.at_edge.squeeze(), maps.at_edge)
