"""`plot.maps` for fractions."""

from dataclasses import replace

import numpy as np
import pytest

import epgnet
from epgnet.fitting.fractions import Fractions

PHANTOM = epgnet.datasets.brain_phantom(16)
FRACTIONS = Fractions(
    PHANTOM.fractions[..., ::-1],
    {"t1_ms": np.full(3, 1000.0), "t2_ms": np.array([20.0, 80, 900])},
    PHANTOM.pd,
    np.ones((16, 16)),
    at_edge=np.zeros((16, 16), bool),
    foreground=PHANTOM.mask,
)


def test_maps_draws_each_component_of_fractions_and_phantom():
    single_slice = FRACTIONS.transformed(lambda image: image[..., None])
    figure = epgnet.plot.maps({"Truth": PHANTOM, "Fit": single_slice})
    panels = [ax for ax in figure.axes if ax.images]
    assert [ax.get_title() for ax in panels[2:4]] == ["Truth\nT1 4000 ms, T2 1500 ms", "Fit\nT2 20 ms"]
    for ax, index in zip(panels, [0, 1, 2, 2, 1, 0], strict=True):
        expected = np.where(PHANTOM.mask, PHANTOM.fractions[..., index], np.nan)
        np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), expected)
        assert ax.images[0].get_clim() == (0, 1)


def test_maps_marks_fractions_at_the_grid_edge():
    assert not epgnet.plot.maps(FRACTIONS).legends
    assert epgnet.plot.maps(replace(FRACTIONS, at_edge=PHANTOM.white_matter)).legends


def test_figures_reject_what_does_not_apply_to_fractions():
    with pytest.raises(ValueError, match="Draw two figures"):
        epgnet.plot.maps({"Truth": replace(PHANTOM, fractions=None), "Fit": FRACTIONS})
    with pytest.raises(ValueError, match="t2_max_ms"):
        epgnet.plot.maps(FRACTIONS, t2_max_ms=100)
    with pytest.raises(ValueError, match="no map of T1"):
        epgnet.plot.difference(FRACTIONS, PHANTOM)
