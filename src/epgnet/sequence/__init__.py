"""A train of RF pulses, with its preparations and its spoiling.

`definition` holds `Sequence`. `checks` validates its arguments, `inversions` merges its `ti_ms` with its
`preparations`, `excitation` describes the start of a spin-echo train, and `summary` formats its repr.
"""

from epgnet.sequence.checks import MAX_PULSE_COUNT
from epgnet.sequence.definition import SEQUENCE_EXAMPLE, Sequence
from epgnet.sequence.excitation import Excitation

__all__ = ["MAX_PULSE_COUNT", "SEQUENCE_EXAMPLE", "Excitation", "Sequence"]
