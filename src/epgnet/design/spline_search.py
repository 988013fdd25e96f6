"""The method of Liu et al.: differential evolution over the knots of a cubic spline."""

from typing import TYPE_CHECKING

import numpy as np

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils.types import FloatArray
from epgnet.design.limits import FlipLimits
from epgnet.design.objective import Objective, ScoredTrain

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

#: Knots may exceed the flip limits by this fraction of their range, so that a clipped train can stay on one.
_KNOT_OVERSHOOT = 0.3
#: The size of the population. It trades the time of a generation against the risk of a local optimum.
_TRAINS_PER_KNOT = 5
_MIN_POPULATION_SIZE = 24
#: The search stops once the standard deviation of the population's costs is this fraction of their mean.
_RELATIVE_TOLERANCE = 1e-3
#: The factor by which an infeasible initial train shrinks at a time. Nearer to 1, it ends nearer the limit.
_SHRINK_FACTOR = 0.9


def search_splines(
    objective: Objective, limits: FlipLimits, knot_count: int, max_generations: int, seed: int, progress: bool
) -> list[ScoredTrain]:
    """Minimise `objective` over cubic splines that are clipped to the range of flip angles.

    Args:
        objective: The cost of a train.
        limits: The constraints on a train.
        knot_count: The number of evenly spaced knots.
        max_generations: The most generations.
        seed: Selects the initial population and the mutations.
        progress: Show a progress bar.

    Returns:
        The best train of each generation, with its cost. Each satisfies `limits`.
    """
    from scipy.optimize import NonlinearConstraint, differential_evolution  # slow to import

    rng = np.random.default_rng(seed)
    basis = _build_spline_basis(knot_count, objective.start_train.size)
    population = _create_population(objective.start_train, basis, limits, rng)

    def evaluate_splines(knots_deg: FloatArray) -> FloatArray:
        return limits.clip_to_range(knots_deg.T @ basis)  # SciPy passes (knots) or (knots, trains)

    constraint = NonlinearConstraint(
        lambda knots_deg: limits.compute_violations(evaluate_splines(knots_deg)), -np.inf, 0
    )
    history: list[ScoredTrain] = []
    with create_progress_bar("Designing", max_generations, "generation", progress) as progress_bar:

        def record_generation(intermediate_result: "OptimizeResult") -> None:  # SciPy needs this name
            cost = float(intermediate_result.fun)
            history.append(ScoredTrain(cost, limits.make_feasible(evaluate_splines(intermediate_result.x))))
            progress_bar.set_postfix(objective=cost, refresh=False)
            progress_bar.update()

        differential_evolution(
            lambda knots_deg: objective.compute_costs(evaluate_splines(knots_deg)),
            [_compute_knot_range(limits)] * knot_count,
            strategy="currenttobest1bin",  # `best1bin` converges to a poorer optimum more often
            maxiter=max_generations,
            tol=_RELATIVE_TOLERANCE,
            seed=rng,
            callback=record_generation,
            polish=False,
            init=population,
            updating="deferred",
            constraints=constraint if limits.has_rms_or_step_limit else (),
            vectorized=True,
        )
    return history


def _build_spline_basis(knot_count: int, pulse_count: int) -> FloatArray:
    """Return the matrix (knots, pulses) that maps the values at the knots to a train."""
    from scipy.interpolate import CubicSpline  # slow to import

    splines = CubicSpline(np.linspace(0, 1, knot_count), np.eye(knot_count))
    return splines(np.linspace(0, 1, pulse_count)).T


def _compute_knot_range(limits: FlipLimits) -> tuple[float, float]:
    """Return the lowest and the highest value of a knot, in degrees."""
    margin_deg = _KNOT_OVERSHOOT * (limits.max_deg - limits.min_deg)
    return limits.min_deg - margin_deg, limits.max_deg + margin_deg


def _create_population(
    start_train: FloatArray, basis: FloatArray, limits: FlipLimits, rng: np.random.Generator
) -> FloatArray:
    """Return feasible knots (trains, knots): a fit to `start_train`, then random ones.

    Trains that violate a limit are flattened or lowered until they satisfy it.
    """
    knot_count = len(basis)
    low_deg, high_deg = _compute_knot_range(limits)
    population_size = max(_TRAINS_PER_KNOT * knot_count, _MIN_POPULATION_SIZE)
    population = rng.uniform(low_deg, high_deg, (population_size, knot_count))
    population[0] = np.clip(np.linalg.lstsq(basis.T, start_train)[0], low_deg, high_deg)
    while True:
        exceeds_rms, exceeds_step = limits.compute_violations(limits.clip_to_range(population @ basis)) > 0
        if not (exceeds_rms.any() or exceeds_step.any()):
            return population
        means_deg = population.mean(axis=1, keepdims=True)
        flattened = means_deg + _SHRINK_FACTOR * (population - means_deg)
        population = np.where(exceeds_step[:, None], flattened, population)
        lowered = limits.min_deg + _SHRINK_FACTOR * (population - limits.min_deg)
        population = np.where(exceeds_rms[:, None], lowered, population)
