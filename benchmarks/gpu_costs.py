"""A part of gpu.py: the times and rates that `device="auto"` assumes, beside the measured ones."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
import problems
from gpu_timings import IS_REHEARSAL, SETTINGS
from numba.cuda import jit
from timing import Row, round_significant, time_call

import epgnet
from epgnet._compiler import cuda
from epgnet._compiler.cuda import dispatch, runtime
from epgnet._compiler.jit import get_thread_count

#: Runs a job of some size on a device.
type SizedJob = Callable[[int, str], object]

COPIED_FLOAT_COUNT = 2**26
#: The size of each large job, in signals or voxels. It is also run at size one.
SIGNAL_COUNT = 4096
VOXEL_COUNT = 16_384
NOISE_LEVEL = 0.01


def create_row(quantity: str, assumed: float, measured: float) -> Row:
    """Return the row that compares an assumed value with a measured one."""
    return {
        "quantity": quantity,
        "assumed": round_significant(assumed),
        "measured": round_significant(measured),
    }


def time_second_call(call: Callable[[], object]) -> float:
    """Return the seconds of `call`, after one call that compiles its kernels."""
    call()
    return time_call(call)[1]


def get_workload(run_job: Callable[[str], object]) -> cuda.Workload:
    """Return the work that a job reports to the dispatcher. The job runs on the CPU."""
    workloads = []

    def record_workload(device: str, _: object, count_work: Callable[[], cuda.Workload], __: object) -> bool:
        if device == "auto":
            workloads.append(count_work())
        return False

    with patch.object(cuda, "try_run_on_gpu", record_workload):
        run_job("auto")
    return workloads[0]


def compare_job(name: str, run_job: SizedJob, large_size: int) -> Iterator[Row]:
    """Yield the rows of one kernel.

    A rate is a count over the whole time of the job that it dominates, so it is a lower bound.
    """
    for size, is_large in ((1, False), (SETTINGS.select_size(large_size, 2), True)):
        sized_job = partial(run_job, size)
        workload = get_workload(sized_job)
        cpu_s = time_call(partial(sized_job, "cpu"))[1]
        first_gpu_s = time_call(partial(sized_job, "cuda"))[1]
        gpu_s = time_call(partial(sized_job, "cuda"))[1]
        yield create_row(f"{name}, {size:,} on the CPU (s)", workload.cpu_seconds, cpu_s)
        yield create_row(f"{name}, {size:,} on the GPU (s)", workload.gpu_seconds, gpu_s)
        if is_large:
            measured = {
                "CPU_OPERATIONS_PER_SECOND": workload.operation_count / cpu_s / get_thread_count(),
                "GPU_OPERATIONS_PER_SECOND": workload.operation_count / gpu_s,
            }
        else:
            measured = {
                "COMPILE_SECONDS": first_gpu_s - gpu_s,
                "THREAD_OPERATIONS_PER_SECOND": workload.serial_operation_count / gpu_s,
            }
        for constant, value in measured.items():
            yield create_row(f"{name}: {constant}", getattr(dispatch, constant), value)


def compare_transfers() -> Iterator[Row]:
    """Yield the rows of a large copy to the host, and of a launch with almost no work."""
    values = runtime.upload_array(np.ones(SETTINGS.select_size(COPIED_FLOAT_COUNT, 2**10), np.float32))
    copy_rate = values.size * values.dtype.itemsize / time_second_call(values.copy_to_host)
    yield create_row("COPIED_BYTES_PER_SECOND", dispatch.COPIED_BYTES_PER_SECOND, copy_rate)
    sequence = epgnet.Sequence([30, 50], 9, 4, pulse="ideal")
    launch_s = time_second_call(partial(epgnet.EPG(device="cuda", states=2).simulate, sequence, 900, 80))
    yield create_row("LAUNCH_SECONDS", dispatch.LAUNCH_SECONDS, launch_s)


def configure_cuda_simulator() -> None:
    """Use small thread blocks from now on, since the simulator runs each thread in Python."""
    from cuda_fixtures import make_simulator_yield

    make_simulator_yield()
    patch.multiple("epgnet.surrogate.kernels.cuda", THREADS_PER_BLOCK=32, SIGNALS_PER_TILE=1).start()
    patch.multiple("epgnet.fitting.kernels.cuda", THREAD_COUNT=4).start()


def compare_estimates() -> Iterator[Row]:
    """Yield the rows of the network, EPG and matching, and then those of transfers."""
    sequence = problems.build_paper_sequence(SETTINGS)
    if IS_REHEARSAL:
        configure_cuda_simulator()
        sequence = epgnet.Sequence([30, 50], 9, 4, pulse="gaussian")
    grid = problems.build_grid()
    atoms = problems.sample_tissues(grid, SETTINGS.select_size(problems.count_tissues(grid), 9))
    signals = epgnet.Surrogate(device="cpu").unchecked().simulate(sequence, **atoms).signal
    dictionary = epgnet.Dictionary(sequence, signals, **atoms)
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((VOXEL_COUNT, 2 * len(sequence)), np.float32).view(np.complex64)
    images = signals[rng.integers(len(signals), size=VOXEL_COUNT)] + NOISE_LEVEL * noise

    def run_network(size: int, device: str) -> None:
        epgnet.Surrogate(device=device).unchecked().simulate(sequence, **problems.sample_tissues(grid, size))

    def run_epg(size: int, device: str) -> None:
        epgnet.EPG(device=device).simulate(sequence, **problems.sample_tissues(grid, size))

    def run_matching(size: int, device: str) -> None:
        dictionary.match(images[:size], device=device)

    cuda.check_device("cuda")
    # Earlier parts have filled the disk cache, which would hide the time to compile.
    with patch.object(runtime, "compile_gpu_kernel", jit):
        yield from compare_job("Network", run_network, SIGNAL_COUNT)
        yield from compare_job("EPG", run_epg, SIGNAL_COUNT)
        yield from compare_job("Matching", run_matching, VOXEL_COUNT)
    yield from compare_transfers()
