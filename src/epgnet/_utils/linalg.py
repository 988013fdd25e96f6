"""Linear algebra for low-rank subspaces of many signals. Signals and basis vectors are rows."""

from collections.abc import Iterator

import numpy as np

from epgnet._utils import validation
from epgnet._utils.types import Array, FloatArray, IndexArray

#: Elements per block. Larger blocks need fewer NumPy calls, and larger temporary arrays.
_BLOCK_ELEMENT_COUNT = 2**19
#: Blocks of long rows keep this many, so that their products remain matrix-matrix products.
_MIN_BLOCK_ROW_COUNT = 64
#: A row is linearly dependent if its part outside the span of the earlier rows is below this fraction of its
#: norm, which is about ten times the rounding error of float32.
_DEPENDENCE_TOLERANCE = 1e-6
#: Longer rows are multiplied in their own precision, because a float64 copy of them costs time and memory.
_MAX_PROMOTED_ROW_LENGTH = 64


def split_into_blocks(
    row_count: int, row_length: int, element_count: int = _BLOCK_ELEMENT_COUNT
) -> Iterator[slice]:
    """Split the rows of an array into consecutive blocks.

    Args:
        row_count: The number of rows.
        row_length: The number of elements in a row.
        element_count: The approximate number of elements in a block.

    Returns:
        A slice for each block. All but the last have at least `_MIN_BLOCK_ROW_COUNT` rows.
    """
    step = max(element_count // max(row_length, 1), _MIN_BLOCK_ROW_COUNT)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def group_equal_values(values: Array) -> list[IndexArray]:
    """Return the indices at which the 1-D `values` has each of its unique values, in ascending order."""
    if not values.size:
        return []
    order = np.argsort(values, kind="stable")
    group_starts = np.flatnonzero(np.diff(values[order])) + 1
    return np.split(order, group_starts)


def view_as_real(values: Array) -> Array:
    """View complex `values` (..., n) as interleaved real and imaginary parts (..., 2 n). Real ones stay."""
    return np.ascontiguousarray(values).view(values.real.dtype)


def compute_norms(rows: Array) -> FloatArray:
    """Return the Euclidean norms of `rows` over the last axis, summed in float64."""
    real_rows = view_as_real(rows)
    return np.sqrt(np.einsum("...t,...t->...", real_rows, real_rows, dtype=np.float64))


def compute_safe_reciprocal(values: FloatArray) -> FloatArray:
    """Return `1 / values` where they are finite and positive, and zero elsewhere."""
    return np.divide(1, values, out=np.zeros_like(values), where=np.isfinite(values) & (values > 0))


def scale_rows(rows: Array, factors: FloatArray) -> Array:
    """Multiply each row by a factor.

    Args:
        rows: Real or complex, (n, length).
        factors: (n,). A factor of zero gives zeros, even for a row with NaN.

    Returns:
        The scaled rows, as float32 or complex64.
    """
    dtype = np.complex64 if np.iscomplexobj(rows) else np.float32
    with np.errstate(invalid="ignore"):
        scaled_rows = (rows * factors[:, None].astype(rows.real.dtype)).astype(dtype, copy=False)
    scaled_rows[factors == 0] = 0
    return scaled_rows


def orthonormalize_rows(rows: Array) -> Array:
    """Return orthonormal rows with the span and dtype of `rows`."""
    return np.ascontiguousarray(np.linalg.qr(rows.T).Q.T)


def build_cosines(count: int, length: int) -> FloatArray:
    """Build the first rows of the orthonormal DCT-II matrix.

    Args:
        count: The number of cosines, starting with the constant.
        length: The number of samples in each.

    Returns:
        Rows of unit norm, (count, length).
    """
    cosines = np.cos(np.pi * np.outer(np.arange(count), np.arange(length) + 0.5) / length)
    return cosines / compute_norms(cosines)[:, None]


def factor_basis(basis: Array) -> tuple[Array, Array]:
    """Compute the QR decomposition of `basis.T` in double precision.

    Args:
        basis: A user's `basis` argument, (rank, samples).

    Returns:
        Q (samples, rank) with orthonormal columns, and the upper triangular R (rank, rank).

    Raises:
        ValueError: If `basis` is not finite, or its rows are linearly dependent.
    """
    validation.check_finite("basis", basis)
    rows = basis.astype(np.result_type(basis, np.float64))
    q, r = np.linalg.qr(rows.T)
    is_dependent = np.abs(r.diagonal()) <= _DEPENDENCE_TOLERANCE * compute_norms(rows)
    if is_dependent.any():
        raise ValueError(
            f"basis[{is_dependent.argmax()}] is zero or depends on the rows before it. Remove it."
        )
    return q, r


def sketch_row_space(unit_rows: Array, rank: int) -> Array:
    """Approximate the dominant row space by a seeded random projection and one power iteration.

    Args:
        unit_rows: Rows of unit norm, (n, length).
        rank: The number of random combinations of them.

    Returns:
        At most `rank` orthonormal rows.
    """
    weights = np.random.default_rng(0).random((rank, len(unit_rows)), np.float32) - 0.5
    basis = orthonormalize_rows(weights @ unit_rows)
    if len(unit_rows) <= rank:
        return basis
    weights = orthonormalize_rows(basis.conj() @ unit_rows.T).conj()
    return orthonormalize_rows(weights @ unit_rows)


def compute_principal_axes(rows: Array, factors: FloatArray) -> Array:
    """Compute the right singular vectors of scaled rows, from their Gram matrix.

    Args:
        rows: (n, length). The Gram matrix is (length, length), so the rows should be short.
        factors: The scale of each row, (n,).

    Returns:
        The vectors as rows (length, length), by descending singular value.
    """
    row_count, row_length = rows.shape
    gram = np.zeros((row_length, row_length), np.result_type(rows, np.float64))
    for block in split_into_blocks(row_count, row_length):
        scaled_rows = scale_rows(rows[block], factors[block]).astype(gram.dtype)
        gram += scaled_rows.T @ scaled_rows.conj()
    return np.linalg.eigh(gram).eigenvectors.T[::-1]


def multiply_rows(rows: Array, matrix: Array) -> Array:
    """Compute `rows @ matrix`, without promoting long rows to float64 or real rows to complex.

    Args:
        rows: (n, length).
        matrix: (length, m).

    Returns:
        The product (n, m). Long rows give their own precision, and short ones the higher of the two.
    """
    if rows.shape[1] > _MAX_PROMOTED_ROW_LENGTH:
        matrix = matrix.astype(np.result_type(rows.real, 1j if np.iscomplexobj(matrix) else 0))
    if np.iscomplexobj(matrix) and not np.iscomplexobj(rows):
        product = rows @ view_as_real(matrix)
        return product.view(np.result_type(product, 1j))
    return rows @ matrix
