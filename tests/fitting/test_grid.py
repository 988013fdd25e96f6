"""The grid's axes and edges."""

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Interpolated, datasets


def simulate_voxels(dictionary, t1_ms, t2_ms, shape=()):
    """Return the signals of some tissues, repeated along leading axes of `shape`."""
    signal = EPG().simulate(dictionary.sequence, t1_ms, t2_ms).signal
    return np.broadcast_to(signal, (*shape, *signal.shape))


@pytest.mark.parametrize("refine", [False, True])
def test_at_edge_marks_tissues_beyond_the_grid(fisp, refine):
    voxels = np.vstack([simulate_voxels(fisp, [60, 7000, 23, 900, 900], [40, 300, 20, 5, 80]), np.zeros(600)])
    assert fisp.match(voxels, refine=refine).at_edge.tolist() == [True, True, True, True, False, False]


def test_refine_clears_at_edge_inside_grid(fisp):
    voxel = simulate_voxels(fisp, 4960, 500)
    assert (fisp.match(voxel).at_edge, fisp.match(voxel, refine=True).at_edge) == (True, False)


@pytest.mark.slow
def test_image_at_the_edge_raises_and_matches_the_wide_grid(fisp):
    images = np.random.default_rng(0).normal(0, 0.002, (30, 30, 600))
    images[:8, :8] += simulate_voxels(fisp, 60, 40)
    with pytest.raises(ValueError, match=r"100% .* t1_ms = 100.*grid='wide'.*inversion.*insist=True"):
        fisp.match(images)
    assert fisp.match(images, insist=True).at_edge[:8, :8].all()
    wide_dictionary = Dictionary.simulate(fisp.sequence, Interpolated(EPG()), grid="wide", rank=20)
    maps = wide_dictionary.match(simulate_voxels(fisp, [60, 7000, 23], [40, 300, 20]), refine=True)
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms], [[60, 7000, 23], [40, 300, 20]], rtol=0.005)
    assert not maps.at_edge.any()


def test_missing_inversion_raises(fisp):
    without_inversion = Dictionary.simulate(fisp.sequence.replace(ti_ms=None), Interpolated(EPG()))
    with pytest.raises(ValueError, match="check its inversion"):
        without_inversion.match(
            datasets.brain_phantom(24).images(fisp.sequence, Interpolated(EPG()), noise=0.01)
        )


def test_axis_of_one_value_excludes_no_pair_and_has_no_edge(fisp):
    long_t2 = Dictionary.simulate(fisp.sequence, EPG(), t1_ms=300, t2_ms=np.geomspace(20, 900, 30))
    maps = long_t2.match(simulate_voxels(fisp, 300, 555, (40,)), refine=True)
    np.testing.assert_allclose(maps.t2_ms, 555, rtol=0.003)
    assert (maps.measured, maps.at_edge.any(), set(maps.t1_ms)) == (("t2_ms",), False, {300})
    short_t1 = Dictionary.simulate(fisp.sequence, EPG(), t2_ms=50, grid="wide")
    assert short_t1.match(simulate_voxels(fisp, 23, 50), refine=True).t1_ms == pytest.approx(23, rel=0.003)


def test_edge_check_accepts_an_axis_that_ends_at_the_default(fisp, b1_dictionary):
    assert b1_dictionary.match(simulate_voxels(fisp, 900, 80, (40,))).at_edge.all()


def test_unknown_parameter_and_grid_names_raise(fisp):
    with pytest.raises(ValueError, match="b0 is no option"):
        fisp.match(fisp.atoms[0], b0=3)
    with pytest.raises(ValueError, match="b0 is not a tissue parameter"):
        Dictionary.simulate(fisp.sequence, EPG(), b0=[0, 1])
    with pytest.raises(ValueError, match="Simulate a b0_hz axis"):
        fisp.match(fisp.atoms[0], b0_hz=30)
    with pytest.raises(ValueError, match="grid = 'phantom'"):
        Dictionary.simulate(fisp.sequence, EPG(), grid="phantom")
