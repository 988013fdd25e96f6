"""How the Makefile and tools/find-python choose the interpreter of `.venv`."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(("version", "is_replaced"), [("3.14", False), ("3.13", True), ("3.15", True)])
def test_make_replaces_venv_of_another_python_version(tmp_path, version, is_replaced):
    shutil.copy(ROOT / ".python-version", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    write_script(tmp_path / ".venv/bin/python", f"echo {version}")
    (tmp_path / ".venv/installed").touch()
    command = ["make", "--dry-run", "--file", ROOT / "Makefile", "PYTHON=", ".venv/installed"]
    dry_run_output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert ("venv --clear" in dry_run_output) == is_replaced


def run_find_python(directory):
    """Run a copy of the script with only `directory/bin` and the shell's utilities on PATH."""
    (directory / "tools").mkdir()
    script = shutil.copy(ROOT / "tools/find-python", directory / "tools")
    (directory / "bin").mkdir(exist_ok=True)
    for utility in ("bash", "dirname", "mkdir"):
        (directory / "bin" / utility).symlink_to(shutil.which(utility))
    environment = {"PATH": str(directory / "bin"), "HOME": str(directory)}
    return subprocess.run([script, "3.14"], env=environment, capture_output=True, text=True)


def test_find_python_prints_what_to_install_if_it_cannot_fetch(tmp_path):
    result = run_find_python(tmp_path)
    assert result.returncode == 1
    assert not result.stdout
    assert result.stderr.splitlines()[-1].startswith("Install Python 3.14")


def test_find_python_fetches_with_uv(tmp_path):
    python = tmp_path / "fetched/python"
    write_script(python, f"echo {python}")
    write_script(tmp_path / "bin/uv", f'if [ "$2" = find ]; then echo {python}; fi')
    assert run_find_python(tmp_path).stdout.strip() == str(python)
