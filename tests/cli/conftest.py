import shlex

import pytest

from epgnet import Sequence, trains, write_sequence
from epgnet.cli import main


@pytest.fixture
def scan_sequence():
    """The sequence in scan.csv. A module may override this fixture."""
    return Sequence(trains.lobes([35, 60], 160), 12, 3, ti_ms=20, pulse="gaussian")


@pytest.fixture
def grid_options():
    """The options for a dictionary of nine atoms."""
    return "--t1-ms 500 900 1400 --t2-ms 50 80 120"


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, scan_sequence):
    """A function that runs a command line in a directory that holds only scan.csv.

    It checks the exit status, and returns the standard output or, after a failure, the one-line error.
    """
    monkeypatch.chdir(tmp_path)
    write_sequence("scan.csv", scan_sequence)

    def run_command_line(command_line, expected_status=0):
        try:
            status = main(shlex.split(command_line))
        except SystemExit as system_exit:
            status = system_exit.code
        stdout, stderr = capsys.readouterr()
        assert status == expected_status, stderr
        if status == 0:
            return stdout
        assert len(stderr.splitlines()) == 1
        return stderr

    return run_command_line
