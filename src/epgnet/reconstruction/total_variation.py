"""The edge-preserving penalty: a joint total variation of all coefficient images.

The penalty is `weight * sum over voxels of sqrt(g^H M g + epsilon^2)`, where `g` holds the differences
between neighbouring voxels in every coefficient image. The metric `M` is larger for the combinations of
coefficients that vary little. Images are complex64 arrays (rank, rows, columns).
"""

from typing import NamedTuple, Self

import numpy as np

from epgnet._utils.types import Array
from epgnet.reconstruction.conjugate_gradient import compute_inner_product

#: The default weight, in units of the noise. A larger one trades edges for less noise.
_WEIGHT_PER_NOISE = 0.5
#: Epsilon, in units of the noise. The penalty is quadratic for smaller differences, and linear for larger.
_EPSILON_PER_NOISE = 0.5
#: The floor on the relative eigenvalues of the differences' covariance, which bounds the metric.
_MIN_VARIANCE_RATIO = 1e-3


def compute_differences(images: Array) -> Array:
    """Return the periodic differences (rank, 2, rows, columns) to the next row and to the next column."""
    return np.stack([np.roll(images, -1, axis) - images for axis in (1, 2)], axis=1)


def _apply_differences_adjoint(differences: Array) -> Array:
    """Apply the adjoint of `compute_differences`, which gives images."""
    vertical = differences[:, 0]
    horizontal = differences[:, 1]
    return np.roll(vertical, 1, axis=1) - vertical + np.roll(horizontal, 1, axis=2) - horizontal


def _apply_metric(metric: Array, differences: Array) -> Array:
    """Multiply the first axis by `metric`, row by row: one large product leaves BLAS threads spinning."""
    result = np.empty_like(differences)
    source_view = np.moveaxis(differences.view(metric.dtype), 0, -2)
    result_view = np.moveaxis(result.view(metric.dtype), 0, -2)
    np.matmul(metric, source_view, out=result_view)
    return result


def _estimate_metric(differences: Array, dtype: np.dtype) -> Array:
    """Return the inverse square root of the differences' covariance, with a smallest eigenvalue of 1."""
    observations = differences.reshape(len(differences), -1)
    covariance = observations @ observations.conj().T
    eigenvalues, eigenvectors = np.linalg.eigh(covariance if dtype.kind == "c" else covariance.real)
    if eigenvalues[-1] > 0:
        variance_ratios = np.maximum(eigenvalues / eigenvalues[-1], _MIN_VARIANCE_RATIO)
    else:
        variance_ratios = np.ones_like(eigenvalues)
    return ((eigenvectors / np.sqrt(variance_ratios)) @ eigenvectors.conj().T).astype(dtype)


class TotalVariationMajorizer(NamedTuple):
    """The quadratic `sum over voxels of w g^H M g / 2` that majorises the penalty at some images.

    Attributes:
        metric: M, (rank, rank).
        voxel_weights: w, (rows, columns). It is small at edges.
        weighted_differences: M g at those images, (rank, 2, rows, columns).
    """

    metric: Array
    voxel_weights: Array
    weighted_differences: Array

    def compute_gradient(self) -> Array:
        """Return the penalty's gradient (rank, rows, columns) at the images."""
        return _apply_differences_adjoint(self.voxel_weights * self.weighted_differences)

    def compute_curvature(self, direction: Array) -> float:
        """Return the second derivative along `direction` (rank, rows, columns)."""
        differences = compute_differences(direction)
        weighted_differences = _apply_metric(self.metric, differences)
        return compute_inner_product(differences, self.voxel_weights * weighted_differences)


class TotalVariation(NamedTuple):
    """The parameters of the penalty, as the module's formula names them."""

    metric: Array
    weight: float
    epsilon: float

    @classmethod
    def from_differences(
        cls, differences: Array, noise: float, smoothing: float, operator_gain: float, dtype: np.dtype
    ) -> Self:
        """Adapt the penalty to the current images and to the noise.

        Args:
            differences: The images' `compute_differences`.
            noise: The standard deviation of the noise in the data.
            smoothing: The factor on the default weight.
            operator_gain: The RMS singular value of A, which converts the data's units to the images'.
            dtype: The metric's type: float32 for a real basis, and complex64 for a complex one.

        Returns:
            The penalty.
        """
        return cls(
            metric=_estimate_metric(differences, dtype),
            weight=_WEIGHT_PER_NOISE * smoothing * noise * operator_gain,
            epsilon=_EPSILON_PER_NOISE * noise / operator_gain,
        )

    def build_majorizer(self, differences: Array) -> TotalVariationMajorizer:
        """Return the majoriser at the images whose `compute_differences` are `differences`."""
        weighted_differences = _apply_metric(self.metric, differences)
        squared_norms = (differences.conj() * weighted_differences).real.sum(axis=(0, 1))
        voxel_weights = self.weight / np.sqrt(squared_norms + self.epsilon**2)
        return TotalVariationMajorizer(self.metric, voxel_weights, weighted_differences)
