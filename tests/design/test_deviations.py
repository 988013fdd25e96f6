import nibabel
import numpy as np
import pytest

from epgnet import EPG, Dictionary, Interpolated, Maps, crlb, crlb_maps, plot, write_maps

NOISE = 2.0


@pytest.fixture(scope="module")
def maps(fisp_sequence):
    """A row for each of two tissues of different PD, matched with a B1 map, and a row of noise."""
    axes = [np.geomspace(400, 2500, 25), np.geomspace(30, 200, 25), [0.8, 0.9, 1]]
    dictionary = Dictionary.simulate(fisp_sequence, Interpolated(EPG()), *axes)
    signals = EPG().simulate(fisp_sequence, [900, 1400, 900], [60, 100, 60], 0.9).signal * [
        [1000j],
        [600],
        [0],
    ]
    images = signals[:, None] + NOISE * np.random.default_rng(0).normal(size=(3, 1500, 300)).view(complex)
    return dictionary.match(images, b1=0.9, refine=True)


def test_crlb_maps_matches_standard_deviation_of_equal_voxels(fisp_sequence, maps):
    deviations = crlb_maps(fisp_sequence, maps, NOISE)
    assert deviations.measured == ("t1_ms", "t2_ms")
    assert not deviations.b1[:2].any()
    assert not deviations.b0_hz[:2].any()
    for name in ("t1_ms", "t2_ms", "pd"):
        expected = np.abs(getattr(maps, name))[:2].std(axis=1)
        np.testing.assert_allclose(getattr(deviations, name)[:2].mean(axis=1), expected, rtol=0.06)
        assert np.isnan(getattr(deviations, name)[2]).all()


def test_crlb_maps_accepts_continuous_b1_map_and_noise_map(fisp_sequence):
    rng = np.random.default_rng(0)
    shape = (20, 30)
    t1_ms = rng.uniform(700, 1500, shape)
    t2_ms = rng.uniform(40, 120, shape)
    b1 = rng.uniform(0.8, 1.2, shape)
    noise = rng.uniform(1, 3, shape)
    t1_ms[0, 0] = np.nan
    maps = Maps(t1_ms, t2_ms, b1, pd=np.full(shape, -50.0), score=np.ones(shape))
    expected = crlb(fisp_sequence, EPG(), t1_ms, t2_ms, 1, b1).t2_ms * noise / 50
    np.testing.assert_allclose(crlb_maps(fisp_sequence, maps, noise).t2_ms, expected, rtol=0.02)


@pytest.mark.slow
def test_deviations_are_written_and_plotted_like_maps(fisp_sequence, maps, tmp_path):
    deviations = crlb_maps(fisp_sequence, maps, NOISE, unknown=["t2_ms", "b1"])
    write_maps([tmp_path / "sd.nii", tmp_path / "sd.png"], deviations)
    np.testing.assert_allclose(
        nibabel.load(tmp_path / "sd_b1.nii").get_fdata()[..., 0], deviations.b1, rtol=1e-6
    )
    labels = [ax.get_ylabel() for ax in plot.maps(deviations).axes if ax.get_ylabel()]
    assert labels == ["SD of T2 (ms)", "SD of B1", "SD of PD (a.u.)"]


@pytest.mark.parametrize(
    "override", [{"noise": -1}, {"noise": [1, 2]}, {"mask": [1, 0]}, {"maps": "maps.npz"}]
)
def test_crlb_maps_error_names_invalid_argument(fisp_sequence, maps, override):
    with pytest.raises(ValueError, match=next(iter(override))):
        crlb_maps(fisp_sequence, **{"maps": maps, "noise": 1} | override)
