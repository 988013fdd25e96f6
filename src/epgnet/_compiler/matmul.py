"""A matrix product for use inside kernels, on pointers to float32."""

from numba.extending import register_jitable

from epgnet._compiler.simd import create_zero_vector, load_vector, offset_pointer, store_vector
from epgnet._compiler.types import Pointer

#: The tile of the result that stays in registers: eight of AVX2's sixteen, which leaves room for operands.
ROWS = 4
LANES = 16


@register_jitable(error_model="numpy")
def multiply_matrices(
    out: Pointer,
    addend: tuple[Pointer, int],
    left: tuple[Pointer, int, int],
    right: Pointer,
    row_count: int,
    inner_count: int,
    column_count: int,
) -> None:
    """Compute `out = addend + left @ right`.

    Args:
        out: The result, (row_count, column_count), contiguous.
        addend: A pointer and its row stride.
        left: A pointer, its row stride and its column stride.
        right: (inner_count, column_count), contiguous.
        row_count: A multiple of `ROWS`.
        inner_count: An even number, as the loop is unrolled twice.
        column_count: A multiple of `LANES`.
    """
    zero = create_zero_vector(LANES)
    addend_start, addend_stride = addend
    left_start, row_stride, column_stride = left
    for j in range(0, column_count, LANES):
        for i in range(0, row_count, ROWS):
            sum0 = load_vector(zero, offset_pointer(addend_start, i * addend_stride + j), 0)
            sum1 = load_vector(zero, offset_pointer(addend_start, (i + 1) * addend_stride + j), 0)
            sum2 = load_vector(zero, offset_pointer(addend_start, (i + 2) * addend_stride + j), 0)
            sum3 = load_vector(zero, offset_pointer(addend_start, (i + 3) * addend_stride + j), 0)
            left_column = offset_pointer(left_start, i * row_stride)
            right_row = offset_pointer(right, j)
            for _ in range(inner_count // 2):
                factors = load_vector(zero, right_row, 0)
                sum0 = sum0 + factors * left_column[0]
                sum1 = sum1 + factors * left_column[row_stride]
                sum2 = sum2 + factors * left_column[2 * row_stride]
                sum3 = sum3 + factors * left_column[3 * row_stride]
                left_column = offset_pointer(left_column, column_stride)
                factors = load_vector(zero, offset_pointer(right_row, column_count), 0)
                sum0 = sum0 + factors * left_column[0]
                sum1 = sum1 + factors * left_column[row_stride]
                sum2 = sum2 + factors * left_column[2 * row_stride]
                sum3 = sum3 + factors * left_column[3 * row_stride]
                left_column = offset_pointer(left_column, column_stride)
                right_row = offset_pointer(right_row, 2 * column_count)
            store_vector(offset_pointer(out, i * column_count + j), 0, sum0)
            store_vector(offset_pointer(out, (i + 1) * column_count + j), 0, sum1)
            store_vector(offset_pointer(out, (i + 2) * column_count + j), 0, sum2)
            store_vector(offset_pointer(out, (i + 3) * column_count + j), 0, sum3)
