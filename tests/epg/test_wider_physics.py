"""Preparations, other spoiling, spin echoes, off-resonance, diffusion and magnetisation transfer."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_outputs_close, compute_relative_error, load_extended_reference
from hypothesis import given, settings
from hypothesis import strategies as st
from isochromats import draw_random_case, simulate_isochromats, simulate_with_derivatives

from epgnet import EPG, Preparation, Pulse, Sequence, datasets
from epgnet.epg.adjoint import Adjoint
from epgnet.parameters import PARAMETERS
from epgnet.simulator import Signals, stack_outputs

REFERENCE = Path(__file__).parents[1] / "support" / "brute_force"
BLOCK = Pulse([1], 0.5, 0)


def parametrize_files(directory):
    return pytest.mark.parametrize(
        "path", sorted((REFERENCE / directory).glob("*.npz")), ids=lambda p: p.stem
    )


@pytest.mark.slow
@parametrize_files("wider")
def test_wider_physics_matches_independent_references(path):
    sequence, tissue, file = load_extended_reference(path.stem)
    derivative_names = [name for name in PARAMETERS if f"d_{name}" in file]
    out = EPG().simulate(sequence, derivatives=derivative_names, **tissue)
    actual = np.stack([out.signal, *map(out.derivative, derivative_names)])
    assert_outputs_close(
        actual, np.stack([file["signal"], *(file[f"d_{name}"] for name in derivative_names)]), 1e-3
    )


@pytest.mark.slow
@parametrize_files("random")
def test_random_mixture_of_physics_matches_isochromats(path):
    file = dict(np.load(path))
    sequence = Sequence.from_arrays(file)
    tissue = json.loads(str(file["tissue"]))
    assert (sequence, tissue) == draw_random_case(int(path.stem))
    assert_outputs_close(
        stack_outputs(EPG().simulate(sequence, derivatives=list(tissue), **tissue)), file["expected"], 1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 4, 11])
def test_adjoint_matches_central_differences_for_all_physics(seed):
    sequence, tissue = draw_random_case(seed)
    rng = np.random.default_rng(0)
    derivative_names = list(tissue)[-1:]
    epg = EPG(states=20, slice_points=24)
    signals, pullback = Adjoint(20, 24).differentiate(sequence, derivatives=derivative_names, **tissue)
    norms = np.linalg.norm(stack_outputs(signals), axis=-1, keepdims=True)
    weights = rng.normal(size=(*stack_outputs(signals).shape, 2)) @ [1, 1j] / norms

    def compute_cost(train):
        return np.vdot(
            weights,
            stack_outputs(
                epg.simulate(sequence.replace(flip_deg=train), derivatives=derivative_names, **tissue)
            ),
        )

    steps = 0.3 * rng.normal(size=(4, len(sequence)))
    expected = [
        (compute_cost(sequence.flip_deg + step) - compute_cost(sequence.flip_deg - step)).real / 2
        for step in steps
    ]
    assert compute_relative_error(steps @ pullback(Signals.of(weights, derivative_names)), expected) < 2e-3


@settings(max_examples=20)
@given(flip=st.floats(5, 120), t1=st.floats(200, 1500), t2=st.floats(20, 200), b0=st.floats(-80, 80))
def test_steady_states_follow_ernst_and_freeman_hill(flip, t1, t2, b0):
    e1 = np.exp(-10 / t1)
    e2 = np.exp(-10 / t2)
    cos = np.cos(np.deg2rad(flip))
    sin = np.sin(np.deg2rad(flip))
    spoiled = Sequence(np.full(2000, flip), 10, 5, pulse="ideal", spoiling="ideal")
    ernst = sin * (1 - e1) / (1 - e1 * cos) * e2**0.5
    assert abs(EPG().simulate(spoiled, t1, t2, b0_hz=b0).signal[-1]) == pytest.approx(ernst, rel=1e-3)

    balanced = spoiled.replace(spoiling="none", phase_deg=180 * np.arange(2000))
    turn = np.pi + b0 * np.pi / 50
    denominator = (1 - e1 * cos) * (1 - e2 * np.cos(turn)) - e2 * (e1 - cos) * (e2 - np.cos(turn))
    expected = (1 - e1) * sin * abs(1 - e2 * np.exp(1j * turn)) / denominator * e2**0.5
    assert abs(EPG().simulate(balanced, t1, t2, b0_hz=b0).signal[-1]) == pytest.approx(expected, rel=1e-3)


def test_perfect_spin_echoes_decay_with_t2_whatever_b0():
    signal = EPG().simulate(Sequence.spin_echo([180] * 20, 10, pulse="ideal"), 900, 80, b0_hz=[0, 37]).signal
    np.testing.assert_allclose(signal, [np.exp(-10 * np.arange(1, 21) / 80)] * 2, atol=2e-5)


@pytest.mark.slow
def test_finely_sampled_adiabatic_pulse_matches_isochromats():
    t = np.linspace(-5.3, 5.3, 4001)
    field = 700 * (1 / np.cosh(t)) ** (1 + 4.9j)
    sequence = Sequence([20], 10, 3, pulse=BLOCK, preparations={0: Preparation(field, 10, 5)})
    for tissue in ({"b1": 0.45, "b0_hz": 300}, {"b1": 1.2, "b0_hz": -50, "bound_fraction": 0.2}):
        expected = simulate_isochromats(sequence, 1200, 45, **tissue)
        assert compute_relative_error(EPG().simulate(sequence, 1200, 45, **tissue).signal, expected) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("t1_ms", [900, 1000 / 38])  # at the second, both pools relax at one rate
def test_empty_bound_pool_has_a_derivative(t1_ms):
    sequence = Sequence(np.linspace(20, 70, 12), 12, 3, 20, pulse=BLOCK)
    actual = EPG().simulate(sequence, t1_ms, 20, derivatives="bound_fraction")
    expected = simulate_with_derivatives(
        sequence, ["bound_fraction"], t1_ms=t1_ms, t2_ms=20, bound_fraction=0
    )
    assert_outputs_close(stack_outputs(actual), expected, 1e-3)


@pytest.mark.slow
def test_signals_match_measured_tubes_with_no_free_parameter():
    try:
        manganese, albumin = datasets.tubes()
    except OSError as reason:
        pytest.skip(str(reason))
    for tube, tissue, limit in ((manganese, manganese.tissue, 0.03), (albumin, albumin.two_pools, 0.02)):
        actual = np.abs(EPG().simulate(tube.sequences, **tissue).signal)
        assert compute_relative_error(actual, tube.signals).max() < limit


@pytest.mark.parametrize(
    ("change", "others", "message"),
    [
        ({"pulse": "ideal"}, {"bound_fraction": 0.1}, "bound_fraction needs a pulse that takes time"),
        ({}, {"diffusion_um2_ms": 1}, "diffusion_um2_ms.*Give the sequence a spoiler_cycles_per_mm"),
        ({"spoiling": "none"}, {"derivatives": "diffusion_um2_ms"}, "spoiling = 'none'.*Leave it out"),
        ({}, {"bound_fraction": 12}, "bound_fraction = 12.*not percent"),
        ({}, {"t2_star_ms": 30}, "t2_star_ms is not a tissue parameter"),
        ({}, {"derivatives": ["T1"]}, "derivatives = 'T1'.*t1_ms"),
    ],
)
def test_unmodelled_parameter_error_names_argument(lobes, change, others, message):
    with pytest.raises(ValueError, match=message):
        EPG().simulate(lobes.replace(**change), 900, 80, **others)


def test_missing_derivative_error_names_keyword(lobes):
    with pytest.raises(ValueError, match=r"derivatives=\['b1'\]"):
        EPG().simulate(lobes, 900, 80, derivatives=True).derivative("b1")
