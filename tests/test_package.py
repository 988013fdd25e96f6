"""The installed package, and its lazy imports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PHANTOM_PROGRAM = """
import sys
import numpy as np
import epgnet

sequence = epgnet.Sequence(epgnet.trains.lobes([35, 60], 300), 12, 3, ti_ms=20, pulse="gaussian")
phantom = epgnet.datasets.brain_phantom()
maps = epgnet.Dictionary.simulate(sequence, epgnet.Surrogate()).match(phantom.images(sequence, epgnet.EPG()))
assert np.nanmedian(np.abs(maps.t2_ms / phantom.t2_ms - 1)) < 0.03
assert not {"tensorflow", "keras", "matplotlib"} & set(sys.modules)

from epgnet.book import results

assert results("evaluation")["rows"]
print(epgnet.__file__)
"""


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.mark.slow
def test_wheel_maps_phantom_outside_checkout_without_optional_imports(tmp_path):
    site_directory = tmp_path / "site"
    pip_options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", site_directory]
    run_python("-m", "pip", "install", *pip_options, ROOT)
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    package_path = run_python("-c", PHANTOM_PROGRAM, cwd=tmp_path, env=environment).strip()
    assert Path(package_path).is_relative_to(tmp_path)


@pytest.mark.slow
def test_import_epgnet_gives_access_to_documented_submodules():
    names = "epgnet.simulator.OutsideDomain, epgnet.files.read_pulse, epgnet.surrogate.data.generate"
    run_python("-c", f"import epgnet; {names}; assert not hasattr(epgnet, 'x')")
