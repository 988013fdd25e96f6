"""The cost that a design minimises, and the flip angles that it is free to choose."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import fisher, linalg, validation
from epgnet._utils.messages import Message, format_argument_value, format_keyword
from epgnet._utils.types import Array, FloatArray
from epgnet.design.bounds import compute_variance_bounds
from epgnet.epg import EPG
from epgnet.parameters import BASIC_PARAMETERS, PARAMETERS, RELAXATION_PARAMETERS
from epgnet.sequence import Sequence
from epgnet.simulator import Differentiable, OutsideDomain, Signals, Simulator, simulate_stacked
from epgnet.tissues import Tissues

#: Scores every result, and any train outside the domain of the simulator that searches.
REFERENCE_SIMULATOR = EPG(progress=False)
#: The cost of a train that cannot distinguish the unknowns. The optimisers need a finite value.
INFEASIBLE_COST = 1e9
#: The number of trains times pulses times tissues in one batch. It trades memory against calls.
_BATCH_VALUE_COUNT = 2**22


class ScoredTrain(NamedTuple):
    """A train (pulses) in degrees, and its cost."""

    cost: float
    train: FloatArray


@dataclass(frozen=True, eq=False)
class Objective:
    """The weighted mean of each variance divided by that of the starting train, according to one simulator.

    A *train* holds the magnitude of each flip angle in one pass, in degrees. The signs stay those of the
    start, because a balanced sequence may alternate them.

    Attributes:
        start: The starting sequence.
        simulator: Gives the signals and their derivatives.
        tissues: The target tissues, flattened.
        unknown: The names of the unknown parameters.
        variance_weights: The factor (tissues, unknowns + 1) on each variance.
        pass_count: The number of times that `start` repeats its train.
    """

    start: Sequence
    simulator: Simulator
    tissues: Tissues
    unknown: tuple[str, ...]
    variance_weights: FloatArray
    pass_count: int

    @classmethod
    def from_start(
        cls,
        start: Sequence,
        simulator: Simulator,
        tissues: Tissues,
        unknown: tuple[str, ...],
        weights: FloatArray,
    ) -> "Objective":
        """Create the objective under which `start` costs 1.

        Args:
            start: The starting sequence.
            simulator: Gives the signals and their derivatives.
            tissues: The target tissues, flattened.
            unknown: The names of the unknown parameters.
            weights: The result of `validate_weights`.

        Returns:
            The objective.

        Raises:
            ValueError: If a bound with a positive weight is infinite for `start`.
        """
        start_variances = compute_variance_bounds((start,), simulator, tissues, unknown)[0]
        is_unidentifiable = np.isinf(start_variances) & (weights > 0)
        is_invalid_tissue = is_unidentifiable.any(axis=1)
        if is_invalid_tissue.any():
            labels = np.array(get_labels(unknown))[is_unidentifiable[is_invalid_tissue.argmax()]]
            raise ValueError(
                Message(
                    f"sequence cannot distinguish {', '.join(labels)} from the other unknowns for ",
                    validation.format_first_invalid("t1_ms", tissues.t1_ms, is_invalid_tissue),
                    ", so there is no finite bound to improve on. Start from flips above zero, with more "
                    "than a few samples, or name fewer parameters in ",
                    format_keyword("unknown"),
                    ".",
                )
            )
        return cls(start, simulator, tissues, unknown, weights / start_variances, count_passes(start))

    @property
    def start_train(self) -> FloatArray:
        """The train of the starting sequence."""
        return np.abs(self.start.flip_deg[: len(self.start) // self.pass_count])

    def expand_trains(self, trains: FloatArray) -> FloatArray:
        """Return the signed `flip_deg` of the whole sequence, for each of `trains` (..., pulses)."""
        return np.tile(trains, self.pass_count) * np.where(self.start.flip_deg < 0, -1, 1)

    def compute_costs(self, trains: FloatArray) -> FloatArray:
        """Return the cost of each of `trains` (trains, pulses). They are one batch, if it fits."""
        costs = []
        values_per_train = len(self.start) * self.tissues.size
        for block in linalg.split_into_blocks(len(trains), values_per_train, _BATCH_VALUE_COUNT):
            sequences = self.start.with_flips(self.expand_trains(trains[block]))
            costs.append(self._compute_costs_from_outputs(self._simulate_with_fallback(sequences)))
        return np.concatenate([[], *costs])

    def compute_cost_and_gradient(self, model: Differentiable, train: FloatArray) -> tuple[float, FloatArray]:
        """Compute the cost of one train and its gradient.

        Args:
            model: Simulates and differentiates, instead of `simulator`.
            train: The train (pulses).

        Returns:
            The cost, and its gradient (pulses) per degree. The gradient is zero at `INFEASIBLE_COST`.

        Raises:
            OutsideDomain: If `model` does not cover the train.
        """
        arguments: dict[str, Any] = {
            name: self.tissues[name] for name in (*BASIC_PARAMETERS, *self.tissues.extras)
        }
        if self.unknown != RELAXATION_PARAMETERS:
            arguments["derivatives"] = self.unknown
        sequence = self.start.with_flips([self.expand_trains(train)])[0]
        signals, pullback = model.differentiate(sequence, **arguments)
        outputs = np.stack([signals.signal, *map(signals.slope, self.unknown)])
        cost = float(self._compute_costs_from_outputs(outputs))
        if cost >= INFEASIBLE_COST:
            return cost, np.zeros_like(train)

        signal_gradient, *unknown_gradients = fisher.compute_variance_gradient(outputs, self.variance_weights)
        derivative_gradients = dict.fromkeys(signals.slopes, 0 * signal_gradient)
        derivative_gradients.update(zip(self.unknown, unknown_gradients, strict=True))
        output_gradient = Signals.of([signal_gradient, *derivative_gradients.values()], derivative_gradients)
        flip_signs = self.expand_trains(np.ones_like(train))
        gradient = pullback(output_gradient) * flip_signs
        return cost, gradient.reshape(self.pass_count, -1).sum(axis=0)

    def _simulate_with_fallback(self, sequences: list[Sequence]) -> Array:
        """Return the stacked outputs from `simulator`, or from `REFERENCE_SIMULATOR` outside its domain."""
        try:
            return simulate_stacked(self.simulator, sequences, self.tissues, self.unknown)
        except OutsideDomain:
            return simulate_stacked(REFERENCE_SIMULATOR, sequences, self.tissues, self.unknown)

    def _compute_costs_from_outputs(self, outputs: Array) -> FloatArray:
        """Return the costs (...) of signals and their derivatives (1 + unknowns, ..., tissues, samples)."""
        variances = np.where(self.variance_weights > 0, fisher.compute_variances(outputs), 0)
        return np.minimum(np.sum(variances * self.variance_weights, axis=(-2, -1)), INFEASIBLE_COST)


def get_labels(unknown: tuple[str, ...]) -> list[str]:
    """Return the display names of the `unknown` parameters, followed by `"PD"`."""
    return [*(PARAMETERS[name].label for name in unknown), "PD"]


def validate_weights(weights: ArrayLike | None, tissue_count: int, unknown: tuple[str, ...]) -> FloatArray:
    """Check and normalise the weights of the variances.

    Args:
        weights: One for each unknown and one for PD, or such a row for each tissue. None means equal weights.
        tissue_count: The number of tissues.
        unknown: The names of the unknown parameters.

    Returns:
        Weights (tissues, unknowns + 1) whose sum is 1.

    Raises:
        ValueError: If `weights` has another shape, or is negative or all zero.
    """
    column_count = len(unknown) + 1
    values = validation.check_range("weights", np.ones(column_count) if weights is None else weights, 0, 1e12)
    if values.shape not in ((column_count,), (tissue_count, column_count)) or not values.any():
        raise ValueError(
            Message(
                format_argument_value("weights", f"{values.tolist()!r:.60}"),
                f" is not valid. Pass one for each of {', '.join(get_labels(unknown))}, "
                "or such a row for each tissue, not all zero.",
            )
        )
    values = np.broadcast_to(values, (tissue_count, column_count))
    return values / values.sum()


def count_passes(sequence: Sequence) -> int:
    """Return how many times `sequence` repeats one train, as the result of `Sequence.repeated` does."""
    if not (sequence.preparations or np.ptp(sequence.flip_deg) or np.ptp(sequence.tr_ms)):
        return 1  # any unsampled pulses are dummy pulses before a constant train
    pulse_count = len(sequence)
    min_period = pulse_count - int(sequence.sampled.argmax())  # only the last pass is sampled
    for period in range(min_period, pulse_count // 2 + 1):
        if pulse_count % period == 0 and _is_periodic(sequence, period):
            return pulse_count // period
    return 1


def _is_periodic(sequence: Sequence, period: int) -> bool:
    """Return whether pulses and preparations repeat every `period` pulses, apart from the waits between."""
    fields = np.reshape(
        [sequence.flip_deg, sequence.te_ms, sequence.phase_deg, sequence.tr_ms], (4, -1, period)
    )
    fields[-1, :, -1] = 0  # the last TR of a pass includes the wait
    if not (fields == fields[:, :1]).all():
        return False
    preparations = sequence.preparations
    return all(preparations.get(index) == preparations.get(index % period) for index in range(len(sequence)))
