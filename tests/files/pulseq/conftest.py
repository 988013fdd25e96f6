import pytest
from helpers import SAMPLE_FILES
from pulseq_scans import THICKNESS_M, write_scan

from epgnet import read_sequence


@pytest.fixture(params=["1.4", "1.5"])
def read_blocks(request, tmp_path):
    """Write blocks with PyPulseq and read them back, in versions without and with the `use` column."""

    def write_and_read(blocks, fov=(0.2, 0.2, THICKNESS_M), **keywords):
        return read_sequence(write_scan(tmp_path / "a.seq", blocks, request.param, fov), **keywords)

    return write_and_read


@pytest.fixture
def copy_sample(tmp_path):
    """Copy a sample file, apply each `(old, new)` replacement to its text, and return the copy's path."""

    def copy_with_replacements(name, *replacements):
        text = (SAMPLE_FILES / "pulseq" / f"{name}.seq").read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        path = tmp_path / f"{name}.seq"
        path.write_text(text)
        return path

    return copy_with_replacements
