"""Run kernels on an NVIDIA GPU. numba-cuda is imported only once a job may run there."""

from epgnet._compiler.cuda.dispatch import Workload, try_run_on_gpu
from epgnet._compiler.cuda.driver import check_device, devices, get_unavailable_reason

__all__ = ["Workload", "check_device", "devices", "get_unavailable_reason", "try_run_on_gpu"]
