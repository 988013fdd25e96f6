"""Non-negative least squares for many small problems at once, from their normal equations."""

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import BoolArray, FloatArray

#: The diagonal of a Gram matrix is raised by this fraction, so that parallel columns do not make it singular.
_RIDGE = 1e-12
#: A gradient below this fraction of a problem's largest correlation is rounding.
_GRADIENT_TOLERANCE = 1e-10
#: Lawson and Hanson allow three iterations for each unknown. The limit only ends cycles caused by rounding.
_ITERATIONS_PER_UNKNOWN = 6


def solve_on_support(grams: FloatArray, right_hand_sides: FloatArray, support: BoolArray) -> FloatArray:
    """Solve normal equations with the unknowns outside `support` fixed at zero.

    Args:
        grams: The Gram matrices (problems, unknowns, unknowns).
        right_hand_sides: (problems, unknowns, columns).
        support: The unknowns that may differ from zero, (problems, unknowns). Their diagonal is positive.

    Returns:
        The solutions, in the shape of `right_hand_sides`.
    """
    identity = np.eye(support.shape[1])
    matrices = np.where(support[:, :, None] & support[:, None], grams * (1 + _RIDGE * identity), identity)
    return np.linalg.solve(matrices, right_hand_sides * support[:, :, None])


def solve_nnls(grams: FloatArray, correlations: FloatArray) -> FloatArray:
    """Minimise `|A w - x|` subject to `w >= 0`, by the active-set method of Lawson and Hanson (1974).

    Args:
        grams: `A.T @ A` for each problem, (problems, unknowns, unknowns).
        correlations: `A.T @ x`, (problems, unknowns).

    Returns:
        The weights `w`, (problems, unknowns).
    """
    inverse_norms = linalg.compute_safe_reciprocal(np.sqrt(np.einsum("pkk->pk", grams)))
    tolerances = _GRADIENT_TOLERANCE * np.abs(correlations * inverse_norms).max(axis=1)
    weights = np.zeros_like(correlations)
    support = np.zeros(weights.shape, bool)
    is_solved_on_support = np.ones(len(weights), bool)
    indices = np.arange(len(weights))
    for _ in range(_ITERATIONS_PER_UNKNOWN * weights.shape[1]):
        gradients = correlations[indices] - np.einsum("pkl,pl->pk", grams[indices], weights[indices])
        gradients = np.where(support[indices], 0, gradients * inverse_norms[indices])
        is_extended = is_solved_on_support[indices] & (gradients.max(axis=1) > tolerances[indices])
        support[indices[is_extended], gradients[is_extended].argmax(axis=1)] = True
        indices = indices[is_extended | ~is_solved_on_support[indices]]
        if not indices.size:
            break
        targets = solve_on_support(grams[indices], correlations[indices, :, None], support[indices])[..., 0]
        weights[indices] = _step_to_boundary(weights[indices], targets)
        support[indices] = weights[indices] > 0
        is_solved_on_support[indices] = (targets >= 0).all(axis=1)
    return weights


def _step_to_boundary(weights: FloatArray, targets: FloatArray) -> FloatArray:
    """Move each row of `weights` towards `targets`, until it arrives or one weight becomes zero."""
    is_negative = targets < 0
    step_limits = np.divide(weights, weights - targets, out=np.ones_like(weights), where=is_negative)
    steps = step_limits.min(axis=1, keepdims=True)
    return np.where(is_negative & (step_limits == steps), 0, weights + steps * (targets - weights))
