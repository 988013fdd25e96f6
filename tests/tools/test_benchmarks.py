"""The table of timed jobs in benchmarks/: its timer, its report and its command line."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parents[2]


@pytest.fixture
def load_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT_DIRECTORY / "benchmarks")
    return importlib.import_module


@pytest.fixture
def timing(load_module):
    return load_module("timing")


def test_time_job_alternates_simulators_and_survives_a_failure(timing):
    calls = []

    def create_task(name, _):
        if name == "broken":
            raise ValueError("no such simulator")
        return timing.Task(lambda index: lambda: calls.append((name, index)))

    job = timing.Job("job", "Job", ("a", "broken", "b"), create_task, budget_s=float("inf"))
    rows = {row["simulator"]: row for row in timing.time_job(job, timing.Settings())}
    assert calls == [(name, index + 1) for index in range(timing.MAX_CALL_COUNT) for name in "ab"]
    assert rows["broken"]["failure"] == "ValueError: no such simulator"
    assert rows["b"]["is_first_call"]
    assert not rows["b"]["is_extrapolated"]


def test_time_job_extrapolates_all_but_the_overhead(timing, monkeypatch):
    monkeypatch.setattr(timing, "time_call", lambda call: (call(), 3.0))
    task = timing.Task(lambda _: lambda: None, size_ratio=10, overhead_s=1)
    (row,) = timing.time_job(timing.Job("job", "Job", ("a",), lambda *_: task), timing.Settings())
    assert row["seconds"] == 1 + 10 * 2
    assert row["is_extrapolated"]


def test_vary_sequence_never_repeats_a_sequence(load_module, timing):
    problems = load_module("problems")
    sequence = problems.build_paper_sequence(timing.Settings())
    first = problems.vary_sequence(sequence, 1)
    second = problems.vary_sequence(sequence, 1)
    assert first != second
    assert first.flip_deg == pytest.approx(second.flip_deg, rel=1e-6)


def test_tables_name_only_rows_of_the_table_of_jobs(load_module):
    jobs = load_module("jobs").JOBS
    tables = load_module("tables")
    for job, *simulators in (*tables.README_ROWS, *(goal[:3] for goal in tables.GOALS)):
        assert set(simulators) <= set(jobs[job].simulators)


def test_select_jobs_rejects_a_pattern_without_a_match(load_module):
    with pytest.raises(ValueError, match="pattern = 'missing' matches no job"):
        load_module("speed").select_jobs(["missing"])


def test_load_report_rejects_a_merge_with_another_machine(load_module, timing, tmp_path):
    path = tmp_path / "speed.json"
    path.write_text(json.dumps({"setting": {"processor": "Other", "cores": 999}, "rows": []}))
    with pytest.raises(ValueError, match="another machine"):
        load_module("speed").load_report(path, timing.Settings(), is_partial_run=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(ROOT_DIRECTORY.glob("benchmarks/evaluations/[a-z]*.py")), ids=lambda path: path.stem
)
def test_evaluation_imports_only_names_that_exist(load_module, path):
    if path.stem == "design":
        pytest.importorskip("blochsim", reason="needs the benchmark extra")
    assert load_module(f"evaluations.{path.stem}").__doc__


@pytest.mark.slow
def test_rehearsal_merges_accurate_rows_outside_data(tmp_path):
    path = tmp_path / "speed.json"
    command = [sys.executable, ROOT_DIRECTORY / "benchmarks", "--rehearse", "--output", path]
    stored_files = {file: file.read_bytes() for file in ROOT_DIRECTORY.glob("data/*.json")}
    subprocess.run([*command, "sequence/spin-echo$", "sequence/cardiac"], check=False)
    subprocess.run([*command, "sweep/read_sequence-1x1120"], check=True)

    report = json.loads(path.read_text())
    assert report["is_rehearsal"]
    assert len(report["rows"]) == 5
    for row in report["rows"][:4]:
        if row["simulator"] == "EPG()":
            assert row["error_percent"] < 0.1
        elif "blochsim" in report["setting"]:
            assert row["error_percent"] < 2
    assert stored_files == {file: file.read_bytes() for file in ROOT_DIRECTORY.glob("data/*.json")}
