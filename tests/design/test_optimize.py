import numpy as np
import pytest
from bound_arrays import stack_bounds

from epgnet import EPG, Pulse, Sequence, Signals, Surrogate, crlb, optimize_flips

PAPER_SEQUENCE = Sequence(5 + 55 * np.sin(np.pi * np.arange(336) / 112) ** 2, 8.7, 4.9, 20, pulse="gaussian")
SHORT_SEQUENCE = Sequence(np.full(60, 20), 10, 4, 20, pulse=Pulse.ideal())
TISSUES = {"t1_ms": [900, 500], "t2_ms": [85, 65]}


def compute_variance_ratios(sequence, start):
    """Return each variance (3, tissues) divided by that of `start`, according to a converged EPG."""
    after = stack_bounds(crlb(sequence, EPG(1e-4), **TISSUES))
    before = stack_bounds(crlb(start, EPG(1e-4), **TISSUES))
    return (after / before).T ** 2


@pytest.fixture(scope="module")
def spline_design():
    return optimize_flips(PAPER_SEQUENCE, Surrogate(), **TISSUES, knots=11, max_flip_deg=90, seed=0)


@pytest.mark.slow
def test_optimize_flips_solves_problem_of_paper(spline_design):
    ratios = compute_variance_ratios(spline_design.sequence, PAPER_SEQUENCE)
    assert spline_design.objective == pytest.approx(ratios.mean(), rel=3e-3)
    assert ratios.mean() <= 0.55
    assert (ratios < 1).all()
    assert ratios.mean(axis=1).argmin() == 1  # T2 improves most
    np.testing.assert_allclose(
        (spline_design.after.t2_ms / spline_design.before.t2_ms) ** 2, ratios[1], rtol=5e-3
    )
    assert spline_design.sequence == PAPER_SEQUENCE.replace(flip_deg=spline_design.trains[-1])
    assert spline_design.trains.min() >= 0
    assert spline_design.trains.max() <= 90
    assert (np.diff(spline_design.history) <= 0).all()
    assert f"{spline_design.objective:.3f}" in repr(spline_design)


@pytest.mark.slow
def test_free_search_improves_on_spline_by_three_percent(spline_design):
    design = optimize_flips(PAPER_SEQUENCE, Surrogate(), **TISSUES, free=True)
    np.testing.assert_array_equal(design.history[: design.generations], spline_design.history)
    assert compute_variance_ratios(design.sequence, PAPER_SEQUENCE).mean() < 0.97 * spline_design.objective
    assert design.trains.min() >= 0
    assert design.trains.max() <= 90


@pytest.mark.slow
@pytest.mark.parametrize("free", [False, True])
def test_optimize_flips_satisfies_every_limit_in_every_train(free):
    limits = {"min_flip_deg": 5, "max_flip_deg": 50, "max_rms_flip_deg": 25, "max_step_deg": 2}
    design = optimize_flips(
        SHORT_SEQUENCE, EPG(), **TISSUES, knots=5, generations=15, free=free, restarts=1, **limits
    )
    trains = np.vstack([design.trains, design.sequence.flip_deg])
    assert trains.min() >= 5
    assert trains.max() <= 50
    assert np.abs(np.diff(trains)).max() <= 2
    assert np.sqrt(np.mean(trains**2, axis=1)).max() <= 25
    assert design.objective < 1


def test_optimize_flips_keeps_better_start_only_if_feasible():
    start = optimize_flips(
        SHORT_SEQUENCE, EPG(), **TISSUES, knots=4, generations=5, free=True, restarts=0
    ).sequence
    unconstrained_design = optimize_flips(start, EPG(), **TISSUES, knots=2, generations=2)
    assert unconstrained_design.sequence == start
    assert unconstrained_design.objective == pytest.approx(1)
    constrained_design = optimize_flips(start, EPG(), **TISSUES, knots=2, generations=2, max_flip_deg=20)
    assert constrained_design.sequence.flip_deg.max() <= 20
    assert constrained_design.objective > 1


def test_weights_select_which_variance_improves():
    def compute_ratios_for_weights(weights):
        design = optimize_flips(SHORT_SEQUENCE, EPG(), **TISSUES, knots=4, generations=12, weights=weights)
        return compute_variance_ratios(design.sequence, SHORT_SEQUENCE)

    t1_weighted_ratios = compute_ratios_for_weights([1, 0, 0])
    t2_weighted_ratios = compute_ratios_for_weights([[0, 1, 0], [0, 2, 0]])
    assert (t1_weighted_ratios[0] < t2_weighted_ratios[0]).all()
    assert (t2_weighted_ratios[1] < t1_weighted_ratios[1]).all()


def test_optimize_flips_simulates_one_batch_per_generation_and_follows_seed():
    class RecordingSimulator:
        def __init__(self):
            self.batch_sizes = []

        def simulate(self, sequence, *tissues, derivatives):
            self.batch_sizes.append(len(sequence) if isinstance(sequence, list) else 1)
            return EPG().simulate(sequence, *tissues, derivatives=derivatives)

    def design_sequence(simulator, seed):
        return optimize_flips(
            SHORT_SEQUENCE, simulator, **TISSUES, knots=6, generations=3, seed=seed
        ).sequence

    simulator = RecordingSimulator()
    sequence = design_sequence(simulator, seed=1)
    assert simulator.batch_sizes == [1, 30, 30, 30, 30]
    assert sequence == design_sequence(EPG(), seed=1)
    assert sequence != design_sequence(EPG(), seed=2)


def test_optimize_flips_uses_epg_outside_network_domain():
    design = optimize_flips(PAPER_SEQUENCE, Surrogate(), **TISSUES, knots=3, generations=2, max_flip_deg=170)
    assert design.objective == pytest.approx(
        compute_variance_ratios(design.sequence, PAPER_SEQUENCE).mean(), rel=3e-3
    )


def test_optimize_flips_repeats_search_with_epg_for_inaccurate_simulator(fisp_sequence):
    class InaccurateSimulator:
        def simulate(self, sequence, *tissues, derivatives):
            exact = EPG().simulate(sequence, *tissues, derivatives=derivatives)
            return Signals(exact.signal, exact.d_log_t1, exact.d_log_t2 + 0.2 * exact.signal[..., ::-1])

    actual = optimize_flips(fisp_sequence, InaccurateSimulator(), 900, 80, knots=4, generations=5)
    expected = optimize_flips(fisp_sequence, EPG(), 900, 80, knots=4, generations=5)
    assert actual.sequence == expected.sequence


def test_optimize_flips_raises_refocusing_angles_to_180_degrees(spin_echo_sequence):
    start = spin_echo_sequence.replace(flip_deg=[100] * 8)
    design = optimize_flips(start, EPG(), 900, 80, unknown="t2_ms", generations=15, free=True, restarts=0)
    assert design.sequence.excitation == start.excitation
    assert design.sequence.flip_deg.max() > 170
    bounds_at_180_deg = stack_bounds(crlb(spin_echo_sequence, EPG(), 900, 80, unknown="t2_ms"))
    objective_at_180_deg = np.mean((bounds_at_180_deg / stack_bounds(design.before)) ** 2)
    assert design.objective < 1.001 * objective_at_180_deg < 1
    assert "T1" not in repr(design)


def test_optimize_flips_lowers_bound_of_b1(fisp_sequence):
    unknown = ["t1_ms", "t2_ms", "b1"]
    design = optimize_flips(
        fisp_sequence, EPG(), 900, 80, unknown=unknown, weights=[0, 0, 1, 0], knots=5, generations=8
    )
    assert design.objective == pytest.approx((design.after.b1 / design.before.b1) ** 2, rel=1e-2)
    assert design.objective < 0.5
    assert "B1" in repr(design)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"min_flip_deg": 40, "max_rms_flip_deg": 30}, "max_rms_flip_deg = 30.*min_flip_deg = 40"),
        ({"min_flip_deg": 95}, "max_flip_deg = 90.*min_flip_deg = 95"),
        ({"max_flip_deg": 1.57}, "degrees"),
        ({"max_step_deg": 0}, "max_step_deg"),
        ({"knots": 61}, "knots = 61"),
        ({"weights": [1, 1]}, "weights"),
        ({"weights": [0, 0, 0]}, "weights"),
        ({"t1_ms": []}, "0 tissues"),
        ({"sequence": SHORT_SEQUENCE.replace(flip_deg=0)}, "cannot distinguish"),
        ({"simulator": Surrogate()}, "no shipped network"),
    ],
)
def test_optimize_flips_error_names_invalid_argument(override, message):
    with pytest.raises(ValueError, match=message):
        optimize_flips(
            **{"sequence": SHORT_SEQUENCE, "simulator": EPG(), "t1_ms": 900, "t2_ms": 80} | override
        )


def test_design_summary_states_rf_energy_and_peak_b1():
    """A block pulse of 1 ms rotates by 360 degrees at 1,000 Hz, which is 23.5 uT."""
    start = Sequence(np.full(40, 18), 10, 4, ti_ms=20, pulse=Pulse([1], 1, 0))
    design = optimize_flips(start, EPG(), 900, 80, min_flip_deg=35.99, max_flip_deg=36, generations=1)
    assert "RF energy  +300%" in repr(design)
    assert "peak B1    1.17 -> 2.35 uT" in repr(design)
