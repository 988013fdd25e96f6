"""Libraries that an installation may lack."""

import subprocess
import sys

import pytest
from helpers import SAMPLE_FILES

from epgnet._utils import optional


@pytest.mark.parametrize(
    ("version", "advice"),
    [((3, 14, 0), "Run pip install absent"), ((3, 15, 1), "no build for Python 3.15 yet.*on Python 3.14")],
)
def test_import_optional_names_the_command_or_the_python(monkeypatch, version, advice):
    monkeypatch.setattr(optional.sys, "version_info", version)
    with pytest.raises(ModuleNotFoundError, match=f"Files need it.*{advice}"):
        optional.import_optional("epgnet_absent_module", "Files need it", "pip install absent")


def run_python(program):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=SAMPLE_FILES / "raw", capture_output=True, text=True
    )


@pytest.mark.slow
def test_read_raw_prints_no_warning_and_keeps_the_filters():
    result = run_python(
        "import warnings, epgnet.files, epgnet.reconstruction\n"
        "epgnet.read_raw('control_cartesian.h5', epgnet.Sequence.spin_echo([180] * 6, 10, pulse='ideal'))\n"
        "assert ('default', None, Warning, None, 0) not in warnings.filters"
    )
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_read_raw_without_h5py_reads_bart_and_explains_ismrmrd():
    result = run_python(
        "import sys; sys.modules['h5py'] = None; import epgnet\n"
        "sequence = epgnet.Sequence.spin_echo([180] * 6, 10, pulse='ideal')\n"
        "print(epgnet.read_raw('bart_kspace', sequence, trajectory='bart_trajectory_two_rows').shape)\n"
        "epgnet.read_raw('control_cartesian.h5', sequence)"
    )
    assert result.stdout == "(32, 32)\n"
    assert "ISMRMRD files need h5py" in result.stderr.splitlines()[-1]
