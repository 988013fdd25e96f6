"""Low-resolution images of each coil, from the centre of k-space. They are quick, and need no sensitivities.

In this module, images are arrays (rows, columns, rank, coils).
"""

from functools import partial

import numpy as np
from scipy import fft

from epgnet._utils.types import Array
from epgnet.reconstruction.conjugate_gradient import solve_conjugate_gradient
from epgnet.reconstruction.kspace import ImageShape
from epgnet.reconstruction.operators import NufftOperator, ToeplitzOperator, multiply_blocks
from epgnet.reconstruction.time_segments import OffResonance

#: In typical eigenvalues. It keeps the preconditioner from amplifying frequencies that were not measured.
_PRECONDITIONER_DAMPING = 0.02


class TooFewPointsError(ValueError):
    """The centre of k-space holds too few points for low-resolution images."""


def convolve_images(transfer_function: Array, images: Array) -> Array:
    """Multiply the spectrum of `images` by a matrix at each frequency.

    Args:
        transfer_function: The matrices (rows, columns, rank, rank). The images are zero-padded to its grid.
        images: The images (rows, columns, rank, coils).

    Returns:
        Images of the same shape.
    """
    spectrum = np.ascontiguousarray(fft.fft2(images, transfer_function.shape[:2], axes=(0, 1)))
    spectrum = multiply_blocks(transfer_function, spectrum)
    return fft.ifft2(spectrum, axes=(0, 1), overwrite_x=True)[: images.shape[0], : images.shape[1]]


class LowResolutionProblem:
    """The least-squares problem A x = y, for the points within the k-space of a small grid.

    Args:
        data: The values (coils, samples, points).
        trajectory: Their positions (samples, points, 2) in cycles per field of view.
        basis: Orthonormal rows (rank, samples).
        shape: The images' (rows, columns).
        fov_scale: Their field of view is this many times the trajectory's.
        off_resonance: The field over the trajectory's field of view and the points' times, or None.

    Attributes:
        right_hand_side: A^H y, (rows, columns, rank, coils).
        circulant_blocks: The periodic convolution that is nearest to A^H A, (rows, columns, rank, rank).
        typical_eigenvalue: The median over the frequencies of a block's mean eigenvalue.

    Raises:
        TooFewPointsError: If the grid's k-space holds too few points, or only zeros.
    """

    def __init__(
        self,
        data: Array,
        trajectory: Array,
        basis: Array,
        shape: ImageShape,
        fov_scale: float,
        off_resonance: OffResonance | None = None,
    ) -> None:
        row_limit, column_limit = np.array(shape) / (2 * fov_scale)
        is_central = (np.abs(trajectory[..., 0]) < row_limit) & (np.abs(trajectory[..., 1]) < column_limit)
        self._data = data[:, is_central, None]
        min_point_count = 2 * row_limit * column_limit  # half as many as Nyquist sampling
        if is_central.sum() < min_point_count or not self._data.any():
            raise TooFewPointsError(
                f"kspace has too little data in its central {2 * row_limit:g} x {2 * column_limit:g} cycles "
                f"({is_central.sum():,} points) to estimate sensitivities. Pass coils."
            )

        # Each point is treated as a readout of its own, with the basis values of its sample.
        sample_indices, point_indices = np.nonzero(is_central)
        positions = fov_scale * trajectory[is_central][:, None]
        if off_resonance is not None:
            off_resonance = off_resonance.select_points((sample_indices, point_indices))
            off_resonance = off_resonance.resample_field(shape, fov_scale)
        encoding = NufftOperator(positions, basis[:, sample_indices], shape, off_resonance)
        coil_images = encoding.apply_adjoint_per_coil(self._data)
        self.right_hand_side = np.ascontiguousarray(coil_images.transpose(2, 3, 0, 1))

        self._kernels = encoding.compute_kernels()
        uniform_coil = np.ones((1, *shape), np.complex64)
        self.circulant_blocks = ToeplitzOperator(self._kernels, uniform_coil).compute_circulant_blocks()
        traces = np.einsum("yxii->yx", self.circulant_blocks).real
        self.typical_eigenvalue = float(np.median(traces)) / len(basis)
        damping = _PRECONDITIONER_DAMPING * self.typical_eigenvalue * np.eye(len(basis), dtype=np.float32)
        self._inverse_blocks = np.linalg.inv(self.circulant_blocks + damping)

    def apply_normal(self, images: Array) -> Array:
        """Return A^H A `images`, in their shape (rows, columns, rank, coils)."""
        result = np.zeros(images.shape, np.result_type(images, np.complex64))
        for kernel, voxel_factors in self._kernels:
            factors = voxel_factors[..., None, None]
            result += factors.conj() * convolve_images(kernel, factors * images)
        return result

    def solve_images(self, iteration_count: int, initial_images: Array | None = None) -> Array:
        """Fit each coil's images to its data.

        Args:
            iteration_count: The number of conjugate-gradient iterations.
            initial_images: The starting point. By default it is zero.

        Returns:
            The images (rows, columns, rank, coils).
        """
        return solve_conjugate_gradient(
            self.apply_normal,
            self.right_hand_side,
            preconditioner=partial(convolve_images, self._inverse_blocks),
            iteration_count=iteration_count,
            initial_guess=initial_images,
        )

    def compute_relative_misfit(self, images: Array) -> float:
        """Return |y - A x|^2 / |y|^2 for x = `images`, (rows, columns, rank, coils)."""
        explained_energy = np.vdot(images, 2 * self.right_hand_side - self.apply_normal(images)).real
        return float(1 - explained_energy / np.sum(np.abs(self._data) ** 2))
