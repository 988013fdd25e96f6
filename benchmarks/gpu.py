"""Test and time everything that runs on a GPU, in under eight minutes. Writes data/gpu.json.

Each part runs in a process of its own, with a timeout. One that fails, crashes or hangs keeps the rows that
it had measured, and the others still run.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import results
from simulation_tasks import BLOCHSIM, EPG, NETWORK
from timing import Row, round_significant

from epgnet._compiler.cuda import driver

#: The sum of all timeouts. The rest of the eight minutes is for starting and killing processes.
TOTAL_TIMEOUT_S = 460
#: A rehearsal may share a few cores with other tests.
REHEARSAL_TIMEOUT_S = 1800
#: A stage may take up to about this many times its fraction of the remaining time.
OVERRUN_FACTOR = 2
KILL_TIMEOUT_S = 2
POLL_INTERVAL_S = 0.05
MAX_LOG_LINE_COUNT = 40
MAX_LOG_LINE_LENGTH = 300
#: Starts each line of a part's output that holds a row of results.
ROW_PREFIX = "row: "
REHEARSAL_PREFIX = "REHEARSAL, NO GPU | "
REHEARSAL_GPU_NAME = "none: this is a rehearsal, on the CPU and in the CUDA simulator"
#: The goals for an H100: the network's seconds for each job, and EPG's time over blochsim's.
NETWORK_GOALS_S = {"dictionary/slice": 0.03, "scaling/cube-512000": 2}
MAX_BLOCHSIM_TIME_RATIO = 0.5

#: A part's `outcome`, `seconds`, `rows` and `log`.
type Report = dict[str, Any]

#: Tells the threads that wait for processes about Ctrl-C, which only the main thread receives.
_interrupt_event = threading.Event()


class Part(NamedTuple):
    """The arguments of one Python process, and the optional packages that it imports."""

    arguments: list[str]
    required_packages: tuple[str, ...] = ()

    def list_missing_packages(self) -> list[str]:
        """Return the `required_packages` that are not installed."""
        return [name for name in self.required_packages if not find_spec(name)]


class Stage(NamedTuple):
    """Parts by their names, which run concurrently, and the weight of their timeout among the stages."""

    parts: dict[str, Part]
    weight: float


def create_row_part(module: str, function: str, *required_packages: str) -> Part:
    """Return the part that prints each row that `module.function()` yields."""
    print_row = f"print('\\n{ROW_PREFIX}' + json.dumps(row), flush=True)"
    code = f"import json, {module}\nfor row in {module}.{function}(): {print_row}"
    return Part(["-c", code], required_packages)


def create_test_part(*paths: str, selection: str = "") -> Part:
    """Return the part that runs the test files at `paths`. It omits conftest.py, which needs Hypothesis."""
    options = ["-v", "--tb=line", "--noconftest", "-p", "cuda_fixtures", "-p", "no:cacheprovider"]
    files = [str(results.ROOT_DIRECTORY / "tests" / path) for path in paths]
    return Part(["-m", "pytest", *options, "-k", selection, *files], ("pytest",))


def list_stages(is_rehearsal: bool) -> list[Stage]:
    """Return the stages in their order. Tests mostly compile, so they share one; each timing runs alone."""
    test_parts = {
        "Tests of launches": create_test_part(
            "epg/kernels/test_launch.py",
            "_compiler/cuda/test_barriers.py",
            selection="sum_over_slice" if is_rehearsal else "",
        )
    }
    if not is_rehearsal:  # the simulator takes minutes for these, and `make test` runs them
        epg_tests = partial(create_test_part, "epg/kernels/test_cuda.py")
        test_parts |= {
            "Tests of EPG": epg_tests(selection="not references"),
            "Tests of EPG, references": epg_tests(selection="references and not wider"),
            "Tests of EPG, wider references": epg_tests(selection="wider"),
            "Tests of the network": create_test_part("surrogate/kernels/test_gpu.py"),
            "Tests of matching": create_test_part("fitting/kernels/test_gpu.py"),
        }
    return [
        Stage({"Start CUDA": create_row_part("gpu_timings", "describe_device")}, 15),
        Stage(test_parts, 110),
        Stage({"Networks": create_row_part("gpu_timings", "time_networks")}, 45),
        Stage({"EPG and blochsim": create_row_part("gpu_timings", "time_physics")}, 150),
        Stage({"Earlier EPG kernel": create_row_part("gpu_timings", "time_baseline")}, 40),
        Stage({"Dispatcher": create_row_part("gpu_costs", "compare_estimates")}, 50),
        Stage({"Keras layers": create_row_part("gpu_keras", "time_layers", "keras")}, 20),
        Stage({"Training": create_row_part("gpu_keras", "time_training", "keras")}, 30),
    ]


def run_process(
    arguments: list[str], timeout_s: float, environment: dict[str, str]
) -> tuple[int | None, str]:
    """Run Python with `arguments`. Return its exit code, or None after the timeout, and its output."""
    command = [sys.executable, "-u", "-X", "faulthandler", *arguments]
    deadline = time.monotonic() + timeout_s
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, start_new_session=True
        )
        try:
            while (exit_code := process.poll()) is None and time.monotonic() < deadline:
                if _interrupt_event.wait(POLL_INTERVAL_S):
                    break
        finally:  # its children are killed too. A process that is blocked in the driver may never exit.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(KILL_TIMEOUT_S)
        output.seek(0)
        return exit_code, output.read()


def run_part(part: Part, timeout_s: float, environment: dict[str, str]) -> Report:
    """Run `part`. The log of its report holds the last lines of its output, unless it has passed."""
    if missing_packages := part.list_missing_packages():
        outcome = f"skipped: needs {' and '.join(missing_packages)}"
        return {"outcome": outcome, "seconds": 0, "rows": [], "log": []}
    start = time.monotonic()
    exit_code, output = run_process(part.arguments, timeout_s, environment)
    seconds = round(time.monotonic() - start, 1)
    lines = [line for line in output.replace(str(results.ROOT_DIRECTORY), ".").splitlines() if line.strip()]
    row_lines = [line for line in lines if line.startswith(ROW_PREFIX) and line.endswith("}")]
    rows = [json.loads(line.removeprefix(ROW_PREFIX)) for line in row_lines]
    log = [line[:MAX_LOG_LINE_LENGTH] for line in lines if line not in row_lines][-MAX_LOG_LINE_COUNT:]
    has_results = rows or " passed" in "".join(log[-1:])  # tests that were all skipped are no result
    if exit_code is None:
        outcome = f"timed out after {timeout_s:.0f} s"
    elif exit_code < 0:
        outcome = f"crashed: {signal.strsignal(-exit_code)}"
    elif exit_code or not has_results or any("failure" in row for row in rows):
        outcome = "failed"
    else:
        outcome = "passed"
        log = [] if rows else log[-1:]
    return {"outcome": outcome, "seconds": seconds, "rows": rows, "log": log}


def run_stages(
    stages: list[Stage], total_timeout_s: float, environment: dict[str, str]
) -> Iterator[tuple[str, Report]]:
    """Yield each part's name and report. The time that a stage does not use goes to the later ones."""
    deadline = time.monotonic() + total_timeout_s
    for index, stage in enumerate(stages):
        later_weight = sum(
            later.weight
            for later in stages[index + 1 :]
            if not all(part.list_missing_packages() for part in later.parts.values())
        )
        weight = OVERRUN_FACTOR * stage.weight
        timeout_s = (deadline - time.monotonic()) * weight / (weight + later_weight)
        with ThreadPoolExecutor(len(stage.parts)) as pool:
            reports = pool.map(
                partial(run_part, timeout_s=timeout_s, environment=environment), stage.parts.values()
            )
            try:
                yield from zip(stage.parts, reports, strict=True)
            except BaseException:
                _interrupt_event.set()
                raise


def create_goal(name: str, limit: float, measured: float | None) -> Row:
    """Return a goal's row. `measured` is None if the value is missing, and the goal is then not met."""
    is_met = measured is not None and measured <= limit
    return {"goal": name, "at_most": limit, "measured": measured, "is_met": is_met}


def evaluate_goals(rows: list[Row]) -> list[Row]:
    """Return the goals for an H100, beside the values that `rows` measured without extrapolation."""
    timed_rows = {(row["job"], row["simulator"]): row for row in rows if row.get("is_extrapolated") is False}
    goals = [
        create_goal(
            f"{job}: the network's seconds", limit_s, timed_rows.get((job, NETWORK), {}).get("seconds")
        )
        for job, limit_s in NETWORK_GOALS_S.items()
    ]
    for job in dict.fromkeys(row["job"] for row in rows if row.get("simulator") == BLOCHSIM):
        epg_row = timed_rows.get((job, EPG))
        peer_row = timed_rows.get((job, BLOCHSIM))
        time_ratio = None
        if epg_row and peer_row:
            time_ratio = round_significant(epg_row["seconds"] / peer_row["seconds"])
        goals.append(create_goal(f"{job}: EPG's time over blochsim's", MAX_BLOCHSIM_TIME_RATIO, time_ratio))
        if epg_row and peer_row:
            name = f"{job}: EPG's error in percent, with blochsim's as the limit"
            goals.append(create_goal(name, peer_row["error_percent"], epg_row["error_percent"]))
    return goals


def build_environment(is_rehearsal: bool) -> dict[str, str]:
    """Return the environment of every part. A part detects a rehearsal by `NUMBA_ENABLE_CUDASIM`."""
    paths = [str(results.ROOT_DIRECTORY / name) for name in ("src", "benchmarks", "tests/support")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")])),
        "NUMBA_ENABLE_CUDASIM": str(int(is_rehearsal)),
        "TQDM_DISABLE": "1",
    }
    if is_rehearsal:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return environment


def format_row(row: Row) -> str:
    """Return the fields of `row` on one line."""
    return ", ".join(f"{key} = {value}" for key, value in row.items())


def main(is_rehearsal: bool) -> int:
    """Run all stages, and rewrite the JSON file after each part. Return 1 if any part did not pass."""
    if not (is_rehearsal or driver.has_driver()):
        sys.exit("There is no NVIDIA driver, so nothing was measured. `make gpu-rehearsal` needs none.")
    output_path = Path("_build/rehearsal.json") if is_rehearsal else results.DATA_DIRECTORY / "gpu.json"
    prefix = REHEARSAL_PREFIX if is_rehearsal else ""
    reports = {}
    rows: list[Row] = []
    goals: list[Row] = []
    timeout_s = REHEARSAL_TIMEOUT_S if is_rehearsal else TOTAL_TIMEOUT_S
    for name, report in run_stages(list_stages(is_rehearsal), timeout_s, build_environment(is_rehearsal)):
        reports[name] = report
        rows += report["rows"]
        print(f"{prefix}== {name}: {report['outcome']} ({report['seconds']} s)", flush=True)
        for line in [*map(format_row, report["rows"]), *report["log"]]:
            print(f"{prefix}    {line}", flush=True)
        setting = next((row for row in rows if "gpu" in row), None)
        if setting is None:  # no kernel has run, so any earlier file is kept
            continue
        if is_rehearsal:
            setting["gpu"] = REHEARSAL_GPU_NAME
        else:
            goals = evaluate_goals(rows)
        contents = {"rehearsal": is_rehearsal, "setting": setting, "goals": goals, "parts": reports}
        results.write_json(output_path, contents)
    for goal in goals:
        print(f"For an H100: {format_row(goal)}")
    has_written = any("gpu" in row for row in rows)
    print(prefix + (f"Wrote {output_path}" if has_written else "CUDA did not start, so nothing was written."))
    return int(any(not report["outcome"].startswith(("passed", "skipped")) for report in reports.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="use no GPU and tiny sizes, and write _build/rehearsal.json"
    )
    sys.exit(main(parser.parse_args().rehearse))
