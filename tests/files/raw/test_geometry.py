from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from raw_scans import (
    AXIAL_DIRECTIONS,
    SAMPLE_COUNT,
    SEQUENCE,
    build_train,
    locate_peak_mm,
    simulate_point_source,
    write_mrd,
)
from scipy.spatial.transform import Rotation

from epgnet import read_raw
from epgnet.reconstruction import radial


def build_slices(*positions_mm, **directions):
    """Build a train at each z position, axial unless `directions` replace the defaults."""
    fields = AXIAL_DIRECTIONS | directions
    return [acquisition for z in positions_mm for acquisition in build_train(position=(0, 0, z), **fields)]


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.permutations(range(3)), st.booleans(), st.sampled_from([1, -1]))
def test_affine_maps_point_source_to_its_scanner_position(
    tmp_path_factory, seed, slice_order, is_interleaved, handedness
):
    rng = np.random.default_rng(seed)
    directions = Rotation.random(random_state=seed).as_matrix() * [[1], [1], [handedness]]
    center_mm = rng.uniform(-50, 50, 3)
    offset_mm = rng.integers(-5, 5, 2) * [10, 8]
    spokes = radial((16, 15), SAMPLE_COUNT)
    trains = [
        build_train(
            (2 if slice_index == 2 else 1) * simulate_point_source(spokes / [160, 120], offset_mm),
            spokes,
            counters={"slice": counter},
            position=tuple(center_mm + 7 * slice_index * directions[2]),
            **dict(zip(AXIAL_DIRECTIONS, map(tuple, directions), strict=True)),
        )
        for counter, slice_index in enumerate(slice_order)
    ]
    acquisitions = list(chain.from_iterable(zip(*trains, strict=True) if is_interleaved else trains))
    path = write_mrd(tmp_path_factory.mktemp("raw") / "raw.h5", acquisitions, (16, 15, 1, 160, 120, 5))
    expected = center_mm + [*offset_mm, 14] @ directions
    for slices in (None, [2]):
        actual = locate_peak_mm(read_raw(path, SEQUENCE, slices=slices), smoothing=0)
        np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize(
    ("acquisitions", "keywords", "pattern"),
    [
        (build_slices(0, 5, 15), {}, "not evenly spaced.*slices="),
        (build_slices(0) + build_slices(5, read_dir=(0, 1, 0), phase_dir=(1, 0, 0)), {}, "not parallel"),
        (build_slices(0, 5), {"slices": [2]}, "Use 0 to 1"),
    ],
)
def test_invalid_slices_error_names_the_cause(mrd_path, acquisitions, keywords, pattern):
    write_mrd(mrd_path, acquisitions)
    with pytest.raises(ValueError, match=pattern):
        read_raw(mrd_path, SEQUENCE, **keywords)
