"""Minimise the cost of `solver` over images that are PD times a tissue's signal, by Gauss-Newton steps.

The images are x = pd * c(tissue), where c holds the coefficients of the signal. Each step solves

    (J^T H J + damping) step = -J^T gradient

by conjugate gradients. J is the derivative of x, which has one small block for each voxel. H is the Hessian
of the cost with respect to x: A^H A, plus that of the penalty's majoriser. A voxel's unknowns are real: the
real and the imaginary part of PD, and then the coordinates of the free tissue parameters.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils.types import Array, Complex64Array
from epgnet.reconstruction.conjugate_gradient import compute_inner_product, solve_conjugate_gradient
from epgnet.reconstruction.operators import ToeplitzOperator
from epgnet.reconstruction.signal_model import SignalModel
from epgnet.reconstruction.total_variation import TotalVariation, compute_differences
from epgnet.tissues import Tissues

#: The rows of a voxel's unknowns that belong to the tissue. The two before them are those of PD.
_TISSUE_ROWS = slice(2, None)
#: The default penalty relative to that of `reconstruct`. Fewer unknowns need less smoothing.
_SMOOTHING_FACTOR = 0.6
#: Conjugate-gradient iterations in a step. The next linearisation makes a more exact solution obsolete.
_INNER_ITERATION_COUNT = 15
#: The damping of the tissue's coordinates, relative to the curvature for the PD of a strong voxel, which is
#: at this percentile of the energy. It fixes the tissue where PD is zero, and hardly slows it elsewhere.
_RELATIVE_DAMPING = 1e-3
_STRONG_VOXEL_PERCENTILE = 99
#: The largest step of a coordinate. Signals are far from linear beyond it.
_MAX_COORDINATE_STEP = 0.5
#: A step that raises the cost is halved, up to this many times.
_MAX_HALVING_COUNT = 5
#: The fit has converged when a step changes the images by less than this fraction.
_STEP_TOLERANCE = 1e-3
#: The limit on the steps of a fit that does not converge.
_MAX_STEP_COUNT = 20
#: The diagonal of the penalty's Hessian, in voxel weights: each voxel is in four differences.
_DIFFERENCES_PER_VOXEL = 4


class Estimate(NamedTuple):
    """The unknowns of all voxels, and the images that they give.

    Attributes:
        tissues: Each voxel's tissue, along one axis.
        pd: Its complex proton density.
        outputs: The coefficients of its signal and derivatives, (outputs, rank, voxels).
        images: The coefficient images (rank, rows, columns).
    """

    tissues: Tissues
    pd: Array
    outputs: Array
    images: Complex64Array


class _QuadraticCost(NamedTuple):
    """A majoriser of the cost as a function of the images, at the current ones.

    Attributes:
        gradient: Its gradient (rank, rows, columns).
        apply_hessian: Multiplies images by its Hessian.
        voxel_hessians: The Hessian's diagonal blocks, (voxels, rank, rank).
    """

    gradient: Complex64Array
    apply_hessian: Callable[[Array], Array]
    voxel_hessians: Array


class GaussNewtonSolver:
    """Fits the tissue and the PD of every voxel to the normal equations of a slice.

    Args:
        model: The signals, in the basis of `normal_operator`.
        normal_operator: A^H A.
        right_hand_side: A^H y, (rank, rows, columns).
        is_conjugated: Whether the data hold the conjugates of the model's signals.
    """

    def __init__(
        self,
        model: SignalModel,
        normal_operator: ToeplitzOperator,
        right_hand_side: Complex64Array,
        is_conjugated: bool,
    ) -> None:
        self._model = model
        self._normal_operator = normal_operator
        self._right_hand_side = right_hand_side
        self._is_conjugated = is_conjugated
        self._diagonal_block = normal_operator.compute_circulant_blocks().mean(axis=(0, 1))
        self._mean_eigenvalue = float(np.trace(self._diagonal_block).real) / len(right_hand_side)

    def fit_voxels(
        self,
        tissues: Tissues,
        pd: Array,
        noise: float,
        smoothing: float,
        step_count: int | None,
        progress: bool,
    ) -> Estimate:
        """Descend from a start.

        Args:
            tissues: Each voxel's initial tissue, along one axis.
            pd: Its initial proton density.
            noise: The standard deviation of the noise in y.
            smoothing: The factor on the penalty.
            step_count: The most steps, or None to iterate until convergence.
            progress: Show a progress bar.

        Returns:
            The last estimate.
        """
        estimate = self._build_estimate(self._model.clip_tissues(tissues), pd)
        with create_progress_bar("Fitting k-space", step_count or 0, "step", progress) as progress_bar:
            for _ in range(step_count or _MAX_STEP_COUNT):
                previous_images = estimate.images
                cost = self._majorize_cost(previous_images, noise, smoothing)
                estimate = self._search_line(estimate, self._solve_step(estimate, cost), cost)
                progress_bar.update()
                step_norm = np.linalg.norm(estimate.images - previous_images)
                if step_norm <= (0 if step_count else _STEP_TOLERANCE) * np.linalg.norm(previous_images):
                    break
        return estimate

    def _build_estimate(self, tissues: Tissues, pd: Array) -> Estimate:
        outputs = self._model.compute_outputs(tissues)
        if self._is_conjugated:
            outputs = outputs.conj()
        return Estimate(tissues, pd, outputs, self._reshape_to_images(outputs[0] * pd))

    def _reshape_to_images(self, coefficients: Array) -> Complex64Array:
        return np.ascontiguousarray(coefficients, np.complex64).reshape(self._right_hand_side.shape)

    def _majorize_cost(self, images: Complex64Array, noise: float, smoothing: float) -> _QuadraticCost:
        """Adapt the penalty to `images`, and return the quadratic that touches the cost there."""
        differences = compute_differences(images)
        penalty = TotalVariation.from_differences(
            differences,
            noise,
            _SMOOTHING_FACTOR * smoothing,
            self._mean_eigenvalue**0.5,
            self._diagonal_block.dtype,
        )
        voxel_weights = penalty.build_majorizer(differences).voxel_weights

        def apply_hessian(direction: Array) -> Array:
            # With the weights fixed, the penalty's gradient is linear in the images.
            majorizer = penalty.build_majorizer(compute_differences(direction))
            penalty_product = majorizer._replace(voxel_weights=voxel_weights).compute_gradient()
            return self._normal_operator(direction) + penalty_product

        penalty_blocks = _DIFFERENCES_PER_VOXEL * voxel_weights.reshape(-1, 1, 1) * penalty.metric
        gradient = apply_hessian(images) - self._right_hand_side
        return _QuadraticCost(gradient, apply_hessian, self._diagonal_block + penalty_blocks)

    def _solve_step(self, estimate: Estimate, cost: _QuadraticCost) -> Array:
        """Return the damped Gauss-Newton step (unknowns, voxels)."""
        signal, *derivatives = estimate.outputs
        columns = [signal, 1j * signal, *(estimate.pd * derivative for derivative in derivatives)]
        jacobian = np.array(columns, np.complex64)  # (unknowns, rank, voxels)

        def apply_transpose(images: Array) -> Array:
            return np.einsum("urv,rv->uv", jacobian, images.reshape(signal.shape).conj()).real

        tissue_gradient = apply_transpose(cost.gradient)[_TISSUE_ROWS]
        jacobian[_TISSUE_ROWS] *= ~self._model.find_active_bounds(estimate.tissues, tissue_gradient)[:, None]

        voxel_energies = np.sum(np.abs(estimate.images) ** 2, axis=0)
        strong_curvature = self._mean_eigenvalue * np.percentile(voxel_energies, _STRONG_VOXEL_PERCENTILE)
        damping = np.zeros(len(jacobian), np.float32)
        damping[_TISSUE_ROWS] = _RELATIVE_DAMPING * strong_curvature

        def apply_normal_matrix(step: Array) -> Array:
            image_step = self._reshape_to_images(np.einsum("urv,uv->rv", jacobian, step))
            return apply_transpose(cost.apply_hessian(image_step)) + damping[:, None] * step

        # The preconditioner inverts each voxel's own block, which undoes the correlation of its unknowns.
        voxel_jacobians = jacobian.transpose(2, 1, 0)
        blocks = (voxel_jacobians.conj().mT @ cost.voxel_hessians @ voxel_jacobians).real + np.diag(damping)
        inverse_blocks = np.linalg.inv(blocks)
        return solve_conjugate_gradient(
            apply_normal_matrix,
            -apply_transpose(cost.gradient),
            preconditioner=lambda residual: np.einsum("vuw,wv->uv", inverse_blocks, residual),
            iteration_count=_INNER_ITERATION_COUNT,
        )

    def _search_line(self, estimate: Estimate, step: Array, cost: _QuadraticCost) -> Estimate:
        """Return the estimate after the longest part of `step` that lowers the cost, or else `estimate`."""
        for _ in range(1 + _MAX_HALVING_COUNT):
            tissue_step = step[_TISSUE_ROWS].clip(-_MAX_COORDINATE_STEP, _MAX_COORDINATE_STEP)
            tissues = self._model.move_tissues(estimate.tissues, tissue_step)
            candidate = self._build_estimate(tissues, estimate.pd + step[0] + 1j * step[1])
            # The change is computed directly, since single precision cannot resolve it in the total cost.
            image_step = candidate.images - estimate.images
            if compute_inner_product(image_step, cost.gradient + cost.apply_hessian(image_step) / 2) < 0:
                return candidate
            step = step / 2
        return estimate
