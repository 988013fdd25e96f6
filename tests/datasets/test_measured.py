import numpy as np
import pytest

from epgnet import EPG, datasets


def test_tubes_have_known_m0_and_b1():
    actual = [(tube.m0, tube.tissue["b1"]) for tube in datasets.tubes()]
    assert np.array(actual) == pytest.approx(np.array([(25_209, 0.974), (40_032, 1.004)]), rel=1e-3)


def test_tube_misfits_of_basic_epg_match_independent_simulation():
    misfits = []
    for tube in datasets.tubes():
        basic_parameters = {name: tube.tissue[name] for name in ("t1_ms", "t2_ms", "b1")}
        for sequence, expected in zip(tube.sequences, tube.signals, strict=True):
            actual = np.abs(
                EPG().simulate(sequence.replace(spoiler_cycles_per_mm=None), **basic_parameters).signal
            )
            misfits.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    assert misfits == pytest.approx([0.045, 0.078, 0.108, 0.119], abs=0.002)


@pytest.mark.parametrize(("series", "file_count"), [("multi_echo", 32), ("inversion_recovery", 6)])
def test_nist_phantom_has_fourteen_spheres(series, file_count):
    plate = datasets.nist_phantom(series)
    assert len(list(plate.folder.iterdir())) == file_count
    assert np.bincount(plate.labels.ravel())[list(plate.reference)].tolist() == [9] * 14
