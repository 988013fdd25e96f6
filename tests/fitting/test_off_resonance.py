"""Matching balanced trains, whose signals depend strongly on B0."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from epgnet import EPG, Dictionary, Sequence, trains

CONSTANT_TR_SEQUENCE = Sequence(
    trains.lobes([35, 70, 45], 400), 12, 6, 20, 180 * np.arange(400), pulse="ideal", spoiling="none"
)
AXES = np.geomspace(100, 5000, 20), np.geomspace(10, 2000, 20)
PULSE_INDICES = np.arange(300)
TR_MS = 11 + 2 * np.sin(PULSE_INDICES / 13)
VARYING_TR_SEQUENCE = Sequence(
    trains.lobes([35, 70], 300), TR_MS, TR_MS / 2, 20, 180 * PULSE_INDICES, pulse="ideal", spoiling="none"
)


def simulate_bloch(t1_ms, t2_ms, b0_hz):
    """Return the signal of `VARYING_TR_SEQUENCE`, from one spin for each tissue."""
    transverse = np.zeros(len(t1_ms), complex)
    longitudinal = 1 - 2 * np.exp(-20 / t1_ms)
    signal = []
    flips = np.deg2rad(VARYING_TR_SEQUENCE.flip_deg)
    for flip, tr_ms, sign in zip(flips, TR_MS, (-1) ** PULSE_INDICES, strict=True):
        rotated_yz = (transverse.imag + 1j * longitudinal) * np.exp(1j * sign * flip)
        excited = transverse.real + 1j * rotated_yz.real
        half_tr_factor = np.exp((2j * np.pi * b0_hz / 1000 - 1 / t2_ms) * tr_ms / 2)
        signal.append(1j * sign * half_tr_factor * excited)
        transverse = excited * half_tr_factor**2
        longitudinal = 1 + (rotated_yz.imag - 1) * np.exp(-tr_ms / t1_ms)
    return np.transpose(signal)


@pytest.fixture(scope="module")
def b0_dictionary():
    axes = np.geomspace(200, 5000, 14), np.geomspace(10, 2000, 14)
    return Dictionary.simulate(VARYING_TR_SEQUENCE, EPG(), *axes, b0_hz=np.arange(-40, 41))


@pytest.fixture(scope="module")
def tissues():
    rng = np.random.default_rng(0)
    t1_ms = np.exp(rng.uniform(np.log(300), np.log(4000), 100))
    return t1_ms, t1_ms * np.exp(rng.uniform(np.log(0.04), np.log(0.4), 100)), rng.uniform(-38, 38, 100)


def test_balanced_match_requires_b0():
    signal = EPG().simulate(CONSTANT_TR_SEQUENCE, 900, 80).signal
    without_b0 = Dictionary.simulate(CONSTANT_TR_SEQUENCE, EPG(), *AXES)
    with pytest.raises(ValueError, match=r"b0_hz, which is not stated.*b0_hz=0"):
        without_b0.match(signal, refine=True, insist=True)
    on_resonance = Dictionary.simulate(CONSTANT_TR_SEQUENCE, EPG(), *AXES, b0_hz=0)
    for maps in (without_b0.match(signal, refine=True, b0_hz=0), on_resonance.match(signal, refine=True)):
        assert (maps.t1_ms, maps.t2_ms) == pytest.approx((900, 80), rel=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("step_hz", [2, 5])
def test_refine_finds_long_t2_between_coarse_b0_steps(step_hz):
    rng = np.random.default_rng(0)
    t2_ms = np.exp(rng.uniform(np.log(400), np.log(1500), 300))
    t1_ms = np.exp(rng.uniform(np.log(1.2 * t2_ms), np.log(4500)))
    images = EPG().simulate(CONSTANT_TR_SEQUENCE, t1_ms, t2_ms, b0_hz=rng.uniform(-35, 35, 300)).signal
    dictionary = Dictionary.simulate(CONSTANT_TR_SEQUENCE, EPG(), *AXES, b0_hz=np.arange(-40, 41, step_hz))
    maps = dictionary.match(images, refine=True)
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms], [t1_ms, t2_ms], rtol=0.01)
    with pytest.raises(ValueError, match=f"steps of {step_hz} Hz.*refine=True, or use steps of at most 1 Hz"):
        dictionary.match(images)


@pytest.mark.slow
@pytest.mark.parametrize("has_b0_map", [False, True])
def test_balanced_scan_gives_t1_t2_and_b0(b0_dictionary, tissues, has_b0_map):
    t1_ms, t2_ms, b0_hz = tissues
    maps = b0_dictionary.match(
        2j * simulate_bloch(*tissues), refine=True, b0_hz=b0_hz if has_b0_map else None
    )
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms], [t1_ms, t2_ms], rtol=0.01)
    np.testing.assert_allclose(maps.b0_hz, b0_hz, atol=0 if has_b0_map else 0.2)
    np.testing.assert_allclose(maps.pd, 2j, rtol=0.01)
    assert list(maps.arrays()) == ["t1_ms", "t2_ms", "b1", "b0_hz", "pd", "score", "at_edge"]


def test_balanced_refinement_agrees_with_scipy_least_squares(b0_dictionary):
    start = np.array([900, 80, 13.3, 1, 0])

    def compute_residuals(x):
        return ((x[3] + 1j * x[4]) * simulate_bloch(*x[:3, None])[0] - voxel).view(float)

    voxel = simulate_bloch(*start[:3, None])[0] + np.random.default_rng(0).normal(0, 0.01, (300, 2)) @ [1, 1j]
    maps = b0_dictionary.match(voxel, refine=True)
    fit = least_squares(compute_residuals, start, x_scale="jac").x
    np.testing.assert_allclose([maps.t1_ms, maps.t2_ms, maps.b0_hz], fit[:3], rtol=2e-3)


def test_b0_map_reveals_conjugation_and_raises_in_radians(b0_dictionary, tissues):
    maps = b0_dictionary.match(simulate_bloch(*tissues).conj(), b0_hz=tissues[2], refine=True)
    assert maps.matched_as == "conjugated"
    np.testing.assert_allclose(maps.t2_ms, tissues[1], rtol=0.01)
    with pytest.raises(ValueError, match="in Hz"):
        b0_dictionary.match(simulate_bloch(*tissues), b0_hz=2 * np.pi * tissues[2])


def test_at_edge_marks_b0_beyond_its_axis(b0_dictionary):
    maps = b0_dictionary.match(simulate_bloch(*np.array([[900, 900], [80, 80], [41.5, 30]])))
    assert maps.at_edge.tolist() == [True, False]


def test_refine_finds_b0_of_a_short_t2_many_steps_from_its_atom():
    sequence = VARYING_TR_SEQUENCE.replace(tr_ms=10, te_ms=5)
    axes = np.geomspace(100, 5000, 8), np.geomspace(10, 200, 6)
    dictionary = Dictionary.simulate(sequence, EPG(), *axes, b0_hz=np.arange(-30, 30, 0.25))
    t1_ms, t2_ms, b0_hz = np.random.default_rng(0).uniform([300, 15, -4], [900, 80, 4], (50, 3)).T
    maps = dictionary.match(EPG().simulate(sequence, t1_ms, t2_ms, b0_hz=b0_hz).signal, refine=True)
    np.testing.assert_allclose(maps.b0_hz, b0_hz, atol=0.2)
