"""Gauss-Newton steps on a lattice, for many voxels at once.

PD is eliminated at each step (variable projection), so the steps raise the same score that matching does.
Arrays have the parameters first and the voxels last, and lengths are in steps of the lattice.
"""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import Array, BoolArray, ComplexArray, FloatArray, IndexArray
from epgnet.fitting.lattice import Lattice, SignalFunction
from epgnet.parameters import RELAXATION_PARAMETERS

#: This bounds the time spent on voxels that do not converge, such as those of noise.
_MAX_ITERATION_COUNT = 64
#: The tangents of a point are trusted up to this distance from it.
_TRUST_RADIUS = 0.75
#: A step of at most this length is not worth another iteration.
_MIN_STEP = 0.15
#: A trial is accepted even if its score is lower by this much, which is rounding.
_SCORE_TOLERANCE = 1e-9
#: A trial that lowers the score is repeated with its step divided by this.
_BACKTRACKING_DIVISOR = 3
#: A step repeats the previous one if their squared difference is below this fraction of its squared length.
_REPEATED_STEP_TOLERANCE = 0.1
#: A lengthened step may exceed a constraint by this much, so that a voxel can move along that constraint.
_LENGTHENED_STEP_TOLERANCE = 1e-6
#: This is added to the normal matrix's diagonal, to fix a parameter that the signal does not depend on.
_DAMPING = 1e-11
#: A constraint that is exceeded by less than this is satisfied, to rounding.
_MIN_VIOLATION = 1e-9
#: A constraint with less variance is skipped: those that were already imposed leave no freedom along it.
_MIN_CONSTRAINT_VARIANCE = 1e-3
#: This keeps a denominator from being zero where a signal is.
_TINY = 1e-300


class VoxelFit(NamedTuple):
    """The result of `fit_voxels`.

    Attributes:
        positions: Each voxel's best position on the lattice (parameters, voxels).
        scales: The factor on the signal there.
        scores: The score there.
        initial_scales: The factor on the signal at the start.
    """

    positions: FloatArray
    scales: ComplexArray
    scores: FloatArray
    initial_scales: Array


def fit_voxels(
    lattice: Lattice,
    compute_signals: SignalFunction,
    voxels: Array,
    start_positions: FloatArray,
    max_steps: FloatArray,
    is_observed: BoolArray | None = None,
) -> VoxelFit:
    """Maximise each voxel's score over the first parameters of a lattice. The others keep their start.

    Args:
        lattice: The feasible tissues.
        compute_signals: The model.
        voxels: The data, at unit norm (voxels, width).
        start_positions: The initial estimates (parameters, voxels).
        max_steps: The longest step in one iteration, for each parameter that is fitted.
        is_observed: If not None, only these samples count (voxels, width). `voxels` is zero at the others.

    Returns:
        The fit of each voxel.
    """
    fit, is_stalled = _run_iterations(
        lattice, compute_signals, voxels, start_positions, max_steps, is_observed
    )
    # A parameter that the signal hardly depends on can spoil every step. The others then go on without it.
    free_count = len(max_steps)
    if free_count > 1 and lattice.names[free_count - 1] not in RELAXATION_PARAMETERS and is_stalled.any():
        mask = None if is_observed is None else is_observed[is_stalled]
        retry = fit_voxels(
            lattice, compute_signals, voxels[is_stalled], fit.positions[:, is_stalled], max_steps[:-1], mask
        )
        fit.positions[:, is_stalled] = retry.positions
        fit.scales[is_stalled] = retry.scales
        fit.scores[is_stalled] = retry.scores
    return fit


def _run_iterations(
    lattice: Lattice,
    compute_signals: SignalFunction,
    voxels: Array,
    start_positions: FloatArray,
    max_steps: FloatArray,
    is_observed: BoolArray | None,
) -> tuple[VoxelFit, BoolArray]:
    """Iterate until no voxel moves. Return the fit, and which voxels stopped without converging."""
    free_count = len(max_steps)
    positions = start_positions.copy()
    scales = np.zeros(len(voxels), complex)
    scores = np.full(len(voxels), -1.0)
    is_stalled = np.ones(len(voxels), bool)
    # These have one column for each voxel that is still moving.
    active_indices = np.arange(len(voxels))
    trials = start_positions
    previous_steps = np.zeros_like(start_positions)
    step_factors = np.ones(len(voxels))

    for iteration in range(_MAX_ITERATION_COUNT):
        active_voxels = voxels[active_indices] if iteration else voxels
        mask = None if is_observed is None else is_observed[active_indices]
        model = _LinearModel(lattice, compute_signals, active_voxels, trials, free_count, mask)
        trial_scales, trial_scores = model.evaluate_fit(trials)
        if iteration == 0:
            initial_scales = trial_scales
        is_accepted = trial_scores >= scores[active_indices] - _SCORE_TOLERANCE
        steps = model.find_best_positions(trials) - trials
        has_converged = (
            np.abs(trials + steps - model.centers)[:free_count].max(axis=0, initial=0) <= _TRUST_RADIUS
        )
        has_converged |= np.abs(steps).max(axis=0) <= _MIN_STEP

        # Store each accepted trial. If it has converged, the linear model gives the fit after its last step.
        accepted_indices = active_indices[is_accepted]
        final_scales, final_scores = model.evaluate_fit(trials + steps)
        positions[:, accepted_indices] = (trials + steps * has_converged).compress(is_accepted, axis=1)
        scales[accepted_indices] = np.where(has_converged, final_scales, trial_scales)[is_accepted]
        scores[accepted_indices] = np.where(has_converged, final_scores, trial_scores)[is_accepted]
        is_stalled[accepted_indices] = ~has_converged[is_accepted]

        # Step on from an accepted trial, and backtrack from a rejected one.
        can_double = _can_double_steps(lattice, trials, steps, previous_steps, step_factors)
        step_factors = np.where(is_accepted & can_double, 2 * step_factors, 1)
        next_steps = _scale_steps(steps, step_factors, max_steps) * ~has_converged
        origins = positions.take(active_indices, axis=1)
        trials = np.where(
            is_accepted, origins + next_steps, origins + (trials - origins) / _BACKTRACKING_DIVISOR
        )

        is_moving = np.abs(trials - origins).max(axis=0) > _MIN_STEP
        active_indices = active_indices.compress(is_moving)
        trials = trials.compress(is_moving, axis=1)
        previous_steps = steps.compress(is_moving, axis=1)
        step_factors = step_factors.compress(is_moving)
        if not active_indices.size:
            break
    return VoxelFit(positions, scales, scores, initial_scales), is_stalled


def _can_double_steps(
    lattice: Lattice,
    positions: FloatArray,
    steps: FloatArray,
    previous_steps: FloatArray,
    step_factors: FloatArray,
) -> BoolArray:
    """Return which `steps` repeat the previous ones, and stay feasible at twice their `step_factors`."""
    is_repeated = ((steps - previous_steps) ** 2).sum(axis=0) < _REPEATED_STEP_TOLERANCE * (steps**2).sum(
        axis=0
    )
    constraint_values = lattice.constraint_matrix @ (positions + 2 * step_factors * steps)
    is_feasible = (constraint_values <= lattice.limits[:, None] + _LENGTHENED_STEP_TOLERANCE).all(axis=0)
    return is_repeated & is_feasible


def _scale_steps(steps: FloatArray, step_factors: FloatArray, max_steps: FloatArray) -> FloatArray:
    """Multiply `steps` by `step_factors`, and shorten any that then exceeds `max_steps`."""
    relative_lengths = np.abs(steps[: len(max_steps)]) * step_factors / max_steps[:, None]
    return steps * step_factors / relative_lengths.max(axis=0, initial=1)


class _LinearModel:
    """Each voxel's fit to the tangents at the point that is nearest to its position.

    The first `free_count` parameters are fitted. The other arguments are those of `fit_voxels`.

    Attributes:
        centers: Each voxel's point (parameters, voxels).
    """

    def __init__(
        self,
        lattice: Lattice,
        compute_signals: SignalFunction,
        voxels: Array,
        positions: FloatArray,
        free_count: int,
        is_observed: BoolArray | None,
    ) -> None:
        self._lattice = lattice
        self._free_count = free_count
        self.centers = lattice.find_nearest_points(positions)
        points, point_indices = lattice.find_unique_points(self.centers)
        tangents = lattice.compute_tangents(points, compute_signals)
        if is_observed is not None:
            tangents = tangents.restrict_to_samples(point_indices, is_observed)
            point_indices = np.arange(len(voxels))
        self._norms = tangents.norms[point_indices]
        self._parallel_derivatives = tangents.parallel_derivatives.take(point_indices, axis=1)

        products = _correlate_with_voxels(tangents.vectors, point_indices, voxels)
        self._signal_products = products[0]
        self._derivative_products = np.array(products[1:])
        derivatives = tangents.vectors[1:]
        normal_matrices = np.vecdot(derivatives[:, None], derivatives).real
        damped_matrices = normal_matrices[:free_count, :free_count].T + _DAMPING * np.eye(free_count)
        self._normal_matrices = normal_matrices.take(point_indices, axis=2)
        self._covariances = np.linalg.inv(damped_matrices).T.take(point_indices, axis=2)

    def evaluate_fit(self, positions: FloatArray) -> tuple[Array, FloatArray]:
        """Return the factor on the signal, and the score, at `positions` near the centres."""
        offsets = positions - self.centers
        products = self._signal_products + (offsets * self._derivative_products).sum(axis=0)
        energies = 1 + (offsets * _apply_matrices(self._normal_matrices, offsets)).sum(axis=0)
        norms = self._norms * (1 + (offsets * self._parallel_derivatives).sum(axis=0))
        return products / (energies * norms + _TINY), np.abs(products) / np.sqrt(energies)

    def find_best_positions(self, positions: FloatArray) -> FloatArray:
        """Return the feasible positions that fit best. Only the free parameters leave `positions`."""
        free_count = self._free_count
        gradient = (self._derivative_products[:free_count] / (self._signal_products + _TINY)).real
        fixed_offsets = (positions - self.centers)[free_count:]
        gradient -= _apply_matrices(self._normal_matrices[:free_count, free_count:], fixed_offsets)
        best_positions = positions.copy()
        best_positions[:free_count] = self.centers[:free_count] + _apply_matrices(self._covariances, gradient)

        has_free_parameter = self._lattice.constraint_matrix[:, :free_count].any(axis=1)
        constraint_matrix = self._lattice.constraint_matrix[has_free_parameter]
        limits = self._lattice.limits[has_free_parameter, None]
        infeasible_indices = np.flatnonzero((constraint_matrix @ best_positions > limits).any(axis=0))
        if infeasible_indices.size:
            best_positions[:, infeasible_indices] = _project_onto_constraints(
                best_positions[:, infeasible_indices],
                self._covariances[..., infeasible_indices],
                constraint_matrix,
                limits,
            )
        return best_positions


def _correlate_with_voxels(vectors: Array, point_indices: IndexArray, voxels: Array) -> list[Array]:
    """Return the products of `vectors` (count, points, width) with each voxel, at that voxel's point."""
    voxel_vectors = (vector.take(point_indices, axis=0) for vector in vectors)
    if np.iscomplexobj(voxels) and np.isrealobj(vectors):
        # Two real products avoid a complex copy of each vector.
        real = voxels.real.copy()
        imaginary = voxels.imag.copy()
        return [np.vecdot(vector, real) + 1j * np.vecdot(vector, imaginary) for vector in voxel_vectors]
    return [np.vecdot(vector, voxels) for vector in voxel_vectors]


def _apply_matrices(matrices: Array, vectors: Array) -> Array:
    """Multiply each voxel's matrix (i, j, voxels) by its vector (j, voxels)."""
    return np.einsum("ijn,jn->in", matrices, vectors)


def _project_onto_constraints(
    positions: FloatArray, covariances: FloatArray, constraint_matrix: FloatArray, limits: FloatArray
) -> FloatArray:
    """Move `positions` onto the constraints that they violate, at the least cost to the fit.

    `covariances` (free, free, voxels) are the inverses of the normal matrices. The constraint that costs the
    most is imposed first, and the covariances are then conditioned on it.
    """
    free_count = len(covariances)
    free_columns = constraint_matrix[:, :free_count]
    voxel_indices = np.arange(positions.shape[1])
    for _ in range(free_count):
        violations = np.maximum(constraint_matrix @ positions - limits, 0)
        projection_directions = np.einsum("ijn,bj->bin", covariances, free_columns)
        constraint_variances = np.einsum("bin,bi->bn", projection_directions, free_columns)
        is_active = (violations > _MIN_VIOLATION) & (constraint_variances > _MIN_CONSTRAINT_VARIANCE)
        constraint_variances = np.maximum(constraint_variances, _MIN_CONSTRAINT_VARIANCE)
        constraint_indices = (is_active * violations**2 / constraint_variances).argmax(axis=0)
        selection = (constraint_indices, voxel_indices)
        weights = is_active[selection] / constraint_variances[selection]
        directions = projection_directions[constraint_indices, :, voxel_indices].T
        positions[:free_count] -= directions * violations[selection] * weights
        covariances = covariances - directions * directions[:, None] * weights
    return positions
