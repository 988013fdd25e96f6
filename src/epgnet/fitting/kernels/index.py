"""The memory layout of atoms for the search: projected on a subspace, and sorted into groups of similar ones.

A *panel* holds `LANES` vectors, transposed, so that one SIMD load reads the same element of all of them.
A *slot* is an atom's position in the flattened array of groups.
"""

import math
from typing import NamedTuple

import numpy as np

from epgnet._compiler.jit import allocate_aligned
from epgnet._compiler.matmul import LANES
from epgnet._utils import linalg
from epgnet._utils.types import Array, Float32Array, FloatArray, IndexArray
from epgnet.fitting.normalization import compute_inverse_norms

#: The first rank that is tried for the subspace. A higher one slows the float32 stage of the search.
_INITIAL_RANK = 48
#: The largest norm of a unit atom outside the subspace. A higher one leaves more atoms to the float64 stage.
_MAX_RESIDUAL_NORM = 2e-3
#: Residual norms are computed in float32, so they are enlarged by this factor to be upper bounds.
_RESIDUAL_SAFETY_FACTOR = 1.05
#: The subspace is estimated from this many random atoms, so that its cost does not grow with the dictionary.
_SUBSPACE_SAMPLE_COUNT = 2048
#: A float32 score's rounding error is bounded by a constant plus a factor times the root of the length.
_ROUNDING_ERROR_CONSTANT = 1e-6
_ROUNDING_ERROR_FACTOR = 1e-7
#: The weight of a group's first member in its centre, which keeps opposite members from cancelling to zero.
_CENTER_BIAS = 1e-3
#: A cone's angle is enlarged by this many radians, to cover its rounding.
_CONE_MARGIN_RAD = 1e-5
#: A group holds about sqrt(atoms) / this. Smaller groups have narrower cones, but more centres to score.
_GROUP_SIZE_DIVISOR = 3
#: Groups are formed along this many principal axes, which hold nearly all of the differences between atoms.
_GROUPING_AXIS_COUNT = 8
#: Those axes are estimated from at most this many atoms.
_GROUPING_SAMPLE_COUNT = 2000


class AtomIndex(NamedTuple):
    """A dictionary as the kernels read it. Complex atoms are real ones of twice the length.

    Attributes:
        atoms: The atoms, not normalised (atoms, length).
        inverse_norms: One over each atom's norm.
        basis: The subspace, as panels (rank / LANES, even length, LANES). Empty if there is none.
        members: The indices of each group's atoms (groups, size). The last group is filled with repeats.
        projected_atoms: Their unit vectors in the subspace, as panels (groups, size / LANES, rank, LANES).
        centers: A unit vector at the centre of each group, as panels (groups / LANES, rank, LANES).
        cones: The cosine and sine (2, groups padded) of the widest angle from a centre to a member.
        residual_norms: For each slot, the norm of the unit atom's component outside the subspace.
        max_residual_norm: The largest of those.
        rounding_error: A bound on the rounding error of a float32 score.
    """

    atoms: Array
    inverse_norms: FloatArray
    basis: Float32Array
    members: IndexArray
    projected_atoms: Float32Array
    centers: Float32Array
    cones: Float32Array
    residual_norms: Float32Array
    max_residual_norm: float
    rounding_error: float

    @classmethod
    def from_atoms(cls, atoms: Array) -> "AtomIndex | None":
        """Index the atoms that are finite and not zero.

        Args:
            atoms: Real or complex signals (atoms, length).

        Returns:
            The index, or None if every atom is zero or not finite.
        """
        atoms = linalg.view_as_real(atoms)
        atoms.flags.writeable = False  # on this view only, so that one compiled kernel serves all atoms
        inverse_norms = compute_inverse_norms(atoms)
        if not inverse_norms.any():
            return None
        basis, projected_atoms, residual_norms = _project_on_subspace(atoms, inverse_norms)
        members = _group_similar_atoms(projected_atoms, np.flatnonzero(inverse_norms))
        grouped_atoms = projected_atoms[members]
        centers, cones = _compute_bounding_cones(grouped_atoms)
        panels = _pack_panels(grouped_atoms.reshape(-1, projected_atoms.shape[1]))
        return cls(
            atoms=atoms,
            inverse_norms=inverse_norms,
            basis=_pack_panels(basis),
            members=members,
            projected_atoms=panels.reshape(len(members), -1, *panels.shape[1:]),
            centers=_pack_panels(centers),
            cones=cones,
            residual_norms=residual_norms[members.ravel()],
            max_residual_norm=float(residual_norms.max()),
            rounding_error=_ROUNDING_ERROR_CONSTANT + _ROUNDING_ERROR_FACTOR * math.sqrt(atoms.shape[1]),
        )


def _pack_panels(vectors: Float32Array) -> Float32Array:
    """Transpose `LANES` vectors at a time, padded with zeros to whole panels of an even length."""
    padded = np.pad(vectors, ((0, -len(vectors) % LANES), (0, vectors.shape[1] % 2)))
    panels = allocate_aligned(len(padded) // LANES, padded.shape[1], LANES)
    panels[:] = padded.reshape(len(panels), LANES, padded.shape[1]).mT
    return panels


def unpack_panels(panels: Float32Array) -> Float32Array:
    """Undo the layout in panels.

    Args:
        panels: An array of an `AtomIndex` (..., length, LANES).

    Returns:
        Its vectors (count, length), including the padding.
    """
    length = panels.shape[-2]
    return panels.reshape(-1, length, LANES).mT.reshape(-1, length)


def _project_on_subspace(
    atoms: Array, inverse_norms: FloatArray
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return a basis that nearly spans the atoms, the unit atoms in it, and the norms of their residuals.

    The rank doubles until the residuals are small. If it exceeds half the length, the basis is empty, and
    the unit atoms keep their full length.
    """
    rank = _INITIAL_RANK
    sample_indices = np.sort(np.random.default_rng(0).permutation(len(atoms))[:_SUBSPACE_SAMPLE_COUNT])
    while 2 * rank <= atoms.shape[1]:
        basis = linalg.sketch_row_space(
            linalg.scale_rows(atoms[sample_indices], inverse_norms[sample_indices]), rank
        )
        projected_atoms = np.empty((len(atoms), rank), np.float32)
        residual_norms = np.empty(len(atoms), np.float32)
        for block in linalg.split_into_blocks(*atoms.shape):
            residuals = linalg.scale_rows(atoms[block], inverse_norms[block])
            np.matmul(residuals, basis.T, out=projected_atoms[block])
            residuals -= projected_atoms[block] @ basis
            residual_norms[block] = _RESIDUAL_SAFETY_FACTOR * np.sqrt(np.vecdot(residuals, residuals))
            if residual_norms[block].max() > _MAX_RESIDUAL_NORM:
                break
        else:
            return basis, projected_atoms, residual_norms
        rank *= 2
        outlier_indices = block.start + np.flatnonzero(residual_norms[block] > _MAX_RESIDUAL_NORM)
        sample_indices = np.union1d(sample_indices, outlier_indices)
    empty_basis = np.empty((0, 0), np.float32)
    return empty_basis, linalg.scale_rows(atoms, inverse_norms), np.zeros(len(atoms), np.float32)


def _group_similar_atoms(vectors: Float32Array, atom_indices: IndexArray) -> IndexArray:
    """Bisect `atom_indices` across their longest direction into groups (groups, size) of one size."""
    group_size = LANES * math.ceil(math.sqrt(atom_indices.size) / _GROUP_SIZE_DIVISOR / LANES)
    sample = vectors[atom_indices[:: 1 + atom_indices.size // _GROUPING_SAMPLE_COUNT]]
    principal_axes = linalg.compute_principal_axes(sample, np.ones(len(sample)))[:_GROUPING_AXIS_COUNT]
    points = vectors @ principal_axes.T.astype(np.float32)

    def bisect_indices(indices: IndexArray) -> list[IndexArray]:
        if indices.size <= group_size:
            return [np.resize(indices, group_size)]
        # The direction runs from the point farthest from the first, to the point farthest from that one.
        offsets = points[indices] - points[indices[0]]
        offsets -= offsets[np.vecdot(offsets, offsets).argmax()]
        direction = offsets[np.vecdot(offsets, offsets).argmax()]
        middle = group_size * math.ceil(indices.size / group_size / 2)
        indices = indices[np.argpartition(offsets @ direction, middle)]
        return bisect_indices(indices[:middle]) + bisect_indices(indices[middle:])

    return np.array(bisect_indices(atom_indices))


def _compute_bounding_cones(grouped_atoms: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the centres (groups, rank) and `AtomIndex.cones` of `grouped_atoms` (groups, size, rank)."""
    directions = grouped_atoms / np.linalg.norm(grouped_atoms, axis=2, keepdims=True)
    centers = directions.mean(axis=1) + _CENTER_BIAS * directions[:, 0]
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    chords = np.linalg.norm(directions - centers[:, None], axis=2).max(axis=1)
    angles = np.minimum(2 * np.arcsin(np.minimum(chords / 2, 1)) + _CONE_MARGIN_RAD, np.pi / 2)
    cones = np.pad([np.cos(angles), np.sin(angles)], ((0, 0), (0, -len(angles) % LANES)))
    return centers, cones.astype(np.float32)
