"""`Dictionary.fit_fractions` on mixtures of known fractions."""

import numpy as np
import pytest
from scipy.optimize import nnls

import epgnet
from epgnet import EPG, Dictionary, Sequence

SEQUENCE = Sequence(epgnet.trains.lobes([35, 70, 45], 240), tr_ms=12, te_ms=3, ti_ms=20, pulse="ideal")
SPIN_ECHO = Sequence.spin_echo([180] * 32, 10, pulse="ideal")
COMPONENTS = {"t1_ms": np.array([850.0, 1400, 4000]), "t2_ms": np.array([60.0, 90, 1500])}
AXES = {"t1_ms": np.geomspace(100, 5000, 30), "t2_ms": np.geomspace(10, 2000, 30)}
FRACTIONS = np.random.default_rng(0).dirichlet([0.5] * 3, 200)


@pytest.fixture(scope="module")
def fisp_dictionary():
    return Dictionary.simulate(SEQUENCE, EPG(), **AXES)


@pytest.fixture(scope="module")
def echo_dictionary():
    return Dictionary.simulate(SPIN_ECHO, EPG(), 1000, np.geomspace(10, 2000, 60), np.linspace(0.7, 1.1, 9))


def simulate_mixtures(sequence=SEQUENCE, fractions=FRACTIONS, components=COMPONENTS):
    return fractions @ EPG().simulate(sequence, **components).signal


def add_noise(images, noise):
    return images + np.random.default_rng(1).normal(0, noise, (*images.shape, 2)) @ [1, 1j]


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_fit_fractions_recovers_fractions_pd_and_phase(fisp_dictionary):
    rng = np.random.default_rng(2)
    pd = rng.uniform(2, 3, 200) * np.exp(2j * np.pi * rng.random(200))
    result = fisp_dictionary.fit_fractions(pd[:, None] * simulate_mixtures(), components=COMPONENTS)
    np.testing.assert_allclose(result.values, FRACTIONS, atol=1e-5)
    np.testing.assert_allclose(result.pd, pd, rtol=1e-5)
    np.testing.assert_allclose(result.score, 1)
    np.testing.assert_array_equal(result.t2_ms, COMPONENTS["t2_ms"])
    assert not result.searched


def test_fit_fractions_equals_scipy_at_the_best_of_all_phases(fisp_dictionary):
    images = add_noise(simulate_mixtures()[:4], 0.02)
    result = fisp_dictionary.fit_fractions(images, components=COMPONENTS)
    matrix = EPG().simulate(SEQUENCE, **COMPONENTS).signal.T.astype(float)
    phases = np.exp(1j * np.r_[np.linspace(-0.1, 0.1, 401), np.linspace(0, 2 * np.pi, 36)])
    for voxel, values, pd in zip(images, result.values, result.pd, strict=True):
        models = [phase * nnls(matrix, (voxel / phase).real)[0] for phase in phases]
        expected = min(models, key=lambda weights: np.linalg.norm(matrix @ weights - voxel))
        np.testing.assert_allclose(values * pd, expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("is_given", [True, False])
def test_fit_fractions_of_brain_phantom_has_rms_error_under_two_percent(is_given):
    flips = epgnet.trains.lobes([35, 45, 70, 45, 25], pulses=1000)
    sequence = Sequence(flips, tr_ms=12, te_ms=3, ti_ms=20, pulse="sinc")
    simulator = epgnet.Interpolated(EPG())
    phantom = epgnet.datasets.brain_phantom(48)
    images = phantom.images(sequence, simulator, noise=0.005, mixed=True)
    dictionary = Dictionary.simulate(sequence, simulator)
    result = dictionary.fit_fractions(images, components=phantom.components if is_given else None)
    np.testing.assert_array_equal(result.foreground, phantom.mask)
    assert np.isnan(result.values[~phantom.mask]).all()
    assert compute_rms((result.values - phantom.fractions)[phantom.mask]) < 0.02
    np.testing.assert_allclose(result.t1_ms, phantom.components["t1_ms"], rtol=0.02)
    np.testing.assert_allclose(result.t2_ms, phantom.components["t2_ms"], rtol=0.03)


@pytest.mark.parametrize("components", [{"t2_ms": [20, 80]}, pytest.param(None, marks=pytest.mark.slow)])
def test_fit_fractions_measures_myelin_water_with_b1_map(echo_dictionary, components):
    rng = np.random.default_rng(3)
    myelin_fractions = rng.uniform(0, 0.3, (500, 1))
    b1 = rng.uniform(0.75, 1.05, 500)
    short, long = (EPG().simulate(SPIN_ECHO, 1000, t2_ms, b1).signal for t2_ms in (20, 80))
    images = add_noise(myelin_fractions * short + (1 - myelin_fractions) * long, 1 / 200)
    result = echo_dictionary.fit_fractions(np.abs(images), components=components, b1=b1)
    assert compute_rms(result.values[:, :1] - myelin_fractions) < 0.025
    np.testing.assert_allclose(result.t2_ms, [20, 80], rtol=0.08)
    assert (result.known, result.assumed) == (("b1",), ("t1_ms",))


def test_fit_fractions_inverts_closed_form_biexponential(echo_dictionary):
    echo_times_ms = 10 * np.arange(1, 33)
    voxel = 300 * np.exp(-echo_times_ms / 25) + 700 * np.exp(-echo_times_ms / 90)
    result = echo_dictionary.fit_fractions(voxel, components={"t2_ms": [25, 90]}, b1=1)
    np.testing.assert_allclose(result.values, [0.3, 0.7], atol=1e-4)
    assert abs(result.pd) == pytest.approx(1000, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_search_finds_number_and_values_of_random_components(fisp_dictionary, seed):
    rng = np.random.default_rng(seed)
    count = 1 + seed % 4
    selection = np.sort(rng.choice(4, count, replace=False))
    components = {
        "t1_ms": (np.array([300, 800, 1500, 3500]) * rng.uniform(0.85, 1.15, 4))[selection],
        "t2_ms": (np.array([25, 60, 130, 700]) * rng.uniform(0.85, 1.15, 4))[selection],
    }
    fractions = rng.dirichlet([0.5] * count, 300)
    images = add_noise(simulate_mixtures(SEQUENCE, fractions, components), 0.001)
    result = fisp_dictionary.fit_fractions(images)
    np.testing.assert_allclose(result.t1_ms, components["t1_ms"], rtol=0.05)
    np.testing.assert_allclose(result.t2_ms, components["t2_ms"], rtol=0.05)
    assert compute_rms(result.values - fractions) < 0.02
    assert not result.is_at_count_limit


@pytest.mark.slow
def test_search_reports_reaching_its_limit(fisp_dictionary):
    result = fisp_dictionary.fit_fractions(simulate_mixtures(), components=2, insist=True)
    assert result.values.shape == (200, 2)
    assert "reached its limit" in result.summary()


@pytest.mark.parametrize(
    ("convert", "matched_as"),
    [
        (np.abs, "as magnitudes"),
        (lambda images: images * np.resize([1, -1], 240), "alternating in sign"),
        (np.negative, "as simulated"),
    ],
)
def test_fit_fractions_detects_storage_convention(fisp_dictionary, convert, matched_as):
    result = fisp_dictionary.fit_fractions(convert(simulate_mixtures()), components=COMPONENTS)
    assert result.matched_as == matched_as
    assert np.isrealobj(result.pd)
    np.testing.assert_allclose(result.values, FRACTIONS, atol=2e-3)


@pytest.mark.parametrize("magnitude", [None, True])
def test_fit_fractions_takes_conjugated_complex_signals(magnitude):
    sequence = SEQUENCE.replace(phase_deg=np.arange(240) ** 2 * 2.0)
    dictionary = Dictionary.simulate(sequence, EPG(), AXES["t1_ms"][::2], AXES["t2_ms"][::2])
    images = (1j * simulate_mixtures(sequence)).conj()
    result = dictionary.fit_fractions(images, components=COMPONENTS, magnitude=magnitude)
    assert result.matched_as == ("by their magnitudes" if magnitude else "conjugated")
    np.testing.assert_allclose(result.values, FRACTIONS, atol=2e-3)


@pytest.mark.parametrize("convert", [np.positive, np.abs])
def test_fit_fractions_takes_coefficients_in_oblique_basis(fisp_dictionary, convert):
    basis = np.linalg.svd(convert(fisp_dictionary.atoms), full_matrices=False).Vh[:12]
    basis = np.tril(np.ones((12, 12))) @ basis
    coefficients = convert(simulate_mixtures()) @ np.linalg.pinv(basis)
    result = fisp_dictionary.fit_fractions(coefficients, basis, COMPONENTS)
    np.testing.assert_allclose(result.values, FRACTIONS, atol=2e-3)


def test_fit_fractions_works_with_loaded_compressed_dictionary(fisp_dictionary, tmp_path):
    fisp_dictionary.compress(8).save(tmp_path / "dictionary.npz")
    dictionary = Dictionary.load(tmp_path / "dictionary.npz")
    result = dictionary.fit_fractions(simulate_mixtures(), components=COMPONENTS)
    np.testing.assert_allclose(result.values, FRACTIONS, atol=1e-4)


def test_fit_fractions_skips_invalid_voxels_and_masked_samples_in_fortran_order(fisp_dictionary):
    images = np.ma.array(np.asfortranarray(simulate_mixtures().reshape(10, 20, -1)))
    images[0, 1] = 0
    images[0, 2, 7] = np.nan
    images[0, 3, 2:] = np.ma.masked
    images[1, :, 30:60] = 100
    images[1, :, 30:60] = np.ma.masked
    result = fisp_dictionary.fit_fractions(images, components=COMPONENTS)
    expected = FRACTIONS.reshape(10, 20, 3).copy()
    expected[0, 1:4] = np.nan
    np.testing.assert_allclose(result.values, expected, atol=1e-4)
    np.testing.assert_array_equal(result.foreground, np.isfinite(expected[..., 0]))


@pytest.mark.parametrize("shape", [(0, 240), (3, 240)])
def test_fit_fractions_without_signal_gives_nan_and_finds_nothing(fisp_dictionary, shape):
    result = fisp_dictionary.fit_fractions(np.zeros(shape), components=COMPONENTS)
    assert result.values.shape == (shape[0], 3)
    assert np.isnan(result.values).all()
    assert result.summary() == "No voxel was fitted."
    with pytest.raises(ValueError, match="no component can be found"):
        fisp_dictionary.fit_fractions(np.zeros(shape))


@pytest.mark.parametrize("components", [COMPONENTS, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("changes", [{"ti_ms": None}, {"flip_deg": 2 * SEQUENCE.flip_deg}])
def test_fit_fractions_rejects_wrong_sequence(fisp_dictionary, changes, components):
    images = add_noise(simulate_mixtures(SEQUENCE.replace(**changes)), 0.005)
    with pytest.raises(ValueError, match="insist=True"):
        fisp_dictionary.fit_fractions(images, components=components)


def test_fit_fractions_accepts_mixture_that_no_single_atom_fits(fisp_dictionary):
    images = add_noise(simulate_mixtures(fractions=np.tile([0.4, 0, 0.6], (40, 1))), 0.005)
    with pytest.raises(ValueError, match="one curve"):
        fisp_dictionary.match(images)
    result = fisp_dictionary.fit_fractions(images, components=COMPONENTS)
    np.testing.assert_allclose(result.values.mean(axis=0), [0.4, 0, 0.6], atol=0.02)


def test_fit_fractions_rejects_first_echo_outlier(echo_dictionary):
    voxel = np.exp(-np.arange(1, 33) / 5) * np.r_[0.4, np.ones(31)]
    with pytest.raises(ValueError, match="first echo"):
        echo_dictionary.fit_fractions(voxel, components={"t2_ms": [20, 50, 200]}, b1=1)


def test_fit_fractions_rejects_wrong_components_unless_insisted(fisp_dictionary):
    components = {"t1_ms": [300, 500], "t2_ms": [30, 50]}
    with pytest.raises(ValueError, match="not the image's tissues"):
        fisp_dictionary.fit_fractions(simulate_mixtures(), components=components)
    assert fisp_dictionary.fit_fractions(simulate_mixtures(), None, components, insist=True).foreground.any()


def test_search_rejects_tissue_beyond_the_grid(echo_dictionary):
    images = np.tile(np.exp(-10 * np.arange(1, 33) / 8), (40, 1))
    with pytest.raises(ValueError, match="edge of the grid"):
        echo_dictionary.fit_fractions(images, b1=1)
    assert echo_dictionary.fit_fractions(images, b1=1, insist=True).at_edge.all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"components": {"t2_ms": [20, 80]}, "b1": None}, "Pass its map"),
        ({"b1": None}, "Pass its map"),
        ({"b1": 100}, "1 is nominal"),
        ({"components": {"t1_ms": [500, 900]}}, "several values of t2_ms"),
        ({"components": {"t2": [20, 80]}}, "t2_ms"),
        ({"components": {"t2_ms": [0.02, 0.08]}}, "seconds"),
        ({"components": {"t2_ms": [20, 80], "b1": [1, 1]}}, "both a map and values"),
        ({"components": {"t2_ms": [20, 80], "t1_ms": [1, 2, 3] * np.array(500)}}, "do not broadcast"),
        ({"components": {"t2_ms": []}}, "1 to 16 values"),
        ({"components": {"t2_ms": np.arange(10, 27)}}, "1 to 16 values"),
        ({"components": {"t2_ms": [80, 80], "t1_ms": [500, 900]}}, "same signal"),
        ({"components": [20, 80]}, "Pass their values"),
        ({"components": 0}, "components"),
        ({"components": True}, "components"),
        ({"simulator": "epg"}, "simulator"),
    ],
)
def test_fit_fractions_rejects_invalid_argument(echo_dictionary, arguments, message):
    with pytest.raises(ValueError, match=message):
        echo_dictionary.fit_fractions(np.exp(-np.arange(1, 33) / 8), **{"b1": 1} | arguments)
