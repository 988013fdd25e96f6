"""Run chapters as a Colab reader would: outside the clone, among Colab's versions, without epgnet.

Each set-up cell points at this clone's last commit. It fails if that changes an installed version.
This imitates Colab's packages only. It does not run on Colab.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import chapters
import nbformat
import repository

#: From Colab's own list of 2026-12-16.
COLAB_REQUIREMENTS = [
    "cuda-bindings==13.*",
    "ipywidgets==7.7.1",
    "keras==3.15.1",
    "numba==0.64.*",
    "numba-cuda==0.28.2",
    "numpy==2.4.6",
    "tensorflow==2.22.*",
    *("matplotlib", "pandas", "scipy"),  # whichever versions suit those
    *("ipykernel", "nbclient"),  # to run a notebook
]


def run_program(directory: Path, program: str | Path, *arguments: str | Path) -> str:
    """Run `program` in `directory`, with the environment `env` there first on PATH. Return its stdout."""
    search_path = f"{directory / 'env' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        [program, *arguments],
        cwd=directory,
        env=os.environ | {"PATH": search_path},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def list_package_versions(directory: Path) -> dict[str, str]:
    """Return the version of each package in the environment `env` of `directory`."""
    packages = json.loads(run_program(directory, directory / "env/bin/pip", "list", "--format=json"))
    return {package["name"]: package["version"] for package in packages}


def copy_chapter(path: Path, directory: Path) -> None:
    """Copy a chapter to `directory`, with this clone as the repository that it installs from."""
    notebook = chapters.read_notebook(path)
    repository_url = repository.load_config()["repository"]["url"]
    for cell in notebook.cells:
        cell.source = cell.source.replace(repository_url, repository.ROOT.absolute().as_uri())
    nbformat.write(notebook, directory / path.name)


def check_chapters(python: str, paths: list[Path], directory: Path) -> None:
    """Run chapters in a new environment in `directory`, and exit with an error if a version changes."""
    bin_directory = directory / "env" / "bin"
    run_program(directory, python, "-m", "venv", "env")
    run_program(directory, bin_directory / "pip", "install", "--quiet", "--no-compile", *COLAB_REQUIREMENTS)
    old_versions = list_package_versions(directory)
    for path in paths:
        copy_chapter(path, directory)
        run_program(directory, bin_directory / "jupyter-execute", path.name)
        print(f"{path.name} ran", flush=True)

    new_versions = list_package_versions(directory)
    changed_versions = {
        name: (version, new_versions.get(name))
        for name, version in old_versions.items()
        if new_versions.get(name) != version
    }
    if changed_versions:
        raise SystemExit(f"The set-up cell changed {changed_versions}.")
    python_version = run_program(directory, bin_directory / "python", "--version").strip()
    added_packages = [
        f"{name} {version}" for name, version in new_versions.items() if name not in old_versions
    ]
    print(f"{python_version}: all {len(old_versions)} packages kept their versions.")
    print("Added:", ", ".join(added_packages))


def main() -> None:
    """Check the chapters on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "chapters", nargs="*", type=Path, default=[chapters.BOOK_DIRECTORY / "quickstart.ipynb"]
    )
    parser.add_argument("--python", default=os.environ.get("COLAB_PYTHON", "python3.13"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        check_chapters(arguments.python, arguments.chapters, Path(directory))


if __name__ == "__main__":
    main()
