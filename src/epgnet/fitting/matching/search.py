"""Run the search over many voxels in blocks, on all cores or on a GPU."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from epgnet._compiler import cuda
from epgnet._compiler.jit import get_thread_count, map_in_parallel
from epgnet._utils import linalg
from epgnet._utils.types import ComplexArray, FloatArray, IndexArray
from epgnet.fitting.kernels import cpu
from epgnet.fitting.kernels.index import AtomIndex
from epgnet.fitting.matching.voxels import Voxels

if TYPE_CHECKING:
    from epgnet.fitting.kernels.launch import GpuSearcher

#: Receives the number of voxels in each block that is finished.
type ProgressCallback = Callable[[int], object]

#: About the groups of atoms that a voxel's search opens, and the cost of its exact scores in products of
#: the full length. They serve only the choice of a device.
_OPENED_GROUP_COUNT = 20
_EXACT_PRODUCT_COUNT = 50
#: A CPU block is sized as if voxels had at least this length, so that short ones still give every core work.
_MIN_BLOCK_WIDTH = 256


class Matches(NamedTuple):
    """The best atom of each voxel.

    Attributes:
        atom_indices: The atom's index, or -1 if the voxel is unmatched.
        scales: The factor on that atom that fits the voxel best, or NaN.
        scores: The magnitude of the correlation between voxel and atom, or NaN.
    """

    atom_indices: IndexArray
    scales: ComplexArray
    scores: FloatArray

    @classmethod
    def create_unmatched(cls, voxel_count: int) -> "Matches":
        """Allocate the matches of `voxel_count` voxels, all of them unmatched."""
        return cls(
            atom_indices=np.full(voxel_count, -1),
            scales=np.full(voxel_count, np.nan, np.complex128),
            scores=np.full(voxel_count, np.nan),
        )

    def select_voxels(self, indices: IndexArray) -> "Matches":
        """Return a copy of the matches of the voxels at `indices`."""
        return Matches(self.atom_indices[indices], self.scales[indices], self.scores[indices])

    def assign_voxels(self, indices: IndexArray | slice, matches: "Matches") -> None:
        """Store `matches` as those of the voxels at `indices`."""
        self.atom_indices[indices] = matches.atom_indices
        self.scales[indices] = matches.scales
        self.scores[indices] = matches.scores


def ignore_progress(voxel_count: int) -> None:
    """Do nothing. This is the `ProgressCallback` of a search without a progress bar."""


class _AtomSearch:
    """The search for the voxels at `voxel_indices`, which fills `matches` one block at a time."""

    def __init__(self, index: AtomIndex, voxels: Voxels, voxel_indices: IndexArray) -> None:
        self._index = index
        self._voxels = voxels
        self._voxel_indices = voxel_indices
        self._thread_state = threading.local()
        self.matches = Matches.create_unmatched(voxel_indices.size)

    def run_on_cpu(self, report_progress: ProgressCallback) -> None:
        """Match every voxel, on all cores."""
        blocks = linalg.split_into_blocks(
            self._voxel_indices.size, max(self._voxels.length, _MIN_BLOCK_WIDTH)
        )
        for voxel_count in map_in_parallel(self._match_on_cpu, blocks):
            report_progress(voxel_count)

    def run_on_gpu(self, report_progress: ProgressCallback) -> None:
        """Match every voxel on the GPU, or on the CPU if the atoms do not fit the GPU's memory."""
        from epgnet.fitting.kernels import launch

        if not launch.fits_in_gpu_memory(self._index):
            self.run_on_cpu(report_progress)
            return
        searcher = launch.GpuSearcher(self._index)
        for start in range(0, self._voxel_indices.size, searcher.batch_size):
            report_progress(self._match_on_gpu(slice(start, start + searcher.batch_size), searcher))

    def count_work(self) -> cuda.Workload:
        """Estimate the size of the search. Each voxel and atom has to be copied to a GPU."""
        group_count, group_size = self._index.members.shape
        rank = self._index.projected_atoms.shape[2]
        length = self._index.atoms.shape[1]
        voxel_count = self._voxel_indices.size
        projection_length = length if self._index.basis.size else 0
        screening_count = rank * (projection_length + group_count + _OPENED_GROUP_COUNT * group_size)
        operations_per_voxel = 2 * (screening_count + _EXACT_PRODUCT_COUNT * length)  # a voxel is complex
        return cuda.Workload(
            operation_count=operations_per_voxel * voxel_count,
            serial_operation_count=operations_per_voxel,
            copied_bytes=np.dtype(np.complex64).itemsize * length * voxel_count + self._index.atoms.nbytes,
            launch_count=3,
        )

    def _match_on_cpu(self, selection: slice | IndexArray) -> int:
        """Match the voxels at `voxel_indices[selection]` in this thread, and return their number."""
        values, row_indices, norms = self._voxels.read_block(self._voxel_indices[selection])
        component_count = 2 if np.iscomplexobj(values) else 1
        if not hasattr(self._thread_state, "buffers"):
            self._thread_state.buffers = cpu.allocate_buffers(self._index)
        outputs = Matches.create_unmatched(row_indices.size)
        real_values = linalg.view_as_real(values)
        cpu.search_atoms(
            *outputs, real_values, row_indices, component_count, self._index, self._thread_state.buffers
        )
        self._store_outputs(selection, *outputs, norms)
        return row_indices.size

    def _match_on_gpu(self, selection: slice, searcher: "GpuSearcher") -> int:
        """Match the voxels at `voxel_indices[selection]` with `searcher`, and return their number."""
        values, row_indices, norms = self._voxels.read_block(self._voxel_indices[selection])
        component_count = 2 if np.iscomplexobj(values) else 1
        real_values = linalg.view_as_real(values)
        is_contiguous = (np.diff(row_indices) == 1).all()
        batch = (
            real_values[row_indices[0] : row_indices[-1] + 1] if is_contiguous else real_values[row_indices]
        )
        outputs = Matches.create_unmatched(row_indices.size)
        overflow_indices = selection.start + searcher.search_atoms(*outputs, batch, component_count)
        self._store_outputs(selection, *outputs, norms)
        if overflow_indices.size:
            blocks = np.array_split(overflow_indices, min(get_thread_count(), overflow_indices.size))
            list(map_in_parallel(self._match_on_cpu, blocks))
        return row_indices.size

    def _store_outputs(
        self,
        selection: slice | IndexArray,
        atom_indices: IndexArray,
        products: ComplexArray,
        energies: FloatArray,
        norms: FloatArray | None,
    ) -> None:
        """Convert a kernel's outputs to scales and scores. `norms` are those from `Voxels.read_block`."""
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = np.abs(products) / (np.sqrt(energies) if norms is None else norms)
        scales = products * self._index.inverse_norms[atom_indices]
        self.matches.assign_voxels(selection, Matches(atom_indices, scales, scores))


def _run_gpu_self_test(atom_dtype: np.dtype, voxel_dtype: np.dtype) -> bool:
    """Return whether the GPU agrees with the CPU on a small dictionary of decays, for these dtypes."""
    atoms = np.exp(-np.outer(np.linspace(1, 2, 40), np.linspace(0, 2, 96)))
    images = (atoms[::-8] + 0.01 * np.sin(np.arange(96))) * np.array([[1], [0], [2j], [-1], [3 + 4j]])
    index = AtomIndex.from_atoms(atoms.astype(atom_dtype))
    assert index is not None
    voxels = Voxels(images.astype(np.result_type(voxel_dtype, 1j)))
    gpu_search = _AtomSearch(index, voxels, np.arange(voxels.count))
    gpu_search.run_on_gpu(ignore_progress)
    cpu_search = _AtomSearch(index, voxels, np.arange(voxels.count))
    cpu_search.run_on_cpu(ignore_progress)
    return all(
        np.allclose(actual, expected, rtol=1e-12, atol=0, equal_nan=True)
        for actual, expected in zip(gpu_search.matches, cpu_search.matches, strict=True)
    )


def find_best_atoms(
    index: AtomIndex | None,
    voxels: Voxels,
    voxel_indices: IndexArray,
    device: str,
    report_progress: ProgressCallback,
) -> Matches:
    """Match voxels to the atoms of an index. Voxels and atoms that are zero or not finite never match.

    Args:
        index: The atoms, or None if there is no valid one.
        voxels: The images, in the coordinates of the atoms.
        voxel_indices: The voxels to match.
        device: `"cpu"`, `"cuda"` or `"auto"`.
        report_progress: Called with the number of voxels in each finished block.

    Returns:
        One match for each of `voxel_indices`.

    Raises:
        ValueError: If `device` is `"cuda"`, and the GPU fails.
    """
    if not voxel_indices.size or index is None:
        return Matches.create_unmatched(voxel_indices.size)
    search = _AtomSearch(index, voxels, voxel_indices)
    atom_dtype = index.atoms.dtype
    voxel_dtype = voxels.read_block(voxel_indices[:1]).values.real.dtype
    has_run_on_gpu = cuda.try_run_on_gpu(
        device,
        {f"{atom_dtype} x {voxel_dtype} matching": lambda: _run_gpu_self_test(atom_dtype, voxel_dtype)},
        search.count_work,
        lambda: search.run_on_gpu(report_progress),
    )
    if not has_run_on_gpu:
        search.run_on_cpu(report_progress)
    return search.matches
