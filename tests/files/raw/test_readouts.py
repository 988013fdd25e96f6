from types import SimpleNamespace

import psutil
import pytest
from raw_scans import SEQUENCE, build_train, write_mrd

from epgnet import read_raw
from epgnet._utils.memory import GIB
from epgnet.files.raw import readouts


def mock_free_memory(monkeypatch, ram_bytes, swap_bytes):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=ram_bytes))
    monkeypatch.setattr("epgnet._utils.memory.get_free_memory", lambda: ram_bytes + swap_bytes)


def test_read_raw_limits_readout_count(mrd_path, monkeypatch):
    write_mrd(mrd_path, build_train())
    monkeypatch.setattr(readouts, "MAX_READOUTS", 10)
    with pytest.raises(ValueError, match=r"holds 24 readouts.*The limit is 10 readouts"):
        read_raw(mrd_path, SEQUENCE)


def test_check_file_size_limits_file_to_64_gib(monkeypatch):
    mock_free_memory(monkeypatch, ram_bytes=1000 * GIB, swap_bytes=0)
    readouts.check_file_size("'raw.mrd'", 64 * GIB, 24)
    with pytest.raises(ValueError, match=r"'raw\.mrd' holds 24 readouts, 64\.0 GiB\. The limit is 64 GiB"):
        readouts.check_file_size("'raw.mrd'", 64 * GIB + 1, 24)


@pytest.mark.parametrize("ram_bytes", [2**20, 2 * GIB])
def test_check_file_size_does_not_count_swap_space(monkeypatch, ram_bytes):
    mock_free_memory(monkeypatch, ram_bytes, swap_bytes=100 * GIB)
    readouts.check_file_size("'raw.mrd'", ram_bytes, 24)
    with pytest.raises(ValueError, match="free RAM"):
        readouts.check_file_size("'raw.mrd'", ram_bytes + 1, 24)
