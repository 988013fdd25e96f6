"""Fixtures for the tests of CUDA kernels."""

import threading
import time
from contextlib import nullcontext

import pytest

from epgnet._compiler import cuda
from epgnet._compiler.cuda import driver


def make_simulator_yield():
    """The simulator polls its threads without a pause, which starves them of the GIL."""
    from numba.cuda.simulator.kernel import BlockThread

    BlockThread.is_alive = lambda thread: time.sleep(0) or threading.Thread.is_alive(thread)


@pytest.fixture(scope="session")
def is_simulated():
    """Skip without CUDA. True in the simulator, and False on a real GPU."""
    if cause := cuda.get_unavailable_reason():
        pytest.skip(f"test_compilation.py runs this in the CUDA simulator, as {cause.split(' (')[0]}")
    if driver.is_simulated():
        make_simulator_yield()
    return driver.is_simulated()


@pytest.fixture(scope="module")
def full_size_gpu():
    """A real GPU if there is one, and otherwise its emulation by plain Numba."""
    pytest.importorskip("numba_cuda", reason="needs the cuda extra")
    from emulated_gpu import emulate_gpu

    with emulate_gpu() if cuda.get_unavailable_reason() else nullcontext():
        yield


@pytest.fixture
def launches(monkeypatch):
    """A list that gains (kernel's name, block count, block size) with each launch."""
    from epgnet._compiler.cuda import runtime

    records = []
    launch_kernel = runtime.launch_kernel

    def record_launch(kernel, block_count, block_size, *arguments):
        records.append((kernel.py_func.__name__, block_count, block_size))
        launch_kernel(kernel, block_count, block_size, *arguments)

    monkeypatch.setattr(runtime, "launch_kernel", record_launch)
    return records


@pytest.fixture
def copied_bytes(monkeypatch):
    """A list that gains the size of each array that `copy_to_host` returns."""
    from epgnet._compiler.cuda import runtime

    sizes = []
    array_class = type(runtime.allocate_array(1))
    copy_to_host = array_class.copy_to_host

    def record_copy(*arguments):
        result = copy_to_host(*arguments)
        sizes.append(result.nbytes)
        return result

    monkeypatch.setattr(array_class, "copy_to_host", record_copy)
    return sizes
