"""Low-rank subspace reconstruction of one slice: a few coefficient images in place of one for each pulse."""

from dataclasses import dataclass

import numpy as np

from epgnet._compiler import blas
from epgnet._utils import linalg
from epgnet._utils.types import Array, BoolArray, Complex64Array
from epgnet.fitting.signal_convention import AS_SIMULATED, SignalConvention
from epgnet.reconstruction.basis import check_kernel_size
from epgnet.reconstruction.field_map import FieldMap
from epgnet.reconstruction.kspace import KSpace
from epgnet.reconstruction.misfit import check_center_sampling
from epgnet.reconstruction.prepared_slice import PreparedSlice
from epgnet.reconstruction.settings import ReconstructionSettings
from epgnet.reconstruction.solver import solve_images

#: `Reconstruction.mask` is above the peak norm divided by this. A percentile as the peak ignores outliers.
_MASK_PEAK_DIVISOR = 5
_MASK_PEAK_PERCENTILE = 99


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """Coefficient images. For maps, call `dictionary.match(result.coefficients, basis=result.basis)`.

    Attributes:
        coefficients: Complex images (rows, columns, rank), zero where no coil is sensitive or `b0_hz` is
            NaN. A volume's are (rows, columns, slices, rank).
        basis: The subspace (rank, samples). The time series is `coefficients @ basis`.
        coils: The sensitivities (coils, rows, columns), passed or estimated. A volume does not keep them.
        noise: The misfit's standard deviation in each real channel of a typical coil, in outer k-space.
        unexplained: The misfit beyond that noise in inner k-space, as a fraction of the signal there.
        stored: The detected convention of the data: "as simulated", or for example "conjugated".
    """

    coefficients: Array
    basis: Array
    coils: Array | None
    noise: float
    unexplained: float = 0.0
    stored: str = AS_SIMULATED.name

    @property
    def mask(self) -> BoolArray:
        """Voxels with signal: those whose coefficients' norm exceeds a fifth of its 99th percentile."""
        norms = linalg.compute_norms(self.coefficients)
        return norms > np.percentile(norms, _MASK_PEAK_PERCENTILE) / _MASK_PEAK_DIVISOR

    def __repr__(self) -> str:
        *sides, rank = self.coefficients.shape
        convention_text = "" if self.stored == AS_SIMULATED.name else f", from data stored {self.stored}"
        return (
            f"Reconstruction of {' x '.join(map(str, sides))} voxels at rank {rank}, with noise "
            f"{self.noise:.2g} and {self.unexplained:.0%} of the signal unexplained{convention_text}"
        )


@blas.limit_to_one_thread()
def reconstruct_slice(
    kspace: KSpace,
    settings: ReconstructionSettings,
    coils: Array | None,
    insist: bool,
    progress: bool,
    convention: SignalConvention | None = None,
    field_map: FieldMap | None = None,
) -> tuple[Reconstruction, SignalConvention]:
    """Reconstruct one slice.

    Args:
        kspace: The slice's data.
        settings: The basis and the solver's options.
        coils: Validated sensitivities (coils, rows, columns), or None to estimate them.
        insist: Skip the checks that the model describes the data.
        progress: Show a progress bar.
        convention: The convention of the data, or None to detect it.
        field_map: The slice's off-resonance, or None.

    Returns:
        The result, and the convention, for use with other slices.

    Raises:
        ValueError: If the kernel would be too large, sensitivities cannot be estimated, or a check fails.
    """
    check_kernel_size(settings.basis, kspace.shape)
    orthonormal_columns, basis_weights = linalg.factor_basis(settings.basis)
    if not insist:
        check_center_sampling(kspace.trajectory, orthonormal_columns.T)

    prepared = PreparedSlice(kspace, settings, coils, field_map, convention)
    problem = _SliceProblem(prepared)
    images = problem.solve_images(settings.iteration_count, settings.smoothing, progress)
    noise = problem.misfit.estimate_noise(images) * prepared.data_scale
    unexplained = problem.misfit.measure_unexplained(images)
    if not insist:
        problem.check_fit(images, unexplained, settings, has_user_coils=coils is not None)

    # Return to the caller's grid, scale and basis.
    images = prepared.convert_convention(prepared.crop_images(images) * prepared.voxel_scales)
    if field_map is not None:
        images[:, np.isnan(field_map.b0_hz)] = 0
    coefficients = (np.moveaxis(images, 0, -1) @ np.linalg.inv(basis_weights.T)).astype(kspace.data.dtype)
    convention = prepared.convention
    return Reconstruction(
        coefficients, settings.basis, prepared.coils, noise, unexplained, convention.name
    ), convention


class _SliceProblem:
    """The normal equations of one slice in its own basis, and the estimator of their misfit."""

    def __init__(self, prepared: PreparedSlice) -> None:
        self.misfit = prepared.build_misfit_estimator(prepared.basis)
        self._normal_operator, self._right_hand_side = prepared.build_normal_equations(prepared.basis)

    def solve_images(self, iteration_count: int | None, smoothing: float, progress: bool) -> Complex64Array:
        """Return the coefficient images (rank, rows, columns)."""
        return solve_images(
            self._normal_operator,
            self._right_hand_side,
            iteration_count,
            smoothing,
            self.misfit.estimate_noise,
            progress,
        )

    def check_fit(
        self, images: Array, unexplained: float, settings: ReconstructionSettings, has_user_coils: bool
    ) -> None:
        """Raise `ValueError` if `images` fail the misfit checks, whatever the solver's options."""
        try:
            self.misfit.check_images(images, unexplained, has_user_coils, settings.is_truncated)
        except ValueError:
            if settings.iteration_count is None and settings.smoothing <= 1:
                raise
            # Few iterations or strong smoothing also leave a misfit, so check again with the defaults.
            default_images = self.solve_images(iteration_count=None, smoothing=1, progress=False)
            default_unexplained = self.misfit.measure_unexplained(default_images)
            self.misfit.check_images(
                default_images, default_unexplained, has_user_coils, settings.is_truncated
            )
