"""Matching on the CPU, against an exhaustive float64 search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epgnet import Dictionary


def search_exhaustively(atoms, voxels):
    atoms = atoms.astype(np.complex128)
    return np.abs(voxels @ (atoms.conj().T / np.linalg.norm(atoms, axis=1))).argmax(axis=1)


def draw_noisy_voxels(dictionary, voxel_count, noise):
    rng = np.random.default_rng(0)
    atoms = dictionary.atoms[rng.integers(len(dictionary), size=voxel_count)]
    signals = atoms * np.exp(1j * rng.uniform(0, 7, (voxel_count, 1)))
    return (signals + noise * rng.normal(size=(*signals.shape, 2)) @ [1, 1j]).astype(np.complex64)


def assert_matched_atoms(maps, dictionary, atom_indices):
    expected = [dictionary.t1_ms[atom_indices], dictionary.t2_ms[atom_indices]]
    np.testing.assert_array_equal([maps.t1_ms, maps.t2_ms], expected)


@pytest.mark.slow
@pytest.mark.parametrize("fixture_name", ["real_dictionary", "complex_dictionary"])
@pytest.mark.parametrize(("voxel_count", "noise"), [(2000, 0.002), (2000, 0.1), (100, 0.01)])
def test_match_equals_exhaustive_float64_search(request, fixture_name, voxel_count, noise):
    dictionary = request.getfixturevalue(fixture_name)
    voxels = draw_noisy_voxels(dictionary, voxel_count, noise)
    assert_matched_atoms(dictionary.match(voxels), dictionary, search_exhaustively(dictionary.atoms, voxels))
    assert_matched_atoms(
        dictionary.match(voxels.real), dictionary, search_exhaustively(dictionary.atoms, voxels.real)
    )


def test_match_is_exact_for_atoms_without_a_small_subspace(lobes):
    rng = np.random.default_rng(0)
    dictionary = Dictionary(lobes, rng.normal(size=(500, 300)), 100 + np.arange(500), 50)
    voxels = rng.normal(size=(2000, 300))
    assert_matched_atoms(dictionary.match(voxels), dictionary, search_exhaustively(dictionary.atoms, voxels))


@given(atom_index=st.integers(0, 7811), phase=st.floats(-3, 3), exponent=st.integers(-20, 20))
def test_pd_holds_scale_and_phase(real_dictionary, complex_dictionary, atom_index, phase, exponent):
    factor = 3 * 10.0**exponent * np.exp(1j * phase)
    for dictionary in (real_dictionary, complex_dictionary):
        maps = dictionary.match(factor * dictionary.atoms[atom_index])
        assert_matched_atoms(maps, dictionary, atom_index)
        assert maps.pd / factor == pytest.approx(1, rel=1e-6)
        assert maps.score == pytest.approx(1)


@pytest.mark.parametrize("fixture_name", ["real_dictionary", "complex_dictionary"])
def test_coefficients_in_any_basis_match_as_their_projection(request, fixture_name):
    dictionary = request.getfixturevalue(fixture_name)
    orthonormal_basis = np.linalg.svd(dictionary.atoms[::10].astype(complex), full_matrices=False)[2][:5]
    coefficients = draw_noisy_voxels(dictionary, 1000, 0.002) @ orthonormal_basis.conj().T
    expected_indices = search_exhaustively(dictionary.atoms @ orthonormal_basis.conj().T, coefficients)
    assert_matched_atoms(
        dictionary.match(coefficients, basis=orthonormal_basis), dictionary, expected_indices
    )
    mixing_matrix = np.random.default_rng(0).normal(size=(5, 5, 2)) @ [1, 1j]
    assert_matched_atoms(
        dictionary.match(
            coefficients @ np.linalg.inv(mixing_matrix), basis=mixing_matrix @ orthonormal_basis
        ),
        dictionary,
        expected_indices,
    )
    noiseless_maps = dictionary.match(
        3j * dictionary.atoms[4000] @ orthonormal_basis.conj().T, basis=orthonormal_basis
    )
    assert noiseless_maps.pd == pytest.approx(3j, rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_invalid_atoms_never_match_and_invalid_voxels_are_nan(real_dictionary):
    atoms = real_dictionary.atoms[::100].copy()
    atoms[0] = 0
    atoms[1, 5] = np.nan
    atoms[2, 5] = np.inf
    dictionary = Dictionary(
        real_dictionary.sequence, atoms, real_dictionary.t1_ms[::100], real_dictionary.t2_ms[::100]
    )
    maps = dictionary.match(atoms[:5])
    assert np.isnan([values[:3] for values in (maps.t1_ms, maps.t2_ms, maps.b1, maps.pd, maps.score)]).all()
    np.testing.assert_array_equal(maps.t2_ms[3:], dictionary.t2_ms[3:5])


def test_magnitudes_are_matched_to_magnitudes(real_dictionary, complex_dictionary):
    atom_indices = np.arange(0, 7812, 97)
    for dictionary in (real_dictionary, complex_dictionary):
        assert_matched_atoms(
            dictionary.match(np.abs(dictionary.atoms[atom_indices])), dictionary, atom_indices
        )
