"""The kernels that have barriers, in blocks of full size, checked more strictly than by the simulator."""

import sys
from collections import defaultdict

import numpy as np
import pytest

from epgnet import Dictionary, Sequence, Surrogate
from epgnet.simulator import stack_outputs


@pytest.fixture(autouse=True)
def strict_gpu(is_simulated, monkeypatch):
    """Fresh memory holds NaN, and all threads of a block must pass the same barriers in the same order."""
    from epgnet._compiler.cuda import dispatch, runtime

    def allocate_invalid_values(*shape, dtype=np.float32):
        return runtime.upload_array(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 10**9), dtype)

    monkeypatch.setattr(runtime, "allocate_array", allocate_invalid_values)
    monkeypatch.setattr(dispatch, "_self_test_failures", {})
    monkeypatch.setattr(dispatch, "_run_self_test", lambda *_: None)  # it would take longer than the test
    if not is_simulated:
        return
    from numba.cuda.simulator.kernel import BlockManager, BlockThread

    barrier_lines = defaultdict(list)
    wait_at_barrier = BlockThread.syncthreads
    run_block = BlockManager.run

    def run_checked_block(block, *arguments):
        barrier_lines.clear()
        run_block(block, *arguments)
        assert len(barrier_lines) in (0, block.block_state.size)
        assert len(set(map(tuple, barrier_lines.values()))) <= 1

    def record_barrier(thread):
        barrier_lines[thread].append(sys._getframe(2).f_lineno)
        wait_at_barrier(thread)

    monkeypatch.setattr(BlockManager, "run", run_checked_block)
    monkeypatch.setattr(BlockThread, "syncthreads", record_barrier)


def test_network_kernel_matches_cpu_in_all_four_tiles(launches):
    sequence = Sequence([30, 50], 10, 4, pulse="gaussian")
    actual, expected = (
        stack_outputs(
            Surrogate(device=device).unchecked().simulate(sequence, 900, np.linspace(40, 300, 31), 1, True)
        )
        for device in ("cuda", "cpu")
    )
    assert launches == [("run_network", 1, 128)]
    assert np.abs(actual - expected).max() < 5e-5 * np.abs(expected).max()


def test_matching_kernels_find_atom_of_exhaustive_search_with_full_warps(launches):
    rng = np.random.default_rng(0)
    atoms = np.exp(-np.outer(1 + 2e-3 * np.arange(12), np.linspace(0, 2, 45))).astype(np.float32)
    voxels = 1j * atoms[[2, 7, 11]] + 1e-3 * rng.normal(size=(3, 45))
    dictionary = Dictionary(Sequence([30] * 45, 10, 3, pulse="ideal"), atoms, 100 + np.arange(12), 50)
    maps = dictionary.match(voxels, magnitude=False, device="cuda")
    assert launches == [("project_voxels", 3, 32), ("list_candidates", 1, 32), ("select_best_atoms", 3, 32)]
    scores = np.abs(voxels @ atoms.T) / np.linalg.norm(atoms.astype(float), axis=1)
    np.testing.assert_array_equal(maps.t1_ms, 100 + scores.argmax(axis=1))
