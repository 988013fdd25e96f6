"""Run the GPU's EPG kernels at full size without a GPU: plain Numba compiles the same source.

Those kernels are loops over `range(cuda.grid(1), thread_count, cuda.gridsize(1))` whose threads share
nothing. On a grid of one thread, that thread takes each thread index in turn.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numba
import numpy as np

from epgnet._compiler.cuda import dispatch, driver
from epgnet._compiler.jit import bind_globals, compile_kernel
from epgnet._compiler.simd import set_flush_denormals

ONE_THREAD_GRID = {"grid": numba.njit(lambda _: 0), "gridsize": numba.njit(lambda _: 1)}


class HostArray(np.ndarray):
    def copy_to_host(self):
        return np.array(self)


def upload_array(array, dtype=np.float32):
    return np.array(array, dtype, order="C").view(HostArray)


def allocate_array(*shape, dtype=np.float32):
    """Fresh memory holds NaN, so that reading it shows in the result."""
    return np.full(shape, np.nan, dtype).view(HostArray)


def compile_for_host(function):
    copy = bind_globals(function, cuda=ONE_THREAD_GRID)
    copy.__qualname__ = f"emulated_{function.__qualname__}"
    return compile_kernel(copy)


@numba.njit
def set_flushing(is_enabled):
    return set_flush_denormals(is_enabled)


def launch_kernel(kernel, block_count, block_size, *arguments):
    was_flushing = set_flushing(True)  # a GPU is not slowed by denormals either
    kernel(*map(np.asarray, arguments))
    set_flushing(was_flushing)


@contextmanager
def emulate_gpu():
    """Make `device="cuda"` mean this emulation. Only EPG's kernels can run in it."""
    from epgnet._compiler.cuda import runtime
    from epgnet.epg.kernels import cuda as epg_kernels

    kernel_caches = [runtime.get_kernel, epg_kernels.get_kernel]
    with (
        patch.multiple(driver, has_driver=lambda: True, _start_cuda=lambda: None),
        patch.multiple(dispatch, _self_test_failures={}, _is_gpu_faster=lambda *_: False),
        patch.multiple(
            runtime,
            get_free_bytes=lambda: 2.0**31,
            upload_array=upload_array,
            allocate_array=allocate_array,
            compile_device_function=numba.njit(
                error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
            ),
            compile_gpu_kernel=compile_for_host,
            launch_kernel=launch_kernel,
        ),
    ):
        for cache in kernel_caches:
            cache.cache_clear()
        try:
            yield
        finally:
            for cache in kernel_caches:
                cache.cache_clear()
