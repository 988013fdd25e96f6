"""Design a flip-angle train."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler import blas
from epgnet._utils import validation
from epgnet._utils.messages import Message, format_argument_value
from epgnet._utils.types import FloatArray
from epgnet.design.bounds import Bounds, crlb, validate_unknown
from epgnet.design.free_search import search_free_trains
from epgnet.design.limits import FlipLimits
from epgnet.design.objective import (
    INFEASIBLE_COST,
    REFERENCE_SIMULATOR,
    Objective,
    ScoredTrain,
    count_passes,
    get_labels,
    validate_weights,
)
from epgnet.design.spline_search import search_splines
from epgnet.parameters import RELAXATION_PARAMETERS
from epgnet.pulse import MHZ_PER_TESLA
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Derivatives, Simulator
from epgnet.tissues import Tissues

#: The time of a generation grows with the tissues and with the knots, so both are limited.
_MAX_TISSUE_COUNT = 1000
_MAX_KNOT_COUNT = 200
#: More knots allow a lower optimum, and need more generations to find it.
_DEFAULT_KNOT_COUNT = 11
#: EPG repeats the search if the simulator has this relative error in its best cost or a bound of the start.
_MAX_OBJECTIVE_ERROR = 0.1
#: The noise level of `Design.before` and `Design.after`, which is the default of `crlb`.
_REPORTED_NOISE = 0.01
#: The flip angle of an RF field of 1 Hz in 1 ms.
_DEGREES_PER_HZ_MS = 0.36


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The result of `optimize_flips`. Its objective and bounds are those of `EPG()`.

    Attributes:
        sequence: The starting sequence with the best flips that were found.
        objective: The weighted mean of each variance divided by the starting train's: 1 is no gain.
        before: The bounds of the starting train, for a noise of 0.01.
        after: Those of `sequence`.
        history: The best objective after each generation, according to the simulator of the search. With
            `free=True`, the best after each descent follows, according to EPG.
        trains: The flip angles (steps, pulses) in degrees for each value of `history`.
        generations: How many values of `history` belong to generations.
        start: The starting sequence.
    """

    sequence: Sequence
    objective: float
    before: Bounds
    after: Bounds
    history: FloatArray
    trains: FloatArray
    generations: int
    start: Sequence | None = None

    def __repr__(self) -> str:
        return (
            f"Design of {len(self.sequence):,} flips, {validation.format_range(self.sequence.flip_deg)} deg\n"
            f"  objective  1 -> {self.objective:.3f}, scored by EPG\n"
            f"  precision  {self._format_gains()} that of the start"
            f"{self._format_rf_load()}"
        )

    def _format_gains(self) -> str:
        """Return the factor by which each bound has fallen, averaged over the tissues."""
        before = vars(self.before)
        after = vars(self.after)
        with np.errstate(invalid="ignore"):
            gains = [np.mean(before[name] / after[name]) for name in before]
        labels = get_labels(tuple(name for name in before if name != "pd"))
        return ", ".join(
            f"{label} {gain:.2f}x" for label, gain in zip(labels, gains, strict=True) if not np.isnan(gain)
        )

    def _format_rf_load(self) -> str:
        """Return the lines on RF energy and peak B1, which a scanner limits and the objective ignores."""
        if self.start is None:
            return ""
        before_deg = np.abs(self.start.flip_deg)
        after_deg = np.abs(self.sequence.flip_deg)
        energy_change = np.sum(after_deg**2) / np.sum(before_deg**2) - 1
        pulse = self.sequence.pulse
        peak = f"{before_deg.max():.3g} -> {after_deg.max():.3g} deg"
        if pulse.duration_ms:
            peak_to_mean_ratio = np.abs(pulse.waveform).max() * pulse.waveform.size
            peak_hz_per_deg = peak_to_mean_ratio / (_DEGREES_PER_HZ_MS * pulse.duration_ms)
            ut_per_deg = peak_hz_per_deg / MHZ_PER_TESLA
            peak = f"{before_deg.max() * ut_per_deg:.3g} -> {after_deg.max() * ut_per_deg:.3g} uT ({peak})"
        return f"\n  RF energy  {energy_change:+.0%} in the train's pulses\n  peak B1    {peak}"


@blas.limit_to_one_thread()
def optimize_flips(
    sequence: Sequence,
    simulator: Simulator,
    t1_ms: ArrayLike,
    t2_ms: ArrayLike,
    *,
    b1: ArrayLike = 1.0,
    unknown: Derivatives = RELAXATION_PARAMETERS,
    knots: int | None = None,
    max_flip_deg: float | None = None,
    min_flip_deg: float = 0,
    max_rms_flip_deg: float | None = None,
    max_step_deg: float | None = None,
    weights: ArrayLike | None = None,
    free: bool = False,
    restarts: int = 8,
    generations: int = 100,
    seed: int = 0,
    progress: bool = True,
    **others: ArrayLike,
) -> Design:
    """Find the flip angles that minimise the Cramér-Rao bounds of the target tissues.

    The objective is the mean, over the unknowns, PD and the tissues, of each variance divided by the
    starting train's. Differential evolution searches cubic splines, clipped to the flip limits.
    The result is scored by EPG, and is never worse than a start that satisfies the limits.

    Args:
        sequence: The starting train. Only the magnitudes of its flips change, which in a spin-echo train
            are the refocusing angles. The passes of a `repeated` train stay identical.
        simulator: Scores the search, in one batch for each generation. EPG scores any batch outside its
            domain, and repeats the search if its error for the start or its best train exceeds 10%.
        t1_ms: The target tissues' T1.
        t2_ms: Their T2.
        b1: Their B1.
        unknown: The names of the parameters that will be fitted, besides PD.
        knots: The spline's control points, from 2 to 200. By default 11, or one for each pulse if fewer.
        max_flip_deg: The largest flip at any pulse: by default 90, or 180 in a spin-echo train.
        min_flip_deg: The smallest.
        max_rms_flip_deg: A limit on the root mean square of the flips. RF energy goes with its square.
        max_step_deg: A limit on the change from one pulse to the next.
        weights: One for each unknown, in the order of the table of parameters, and then one for PD. Or
            such a row for each tissue. Equal by default.
        free: Then vary every flip on its own, by gradients through the network and then through EPG.
            Without `max_step_deg`, the result may jump between the limits from pulse to pulse.
        restarts: With `free`, how often to randomise part of the train and descend again.
        generations: The most generations, of five trains for each knot. It stops once they converge.
        seed: Selects the first generation and the mutations.
        progress: Show a progress bar for work that takes over two seconds.
        **others: Any other parameters of the tissues. All broadcast together, to at most 1,000.

    Returns:
        The best sequence, with its objective, its bounds and the history of the search.

    Raises:
        ValueError: If an argument is invalid, no train satisfies the limits, or the start or every train
            within the limits has an infinite bound.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    validation.check_type("simulator", simulator, Simulator, "Surrogate() or EPG()")
    tissues = Tissues.from_arguments(t1_ms, t2_ms, b1, **others).broadcast()
    unknown = validate_unknown(unknown)
    if not 1 <= tissues.size <= _MAX_TISSUE_COUNT:
        raise ValueError(
            f"{', '.join(tissues)} give {tissues.size:,} tissues. Use 1 to {_MAX_TISSUE_COUNT:,}."
        )
    if max_flip_deg is None:
        max_flip_deg = 180 if sequence.excitation else 90
    limits = FlipLimits.from_arguments(min_flip_deg, max_flip_deg, max_rms_flip_deg, max_step_deg)
    knot_count = _validate_knots(knots, sequence)
    max_generations = validation.check_integer("generations", generations, 1, 10_000)
    restart_count = validation.check_integer("restarts", restarts, 0, 1000)
    seed = validation.check_integer("seed", seed, 0, 2**32 - 1)
    weights = validate_weights(weights, tissues.size, unknown)

    # EPG scores the result, so a network need not check its accuracy for each train of the search.
    if hasattr(simulator, "unchecked"):
        simulator = simulator.unchecked()
    flat_tissues = tissues.flatten()
    reference_objective = Objective.from_start(sequence, REFERENCE_SIMULATOR, flat_tissues, unknown, weights)
    search_objective = Objective.from_start(sequence, simulator, flat_tissues, unknown, weights)

    history = search_splines(search_objective, limits, knot_count, max_generations, seed, progress)
    if _is_search_inaccurate(search_objective, reference_objective, history[-1]):
        simulator = REFERENCE_SIMULATOR
        history = search_splines(reference_objective, limits, knot_count, max_generations, seed, progress)
    generation_count = len(history)
    best = _select_best_train(reference_objective, limits, history[-1].train)
    if free:
        history += search_free_trains(
            reference_objective, simulator, limits, best, restart_count, seed, progress
        )
        best = history[-1]

    best_sequence = sequence.replace(flip_deg=reference_objective.expand_trains(best.train))
    return Design(
        sequence=best_sequence,
        objective=float(best.cost),
        before=crlb(sequence, REFERENCE_SIMULATOR, noise=_REPORTED_NOISE, unknown=unknown, **tissues),
        after=crlb(best_sequence, REFERENCE_SIMULATOR, noise=_REPORTED_NOISE, unknown=unknown, **tissues),
        history=np.array([entry.cost for entry in history]),
        trains=reference_objective.expand_trains(np.array([entry.train for entry in history])),
        generations=generation_count,
        start=sequence,
    )


def _validate_knots(knots: int | None, sequence: Sequence) -> int:
    """Return the number of knots, which is at most the number of pulses in one pass of `sequence`."""
    pulse_count = len(sequence) // count_passes(sequence)
    max_knot_count = max(min(_MAX_KNOT_COUNT, pulse_count), 2)
    if knots is None:
        return min(_DEFAULT_KNOT_COUNT, max_knot_count)
    return validation.check_integer("knots", knots, 2, max_knot_count)


def _is_search_inaccurate(
    search_objective: Objective, reference_objective: Objective, best: ScoredTrain
) -> bool:
    """Return whether the objectives differ by over `_MAX_OBJECTIVE_ERROR`, for the start or for `best`."""
    variance_tolerance = 2 * _MAX_OBJECTIVE_ERROR  # a variance is the square of a bound
    if not np.allclose(
        search_objective.variance_weights,
        reference_objective.variance_weights,
        rtol=variance_tolerance,
        atol=0,
    ):
        return True
    reference_cost = reference_objective.compute_costs(best.train[None])[0]
    return abs(best.cost / reference_cost - 1) > _MAX_OBJECTIVE_ERROR


def _select_best_train(objective: Objective, limits: FlipLimits, train: FloatArray) -> ScoredTrain:
    """Return `train`, or the starting train if that is feasible and costs less.

    Raises:
        ValueError: If neither can distinguish the unknowns.
    """
    candidates = [train]
    if limits.is_feasible(objective.start_train):
        candidates.append(objective.start_train)
    costs = objective.compute_costs(np.array(candidates))
    if costs.min() >= INFEASIBLE_COST:
        raise ValueError(
            Message(
                format_argument_value("max_flip_deg", f"{limits.max_deg:g}"),
                " and the other limits leave no train that distinguishes "
                f"{', '.join(get_labels(objective.unknown))}. Loosen them.",
            )
        )
    return ScoredTrain(float(costs.min()), candidates[costs.argmin()])
