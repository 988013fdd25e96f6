import numpy as np
import pypulseq as pp
import pytest
from pulseq_scans import SYSTEM, build_train, read_with_pypulseq, write_scan

from epgnet.datasets import fetch
from epgnet.files.pulseq import read_trajectory


@pytest.mark.parametrize("oversampling", [False, True])
def test_trajectory_matches_pypulseq(tmp_path, oversampling):
    blocks = build_train([20, 30])
    waveform = 1e5 * np.sin(np.linspace(0, 2 * np.pi, 399))
    blocks[3][0] = pp.make_arbitrary_grad(
        "x", waveform, first=0, last=0, oversampling=oversampling, system=SYSTEM
    )
    blocks[9][0] = pp.make_extended_trapezoid("y", amplitudes=[0, 2e4, -3e4, 0], times=[0, 1e-3, 3e-3, 4e-3])
    path = write_scan(
        tmp_path / "a.seq", [[pp.make_adc(36, duration=3.6e-3)], *blocks], remove_duplicates=False
    )
    actual = read_trajectory(path)
    assert (actual.imaging.tolist(), actual.sample.tolist()) == ([False, True, True], [0, 1])
    assert (actual.noise.tolist(), actual.fov_m) == ([True, False, False], (0.2, 0.2, 0.005))
    expected_k = read_with_pypulseq(path).calculate_kspace()[0].T[36:]
    assert actual.k_per_m.reshape(-1, 3) == pytest.approx(expected_k, abs=0.02)


def test_published_spirals_span_their_matrix_size():
    actual = read_trajectory(fetch("openmrf/test_mrf.seq"))
    assert (actual.k_per_m.shape, actual.imaging.sum(), actual.imaging.size) == ((1000, 3072, 3), 1000, 1100)
    assert np.abs(actual.k_per_m[:, 0]).max() < 0.1
    assert 2 * np.linalg.norm(actual.k_per_m, axis=2).max() * actual.fov_m[0] == pytest.approx(256, rel=0.05)
