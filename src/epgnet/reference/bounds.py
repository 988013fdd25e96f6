"""The Cramér-Rao lower bound (CRLB): the least standard deviation of any unbiased estimate."""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet.reference.epg import RealArray

#: Beyond this condition number, single-precision derivatives cannot tell the unknowns apart.
MAX_CONDITION_NUMBER = 1e12


def compute_crlb(signal: ArrayLike, derivatives: ArrayLike, noise: float = 0.01) -> RealArray:
    """Return the root of the diagonal of `noise^2 inv(Re(J^H J))`, where J holds the signal's derivatives.

    The proton density (PD) is always unknown, and so is its phase.

    Args:
        signal: The signal for PD = 1, (..., samples).
        derivatives: Its derivative for each unknown parameter, (unknowns, ..., samples).
        noise: The standard deviation of each sample's real and imaginary part.

    Returns:
        Standard deviations (..., unknowns + 1), with that of PD last. One has the unit of its parameter, so a
        derivative for ln T1 gives a fraction of T1. All are infinite if the unknowns cannot be told apart.

    Raises:
        ValueError: If the shapes differ, a value is not finite, or `noise` is not positive.
    """
    noise = validation.check_scalar("noise", noise, 1e-12, 100)
    by_pd = np.atleast_1d(validation.check_numeric("signal", signal, "iufc")).astype(complex)
    by_parameters = validation.check_numeric("derivatives", derivatives, "iufc")
    if by_parameters.shape[1:] != by_pd.shape:
        raise ValueError(
            f"derivatives has shape {by_parameters.shape}. Pass one {by_pd.shape} for each unknown."
        )
    validation.check_finite("signal", by_pd)
    validation.check_finite("derivatives", by_parameters)

    by_phase = 1j * by_pd
    jacobian = np.stack([*by_parameters, by_pd, by_phase], axis=-1)
    fisher = (jacobian.conj().mT @ jacobian).real / noise**2

    # Scaling each unknown to a unit effect keeps its unit out of the condition number.
    effects = np.sqrt(np.diagonal(fisher, axis1=-2, axis2=-1)) + np.finfo(float).tiny ** 0.25
    correlation = fisher / effects[..., None] / effects[..., None, :]
    is_singular = ~(np.linalg.cond(correlation) < MAX_CONDITION_NUMBER)
    inverse = np.linalg.inv(np.where(is_singular[..., None, None], np.eye(fisher.shape[-1]), correlation))
    deviations = np.sqrt(np.diagonal(inverse, axis1=-2, axis2=-1)) / effects
    return np.where(is_singular[..., None], np.inf, deviations[..., :-1])
