"""Match voxels of which some samples are left out, such as those that a scanner clipped.

Each voxel has its own mask, so an atom's norm differs between voxels and an `AtomIndex` cannot serve them.
"""

from collections.abc import Callable

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, BoolArray, IndexArray
from epgnet.fitting.matching.search import Matches
from epgnet.fitting.normalization import compute_inverse_norms

#: The scores of this many pairs of a voxel and an atom are held at once, which bounds the memory.
_PAIRS_PER_BLOCK = 2**22
#: This many atoms are held at once as time series in double precision.
_ATOMS_PER_BLOCK = 2048


def find_best_atoms_masked(
    series: Array,
    is_observed: BoolArray,
    atom_indices: IndexArray,
    get_signals: Callable[[IndexArray], Array],
) -> Matches:
    """Find the atom that correlates best with each voxel over its observed samples.

    Args:
        series: Time series (voxels, samples), which are zero wherever `is_observed` is False.
        is_observed: A mask of the same shape.
        atom_indices: The atoms to try.
        get_signals: Returns the time series of the atoms at some indices.

    Returns:
        One match for each voxel. Its atom is one of `atom_indices`.
    """
    matches = Matches.create_unmatched(len(series))
    best_scores = np.zeros(len(series))
    inverse_norms = compute_inverse_norms(series)
    for start in range(0, atom_indices.size, _ATOMS_PER_BLOCK):
        block_atom_indices = atom_indices[start : start + _ATOMS_PER_BLOCK]
        signals = get_signals(block_atom_indices)
        signals = np.nan_to_num(signals.astype(np.result_type(signals, np.float64)), posinf=0, neginf=0)
        powers = np.abs(signals) ** 2
        for block in linalg.split_into_blocks(len(series), block_atom_indices.size, _PAIRS_PER_BLOCK):
            products = series[block] @ signals.conj().T
            inverse_energies = linalg.compute_safe_reciprocal(is_observed[block] @ powers.T)
            scores = np.abs(products) * np.sqrt(inverse_energies) * inverse_norms[block, None]
            improved_rows = np.flatnonzero(scores.max(axis=1) > best_scores[block])
            best_columns = scores[improved_rows].argmax(axis=1)
            best_pairs = (improved_rows, best_columns)
            voxel_indices = block.start + improved_rows
            best_scores[voxel_indices] = scores[best_pairs]
            matches.atom_indices[voxel_indices] = block_atom_indices[best_columns]
            matches.scales[voxel_indices] = products[best_pairs] * inverse_energies[best_pairs]
            matches.scores[voxel_indices] = np.minimum(best_scores[voxel_indices], 1)
    return matches
