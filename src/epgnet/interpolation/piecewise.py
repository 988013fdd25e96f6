"""Cover a set of tissues with interpolants, and simulate the tissues that they do not predict accurately."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from epgnet._compiler import blas
from epgnet._compiler.jit import create_progress_bar, map_in_parallel
from epgnet._utils import linalg
from epgnet._utils.types import Array, IndexArray
from epgnet.interpolation.adaptive_fit import AdaptiveFitter, GroupKey
from epgnet.interpolation.interpolant import Interpolant
from epgnet.interpolation.partition import group_tissues, split_into_t2_bands, split_parameters
from epgnet.parameters import PARAMETERS
from epgnet.request import has_real_signals
from epgnet.sequence import Sequence
from epgnet.simulator import OutsideDomain, Simulator, is_projecting_simulator, simulate_stacked
from epgnet.tissues import Tissues

#: A value may lie outside a piece's range by this fraction, so that rounding does not exclude its ends.
_RANGE_TOLERANCE = 1e-9
#: The relative error of the span of all outputs. It equals the lowest tolerance that `Interpolated` accepts.
_SPAN_TOLERANCE = 1e-5
#: The nominal number of terms for each tissue, which sets the size of a thread's block of tissues.
_NOMINAL_TERM_COUNT = 512
#: The most values in one direct simulation. Larger calls are more efficient, but need more memory.
_MAX_SIMULATED_VALUE_COUNT = 2**25


@runtime_checkable
class InterpolatingSimulator(Simulator, Protocol):
    """A simulator, such as `Interpolated`, that can fit tissues once and then evaluate them in blocks."""

    def fitted(
        self, sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...], /
    ) -> "PiecewiseInterpolant":
        """Return the interpolant of the signal and the named derivatives, for `tissues` along one axis."""


class InterpolantPiece(NamedTuple):
    """The interpolants of one band of T2.

    Attributes:
        ranges: The smallest and largest fitted value of each parameter.
        discrete_names: The parameters whose values define a group.
        interpolants: The interpolant of each group that has one.
    """

    ranges: dict[str, tuple[float, float]]
    discrete_names: tuple[str, ...]
    interpolants: dict[GroupKey, Interpolant]

    def assign_tissues(self, tissues: Tissues) -> Iterator[tuple[Interpolant, IndexArray]]:
        """Yield each interpolant that covers some of `tissues`, and the ascending indices of those."""
        is_inside = np.ones(tissues.size, bool)
        for name in {*self.ranges, *tissues}:
            default = PARAMETERS[name].default or 0
            low, high = self.ranges.get(name, (default, default))
            values = getattr(tissues, name)
            is_inside &= values >= low - _RANGE_TOLERANCE * abs(low)
            is_inside &= values <= high + _RANGE_TOLERANCE * abs(high)
        inside_indices = np.flatnonzero(is_inside)
        for group, subset_indices in group_tissues(tissues.take(inside_indices), self.discrete_names).items():
            if group in self.interpolants:
                yield self.interpolants[group], inside_indices[subset_indices]


@dataclass(frozen=True, eq=False)
class PiecewiseInterpolant:
    """One sequence's outputs: interpolated where a piece is accurate, and simulated everywhere else.

    Attributes:
        simulator: The simulator that is interpolated.
        sequence: The sequence.
        derivative_names: The parameters whose derivatives follow the signal among the outputs.
        is_real: Whether the outputs of all fitted tissues are real.
        pieces: The interpolants. If there are none, every tissue is simulated.
    """

    simulator: Simulator
    sequence: Sequence
    derivative_names: tuple[str, ...]
    is_real: bool
    pieces: list[InterpolantPiece]

    @classmethod
    def fit_tissues(
        cls,
        simulator: Simulator,
        sequence: Sequence,
        tissues: Tissues,
        derivative_names: tuple[str, ...],
        tolerance: float,
        node_budget: int,
    ) -> Self:
        """Fit interpolants wherever that is possible within a budget.

        Args:
            simulator: The simulator to interpolate.
            sequence: The sequence to simulate.
            tissues: The tissues, along one axis.
            derivative_names: The parameters whose derivatives are needed.
            tolerance: The relative error that a signal may have.
            node_budget: About the most simulations. Each group gets a part in proportion to its size.

        Returns:
            The piecewise interpolant, which may have no pieces.
        """
        result = cls._from_direct_simulation(simulator, sequence, tissues, derivative_names)
        nodes_per_tissue = node_budget / max(tissues.size, 1)
        tissues = tissues.take(tissues.b1 > 0)
        if not tissues.size:
            return result
        discrete_names, interpolated_names = split_parameters(tissues, node_budget)
        bands = split_into_t2_bands(tissues, sequence) if interpolated_names else [tissues]
        # After `OutsideDomain`, the direct simulation raises it again with the caller's index of the tissue.
        with blas.limit_to_one_thread(), suppress(OutsideDomain):
            for band in bands:
                groups = group_tissues(band, discrete_names)
                budgets = {group: nodes_per_tissue * indices.size for group, indices in groups.items()}
                fitter = AdaptiveFitter(
                    simulator, sequence, band, discrete_names, derivative_names, tolerance
                )
                if interpolants := fitter.fit_groups(budgets):
                    ranges = {
                        name: (float(values.min()), float(values.max())) for name, values in band.items()
                    }
                    result.pieces.append(InterpolantPiece(ranges, discrete_names, interpolants))
        return result

    @classmethod
    def from_simulator(
        cls,
        simulator: Simulator,
        sequence: Sequence,
        tissues: Tissues,
        derivative_names: tuple[str, ...] = (),
    ) -> "PiecewiseInterpolant":
        """Prepare any simulator to give the outputs of some tissues in blocks.

        Args:
            simulator: The simulator. An `InterpolatingSimulator` fits all tissues once, and any other
                simulates each block.
            sequence: The sequence to simulate.
            tissues: The tissues of all blocks, along one axis.
            derivative_names: The parameters whose derivatives are needed.

        Returns:
            The piecewise interpolant, which may have no pieces.
        """
        if isinstance(simulator, InterpolatingSimulator):
            return simulator.fitted(sequence, tissues, derivative_names)
        return cls._from_direct_simulation(simulator, sequence, tissues, derivative_names)

    @classmethod
    def _from_direct_simulation(
        cls, simulator: Simulator, sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...]
    ) -> Self:
        is_real = has_real_signals(sequence, tissues, derivative_names)
        return cls(simulator, sequence, derivative_names, is_real, pieces=[])

    def compute_outputs(self, tissues: Tissues, projection: Array | None = None) -> Array:
        """Compute the outputs in a new array.

        Args:
            tissues: The tissues, along one axis.
            projection: A matrix (samples, width) to multiply the outputs by, or None.

        Returns:
            The signal and its derivatives: (outputs, tissues, samples or width), in single precision.
        """
        is_projection_real = projection is None or np.isrealobj(projection)
        is_real = self.is_real and has_real_signals(self.sequence, tissues) and is_projection_real
        width = self.sequence.n_samples if projection is None else projection.shape[1]
        shape = (1 + len(self.derivative_names), tissues.size, width)
        out = np.empty(shape, np.float32 if is_real else np.complex64)
        self.fill_outputs(out, tissues, projection)
        return out

    def compute_span(self) -> Array:
        """Return orthonormal rows (rank, samples) that span the interpolated outputs to `_SPAN_TOLERANCE`."""
        bases = [
            interpolant.weighted_basis for piece in self.pieces for interpolant in piece.interpolants.values()
        ]
        _, singular_values, vectors = np.linalg.svd(np.concatenate(bases), full_matrices=False)
        return vectors[singular_values > _SPAN_TOLERANCE * singular_values[0]]

    def fill_outputs(
        self, out: Array, tissues: Tissues, projection: Array | None = None, progress: bool = False
    ) -> None:
        """Compute the outputs in an existing array.

        Args:
            out: The array to fill, (outputs, tissues, samples or width).
            tissues: The tissues, along one axis.
            projection: A matrix (samples, width) to multiply the outputs by, or None.
            progress: Show a progress bar.
        """
        real_out = out.view(out.real.dtype)

        def project_basis(temporal_basis: Array) -> Array:
            return linalg.view_as_real(_apply_projection(temporal_basis, projection).astype(out.dtype))

        def write_block(tissue_indices: IndexArray, weights: Array, real_basis: Array) -> None:
            start = tissue_indices[0]
            stop = tissue_indices[-1] + 1
            if stop - start == tissue_indices.size:  # consecutive tissues need no temporary array
                np.matmul(weights, real_basis, out=real_out[:, start:stop])
            else:
                real_out[:, tissue_indices] = weights @ real_basis

        remaining_indices = self._interpolate_blocks(tissues, project_basis, write_block, progress)
        for tissue_indices, outputs, inverse_indices in self._simulate_blocks(
            tissues, remaining_indices, projection
        ):
            out[:, tissue_indices] = outputs[:, inverse_indices]

    def fill_summaries(self, out: Array, tissues: Tissues, compute_summary: Callable[[Array], Array]) -> None:
        """Compute a summary of each tissue's outputs, without expanding them to all samples.

        Args:
            out: The array to fill, (tissues, ...).
            tissues: The tissues, along one axis.
            compute_summary: A function from outputs (outputs, tissues, length) to (tissues, ...). It may use
                only their inner products, because interpolated outputs stay a few dozen numbers long.
        """

        def shorten_basis(temporal_basis: Array) -> Array:
            return np.linalg.qr(temporal_basis.T).R.T  # has the same inner products

        def write_block(tissue_indices: IndexArray, weights: Array, basis: Array) -> None:
            out[tissue_indices] = compute_summary(weights @ basis)

        remaining_indices = self._interpolate_blocks(tissues, shorten_basis, write_block, progress=False)
        for tissue_indices, outputs, inverse_indices in self._simulate_blocks(tissues, remaining_indices):
            out[tissue_indices] = compute_summary(outputs)[inverse_indices]

    def _interpolate_blocks(
        self,
        tissues: Tissues,
        transform_basis: Callable[[Array], Array],
        write_block: Callable[[IndexArray, Array, Array], None],
        progress: bool,
    ) -> IndexArray:
        """Interpolate blocks of `tissues` on all cores, and return the indices that remain to be simulated.

        Each block goes to `write_block(tissue_indices, weights, transform_basis(temporal_basis))`.
        """
        needs_simulation = np.ones(tissues.size, bool)

        def generate_blocks() -> Iterator[tuple[Interpolant, Array, IndexArray]]:
            for piece in self.pieces:
                for interpolant, tissue_indices in piece.assign_tissues(tissues):
                    basis = transform_basis(interpolant.temporal_basis)
                    for block in linalg.split_into_blocks(tissue_indices.size, _NOMINAL_TERM_COUNT):
                        yield interpolant, basis, tissue_indices[block]

        def interpolate_block(block: tuple[Interpolant, Array, IndexArray]) -> int:
            interpolant, basis, tissue_indices = block
            weights, is_inaccurate = interpolant.compute_weights(tissues.take(tissue_indices))
            needs_simulation[tissue_indices] = is_inaccurate
            write_block(tissue_indices, weights, basis)
            return tissue_indices.size

        with (
            blas.limit_to_one_thread(),
            create_progress_bar("Interpolating", tissues.size, "signal", progress) as progress_bar,
        ):
            for tissue_count in map_in_parallel(interpolate_block, generate_blocks()):
                progress_bar.update(tissue_count)
        return np.flatnonzero(needs_simulation)

    def _simulate_blocks(
        self, tissues: Tissues, tissue_indices: IndexArray, projection: Array | None = None
    ) -> Iterator[tuple[IndexArray, Array, IndexArray]]:
        """Yield blocks of `tissue_indices`, their unique tissues' outputs, and indices into those."""
        values_per_tissue = (1 + len(self.derivative_names)) * self.sequence.n_samples
        for block in linalg.split_into_blocks(
            tissue_indices.size, values_per_tissue, _MAX_SIMULATED_VALUE_COUNT
        ):
            unique_tissues, inverse_indices = tissues.take(tissue_indices[block]).find_unique()
            yield tissue_indices[block], self._simulate_outputs(unique_tissues, projection), inverse_indices

    def _simulate_outputs(self, tissues: Tissues, projection: Array | None) -> Array:
        """Return the outputs, (outputs, tissues, samples or width). A GPU projects those that it computes."""
        if projection is not None and is_projecting_simulator(self.simulator):
            return self.simulator.simulate_projected(
                self.sequence, tissues, self.derivative_names, projection
            )
        outputs = simulate_stacked(self.simulator, self.sequence, tissues, self.derivative_names)
        return _apply_projection(outputs, projection)


def _apply_projection(vectors: Array, projection: Array | None) -> Array:
    return vectors if projection is None else vectors @ projection
