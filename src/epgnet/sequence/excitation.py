"""The excitation of a spin-echo train."""

from typing import NamedTuple

from epgnet._utils import validation
from epgnet.pulse import Pulse
from epgnet.sequence.checks import MAX_FLIP_DEG

#: From a refocused slice much thinner than the excited one, to one that is effectively non-selective.
_REFOCUSING_WIDTH_RANGE = (0.2, 100)


class Excitation(NamedTuple):
    """The pulse that starts a spin-echo train.

    Attributes:
        flip_deg: Its flip angle.
        pulse: Its waveform.
        refocusing_width: The thickness of the refocused slice over that of the excited one.
    """

    flip_deg: float
    pulse: Pulse
    refocusing_width: float


def build_excitation(flip_deg: float, pulse: Pulse | str | None, refocusing_width: float) -> Excitation:
    """Validate the arguments of `Sequence.spin_echo` that describe the excitation.

    Args:
        flip_deg: Its `excitation_deg`.
        pulse: A pulse, or its name.
        refocusing_width: The thickness of the refocused slice over that of the excited one.

    Returns:
        The excitation.

    Raises:
        ValueError: If an argument is missing or out of range.
    """
    return Excitation(
        validation.check_scalar("excitation_deg", flip_deg, -MAX_FLIP_DEG, MAX_FLIP_DEG),
        Pulse.named(pulse),
        validation.check_scalar("refocusing_width", refocusing_width, *_REFOCUSING_WIDTH_RANGE),
    )
