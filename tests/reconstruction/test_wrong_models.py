"""A wrong sequence raises `ValueError`, and the true one does not, on simulated and measured scans."""

from pathlib import Path

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Interpolated, Sequence, datasets, relaxometry, trains
from epgnet.reconstruction import acquire, radial, reconstruct

TRUE_SEQUENCE = Sequence(trains.lobes([35, 70, 25], 480), 12, 3, ti_ms=20, pulse="ideal")
WRONG_SEQUENCES = {
    "no inversion": TRUE_SEQUENCE.replace(ti_ms=None),
    "another train": TRUE_SEQUENCE.replace(flip_deg=trains.lobes([60, 30, 50], 480)),
}
CARTESIAN_TRAJECTORY = (
    np.stack(np.broadcast_arrays(np.arange(480)[:, None] % 48, np.arange(48)), axis=-1) - 24
)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG_SEQUENCES)
@pytest.mark.parametrize("trajectory", [CARTESIAN_TRAJECTORY, radial(48, 480)], ids=["lines", "spokes"])
def test_wrong_sequence_is_rejected_from_kspace(name, trajectory):
    kspace = acquire(datasets.brain_phantom(48), TRUE_SEQUENCE, EPG(), trajectory, coils=4, noise=0.004)
    dictionary = Dictionary.simulate(WRONG_SEQUENCES[name], Interpolated(EPG()))
    with pytest.raises(ValueError, match=r"inversion.*insist=True"):
        result = reconstruct(kspace, dictionary)
        dictionary.match(result.coefficients, result.basis)


@pytest.mark.parametrize("name", WRONG_SEQUENCES)
def test_wrong_sequence_is_rejected_from_time_series(name):
    images = datasets.brain_phantom(48).images(TRUE_SEQUENCE, Interpolated(EPG()), noise=0.02)
    dictionary = Dictionary.simulate(WRONG_SEQUENCES[name], Interpolated(EPG()))
    with pytest.raises(ValueError, match=r"not the one that was played.*insist=True"):
        dictionary.match(images)
    assert np.isfinite(dictionary.match(images, insist=True).t1_ms).all()


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_noise_floor_of_magnitudes_is_not_taken_for_a_wrong_sequence(noise):
    unit_noise = np.random.default_rng(0).normal(size=(64, 480, 2))
    images = EPG().simulate(TRUE_SEQUENCE, 900, 70).signal + noise * unit_noise @ [1, 1j]
    dictionary = Dictionary.simulate(TRUE_SEQUENCE, EPG(), [700, 900], [50, 70])
    assert dictionary.match(np.abs(images)).matched_as == "as magnitudes"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_benchmark_scan_is_rejected_only_with_a_wrong_sequence(monkeypatch, seed):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from evaluations.wrong_models import evaluate_case

    for source, name, is_rejected in evaluate_case(seed):
        assert is_rejected == (name != "right"), (source, name)


@pytest.mark.slow
def test_measured_mouse_brain_gives_published_t2():
    scan = datasets.mouse_brain()
    axes = relaxometry.grid(scan.sequence) | {"t1_ms": scan.t1_ms}
    dictionary = Dictionary.simulate(scan.sequence, EPG(), **axes)
    result = reconstruct(scan.kspace, dictionary)
    maps = dictionary.match(result.coefficients, result.basis, refine=True)
    assert np.median(maps.t2_ms[scan.mask]) == pytest.approx(54, rel=0.05)
