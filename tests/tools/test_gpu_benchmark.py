"""`make gpu`: its rehearsal, its goals, and its handling of a part that fails."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from epgnet._compiler.cuda import dispatch, driver

pytestmark = pytest.mark.slow

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
PRINT_ROW = """print('row: {"gpu": "mock"}'); """


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    monkeypatch.setattr("results.DATA_DIRECTORY", tmp_path)
    monkeypatch.chdir(tmp_path)
    return import_module("gpu")


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    pytest.importorskip("numba_cuda", reason="needs the cuda extra")
    directory = tmp_path_factory.mktemp("rehearsal")
    stored_path = BENCHMARKS_DIRECTORY.parent / "data/gpu.json"
    stored_bytes = stored_path.exists() and stored_path.read_bytes()
    command = [sys.executable, BENCHMARKS_DIRECTORY / "gpu.py", "--rehearse"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(line.startswith("REHEARSAL, NO GPU") for line in result.stdout.splitlines())
    assert stored_bytes == (stored_path.exists() and stored_path.read_bytes())
    return json.loads((directory / "_build/rehearsal.json").read_text())


def test_rehearsal_passes_every_part_and_claims_no_gpu(script, rehearsal):
    for stage in script.list_stages(is_rehearsal=True):
        for name, part in stage.parts.items():
            assert (rehearsal["parts"][name]["outcome"] == "passed") == (not part.list_missing_packages())
    assert rehearsal["rehearsal"]
    assert rehearsal["setting"]["gpu"].startswith("none")
    assert not rehearsal["goals"]


def test_rehearsal_measures_every_constant_of_the_dispatcher(rehearsal):
    quantities = {row["quantity"].split(": ")[-1] for row in rehearsal["parts"]["Dispatcher"]["rows"]}
    assert {name for name in vars(dispatch) if name.isupper()} <= quantities


def test_keras_layers_have_the_error_of_our_network(rehearsal):
    if not find_spec("keras"):
        pytest.skip("needs the train extra")
    expected, actual = (rehearsal["parts"][name]["rows"][0] for name in ("Networks", "Keras layers"))
    assert actual["error_percent"] == pytest.approx(expected["error_percent"], rel=0.02)


def test_gpu_tests_are_collected_without_the_packages_that_gpu_machines_lack(script, tmp_path):
    for package in ("hypothesis", "tensorflow", "pypulseq", "pooch", "nibabel"):
        (tmp_path / f"{package}.py").write_text(f"raise ModuleNotFoundError(name={package!r})")
    parts = [part for stage in script.list_stages(is_rehearsal=False) for part in stage.parts.values()]
    paths = {argument for part in parts for argument in part.arguments if argument.endswith(".py")}
    environment = script.build_environment(is_rehearsal=True)
    environment["PYTHONPATH"] = f"{tmp_path}{os.pathsep}{environment['PYTHONPATH']}"
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = [*script.create_test_part(*paths).arguments, "--setup-plan"]
    exit_code, output = script.run_process(arguments, 120, environment)
    assert exit_code == 0, output


@pytest.mark.parametrize(
    ("code", "expected_outcome", "expected_row_count"),
    [
        (PRINT_ROW + "1 / 0", "failed", 1),
        (PRINT_ROW + "import os; os.kill(os.getpid(), 9)", "crashed: Killed", 1),
        ("""print('row: {"failure": "ValueError"}')""", "failed", 1),
        ("import time; time.sleep(600)", "timed out after", 0),
        ("print('== 9 skipped in 0.1s ==')", "failed", 0),
    ],
)
def test_failing_part_keeps_its_rows_and_later_parts_run(
    script, monkeypatch, tmp_path, code, expected_outcome, expected_row_count
):
    stages = [
        script.Stage({"failing": script.Part(["-c", code])}, 0.1 if "sleep" in code else 100),
        script.Stage(
            {"skipped": script.Part([], ("no_such_package",)), "passing": script.Part(["-c", PRINT_ROW])}, 100
        ),
    ]
    monkeypatch.setattr(script, "list_stages", lambda _: stages)
    monkeypatch.setattr(driver, "has_driver", lambda: True)
    assert script.main(is_rehearsal=False) == 1
    failing, skipped, passing = json.loads((tmp_path / "gpu.json").read_text())["parts"].values()
    assert failing["outcome"].startswith(expected_outcome)
    assert len(failing["rows"]) == expected_row_count
    assert ("ZeroDivisionError" in "".join(failing["log"])) == ("1 / 0" in code)
    assert (skipped["outcome"], passing["outcome"]) == ("skipped: needs no_such_package", "passed")


def test_cuda_simulator_is_disabled_outside_a_rehearsal(script, monkeypatch, tmp_path):
    code = f"from epgnet._compiler.cuda import driver; assert driver.is_simulated(); {PRINT_ROW}"
    monkeypatch.setattr(
        script, "list_stages", lambda _: [script.Stage({"only": script.Part(["-c", code])}, 1)]
    )
    monkeypatch.setattr(driver, "has_driver", lambda: True)
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    assert script.main(is_rehearsal=False) == 1
    assert not list(tmp_path.iterdir())


def test_goals_are_met_only_by_measured_values(script):
    keys = ("job", "simulator", "seconds", "error_percent", "is_extrapolated")
    values = [
        ("dictionary/slice", "Surrogate()", 0.02, 0.3, False),
        ("scaling/cube-512000", "Surrogate()", 1, 0.3, True),
        ("dictionary/slice", "EPG()", 1, 0.2, False),
        ("dictionary/slice", "blochsim", 4, 0.1, False),
    ]
    rows = [dict(zip(keys, row, strict=True)) for row in values]
    rows.append({"job": "sequence/rough", "simulator": "blochsim", "failure": "TimeoutError"})
    actual = [(goal["measured"], goal["is_met"]) for goal in script.evaluate_goals(rows)]
    assert actual == [(0.02, True), (None, False), (0.25, True), (0.2, False), (None, False)]


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_gpu_creates_no_environment(tmp_path):
    command = ["make", "--dry-run", "--file", BENCHMARKS_DIRECTORY.parent / "Makefile", "gpu"]
    commands = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "benchmarks/gpu.py" in commands
    assert "pip install" not in commands
    assert "-m venv" not in commands
