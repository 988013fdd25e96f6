"""The temporal basis: the few time courses whose linear combinations approximate every voxel's signal."""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import linalg, validation
from epgnet._utils.memory import GIB
from epgnet._utils.types import Array
from epgnet.fitting.dictionary import Dictionary
from epgnet.reconstruction.kspace import ImageShape

#: The Toeplitz kernel grows with the square of the rank. These two limits bound its time and memory.
MAX_RANK = 32
MAX_KERNEL_BYTES = 4 * GIB
#: The RMS relative error of the atoms in the default basis. A smaller error adds unknowns to every voxel.
_MAX_TRUNCATION_ERROR = 0.02
#: The lowest default rank: one more than the three unknowns PD, T1 and T2.
_MIN_RANK = 4


def validate_basis(basis: Dictionary | ArrayLike, sample_count: int) -> Array:
    """Convert the argument `basis` of `reconstruct` to an array.

    Args:
        basis: Rows (rank, samples), or a dictionary, whose principal components are used.
        sample_count: The number of samples in the data.

    Returns:
        The rows (rank, samples).

    Raises:
        ValueError: If the shape is wrong, or the rank would exceed `MAX_RANK`.
    """
    if isinstance(basis, Dictionary):
        vectors = _compute_principal_components(basis)
    else:
        vectors = validation.check_numeric("basis", basis, "iufc")
    max_rank = min(sample_count, MAX_RANK)
    if vectors.ndim != 2 or vectors.shape[1] != sample_count or not 1 <= len(vectors) <= max_rank:
        raise ValueError(
            f"basis has shape {vectors.shape}, but kspace has {sample_count} samples. Pass a dictionary of "
            f"the sequence that was scanned, or an array (rank, {sample_count}) with rank <= {max_rank}."
        )
    return vectors


def _compute_principal_components(dictionary: Dictionary) -> Array:
    """Return the fewest principal components that represent the atoms within `_MAX_TRUNCATION_ERROR`."""
    inverse_norms = linalg.compute_safe_reciprocal(linalg.compute_norms(dictionary.atoms))
    nonzero_atom_count = max(int(np.count_nonzero(inverse_norms)), 1)
    for trial_rank in (MAX_RANK // 2, MAX_RANK):
        compressed = dictionary.compress(min(trial_rank, *dictionary.atoms.shape))
        component_energies = linalg.compute_norms(linalg.scale_rows(compressed.atoms, inverse_norms).T) ** 2
        errors_by_rank = np.sqrt(np.maximum(1 - np.cumsum(component_energies) / nonzero_atom_count, 0))
        if errors_by_rank[-1] <= _MAX_TRUNCATION_ERROR:
            rank = max(_MIN_RANK, 1 + np.count_nonzero(errors_by_rank > _MAX_TRUNCATION_ERROR))
            return np.asarray(compressed.basis)[:rank]
    raise ValueError(
        f"basis is a dictionary whose atoms vary too much: {MAX_RANK} time courses, the limit, leave out "
        f"{errors_by_rank[-1]:.0%} of them. Narrow its grid, above all in b0_hz, or compress it to a rank "
        "that you accept."
    )


def check_kernel_size(basis: Array, shape: ImageShape, segment_count: int = 1) -> None:
    """Check the size of the Toeplitz kernel of A^H A, before it is computed.

    Args:
        basis: The temporal basis (rank, samples).
        shape: The images' (rows, columns).
        segment_count: The number of time segments, each of which has a kernel.

    Raises:
        ValueError: If the kernel would exceed `MAX_KERNEL_BYTES`.
    """
    frequency_count = (2 * shape[0]) * (2 * shape[1])
    item_bytes = 8 if np.iscomplexobj(basis) else 4
    byte_count = segment_count * frequency_count * len(basis) ** 2 * item_bytes
    if byte_count > MAX_KERNEL_BYTES:
        segment_text = f" and the {segment_count} time segments of b0_hz" if segment_count > 1 else ""
        raise ValueError(
            f"basis has rank {len(basis)}, which needs a kernel of {byte_count / GIB:.1f} GiB for shape "
            f"{shape}{segment_text}. The limit is {MAX_KERNEL_BYTES // GIB} GiB: use a lower rank."
        )
