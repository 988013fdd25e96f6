"""Estimate coil sensitivities from the centre of k-space.

ESPIRiT needs a low-resolution image of each coil that is free of aliasing. Spokes and spirals cross the
centre with every pulse, so each coil's data suffice for that. Cartesian lines do not, so images that all
coils have in common and smooth sensitivities are first fitted by alternating least squares.
"""

from functools import partial

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import fft

from epgnet._utils.types import Array, Complex64Array, Float32Array
from epgnet.reconstruction.conjugate_gradient import solve_conjugate_gradient
from epgnet.reconstruction.espirit import compute_espirit_sensitivities, normalize_sensitivities
from epgnet.reconstruction.kspace import ImageShape
from epgnet.reconstruction.low_resolution import LowResolutionProblem, convolve_images
from epgnet.reconstruction.time_segments import OffResonance

#: The side of the low-resolution images. It suffices for smooth sensitivities, and keeps the fits quick.
_IMAGE_SIZE = 32
#: Their field of view is this many times the scan's, so that an object that fills it does not wrap around.
_FOV_SCALE = 1.25

# Conjugate-gradient iterations. More reduce the aliasing, but take longer and amplify noise.
#: For each coil's images, from zero.
_INITIAL_ITERATION_COUNT = 12
#: For the common images, in each alternation. They start from the previous ones.
_ALTERNATION_ITERATION_COUNT = 6
#: For each coil's images, from the result of the alternations.
_FINAL_ITERATION_COUNT = 3

#: A frequency is well sampled if the smallest eigenvalue of A^H A there reaches this fraction of the largest.
_MIN_EIGENVALUE_RATIO = 0.25
#: The alternations are skipped if at most this fraction of the inner frequencies is not well sampled.
_MAX_UNDERSAMPLED_FRACTION = 0.1
#: The inner frequencies, in cycles per voxel: half of the range on each axis.
_MAX_INNER_FREQUENCY = 0.25

#: The total degree of the polynomial sensitivities. A higher one could absorb the images' structure.
_POLYNOMIAL_DEGREE = 8
#: The weight of the images' penalty in each alternation. It falls as the sensitivities improve.
_PENALTY_WEIGHTS = np.geomspace(3e-2, 1e-5, 14)
#: The penalty doubles at one over this many cycles per voxel, so that smooth images are preferred.
_ROUGHNESS_PERIOD_VOXELS = 3
#: The floor on the relative eigenvalues of the coefficients' covariance, which bounds their penalty.
_MIN_VARIANCE_RATIO = 3e-4
#: The ridge on the polynomials' normal equations, which are nearly singular where the images are zero.
_RIDGE_WEIGHT = 1e-6


def estimate_sensitivities(
    data: Array, trajectory: Array, basis: Array, shape: ImageShape, off_resonance: OffResonance | None = None
) -> Complex64Array:
    """Estimate the sensitivity of each coil.

    Args:
        data: The values (coils, samples, points).
        trajectory: Their positions (samples, points, 2) in cycles per field of view.
        basis: Orthonormal rows (rank, samples).
        shape: The image's (rows, columns).
        off_resonance: The field on that grid and the points' times, or None.

    Returns:
        Sensitivities (coils, rows, columns) with a root sum of squares of 1.

    Raises:
        TooFewPointsError: If the centre of k-space holds too few points.
    """
    if len(data) == 1:
        return np.ones((1, *shape), np.complex64)
    low_resolution_shape = (min(_IMAGE_SIZE, shape[0]), min(_IMAGE_SIZE, shape[1]))
    problem = LowResolutionProblem(data, trajectory, basis, low_resolution_shape, _FOV_SCALE, off_resonance)
    coil_images = problem.solve_images(_INITIAL_ITERATION_COUNT)
    if _is_undersampled(problem):
        sensitivities = compute_espirit_sensitivities(coil_images, low_resolution_shape, fov_fraction=1)
        coil_images = problem.solve_images(_FINAL_ITERATION_COUNT, _fit_alternately(problem, sensitivities))
    return compute_espirit_sensitivities(coil_images, shape, fov_fraction=1 / _FOV_SCALE)


def _is_undersampled(problem: LowResolutionProblem) -> bool:
    """Return True if one coil's data do not determine its images at the inner frequencies."""
    image_shape = problem.circulant_blocks.shape[:2]
    inner_frequencies = np.ix_(*(np.abs(fft.fftfreq(side)) < _MAX_INNER_FREQUENCY for side in image_shape))
    eigenvalues = np.linalg.eigvalsh(problem.circulant_blocks[inner_frequencies])
    eigenvalue_ratios = eigenvalues[..., 0] / eigenvalues[..., -1]
    return bool(np.quantile(eigenvalue_ratios, _MAX_UNDERSAMPLED_FRACTION) < _MIN_EIGENVALUE_RATIO)


def _fit_alternately(problem: LowResolutionProblem, initial_sensitivities: Array) -> Array:
    """Return each coil's images, as the product of common images and polynomial sensitivities."""
    row_count, column_count, rank, _ = problem.right_hand_side.shape
    polynomials = _evaluate_polynomials(row_count, column_count)
    row_frequencies = fft.fftfreq(row_count, _ROUGHNESS_PERIOD_VOXELS / row_count)
    column_frequencies = fft.fftfreq(column_count, _ROUGHNESS_PERIOD_VOXELS / column_count)
    roughness = 1 + np.add.outer(row_frequencies**2, column_frequencies**2)[..., None, None]

    sensitivities = initial_sensitivities.transpose(1, 2, 0)[:, :, None]
    inverse_covariance = np.eye(rank)
    images = None
    for penalty_weight in _PENALTY_WEIGHTS:
        penalty = penalty_weight * problem.typical_eigenvalue * roughness * inverse_covariance
        penalty = penalty.astype(problem.circulant_blocks.dtype)
        images = _fit_common_images(problem, sensitivities, penalty, images)
        # Combinations of coefficients with little variance are penalised more in the next alternation.
        inverse_covariance = _compute_inverse_covariance(images, np.iscomplexobj(penalty))
        raw_sensitivities = _fit_sensitivities(problem, images, polynomials)
        sensitivities = normalize_sensitivities(raw_sensitivities, coil_axis=3)
        images = images * np.linalg.norm(raw_sensitivities, axis=3, keepdims=True).astype(np.float32)
    return images * sensitivities


def _evaluate_polynomials(row_count: int, column_count: int) -> Float32Array:
    """Return the products of Legendre polynomials up to `_POLYNOMIAL_DEGREE`: (rows, columns, 1, terms)."""
    row_polynomials = legvander(np.linspace(-1, 1, row_count), _POLYNOMIAL_DEGREE)
    column_polynomials = legvander(np.linspace(-1, 1, column_count), _POLYNOMIAL_DEGREE)
    products = np.einsum("yi,xj->yxij", row_polynomials, column_polynomials)
    degrees = np.arange(_POLYNOMIAL_DEGREE + 1)
    return products[:, :, None, np.add.outer(degrees, degrees) <= _POLYNOMIAL_DEGREE].astype(np.float32)


def _fit_common_images(
    problem: LowResolutionProblem, sensitivities: Array, penalty: Array, initial_images: Array | None
) -> Array:
    """Return the images (rows, columns, rank, 1) that fit all coils, with a `penalty` on their spectrum."""

    def combine_coils(coil_images: Array) -> Array:
        return (coil_images * sensitivities.conj()).sum(axis=3, keepdims=True)

    def apply_penalized_normal(images: Array) -> Array:
        return combine_coils(problem.apply_normal(images * sensitivities)) + convolve_images(penalty, images)

    return solve_conjugate_gradient(
        apply_penalized_normal,
        combine_coils(problem.right_hand_side),
        preconditioner=partial(convolve_images, np.linalg.inv(problem.circulant_blocks + penalty)),
        iteration_count=_ALTERNATION_ITERATION_COUNT,
        initial_guess=initial_images,
    )


def _compute_inverse_covariance(images: Array, is_complex: bool) -> Array:
    """Return the inverse (rank, rank) of the coefficients' covariance, with a smallest eigenvalue of 1."""
    coefficients = images.reshape(-1, images.shape[2])
    covariance = coefficients.T @ coefficients.conj()
    eigenvalues, eigenvectors = np.linalg.eigh(covariance if is_complex else covariance.real)
    variance_ratios = np.maximum(eigenvalues / eigenvalues[-1], _MIN_VARIANCE_RATIO)
    return (eigenvectors / variance_ratios) @ eigenvectors.conj().T


def _fit_sensitivities(problem: LowResolutionProblem, images: Array, polynomials: Array) -> Array:
    """Return the polynomial sensitivities (rows, columns, 1, coils) that fit best with `images`."""
    term_count = polynomials.shape[3]
    coil_count = problem.right_hand_side.shape[3]
    regressors = images * polynomials
    adjoint_regressors = regressors.reshape(-1, term_count).conj().T
    gram = adjoint_regressors @ problem.apply_normal(regressors).reshape(-1, term_count)
    gram = gram.astype(np.complex128)
    gram += _RIDGE_WEIGHT * gram.diagonal().mean() * np.eye(term_count)
    right_hand_side = adjoint_regressors @ problem.right_hand_side.reshape(-1, coil_count)
    return polynomials @ np.linalg.solve(gram, right_hand_side)
