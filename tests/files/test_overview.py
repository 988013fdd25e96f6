from dataclasses import replace

import numpy as np
import pytest
from image_samples import create_ramp_maps, write_and_read_scan
from matplotlib.image import imread

from epgnet import Maps, write_maps


@pytest.mark.slow
def test_overview_of_volume_shows_each_slice(tmp_path):
    write_maps(tmp_path / "slice.png", create_ramp_maps(1, 4, 5))
    write_maps(
        tmp_path / "volume.png", create_ramp_maps(4, 5, 3), like=write_and_read_scan(tmp_path / "scan.nii")
    )
    slice_image = imread(tmp_path / "slice.png")
    volume_image = imread(tmp_path / "volume.png")
    assert volume_image.shape[0] > 2 * slice_image.shape[0]
    assert min(len(np.unique(image[..., 0])) for image in (slice_image, volume_image)) > 50
    with pytest.raises(ValueError, match="slice or a volume"):
        write_maps(tmp_path / "line.png", create_ramp_maps(9))


def test_overview_masks_background_at_grid_edge(tmp_path):
    ones = np.ones((6, 6))
    is_air = np.eye(6, dtype=bool)
    noisy_maps = Maps(900 * ones, 80 * ones, ones, ones, ones, at_edge=is_air, foreground=~is_air)
    write_maps(tmp_path / "noisy.png", noisy_maps)
    write_maps(tmp_path / "empty.png", replace(noisy_maps, t1_ms=np.where(is_air, np.nan, 900)))
    np.testing.assert_array_equal(imread(tmp_path / "noisy.png"), imread(tmp_path / "empty.png"))
