"""ESPIRiT (Uecker et al., 2014): coil sensitivities from a low-resolution image of each coil.

The patches of all coils' k-space span a small subspace. At each position in the image, the sensitivities are
the leading eigenvector of the projection onto that subspace.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.interpolate import CubicSpline

from epgnet._compiler.jit import map_in_parallel
from epgnet._utils.types import Array, Complex64Array, FloatArray
from epgnet.reconstruction.kspace import ImageShape

#: The principal components of the coefficient images that are used. Weaker ones add more noise than signal.
_COMPONENT_COUNT = 2
#: Each end of an axis of k-space loses its length divided by this, since the fit is poor at the edge.
_CROP_DIVISOR = 8
#: The side of a patch in k-space. Larger patches represent finer sensitivities, but fewer fit in the data.
_PATCH_SIZE = 6
#: Singular values of the patches below this fraction of the largest count as noise.
_SINGULAR_VALUE_THRESHOLD = 0.01
#: Sensitivities are smooth, so they are computed on a grid with this side, and interpolated.
_GRID_SIZE = 40
#: A node is inside the object if its eigenvalue reaches this fraction of the largest.
_MIN_OBJECT_EIGENVALUE_RATIO = 0.9
#: The most nodes that are tried as the phase reference, which bounds the cost of the search.
_MAX_REFERENCE_COUNT = 200


def compute_espirit_sensitivities(images: Array, shape: ImageShape, fov_fraction: float) -> Complex64Array:
    """Compute the sensitivities by ESPIRiT.

    Args:
        images: Low-resolution images (rows, columns, rank, coils), free of aliasing.
        shape: The sensitivities' (rows, columns).
        fov_fraction: Their field of view, as a fraction of that of `images`.

    Returns:
        Sensitivities (coils, rows, columns) with a root sum of squares of 1.
    """
    kernels = _compute_kernels(_compute_calibration_data(images))
    node_positions = np.linspace(-0.5, 0.5, _GRID_SIZE)
    eigenvectors, eigenvalues = _compute_leading_eigenpairs(kernels, node_positions * fov_fraction)
    coarse_sensitivities = _align_phases(eigenvectors, eigenvalues).T.reshape(-1, _GRID_SIZE, _GRID_SIZE)

    spline = CubicSpline(node_positions, np.eye(_GRID_SIZE))
    row_weights, column_weights = (spline((np.arange(side) - side // 2) / side) for side in shape)
    return normalize_sensitivities(row_weights @ coarse_sensitivities @ column_weights.T, coil_axis=0)


def normalize_sensitivities(sensitivities: Array, coil_axis: int) -> Complex64Array:
    """Scale `sensitivities` to a root sum of squares of 1 along `coil_axis`. Zeros stay zero."""
    norms = np.linalg.norm(sensitivities, axis=coil_axis, keepdims=True)
    return (sensitivities / np.maximum(norms, 1e-12)).astype(np.complex64)


def _compute_calibration_data(images: Array) -> Array:
    """Return the central k-space (components, coils, rows, columns) of the images' principal components."""
    row_count, column_count, rank, coil_count = images.shape
    coefficients = images.transpose(2, 3, 0, 1).reshape(rank, -1)
    principal_axes = np.linalg.eigh(coefficients @ coefficients.conj().T).eigenvectors[:, -_COMPONENT_COUNT:]
    components = (principal_axes.conj().T @ coefficients).reshape(-1, coil_count, row_count, column_count)
    spectra = fft.fftshift(fft.fft2(fft.ifftshift(components, axes=(2, 3))), axes=(2, 3))
    row_crop = row_count // _CROP_DIVISOR
    column_crop = column_count // _CROP_DIVISOR
    return spectra[:, :, row_crop:-row_crop, column_crop:-column_crop]


def _compute_kernels(calibration_data: Array) -> Array:
    """Return an orthonormal basis (kernels, coils, size, size) of the patches' signal subspace."""
    coil_count = calibration_data.shape[1]
    patch_size = min(_PATCH_SIZE, min(calibration_data.shape[2:]) // 2)
    patches = np.moveaxis(sliding_window_view(calibration_data, (patch_size, patch_size), axis=(2, 3)), 1, 3)
    patch_length = coil_count * patch_size**2
    svd = np.linalg.svd(patches.reshape(-1, patch_length), full_matrices=False)
    # Smooth sensitivities need no more kernels than this. The rest would be noise.
    max_kernel_count = min((patch_size + 2) ** 2, patch_length * 3 // 4)
    singular_values = svd.S
    is_signal = singular_values >= _SINGULAR_VALUE_THRESHOLD * singular_values[0]
    return svd.Vh[is_signal][:max_kernel_count].reshape(-1, coil_count, patch_size, patch_size)


def _compute_leading_eigenpairs(kernels: Array, positions: FloatArray) -> tuple[Array, Array]:
    """Return eigenvectors (nodes, coils) and eigenvalues (nodes,) on the grid `positions` x `positions`."""
    fourier_matrix = np.exp(2j * np.pi * np.outer(positions, np.arange(kernels.shape[2])))
    fourier_matrix = fourier_matrix.astype(np.complex64)

    def decompose_row(row_phasors: Array) -> tuple[Array, Array]:
        image_kernels = np.einsum("jcpq,p,xq->xcj", kernels, row_phasors, fourier_matrix, optimize=True)
        eigenvalues, eigenvectors = np.linalg.eigh(image_kernels @ image_kernels.conj().swapaxes(1, 2))
        return eigenvectors[:, :, -1], eigenvalues[:, -1]

    eigenvectors, eigenvalues = zip(*map_in_parallel(decompose_row, fourier_matrix), strict=True)
    return np.concatenate(eigenvectors), np.concatenate(eigenvalues)


def _align_phases(eigenvectors: Array, eigenvalues: Array) -> Array:
    """Give eigenvectors (nodes, coils) a smooth phase, by making their product with a reference real.

    The reference is the eigenvector that is most similar to all those inside the object.
    """
    object_vectors = eigenvectors[eigenvalues >= _MIN_OBJECT_EIGENVALUE_RATIO * eigenvalues.max()]
    candidates = object_vectors[:: 1 + len(object_vectors) // _MAX_REFERENCE_COUNT]
    similarities = np.log(np.abs(object_vectors @ candidates.conj().T) + 1e-6).mean(axis=0)
    reference = candidates[similarities.argmax()]
    return eigenvectors * np.exp(-1j * np.angle(eigenvectors @ reference.conj()))[:, None]
