"""A sequence as the network reads it: one step for each pulse, and one for the preparations before it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from epgnet._utils.types import BoolArray, Float32Array, IndexArray
from epgnet.preparation import Preparation
from epgnet.sequence import Sequence

#: Columns of an event table. GAP is the time since the last event; EFFICIENCY is an inversion's, or 0.
FLIP, GAP, EFFICIENCY, TE = range(4)
#: An event that does nothing. Its gap also precedes the first event, where the value has no physical effect.
IDLE_EVENT = np.array([0, 10, 0, 0], np.float32)


def compute_total_duration_ms(preparations: Iterable[Preparation]) -> float:
    """Return the time that consecutive `preparations` take, with their delays."""
    return sum(preparation.duration_ms + preparation.delay_ms for preparation in preparations)


class SequenceEvents(NamedTuple):
    """The events of one sequence.

    Attributes:
        table: (events, 4), in radians and milliseconds.
        sampled_indices: The events that are read out.
    """

    table: Float32Array
    sampled_indices: IndexArray

    @classmethod
    def from_sequence(cls, sequence: Sequence) -> "SequenceEvents":
        """List the pulses and preparations of `sequence`."""
        prepared_pulses = np.array(list(sequence.preparations), np.intp)
        pulse_indices = np.arange(len(sequence))
        pulse_events = pulse_indices + np.searchsorted(prepared_pulses, pulse_indices, side="right")
        table = np.tile(IDLE_EVENT, (pulse_events[-1] + 1, 1))
        table[pulse_events, FLIP] = np.deg2rad(sequence.flip_deg)
        table[pulse_events, TE] = sequence.te_ms
        table[pulse_events[:-1] + 1, GAP] = sequence.tr_ms[:-1]
        for pulse_index, preparations in sequence.preparations.items():
            event = pulse_events[pulse_index]
            table[event, GAP] = compute_total_duration_ms(preparations)
            gain = math.prod(preparation.gain for preparation in preparations)
            table[event - 1, EFFICIENCY] = max(0, -gain)
        return cls(table, pulse_events[sequence.sampled])

    @property
    def is_pulse(self) -> BoolArray:
        """For each event, whether it is a pulse and not a preparation."""
        return self.table[:, TE] > 0
