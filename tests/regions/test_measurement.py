import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from region_samples import LABELS, REFERENCE_T2_MS, T2_MS, create_maps
from scipy import ndimage

from epgnet.regions import measure


def test_measure_gives_closed_form_statistics():
    actual = measure(create_maps(assumed=("t1_ms", "b1")), LABELS, REFERENCE_T2_MS | {9: 5})
    assert (actual.parameter, actual.label.tolist()) == ("t2_ms", [1, 2, 7])
    assert (actual.voxels.tolist(), actual.at_edge.tolist()) == ([2, 2, 2], [0, 0, 1])
    assert actual.error_percent == pytest.approx([200 / 9, -200 / 11, 0])
    assert actual.agreement == pytest.approx((0, -39.2, 39.2))  # differences of 20%, -20% and 0
    assert "median 18.2%, largest 22.2%" in str(actual)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:scipy")
@given(st.integers(0, 2**32 - 1))
def test_measure_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(9, 8, 7))
    labels = 3 * rng.integers(0, 6, (9, 8, 7))
    actual = measure(values, labels.astype(np.float32))
    assert actual.mean == pytest.approx(ndimage.mean(values, labels, actual.label))
    assert actual.median == pytest.approx(ndimage.median(values, labels, actual.label))
    variance = ndimage.variance(values, labels, actual.label) * actual.voxels / (actual.voxels - 1)
    assert actual.sd**2 == pytest.approx(variance)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((create_maps(), LABELS), "Choose one"),
        ((create_maps(), LABELS, None, "b0_hz"), "but not b0_hz"),
        ((T2_MS, LABELS.T), "labels has shape"),
        ((T2_MS, LABELS / 2), "nearest neighbour"),
        ((T2_MS, 0 * LABELS), "0 regions"),
        ((T2_MS * np.nan, LABELS), "NaN in every region"),
        ((T2_MS, LABELS, [90, 55, 1000]), "reference = "),
    ],
)
def test_measure_raises_for_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        measure(*arguments)
