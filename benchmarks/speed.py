"""Run jobs of the table, and merge their rows into a stored report."""

import json
import re
import time
from pathlib import Path
from typing import Any

from baseline import BASELINE_SUFFIX, BaselineTimer
from jobs import HEADLINE_JOBS, JOBS
from results import describe_setting, write_json
from timing import Job, Row, Settings, TaskTimer, Timer, time_job

#: The fields of a setting that must agree for two runs to be merged.
_MACHINE_FIELDS = ("processor", "cores", "gpu")


def select_jobs(patterns: list[str]) -> list[Job]:
    """Return the jobs whose name starts with a match of a regular expression, or by default the headline.

    Raises:
        ValueError: If a pattern is invalid, or matches no job.
    """
    if not patterns:
        return list(HEADLINE_JOBS)
    selected_names = set()
    for pattern in patterns:
        try:
            names = {name for name in JOBS if re.match(pattern, name)}
        except re.error as error:
            raise ValueError(f"pattern = {pattern!r} is not a regular expression: {error}.") from None
        if not names:
            raise ValueError(f"pattern = {pattern!r} matches no job. --list shows their names.")
        selected_names |= names
    return [job for name, job in JOBS.items() if name in selected_names]


def load_report(path: Path, settings: Settings, is_partial_run: bool) -> dict[str, Any]:
    """Return the report to add rows to: that at `path` if this machine wrote it, and otherwise a new one.

    Raises:
        ValueError: If `is_partial_run`, and the stored rows are from another machine.
    """
    setting = describe_setting(("torch", "blochsim"))
    report = {"setting": setting, "is_rehearsal": settings.is_rehearsal, "rows": []}
    if not path.exists():
        return report
    stored = json.loads(path.read_text())
    if all(stored["setting"].get(name) == setting.get(name) for name in _MACHINE_FIELDS):
        return report | {"rows": [row for row in stored["rows"] if row["job"] in JOBS]}
    if is_partial_run and not settings.is_rehearsal:
        raise ValueError(
            f"{path} holds times from another machine, {stored['setting']['cores']} cores of an "
            f"{stored['setting']['processor']}. Run all jobs, or pass another --output."
        )
    return report


def _create_timer(job: Job, simulator_name: str, settings: Settings) -> Timer:
    if simulator_name.endswith(BASELINE_SUFFIX):
        return BaselineTimer(job, simulator_name.removesuffix(BASELINE_SUFFIX), settings)
    return TaskTimer.from_job(job, simulator_name, settings)


def format_row(row: Row) -> str:
    """Return a row as one line of a log."""
    label = f"  {row['simulator']:<34}"
    if "failure" in row:
        return f"{label} FAILED: {row['failure']}"
    error = "" if row["error_kind"] is None else f"{row['error_percent']:g}% {row['error_kind']}"
    notes = [error, row["setting"], "extrapolated" if row["is_extrapolated"] else ""]
    return f"{label}{row['seconds']:>9g} s  {'; '.join(filter(None, notes))}"


def run_jobs(
    jobs: list[Job], settings: Settings, report: dict[str, Any], path: Path, time_limit_s: float
) -> bool:
    """Time `jobs`, and write `report` to `path` after every row.

    A job's new rows replace all of its old ones, so that a ratio within a job is from one run.

    Args:
        jobs: The jobs.
        settings: The device and the sizes.
        report: The result of `load_report`, which is updated.
        path: The JSON file.
        time_limit_s: No job starts after this many seconds.

    Returns:
        True if every job ran, and no row failed.
    """
    start = time.monotonic()
    job_indices = {name: index for index, name in enumerate(JOBS)}
    failed_names = []
    for index, job in enumerate(jobs):
        elapsed_s = time.monotonic() - start
        if elapsed_s > time_limit_s:
            print("The time limit passed. Not run:", *(remaining.name for remaining in jobs[index:]))
            return False
        print(f"{job.name} (at {elapsed_s:.0f} s)", flush=True)
        other_rows = [row for row in report["rows"] if row["job"] != job.name]
        job_rows = []
        for row in time_job(job, settings, _create_timer):
            print(format_row(row), flush=True)
            if "failure" in row:
                failed_names.append(job.name)
            job_rows.append(row)
            job_rows.sort(key=lambda row: JOBS[row["job"]].simulators.index(row["simulator"]))
            report["rows"] = sorted(other_rows + job_rows, key=lambda row: job_indices[row["job"]])
            write_json(path, report)
    print(f"Wrote {path} after {time.monotonic() - start:.0f} s.")
    if failed_names:
        print("A row failed in:", *dict.fromkeys(failed_names))
    return not failed_names
