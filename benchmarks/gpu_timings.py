"""Parts of gpu.py: time the networks, and EPG for each kind of physics beside blochsim and the baseline."""

import subprocess
from collections.abc import Iterator
from importlib.util import find_spec

import baseline
import problems
import results
from jobs import JOBS
from simulation_tasks import BLOCHSIM, EPG, NETWORK, UNCHECKED_NETWORK, define_simulation_job
from timing import Job, Row, Settings, time_job

from epgnet._compiler import cuda
from epgnet._compiler.cuda import driver

IS_REHEARSAL = driver.is_simulated()
#: The CUDA simulator would take hours for whole jobs, so a rehearsal runs them on the CPU.
SETTINGS = Settings("cpu" if IS_REHEARSAL else "cuda", IS_REHEARSAL)
#: That of OpenMRF's `test_mrf.seq`, which cannot be downloaded on a machine without a network.
SPOILER_CYCLES_PER_SLICE = 4


def build_slice_spoiler_problem(settings: Settings) -> problems.Problem:
    """Return the paper's dictionary, with the spoiler along the slice as in most Pulseq scans."""
    sequence = problems.build_readme_sequence(settings)
    sequence = sequence.replace(spoiler_cycles_per_slice=SPOILER_CYCLES_PER_SLICE)
    return problems.Problem(sequence, problems.build_grid())


NETWORK_JOBS = [JOBS[name] for name in ("dictionary/slice", "scaling/cube-512000", "derivatives/two-pools")]
PHYSICS_JOBS = [
    JOBS["dictionary/ideal"],
    define_simulation_job(
        "dictionary/slice-spoiler", "Dictionary, spoiler along the slice", build_slice_spoiler_problem, (EPG,)
    ),
    JOBS["dictionary/slice"],
    JOBS["dictionary/derivatives"],
    *(job for name, job in JOBS.items() if name.startswith("sequence/")),
]
#: The baseline's GPU kernel has no other physics than these, and preparations.
BASELINE_JOBS = [
    JOBS[name]
    for name in ("dictionary/ideal", "dictionary/slice", "dictionary/derivatives", "sequence/spin-echo-slice")
]


def select_jobs(jobs: list[Job], rehearsal_count: int) -> list[Job]:
    """Return `jobs`, or in a rehearsal the first `rehearsal_count`, since each compiles further kernels."""
    return jobs[: SETTINGS.select_size(len(jobs), rehearsal_count)]


def describe_device() -> Iterator[Row]:
    """Launch one kernel, and yield the machine and the versions."""
    cuda.check_device("cuda")
    yield results.describe_setting(("numba-cuda", "keras", "tensorflow", "torch", "jax", "blochsim"))


def time_networks() -> Iterator[Row]:
    """Yield the rows of the networks, with and without their accuracy check."""
    for job in select_jobs(NETWORK_JOBS, 1):
        yield from time_job(job._replace(simulators=(NETWORK, UNCHECKED_NETWORK)), SETTINGS)


def time_physics() -> Iterator[Row]:
    """Yield a row of EPG for each kind of physics, and one of blochsim if it models that kind."""
    has_blochsim = find_spec("blochsim") is not None
    if not has_blochsim:
        yield {"skipped": "blochsim is not installed"}
    for job in select_jobs(PHYSICS_JOBS, 2):
        simulators = (EPG, BLOCHSIM) if has_blochsim and BLOCHSIM in job.simulators else (EPG,)
        yield from time_job(job._replace(simulators=simulators), SETTINGS)


def time_baseline() -> Iterator[Row]:
    """Yield the rows of the EPG kernel at `baseline.COMMIT`, if git can supply that commit."""
    try:
        baseline.extract_source()
    except (OSError, subprocess.CalledProcessError):
        yield {"skipped": f"git cannot supply commit {baseline.COMMIT}"}
        return
    for job in select_jobs(BASELINE_JOBS, 1):
        for row in time_job(job._replace(simulators=(EPG,)), SETTINGS, baseline.BaselineTimer):
            yield row | {"simulator": EPG + baseline.BASELINE_SUFFIX}
