"""The Cramér-Rao lower bound, from signals and their derivatives by way of the Fisher matrix.

For a Jacobian J and white noise of unit variance, the Fisher matrix is `F = Re(J^H J)`. The diagonal of its
inverse bounds the variance of each parameter. The proton density (PD), a factor on the signal, is always a
parameter, and so is its phase if the signal is complex.

`outputs` is (1 + unknowns, ..., samples): the signal for PD = 1, then its derivative for each unknown.
"""

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, BoolArray, FloatArray

#: Derivatives that differ by less than float32 rounding are indistinguishable. This is about its square.
_SINGULAR_THRESHOLD = 1e-12
#: A parameter is unidentifiable if its squared projection onto the null space exceeds this. The margin above
#: zero allows for rounding in the eigenvectors.
_MAX_NULL_SPACE_PROJECTION = 1e-8
#: The regularised inverse adds this to the diagonal, so that a matrix of zeros is invertible too.
_ABSOLUTE_RIDGE = 1e-30


def build_jacobian(outputs: Array) -> Array:
    """Return the Jacobian (..., parameters, samples) in double precision.

    Its rows belong to the unknowns, then to PD and, if `outputs` is complex, to the phase of PD.
    """
    signal, *derivatives = outputs
    phase_derivative = [1j * signal] if np.iscomplexobj(signal) else []
    dtype = np.result_type(signal, np.float64)
    return np.stack([*derivatives, signal, *phase_derivative], axis=-2, dtype=dtype)


def compute_fisher_matrix(jacobian: Array) -> FloatArray:
    """Return the Fisher matrix (..., parameters, parameters) for noise of unit variance."""
    real_jacobian = linalg.view_as_real(jacobian)
    return real_jacobian @ real_jacobian.mT


def invert_fisher_matrix(fisher: FloatArray, pd_index: int) -> tuple[FloatArray, BoolArray]:
    """Compute the pseudoinverse of a Fisher matrix, after scaling it to a unit diagonal.

    Args:
        fisher: The matrix, (..., parameters, parameters).
        pd_index: The index of PD. A parameter whose information is negligible beside that of PD has none.

    Returns:
        The covariance matrix, and a mask (..., parameters) of the unidentifiable parameters: those with a
        component in the null space. The covariance is valid for the other parameters.
    """
    information = _get_diagonal(fisher)
    pd_information = information[..., pd_index, None]
    is_significant = information > _SINGULAR_THRESHOLD * pd_information
    row_scales = linalg.compute_safe_reciprocal(np.sqrt(information * is_significant))
    scales = row_scales[..., None] * row_scales[..., None, :]

    eigenvalues, eigenvectors = np.linalg.eigh(np.where(scales > 0, fisher, 0) * scales)
    eigenvalues = eigenvalues[..., None, :]
    is_null_space = eigenvalues < _SINGULAR_THRESHOLD
    inverse_eigenvalues = np.where(is_null_space, 0, 1 / np.maximum(eigenvalues, _SINGULAR_THRESHOLD))
    covariance = ((eigenvectors * inverse_eigenvalues) @ eigenvectors.mT) * scales

    null_space_projections = np.sum(eigenvectors**2 * is_null_space, axis=-1)
    is_unidentifiable = (null_space_projections > _MAX_NULL_SPACE_PROJECTION) | (pd_information == 0)
    return covariance, is_unidentifiable


def compute_variances(outputs: Array, regularize: bool = False) -> FloatArray:
    """Compute the Cramér-Rao bound on each variance, for noise of unit variance.

    Args:
        outputs: The signal and its derivatives, (1 + unknowns, ..., samples), real or complex.
        regularize: Invert the Fisher matrix with a ridge. An unidentifiable parameter then gets a very large
            variance instead of +inf, so that ratios of bounds stay finite.

    Returns:
        The variances (..., unknowns + 1) of the unknowns and then of PD.
    """
    output_count = len(outputs)
    sample_count = outputs.shape[-1]
    flat_outputs = outputs.reshape(output_count, -1, sample_count)
    variances = np.empty((flat_outputs.shape[1], output_count))
    for block in linalg.split_into_blocks(len(variances), output_count * sample_count):
        fisher = compute_fisher_matrix(build_jacobian(flat_outputs[:, block]))
        if regularize:
            diagonal = np.abs(_get_diagonal(_invert_with_ridge(fisher)))
        else:
            covariance, is_unidentifiable = invert_fisher_matrix(fisher, pd_index=output_count - 1)
            diagonal = np.where(is_unidentifiable, np.inf, _get_diagonal(covariance))
        variances[block] = diagonal[:, :output_count]
    return variances.reshape(*outputs.shape[1:-1], output_count)


def compute_variance_gradient(outputs: Array, weights: FloatArray) -> Array:
    """Compute the gradient of `sum(weights * compute_variances(outputs))` with respect to `outputs`.

    Args:
        outputs: The signal and its derivatives, (1 + unknowns, ..., samples), real or complex.
        weights: The weight of each variance, (..., unknowns + 1).

    Returns:
        The gradient, in the shape of `outputs`.
    """
    pd_index = len(outputs) - 1
    jacobian = build_jacobian(outputs)
    covariance, _ = invert_fisher_matrix(compute_fisher_matrix(jacobian), pd_index)
    covariance = covariance[..., : pd_index + 1, :]  # the variance of the phase has no weight
    jacobian_gradient = -2 * covariance.mT @ (weights[..., None] * covariance) @ jacobian
    jacobian_gradient = np.moveaxis(jacobian_gradient, -2, 0)
    signal_gradient = jacobian_gradient[pd_index]
    if np.iscomplexobj(outputs):  # the phase's row of the Jacobian is the signal too, times i
        signal_gradient = signal_gradient - 1j * jacobian_gradient[-1]
    return np.stack([signal_gradient, *jacobian_gradient[:pd_index]])


def _invert_with_ridge(fisher: FloatArray) -> FloatArray:
    """Invert matrices after raising their diagonals slightly."""
    identity = np.eye(fisher.shape[-1])
    return np.linalg.inv(fisher * (1 + _SINGULAR_THRESHOLD * identity) + _ABSOLUTE_RIDGE * identity)


def _get_diagonal(matrices: FloatArray) -> FloatArray:
    """Return the diagonals (..., n) of matrices (..., n, n)."""
    return np.einsum("...ii->...i", matrices)
