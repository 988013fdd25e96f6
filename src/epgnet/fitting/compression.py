"""Compress atoms to their leading singular vectors, a block at a time."""

from collections.abc import Callable

import numpy as np

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils import linalg
from epgnet._utils.types import Array, IndexArray
from epgnet.fitting.normalization import compute_inverse_norms, normalize_signals

#: Returns the atoms at some indices. With a matrix (samples, width), it returns their product with that.
type AtomReader = Callable[[IndexArray, Array | None], Array]

#: The intermediate subspace has twice the rank plus this margin, to hold the leading singular vectors.
_RANK_MARGIN = 16
#: That subspace is estimated from random atoms with this many values in all, which are in memory together.
_SAMPLE_VALUE_COUNT = 2**24
#: However long the atoms are, the sample has at least this many for each dimension of the subspace.
_MIN_ATOMS_PER_DIMENSION = 8
#: The other atoms are read in blocks of this many values. Larger blocks mean fewer calls, and more memory.
_BLOCK_VALUE_COUNT = 2**26


def compute_intermediate_rank(rank: int, sample_count: int) -> int:
    """Size the subspace that atoms are held in until their singular vectors are known.

    Args:
        rank: The final rank.
        sample_count: The length of an atom.

    Returns:
        The subspace's number of dimensions.
    """
    return min(2 * rank + _RANK_MARGIN, sample_count)


def compress_atoms(
    read_atoms: AtomReader, atom_count: int, sample_count: int, rank: int, progress: bool
) -> tuple[Array, Array]:
    """Express atoms in the leading singular vectors of their normalised matrix.

    A random sample of the atoms gives a subspace well above `rank`. All atoms are projected on it as
    they are read, and their SVD within it gives the basis. Only the sample is read at full length, so only
    its signals are copied from a GPU to the host.

    Args:
        read_atoms: The source of the atoms.
        atom_count: Their number.
        sample_count: Their length.
        rank: The number of singular vectors.
        progress: Show a progress bar.

    Returns:
        The coefficients (atom_count, rank), and the orthonormal basis (rank, sample_count).
    """
    width = compute_intermediate_rank(rank, sample_count)
    shuffled_indices = np.random.default_rng(0).permutation(atom_count)
    sampled_atom_count = max(_SAMPLE_VALUE_COUNT // sample_count, _MIN_ATOMS_PER_DIMENSION * width)
    sampled_indices = np.sort(shuffled_indices[:sampled_atom_count])
    remaining_indices = np.sort(shuffled_indices[sampled_atom_count:])
    with create_progress_bar("Compressing", atom_count, "atom", progress) as bar:
        sampled_atoms = read_atoms(sampled_indices, None)
        subspace = linalg.sketch_row_space(normalize_signals(sampled_atoms), width)
        coefficients = np.empty((atom_count, width), subspace.dtype)
        coefficients[sampled_indices] = sampled_atoms @ subspace.conj().T
        del sampled_atoms
        bar.update(sampled_indices.size)
        for block in linalg.split_into_blocks(remaining_indices.size, sample_count, _BLOCK_VALUE_COUNT):
            atom_indices = remaining_indices[block]
            coefficients[atom_indices] = read_atoms(atom_indices, subspace.conj().T)
            bar.update(atom_indices.size)
    axes = linalg.compute_principal_axes(coefficients, compute_inverse_norms(coefficients))[:rank]
    dtype = coefficients.dtype
    return coefficients @ axes.conj().T.astype(dtype), (axes @ subspace).astype(dtype)
