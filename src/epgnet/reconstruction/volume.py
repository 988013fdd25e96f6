"""`reconstruct`: one slice, or a volume slice by slice."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils import linalg, validation
from epgnet._utils.messages import Message
from epgnet._utils.types import Array
from epgnet.fitting.dictionary import Dictionary
from epgnet.reconstruction.field_map import FieldMap, MapWithGeometry, check_readout_times
from epgnet.reconstruction.kspace import KSpace, check_slice_coils
from epgnet.reconstruction.settings import ReconstructionSettings
from epgnet.reconstruction.subspace import Reconstruction, reconstruct_slice

_KSPACE_EXAMPLE = "KSpace(data, trajectory, shape), a list of them, or read_raw(path, sequence)"
#: A slice with less than this fraction of the strongest slice's power may be empty, so it is not checked.
_MIN_CHECKED_POWER_FRACTION = 0.25


def reconstruct(
    kspace: KSpace | Sequence[KSpace],
    basis: Dictionary | ArrayLike,
    coils: ArrayLike | None = None,
    *,
    b0_hz: ArrayLike | None = None,
    smoothing: float = 1.0,
    iterations: int | None = None,
    channels: int | None = None,
    insist: bool = False,
    progress: bool = True,
) -> Reconstruction:
    """Find the coefficient images whose time series, `coefficients @ basis`, explains the data best.

    The cost is the squared misfit in k-space plus an edge-preserving penalty whose weight follows the noise,
    which is estimated from the data. Scaling the data only scales the result.

    Args:
        kspace: The data of one slice. Or a list of slices, or the result of `read_raw`, for a volume.
        basis: A dictionary of the scanned sequence, whose leading principal components are used (4 to 32, as
            many as represent the atoms to 2%). Or independent rows (rank, samples), real or complex.
        coils: Sensitivities (coils, rows, columns), with slices last for a volume. By default they are
            estimated from the centre of k-space.
        b0_hz: Off-resonance (rows, columns) in Hz, with slices last for a volume. The blur and the shifts
            that it causes during the readout are removed, which needs `kspace.time_ms`. Where it is NaN, the
            coefficients are zero, and so the maps are NaN. A map from `read_images` is resampled to the
            voxels of raw data from `read_raw`.
        smoothing: The factor on the penalty. More gives smoother maps, and 0 gives least squares.
        iterations: The number of preconditioned conjugate-gradient iterations. By default, as many as the
            images need to converge, up to 300; or 20 without smoothing.
        channels: Compress the coils to this many channels. By default 12, or as many more as hold 99.5% of
            the signal's power.
        insist: Return the images even if they clearly fail to explain the data.
        progress: Show a progress bar for work that takes over two seconds.

    Returns:
        Coefficient images (rows, columns, rank), or (rows, columns, slices, rank) for a volume, with their
        basis and the measures of their misfit.

    Raises:
        ValueError: If an argument is invalid, the shapes do not agree, or `b0_hz` is set without times.
            Unless `insist` is set, also if the data do not fit the model, or their recorded timing differs
            from the dictionary's sequence.
    """
    slices = validate_slices(kspace)
    first_slice = slices[0]
    sample_count = len(first_slice.trajectory)
    settings = ReconstructionSettings.from_arguments(basis, sample_count, smoothing, iterations, channels)
    if isinstance(basis, Dictionary) and not insist and first_slice.timing is not None:
        first_slice.timing.check_sequence(basis.sequence)
    field_map = None
    if b0_hz is not None:
        check_readout_times(first_slice.time_ms)
        if isinstance(b0_hz, MapWithGeometry) and hasattr(kspace, "header"):
            b0_hz = b0_hz.resample_to(kspace)
        shape = kspace.shape if isinstance(kspace, KSpace) else (*first_slice.shape, len(slices))
        field_map = FieldMap.from_arguments(b0_hz, shape, basis)
    if not isinstance(kspace, KSpace):
        return _reconstruct_volume(slices, settings, coils, field_map, insist, progress)
    sensitivities = None if coils is None else check_slice_coils(coils, kspace)
    result, _ = reconstruct_slice(kspace, settings, sensitivities, insist, progress, field_map=field_map)
    return result


def validate_slices(kspace: KSpace | Sequence[KSpace]) -> Sequence[KSpace]:
    """Convert the argument `kspace` to a sequence of slices.

    Args:
        kspace: One slice, or several of one size.

    Returns:
        At least one slice.

    Raises:
        ValueError: If an item is not a `KSpace`, or the slices differ in size.
    """
    is_volume = isinstance(kspace, Sequence) and not isinstance(kspace, str) and bool(kspace)
    slices = cast("Sequence[KSpace]", kspace if is_volume else [kspace])
    shapes = set()
    for slice_kspace in slices:
        validation.check_type("kspace", slice_kspace, KSpace, _KSPACE_EXAMPLE)
        shapes.add((slice_kspace.shape, slice_kspace.data.shape))
    if len(shapes) > 1:
        raise ValueError(
            "kspace holds slices that differ in shape, coils, samples or points. Pass slices of one size."
        )
    return slices


def _validate_volume_coils(coils: ArrayLike | None, slices: Sequence[KSpace]) -> Sequence[Array | None]:
    """Return each slice's sensitivities from `coils` (coils, rows, columns, slices), or None for each."""
    slice_count = len(slices)
    if coils is None:
        return [None] * slice_count
    sensitivities = validation.check_numeric("coils", coils, "iufc")
    if sensitivities.shape[3:] != (slice_count,):
        raise ValueError(
            f"coils has shape {sensitivities.shape}. Pass (coils, rows, columns, {slice_count}): slices last."
        )
    first_slice = slices[0]
    return [check_slice_coils(sensitivities[..., index], first_slice) for index in range(slice_count)]


def _reconstruct_volume(
    slices: Sequence[KSpace],
    settings: ReconstructionSettings,
    coils: ArrayLike | None,
    field_map: FieldMap | None,
    insist: bool,
    progress: bool,
) -> Reconstruction:
    """Reconstruct the slices by descending power: the strongest best shows the convention and any misfit."""
    first_slice = slices[0]
    slice_count = len(slices)
    coils_by_slice = _validate_volume_coils(coils, slices)
    powers = np.array([np.sum(linalg.compute_norms(kspace.data) ** 2) for kspace in slices])
    if field_map is not None:
        powers[np.isnan(field_map.b0_hz).all(axis=(0, 1))] = 0  # such a slice is discarded
    is_checked = powers >= _MIN_CHECKED_POWER_FRACTION * powers.max()

    coefficients = np.empty((*first_slice.shape, slice_count, len(settings.basis)), first_slice.data.dtype)
    noise_levels = np.empty(slice_count)
    unexplained_fractions = np.empty(slice_count)
    convention = None
    with create_progress_bar("Reconstructing", slice_count, "slice", progress) as progress_bar:
        for index in np.argsort(-powers).tolist():
            try:
                result, convention = reconstruct_slice(
                    slices[index],
                    settings,
                    coils_by_slice[index],
                    insist=insist or not is_checked[index],
                    progress=False,
                    convention=convention,
                    field_map=None if field_map is None else field_map.select_slice(index),
                )
            except ValueError as error:
                if slice_count == 1:
                    raise
                raise ValueError(Message(f"In slice {index}, ", error)) from error
            coefficients[:, :, index] = result.coefficients
            noise_levels[index] = result.noise
            unexplained_fractions[index] = result.unexplained
            progress_bar.update()
    return Reconstruction(
        coefficients,
        settings.basis,
        coils=None,
        noise=float(np.median(noise_levels)),
        unexplained=float(unexplained_fractions[is_checked].max()),
        stored=result.stored,
    )
