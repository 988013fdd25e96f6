import pytest


@pytest.fixture
def mrd_path(tmp_path):
    return tmp_path / "raw.mrd"
