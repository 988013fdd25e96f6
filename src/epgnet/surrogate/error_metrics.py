"""The errors of a network's outputs relative to EPG's, and their limits.

An *error ratio* is an error divided by its limit, so a ratio above 1 violates the limit.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from epgnet._utils import fisher, linalg
from epgnet._utils.types import Array, FloatArray

#: The largest relative error of each quantity, for any tissue. The manual guarantees these to users.
ERROR_LIMITS = {"signal": 0.02, "derivative": 0.1, "Cramér-Rao bound": 0.1}
#: An error may be small by chance, so the ratio expected near a tissue is never below this.
MIN_ERROR_RATIO = 0.1
#: A derivative's error is relative to its norm plus this fraction of the signal's, because a derivative
#: that is tiny beside the signal has a large relative error that affects no fit.
_DERIVATIVE_FLOOR_FRACTION = 0.1
#: Keeps the relative error of a signal of zeros finite.
_MIN_NORM = 1e-12
#: A bound's error passes through zero at isolated tissues, while the output errors that cause it do not. So
#: an output's error times its bound, scaled by this, also counts as a ratio. More causes more probes.
_OUTPUT_ERROR_WEIGHT = 5


class TissueErrors(NamedTuple):
    """The errors of one tissue.

    Attributes:
        by_quantity: The relative error for each key of `ERROR_LIMITS`.
        max_ratio: The largest of their ratios.
        nearby_ratio: The ratio to expect for tissues near this one. It is at least `max_ratio`.
    """

    by_quantity: dict[str, float]
    max_ratio: float
    nearby_ratio: float


def _compute_cramer_rao_bounds(outputs: Array) -> FloatArray:
    """Return the standard deviations (tissues, outputs) of PD and each derivative's parameter.

    `outputs` is (outputs, tissues, samples), and the noise has unit variance.
    """
    variances = fisher.compute_variances(outputs, regularize=True)
    return np.sqrt(np.roll(variances, 1, axis=-1))


def compute_error_sensitivity(outputs: Array) -> FloatArray:
    """Return how strongly an absolute error affects each tissue: more if its signal is weak or ambiguous.

    Args:
        outputs: The signal and its derivatives, (outputs, tissues, samples).

    Returns:
        The largest Cramér-Rao bound of each tissue for unit noise, (tissues,).
    """
    return _compute_cramer_rao_bounds(outputs).max(axis=1)


def _compute_max_bound_errors(predicted: Array, reference: Array) -> FloatArray:
    """Return each tissue's largest relative error of a bound, over every choice of unknowns besides PD."""
    derivative_indices = range(1, len(predicted))
    errors = np.zeros(predicted.shape[1])
    for unknown_count in derivative_indices:
        for unknown_indices in combinations(derivative_indices, unknown_count):
            indices = [0, *unknown_indices]
            predicted_bounds = _compute_cramer_rao_bounds(predicted[indices])
            reference_bounds = _compute_cramer_rao_bounds(reference[indices])
            errors = np.maximum(errors, abs(predicted_bounds / reference_bounds - 1).max(axis=1))
    return errors


def compute_tissue_errors(predicted: Array, reference: Array) -> list[TissueErrors]:
    """Compare the outputs of some tissues.

    Args:
        predicted: The network's signals and derivatives, (outputs, tissues, samples).
        reference: EPG's, in the same shape.

    Returns:
        The errors of each tissue.
    """
    error_norms = linalg.compute_norms(predicted - reference)
    norms = linalg.compute_norms(reference) + _MIN_NORM
    derivative_errors = error_norms[1:] / (norms[1:] + _DERIVATIVE_FLOOR_FRACTION * norms[0])
    errors = {
        "signal": error_norms[0] / norms[0],
        "derivative": np.max(derivative_errors, axis=0, initial=0),
        "Cramér-Rao bound": _compute_max_bound_errors(predicted, reference),
    }
    max_ratios = np.max([errors[quantity] / limit for quantity, limit in ERROR_LIMITS.items()], axis=0)
    weighted_errors = _OUTPUT_ERROR_WEIGHT * error_norms * _compute_cramer_rao_bounds(reference).T
    nearby_ratios = np.maximum(max_ratios, weighted_errors.max(axis=0, initial=MIN_ERROR_RATIO))
    return [
        TissueErrors(
            {quantity: float(values[index]) for quantity, values in errors.items()},
            float(max_ratios[index]),
            float(nearby_ratios[index]),
        )
        for index in range(predicted.shape[1])
    ]
