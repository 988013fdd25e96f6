"""Detect the convention in which images are stored, from how well a few strong voxels fit in each.

The wrong convention can fit well, and the right one badly: conjugated data may score 0.99, and undersampled
data 0.3. So conventions are only compared with each other, on the same voxels. A sample of the atoms decides
most cases, and the whole dictionary is searched only for the conventions that remain.

A *misfit* is the fraction of a voxel's energy that its best atom leaves: 1 - score ** 2.
"""

from typing import Protocol

import numpy as np

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.fitting.signal_convention import AS_SIMULATED, MAGNITUDES, PHASE_DISCARDED, SignalConvention

#: The number of voxels that are fitted. More give more evidence, and add to the time of every match.
SAMPLE_VOXEL_COUNT = 24
#: The number of atoms that they are fitted to first. With fewer, the whole dictionary is needed more often.
SAMPLE_ATOM_COUNT = 192

#: The misfit of a measured voxel that even the right model leaves.
_MODEL_MISFIT = 3e-3
#: Misfits come from float32 products, so a difference below this is rounding.
_ROUNDING_MISFIT = 3e-6
#: This is added to the denominator of a ratio of misfits, which is zero for a voxel without noise.
_MISFIT_REGULARIZATION = 1e-5
#: The grid's misfit scales with the fraction of the energy that is signal, taken to be at least this.
_MIN_SIGNAL_FRACTION = 0.1
#: A voxel's log-likelihood ratio is capped at this, so that no single voxel dominates the evidence.
_MAX_VOXEL_EVIDENCE = 30
#: The evidence that rejects a convention exceeds a constant, plus a factor times the root of the number of
#: voxels, which is how the sum of their noise grows. Lower values detect more, and reject more by chance.
_MIN_EVIDENCE = 10
_EVIDENCE_NOISE_FACTOR = 2
#: To that is added this multiple of the opposite evidence: aliasing makes some voxels favour any convention.
_OPPOSING_EVIDENCE_WEIGHT = 6
#: Negative and imaginary values below this fraction of the largest value are rounding, and not a phase.
_NONNEGATIVE_TOLERANCE = 1e-4
#: A phase is unexplained if the magnitudes leave under this fraction of the misfit of the complex signals.
#: Noise and aliasing leave them at least a fifth of it.
_MAX_MAGNITUDE_MISFIT_RATIO = 0.06
#: That counts only where the complex signals leave over this misfit, so that a good fit is always accepted.
_MIN_UNEXPLAINED_MISFIT = 0.05
#: It must hold in over this fraction of the voxels, so that a few outliers decide nothing either way.
_MIN_UNEXPLAINED_VOXEL_FRACTION = 0.8


class MisfitFunction(Protocol):
    """Fits the sample of voxels in a convention."""

    def __call__(self, convention: SignalConvention, uses_all_atoms: bool) -> tuple[FloatArray, FloatArray]:
        """Return each voxel's misfit, and the misfit that the spacing of the atoms alone may cause."""
        ...


def detect_coefficient_convention(
    sample: Array,
    conventions: list[SignalConvention],
    compute_misfits: MisfitFunction,
    magnitude: bool | None,
) -> SignalConvention:
    """Detect the convention of images that are coefficients in a basis.

    Args:
        sample: Strong voxels at unit norm (voxels, rank).
        conventions: The candidates, from `list_image_conventions`.
        compute_misfits: Fits `sample`.
        magnitude: True if the images are magnitudes, False if they are not, and None to detect that.

    Returns:
        `AS_SIMULATED`, unless another convention fits clearly better.
    """
    if magnitude:
        return MAGNITUDES
    if not len(sample):
        return AS_SIMULATED
    if magnitude is not None:
        conventions = _exclude_magnitudes(conventions)
    return _select_convention(conventions, sample, compute_misfits)[0]


def detect_time_series_convention(
    images: Array,
    sample: Array,
    conventions: list[SignalConvention],
    compute_misfits: MisfitFunction,
    magnitude: bool | None,
    insist: bool,
) -> SignalConvention:
    """Detect the convention of images that are time series.

    Args:
        images: All of the voxels (..., samples).
        sample: Strong voxels at unit norm (voxels, samples).
        conventions: The candidates, from `list_image_conventions`.
        compute_misfits: Fits `sample`.
        magnitude: True to match magnitudes, False to rule them out, and None to detect them.
        insist: Skip the check for a phase that no convention explains.

    Returns:
        `AS_SIMULATED`, unless the images are magnitudes or another convention fits clearly better.

    Raises:
        ValueError: If the images' magnitudes fit well, but no convention explains their phase.
    """
    if not len(sample) or (magnitude and np.iscomplexobj(sample)):
        return PHASE_DISCARDED if magnitude else AS_SIMULATED
    if magnitude is not False and _is_nonnegative(images, sample):
        return MAGNITUDES if magnitude or conventions[-1].is_magnitude else AS_SIMULATED
    if magnitude:
        # Negative values belong either to magnitudes with a floor subtracted, or to signed signals.
        convention, _ = _select_convention(
            [MAGNITUDES, *_exclude_magnitudes(conventions)], sample, compute_misfits
        )
        return MAGNITUDES if convention.is_magnitude else PHASE_DISCARDED
    if magnitude is not None:
        conventions = _exclude_magnitudes(conventions)
    convention, misfits = _select_convention(conventions, sample, compute_misfits)
    if magnitude is None and not insist:
        _check_phase_is_explained(convention, misfits, compute_misfits)
    return convention


def _exclude_magnitudes(conventions: list[SignalConvention]) -> list[SignalConvention]:
    return [convention for convention in conventions if not convention.is_magnitude]


def _is_nonnegative(images: Array, sample: Array) -> bool:
    """Return whether `images` are real and not negative, to rounding. `sample` is tested first, for speed."""
    tolerance = _NONNEGATIVE_TOLERANCE * np.abs(sample).max()
    if sample.real.min() < -tolerance or np.abs(sample.imag).max() > tolerance:
        return False
    return bool(np.fmin.reduce(images.real, axis=None) >= -tolerance)


def _select_convention(
    conventions: list[SignalConvention], sample: Array, compute_misfits: MisfitFunction
) -> tuple[SignalConvention, FloatArray]:
    """Return the first convention, or the best if the first is rejected, and each voxel's misfit in it."""
    default = conventions[0]
    component_count = 2 if np.iscomplexobj(sample) else 1
    degrees_of_freedom = max(sample.shape[1] - 2, 1) * component_count
    for uses_all_atoms in (False, True):
        results = np.array([compute_misfits(convention, uses_all_atoms) for convention in conventions])
        misfits, grid_misfits = results.swapaxes(0, 1)
        is_rejected = _find_rejected_conventions(misfits, grid_misfits, degrees_of_freedom, uses_all_atoms)
        remaining_indices = np.flatnonzero(~is_rejected)
        if remaining_indices.size:
            conventions = [conventions[index] for index in remaining_indices]
            misfits = misfits[remaining_indices]
        if len(conventions) == 1:
            break
    best_index = 0 if conventions[0] is default else int(misfits.sum(axis=1).argmin())
    return conventions[best_index], misfits[best_index]


def _find_rejected_conventions(
    misfits: FloatArray, grid_misfits: FloatArray, degrees_of_freedom: int, uses_all_atoms: bool
) -> BoolArray:
    """Return which conventions fit clearly worse than another. Both arrays are (conventions, voxels).

    `evidence[a, b]` is the log-likelihood ratio of convention b over a, summed over the voxels that favour b.
    """
    misfit_a = misfits[:, None]
    misfit_b = misfits[None]
    grid_tolerance = grid_misfits[:, None] * (1 - misfit_a).clip(_MIN_SIGNAL_FRACTION)
    if uses_all_atoms:
        grid_tolerance = np.minimum(grid_tolerance, misfit_b)
    misfit_tolerance = _ROUNDING_MISFIT + np.minimum(misfit_b, _MODEL_MISFIT) + grid_tolerance
    excess_misfit = np.maximum(misfit_a - misfit_b - misfit_tolerance, 0)
    voxel_evidence = degrees_of_freedom * np.log1p(excess_misfit / (misfit_b + _MISFIT_REGULARIZATION))
    evidence = np.minimum(voxel_evidence, _MAX_VOXEL_EVIDENCE).sum(axis=-1)
    min_evidence = _MIN_EVIDENCE + _EVIDENCE_NOISE_FACTOR * misfits.shape[1] ** 0.5
    return (evidence > min_evidence + _OPPOSING_EVIDENCE_WEIGHT * evidence.T).any(axis=1)


def _check_phase_is_explained(
    convention: SignalConvention, misfits: FloatArray, compute_misfits: MisfitFunction
) -> None:
    """Raise `ValueError` if the voxels' magnitudes fit far better than their `misfits` in `convention`."""
    if misfits.mean() <= _MIN_UNEXPLAINED_MISFIT:
        return
    magnitude_misfits, _ = compute_misfits(PHASE_DISCARDED, uses_all_atoms=False)
    is_unexplained = magnitude_misfits < _MAX_MAGNITUDE_MISFIT_RATIO * misfits
    if np.mean(is_unexplained) <= _MIN_UNEXPLAINED_VOXEL_FRACTION:
        return
    # `misfits` may come from the sample of the atoms, so confirm the result with all of them.
    misfits, _ = compute_misfits(convention, uses_all_atoms=True)
    is_unexplained = magnitude_misfits < _MAX_MAGNITUDE_MISFIT_RATIO * misfits
    if np.mean(is_unexplained & (misfits > _MIN_UNEXPLAINED_MISFIT)) > _MIN_UNEXPLAINED_VOXEL_FRACTION:
        raise ValueError(
            Message(
                "The images' magnitudes fit the atoms, with a score of "
                f"{_format_median_score(magnitude_misfits)}, but with their phase they score "
                f"{_format_median_score(misfits)}. The RF phases or the off-resonance are not those that "
                "were simulated. Correct the dictionary, or ignore the phase with ",
                format_keyword("magnitude", True),
                ". To match them as they are, pass ",
                format_keyword("insist", True),
                ".",
            )
        )


def _format_median_score(misfits: FloatArray) -> str:
    return f"{np.sqrt(1 - np.median(misfits)):.3f}"
