"""Compressed dictionaries, against the SVD of the full one."""

import tracemalloc

import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import EPG, Dictionary, Interpolated, Pulse


@pytest.fixture(scope="module", params=[0, 4], ids=["real", "complex"])
def full_dictionary(request, lobes):
    phases = request.param * np.cumsum(np.arange(300))
    return Dictionary.simulate(lobes.replace(pulse=Pulse.ideal(), phase_deg=phases), EPG())


@pytest.mark.slow
@pytest.mark.parametrize("method", ["simulate", "interpolate", "compress", "twice"])
def test_compressed_basis_equals_that_of_the_svd(full_dictionary, method):
    compressed = {
        "simulate": lambda: Dictionary.simulate(full_dictionary.sequence, EPG(), rank=8),
        "interpolate": lambda: Dictionary.simulate(full_dictionary.sequence, Interpolated(EPG()), rank=8),
        "compress": lambda: full_dictionary.compress(8),
        "twice": lambda: full_dictionary.compress(30).compress(8),
    }[method]()
    assert (compressed.atoms.shape, compressed.atoms.dtype) == ((7812, 8), full_dictionary.atoms.dtype)
    unit_atoms = full_dictionary.atoms.astype(complex) / np.linalg.norm(
        full_dictionary.atoms, axis=1, keepdims=True
    )
    expected_basis = np.linalg.eigh(unit_atoms.T @ unit_atoms.conj())[1].T[::-1][:8]
    np.testing.assert_allclose(np.abs(np.vecdot(expected_basis, compressed.basis)), 1, atol=1e-3)
    assert (
        compute_relative_error(
            compressed.atoms @ compressed.basis,
            full_dictionary.atoms @ expected_basis.conj().T @ expected_basis,
        ).max()
        < 2e-3
    )


def test_series_and_coefficients_match_as_with_expanded_atoms(full_dictionary):
    compressed = full_dictionary.compress(8)
    expanded = Dictionary(
        full_dictionary.sequence,
        compressed.atoms.astype(complex) @ compressed.basis,
        full_dictionary.t1_ms,
        full_dictionary.t2_ms,
    )
    voxels = 2j * full_dictionary.atoms[::40] + np.random.default_rng(0).normal(0, 0.01, (196, 300))
    expected = expanded.match(voxels)
    actual = compressed.match(voxels)
    for name, values in expected.arrays().items():
        np.testing.assert_allclose(getattr(actual, name), values, rtol=1e-5)
    actual = compressed.match(voxels @ compressed.basis.conj().T, basis=compressed.basis)
    np.testing.assert_allclose([actual.t2_ms, actual.pd], [expected.t2_ms, expected.pd], rtol=1e-5)
    with pytest.raises(ValueError, match="pass basis="):
        compressed.match(compressed.atoms)


def test_load_restores_a_compressed_dictionary(full_dictionary, tmp_path):
    compressed = full_dictionary.compress(5)
    compressed.save(tmp_path / "compressed.npz")
    loaded = Dictionary.load(tmp_path / "compressed.npz")
    np.testing.assert_array_equal(loaded.atoms @ loaded.basis, compressed.atoms @ compressed.basis)
    assert "rank 5" in repr(loaded)


def test_rank_above_the_atom_count_is_lossless(lobes):
    dictionary = Dictionary.simulate(lobes, EPG(), [500, 900], [50, 80], [0, 1], rank=12)
    expected = EPG().simulate(lobes, dictionary.t1_ms, dictionary.t2_ms, dictionary.b1).signal
    np.testing.assert_allclose(dictionary.atoms @ dictionary.basis, expected, atol=1e-6)
    np.testing.assert_allclose(dictionary.basis @ dictionary.basis.T, np.eye(12), atol=1e-5)


@pytest.mark.slow
def test_simulate_with_rank_never_allocates_all_signals(lobes):
    sequence = lobes.replace(pulse=Pulse.ideal(), sampled=None).repeated(4).replace(sampled=None)
    tracemalloc.start()
    axes = np.geomspace(500, 2000, 600), np.geomspace(20, 200, 500)
    dictionary = Dictionary.simulate(sequence, Interpolated(EPG()), *axes, rank=12)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(dictionary) * 1200 * 4 / 4
    atom_indices = np.arange(0, len(dictionary), 997)
    expected = EPG().simulate(sequence, dictionary.t1_ms[atom_indices], dictionary.t2_ms[atom_indices]).signal
    assert compute_relative_error(dictionary.atoms[atom_indices] @ dictionary.basis, expected).max() < 2e-3


def test_oversized_dictionary_raises_with_size_and_remedy(lobes, monkeypatch):
    monkeypatch.setattr("epgnet._utils.memory.get_free_memory", lambda: 2**30)
    with pytest.raises(ValueError, match=r"1\.8 GiB\. Only 1\.0 GiB.*rank=12"):
        Dictionary.simulate(lobes, EPG(), b1=np.linspace(0.5, 1.5, 200))
    with pytest.raises(ValueError, match="rank = 301"):
        Dictionary.simulate(lobes, EPG(), rank=301)
