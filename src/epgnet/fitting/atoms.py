"""Simulate the atoms of a dictionary, at full length or compressed."""

from functools import partial

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, IndexArray
from epgnet.fitting import compression
from epgnet.fitting.grid import combine_axes
from epgnet.interpolation.piecewise import PiecewiseInterpolant
from epgnet.request import check_result_size, has_real_signals
from epgnet.sequence import Sequence
from epgnet.simulator import Simulator, simulate_stacked
from epgnet.tissues import Tissues


def simulate_atoms(sequence: Sequence, simulator: Simulator, axes: Tissues) -> tuple[Tissues, Array]:
    """Return the combinations of `axes`, and their signals (atoms, samples)."""
    remedy = Message("compress them with ", format_keyword("rank", 12), ", or use a coarser grid")
    check_count = partial(
        check_result_size, sequence, remedy=remedy, is_real=has_real_signals(sequence, axes)
    )
    tissues = combine_axes(axes, check_count)
    return tissues, simulate_stacked(simulator, sequence, tissues)[0]


def simulate_compressed_atoms(
    sequence: Sequence, simulator: Simulator, axes: Tissues, rank: int, progress: bool
) -> tuple[Tissues, Array, Array]:
    """Return the combinations of `axes`, their coefficients (atoms, rank), and the basis (rank, samples)."""
    sample_count = sequence.n_samples
    rank = validation.check_integer("rank", rank, 1, sample_count)
    values_per_atom = rank + compression.compute_intermediate_rank(rank, sample_count)
    remedy = "lower rank, or use a coarser grid"
    is_real = has_real_signals(sequence, axes)
    tissues = combine_axes(
        axes,
        partial(check_result_size, sequence, sample_count=values_per_atom, remedy=remedy, is_real=is_real),
    )
    interpolant = PiecewiseInterpolant.from_simulator(simulator, sequence, tissues)

    def read_atoms(atom_indices: IndexArray, projection: Array | None) -> Array:
        return interpolant.compute_outputs(tissues.take(atom_indices), projection)[0]

    coefficients, basis = compression.compress_atoms(read_atoms, tissues.size, sample_count, rank, progress)
    return tissues, coefficients, basis
