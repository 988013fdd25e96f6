"""Optimise every flip angle independently, by L-BFGS.

The first descent differentiates through the simulator of the spline search, if that is a network. Free trains
soon become irregular, and there a network's errors look like gains. So `EPG()` scores the iterates, and the
adjoint of EPG continues from the best. Restarts then randomise the end of the train, or every third time all
of it: the lowest optima oscillate near the end, and descents from smooth trains did not find them.
"""

import numpy as np

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils.types import FloatArray
from epgnet.design.limits import FlipLimits
from epgnet.design.objective import INFEASIBLE_COST, Objective, ScoredTrain
from epgnet.epg.adjoint import Adjoint
from epgnet.simulator import Differentiable, OutsideDomain, Simulator

#: The most iterations of one descent. They trade time against convergence.
_EPG_ITERATION_COUNT = 200
#: A network gets fewer, because it loses accuracy as the train becomes irregular.
_NETWORK_ITERATION_COUNT = 50
#: EPG scores one iterate in this many. It trades time against the risk of missing the best one.
_SCORING_INTERVAL = 10
#: One descent in this many starts from a wholly random train.
_FULL_RESTART_INTERVAL = 3
#: The weights of the penalty on the RMS and step limits, in successive stages of a descent.
_PENALTY_WEIGHTS = (1.0, 10.0, 100.0, 1000.0)
#: The cost that L-BFGS sees for an infeasible train. Far above the start's 1, it shortens the step.
_BARRIER_COST = 100
#: L-BFGS stops at this relative change in cost, which is about the rounding of float32 signals.
_COST_TOLERANCE = 1e-7
#: It also stops at this gradient, which is so small that the other two criteria usually decide.
_GRADIENT_TOLERANCE = 1e-9


def search_free_trains(
    objective: Objective,
    simulator: Simulator,
    limits: FlipLimits,
    initial: ScoredTrain,
    restart_count: int,
    seed: int,
    progress: bool,
) -> list[ScoredTrain]:
    """Improve a train by gradient descent on every flip angle.

    Args:
        objective: The cost of a train according to EPG.
        simulator: Gives the gradients of an additional first descent, if it is `Differentiable`.
        limits: The constraints on a train.
        initial: The train to start from, and its cost.
        restart_count: The number of descents from partly random trains.
        seed: Selects those trains.
        progress: Show a progress bar.

    Returns:
        The best train after each descent, with its cost. Each satisfies `limits`.
    """
    adjoint = Adjoint.from_sequence(objective.start, objective.tissues)
    rng = np.random.default_rng([seed, 1])
    networks = [simulator] if isinstance(simulator, Differentiable) else []
    models: list[Differentiable] = [*networks, *[adjoint] * (1 + restart_count)]
    best = initial
    history = []
    with create_progress_bar("Freeing flips", len(models), "descent", progress) as progress_bar:
        for index, model in enumerate(models):
            train = best.train
            if index > len(networks):
                train = _randomize_train(
                    train, limits, rng, is_full_restart=index % _FULL_RESTART_INTERVAL == 0
                )
            iteration_count = _EPG_ITERATION_COUNT if model is adjoint else _NETWORK_ITERATION_COUNT
            candidates = _run_descent(objective, model, limits, train, iteration_count)
            best = min([best, *candidates], key=lambda candidate: candidate.cost)
            history.append(best)
            progress_bar.update()
    return history


def _randomize_train(
    train: FloatArray, limits: FlipLimits, rng: np.random.Generator, is_full_restart: bool
) -> FloatArray:
    """Return a copy of `train` with random flip angles in its last quarter to half, or in all of it."""
    kept_count = int(rng.integers(train.size // 2, 3 * train.size // 4 + 1))
    if is_full_restart:
        kept_count = 0
    random_flips_deg = rng.uniform(limits.min_deg, limits.max_deg, train.size - kept_count)
    return np.concatenate([train[:kept_count], random_flips_deg])


def _run_descent(
    objective: Objective, model: Differentiable, limits: FlipLimits, train: FloatArray, iteration_count: int
) -> list[ScoredTrain]:
    """Descend from `train` with the gradients of `model`. Return feasible iterates, scored by `objective`.

    The optimiser's variables are the flip angles divided by `limits.max_deg`.
    """
    from scipy.optimize import minimize  # slow to import

    def compute_penalized_cost(scaled_train: FloatArray, penalty_weight: float) -> tuple[float, FloatArray]:
        flips_deg = limits.clip_to_range(scaled_train * limits.max_deg)
        try:
            cost, gradient = objective.compute_cost_and_gradient(model, flips_deg)
        except OutsideDomain:
            cost = INFEASIBLE_COST
        if cost >= INFEASIBLE_COST:
            return _BARRIER_COST, np.zeros_like(flips_deg)
        penalty, penalty_gradient = limits.compute_penalty(flips_deg)
        return cost + penalty_weight * penalty, (
            gradient + penalty_weight * penalty_gradient
        ) * limits.max_deg

    iterates = [train / limits.max_deg]
    penalty_weights = _PENALTY_WEIGHTS if limits.has_rms_or_step_limit else (0.0,)
    for penalty_weight in penalty_weights:
        minimize(
            compute_penalized_cost,
            iterates[-1],
            args=(penalty_weight,),
            method="L-BFGS-B",
            jac=True,
            bounds=[(limits.min_deg / limits.max_deg, 1)] * train.size,
            callback=iterates.append,
            options={
                "maxiter": iteration_count // len(penalty_weights),
                "ftol": _COST_TOLERANCE,
                "gtol": _GRADIENT_TOLERANCE,
            },
        )
    selected_iterates = iterates[::-_SCORING_INTERVAL][::-1]  # counted from the last, which is thus included
    trains = limits.make_feasible(np.array(selected_iterates) * limits.max_deg)
    return list(map(ScoredTrain, objective.compute_costs(trains), trains))
