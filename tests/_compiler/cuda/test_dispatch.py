"""Which device runs a job, with stand-ins for the driver and the kernels."""

import os
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from epgnet import EPG, Pulse, Sequence, Surrogate
from epgnet._compiler import cuda
from epgnet._compiler.cuda import dispatch, driver
from epgnet._compiler.jit import get_thread_count


@pytest.fixture
def calls(monkeypatch):
    """A GPU that starts, and that has tested no kernel. The list records each self-test and job."""
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(driver, "has_driver", lambda: True)
    monkeypatch.setattr(driver, "_start_cuda", lambda: None)
    monkeypatch.setattr(dispatch, "_self_test_failures", {})
    monkeypatch.setattr(dispatch, "_forgone_seconds", defaultdict(float))
    return []


def create_workload(saved_seconds):
    """Return a workload on which the GPU saves `saved_seconds`."""
    if saved_seconds < 0:
        return cuda.Workload(0, 0, -saved_seconds * dispatch.COPIED_BYTES_PER_SECOND, 0)
    cpu_rate = dispatch.CPU_OPERATIONS_PER_SECOND * get_thread_count()
    return cuda.Workload(saved_seconds / (1 / cpu_rate - 1 / dispatch.GPU_OPERATIONS_PER_SECOND), 0, 0, 0)


def dispatch_job(calls, device, saved_seconds, self_test=lambda: True, run_job=lambda: None, names=("test",)):
    return cuda.try_run_on_gpu(
        device,
        dict.fromkeys(names, lambda: calls.append("self-test") or self_test()),
        lambda: create_workload(saved_seconds),
        lambda: calls.append("job") or run_job(),
    )


def raise_out_of_memory():
    raise RuntimeError("out of memory")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 2)


def test_auto_waits_until_savings_repay_compilation_and_then_takes_any_job_that_gains(calls):
    step = 0.4 * dispatch.COMPILE_SECONDS
    actual = [dispatch_job(calls, "auto", seconds) for seconds in (step, -100, step, step, 0.01, -0.01)]
    assert actual == [False, False, False, True, True, False]
    assert calls == ["self-test", "job", "job"]


def test_auto_counts_compilation_of_each_kernel_and_tests_each(calls):
    seconds = 1.2 * dispatch.COMPILE_SECONDS
    assert [dispatch_job(calls, "auto", seconds, names="ab") for _ in range(2)] == [False, True]
    assert calls == ["self-test", "self-test", "job"]


def test_named_device_is_used_whatever_the_job(calls):
    assert not dispatch_job(calls, "cpu", 1000)
    assert dispatch_job(calls, "cuda", -1)


@pytest.mark.parametrize(
    ("self_test", "cause"), [(lambda: False, "does not reproduce"), (raise_out_of_memory, "does not run")]
)
def test_kernel_that_fails_self_test_never_gets_a_job(calls, self_test, cause):
    with pytest.warns(RuntimeWarning, match=f"Using the CPU.*{cause}") as warnings:
        assert not dispatch_job(calls, "auto", 1000, self_test)
        assert not dispatch_job(calls, "auto", 1000, self_test)
    with pytest.raises(ValueError, match=f"device = 'cuda'.*{cause}.*device='cpu'"):
        dispatch_job(calls, "cuda", 1000)
    assert (calls, len(warnings)) == (["self-test"], 1)


def test_job_out_of_gpu_memory_falls_back_to_cpu(calls):
    with pytest.warns(RuntimeWarning, match="out of memory"):
        assert not dispatch_job(calls, "auto", 1000, run_job=raise_out_of_memory)
    with pytest.raises(ValueError, match="out of memory"):
        dispatch_job(calls, "cuda", 1000, run_job=raise_out_of_memory)
    assert dispatch_job(calls, "auto", 1000)


def test_kernel_that_fails_otherwise_is_not_used_again(calls):
    with pytest.raises(ValueError, match=r"ZeroDivisionError.*report this") as error:
        dispatch_job(calls, "cuda", 1000, run_job=lambda: 1 / 0)
    assert "memory" not in str(error.value)
    assert not dispatch_job(calls, "auto", 1000)


def test_forked_process_does_not_use_parent_gpu(calls, monkeypatch):
    monkeypatch.setattr(driver, "_owner_pid", os.getpid() + 1)
    assert not dispatch_job(calls, "auto", 1000)
    with pytest.raises(ValueError, match=r"forked.*spawn"):
        EPG(device="cuda")
    assert not calls


def test_auto_never_chooses_cuda_simulator(calls, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    assert not dispatch_job(calls, "auto", 1000)


@pytest.mark.parametrize("simulator_class", [EPG, Surrogate])
def test_cuda_without_driver_error_names_cause_and_remedy(calls, monkeypatch, simulator_class):
    monkeypatch.setattr(driver, "has_driver", lambda: False)
    with pytest.raises(ValueError, match=r"device = 'cuda'.*no NVIDIA driver.*Colab.*device='cpu'"):
        simulator_class(device="cuda")
    with pytest.raises(ValueError, match="device = 'gpu'"):
        simulator_class(device="gpu")
    assert list(cuda.devices()) == ["cpu"]


@pytest.mark.parametrize("simulator_class", [EPG, Surrogate])
def test_workload_favours_gpu_for_dictionary_and_cpu_for_few_signals(calls, monkeypatch, simulator_class):
    def raise_workload(device, self_tests, count_work, run_job):
        raise StopIteration(count_work())

    def estimate_saved_seconds(tissue_count):
        with pytest.raises(StopIteration) as stop:
            simulator_class().simulate(sequence, 900, np.geomspace(30, 300, tissue_count))
        return stop.value.value.cpu_seconds - stop.value.value.gpu_seconds

    monkeypatch.setattr(cuda, "try_run_on_gpu", raise_workload)
    sequence = Sequence(np.linspace(10, 60, 1000), 12, 3, pulse=Pulse.sinc())
    assert estimate_saved_seconds(4) < 0 < estimate_saved_seconds(8000)


SIMULATE_WITHOUT_CUDA = """
import sys
from epgnet import EPG, Sequence, Surrogate
from epgnet._compiler.cuda import dispatch, driver

if sys.argv[1] == "broken":
    sys.modules["numba.cuda"] = None
driver.has_driver = lambda: sys.argv[1] == "broken"
dispatch._is_gpu_faster = lambda *_: True
for simulator_class in (EPG, Surrogate):
    assert simulator_class().simulate(Sequence([30] * 200, 10, 4, pulse="gaussian"), 900, 80).signal[0] > 0.4
    try:
        simulator_class(device="cuda")
    except ValueError as error:
        print(error)
assert not sys.modules.get("numba.cuda") and "tensorflow" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "cause"), [("absent", "no NVIDIA driver"), ("broken", "numba-cuda does not load")]
)
def test_auto_uses_cpu_silently_without_driver_or_numba_cuda(state, cause):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_ENABLE_CUDASIM"}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", SIMULATE_WITHOUT_CUDA, state]
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    assert result.stdout.count(cause) == 2
