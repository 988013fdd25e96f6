import pkgutil
import shlex
import subprocess
import sys

import pytest

from epgnet.cli import commands
from epgnet.cli.parser import build_parser


@pytest.mark.parametrize("command", [module.name for module in pkgutil.iter_modules(commands.__path__)])
def test_help_has_examples_that_parse(run_cli, command):
    examples = run_cli(f"{command} --help").partition("examples:")[2].strip().splitlines()
    assert {build_parser().parse_args(shlex.split(example)[1:]).command for example in examples} == {command}


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "epgnet", "match", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--b1-map" in result.stdout
    assert "numpy" not in result.stderr
