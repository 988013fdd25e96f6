import numpy as np
import pytest

from epgnet import Maps, datasets, plot

BLACK = (0, 0, 0, 1)


def get_corner_colour(image):
    return tuple(image.to_rgba(image.get_array())[0, 0])


def test_maps_uses_common_scales_and_draws_invalid_voxels_black():
    phantom = datasets.brain_phantom()
    half_pd_phantom = datasets.Phantom(phantom.t1_ms, phantom.t2_ms, phantom.pd / 2, phantom.mask)
    images = [ax.images[0] for ax in plot.maps({"a": phantom, "b": half_pd_phantom}).axes[:6]]
    assert [image.get_clim() for image in images[::2]] == [image.get_clim() for image in images[1::2]]
    assert all(get_corner_colour(image) == BLACK for image in images)


def test_maps_error_names_mask_of_another_shape():
    with pytest.raises(ValueError, match=r"mask has shape \(3,\)"):
        plot.maps(datasets.brain_phantom(), mask=[1, 0, 1])


def test_maps_shows_measured_parameters_and_marks_grid_edge():
    ramp = np.arange(1.0, 13).reshape(3, 4)
    maps = Maps(
        *[ramp] * 5,
        at_edge=ramp % 6 == 0,
        foreground=ramp < 10,
        others={"b0_hz": -ramp},
        assumed=("t1_ms", "b1"),
    )
    figure = plot.maps(maps)
    assert [ax.get_ylabel() for ax in figure.axes[3:]] == ["T2 (ms)", "B0 (Hz)", "PD (a.u.)"]
    b0_image, edge_overlay = figure.axes[1].images
    np.testing.assert_array_equal(b0_image.get_array(), -ramp)
    np.testing.assert_array_equal(~edge_overlay.get_array().mask, ramp == 6)
    assert "edge" in figure.legends[0].texts[0].get_text()


def test_maps_extends_scale_for_long_t2():
    figure = plot.maps(Maps(*[np.full((2, 2), 800.0)] * 5))
    assert [ax.images[0].get_clim()[1] for ax in figure.axes[:2]] == [3000, 1200]


def test_maps_accepts_volume_of_one_slice():
    values = np.linspace(50, 900, 12).reshape(3, 4, 1)
    figure = plot.maps(Maps(*[values] * 5), mask=values > 0)
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), values[..., 0])


def test_difference_shows_percent_of_reference_on_centred_scale():
    reference = datasets.brain_phantom(32)
    biased_maps = datasets.Phantom(
        1.05 * reference.t1_ms, 0.9 * reference.t2_ms, reference.pd, reference.mask
    )
    figure = plot.difference(biased_maps, reference, reference.white_matter, 15)
    t1_image, t2_image = (ax.images[0] for ax in figure.axes[:2])
    np.testing.assert_allclose(t1_image.get_array().compressed(), np.full(reference.white_matter.sum(), 5))
    np.testing.assert_allclose(t2_image.get_array().compressed(), -10)
    assert t1_image.get_clim() == t2_image.get_clim() == (-15, 15)
    assert get_corner_colour(t1_image) == BLACK
    with pytest.raises(ValueError, match=r"reference has shape \(48, 48\)"):
        plot.difference({"a": biased_maps, "b": reference}, datasets.brain_phantom(48))
