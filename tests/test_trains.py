"""Flip-angle trains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epgnet import trains


@pytest.mark.parametrize("family", trains.FAMILIES)
@given(pulse_count=st.integers(1, 2000), max_flip_deg=st.floats(1, 180), seed=st.integers(0, 1000))
def test_random_train_is_reproducible_and_in_range(family, pulse_count, max_flip_deg, seed):
    train = trains.random_train(family, pulse_count, max_flip_deg, seed)
    assert train.shape == (pulse_count,)
    assert 0 <= train.min() <= train.max() <= max_flip_deg + 1e-9
    np.testing.assert_array_equal(train, trains.random_train(family, pulse_count, max_flip_deg, seed))


def test_spline_interpolates_knots():
    np.testing.assert_allclose(trains.spline([10, 50, 20, 70, 30], 101)[::25], [10, 50, 20, 70, 30])


def test_lobes_have_requested_peaks_and_gaps():
    lobes_deg = trains.lobes([30, 60], 420, floor_deg=5, gap=10).reshape(2, 210)
    np.testing.assert_allclose(lobes_deg.max(axis=1), [30, 60], atol=0.01)
    assert (lobes_deg[:, 200:] == 0).all()
    assert (lobes_deg[:, :200] > 5).all()


def test_sin_squared_is_half_of_peak_at_quarter_points():
    np.testing.assert_allclose(trains.sin_squared([40], 2), [20, 20])


def test_piecewise_constant_uses_relative_lengths():
    assert trains.piecewise_constant([10, 20], 4, shares=[3, 1]).tolist() == [10, 10, 10, 20]


def test_random_train_error_lists_families():
    with pytest.raises(ValueError, match=r"family = 'spline7'.*spline5"):
        trains.random_train("spline7")
