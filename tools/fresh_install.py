"""Install the package in an empty environment as a user does, and run the README's example and a command.

It installs from the clone, from a wheel and from a git URL in turn. No extra is installed.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
ASSERT_NO_TRAINING = """
from importlib.util import find_spec
assert not (find_spec("tensorflow") or find_spec("keras"))
"""
#: Either h5py is installed and ISMRMRD files can be written, or the error names the Python to use.
CHECK_RAW_DATA = """
import importlib.util
import epgnet

sequence = epgnet.Sequence([30] * 20, tr_ms=12, te_ms=3, pulse="ideal")
kspace = epgnet.reconstruction.acquire(epgnet.datasets.brain_phantom(32), sequence, epgnet.EPG())
try:
    epgnet.write_raw("raw.mrd", kspace)
except ModuleNotFoundError as error:
    assert not importlib.util.find_spec("h5py") and "Python 3.14" in str(error), error
else:
    assert len(epgnet.read_raw("raw.mrd", sequence)) == 1
"""
PRINT_VERSIONS = "import sys, numpy; print('Python', sys.version.split()[0], 'with NumPy', numpy.__version__)"


def check_installation(python: str, directory: Path) -> None:
    """Create an environment for the interpreter `python` in `directory`, and raise if any step fails."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]

    def run_python(*arguments: str | Path) -> None:
        subprocess.run([directory / "env/bin/python", *arguments], check=True, cwd=directory, env=environment)

    def run_pip(*arguments: str | Path) -> None:
        run_python("-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)

    subprocess.run([python, "-m", "venv", directory / "env"], check=True)
    run_pip("wheel", "--no-deps", ROOT)
    (wheel,) = directory.glob("epgnet-*.whl")
    for source in (ROOT, wheel, f"git+{ROOT.as_uri()}"):
        run_pip("install", "--no-compile", source)
        run_python("-c", example)
        print(f"The README's example ran after pip install {source}", flush=True)
        if source is ROOT:
            run_python("-c", ASSERT_NO_TRAINING)
            run_python("-c", CHECK_RAW_DATA)
            run_python("-m", "epgnet", "demo")
        run_pip("uninstall", "--yes", "epgnet")
    run_python("-c", PRINT_VERSIONS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter to try")
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_installation(parser.parse_args().python, Path(temporary_directory))
