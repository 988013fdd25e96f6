"""The object's voxels, as `Maps.foreground` and `Maps.summary` report them."""

import numpy as np
import pytest

from epgnet import EPG, Dictionary, Sequence


@pytest.mark.parametrize("image_type", ["series", "magnitudes", "coefficients"])
def test_background_is_excluded_from_checks_and_summary(fisp, image_type):
    images = np.random.default_rng(0).normal(0, 0.01, (40, 40, 600, 2)) @ [1, 1j]
    images[:6, :6] += EPG().simulate(fisp.sequence, 1400, 90).signal
    basis = fisp.compress(5).basis if image_type == "coefficients" else None
    if image_type == "magnitudes":
        images = np.abs(images)
    elif basis is not None:
        images = images @ basis.T
    maps = fisp.match(images, basis)
    assert maps.foreground[:6, :6].all() and maps.foreground.sum() == 36
    assert f"Medians of 36 strong voxels: T1 {np.median(maps.t1_ms[:6, :6]):.0f} ms" in maps.summary()
    assert np.isfinite(fisp.match(images[10:], basis).t1_ms).all()


def test_foreground_includes_a_weak_signal_with_high_pd():
    sequence = Sequence.spin_echo([180] * 32, spacing_ms=12, pulse="ideal")
    t2_ms, pd = np.repeat([[2500, 8, 2500, 2500], [1, 1, 0.05, 0]], [300, 5, 50, 300], axis=1)
    images = pd[:, None] * np.exp(-12 * np.arange(1, 33) / t2_ms[:, None])
    images = np.abs(images + np.random.default_rng(0).normal(0, 0.003, (*images.shape, 2)) @ [1, 1j])
    maps = Dictionary.simulate(sequence, EPG(), t1_ms=1000, t2_ms=np.geomspace(4, 4000, 60)).match(images)
    np.testing.assert_array_equal(maps.foreground, pd == 1)
