"""Matching on a GPU or in the simulator, against an exhaustive float64 search."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Pulse, Sequence

pytestmark = pytest.mark.usefixtures("is_simulated")


@pytest.fixture(scope="module")
def is_simulated(is_simulated):
    """False on a real GPU. True in the CUDA simulator, with blocks that are small enough for it."""
    from epgnet.fitting.kernels import cuda

    with patch.multiple(cuda, THREAD_COUNT=4) if is_simulated else nullcontext():
        yield is_simulated


def simulate_dense_dictionary(pulse_count, atom_count, phase_increment_deg=0):
    """Return atoms so close together that float32 cannot distinguish neighbours."""
    phase_deg = phase_increment_deg * np.cumsum(np.arange(pulse_count))
    sequence = Sequence(np.linspace(10, 70, pulse_count), 10, 3, 20, phase_deg, pulse=Pulse.ideal())
    axes = {"t1_ms": np.linspace(900, 1500, 6), "t2_ms": 80 * 1.001 ** np.arange(atom_count // 6)}
    return Dictionary.simulate(sequence, EPG(device="cpu"), **axes)


def draw_noisy_voxels(atoms, voxel_count, noise):
    rng = np.random.default_rng(0)
    voxels = atoms[rng.integers(len(atoms), size=voxel_count)] * np.exp(
        1j * rng.uniform(0, 7, (voxel_count, 1))
    )
    return voxels + noise * rng.normal(size=(voxel_count, atoms.shape[1], 2)) @ [1, 1j]


def assert_equals_exhaustive_search(dictionary, voxels):
    maps = dictionary.match(voxels, magnitude=False, device="cuda", insist=True)
    atoms = dictionary.atoms.astype(np.complex128)
    norms = np.linalg.norm(atoms, axis=1)
    products = voxels @ (atoms / norms[:, None]).conj().T
    atom_indices = np.abs(products).argmax(axis=1)
    np.testing.assert_array_equal(
        [maps.t1_ms, maps.t2_ms], [dictionary.t1_ms[atom_indices], dictionary.t2_ms[atom_indices]]
    )
    np.testing.assert_allclose(
        maps.pd, products[np.arange(len(atom_indices)), atom_indices] / norms[atom_indices], rtol=1e-9
    )


@pytest.mark.parametrize(("pulse_count", "phase_increment_deg"), [(97, 0), (50, 117), (15, 0), (15, 117)])
def test_gpu_match_is_exact_for_real_and_complex_atoms_with_and_without_a_subspace(
    is_simulated, pulse_count, phase_increment_deg
):
    dictionary = simulate_dense_dictionary(pulse_count, 60 if is_simulated else 1200, phase_increment_deg)
    voxels = draw_noisy_voxels(dictionary.atoms, 3 if is_simulated else 1000, 0.002)
    assert_equals_exhaustive_search(dictionary, voxels.astype(np.complex64))
    assert_equals_exhaustive_search(dictionary, 1e-60 * voxels.real)


def test_gpu_match_is_exact_for_random_atoms_in_several_batches(launches, monkeypatch):
    rng = np.random.default_rng(0)
    dictionary = Dictionary(
        Sequence([30] * 5, 10, 3, pulse="gaussian"), rng.normal(size=(50, 5)), 100 + np.arange(50), 50
    )
    assert_equals_exhaustive_search(dictionary, rng.normal(size=(1, 5)))
    monkeypatch.setattr("epgnet._compiler.cuda.runtime.BATCH_BYTES", 40_000)
    launches.clear()
    assert_equals_exhaustive_search(dictionary, rng.normal(size=(36, 5)))
    assert [block_count for name, block_count, _ in launches if name == "select_best_atoms"] == [33, 3]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fitting.kernels.launch.MAX_CANDIDATE_COUNT", 2),
        ("_compiler.cuda.runtime.get_free_bytes", lambda: 99),
    ],
)
def test_gpu_match_falls_back_to_cpu_beyond_its_capacity(monkeypatch, name, value):
    dictionary = simulate_dense_dictionary(15, 60)
    monkeypatch.setattr(f"epgnet.{name}", value)
    assert_equals_exhaustive_search(dictionary, draw_noisy_voxels(dictionary.atoms, 4, 0.002))


def test_gpu_match_gives_nan_for_invalid_voxels_and_the_first_atom_for_a_tie():
    atoms = np.array([[np.nan, 1, 1], [0, 0, 0], [1, 2, 3], [3, 2, 1], [1, 2, 3]])
    dictionary = Dictionary(
        Sequence([30] * 3, 10, 3, pulse="gaussian"), atoms, [100, 200, 300, 400, 500], 50, b1=1
    )
    voxels = np.array([[0, 0, 0], [1, np.nan, 1], [2, 4, 6], [np.inf, 1, 1], [9, 9, 9], [6, 4, 2]])
    maps = dictionary.match(voxels, b1=[1, 1, 1, 1, np.nan, 1], device="cuda")
    np.testing.assert_array_equal(maps.t1_ms, [np.nan, np.nan, 300, np.nan, np.nan, 400])
    np.testing.assert_allclose(maps.pd, [np.nan, np.nan, 2, np.nan, np.nan, 2])
