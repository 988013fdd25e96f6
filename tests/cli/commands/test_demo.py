import numpy as np
import pytest

from epgnet import datasets


@pytest.mark.slow
def test_demo_needs_no_input(run_cli, tmp_path):
    run_cli("demo")
    relative_errors = np.abs(np.load("phantom_maps.npz")["t1_ms"] / datasets.brain_phantom().t1_ms - 1)
    assert np.nanmedian(relative_errors) < 0.03
    assert (tmp_path / "phantom_maps.png").read_bytes().startswith(b"\x89PNG")
