"""Measured maps, which restrict each voxel to a subset of the atoms."""

import numpy as np
import pytest

from epgnet import EPG


def simulate_uniform_images(dictionary, voxel_count):
    signal = EPG().simulate(dictionary.sequence, 900, 80).signal
    return np.broadcast_to(signal, (voxel_count, signal.size))


@pytest.mark.parametrize("invalid_b1", [95, 950, 55, 1.5])
def test_b1_map_in_another_unit_raises_despite_one_valid_voxel(fisp, b1_dictionary, invalid_b1):
    with pytest.raises(ValueError, match=rf"b1 = 1 to {invalid_b1}.*1 is nominal"):
        b1_dictionary.match(simulate_uniform_images(fisp, 1000), b1=np.append(np.full(999, invalid_b1), 1))


def test_b1_map_may_hold_any_value_in_the_background(fisp, b1_dictionary):
    images = np.vstack(
        [simulate_uniform_images(fisp, 50), np.random.default_rng(0).normal(0, 0.002, (950, 600))]
    )
    maps = b1_dictionary.match(images, b1=np.append(np.ones(50), np.linspace(0, 3, 950)))
    assert (maps.t2_ms[:50] == 80).all() and np.isnan(maps.t2_ms[-1])
