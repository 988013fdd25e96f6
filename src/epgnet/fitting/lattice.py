"""The signal between a dictionary's atoms: simulated on a much finer lattice, and linear around each point.

Voxels near one point share its simulations, so a million of them cost little more than a few thousand.
Derivatives are finite differences between neighbouring points, which any simulator gives for any parameter.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, BoolArray, FloatArray, IndexArray
from epgnet.fitting.grid import ParameterArrays
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS
from epgnet.tissues import Tissues

#: Returns the signals (tissues, width) of some tissues, in the coordinates of the voxels.
type SignalFunction = Callable[[Tissues], Array]

#: A point is numbered by one int64, so a lattice has at most this many.
_MAX_POINT_COUNT = 2**62
#: A point satisfies a constraint that it exceeds by this many steps, which covers the rounding of the limits.
_CONSTRAINT_TOLERANCE = 1e-9


class Tangents(NamedTuple):
    """The linearised signal at some points.

    At an offset d from a point, it is `norms (1 + parallel_derivatives . d) (vectors[0] + vectors[1:] . d)`.

    Attributes:
        norms: The signal's norm (points).
        parallel_derivatives: The derivatives along the signal (parameters, points), which PD absorbs.
        vectors: The unit signal, then each derivative's orthogonal component (1 + parameters, points, width).
    """

    norms: FloatArray
    parallel_derivatives: Array
    vectors: Array

    def restrict_to_samples(self, point_indices: IndexArray, is_observed: BoolArray) -> "Tangents":
        """Leave out the samples that each voxel lacks.

        Args:
            point_indices: Each voxel's point.
            is_observed: Each voxel's observed samples (voxels, width).

        Returns:
            The tangents of each voxel: those of its point, over its observed samples.
        """
        vectors = self.vectors[:, point_indices] * is_observed
        observed_norms = linalg.compute_norms(vectors[0])
        vectors *= linalg.compute_safe_reciprocal(observed_norms)[:, None]
        parallel_derivatives = _remove_parallel_components(vectors)
        return Tangents(
            self.norms[point_indices] * observed_norms,
            self.parallel_derivatives[:, point_indices] + parallel_derivatives,
            vectors,
        )


class Lattice:
    """Evenly spaced coordinates of each parameter, at most `Parameter.step` apart.

    A *position* (parameters, count) is in steps from the lowest values. A *point* is a position in integers.

    Args:
        ranges: The least and greatest value of each parameter that varies.
        fixed_values: The value of each other parameter.
        require_t2_below_t1: Exclude the positions at which T2 exceeds T1.

    Attributes:
        names: The parameters that vary.
        step_counts: The number of steps along each of them, which is also its greatest position.
        spacing: The size of those steps, in the parameter's coordinate.
        constraint_matrix: The feasible positions are those with `constraint_matrix @ position <= limits`.
        limits: The right-hand side of those constraints.

    Raises:
        ValueError: If the lattice has too many points to number.
    """

    def __init__(
        self, ranges: ParameterArrays, fixed_values: Mapping[str, float], require_t2_below_t1: bool
    ) -> None:
        self.names = tuple(ranges)
        self._ranges = ranges
        self._fixed_values = fixed_values
        self._origin, end = np.array([PARAMETERS[name].to_coordinate(ranges[name]) for name in ranges]).T
        max_spacing = [PARAMETERS[name].step for name in ranges]
        self.step_counts = np.ceil((end - self._origin) / max_spacing).astype(np.intp)
        self.spacing = (end - self._origin) / self.step_counts
        self._shape = tuple(map(int, self.step_counts + 1))
        if math.prod(self._shape) > _MAX_POINT_COUNT:
            raise ValueError(f"{', '.join(ranges)} are too many to refine at once. Fix some at one value.")

        identity = np.eye(len(ranges))
        self.constraint_matrix = np.concatenate([-identity, identity])
        self.limits = np.append(np.zeros_like(self.step_counts), self.step_counts)
        self._has_t2_constraint = require_t2_below_t1 and {*RELAXATION_PARAMETERS} <= {*ranges}
        if self._has_t2_constraint:
            t1_row, t2_row = map(self.names.index, RELAXATION_PARAMETERS)
            normal = identity[t2_row] - identity[t1_row] * self.spacing[t1_row] / self.spacing[t2_row]
            limit = (self._origin[t1_row] - self._origin[t2_row]) / self.spacing[t2_row]
            self.constraint_matrix = np.vstack([self.constraint_matrix, normal])
            self.limits = np.append(self.limits, limit)

    def compute_positions(self, tissues: ParameterArrays) -> FloatArray:
        """Return the positions (parameters, count) of some `tissues`."""
        coordinates = np.array([PARAMETERS[name].to_coordinate(tissues[name]) for name in self.names])
        return (coordinates - self._origin[:, None]) / self.spacing[:, None]

    def compute_tissues(self, positions: Array) -> Tissues:
        """Return the tissues at `positions`, clipped so that rounding cannot take them out of range."""
        values = {name: np.full(positions.shape[1], value) for name, value in self._fixed_values.items()}
        coordinates = self._origin[:, None] + positions * self.spacing[:, None]
        for name, coordinate in zip(self.names, coordinates, strict=True):
            values[name] = np.clip(PARAMETERS[name].from_coordinate(coordinate), *self._ranges[name])
        if self._has_t2_constraint:
            values["t2_ms"] = np.minimum(values["t2_ms"], values["t1_ms"])
        return Tissues(values)

    def find_nearest_points(self, positions: Array) -> IndexArray:
        """Return the feasible point that is closest to each of `positions`."""
        points = np.clip(np.rint(positions), 0, self.step_counts[:, None]).astype(np.intp)
        if self._has_t2_constraint:
            t1_row, t2_row = map(self.names.index, RELAXATION_PARAMETERS)
            t2_limits = (
                self.limits[-1] - self.constraint_matrix[-1, t1_row] * points[t1_row] + _CONSTRAINT_TOLERANCE
            )
            points[t2_row] = np.minimum(points[t2_row], t2_limits.astype(np.intp))
        return points

    def find_unique_points(self, points: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return each distinct point once, and the index among those of each column of `points`."""
        keys, point_indices = np.unique(np.ravel_multi_index(tuple(points), self._shape), return_inverse=True)
        return np.array(np.unravel_index(keys, self._shape)), point_indices

    def compute_tangents(self, points: IndexArray, compute_signals: SignalFunction) -> Tangents:
        """Linearise the signal by central differences, or by one-sided ones at a constraint.

        Args:
            points: Feasible points (parameters, count).
            compute_signals: The model.

        Returns:
            The tangents at those points, per step of the lattice.
        """
        parameter_count, point_count = points.shape
        # A stencil is the point, then its upper neighbour along each axis, then its lower ones.
        identity = np.eye(parameter_count, dtype=np.intp)
        offsets = np.hstack([np.zeros((parameter_count, 1), np.intp), identity, -identity])
        stencils = points[:, None] + offsets[..., None]
        constraint_values = np.tensordot(self.constraint_matrix, stencils, 1)
        is_feasible = (constraint_values <= self.limits[:, None, None] + _CONSTRAINT_TOLERANCE).all(axis=0)
        stencils = np.where(is_feasible, stencils, points[:, None])
        unique_points, signal_indices = self.find_unique_points(stencils.reshape(parameter_count, -1))
        signals = compute_signals(self.compute_tissues(unique_points))
        signals = signals.astype(np.result_type(signals, np.float64))

        sections = [1, 1 + parameter_count]
        center_indices, upper_indices, lower_indices = np.split(
            signal_indices.reshape(-1, point_count), sections
        )
        _, has_upper, has_lower = np.split(is_feasible, sections)
        norms = linalg.compute_norms(signals)[center_indices[0]]
        vectors = signals[np.concatenate([center_indices, upper_indices])]
        vectors[1:] -= signals[lower_indices]
        distances = np.maximum(has_upper.astype(int) + has_lower, 1)
        divisors = np.vstack([np.ones_like(norms), distances])
        vectors *= (linalg.compute_safe_reciprocal(norms) / divisors)[..., None]
        parallel_derivatives = _remove_parallel_components(vectors)
        return Tangents(norms, parallel_derivatives, vectors)


def _remove_parallel_components(vectors: Array) -> Array:
    """Make `vectors[1:]` orthogonal to the unit `vectors[0]` in place, and return the removed components."""
    components = np.vecdot(vectors[0], vectors[1:])
    vectors[1:] -= components[..., None] * vectors[0]
    return components
