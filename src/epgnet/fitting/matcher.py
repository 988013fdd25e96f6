"""Match images in any convention to a dictionary, and cache what the next call can use again."""

from functools import cached_property, partial

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, BoolArray, FloatArray, IndexArray
from epgnet.fitting import convention_detection, model_checks
from epgnet.fitting.foreground import sample_strong_voxels
from epgnet.fitting.grid import MIN_VOXEL_COUNT_FOR_EDGE_CHECK
from epgnet.fitting.matching import Matches, find_best_atoms
from epgnet.fitting.matching.masked import find_best_atoms_masked
from epgnet.fitting.matching.search import ProgressCallback, ignore_progress
from epgnet.fitting.matching.voxels import Voxels
from epgnet.fitting.measured_maps import group_atoms_by_subset
from epgnet.fitting.normalization import compute_inverse_norms, normalize_signals
from epgnet.fitting.projected_atoms import ProjectedAtoms
from epgnet.fitting.signal_convention import SignalConvention, list_image_conventions
from epgnet.parameters import PARAMETERS
from epgnet.sequence import Sequence
from epgnet.tissues import Tissues

#: Conventions with the same key have the same projected atoms.
type _ConventionKey = bool | str

#: The conventions to try are listed from this many random atoms, whose time series are computed for it.
_CONVENTION_LIST_ATOM_COUNT = 64
#: Detection ignores a sampled atom whose norm falls by over this factor in the images' basis: normalising
#: would make a signal of the little that is left.
_MAX_NORM_LOSS_FACTOR = 10


class Matcher:
    """A dictionary, prepared for images in one basis that come with measured maps of the same parameters.

    A voxel's *subset index* says which atoms it may match. See `epgnet.fitting.measured_maps`.

    Args:
        sequence: The dictionary's sequence.
        tissues: The tissue of each atom.
        atoms: The signals, or their coefficients (atoms, length).
        atom_basis: The basis of those coefficients (length, samples), or None.
        image_basis: The basis of the images (rank, samples), or None if they are time series.
        measured_names: The parameters that have a measured map.

    Attributes:
        sequence: The argument.
        tissues: The argument.
        axes: The sorted distinct values that each parameter has among the atoms.
        free_names: The parameters that matching chooses: those with several values and no map.
    """

    def __init__(
        self,
        sequence: Sequence,
        tissues: Tissues,
        atoms: Array,
        atom_basis: Array | None,
        image_basis: Array | None,
        measured_names: tuple[str, ...],
    ) -> None:
        self.sequence = sequence
        self.tissues = tissues
        self.axes = {name: np.unique(getattr(tissues, name)) for name in (*tissues, *measured_names)}
        self.free_names = tuple(
            name for name in tissues if self.axes[name].size > 1 and name not in measured_names
        )
        self._atoms = atoms
        self._atom_basis = atom_basis
        self._image_basis = None if image_basis is None else image_basis.copy()
        self._measured_names = measured_names
        self._subsets = group_atoms_by_subset(tissues, self.axes, measured_names)
        self._projected_atoms: dict[_ConventionKey, ProjectedAtoms] = {}
        self._atom_samples: dict[tuple[_ConventionKey, int], tuple[ProjectedAtoms, float]] = {}
        self._grid_misfits: dict[tuple[_ConventionKey, int], float] = {}

    @property
    def takes_time_series(self) -> bool:
        """Whether the images are time series, and not coefficients."""
        return self._image_basis is None

    def is_built_for(self, atoms: Array, image_basis: Array | None, measured_names: tuple[str, ...]) -> bool:
        """Return whether the constructor had these `atoms`, `image_basis` and `measured_names`."""
        if image_basis is None or self._image_basis is None:
            has_same_basis = image_basis is self._image_basis
        else:
            has_same_basis = np.array_equal(image_basis, self._image_basis)
        return has_same_basis and atoms is self._atoms and measured_names == self._measured_names

    def get_projected_atoms(self, convention: SignalConvention) -> ProjectedAtoms:
        """Project all of the atoms, or return them from the cache.

        Args:
            convention: How the images are stored.

        Returns:
            The atoms in the coordinates of those images.

        Raises:
            ValueError: If every atom is zero or not finite.
        """
        key = self._get_convention_key(convention)
        if key not in self._projected_atoms:
            projected = ProjectedAtoms(convention, self._image_basis, self._atoms, self._atom_basis)
            if not projected.inverse_norms.any():
                raise ValueError("atoms are all zero or NaN, so nothing can match. Check the flips and B1.")
            self._projected_atoms[key] = projected
        return self._projected_atoms[key].replace_convention(convention)

    def match_voxels(
        self,
        convention: SignalConvention,
        voxels: Voxels,
        subset_indices: IndexArray,
        device: str,
        report_progress: ProgressCallback = ignore_progress,
    ) -> Matches:
        """Find the best atom for each voxel, among those of its subset.

        Args:
            convention: How the images are stored.
            voxels: The images, from `ProjectedAtoms.project_images`.
            subset_indices: Each voxel's subset, or -1 to leave it unmatched.
            device: `"cpu"`, `"cuda"` or `"auto"`.
            report_progress: Called with the number of voxels in each finished block.

        Returns:
            One match for each voxel.
        """
        projected = self.get_projected_atoms(convention)
        matches = Matches.create_unmatched(subset_indices.size)
        for subset_index, voxel_indices in self._group_voxels_by_subset(subset_indices):
            atom_indices = self._subsets[subset_index]
            subset_matches = find_best_atoms(
                projected.get_index(subset_index, atom_indices),
                voxels,
                voxel_indices,
                device,
                report_progress,
            )
            local_indices = subset_matches.atom_indices
            global_indices = np.where(local_indices < 0, -1, atom_indices[local_indices])
            matches.assign_voxels(voxel_indices, subset_matches._replace(atom_indices=global_indices))
        return matches

    def match_masked_voxels(
        self, convention: SignalConvention, series: Array, is_observed: BoolArray, subset_indices: IndexArray
    ) -> Matches:
        """Find the best atom for each voxel, over its observed samples.

        Args:
            convention: How the images were stored.
            series: Time series (voxels, samples) with `convention` undone, and zero where not observed.
            is_observed: A mask of the same shape.
            subset_indices: Each voxel's subset, or -1 to leave it unmatched.

        Returns:
            One match for each voxel. A voxel with no more observed samples than unknowns is unmatched.
        """

        def get_signals(atom_indices: IndexArray) -> Array:
            signals = self._expand_atoms(self._atoms[atom_indices])
            return np.abs(signals) if convention.is_magnitude else signals

        matches = Matches.create_unmatched(subset_indices.size)
        unknown_count = len(self.free_names) + 1  # and PD
        subset_indices = np.where(is_observed.sum(axis=1) > unknown_count, subset_indices, -1)
        for voxel_indices in linalg.group_equal_values(subset_indices):
            atom_indices = self._subsets.get(int(subset_indices[voxel_indices[0]]))
            if atom_indices is not None:
                subset_matches = find_best_atoms_masked(
                    series[voxel_indices], is_observed[voxel_indices], atom_indices, get_signals
                )
                matches.assign_voxels(voxel_indices, subset_matches)
        return matches

    def check_model(
        self, convention: SignalConvention, images: Array, subset_indices: IndexArray, matches: Matches
    ) -> None:
        """Run the checks of `epgnet.fitting.model_checks` that apply.

        Args:
            convention: How the images are stored.
            images: Strong voxels, as stored (voxels, length).
            subset_indices: Their subsets.
            matches: Their best atoms, without refinement.

        Raises:
            ValueError: If a model with more freedom fits far better.
        """
        projected = self.get_projected_atoms(convention)
        if self.takes_time_series and self.sequence.excitation and self.sequence.sampled[0]:
            is_observed = np.broadcast_to(np.arange(images.shape[1]) > 0, images.shape)
            series = convention.convert_to_simulated(images) * is_observed
            without_first = self.match_masked_voxels(convention, series, is_observed, subset_indices)
            if (without_first.atom_indices >= 0).all():
                model_checks.check_first_echo(
                    matches, without_first, self.tissues.t2_ms, self.sequence.tr_ms.sum()
                )
        if len(images) >= MIN_VOXEL_COUNT_FOR_EDGE_CHECK:
            voxels = projected.project_images(images).copy_voxels(np.arange(len(images)))
            grid_residual = np.sqrt(max(self._get_grid_misfit(convention, int(subset_indices[0])), 0)) / 2
            model_checks.check_shared_residual(
                voxels, projected.atoms[matches.atom_indices], convention.is_magnitude, grid_residual
            )

    def detect_convention(
        self,
        images: Array,
        amplitudes: FloatArray,
        subset_indices: IndexArray,
        magnitude: bool | None,
        insist: bool,
    ) -> SignalConvention:
        """Detect how images are stored, from a sample of their strong voxels.

        Args:
            images: Time series or coefficients (..., length).
            amplitudes: Each voxel's rough amplitude, or zero to exclude it.
            subset_indices: Each voxel's subset, or -1 to exclude it.
            magnitude: True to match magnitudes, False to rule them out, and None to detect them.
            insist: Skip the check for a phase that no convention explains.

        Returns:
            The convention.

        Raises:
            ValueError: If the images' magnitudes fit well, but no convention explains their phase.
        """
        voxel_indices = sample_strong_voxels(
            np.where(subset_indices < 0, 0, amplitudes), convention_detection.SAMPLE_VOXEL_COUNT
        )
        sample = Voxels(images).copy_voxels(voxel_indices)
        sample_subset_indices = subset_indices[voxel_indices]
        inverse_norms = compute_inverse_norms(sample)
        has_atoms = np.array([subset_index in self._subsets for subset_index in sample_subset_indices], bool)
        is_usable = (inverse_norms > 0) & has_atoms
        sample = linalg.scale_rows(sample, inverse_norms)[is_usable]
        compute_misfits = partial(self._compute_misfits, sample, sample_subset_indices[is_usable])
        if self.takes_time_series:
            return convention_detection.detect_time_series_convention(
                images, sample, self._conventions, compute_misfits, magnitude, insist
            )
        return convention_detection.detect_coefficient_convention(
            sample, self._conventions, compute_misfits, magnitude
        )

    @cached_property
    def _conventions(self) -> list[SignalConvention]:
        """The conventions that these atoms can distinguish."""
        atoms = self._draw_atoms(np.arange(len(self._atoms)))[:_CONVENTION_LIST_ATOM_COUNT]
        signals = self._expand_atoms(normalize_signals(atoms))
        phase_deg = self.sequence.phase_deg[self.sequence.sampled]
        conventions = list_image_conventions(signals, phase_deg, self._image_basis)
        # Conjugating the signal of such a sequence only changes the sign of the off-resonance.
        if self.sequence.is_real and any(PARAMETERS[name].low < 0 for name in self.free_names):
            return [convention for convention in conventions if not convention.is_conjugated]
        return conventions

    def _get_convention_key(self, convention: SignalConvention) -> _ConventionKey:
        return convention.is_magnitude if self.takes_time_series else convention.name

    def _group_voxels_by_subset(self, subset_indices: IndexArray) -> list[tuple[int, IndexArray]]:
        """Return each subset that has both atoms and voxels, with the indices of those voxels."""
        if self._measured_names:
            groups = linalg.group_equal_values(subset_indices)
        else:  # there is one subset, so nothing needs sorting
            groups = [np.arange(subset_indices.size)]
        pairs = [(int(subset_indices[group[0]]), group) for group in groups if group.size]
        return [(subset_index, group) for subset_index, group in pairs if subset_index in self._subsets]

    def _expand_atoms(self, atoms: Array) -> Array:
        """Return the time series of some of the atoms, which may be coefficients."""
        return atoms if self._atom_basis is None else atoms @ self._atom_basis

    def _draw_atoms(self, atom_indices: IndexArray) -> Array:
        """Return a random sample of the atoms at `atom_indices`, with a fixed seed."""
        count = min(convention_detection.SAMPLE_ATOM_COUNT, atom_indices.size)
        return self._atoms[np.random.default_rng(0).choice(atom_indices, count, replace=False)]

    def _get_grid_misfit(self, convention: SignalConvention, subset_index: int) -> float:
        """Return the cached `ProjectedAtoms.estimate_grid_misfit` of one subset."""
        key = (self._get_convention_key(convention), subset_index)
        if key not in self._grid_misfits:
            projected = self.get_projected_atoms(convention)
            self._grid_misfits[key] = projected.estimate_grid_misfit(self._subsets[subset_index])
        return self._grid_misfits[key]

    def _get_atom_sample(
        self, convention: SignalConvention, subset_index: int
    ) -> tuple[ProjectedAtoms, float]:
        """Return a cached sample of a subset's atoms in `convention`, and that sample's grid misfit."""
        key = (self._get_convention_key(convention), subset_index)
        if key not in self._atom_samples:
            atoms = self._draw_atoms(self._subsets[subset_index])
            projected = ProjectedAtoms(convention, self._image_basis, atoms, self._atom_basis)
            is_outside_basis = projected.inverse_norms > _MAX_NORM_LOSS_FACTOR * compute_inverse_norms(atoms)
            projected.unit_atoms[is_outside_basis] = 0
            self._atom_samples[key] = (projected, projected.estimate_grid_misfit(np.arange(len(atoms))))
        projected, grid_misfit = self._atom_samples[key]
        return projected.replace_convention(convention), grid_misfit

    def _compute_misfits(
        self, sample: Array, subset_indices: IndexArray, convention: SignalConvention, uses_all_atoms: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Implement `convention_detection.MisfitFunction` for the unit voxels `sample`."""
        scores = np.empty(len(sample))
        grid_misfits = np.empty(len(sample))
        if uses_all_atoms:
            voxels = self.get_projected_atoms(convention).project_images(sample)
            scores = np.nan_to_num(self.match_voxels(convention, voxels, subset_indices, "cpu").scores)
        for subset_index in set(subset_indices.tolist()):
            is_in_subset = subset_indices == subset_index
            if uses_all_atoms:
                grid_misfits[is_in_subset] = self._get_grid_misfit(convention, subset_index)
            else:
                projected, grid_misfits[is_in_subset] = self._get_atom_sample(convention, subset_index)
                scores[is_in_subset] = _compute_best_scores(projected, sample[is_in_subset])
        return np.maximum(1 - scores**2, 0), grid_misfits


def _compute_best_scores(projected: ProjectedAtoms, images: Array) -> FloatArray:
    """Return the best score of each of a few `images` (voxels, length), by one matrix product."""
    values, _, norms = projected.project_images(images).read_block(np.arange(len(images)))
    best_products = np.abs(linalg.multiply_rows(projected.unit_atoms, values.conj().T)).max(axis=0)
    return best_products / (linalg.compute_norms(values) if norms is None else norms)
