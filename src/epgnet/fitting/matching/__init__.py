"""Find each voxel's best atom.

That is one matrix product and an argmax::

    products = voxels @ atoms.conj().T / atom_norms
    best = abs(products).argmax(axis=-1)

The best atom's product over its norm is the proton density, and the product's magnitude over the voxel's norm
is the score. `epgnet.reference.match_atoms` computes just that, in plain NumPy.

This package returns what that formula gives in float64, but faster, and without holding all of the products.
Neighbouring atoms differ by less than float32 resolves, so the search has two stages. Float32 products in a
small subspace score the atoms, with a known bound on their error, and skip whole groups that cannot hold the
best. Only the atoms within that bound of the best are scored again, in float64 and at full length.

`epgnet.fitting.kernels` runs both stages on a block of voxels, and `find_best_atoms` passes it the blocks.
"""

from epgnet.fitting.matching.search import Matches, find_best_atoms

__all__ = ["Matches", "find_best_atoms"]
