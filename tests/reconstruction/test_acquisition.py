import numpy as np
import pytest
from kspace_scans import compute_dft_factors

from epgnet import EPG, Pulse, datasets
from epgnet.reconstruction import acquire, radial, simulate_coils, spiral


@pytest.fixture(scope="module")
def sequence(lobes):
    return lobes.replace(pulse=Pulse.ideal())


@pytest.mark.parametrize("phase_deg", [0, np.arange(300) ** 2])
def test_acquire_equals_direct_dft_of_each_frame(sequence, phase_deg):
    shape = (33, 24)
    sequence = sequence.replace(phase_deg=phase_deg)
    phantom = datasets.brain_phantom(shape)
    trajectory = spiral(shape, 300)
    dft_factors = compute_dft_factors(trajectory, shape)
    frames = simulate_coils(shape, 3)[..., None] * phantom.images(sequence, EPG())
    expected = np.einsum("cyxt,tpy,tpx->ctp", frames, *dft_factors, optimize=True) / np.sqrt(33 * 24)
    actual = acquire(phantom, sequence, EPG(), trajectory, coils=3).data
    assert np.linalg.norm(actual - expected) < 2e-4 * np.linalg.norm(expected)


def test_noise_is_seeded_and_has_requested_deviation(sequence):
    def acquire_data(noise, seed):
        return acquire(datasets.brain_phantom(16), sequence, EPG(), coils=2, noise=noise, seed=seed).data

    noisy_data = acquire_data(noise=0.01, seed=0)
    noise_values = noisy_data - acquire_data(noise=0, seed=0)
    assert [noise_values.real.std(), noise_values.imag.std()] == pytest.approx([0.01, 0.01], rel=0.02)
    np.testing.assert_array_equal(noisy_data, acquire_data(noise=0.01, seed=0))
    assert (noisy_data != acquire_data(noise=0.01, seed=1)).all()


def test_simulated_coils_are_normalized_and_strongest_on_their_side():
    coils = simulate_coils((41, 41), 4)
    np.testing.assert_allclose(np.linalg.norm(coils, axis=0), 1, rtol=1e-5)
    assert list(np.abs(coils[:, [40, 20, 0, 20], [20, 40, 20, 0]]).argmax(axis=0)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trajectory": radial(16, 299)}, "the sequence has 300 samples"),
        ({"coils": 0}, "coils = 0"),
        ({"coils": np.ones((16, 16, 4))}, r"shape \(coils, 16, 16\)"),
        ({"noise": -1}, "noise = -1"),
    ],
)
def test_acquire_names_invalid_argument(sequence, options, message):
    with pytest.raises(ValueError, match=message):
        acquire(datasets.brain_phantom(16), sequence, EPG(), **options)
