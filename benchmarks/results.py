"""Write results as JSON, with the machine and the versions that gave them."""

import json
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import epgnet
from epgnet._compiler.jit import get_thread_count
from epgnet._utils.storage import write_atomically

ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = ROOT_DIRECTORY / "data"


def get_processor_name() -> str:
    """Return the model name of the CPU."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()


def describe_setting(packages: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the machine, and the versions of Python, NumPy, Numba and the installed `packages`."""
    setting = {
        "processor": get_processor_name(),
        "cores": get_thread_count(),
        "epgnet": epgnet.__version__,
        "python": platform.python_version(),
    }
    if "cuda" in epgnet.devices():
        setting["gpu"] = epgnet.devices()["cuda"]
    for package in ("numpy", "numba", *packages):
        with suppress(PackageNotFoundError):
            setting[package] = version(package)
    return setting


def write_json(path: Path, contents: dict[str, Any]) -> None:
    """Write `contents` to `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(contents, indent=1) + "\n")


def write_results(name: str, results: dict[str, Any], packages: tuple[str, ...] = ()) -> None:
    """Write `results` to `data/<name>.json`, with the setting and the versions of `packages`."""
    write_json(DATA_DIRECTORY / f"{name}.json", {"setting": describe_setting(packages)} | results)
