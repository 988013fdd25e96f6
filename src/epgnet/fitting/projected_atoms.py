"""Express a dictionary's atoms in the coordinates of some images, so that the two can be compared."""

from copy import copy
from functools import cached_property

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, IndexArray
from epgnet.fitting.compression import compress_atoms
from epgnet.fitting.kernels.index import AtomIndex
from epgnet.fitting.matching.voxels import Voxels
from epgnet.fitting.normalization import compute_inverse_norms
from epgnet.fitting.signal_convention import SignalConvention

#: The magnitudes of compressed atoms are compressed too if they have over this many values, to save memory.
_MAX_UNCOMPRESSED_VALUE_COUNT = 2**24
#: A magnitude is not smooth where the signal changes sign, so it needs the rank times a factor plus a margin.
_MAGNITUDE_RANK_FACTOR = 4
_MAGNITUDE_RANK_MARGIN = 16
#: The index of a subset holds a copy of its atoms, so it is cached only if all atoms take under this.
_MAX_CACHED_BYTES = 2**28
#: The grid's misfit is estimated at this many atoms. Each costs one product with all of the others.
_GRID_MISFIT_PROBE_COUNT = 10


class ProjectedAtoms:
    """Atoms in the coordinates of images that are stored in one convention and basis.

    Args:
        convention: How the images are stored.
        image_basis: The basis of the images (rank, samples), or None if they are time series.
        atoms: The dictionary's signals, or their coefficients (atoms, length).
        atom_basis: The basis of those coefficients (length, samples), or None.

    Attributes:
        convention: The argument.
        atoms: The projected atoms (atoms, width).
        axes: Orthonormal columns (samples, width) that they are expressed in, or None for time series.
        inverse_norms: One over each projected atom's norm, or zero if it cannot be matched.
    """

    def __init__(
        self, convention: SignalConvention, image_basis: Array | None, atoms: Array, atom_basis: Array | None
    ) -> None:
        self.convention = convention
        self._source_atoms = atoms
        self._atom_basis = atom_basis
        self._indexes: dict[int, AtomIndex | None] = {}
        self._coefficient_weights: Array | None = None
        self.axes: Array | None
        if image_basis is not None:
            self.axes, self._coefficient_weights = _factor_image_basis(convention, image_basis)
            self.atoms = self._project_on_axes(self.axes)
        elif convention.is_magnitude:
            self.atoms, self.axes = self._compute_magnitudes()
        else:
            self.atoms = atoms
            self.axes = None if atom_basis is None else atom_basis.T
        self.inverse_norms = compute_inverse_norms(self.atoms)

    def _compute_signals(self, atom_indices: IndexArray | slice, projection: Array | None) -> Array:
        """Return some atoms' time series or their magnitudes, times a `projection` (samples, width)."""
        values = self._source_atoms[atom_indices]
        with np.errstate(invalid="ignore"):
            if self.convention.is_magnitude:
                values = np.abs(values if self._atom_basis is None else values @ self._atom_basis)
            elif self._atom_basis is not None and projection is not None:
                projection = self._atom_basis @ projection
            return values if projection is None else linalg.multiply_rows(values, projection)

    def _project_on_axes(self, axes: Array) -> Array:
        """Return the coefficients of every atom along the orthonormal `axes` (samples, width)."""
        atom_count, length = self._source_atoms.shape
        blocks = linalg.split_into_blocks(atom_count, len(axes) if self.convention.is_magnitude else length)
        return np.concatenate([self._compute_signals(block, axes.conj()) for block in blocks])

    def _compute_magnitudes(self) -> tuple[Array, Array | None]:
        """Return the atoms' magnitudes, and the axes that they are compressed to, if any."""
        atom_count = len(self._source_atoms)
        if (
            self._atom_basis is None
            or atom_count * self._atom_basis.shape[1] <= _MAX_UNCOMPRESSED_VALUE_COUNT
        ):
            return self._compute_signals(slice(None), None), None
        signal_rank, sample_count = self._atom_basis.shape
        rank = min(_MAGNITUDE_RANK_FACTOR * signal_rank + _MAGNITUDE_RANK_MARGIN, sample_count)
        coefficients, basis = compress_atoms(
            self._compute_signals, atom_count, sample_count, rank, progress=False
        )
        return coefficients, basis.T

    @cached_property
    def unit_atoms(self) -> Array:
        """The projected atoms, normalised."""
        return linalg.scale_rows(self.atoms, self.inverse_norms)

    def replace_convention(self, convention: SignalConvention) -> "ProjectedAtoms":
        """Return a copy that shares the atoms and indexes, for a `convention` that has the same atoms."""
        projected = copy(self)
        projected.convention = convention
        return projected

    def project_images(self, images: Array) -> Voxels:
        """Return stored `images` (..., length) as voxels that are read in the coordinates of the atoms."""
        convention = self.convention
        if self._coefficient_weights is not None:
            return Voxels(
                images, self._coefficient_weights.T, preprocess=np.conj if convention.is_conjugated else None
            )
        preprocess = convention.convert_to_simulated if convention.needs_conversion else None
        if self.axes is None:
            return Voxels(images, preprocess=preprocess)
        return Voxels(images, self.axes.conj(), is_lossy=True, preprocess=preprocess)

    def get_index(self, subset_index: int, atom_indices: IndexArray) -> AtomIndex | None:
        """Build the search index of a subset of the atoms, or return it from the cache.

        Args:
            subset_index: The subset's key in the cache.
            atom_indices: Its atoms.

        Returns:
            The index, or None if none of those atoms can be matched.
        """
        if subset_index in self._indexes:
            return self._indexes[subset_index]
        has_all_atoms = atom_indices.size == len(self.atoms)
        index = AtomIndex.from_atoms(self.atoms if has_all_atoms else self.atoms[atom_indices])
        if has_all_atoms or self.atoms.nbytes < _MAX_CACHED_BYTES:
            self._indexes[subset_index] = index
        return index

    def estimate_grid_misfit(self, atom_indices: IndexArray) -> float:
        """Estimate the misfit that the spacing of some atoms causes.

        Args:
            atom_indices: The atoms.

        Returns:
            The largest fraction of an atom's energy that its nearest neighbour leaves, among a few probes.
            It is 1 if fewer than two atoms can be matched.
        """
        valid_indices = atom_indices[self.inverse_norms[atom_indices] > 0]
        if valid_indices.size < 2:
            return 1.0
        probe_rows = np.unique(np.linspace(0, valid_indices.size - 1, _GRID_MISFIT_PROBE_COUNT).astype(int))
        if probe_rows.size > 4:  # the first and last atoms are corners of the grid
            probe_rows = probe_rows[1:-1]
        probe_indices = valid_indices[probe_rows]
        probes = linalg.scale_rows(self.atoms[probe_indices], self.inverse_norms[probe_indices]).conj().T
        with np.errstate(invalid="ignore"):
            if 2 * valid_indices.size > len(self.atoms):  # avoid a copy of most of the atoms
                products = (self.atoms @ probes)[valid_indices]
            else:
                products = self.atoms[valid_indices] @ probes
        scores = np.abs(products) * self.inverse_norms[valid_indices, None]
        scores[probe_rows, np.arange(probe_rows.size)] = 0
        return float(1 - scores.max(axis=0).min() ** 2)


def _factor_image_basis(convention: SignalConvention, basis: Array) -> tuple[Array, Array]:
    """Undo `convention` on `basis`, and return its orthonormal axes and the weights that rebuild it."""
    if convention.has_conjugated_basis:
        basis = basis.conj()
    if convention.demodulation is not None:
        basis = basis * convention.demodulation
    return linalg.factor_basis(basis)
