"""Run the CUDA search: upload the index once, and then batches of voxels that fit the GPU's memory."""

import math

import numpy as np

from epgnet._compiler.cuda import runtime
from epgnet._utils.types import Array, ComplexArray, FloatArray, IndexArray
from epgnet.fitting.kernels import cuda
from epgnet.fitting.kernels.index import AtomIndex, unpack_panels

#: The most candidates that are listed for one voxel. More take memory, and a voxel beyond it goes to the CPU.
MAX_CANDIDATE_COUNT = 256
#: An atom also has an inverse norm (8 bytes), a member index (8) and a residual norm (4).
_EXTRA_BYTES_PER_ATOM = 20
#: A voxel takes at most this much for each element of an atom: 16 as uploaded, and 8 for each pair of rows.
_VOXEL_BYTES_PER_ELEMENT = 32


def fits_in_gpu_memory(index: AtomIndex) -> bool:
    """Check that a dictionary leaves GPU memory for the voxels.

    Args:
        index: The atoms.

    Returns:
        Whether they take less than half of the free memory.
    """
    byte_count = index.atoms.nbytes + index.projected_atoms.nbytes + _EXTRA_BYTES_PER_ATOM * len(index.atoms)
    return byte_count < runtime.get_free_bytes() / 2


class GpuSearcher:
    """A dictionary in the GPU's memory.

    Args:
        index: The atoms to upload.

    Attributes:
        batch_size: The most voxels to pass to `search_atoms` at a time.
    """

    def __init__(self, index: AtomIndex) -> None:
        self._length = index.atoms.shape[1]
        self._rank = min(index.projected_atoms.shape[2], self._length)
        self._basis = runtime.upload_array(unpack_panels(index.basis).T if index.basis.size else [[0]])
        self._screening_arrays = (
            runtime.upload_array(unpack_panels(index.projected_atoms)[:, : self._rank]),
            runtime.upload_array(index.residual_norms),
            runtime.upload_array(unpack_panels(index.centers)[: len(index.members), : self._rank]),
            runtime.upload_array(index.cones),
            runtime.upload_array([index.rounding_error, index.max_residual_norm]),
        )
        self._exact_arrays = (
            runtime.upload_array(index.atoms, index.atoms.dtype),
            runtime.upload_array(index.inverse_norms, np.float64),
            runtime.upload_array(index.members.ravel(), np.int64),
        )
        bytes_per_voxel = _VOXEL_BYTES_PER_ELEMENT * self._length + 4 * MAX_CANDIDATE_COUNT
        self.batch_size = max(runtime.get_batch_bytes() // bytes_per_voxel, 1)

    def search_atoms(
        self,
        atom_indices: IndexArray,
        products: ComplexArray,
        energies: FloatArray,
        voxels: Array,
        component_count: int,
    ) -> IndexArray:
        """Find the best atom for each voxel.

        Args:
            atom_indices: Receives each voxel's best atom, or -1.
            products: Receives <atom, voxel> over the atom's norm, or NaN.
            energies: Receives each voxel's squared norm.
            voxels: The voxels, viewed as real numbers (voxels, samples x component_count).
            component_count: 1 for real voxels, and 2 for complex ones.

        Returns:
            The indices of the voxels that are left unmatched, with over `MAX_CANDIDATE_COUNT` candidates.
        """
        voxel_count = len(voxels)
        has_complex_atoms = self._length * component_count > voxels.shape[1]
        device_voxels = runtime.upload_array(voxels, voxels.dtype)
        projected_rows = runtime.allocate_array(2, self._rank, voxel_count)
        unit_rows = runtime.allocate_array(voxel_count, 2, self._length)
        device_energies = runtime.allocate_array(voxel_count, dtype=np.float64)
        device_products = runtime.allocate_array(voxel_count, 2, dtype=np.float64)
        device_atom_indices = runtime.allocate_array(voxel_count, dtype=np.int64)
        candidates = runtime.allocate_array(voxel_count, MAX_CANDIDATE_COUNT, dtype=np.int32)
        candidate_counts = runtime.allocate_array(voxel_count, dtype=np.int64)

        runtime.launch_kernel(
            cuda.project_voxels,
            voxel_count,
            cuda.THREAD_COUNT,
            projected_rows,
            device_energies,
            unit_rows,
            device_voxels,
            component_count,
            self._basis,
        )
        runtime.launch_kernel(
            cuda.list_candidates,
            math.ceil(voxel_count / cuda.THREAD_COUNT),
            cuda.THREAD_COUNT,
            candidates,
            candidate_counts,
            projected_rows,
            device_energies,
            *self._screening_arrays,
            has_complex_atoms,
        )
        runtime.launch_kernel(
            cuda.select_best_atoms,
            voxel_count,
            cuda.THREAD_COUNT,
            device_atom_indices,
            device_products,
            candidates,
            candidate_counts,
            device_voxels,
            component_count,
            *self._exact_arrays,
        )

        atom_indices[:] = device_atom_indices.copy_to_host()
        energies[:] = device_energies.copy_to_host()
        products[:] = device_products.copy_to_host().view(np.complex128)[:, 0]
        return np.flatnonzero(candidate_counts.copy_to_host() > MAX_CANDIDATE_COUNT)
