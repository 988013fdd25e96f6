"""`Adjoint`, the differentiable EPG of fixed resolution that sequence design descends on."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from epgnet._compiler.jit import get_thread_count
from epgnet._compiler.simd import LANES
from epgnet._utils.memory import GIB, get_free_memory
from epgnet._utils.messages import Message, format_keyword
from epgnet.epg import resolution
from epgnet.epg.pullback import AdjointSolver
from epgnet.epg.schedule import Schedule
from epgnet.epg.simulator import EPG
from epgnet.parameters import RELAXATION_PARAMETERS
from epgnet.sequence import Sequence
from epgnet.simulator import Derivatives, Pullback, Signals
from epgnet.tissues import Tissues

#: The tolerances that choose the resolution. Usual trains do far better than the bound for the states.
_SLICE_TOLERANCE = 3e-3
_STATE_TOLERANCE = 0.1
#: The most that a sweep's tape takes for each lane, order and row.
_TAPE_BYTES = 64


@dataclass(frozen=True)
class Adjoint:
    """A `Differentiable` EPG. Its resolution is fixed, so that costs are smooth in the flips.

    Attributes:
        state_count: The orders that are kept.
        point_count: The points on each half of the slice.
    """

    state_count: int
    point_count: int

    @classmethod
    def from_sequence(cls, sequence: Sequence, tissues: Tissues) -> "Adjoint":
        """Return one that is within about 1% for `tissues`, whatever the flips of `sequence` become.

        Raises:
            ValueError: If the tapes would not fit in memory.
        """
        schedule = Schedule(sequence, tissues, RELAXATION_PARAMETERS)
        _, point_count = resolution.estimate_resolution(schedule, tissues, _SLICE_TOLERANCE)
        state_count = resolution.count_safe_states(schedule, tissues, _STATE_TOLERANCE)
        sweep_count = min(get_thread_count(), len(RELAXATION_PARAMETERS) * tissues.size)
        byte_count = _TAPE_BYTES * LANES * state_count * len(schedule.rows) * sweep_count
        if byte_count > get_free_memory():
            cause = (
                f"t2_ms = {tissues.t2_ms.max():g} and {len(sequence):,} pulses need "
                f"{byte_count / GIB:,.1f} GiB for gradients, more than is free. "
            )
            raise ValueError(
                Message(cause, "Use a shorter train or T2, or ", format_keyword("free", False), ".")
            )
        return cls(state_count, LANES * math.ceil(point_count / LANES))

    def differentiate(
        self,
        sequence: Sequence,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = True,
        **others: ArrayLike,
    ) -> tuple[Signals, Pullback]:
        """Return signals and their pullback, as `Differentiable.differentiate` describes."""
        forward = EPG(device="cpu", states=self.state_count, slice_points=self.point_count, progress=False)
        return forward.differentiate(sequence, t1_ms, t2_ms, b1, derivatives, **others)

    def build_pullback(self, sequence: Sequence, tissues: Tissues, signals: Signals) -> Pullback:
        """Return the pullback for `tissues`. `signals` give only the outputs' shape and names."""
        solver = AdjointSolver(state_count=self.state_count, point_count=self.point_count)
        return solver.build_pullback(sequence, tissues, signals)
