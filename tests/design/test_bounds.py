import numpy as np
import pytest
from bound_arrays import stack_bounds
from helpers import load_reference, simulate_isochromat_derivatives
from hypothesis import given
from hypothesis import strategies as st

from epgnet import EPG, Interpolated, Pulse, Sequence, Surrogate, crlb, monte_carlo


def compute_unit_bounds(jacobian):
    """Return the standard deviations for unit noise, from a Jacobian (parameters, samples)."""
    return np.sqrt(np.diag(np.linalg.inv((jacobian.conj() @ jacobian.T).real)))


def compute_textbook_bounds(signal, d_log_t1, d_log_t2, t1_ms, t2_ms, noise):
    """Return the bounds on T1, T2 and PD, with the real and imaginary parts of PD as unknowns."""
    jacobian = np.array([d_log_t1 / t1_ms, d_log_t2 / t2_ms, signal, 1j * signal], complex)
    return noise * compute_unit_bounds(jacobian)[:3]


@pytest.mark.parametrize("name", ["lobes_ideal", "lobes_gaussian", "rf_spoiled_sinc"])
def test_crlb_matches_brute_force_references(name):
    sequence, (t1_ms, t2_ms, b1), outputs = load_reference(name)
    expected = [
        compute_textbook_bounds(*outputs[:, index], t1_ms[index], t2_ms[index], 0.02)
        for index in range(t1_ms.size)
    ]
    actual = crlb(sequence, EPG(1e-4), t1_ms, t2_ms, noise=0.02, b1=b1)
    np.testing.assert_allclose(
        np.stack([actual.t1_ms, actual.t2_ms, actual.pd], axis=-1), expected, rtol=3e-3
    )
    assert actual.pd.dtype == np.float64


def test_crlb_treats_phase_of_pd_as_unknown():
    sequence = Sequence(np.linspace(30, 80, 12), 10, 4, 200, np.arange(12) ** 3, pulse=Pulse.ideal())
    outputs = simulate_isochromat_derivatives(sequence, 500, 100)
    actual = stack_bounds(crlb(sequence, EPG(), 500, 100))
    np.testing.assert_allclose(actual, compute_textbook_bounds(*outputs, 500, 100, 0.01), rtol=1e-3)
    bounds_with_known_phase = 0.01 * compute_unit_bounds(outputs)[[1, 2, 0]]
    assert (actual / [500, 100, 1] > 1.001 * bounds_with_known_phase).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("flip_deg", [[0] * 50, [30, 40], [30], [0, 0, 40, 0, 0]])
def test_crlb_is_infinite_for_singular_fisher_matrix(flip_deg):
    sequence = Sequence(flip_deg, 10, 4, 20, pulse="gaussian")
    assert np.isposinf(stack_bounds(crlb(sequence, EPG(), [900, 500], 80))).all()


@given(seed=st.integers(0, 1000))
def test_crlb_does_not_fall_with_fewer_samples(lobes, seed):
    undersampled = lobes.replace(sampled=np.random.default_rng(seed).random(300) < 0.7)
    undersampled_bounds = stack_bounds(crlb(undersampled, EPG(), 900, 80))
    assert (undersampled_bounds >= 0.999 * stack_bounds(crlb(lobes, EPG(), 900, 80))).all()


def test_crlb_accepts_any_simulator_tissue_shape_and_sequence_list(lobes):
    t1_ms = np.geomspace(500, 1500, 40)[:, None]
    t2_ms = np.geomspace(40, 150, 50)
    actual = stack_bounds(crlb([lobes, lobes.replace(tr_ms=8)], Interpolated(Surrogate()), t1_ms, t2_ms))
    assert actual.shape == (2, 40, 50, 3)
    expected = stack_bounds(crlb(lobes, EPG(), t1_ms[30, 0], t2_ms[45]))
    np.testing.assert_allclose(actual[0, 30, 45], expected, rtol=0.03)
    assert crlb(lobes, EPG(), [], 80).pd.shape == (0,)


@pytest.mark.slow
@given(t2_ms=st.floats(20, 300))
def test_crlb_of_perfect_spin_echoes_is_that_of_exponential_decay(spin_echo_sequence, t2_ms):
    te_ms = 10 * np.arange(1, 9)
    jacobian = np.exp(-te_ms / t2_ms) * np.array([te_ms / t2_ms**2, np.ones(8)])
    expected = 0.01 * compute_unit_bounds(jacobian)
    with_known_t1 = stack_bounds(crlb(spin_echo_sequence, EPG(), 1000, t2_ms, unknown="t2_ms"))
    np.testing.assert_allclose(with_known_t1, expected, rtol=1e-3)
    with_unknown_t1 = stack_bounds(crlb(spin_echo_sequence, EPG(), 1000, t2_ms))
    np.testing.assert_allclose(with_unknown_t1, [np.inf, *expected], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sequence_fixture", "name", "value"),
    [
        ("fisp_sequence", "b1", 0.9),
        ("balanced_sequence", "b0_hz", 12),
        ("diffusion_sequence", "diffusion_um2_ms", 2),
    ],
)
def test_crlb_with_third_unknown_matches_finite_differences(request, sequence_fixture, name, value):
    sequence = request.getfixturevalue(sequence_fixture)
    tissue = {"t1_ms": 900, "t2_ms": 80, name: value}

    def simulate_scaled(key, factor):
        return (
            EPG(states=76).simulate(sequence, **tissue | {key: tissue[key] * factor}).signal.astype(complex)
        )

    derivatives = [
        (simulate_scaled(key, 1.003) - simulate_scaled(key, 0.997)) / (0.006 * tissue[key]) for key in tissue
    ]
    signal = simulate_scaled(name, 1)
    expected = 0.01 * compute_unit_bounds(np.array([*derivatives, signal, 1j * signal]))[:4]
    actual = crlb(sequence, EPG(), **tissue, unknown=[name, "t2_ms", "t1_ms", "pd"])
    assert list(vars(actual)) == [*tissue, "pd"]
    np.testing.assert_allclose(stack_bounds(actual), expected, rtol=0.01)


@pytest.mark.slow
def test_crlb_is_infinite_only_for_unidentifiable_parameters(fisp_sequence):
    flash_sequence = fisp_sequence.replace(spoiling="ideal")
    flash_bounds = crlb(flash_sequence, EPG(), 900, 80)
    assert np.isposinf([flash_bounds.t2_ms, flash_bounds.pd]).all()
    assert flash_bounds.t1_ms == pytest.approx(crlb(flash_sequence, EPG(), 900, 80, unknown="t1_ms").t1_ms)

    # In a spoiled train, B0 only rotates the phase of PD.
    actual = stack_bounds(crlb(fisp_sequence, EPG(), 900, 80, unknown=["t1_ms", "t2_ms", "b0_hz"]))
    expected = np.insert(stack_bounds(crlb(fisp_sequence, EPG(), 900, 80)), 2, np.inf)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_crlb_interpolates_complex_signals(balanced_sequence):
    t1_ms, t2_ms, b0_hz = np.meshgrid(np.geomspace(500, 1500, 25), np.geomspace(40, 150, 25), [0, 9])
    arguments = {"t1_ms": t1_ms, "t2_ms": t2_ms, "b0_hz": b0_hz, "unknown": ["t1_ms", "t2_ms", "b0_hz"]}
    actual = stack_bounds(crlb(balanced_sequence, Interpolated(EPG()), **arguments))
    expected = stack_bounds(crlb(balanced_sequence, EPG(), **arguments))
    np.testing.assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("function", [crlb, monte_carlo])
def test_bounds_are_nan_for_tissue_with_nan(fisp_sequence, function):
    actual = stack_bounds(function(fisp_sequence, EPG(), [[900, np.nan]], 80, b1=[[1], [np.nan]]))
    assert np.isfinite(actual[0, 0]).all()
    assert np.isnan(actual.reshape(4, 3)[1:]).all()
    assert np.isnan(stack_bounds(function(fisp_sequence, Interpolated(EPG()), np.nan, 80))).all()


@pytest.mark.parametrize("function", [crlb, monte_carlo])
@pytest.mark.parametrize("override", [{"noise": 0}, {"noise": [1, 2]}, {"simulator": "EPG"}, {"t1_ms": 0.9}])
def test_bounds_error_names_invalid_argument(lobes, function, override):
    with pytest.raises(ValueError, match=next(iter(override))):
        function(lobes, **{"simulator": EPG(), "t1_ms": 900, "t2_ms": 80} | override)


@pytest.mark.parametrize("override", [{"unknown": "t3_ms"}, {"unknown": []}, {"b0": 3}, {"b0_hz": np.inf}])
def test_crlb_error_names_invalid_unknown_or_parameter(fisp_sequence, override):
    with pytest.raises(ValueError, match=next(iter(override))):
        crlb(fisp_sequence, EPG(), 900, 80, **override)


def test_bounds_attribute_error_explains_known_parameter(fisp_sequence):
    with pytest.raises(AttributeError, match="b1, which was taken as known"):
        _ = crlb(fisp_sequence, EPG(), 900, 80).b1
