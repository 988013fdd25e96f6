"""MR fingerprinting dictionaries."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler import blas, cuda
from epgnet._utils import storage, validation
from epgnet._utils.types import Array, FloatArray, IndexArray, PathLike
from epgnet.epg import EPG
from epgnet.fitting import compression, dictionary_checks, off_resonance, refinement_simulator
from epgnet.fitting.atoms import simulate_atoms, simulate_compressed_atoms
from epgnet.fitting.fractions import Fractions
from epgnet.fitting.grid import GRIDS
from epgnet.fitting.image_fit import MatchOptions, fit_images
from epgnet.fitting.maps import Maps
from epgnet.fitting.matcher import Matcher
from epgnet.fitting.mixtures.image_fit import fit_image_fractions
from epgnet.interpolation.piecewise import PiecewiseInterpolant
from epgnet.parameters import BASIC_PARAMETERS, PARAMETERS
from epgnet.request import check_result_size
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Simulator
from epgnet.tissues import Tissues


class Dictionary:
    """Simulated signals, called atoms, with the tissue of each. Make one with `Dictionary.simulate`.

    Every tissue parameter is an attribute with one value for each atom, as in `dictionary.t1_ms`.

    Args:
        sequence: The sequence that was simulated.
        atoms: The signals (atoms, samples). With `basis`, their coefficients (atoms, rank).
        t1_ms: The T1 of each atom in ms, or one value for all.
        t2_ms: Their T2 in ms.
        b1: Their factor on every flip angle.
        basis: Orthonormal rows (rank, samples), if `atoms` holds coefficients.
        **others: The atoms' values of any other parameter.

    Raises:
        ValueError: If the shapes disagree, a tissue is out of range, or `basis` is not orthonormal.

    Attributes:
        sequence: The sequence that was simulated.
        atoms: The signals (atoms, samples), not normalised. If compressed, their coefficients (atoms, rank).
            They are read-only.
        basis: None, or if compressed, orthonormal rows (rank, samples): the signals are `atoms @ basis`.
        tissues: T1, T2, B1 and any other parameters of the atoms, by name.
    """

    def __init__(
        self,
        sequence: Sequence,
        atoms: ArrayLike,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        basis: ArrayLike | None = None,
        **others: ArrayLike,
    ) -> None:
        validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
        self.sequence = sequence
        self.basis = None
        if basis is not None:
            self.basis = dictionary_checks.check_orthonormal_basis(basis, sequence.n_samples)
        length = sequence.n_samples if self.basis is None else len(self.basis)
        signals = validation.check_numeric("atoms", atoms, "fc")
        if signals.ndim != 2 or not len(signals) or signals.shape[1] != length:
            raise ValueError(f"atoms has shape {signals.shape}. Pass one row of {length} for each atom.")
        # Matching keeps an index of the atoms, so they must not change.
        self.atoms = _make_read_only(signals.copy()) if signals.flags.writeable else signals
        tissues = Tissues.from_arguments(t1_ms, t2_ms, b1, **others)
        self.tissues = dictionary_checks.check_atom_tissues(tissues, len(signals))
        self._simulator: Simulator | None = None
        self._matcher: Matcher | None = None
        self._starting_points: Dictionary | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the caches, which a copy builds again."""
        return vars(self) | {"_matcher": None, "_starting_points": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _make_read_only(self.atoms)

    def __getattr__(self, name: str) -> FloatArray:
        if name not in PARAMETERS:
            raise AttributeError(f"Dictionary has no attribute {name!r}")
        return getattr(self.tissues, name)

    @classmethod
    def simulate(
        cls,
        sequence: Sequence,
        simulator: Simulator,
        t1_ms: ArrayLike | None = None,
        t2_ms: ArrayLike | None = None,
        b1: ArrayLike = 1.0,
        *,
        grid: str = "tissue",
        rank: int | None = None,
        progress: bool = True,
        **others: ArrayLike,
    ) -> "Dictionary":
        """Simulate every combination of the axes in which T2 <= T1.

        Args:
            sequence: The sequence of the scan.
            simulator: The model, such as `Interpolated(EPG())`.
            t1_ms: The values of T1, in ms. If it or T2 has only one, then T2 may exceed T1.
            t2_ms: The values of T2, in ms.
            b1: The values of B1.
            grid: The logarithmic axes of T1 and T2, where those are not given. `"tissue"` covers
                100-5,000 and 10-2,000 ms. `"wide"` covers 10-10,000 and 2-4,000 ms, as phantoms need.
            rank: Compress the atoms to this many singular vectors as they are simulated, so that they
                never exist at full length together.
            progress: Show a bar while compressing.
            **others: The values of any other parameter, as in `b0_hz=np.arange(-40, 41)`.

        Returns:
            A dictionary with one atom for each combination.

        Raises:
            ValueError: If an argument is out of range, no pair has T2 <= T1, or the atoms exceed the memory.
        """
        validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
        validation.check_type("simulator", simulator, Simulator, "EPG() or Surrogate()")
        default_axes = GRIDS[validation.check_choice("grid", grid, tuple(GRIDS))]
        if t1_ms is None:
            t1_ms = default_axes["t1_ms"]
        if t2_ms is None:
            t2_ms = default_axes["t2_ms"]
        axes = Tissues.from_arguments(t1_ms, t2_ms, b1, **others)
        if rank is None:
            tissues, atoms = simulate_atoms(sequence, simulator, axes)
            basis = None
        else:
            tissues, atoms, basis = simulate_compressed_atoms(sequence, simulator, axes, rank, progress)
        dictionary = cls(sequence, _make_read_only(atoms), basis=basis, **tissues)
        dictionary._simulator = simulator
        return dictionary

    def compress(self, rank: int) -> "Dictionary":
        """Express the atoms in the leading singular vectors of their normalised matrix.

        Args:
            rank: The number of singular vectors.

        Returns:
            A dictionary of the same tissues, with `atoms` (atoms, rank) and `basis` (rank, samples).

        Raises:
            ValueError: If `rank` is not an integer from 1 to the length of an atom.
        """

        def read_atoms(atom_indices: IndexArray, projection: Array | None) -> Array:
            atoms = self.atoms[atom_indices]
            return atoms if projection is None else atoms @ projection

        length = self.atoms.shape[1]
        rank = validation.check_integer("rank", rank, 1, length)
        coefficients, basis = compression.compress_atoms(read_atoms, len(self), length, rank, progress=False)
        compressed = copy(self)
        compressed.atoms = _make_read_only(coefficients)
        compressed.basis = basis if self.basis is None else basis @ self.basis
        return compressed

    @blas.limit_to_one_thread()
    def match(
        self,
        images: ArrayLike,
        basis: ArrayLike | None = None,
        *,
        refine: bool | Simulator = False,
        magnitude: bool | None = None,
        insist: bool = False,
        device: str = "auto",
        progress: bool = True,
        **known: ArrayLike | None,
    ) -> Maps:
        """Find the atom that correlates best with each voxel.

        Images may be stored as magnitudes, conjugated, or with the RF phase left in. The fit of a few
        strong voxels detects which, and `Maps.matched_as` reports it.

        Args:
            images: Time series (..., samples), real or complex. With `basis`, coefficients (..., rank).
                The masked samples of a `numpy.ma` array are left out, and a voxel with too few others is NaN.
            basis: Independent rows (rank, samples), such that the time series is `images @ basis`.
            refine: Move off the grid along every axis that has several values, within its range. True
                uses the simulator that made the dictionary, or `EPG()` for one that was loaded or built
                from arrays. Or pass one, which must reproduce the atoms.
            magnitude: True to match magnitudes, and False to rule them out.
            insist: Return maps even if most of the image lies at the edge of the grid, misses the axis of
                a known map, or differs from the atoms as only another sequence would.
            device: `"cpu"`, `"cuda"`, or `"auto"` for a GPU if one works.
            progress: Show a progress bar for work that takes over two seconds.
            **known: Measured maps, as in `b1=b1_map`. A voxel then takes only atoms of the nearest value.
                Where that is NaN, or over half a step beyond the axis, the maps are NaN.

        Returns:
            Maps in the shape of `images` without its last axis.

        Raises:
            ValueError: If an argument is invalid, or the fit shows that the atoms do not suit the images.
        """
        cuda.check_device(device)
        options = MatchOptions(None, dictionary_checks.check_magnitude(magnitude), insist, device, progress)
        image_array, image_basis, is_missing, measured_maps = dictionary_checks.check_images(
            images, basis, known, self.sequence, self.basis is not None
        )
        if isinstance(refine, bool | np.bool_):
            simulator = self._select_simulator("refine", None, device, progress) if refine else None
        else:
            validation.check_type("refine", refine, Simulator, "True or EPG()")
            simulator = self._select_simulator("refine", refine, device, progress)
        off_resonance.check_b0_is_specified(self.sequence, (*self.tissues, *measured_maps))
        if simulator is None and not insist:
            off_resonance.check_b0_steps(self.sequence, self.tissues)

        dictionary = self
        if simulator is not None and "b0_hz" not in measured_maps:
            dictionary = self._get_starting_points(simulator)
        matcher = dictionary._get_matcher(image_basis, tuple(measured_maps))
        options = options._replace(simulator=simulator)
        return fit_images(matcher, image_array, is_missing, measured_maps, options)

    @blas.limit_to_one_thread()
    def fit_fractions(
        self,
        images: ArrayLike,
        basis: ArrayLike | None = None,
        components: Mapping[str, ArrayLike] | int | None = None,
        *,
        simulator: Simulator | None = None,
        magnitude: bool | None = None,
        insist: bool = False,
        progress: bool = True,
        **known: ArrayLike | None,
    ) -> Fractions:
        """Fit each voxel as a sum of a few tissues, called components, that the whole image shares.

        Args:
            images: Time series or coefficients, in any convention, as for `match`.
            basis: Independent rows (rank, samples), such that the time series is `images @ basis`.
            components: Their values, as in `{"t1_ms": [850, 4000], "t2_ms": [60, 1500]}`, on or off the grid.
                Otherwise they are found within the grid's range: at most this many, or by default 6.
            simulator: The simulator of the components, which must reproduce the atoms. By default it is the
                one that made the dictionary, or `EPG()` for one that was loaded or built from arrays.
            magnitude: True to fit magnitudes, and False to rule them out.
            insist: Return fractions even if the sequence, grid or components do not suit the images.
            progress: Show a progress bar for work that takes over two seconds.
            **known: Measured maps, as for `match`. A dictionary's axis of B1 or B0 needs one.

        Returns:
            Fractions in the shape of `images`, with the components along the last axis.

        Raises:
            ValueError: If an argument is invalid, or the fit shows that the model does not suit the images.
        """
        options = MatchOptions(None, dictionary_checks.check_magnitude(magnitude), insist, "cpu", progress)
        image_array, image_basis, is_missing, measured_maps = dictionary_checks.check_images(
            images, basis, known, self.sequence, self.basis is not None
        )
        simulator = self._select_simulator("simulator", simulator, "auto", progress)
        off_resonance.check_b0_is_specified(self.sequence, (*self.tissues, *measured_maps))
        matcher = self._get_matcher(image_basis, tuple(measured_maps))
        return fit_image_fractions(
            matcher, simulator, image_array, is_missing, measured_maps, components, options
        )

    def _get_matcher(self, image_basis: Array | None, measured_names: tuple[str, ...]) -> Matcher:
        """Return the previous call's matcher if it had the same arguments, or else a new one."""
        matcher = self._matcher
        if matcher is None or not matcher.is_built_for(self.atoms, image_basis, measured_names):
            matcher = Matcher(
                self.sequence, self.tissues, self.atoms, self.basis, image_basis, measured_names
            )
            self._matcher = matcher
        return matcher

    def _get_starting_points(self, simulator: Simulator) -> "Dictionary":
        """Return the atoms to refine from: these, or for a balanced train, ones with finer steps of B0."""
        if self._starting_points is not None:
            return self._starting_points
        tissues = off_resonance.build_starting_tissues(self.sequence, self.tissues)
        if tissues is None:
            return self
        remedy = "use a narrower b0_hz axis, or a shorter t2_ms axis"
        check_result_size(
            self.sequence, tissues.size, sample_count=self.atoms.shape[1], remedy=remedy, is_real=False
        )
        projection = None if self.basis is None else self.basis.conj().T
        interpolant = PiecewiseInterpolant.from_simulator(simulator, self.sequence, tissues)
        atoms = _make_read_only(interpolant.compute_outputs(tissues, projection)[0])
        self._starting_points = Dictionary(self.sequence, atoms, basis=self.basis, **tissues)
        return self._starting_points

    def _select_simulator(
        self, argument_name: str, simulator: Simulator | None, device: str, progress: bool
    ) -> Simulator:
        """Return `simulator`, or the default for None. Any but the one that made the atoms is checked."""
        if simulator is None:
            simulator = self._simulator or EPG(progress=progress)
            tolerance = refinement_simulator.DEFAULT_SIMULATOR_TOLERANCE
        else:
            validation.check_type(argument_name, simulator, Simulator, "EPG()")
            tolerance = refinement_simulator.EXPLICIT_SIMULATOR_TOLERANCE
        device_simulator = refinement_simulator.assign_device(simulator, device)
        if simulator is not self._simulator:
            refinement_simulator.check_reproduces_atoms(
                device_simulator,
                self.sequence,
                self.tissues,
                self.atoms,
                self.basis,
                tolerance,
                argument_name,
            )
        return device_simulator

    def save(self, path: PathLike) -> None:
        """Write the atoms, tissues, sequence and any basis to one .npz archive.

        Args:
            path: The file to create or replace.
        """
        arrays = {"atoms": self.atoms, **self.tissues}
        if self.basis is not None:
            arrays["basis"] = self.basis
        storage.save_archive(
            path, "dictionary", arrays | self.sequence.to_arrays(), self._choose_format_version()
        )

    def _choose_format_version(self) -> int:
        """Return the oldest file format that holds every field, so that older releases can read the file."""
        if {"shot_tr_ms", "uniform_slab_mm"} & set(self.sequence.extras):
            return 4
        if self.sequence.extras or len(self.tissues) > len(BASIC_PARAMETERS):
            return 3
        return 1 if self.basis is None else 2

    @classmethod
    def load(cls, path: PathLike) -> "Dictionary":
        """Read a dictionary from a file.

        Args:
            path: An archive that `save` wrote.

        Returns:
            The dictionary. It does not store its simulator, so `refine=True` uses `EPG()`.

        Raises:
            ValueError: If the file is corrupt, is not a dictionary, or has a newer format.
        """
        with storage.open_archive(path, "dictionary") as arrays:
            sequence = Sequence.from_arrays(arrays)
            tissues = {
                name: arrays[name] for name in PARAMETERS if name in arrays or name in BASIC_PARAMETERS
            }
            return cls(sequence, _make_read_only(arrays["atoms"]), basis=arrays.get("basis"), **tissues)

    def __len__(self) -> int:
        return len(self.atoms)

    def __repr__(self) -> str:
        ranges = (
            f"{PARAMETERS[name].label} {validation.format_range(values)} {PARAMETERS[name].unit}".strip()
            for name, values in self.tissues.items()
        )
        size = f"{len(self):,} atoms x {self.sequence.n_samples:,} samples"
        rank = "" if self.basis is None else f", rank {len(self.basis)}"
        return f"Dictionary of {size}{rank}: {', '.join(ranges)}"


def _make_read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
