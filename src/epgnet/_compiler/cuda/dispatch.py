"""The one dispatcher, which decides whether a job runs on the GPU.

A caller counts its job's work. The rates that turn those counts into seconds are all here. They are rough
assumptions, which `make gpu` prints beside what it measures. A kernel gets a job only after it has
reproduced the CPU's answer to a small problem, in this process.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from epgnet._compiler.cuda import driver
from epgnet._compiler.jit import get_thread_count

#: About what it takes to start CUDA and to compile one kernel.
COMPILE_SECONDS = 5.0
#: The float32 multiply-adds that one CPU core completes in a second, in our kernels.
CPU_OPERATIONS_PER_SECOND = 3e10
#: The same for a whole GPU. It is a twelfth of a T4's peak, as our kernels wait for memory.
GPU_OPERATIONS_PER_SECOND = 3e11
#: The same for one GPU thread, which is all that works on a chain of operations that depend on each other.
THREAD_OPERATIONS_PER_SECOND = 2e8
#: The speed of a copy between the GPU and a NumPy array, which the driver stages through a buffer.
COPIED_BYTES_PER_SECOND = 3e9
#: What Python and the driver take to prepare, launch and collect one batch.
LAUNCH_SECONDS = 5e-3

#: For each kernel that has been tested: the cause of its failure, or None.
_self_test_failures: dict[str, str | None] = {}
#: For the other kernels: the seconds that they would have saved so far.
_forgone_seconds: defaultdict[str, float] = defaultdict(float)


class Workload(NamedTuple):
    """The size of a job.

    Attributes:
        operation_count: Its float32 multiply-adds.
        serial_operation_count: Those that one thread must do one after another.
        copied_bytes: What travels to and from the GPU.
        launch_count: The batches that wait for each other.
    """

    operation_count: float
    serial_operation_count: float
    copied_bytes: float
    launch_count: float = 1

    @property
    def cpu_seconds(self) -> float:
        """The estimated time on all cores."""
        return self.operation_count / CPU_OPERATIONS_PER_SECOND / get_thread_count()

    @property
    def gpu_seconds(self) -> float:
        """The estimated time on a GPU, once its kernels are compiled."""
        return (
            self.operation_count / GPU_OPERATIONS_PER_SECOND
            + self.serial_operation_count / THREAD_OPERATIONS_PER_SECOND
            + self.copied_bytes / COPIED_BYTES_PER_SECOND
            + self.launch_count * LAUNCH_SECONDS
        )


def _is_gpu_faster(kernel_names: list[str], count_work: Callable[[], Workload]) -> bool:
    """Return whether a job gains from the GPU, and together with earlier ones repays the compilation."""
    if driver.is_simulated() or not driver.has_driver():
        return False
    if any(_self_test_failures.get(name) for name in kernel_names):
        return False
    workload = count_work()
    saved_seconds = workload.cpu_seconds - workload.gpu_seconds
    if saved_seconds <= 0:
        return False
    untested_names = [name for name in kernel_names if name not in _self_test_failures]
    for name in untested_names:
        _forgone_seconds[name] += saved_seconds / len(untested_names)
    return all(_forgone_seconds[name] > COMPILE_SECONDS for name in untested_names)


def _run_self_test(kernel_name: str, self_test: Callable[[], bool]) -> str | None:
    """Return None if `self_test` passes, or else the cause of its failure and the remedy."""
    try:
        if self_test():
            return None
    except Exception as error:
        summary = driver.summarize_error(error)
        return f"the {kernel_name} kernel does not run ({summary}). {driver.INSTALL_ADVICE}"
    return f"the {kernel_name} kernel does not reproduce the CPU's result. Please report this"


def _run_tested_kernels(
    self_tests: Mapping[str, Callable[[], bool]], run_job: Callable[[], object]
) -> str | None:
    """Test each new kernel, and run the job. Return None, or the cause of a failure and the remedy."""
    for name, self_test in self_tests.items():
        if name not in _self_test_failures:
            _self_test_failures[name] = _run_self_test(name, self_test)
        if _self_test_failures[name]:
            return _self_test_failures[name]
    try:
        run_job()
    except ValueError:
        raise
    except Exception as error:
        cause = f"the {' or '.join(self_tests)} kernel stopped ({driver.summarize_error(error)})"
        if isinstance(error, MemoryError) or "OUT_OF_MEMORY" in str(error).upper().replace(" ", "_"):
            return f"{cause}. Free some of the GPU's memory"
        cause = f"{cause}. Please report this"
        # The kernels may fail again, or worse, give wrong numbers.
        _self_test_failures.update(dict.fromkeys(self_tests, cause))
        return cause
    return None


def try_run_on_gpu(
    device: str,
    self_tests: Mapping[str, Callable[[], bool]],
    count_work: Callable[[], Workload],
    run_job: Callable[[], object],
) -> bool:
    """Run a job on the GPU, if `device` calls for that.

    Args:
        device: The user's choice: `"auto"`, `"cpu"` or `"cuda"`.
        self_tests: For the name of each kernel that the job needs, a function that runs it on a small problem
            and returns whether it agrees with the CPU.
        count_work: Returns the job's size. It is called only if there is a choice to make.
        run_job: Runs the job on the GPU. A `ValueError` from it is about the job, and passes through.

    Returns:
        Whether the job is done. If it is not, the caller runs all of it on the CPU.

    Raises:
        ValueError: If `device` is `"cuda"`, and the GPU or a kernel does not work.
    """
    if device == "cpu":
        return False
    if device == "auto" and (
        not _is_gpu_faster(list(self_tests), count_work) or driver.get_unavailable_reason()
    ):
        return False
    driver.check_device(device)
    with driver.gpu_lock:
        cause = _run_tested_kernels(self_tests, run_job)
    if cause is None:
        return True
    if device == "cuda":
        raise driver.create_device_error(cause)
    warnings.warn(f"Using the CPU, because {cause}, or use device='cpu'.", RuntimeWarning, stacklevel=2)
    return False
