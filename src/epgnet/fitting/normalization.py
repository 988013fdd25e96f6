"""Scale signals to unit norm. A signal that is zero or not finite becomes zero."""

from epgnet._utils import linalg
from epgnet._utils.types import Array, FloatArray


def compute_inverse_norms(signals: Array) -> FloatArray:
    """Compute the factors that normalise signals.

    Args:
        signals: Real or complex values (count, length).

    Returns:
        One over each signal's norm (count), or zero if the signal is zero or not finite.
    """
    return linalg.compute_safe_reciprocal(linalg.compute_norms(signals))


def normalize_signals(signals: Array) -> Array:
    """Scale signals to unit norm.

    Args:
        signals: Real or complex values (count, length).

    Returns:
        A copy in single precision, in which each row has a norm of one or zero.
    """
    return linalg.scale_rows(signals, compute_inverse_norms(signals))
