"""The CUDA search, in three kernels: project the voxels, list their candidates, and score those exactly.

The rows p and q are those of `epgnet.fitting.kernels.cpu`. Approximate scores are sums of plain float32
products, so the index's bound on their rounding error holds. Most GPUs are slow in float64, so the threads
of a block share each of the few exact products.
"""

import math

from numba import cuda
from numpy import float32, float64, uint64

from epgnet._compiler.cuda.runtime import compile_gpu_kernel
from epgnet._compiler.types import DeviceArray
from epgnet.fitting.kernels import cpu

#: The threads in a block. `_sum_over_block` needs a power of two.
THREAD_COUNT = 32
_bound_voxel_components = cuda.jit(device=True)(cpu.bound_voxel_components)


@cuda.jit(device=True)
def _read_row_elements(
    voxel: DeviceArray, t: int, component_count: int, has_complex_atoms: bool
) -> tuple[float, float]:
    """Return element `t` of the voxel's rows p and q."""
    offset = component_count * (t // 2 if has_complex_atoms else t)
    real = float64(voxel[offset])
    imaginary = float64(voxel[offset + 1]) if component_count == 2 else 0.0
    if has_complex_atoms and t % 2 == 1:
        return imaginary, -real
    return real, imaginary


@cuda.jit(device=True)
def _compute_dot_products(rows: DeviceArray, vector: DeviceArray) -> tuple[float32, float32]:
    """Return the float32 products of two rows with `vector`, which may be padded."""
    p = float32(0)
    q = float32(0)
    for index in range(rows.shape[1]):
        k = uint64(index)  # or Numba would test it for being negative, at every use
        p += rows[0, k] * vector[k]
        q += rows[1, k] * vector[k]
    return p, q


@cuda.jit(device=True)
def _compute_approximate_score(rows: DeviceArray, vector: DeviceArray) -> float32:
    """Return the magnitude of a voxel's product with `vector`, in the subspace."""
    p, q = _compute_dot_products(rows, vector)
    return float32(math.sqrt(p * p + q * q))


@cuda.jit(device=True)
def _sum_over_block(sums: DeviceArray, p: float, q: float) -> tuple[float, float]:
    """Sum `p` and `q` over a block's threads, pairwise. Every thread must call this, and gets both totals."""
    thread = cuda.threadIdx.x
    stride = THREAD_COUNT // 2
    sums[0, thread] = p
    sums[1, thread] = q
    cuda.syncthreads()
    while stride:
        if thread < 2 * stride:  # the even threads add for p, and the odd ones for q
            sums[thread & 1, thread >> 1] += sums[thread & 1, (thread >> 1) + stride]
        cuda.syncthreads()
        stride >>= 1
    p = sums[0, 0]
    q = sums[1, 0]
    cuda.syncthreads()
    return p, q


@compile_gpu_kernel
def project_voxels(
    projected_rows: DeviceArray,
    energies: DeviceArray,
    unit_rows: DeviceArray,
    voxels: DeviceArray,
    component_count: int,
    basis: DeviceArray,
) -> None:
    """Normalise each voxel, and project it on the subspace. A block handles one voxel.

    Args:
        projected_rows: Receives the rows at unit norm, in the subspace (2, rank, voxels).
        energies: Receives each voxel's squared norm.
        unit_rows: Scratch space (voxels, 2, length).
        voxels: The voxels, viewed as real numbers (voxels, samples x component_count).
        component_count: 1 for real voxels, and 2 for complex ones.
        basis: The subspace (length, rank). One column means that there is none.
    """
    sums = cuda.shared.array((2, THREAD_COUNT), float64)
    v = cuda.blockIdx.x
    thread = cuda.threadIdx.x
    length = unit_rows.shape[2]
    voxel = voxels[v]
    energy = 0.0
    for t in range(thread, len(voxel), THREAD_COUNT):
        energy += float64(voxel[t]) * float64(voxel[t])
    energy = _sum_over_block(sums, energy, 0.0)[0]
    if thread == 0:
        energies[v] = energy
    inverse_norm = 1 / math.sqrt(energy) if energy > 0 else 0.0
    has_complex_atoms = length * component_count > len(voxel)
    for t in range(thread, length, THREAD_COUNT):
        p_element, q_element = _read_row_elements(voxel, t, component_count, has_complex_atoms)
        unit_rows[v, 0, t] = p_element * inverse_norm
        unit_rows[v, 1, t] = q_element * inverse_norm
    cuda.syncthreads()
    for k in range(thread, projected_rows.shape[1], THREAD_COUNT):
        p = unit_rows[v, 0, k]
        q = unit_rows[v, 1, k]
        if basis.shape[1] > 1:
            p, q = _compute_dot_products(unit_rows[v], basis[:, k])
        projected_rows[0, k, v] = p
        projected_rows[1, k, v] = q


@compile_gpu_kernel
def list_candidates(
    candidates: DeviceArray,
    candidate_counts: DeviceArray,
    projected_rows: DeviceArray,
    energies: DeviceArray,
    projected_atoms: DeviceArray,
    residual_norms: DeviceArray,
    centers: DeviceArray,
    cones: DeviceArray,
    error_bounds: DeviceArray,
    has_complex_atoms: bool,
) -> None:
    """List the slots that may hold each voxel's best atom. A thread handles one voxel.

    Args:
        candidates: Receives the slots (voxels, capacity).
        candidate_counts: Receives their number for each voxel, including those beyond the capacity.
        projected_rows: From `project_voxels`.
        energies: From `project_voxels`.
        projected_atoms: The unit atom in each slot (slots, rank).
        residual_norms: As in `AtomIndex`.
        centers: The centre of each group (groups, rank).
        cones: As in `AtomIndex`.
        error_bounds: The index's `rounding_error` and `max_residual_norm`.
        has_complex_atoms: Whether the rows interleave real and imaginary parts.
    """
    v = cuda.blockIdx.x * THREAD_COUNT + cuda.threadIdx.x
    if v >= len(candidate_counts):
        return
    candidate_counts[v] = 0
    if not 0 < energies[v] < math.inf:
        return
    pp = 0.0
    pq = 0.0
    qq = 0.0
    for k in range(projected_rows.shape[1]):
        p = float64(projected_rows[0, k, v])
        q = float64(projected_rows[1, k, v])
        pp = pp + p * p
        pq = pq + p * q
        qq = qq + q * q
    bounds = _bound_voxel_components(pp, pq, qq, has_complex_atoms)
    inside_energy = float32(bounds[0])
    outside_norm = float32(bounds[1])
    rounding_error = error_bounds[0]
    max_residual_norm = error_bounds[1]
    group_count = len(centers)
    group_size = len(projected_atoms) // group_count

    rows = projected_rows[:, :, v]
    nearest_group = 0
    nearest_score = float32(-1)
    for group in range(group_count):
        center_score = _compute_approximate_score(rows, centers[group])
        if center_score > nearest_score:
            nearest_group = group
            nearest_score = center_score

    # The first pass raises `min_best_score`, a lower bound on the best atom's score. The second lists.
    min_best_score = float32(0)
    count = 0
    for pass_index in range(2):
        for step in range(pass_index - 1, group_count):
            group = nearest_group if step < 0 else step
            cos = max(min_best_score - rounding_error - max_residual_norm * outside_norm, float32(0))
            sin = float32(math.sqrt(max(inside_energy - cos * cos, float32(0))))
            # The angle to a member is at least the angle to its centre, minus that of the cone.
            center_score = _compute_approximate_score(rows, centers[group])
            if center_score + rounding_error < cos * cones[0, group] - sin * cones[1, group]:
                continue
            for slot in range(group * group_size, (group + 1) * group_size):
                score = _compute_approximate_score(rows, projected_atoms[slot])
                error = rounding_error + residual_norms[slot] * outside_norm
                min_best_score = max(min_best_score, score - error)
                if pass_index and score + error >= min_best_score:
                    if count < candidates.shape[1]:
                        candidates[v, count] = slot
                    count += 1
    candidate_counts[v] = count


@compile_gpu_kernel
def select_best_atoms(
    atom_indices: DeviceArray,
    products: DeviceArray,
    candidates: DeviceArray,
    candidate_counts: DeviceArray,
    voxels: DeviceArray,
    component_count: int,
    atoms: DeviceArray,
    inverse_norms: DeviceArray,
    members: DeviceArray,
) -> None:
    """Score each voxel's candidates in float64.

    A block handles one voxel, and its threads share each product. Ties go to the first atom. A voxel whose
    candidates were not all listed is left unmatched.

    Args:
        atom_indices: Receives each voxel's best atom, or -1.
        products: Receives the real and imaginary parts of <atom, voxel> over the atom's norm (voxels, 2).
        candidates: From `list_candidates`.
        candidate_counts: From `list_candidates`.
        voxels: The voxels, viewed as real numbers (voxels, samples x component_count).
        component_count: 1 for real voxels, and 2 for complex ones.
        atoms: As in `AtomIndex`.
        inverse_norms: As in `AtomIndex`.
        members: The atom in each slot.
    """
    sums = cuda.shared.array((2, THREAD_COUNT), float64)
    v = cuda.blockIdx.x
    thread = cuda.threadIdx.x
    length = atoms.shape[1]
    voxel = voxels[v]
    has_complex_atoms = length * component_count > len(voxel)
    best_power = -1.0
    best_atom = -1
    best_product = (math.nan, math.nan)
    candidate_count = candidate_counts[v] if candidate_counts[v] <= candidates.shape[1] else 0
    for index in range(candidate_count):
        atom = members[candidates[v, index]]
        p = 0.0
        q = 0.0
        for t in range(thread, length, THREAD_COUNT):
            p_element, q_element = _read_row_elements(voxel, t, component_count, has_complex_atoms)
            p += p_element * float64(atoms[atom, t])
            q += q_element * float64(atoms[atom, t])
        p, q = _sum_over_block(sums, p * inverse_norms[atom], q * inverse_norms[atom])
        power = p * p + q * q
        if power > best_power or (power == best_power and atom < best_atom):
            best_power = power
            best_atom = atom
            best_product = (p, q)
    if thread == 0:
        atom_indices[v] = best_atom
        products[v, 0] = best_product[0]
        products[v, 1] = best_product[1]
