"""Find out whether a GPU works, and if it does not, why."""

import ctypes
import os
import sys
import threading
from functools import cache

from epgnet._compiler.jit import get_thread_count
from epgnet._utils import validation
from epgnet._utils.optional import format_install_advice

INSTALL_ADVICE = format_install_advice(
    "pip install 'numba-cuda[cu13]', or [cu12] if nvidia-smi shows CUDA 12"
)
_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

#: Held while CUDA starts and while a job runs, so that two jobs do not both count on the free memory.
gpu_lock = threading.RLock()
#: The process that started CUDA.
_owner_pid: int | None = None


def is_simulated() -> bool:
    """Return whether Numba's CUDA simulator stands in for a GPU."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


@cache
def has_driver() -> bool:
    """Return whether NVIDIA's driver loads. That does not start CUDA."""
    try:
        ctypes.CDLL(os.environ.get("NUMBA_CUDA_DRIVER", _DRIVER_LIBRARY))
    except OSError:
        return False
    return True


def summarize_error(error: Exception) -> str:
    """Return the type of `error` and the start of its message, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


@cache
def _start_cuda() -> str | None:
    """Launch a first kernel. Return None, or the cause of a failure and its remedy."""
    global _owner_pid
    _owner_pid = os.getpid()
    try:
        from epgnet._compiler.cuda import runtime
    except Exception as error:  # a broken installation can raise anything
        return f"numba-cuda does not load ({summarize_error(error)}). {INSTALL_ADVICE}"
    try:
        runtime.get_device_name()
    except Exception as error:
        return f"CUDA finds no GPU ({summarize_error(error)}). Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        runtime.check_launch()
    except Exception as error:
        return f"numba-cuda cannot run a kernel ({summarize_error(error)}). {INSTALL_ADVICE}"
    return None


def get_unavailable_reason() -> str | None:
    """Return why no kernel can run, with the remedy; or None after a successful launch."""
    if not (has_driver() or is_simulated()):
        return (
            f"there is no NVIDIA driver ({_DRIVER_LIBRARY} does not load). Move to a machine with an NVIDIA "
            "GPU (on Colab: Runtime > Change runtime type)"
        )
    if _owner_pid not in (None, os.getpid()):
        return "CUDA was started before this process was forked. Start processes with 'spawn'"
    with gpu_lock:
        return _start_cuda()


def create_device_error(cause: str) -> ValueError:
    """Return the error for a `device="cuda"` that does not work. `cause` ends with a remedy."""
    return ValueError(f"device = 'cuda' does not work: {cause}, or use device='cpu'.")


def check_device(device: str) -> str:
    """Check and return a `device` argument.

    Raises:
        ValueError: If it is not `"auto"`, `"cpu"` or `"cuda"`, or is `"cuda"` and no GPU works.
    """
    validation.check_choice("device", device, ("auto", "cpu", "cuda"))
    if device == "cuda" and (cause := get_unavailable_reason()):
        raise create_device_error(cause)
    return device


def devices() -> dict[str, str]:
    """List the devices that work.

    Returns:
        A description of each by its name, which is `"cpu"` or `"cuda"`. The latter is listed only if a kernel
        compiles and runs. If it is missing, `EPG(device="cuda")` says why.
    """
    thread_count = get_thread_count()
    descriptions = {"cpu": f"{thread_count} threads" if thread_count > 1 else "1 thread"}
    if not get_unavailable_reason():
        from epgnet._compiler.cuda import runtime

        descriptions["cuda"] = runtime.get_device_name()
    return descriptions
