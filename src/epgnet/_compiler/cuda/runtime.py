"""Compile and launch kernels, and hold arrays on the GPU. Importing this imports numba-cuda.

Of numba-cuda, the package uses only the Python interface that its successor, numba-cuda-mlir, also has.
Kernels therefore take their scalar types from NumPy: numba-cuda-mlir rejects those of Numba.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import ArrayLike, DTypeLike

from epgnet._compiler.jit import Compilable, bind_globals, compile_with_disk_cache
from epgnet._compiler.types import DeviceArray
from epgnet._utils.types import Array

#: The most that one batch holds on the GPU. It also keeps a launch short enough to interrupt.
BATCH_BYTES = 2**29
#: The threads that a GPU runs in lockstep.
WARP_SIZE = 32
#: The block size for threads that share nothing. Small blocks spread a small job over more multiprocessors.
BLOCK_SIZE = 64

# numba-cuda 0.30 compiles nothing without this name, which NumPy 2.5 dropped.
vars(np).setdefault("row_stack", lambda arrays, **options: np.vstack(arrays, **options))


def get_device_name() -> str:
    """Return the current GPU's model."""
    model = getattr(cuda.current_context().device, "name", "CUDA simulator")
    return model.decode() if isinstance(model, bytes) else str(model)


def get_free_bytes() -> float:
    """Return the bytes that are free on the GPU. TensorFlow, for one, leaves few."""
    return float(cuda.current_context().get_memory_info().free)


def get_batch_bytes() -> int:
    """Return the bytes that a batch may take."""
    return int(min(BATCH_BYTES, get_free_bytes() / 3))


def upload_array(array: ArrayLike, dtype: DTypeLike = np.float32) -> DeviceArray:
    """Copy `array` to the GPU, as a C-ordered array of `dtype`."""
    values = np.asarray(array, dtype)
    # Reshaping also resets the stride of an axis of length one. Were that zero, Numba would compile again.
    return cuda.to_device(values.ravel().reshape(values.shape))


def allocate_array(*shape: int, dtype: DTypeLike = np.float32) -> DeviceArray:
    """Return an uninitialised array of `shape` and `dtype` on the GPU."""
    return cuda.device_array(tuple(int(size) for size in shape), dtype)


def compile_device_function(function: Compilable) -> Compilable:
    """Return `function` as one that kernels can call."""
    return cuda.jit(device=True)(function)


def compile_gpu_kernel(function: Compilable) -> Compilable:
    """Return `function`, which has no closure, as a kernel that is compiled once and cached on disk."""
    return compile_with_disk_cache(function, lambda cache: partial(cuda.jit, cache=cache))


def launch_kernel(kernel: Any, block_count: int, block_size: int, *arguments: object) -> None:
    """Run `kernel(*arguments)` in `block_count` blocks of `block_size` threads, and wait for it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # advice that a small job leaves the GPU idle
        kernel[int(block_count), int(block_size)](*arguments)
    cuda.synchronize()


def launch_threads(kernel: Compilable, thread_count: int, *arguments: object) -> None:
    """Run `kernel(*arguments)` on at least `thread_count` threads that share nothing, and wait for it."""
    launch_kernel(kernel, -(-thread_count // BLOCK_SIZE), BLOCK_SIZE, *arguments)


@cache
def get_kernel(function: Callable[..., None]) -> Compilable:
    """Return the kernel of a `function` that has no variants."""
    return compile_gpu_kernel(bind_globals(function))


def multiply_rows(out: DeviceArray, rows: DeviceArray, matrix: DeviceArray) -> None:
    """The kernel for `out = rows @ matrix`, with a thread for each element of `out`."""
    row_count, column_count = out.shape
    for index in range(cuda.grid(1), row_count * column_count, cuda.gridsize(1)):
        row = index // column_count
        column = index % column_count
        total = np.float32(0)
        for inner in range(len(matrix)):
            total += rows[row, inner] * matrix[inner, column]
        out[row, column] = total


def upload_projection(projection: Array, is_real: bool) -> DeviceArray:
    """Copy a matrix to the GPU in the real form that `project_rows` takes.

    Args:
        projection: Real or complex, (samples, width).
        is_real: Whether the signals are real. Complex numbers lie as pairs of floats.

    Returns:
        The matrix whose product with a signal's floats gives the floats of `signal @ projection`.
    """
    if is_real:
        rows = projection
    else:
        rows = np.stack([projection, 1j * projection], axis=1).reshape(-1, projection.shape[1])
    rows = np.ascontiguousarray(rows)
    return upload_array(rows.view(rows.real.dtype))


def project_rows(rows: DeviceArray, matrix: DeviceArray) -> DeviceArray:
    """Return `rows @ matrix`, on the GPU. Both have two axes."""
    out = allocate_array(len(rows), matrix.shape[1])
    launch_threads(get_kernel(multiply_rows), out.size, out, rows, matrix)
    return out


def check_launch() -> None:
    """Raise an exception unless a kernel compiles, runs and returns its result."""
    product = project_rows(upload_array([[1, 2]]), upload_array([[3], [4]])).copy_to_host().tolist()
    if product != [[11]]:
        raise ArithmeticError(f"[[1, 2]] @ [[3], [4]] gave {product}")
