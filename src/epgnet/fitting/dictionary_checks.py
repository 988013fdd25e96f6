"""Checks of the arrays that a `Dictionary` is built from, and of those that it matches."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import linalg, validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, BoolArray
from epgnet.fitting.grid import ParameterArrays
from epgnet.fitting.matching.voxels import Voxels
from epgnet.fitting.measured_maps import check_measured_map
from epgnet.sequence import Sequence
from epgnet.tissues import Tissues

#: The largest error in an element of an orthonormal basis's Gram matrix. It admits a float32 basis.
_ORTHONORMALITY_TOLERANCE = 1e-4


def check_basis(raw_basis: ArrayLike, sample_count: int, dtype_kinds: str) -> Array:
    """Check the shape and values of a basis.

    Args:
        raw_basis: The user's argument.
        sample_count: The length of the dictionary's signals.
        dtype_kinds: The NumPy kinds that its dtype may have.

    Returns:
        The basis as an array (rank, sample_count).

    Raises:
        ValueError: If it has another shape or dtype, or is not finite.
    """
    basis = validation.check_numeric("basis", raw_basis, dtype_kinds)
    if basis.ndim != 2 or basis.shape[1] != sample_count or not 1 <= len(basis) <= sample_count:
        raise ValueError(
            f"basis has shape {basis.shape}, but the dictionary has {sample_count} samples. "
            f"Pass one of shape (rank, {sample_count})."
        )
    validation.check_finite("basis", basis)
    return basis


def check_orthonormal_basis(raw_basis: ArrayLike, sample_count: int) -> Array:
    """Check the basis of a compressed dictionary.

    Args:
        raw_basis: The user's argument.
        sample_count: The length of the dictionary's signals.

    Returns:
        A read-only copy (rank, sample_count).

    Raises:
        ValueError: If `check_basis` fails, or the rows are not orthonormal.
    """
    basis = validation.copy_read_only(check_basis(raw_basis, sample_count, "fc"))
    linalg.factor_basis(basis)  # its error names a row that depends on the others
    if np.abs(basis @ basis.conj().T - np.eye(len(basis))).max() > _ORTHONORMALITY_TOLERANCE:
        raise ValueError("basis has rows that are not orthonormal. Pass singular vectors.")
    return basis


def check_atom_tissues(tissues: Tissues, atom_count: int) -> Tissues:
    """Check that each parameter has one value, or one for each atom.

    Args:
        tissues: The user's values.
        atom_count: The number of atoms.

    Returns:
        Read-only copies, with one value for each atom.

    Raises:
        ValueError: If a parameter has another shape.
    """
    arrays = {}
    for name, values in tissues.items():
        if values.shape not in ((), (atom_count,)):
            raise ValueError(f"{name} has shape {values.shape}. Pass one for each of {atom_count} atoms.")
        arrays[name] = validation.copy_read_only(np.broadcast_to(values, atom_count))
    return Tissues(arrays)


def check_magnitude(magnitude: object) -> bool | None:
    """Return the argument `magnitude` as a bool or None, or raise `ValueError` if it is neither."""
    if magnitude is not None and not isinstance(magnitude, bool | np.bool_):
        raise ValueError(f"magnitude = {magnitude!r:.60} is not valid. Pass True, False or None.")
    return None if magnitude is None else bool(magnitude)


@runtime_checkable
class _PositionedImages(Protocol):
    """Images from a file, as `read_images` returns them. `header` is None unless they have a position."""

    @property
    def header(self) -> object: ...

    def resample_to(self, like: Any) -> Array: ...


def _align_map(values: ArrayLike, images: ArrayLike) -> ArrayLike:
    """Resample a measured map to the voxels of `images`, if both know their position in the scanner."""
    if not isinstance(values, _PositionedImages) or not isinstance(images, _PositionedImages):
        return values
    return values if values.header is None or images.header is None else values.resample_to(images)


def check_images(
    images: ArrayLike,
    basis: ArrayLike | None,
    known: Mapping[str, ArrayLike | None],
    sequence: Sequence,
    is_compressed: bool,
) -> tuple[Array, Array | None, BoolArray | None, ParameterArrays]:
    """Check the images of a fit, with their basis and measured maps.

    Args:
        images: The user's time series or coefficients.
        basis: The user's basis, or None.
        known: The user's measured maps by name. Those that are None are dropped.
        sequence: The dictionary's sequence.
        is_compressed: Whether the dictionary has a basis.

    Returns:
        The images and the basis as arrays, the result of `get_missing_samples`, and the maps, flattened as
        `Voxels(images)` orders them.

    Raises:
        ValueError: If one of them has a wrong type or shape.
    """
    image_array = validation.check_numeric("images", images, "iufc")
    image_basis = None if basis is None else check_basis(basis, sequence.n_samples, "iufc")
    check_image_length(image_array, image_basis, sequence.n_samples, is_compressed)
    voxels = Voxels(image_array)
    measured_maps = {
        name: voxels.flatten_map(check_measured_map(name, _align_map(values, images), voxels.shape))
        for name, values in known.items()
        if values is not None
    }
    return image_array, image_basis, get_missing_samples(images, image_basis), measured_maps


def check_image_length(images: Array, basis: Array | None, sample_count: int, is_compressed: bool) -> None:
    """Check the last axis of some images.

    Args:
        images: Time series or coefficients.
        basis: Their basis, or None for time series.
        sample_count: The length of the dictionary's signals.
        is_compressed: Whether the dictionary has a basis, in which the images may be coefficients.

    Raises:
        ValueError: If that axis has neither the basis's rank nor, without a basis, `sample_count` values.
    """
    expected_length = sample_count if basis is None else len(basis)
    if images.shape[-1:] == (expected_length,):
        return
    cause = f"the dictionary has {sample_count} samples" if basis is None else f"basis has {len(basis)} rows"
    message = Message(f"images has shape {images.shape}, but {cause}. Its last axis must be that long")
    if basis is None and is_compressed:
        message = Message(message, ", or pass ", format_keyword("basis"), " with coefficients")
    raise ValueError(Message(message, "."))


def get_missing_samples(images: ArrayLike, basis: Array | None) -> BoolArray | None:
    """Read the mask of some images.

    Args:
        images: The user's argument, which may be a `numpy.ma` array.
        basis: Their basis, or None for time series.

    Returns:
        The mask in the shape of `images`, or None if no sample is masked.

    Raises:
        ValueError: If only some of a voxel's coefficients are masked.
    """
    mask = np.ma.getmask(np.asanyarray(images))
    if not mask.any():
        return None
    if basis is not None and (mask.any(axis=-1) != mask.all(axis=-1)).any():
        raise ValueError(
            "images has masked or clipped coefficients, which cannot be left out as samples can. "
            "Mask whole voxels, or pass the time series."
        )
    return np.asarray(mask)
