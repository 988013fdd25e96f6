"""Preconditioned conjugate gradients, linear and nonlinear.

An operator is a function from an array to one of the same shape. Nothing here is specific to images.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from epgnet._utils.types import Array, Complex64Array

type ArrayOperator = Callable[[Array], Array]


def solve_conjugate_gradient(
    operator: ArrayOperator,
    right_hand_side: Array,
    preconditioner: ArrayOperator,
    iteration_count: int,
    initial_guess: Array | None = None,
) -> Array:
    """Solve N x = b approximately, by SciPy's linear conjugate gradients.

    Args:
        operator: N, which is Hermitian and positive semidefinite.
        right_hand_side: b, of any shape.
        preconditioner: An approximate inverse of N, Hermitian and positive definite.
        iteration_count: The most iterations. There are fewer if the residual becomes negligible.
        initial_guess: The first x, in the shape of b. By default it is zero.

    Returns:
        x, in the shape of b.
    """
    shape = right_hand_side.shape

    def flatten_operator(function: ArrayOperator) -> LinearOperator:
        return LinearOperator(
            (right_hand_side.size, right_hand_side.size),
            lambda vector: function(vector.reshape(shape)).ravel(),
            dtype=right_hand_side.dtype,
        )

    solution, _ = cg(
        flatten_operator(operator),
        right_hand_side.ravel(),
        x0=None if initial_guess is None else initial_guess.ravel(),
        maxiter=iteration_count,
        M=flatten_operator(preconditioner),
    )
    return solution.reshape(shape)


def compute_inner_product(a: Complex64Array, b: Complex64Array) -> float:
    """Return the real part of a^H b for contiguous arrays. Pairwise summation keeps it accurate."""
    return float(np.sum(a.view(np.float32) * b.view(np.float32)))


class Majorizer(Protocol):
    """A quadratic function that equals a penalty R at the current x, and is nowhere below it."""

    def compute_gradient(self) -> Array:
        """Return the gradient at x, which is also that of R."""

    def compute_curvature(self, direction: Array) -> float:
        """Return the second derivative along `direction`."""


class NonlinearConjugateGradient:
    """Minimise x^H N x / 2 - Re(x^H b) + R(x) from x = 0, by the method of Polak and Ribiere.

    For least squares, N is A^H A and b is A^H y. Each step goes to the minimum of a parabola that majorises
    the cost along the search direction, so it needs no line search and only one product by N. If R is zero,
    these are the linear conjugate gradients.

    Args:
        operator: N, which is Hermitian and positive semidefinite.
        right_hand_side: b, a contiguous complex64 array.

    Attributes:
        solution: The current x.
        relative_step: The norm of the last step, divided by that of x.
    """

    def __init__(self, operator: ArrayOperator, right_hand_side: Complex64Array) -> None:
        self.solution = np.zeros_like(right_hand_side)
        self.relative_step = np.inf
        self._operator = operator
        self._residual = right_hand_side.copy()  # b - N x
        self._direction = np.zeros_like(right_hand_side)
        self._previous_gradient = np.zeros_like(right_hand_side)
        self._previous_squared_norm = np.inf  # makes the first direction that of steepest descent

    def take_step(self, majorizer: Majorizer, preconditioner: ArrayOperator) -> bool:
        """Update `solution` in place by one iteration.

        Args:
            majorizer: That of R at `solution`.
            preconditioner: An approximate inverse of the cost's Hessian. It may change between steps.

        Returns:
            False if no step was taken, because the gradient or the curvature has vanished.
        """
        gradient = majorizer.compute_gradient() - self._residual
        preconditioned_gradient = preconditioner(gradient)
        squared_norm = compute_inner_product(gradient, preconditioned_gradient)
        if squared_norm <= 0:
            return False

        # The direction is conjugate to the previous one. A negative beta restarts from steepest descent.
        overlap = compute_inner_product(self._previous_gradient, preconditioned_gradient)
        beta = max(0, (squared_norm - overlap) / self._previous_squared_norm)
        direction = beta * self._direction - preconditioned_gradient
        self._direction = direction
        self._previous_gradient = gradient
        self._previous_squared_norm = squared_norm

        operator_product = self._operator(direction)
        curvature = compute_inner_product(direction, operator_product)
        curvature += majorizer.compute_curvature(direction)
        if curvature <= 0:
            return False
        step_size = -compute_inner_product(gradient, direction) / curvature
        self.solution += step_size * direction
        self._residual -= step_size * operator_product

        direction_energy = compute_inner_product(direction, direction)
        solution_energy = max(compute_inner_product(self.solution, self.solution), 1e-30)
        self.relative_step = abs(step_size) * np.sqrt(direction_energy / solution_energy)
        return True
