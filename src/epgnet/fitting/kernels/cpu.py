"""The CPU search of an `AtomIndex`.

A voxel becomes two real rows, p and q, whose products with an atom are the real and imaginary parts of
<atom, voxel>. A *power* is a squared score. Powers are never negative, so their bits, read as integers, sort
in the same order, and an integer maximum vectorises.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from epgnet._compiler.jit import allocate_aligned, compile_inline, compile_kernel
from epgnet._compiler.matmul import LANES, multiply_matrices
from epgnet._compiler.simd import create_zero_vector, load_vector, offset_pointer, store_vector
from epgnet._compiler.types import Pointer
from epgnet._utils.types import Array, ComplexArray, Float32Array, FloatArray, IndexArray
from epgnet.fitting.kernels.index import AtomIndex

#: The number of voxels that go through the matrix products together, and so share the loads of a panel.
BATCH_SIZE = 8
#: This is added to the squared norms of a unit voxel's components, to cover their float32 rounding.
_ENERGY_MARGIN = 1e-5


class ScreeningBuffers(NamedTuple):
    """The float32 stage's scratch arrays, for one voxel.

    Attributes:
        atom_powers: The approximate power in each slot. Only the slots of visited groups are valid.
        atom_power_bits: The same memory, as int32.
        center_powers: The approximate power at each group's centre.
        center_power_bits: The same memory, as int32.
        visited_groups: The groups that were scored.
        max_power_bits: The largest of `atom_power_bits` in each of those.
    """

    atom_powers: Float32Array
    atom_power_bits: Array
    center_powers: Float32Array
    center_power_bits: Array
    visited_groups: IndexArray
    max_power_bits: Array


class SearchBuffers(NamedTuple):
    """The scratch arrays of `search_atoms`, for one thread.

    Attributes:
        exact_rows: The rows of a batch of voxels (BATCH_SIZE, 2, length).
        unit_rows: The same at unit norm (2 BATCH_SIZE, even length).
        projected_rows: Those in the subspace (2 BATCH_SIZE, rank). Without one, this is `unit_rows`.
        panel_products: The rows' products with the basis, or with the centres (panels, 2 BATCH_SIZE, LANES).
        zeros: The initial value of each product (LANES).
        screening: The arrays for one voxel.
    """

    exact_rows: FloatArray
    unit_rows: Float32Array
    projected_rows: Float32Array
    panel_products: Float32Array
    zeros: Float32Array
    screening: ScreeningBuffers


def allocate_buffers(index: AtomIndex) -> SearchBuffers:
    """Allocate the scratch arrays with which one thread searches.

    Args:
        index: The atoms that it will search.

    Returns:
        The last argument of `search_atoms`.
    """
    length = index.atoms.shape[1]
    rank = index.projected_atoms.shape[2]
    row_count = 2 * BATCH_SIZE
    unit_rows = allocate_aligned(row_count, length + length % 2)
    center_powers = allocate_aligned(index.cones.shape[1])
    atom_powers = allocate_aligned(index.members.size)
    return SearchBuffers(
        exact_rows=np.zeros((BATCH_SIZE, 2, length)),
        unit_rows=unit_rows,
        projected_rows=allocate_aligned(row_count, rank) if index.basis.size else unit_rows,
        panel_products=allocate_aligned(max(len(index.basis), len(index.centers)), row_count, LANES),
        zeros=allocate_aligned(LANES),
        screening=ScreeningBuffers(
            atom_powers=atom_powers,
            atom_power_bits=atom_powers.view(np.int32),
            center_powers=center_powers,
            center_power_bits=center_powers.view(np.int32),
            visited_groups=np.empty(center_powers.size, np.intp),
            max_power_bits=np.empty(center_powers.size, np.int32),
        ),
    )


@register_jitable(fastmath={"reassoc", "contract"})
def _compute_dot_products(p: Array, q: Array, vector: Array) -> tuple[float, float]:
    """Return the float64 products of the rows `p` and `q` with `vector`."""
    p_product = 0.0
    q_product = 0.0
    for t in range(vector.size):
        p_product += np.float64(p[t]) * np.float64(vector[t])
        q_product += np.float64(q[t]) * np.float64(vector[t])
    return p_product, q_product


@register_jitable(fastmath={"reassoc", "contract"}, error_model="numpy")
def _load_voxel(
    exact_rows: FloatArray,
    unit_rows: Float32Array,
    voxel: Array,
    sample_count: int,
    component_count: int,
    has_complex_atoms: bool,
) -> float:
    """Write a voxel's two rows, unscaled and at unit norm, and return the sum of its squares."""
    p = exact_rows[0]
    q = exact_rows[1]
    energy = 0.0
    for t in range(voxel.size):
        energy += np.float64(voxel[t]) * np.float64(voxel[t])
    if component_count == 1:
        for t in range(sample_count):
            p[t * (1 + has_complex_atoms)] = voxel[t]
        for t in range(sample_count * has_complex_atoms):
            q[2 * t + 1] = -voxel[t]
    elif has_complex_atoms:
        for t in range(sample_count):
            real = voxel[2 * t]
            imaginary = voxel[2 * t + 1]
            p[2 * t] = real
            p[2 * t + 1] = imaginary
            q[2 * t] = imaginary
            q[2 * t + 1] = -real
    else:
        for t in range(sample_count):
            real = voxel[2 * t]
            imaginary = voxel[2 * t + 1]
            p[t] = real
            q[t] = imaginary
    inverse_norm = 1 / math.sqrt(energy)
    for row in range(2):
        source = exact_rows[row]
        target = unit_rows[row]
        for t in range(source.size):
            target[t] = source[t] * inverse_norm
    return energy


@compile_inline
def _multiply_panels(
    out: Float32Array, rows: Float32Array, panels: Float32Array, zeros: Float32Array
) -> None:
    """Set `out[panel]` (rows, LANES) to `rows @ panels[panel]`, for each panel."""
    for panel in range(len(panels)):
        left = (offset_pointer(rows, 0), rows.shape[1], 1)
        right = offset_pointer(panels, panel * panels.shape[1] * LANES)
        target = offset_pointer(out, panel * len(rows) * LANES)
        initial = (offset_pointer(zeros, 0), 0)
        multiply_matrices(target, initial, left, right, len(rows), panels.shape[1], LANES)


@compile_inline
def _find_max_bits(power_bits: Array, start: int, count: int) -> np.int32:
    """Return the largest of `count` values from `start`. `count` is rounded up to a multiple of `LANES`."""
    max_bits = np.int32(0)
    for block in range(start, start + count, LANES):
        for lane in range(LANES):
            max_bits = max(max_bits, power_bits[np.uintp(block + lane)])
    return max_bits


@compile_inline
def _find_index(values: Array, start: int, value: int) -> int:
    """Return the first index from `start` at which `values` holds `value`. There must be one."""
    while values[start] != value:
        start += 1
    return start


@compile_inline
def _reinterpret_as_float(bits: int) -> float:
    """Return the float32 number that has these `bits`."""
    return np.float64(np.int32(bits).view(np.float32))


@compile_inline
def _score_group(
    atom_powers: Pointer, projected_atoms: Pointer, group: int, panel_count: int, p: Array, q: Array
) -> None:
    """Write the approximate powers of the atoms in a group, which has `panel_count` panels."""
    zero = create_zero_vector(LANES)
    rank = p.size
    p_values = offset_pointer(p, 0)
    q_values = offset_pointer(q, 0)
    for panel in range(group * panel_count, (group + 1) * panel_count):
        atoms = offset_pointer(projected_atoms, panel * rank * LANES)
        p_even_sum = zero
        q_even_sum = zero
        p_odd_sum = zero
        q_odd_sum = zero
        for k in range(0, rank, 2):
            even = load_vector(zero, atoms, k)
            odd = load_vector(zero, atoms, k + 1)
            p_even_sum = p_even_sum + even * p_values[k]
            q_even_sum = q_even_sum + even * q_values[k]
            p_odd_sum = p_odd_sum + odd * p_values[k + 1]
            q_odd_sum = q_odd_sum + odd * q_values[k + 1]
        real = p_even_sum + p_odd_sum
        imaginary = q_even_sum + q_odd_sum
        store_vector(atom_powers, panel, real * real + imaginary * imaginary)


@register_jitable(error_model="numpy")
def bound_voxel_components(pp: float, pq: float, qq: float, has_complex_atoms: bool) -> tuple[float, float]:
    """Bound a unit voxel's components inside and outside the subspace, over all of its global phases.

    Args:
        pp: The product of the voxel's row p with itself, in the subspace.
        pq: That of p with q.
        qq: That of q with itself.
        has_complex_atoms: Whether the rows interleave real and imaginary parts.

    Returns:
        Upper bounds on the squared norm inside the subspace, and on the norm outside it.
    """
    inside_energy = (pp + qq) / 2 + math.sqrt((pp - qq) * (pp - qq) / 4 + pq * pq) + _ENERGY_MARGIN
    outside_energy = max(1 - pp - qq + (inside_energy if has_complex_atoms else 0), 0)
    return inside_energy, math.sqrt(outside_energy + _ENERGY_MARGIN)


@register_jitable(error_model="numpy")
def _screen_groups(
    index: AtomIndex,
    center_powers: Pointer,
    p: Float32Array,
    q: Float32Array,
    buffers: ScreeningBuffers,
    has_complex_atoms: bool,
) -> tuple[int, int, float, float]:
    """Score in float32 the groups that may hold the best atom, starting with that of the nearest centre.

    Returns the number of visited groups, the slot with the best approximate score, the least power that a
    candidate has, and a bound on the voxel's norm outside the subspace.
    """
    pp, pq = _compute_dot_products(p, q, p)
    qq = _compute_dot_products(q, q, q)[0]
    inside_energy, outside_norm = bound_voxel_components(pp, pq, qq, has_complex_atoms)
    score_margin = 2 * (index.rounding_error + index.max_residual_norm * outside_norm)
    group_count, group_size = index.members.shape
    max_center_bits = _find_max_bits(buffers.center_power_bits, 0, group_count)
    nearest_group = _find_index(buffers.center_power_bits, 0, max_center_bits)
    visit_count = 0
    best_bits = -1
    best_group = 0
    # The cosine and sine of the widest angle between the voxel and a candidate, times the voxel's norm.
    cos = np.float32(0)
    sin = np.float32(0)
    cone_cos = offset_pointer(index.cones, 0)
    cone_sin = offset_pointer(index.cones, index.cones.shape[1])
    for step in range(-1, group_count):
        group = nearest_group if step < 0 else step
        # The angle to a member is at least the angle to its centre, minus that of the cone.
        min_center_score = cos * cone_cos[group] - sin * cone_sin[group]
        if center_powers[group] < min_center_score * abs(min_center_score) or step == nearest_group:
            continue
        atom_powers = offset_pointer(buffers.atom_powers, 0)
        _score_group(atom_powers, offset_pointer(index.projected_atoms, 0), group, group_size // LANES, p, q)
        group_bits = _find_max_bits(buffers.atom_power_bits, group * group_size, group_size)
        buffers.visited_groups[visit_count] = group
        buffers.max_power_bits[visit_count] = group_bits
        if group_bits > best_bits:
            best_bits = group_bits
            best_group = group
            min_score = max(math.sqrt(_reinterpret_as_float(best_bits)) - score_margin, 0)
            cos = np.float32(min_score)
            sin = np.float32(math.sqrt(max(inside_energy - min_score * min_score, 0)))
        visit_count += 1
    best_slot = _find_index(buffers.atom_power_bits, best_group * group_size, best_bits)
    return visit_count, best_slot, np.float64(cos) * cos, outside_norm


@compile_inline
def _score_slot(index: AtomIndex, exact_rows: FloatArray, slot: int) -> tuple[int, complex, float]:
    """Return the atom in `slot`, the float64 product of its unit vector with the voxel, and its magnitude."""
    atom = offset_pointer(index.members, 0)[slot]
    p_product, q_product = _compute_dot_products(exact_rows[0], exact_rows[1], index.atoms[atom])
    real = p_product * index.inverse_norms[atom]
    imaginary = q_product * index.inverse_norms[atom]
    return atom, complex(real, imaginary), math.sqrt(real * real + imaginary * imaginary)


@register_jitable(error_model="numpy")
def _select_best_atom(
    index: AtomIndex,
    exact_rows: FloatArray,
    energy: float,
    screening_result: tuple[int, int, float, float],
    buffers: ScreeningBuffers,
) -> tuple[int, complex]:
    """Score in float64 each atom whose approximate score is within its error of the best exact score.

    Returns the best atom, and its product. Ties go to the first atom.
    """
    visit_count, first_slot, min_power, outside_norm = screening_result
    group_size = index.members.shape[1]
    norm = math.sqrt(energy)
    best_atom, best_product, best_magnitude = _score_slot(index, exact_rows, first_slot)
    for visit in range(visit_count):
        start = buffers.visited_groups[visit] * group_size
        has_candidates = _reinterpret_as_float(buffers.max_power_bits[visit]) >= min_power
        for slot in range(start, start + group_size * has_candidates):
            min_score = (
                best_magnitude / norm - index.rounding_error - index.residual_norms[slot] * outside_norm
            )
            if buffers.atom_powers[slot] >= min_score * abs(min_score) and slot != first_slot:
                atom, product, magnitude = _score_slot(index, exact_rows, slot)
                if magnitude > best_magnitude or (magnitude == best_magnitude and atom < best_atom):
                    best_atom = atom
                    best_product = product
                    best_magnitude = magnitude
    return best_atom, best_product


@compile_kernel
def search_atoms(
    atom_indices: IndexArray,
    products: ComplexArray,
    energies: FloatArray,
    voxels: Array,
    voxel_indices: IndexArray,
    component_count: int,
    index: AtomIndex,
    buffers: SearchBuffers,
) -> None:
    """Find the best atom for each of `voxels[voxel_indices]`.

    For a voxel whose energy is zero or not finite, only the energy is written.

    Args:
        atom_indices: Receives each voxel's best atom.
        products: Receives <atom, voxel> over the atom's norm.
        energies: Receives each voxel's squared norm.
        voxels: The voxels, viewed as real numbers (voxels, samples x component_count).
        voxel_indices: The voxels to match.
        component_count: 1 for real voxels, and 2 for complex ones.
        index: The atoms.
        buffers: The result of `allocate_buffers`, which no other thread may use.
    """
    exact_rows, unit_rows, projected_rows, panel_products, zeros, screening = buffers
    sample_count = voxels.shape[1] // component_count
    has_complex_atoms = index.atoms.shape[1] > sample_count
    zero = create_zero_vector(LANES)
    for start in range(0, voxel_indices.size, BATCH_SIZE):
        voxel_count = min(BATCH_SIZE, voxel_indices.size - start)
        for v in range(voxel_count):
            voxel = voxels[voxel_indices[start + v]]
            energies[start + v] = _load_voxel(
                exact_rows[v],
                unit_rows[2 * v : 2 * v + 2],
                voxel,
                sample_count,
                component_count,
                has_complex_atoms,
            )

        # Project the batch on the subspace, and multiply it by the groups' centres.
        _multiply_panels(panel_products, unit_rows, index.basis, zeros)
        for row in range(2 * BATCH_SIZE):
            for panel in range(len(index.basis)):
                coefficients = load_vector(
                    zero, offset_pointer(panel_products, 0), 2 * BATCH_SIZE * panel + row
                )
                store_vector(offset_pointer(projected_rows[row], 0), panel, coefficients)
        _multiply_panels(panel_products, projected_rows, index.centers, zeros)

        for v in range(voxel_count):
            if not 0 < energies[start + v] < np.inf:
                continue
            center_powers = offset_pointer(screening.center_powers, 0)
            for panel in range(len(index.centers)):
                center_products = offset_pointer(panel_products, 2 * (BATCH_SIZE * panel + v) * LANES)
                real = load_vector(zero, center_products, 0)
                imaginary = load_vector(zero, center_products, 1)
                store_vector(center_powers, panel, real * real + imaginary * imaginary)
            p = projected_rows[2 * v]
            q = projected_rows[2 * v + 1]
            screening_result = _screen_groups(index, center_powers, p, q, screening, has_complex_atoms)
            atom_indices[start + v], products[start + v] = _select_best_atom(
                index, exact_rows[v], energies[start + v], screening_result, screening
            )
