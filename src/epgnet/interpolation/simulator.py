"""The interpolating simulator."""

from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet.interpolation.piecewise import PiecewiseInterpolant
from epgnet.interpolation.protocols import PhaseGraphSimulator
from epgnet.request import build_request
from epgnet.sequence import Sequence
from epgnet.simulator import Derivatives, Sequences, Signals, Simulator, simulate_stacked
from epgnet.tissues import Tissues

#: A fit may simulate one node for this many signals. With more nodes, its own cost would cancel the gain.
_SIGNALS_PER_NODE = 3
#: Without interpolants, duplicate tissues are removed only if fewer than this fraction are unique.
#: Otherwise one direct call is quicker, since it needs no copy.
_MAX_UNIQUE_FRACTION = 0.5
#: Up to this many spin echoes need so few states that a phase graph is quicker than interpolation.
_MAX_CHEAP_ECHO_COUNT = 64


@dataclass(frozen=True)
class Interpolated:
    """Simulate a few of the tissues, and interpolate the rest over whichever parameters vary.

    Nodes are added until Chebyshev polynomials predict new ones within the tolerance. Where that would
    take more than a third of the tissues, all are simulated. Nothing is kept between calls.

    Args:
        simulator: The simulator to interpolate, such as `EPG()` or `Surrogate()`.
        tolerance: Bound on each signal's relative error against `simulator`, from 1e-5 to 0.1.
            Derivatives are within five times this.
        progress: Show a progress bar for interpolation that takes over two seconds.

    Raises:
        ValueError: If `simulator` is not a simulator, or `tolerance` is out of range.
    """

    simulator: Simulator
    tolerance: float = 1e-3
    _: KW_ONLY
    progress: bool = True

    def __post_init__(self) -> None:
        validation.check_type("simulator", self.simulator, Simulator, "EPG() or Surrogate()")
        validation.check_scalar(
            "tolerance", self.tolerance, 1e-5, 0.1, "Single precision cannot reach a smaller error."
        )

    def simulate(
        self,
        sequence: Sequences,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = False,
        **others: ArrayLike,
    ) -> Signals:
        """Simulate tissues, by interpolation where that is quicker.

        Args:
            sequence: One sequence, or a list of them with equally many samples, which adds a first axis.
            t1_ms: The tissues' T1. It broadcasts with the other parameters.
            t2_ms: Their T2.
            b1: The factor on every flip angle.
            derivatives: The names of the parameters to differentiate by, or True for T1 and T2.
            **others: Further tissue parameters that `simulator` models, such as `b0_hz`.

        Returns:
            The signals for M0 = 1 and any derivatives, each (..., samples).

        Raises:
            ValueError: If an argument is invalid, or outside the domain of `simulator`.
        """
        sequences, tissues, out, signals, derivative_names = build_request(
            sequence, t1_ms, t2_ms, b1, derivatives, **others
        )
        for train, train_out in zip(sequences, out, strict=True):
            interpolant = self.fitted(train, tissues, derivative_names)
            if not interpolant.pieces and not _has_many_duplicates(tissues):
                # The caller's own shapes let an error name the caller's index of a tissue.
                raw_tissues = Tissues.from_arguments(t1_ms, t2_ms, b1, **others)
                outputs = simulate_stacked(self.simulator, sequence, raw_tissues, derivative_names)
                return Signals.of(outputs, derivative_names, raw_tissues.broadcast())
            interpolant.fill_outputs(train_out, tissues, progress=self.progress)
        return signals

    def fitted(
        self, sequence: Sequence, tissues: Tissues, wanted: tuple[str, ...], uses: int = 0
    ) -> PiecewiseInterpolant:
        """Fit interpolants once, to evaluate them repeatedly at or between some tissues.

        Args:
            sequence: The sequence to simulate.
            tissues: The tissues, broadcast along one axis.
            wanted: The names of the parameters whose derivatives are needed.
            uses: The expected number of signals to evaluate, which sets the budget of simulations. By
                default it is one for each tissue.

        Returns:
            An interpolant that simulates any tissue that it does not predict within `tolerance`.
        """
        signal_count = uses or tissues.size
        if not uses and isinstance(self.simulator, PhaseGraphSimulator) and _is_phase_graph_cheap(sequence):
            signal_count = 0
        node_budget = signal_count // _SIGNALS_PER_NODE
        return PiecewiseInterpolant.fit_tissues(
            self.simulator, sequence, tissues, wanted, self.tolerance, node_budget
        )


def _has_many_duplicates(tissues: Tissues) -> bool:
    unique_tissues, _ = tissues.find_unique()
    return unique_tissues.size < _MAX_UNIQUE_FRACTION * tissues.size


def _is_phase_graph_cheap(sequence: Sequence) -> bool:
    """Return True if a phase graph is quicker than a fit: no slice profile, and one state or few echoes."""
    pulses = [sequence.pulse]
    has_few_states = sequence.spoiling != "gradient"
    if sequence.excitation is not None:
        pulses.append(sequence.excitation.pulse)
        has_few_states = has_few_states or len(sequence) <= _MAX_CHEAP_ECHO_COUNT
    return has_few_states and not any(pulse.time_bandwidth for pulse in pulses)
