"""Chebyshev polynomials on the bounding box of some tissues, and the tissues that determine them best.

The tissues that are simulated are called nodes. They are chosen among the requested tissues, so none lies in
an empty corner of the box, such as T2 > T1.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebvander
from numpy.typing import ArrayLike, DTypeLike

from epgnet._utils import linalg
from epgnet._utils.types import Array, FloatArray, IndexArray
from epgnet.parameters import PARAMETERS
from epgnet.tissues import Tissues

#: A fit is a dense solve, whose time grows with the cube of its size. These limits bound that time.
_MAX_NODE_COUNT = 1200
_MAX_TERM_COUNT = 2000
_MAX_DEGREE = 96
#: Signals are analytic this far from the real axes of ln T1 and ln T2, whatever the sequence.
_ANALYTIC_HALF_WIDTHS = {"t1_ms": 1.9, "t2_ms": 2.6}
#: Other axes are probed up to this degree, at one simulation for each. If they need more, they are too rough.
_MAX_PROBED_DEGREE = 24
#: For a relative error e, typical signals need the terms whose decay exponent is below this times ln(1 / e).
#: It exceeds 1 because many small terms add up.
_DECAY_EXPONENT_FACTOR = 1.45

#: Candidate nodes come from a grid with about this many cells. More cover the tissues more closely, but make
#: the search for nodes slower.
_CELL_COUNT_UP_TO_2D = 1600
_CELL_COUNT_FROM_3D = 8000
_MAX_CELLS_PER_AXIS = 256
#: This many random tissues are candidates too, so that a cluster within a few cells has enough of them.
_RANDOM_CANDIDATE_COUNT = 300
#: The floor on the width of an axis, which prevents division by zero.
_MIN_WIDTH = 1e-12


def compute_required_decay(relative_error: float) -> float:
    """Return the decay exponent up to which typical signals need terms, for `relative_error`."""
    return _DECAY_EXPONENT_FACTOR * math.log(1 / relative_error)


class ParameterAxis(NamedTuple):
    """One tissue parameter, whose range is mapped to the interval from -1 to 1.

    A signal hardly depends on relaxation times that exceed the sequence's duration, so those are compressed
    into a small part of the interval.

    Attributes:
        name: The parameter's name.
        low: Its smallest value.
        high: Its largest value.
        duration_ms: The sequence's duration.
    """

    name: str
    low: float
    high: float
    duration_ms: float

    def normalize_values(self, tissues: Tissues) -> tuple[FloatArray, FloatArray]:
        """Return each tissue's position from -1 to 1, and its derivative along the parameter's coordinate."""
        coordinates, derivatives = self._warp_values(np.append([self.low, self.high], tissues[self.name]))
        low_coordinate, high_coordinate = coordinates[:2]
        half_width = max((high_coordinate - low_coordinate) / 2, _MIN_WIDTH)
        return (coordinates[2:] - low_coordinate) / half_width - 1, derivatives[2:] / half_width

    def estimate_decay_rate(
        self, tissue: Tissues, simulate_signals: Callable[[Tissues], Array], tolerance: float
    ) -> float:
        """Estimate how quickly the signal's Chebyshev coefficients shrink along this axis.

        For T1 and T2 the rate is known. For other parameters it depends on the sequence, and is measured.

        Args:
            tissue: The one tissue at which to measure it.
            simulate_signals: A function from tissues to their signals (tissues, samples).
            tolerance: The relative error that the fit must reach.

        Returns:
            The rate r, such that each degree makes a term smaller by exp(-r). It is zero if the signal is too
            rough to interpolate.
        """
        low_coordinate, high_coordinate = self._warp_values([self.low, self.high])[0]
        if self.name in _ANALYTIC_HALF_WIDTHS:
            width = max(high_coordinate - low_coordinate, _MIN_WIDTH)
            return math.asinh(2 * _ANALYTIC_HALF_WIDTHS[self.name] / width)

        positions = np.cos(np.linspace(0, np.pi, _MAX_PROBED_DEGREE + 1))
        coordinates = np.interp(positions, (-1, 1), (low_coordinate, high_coordinate))
        values = np.clip(PARAMETERS[self.name].from_coordinate(coordinates), self.low, self.high)
        signals = simulate_signals(tissue.replace(**{self.name: values}).broadcast())
        term_norms = linalg.compute_norms(np.linalg.solve(chebvander(positions, _MAX_PROBED_DEGREE), signals))
        is_significant = term_norms > tolerance / 2 * np.linalg.norm(term_norms)
        term_count = np.flatnonzero(is_significant).max(initial=0) + 1
        return math.log(2 / tolerance) / term_count if term_count < _MAX_PROBED_DEGREE else 0

    def _warp_values(self, values: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the compressed coordinates of `values`, and their derivatives along the plain coordinate."""
        values = np.asarray(values, np.float64)
        if self.name in _ANALYTIC_HALF_WIDTHS:
            compression = 1 / (1 + 2 * values / self.duration_ms)
        else:
            compression = np.ones_like(values)
        return PARAMETERS[self.name].to_coordinate(values * compression), compression


class ChebyshevBasis:
    """Products of one Chebyshev polynomial along each axis, in order of their expected magnitude.

    Args:
        axes: The parameters that are interpolated.
        decay_rates: Each one's `estimate_decay_rate`.
        tissues: The tissues to interpolate, along one axis.

    Attributes:
        candidates: The tissues that may become nodes.
        decay_exponents: For each term, about minus the logarithm of its magnitude in a signal, ascending.
    """

    def __init__(self, axes: list[ParameterAxis], decay_rates: list[float], tissues: Tissues) -> None:
        self._axes = axes
        positions = np.array([axis.normalize_values(tissues)[0] for axis in axes])
        candidate_indices, self._extreme_indices = _select_candidates(positions)
        self.candidates = tissues.take(candidate_indices)
        self._degrees, self.decay_exponents = _select_terms(decay_rates, positions[:, candidate_indices])

    @property
    def max_node_count(self) -> int:
        """The most nodes that a fit can use."""
        return min(_MAX_NODE_COUNT, self.candidates.size, self.decay_exponents.size)

    def estimate_term_count(self, relative_error: float) -> int:
        """Return about as many terms as typical signals need for `relative_error`."""
        return int(np.searchsorted(self.decay_exponents, compute_required_decay(relative_error)))

    def evaluate_terms(
        self,
        tissues: Tissues,
        term_count: int,
        derivative_names: tuple[str, ...] = (),
        dtype: DTypeLike = float,
    ) -> Array:
        """Evaluate the leading terms.

        Args:
            tissues: The tissues, along one axis.
            term_count: The number of terms.
            derivative_names: The axes along which to differentiate the terms as well.
            dtype: The type of the result.

        Returns:
            The values and then the derivatives: (1 + derivatives, tissues, terms).
        """
        products = np.ones((1 + len(derivative_names), term_count, tissues.size), dtype)
        for axis, degrees in zip(self._axes, self._degrees[:, :term_count], strict=True):
            positions, position_derivatives = axis.normalize_values(tissues)
            polynomials = chebvander(positions, degrees.max()).T
            factors = polynomials.astype(dtype)[degrees]
            for name, product in zip((None, *derivative_names), products, strict=True):
                if name == axis.name:
                    matrix = _build_differentiation_matrix(len(polynomials) - 1)
                    product *= (matrix @ polynomials * position_derivatives).astype(dtype)[degrees]
                else:
                    product *= factors
        return products.mT

    def select_initial_nodes(self, term_count: int) -> IndexArray:
        """Return indices into `candidates`: the extremes, and the Leja points for `term_count` terms."""
        leja_indices = select_pivot_rows(self.evaluate_terms(self.candidates, term_count)[0])
        return np.union1d(self._extreme_indices, leja_indices)


def _select_candidates(positions: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Select distinct candidate nodes among tissues at `positions` (axes, tissues), from -1 to 1.

    Returns:
        The candidates' indices among the tissues, and the indices among the candidates of those at the ends
        of each axis.
    """
    axis_count, tissue_count = positions.shape
    extreme_indices = np.append(positions.argmin(axis=1), positions.argmax(axis=1))

    # One tissue from each cell of a Chebyshev grid, so that outliers are included.
    cell_count = _CELL_COUNT_UP_TO_2D if axis_count < 3 else _CELL_COUNT_FROM_3D
    cells_per_axis = min(_MAX_CELLS_PER_AXIS, round(cell_count ** (1 / axis_count)))
    cell_coordinates = np.round(np.arccos(np.clip(positions, -1, 1)) * ((cells_per_axis - 1) / np.pi))
    cell_numbers = float(cells_per_axis) ** np.arange(axis_count) @ cell_coordinates
    _, grid_indices = np.unique(cell_numbers, return_index=True)

    random_indices = np.random.default_rng(0).integers(tissue_count, size=_RANDOM_CANDIDATE_COUNT)
    indices = np.concatenate([extreme_indices, grid_indices, random_indices])
    _, unique_indices, inverse_indices = np.unique(
        positions[:, indices], return_index=True, return_inverse=True, axis=1
    )
    return indices[unique_indices], inverse_indices.ravel()[: extreme_indices.size]


def _select_terms(decay_rates: list[float], positions: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the degrees (axes, terms) and the decay exponents (terms,) of the largest terms.

    An axis gets no more degrees than the candidates at `positions` (axes, candidates) have distinct values.
    """
    degrees = np.zeros((0, 1), int)
    decay_exponents = np.zeros(1)
    for decay_rate, axis_positions in zip(decay_rates, positions, strict=True):
        degree_count = min(np.unique(axis_positions).size, _MAX_DEGREE + 1)
        product_exponents = np.add.outer(decay_exponents, decay_rate * np.arange(degree_count)).ravel()
        order = np.argsort(product_exponents, kind="stable")[:_MAX_TERM_COUNT]
        degrees = np.vstack([degrees[:, order // degree_count], order % degree_count])
        decay_exponents = product_exponents[order]
    return degrees, decay_exponents


@cache
def _build_differentiation_matrix(degree: int) -> Array:
    """Return the derivative of each Chebyshev polynomial up to `degree`, as a row of coefficients."""
    return chebder(np.eye(degree + 2))[:, :-1].T


def select_pivot_rows(matrix: Array) -> IndexArray:
    """Select rows by Gaussian elimination with partial pivoting.

    Args:
        matrix: A real matrix.

    Returns:
        The pivot rows' indices in order. Each is the largest once those before it are eliminated.
    """
    from scipy.linalg.lapack import dgetrf  # slow to import

    row_indices = np.arange(len(matrix))
    swaps = dgetrf(matrix)[1]
    for index, other_index in enumerate(swaps):
        row_indices[index], row_indices[other_index] = row_indices[other_index], row_indices[index]
    return row_indices[: swaps.size]
