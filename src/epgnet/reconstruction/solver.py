"""Minimise `|y - A x|^2 / 2` plus the total variation of the images x, by nonlinear conjugate gradients.

The penalty depends on the noise and on the images' statistics. Both are estimated from the current images
every few iterations, and the preconditioner is then rebuilt.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils.types import Array, Complex64Array
from epgnet.reconstruction.conjugate_gradient import ArrayOperator, NonlinearConjugateGradient
from epgnet.reconstruction.operators import ToeplitzOperator, multiply_blocks
from epgnet.reconstruction.total_variation import TotalVariation, TotalVariationMajorizer, compute_differences

#: In mean eigenvalues. It keeps the preconditioner from amplifying frequencies that were not measured.
_PRECONDITIONER_DAMPING = 0.05
#: The limit for images that do not converge, as with sparse Cartesian lines.
_MAX_ITERATION_COUNT = 300
#: The iterations that estimate the penalty anew. They are closest at first, while the images change most.
_REWEIGHT_ITERATIONS = (0, 3, 6, 10, 15, *range(20, _MAX_ITERATION_COUNT, 10))
#: Convergence is tested on the sum of this many relative steps, since one step may be short by chance.
_CONVERGENCE_WINDOW = 4
#: That sum's tolerance starts at the maximum. After `_FAST_ITERATION_COUNT` iterations it falls to the
#: minimum, because after a slow descent more of the distance remains.
_MAX_STEP_TOLERANCE = 0.008
_MIN_STEP_TOLERANCE = 0.001
_FAST_ITERATION_COUNT = 20


def solve_images(
    normal_operator: ToeplitzOperator,
    right_hand_side: Complex64Array,
    iteration_count: int | None,
    smoothing: float,
    estimate_noise: Callable[[Array], float],
    progress: bool = False,
) -> Complex64Array:
    """Find the coefficient images, with one product by A^H A in each iteration.

    Args:
        normal_operator: A^H A.
        right_hand_side: A^H y, (rank, rows, columns).
        iteration_count: The number of iterations, or None to iterate until convergence.
        smoothing: The factor on the penalty. With 0 these are the linear conjugate gradients.
        estimate_noise: A function from the current images to the standard deviation of the noise in y.
        progress: Show a progress bar.

    Returns:
        The images (rank, rows, columns).
    """
    blocks = normal_operator.compute_circulant_blocks()
    mean_eigenvalue = float(np.einsum("yxii->", blocks).real) / right_hand_side.size
    blocks += _PRECONDITIONER_DAMPING * mean_eigenvalue * np.eye(len(right_hand_side), dtype=np.float32)
    reweight_iterations = _REWEIGHT_ITERATIONS if smoothing else (0,)

    solver = NonlinearConjugateGradient(normal_operator, right_hand_side)
    relative_steps = []
    with create_progress_bar("Reconstructing", iteration_count or 0, "iteration", progress) as progress_bar:
        for iteration in range(iteration_count or _MAX_ITERATION_COUNT):
            differences = compute_differences(solver.solution)
            if iteration in reweight_iterations:
                noise = estimate_noise(solver.solution)
                penalty = TotalVariation.from_differences(
                    differences, noise, smoothing, mean_eigenvalue**0.5, blocks.dtype
                )
                majorizer = penalty.build_majorizer(differences)
                preconditioner = _build_preconditioner(blocks, majorizer, solver.solution)
            else:
                majorizer = penalty.build_majorizer(differences)

            if not solver.take_step(majorizer, preconditioner):
                break
            progress_bar.update()
            relative_steps.append(solver.relative_step)
            if iteration_count is None and _has_converged(relative_steps):
                break
    return solver.solution


def _build_preconditioner(blocks: Array, majorizer: TotalVariationMajorizer, images: Array) -> ArrayOperator:
    """Invert a periodic approximation of the Hessian: `blocks` for the data, plus a Laplacian penalty."""
    voxel_energies = (np.abs(images) ** 2).sum(axis=0) + 1e-30
    mean_weight = np.average(majorizer.voxel_weights, weights=voxel_energies)
    axis_spectra = (4 * np.sin(np.pi * np.arange(side) / side) ** 2 for side in images.shape[1:])
    penalty_spectrum = (mean_weight * np.add.outer(*axis_spectra)).astype(np.float32)
    inverse_blocks = np.linalg.inv(blocks + penalty_spectrum[..., None, None] * majorizer.metric)

    def apply_preconditioner(gradient: Array) -> Array:
        spectrum = np.ascontiguousarray(fft.fft2(gradient).transpose(1, 2, 0))[..., None]
        spectrum = multiply_blocks(inverse_blocks, spectrum)
        return np.ascontiguousarray(fft.ifft2(spectrum[..., 0].transpose(2, 0, 1)))

    return apply_preconditioner


def _has_converged(relative_steps: list[float]) -> bool:
    """Return True if the last steps hardly changed the images."""
    tolerance = _MAX_STEP_TOLERANCE * (_FAST_ITERATION_COUNT / len(relative_steps)) ** 2
    tolerance = np.clip(tolerance, _MIN_STEP_TOLERANCE, _MAX_STEP_TOLERANCE)
    return bool(sum(relative_steps[-_CONVERGENCE_WINDOW:]) < tolerance)
