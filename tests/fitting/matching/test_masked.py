"""Matching with samples left out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epgnet import EPG, Dictionary


@pytest.mark.slow
@given(st.integers(0, 99), st.booleans())
def test_masked_match_equals_exhaustive_search_over_the_other_samples(fisp, seed, is_magnitude):
    rng = np.random.default_rng(seed)
    atoms = np.abs(fisp.atoms) if is_magnitude else fisp.atoms
    images = 3 * atoms[rng.integers(len(fisp), size=(2, 3))] + 0.003 * rng.random((2, 3, 600))
    is_missing = rng.random(images.shape) < 0.3
    is_missing[0, 0] = False
    masked = np.ma.MaskedArray(np.asfortranarray(np.where(is_missing, 9, images)), is_missing)
    maps = fisp.match(masked, magnitude=is_magnitude)
    for voxel in np.ndindex(2, 3):
        observed_atoms = atoms[:, ~is_missing[voxel]].astype(float)
        best_index = np.argmax(
            np.abs(observed_atoms @ masked[voxel].compressed()) / np.linalg.norm(observed_atoms, axis=1)
        )
        assert (maps.t1_ms[voxel], maps.t2_ms[voxel]) == (fisp.t1_ms[best_index], fisp.t2_ms[best_index])


@pytest.mark.parametrize("rank", [None, 12])
def test_masked_refinement_recovers_tissue_and_pd_with_a_measured_map(fisp, rank):
    axes = np.geomspace(300, 3000, 15), np.geomspace(20, 300, 15), [0.8, 0.9, 1]
    dictionary = Dictionary.simulate(fisp.sequence, EPG(), *axes, rank=rank)
    t1_ms, t2_ms, b1 = np.array([[877, 1333, 1000], [61, 97, 80], [0.83, 0.97, 0.9]])
    images = 2j * EPG().simulate(fisp.sequence, t1_ms, t2_ms, b1).signal
    is_missing = np.abs(images) > 0.7 * np.abs(images).max(axis=1, keepdims=True)
    is_missing[2, 3:] = True
    maps = dictionary.match(
        np.ma.MaskedArray(np.where(is_missing, np.nan, images), is_missing), refine=True, b1=b1
    )
    np.testing.assert_allclose([maps.t1_ms[:2], maps.t2_ms[:2]], [t1_ms[:2], t2_ms[:2]], rtol=0.003)
    np.testing.assert_allclose(maps.pd[:2], 2j, atol=0.01)
    assert np.isnan(maps.t1_ms[2])


def test_masked_coefficients_raise_unless_whole_voxels_are_masked(fisp):
    basis = fisp.compress(6).basis
    coefficients = np.ma.MaskedArray(fisp.atoms[3000:3002] @ basis.T, [[False] * 6, [True] * 6])
    assert np.isnan(fisp.match(coefficients, basis).t1_ms).tolist() == [False, True]
    coefficients[0, 2] = np.ma.masked
    with pytest.raises(ValueError, match="masked or clipped coefficients"):
        fisp.match(coefficients, basis)
