import numpy as np
import pytest

from epgnet import EPG, Dictionary, Pulse, Sequence, datasets


def test_noiseless_images_match_to_true_maps(lobes):
    phantom = datasets.brain_phantom()
    sequence = lobes.replace(pulse=Pulse.ideal())
    t1_ms, t2_ms = np.unique([phantom.t1_ms[phantom.mask], phantom.t2_ms[phantom.mask]], axis=1)
    dictionary = Dictionary(sequence, EPG().simulate(sequence, t1_ms, t2_ms).signal, t1_ms, t2_ms)
    maps = dictionary.match(phantom.images(sequence, EPG()))
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms], [phantom.t1_ms, phantom.t2_ms], rtol=1e-9)
    np.testing.assert_allclose(np.nan_to_num(maps.pd), phantom.pd, rtol=1e-6)
    assert 850 < np.nanmedian(maps.t1_ms) < 1400


def test_noise_has_requested_deviation_in_each_channel(lobes):
    phantom = datasets.brain_phantom()
    background = phantom.images(lobes.replace(pulse=Pulse.ideal()), EPG(), noise=0.02)[~phantom.mask]
    assert [background.real.std(), background.imag.std()] == pytest.approx([0.02, 0.02], rel=0.01)


def test_brain_phantom_of_224_only_pads_slice():
    cropped = datasets.brain_phantom()
    padded = datasets.brain_phantom(224)
    assert (cropped.mask.shape, padded.mask.shape) == ((189, 153), (224, 224))
    np.testing.assert_array_equal(padded.t2_ms[padded.mask], cropped.t2_ms[cropped.mask])
    np.testing.assert_array_equal(padded.grey_matter[padded.mask], cropped.grey_matter[cropped.mask])


@pytest.mark.parametrize("shape", [(64, 64), (75, 41), (50, 90), (300, 300)])
def test_brain_phantom_of_any_shape_holds_whole_brain_in_square_voxels(shape):
    phantom = datasets.brain_phantom(shape)
    row_count, column_count = (np.ptp(indices) + 1 for indices in np.nonzero(phantom.mask))
    assert phantom.mask.shape == shape
    assert phantom.mask[1:-1, 1:-1].sum() == phantom.mask.sum()
    assert row_count / column_count == pytest.approx(176 / 140, rel=0.05)
    assert not (phantom.white_matter & phantom.grey_matter).any()
    assert np.median(phantom.t1_ms[phantom.white_matter]) == pytest.approx(850, rel=0.05)
    assert np.median(phantom.t1_ms[phantom.grey_matter]) == pytest.approx(1400, rel=0.15)


@pytest.mark.parametrize("shape", [0, 64.0, "big", (64, 64, 64), (64, 10**6)])
def test_brain_phantom_rejects_invalid_shape(shape):
    with pytest.raises(ValueError, match="shape = "):
        datasets.brain_phantom(shape)


def test_phantom_fractions_sum_to_one_and_weight_mixed_images():
    phantom = datasets.brain_phantom(24)
    np.testing.assert_allclose(phantom.fractions.sum(axis=-1), phantom.mask)
    np.testing.assert_array_equal(phantom.fractions[..., 0] > 0.5, phantom.white_matter)
    sequence = Sequence.spin_echo([180] * 4, 10, pulse="ideal")
    decays = np.exp(-10 * np.arange(1, 5) / phantom.components["t2_ms"][:, None])
    expected = phantom.pd[..., None] * (phantom.fractions @ decays)
    np.testing.assert_allclose(abs(phantom.images(sequence, EPG(), mixed=True)), expected, atol=1e-5)
