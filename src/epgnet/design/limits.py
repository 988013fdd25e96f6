"""The constraints on a designed flip-angle train."""

import math
from dataclasses import dataclass

import numpy as np

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_argument_value
from epgnet._utils.types import FloatArray

#: `make_feasible` aims at this fraction of a limit, so that rounding cannot put its result beyond the limit.
_ROUNDING_MARGIN = 1 - 1e-9
#: Keeps a denominator above zero for a train of zeros.
_EPSILON = 1e-30


@dataclass(frozen=True)
class FlipLimits:
    """Limits on a train of non-negative flip angles. Trains are arrays (..., pulses) in degrees.

    Attributes:
        min_deg: The smallest flip angle.
        max_deg: The largest flip angle.
        max_rms_deg: The largest root mean square (RMS) of the flip angles, or infinity.
        max_step_deg: The largest change from one pulse to the next, or infinity.
    """

    min_deg: float
    max_deg: float
    max_rms_deg: float
    max_step_deg: float

    @classmethod
    def from_arguments(
        cls,
        min_flip_deg: float,
        max_flip_deg: float,
        max_rms_flip_deg: float | None,
        max_step_deg: float | None,
    ) -> "FlipLimits":
        """Check the limits that `optimize_flips` takes.

        Args:
            min_flip_deg: The smallest flip angle.
            max_flip_deg: The largest flip angle.
            max_rms_flip_deg: The largest RMS, or None for no limit.
            max_step_deg: The largest step, or None for no limit.

        Returns:
            The limits.

        Raises:
            ValueError: If a limit is out of range, or no train satisfies all of them.
        """
        radians_remedy = "Give it in degrees."
        min_deg = validation.check_scalar("min_flip_deg", min_flip_deg, 0, 180)
        max_deg = validation.check_scalar("max_flip_deg", max_flip_deg, 2, 180, radians_remedy)
        rms_limit_deg = math.inf
        if max_rms_flip_deg is not None:
            rms_limit_deg = validation.check_scalar(
                "max_rms_flip_deg", max_rms_flip_deg, 1, 180, radians_remedy
            )
        step_limit_deg = math.inf
        if max_step_deg is not None:
            step_limit_deg = validation.check_scalar("max_step_deg", max_step_deg, 1e-3, 180)

        for name, limit_deg in (("max_flip_deg", max_deg), ("max_rms_flip_deg", rms_limit_deg)):
            if limit_deg <= min_deg:
                raise ValueError(
                    Message(
                        format_argument_value(name, f"{limit_deg:g}"),
                        " does not exceed ",
                        format_argument_value("min_flip_deg", f"{min_deg:g}"),
                        ", so there is no train to choose. Raise the first or lower the second.",
                    )
                )
        return cls(min_deg, max_deg, rms_limit_deg, step_limit_deg)

    @property
    def has_rms_or_step_limit(self) -> bool:
        """Whether there is a limit that clipping each flip angle cannot satisfy."""
        return min(self.max_rms_deg, self.max_step_deg) < math.inf

    def clip_to_range(self, trains: FloatArray) -> FloatArray:
        """Return `trains` with every flip angle between `min_deg` and `max_deg`."""
        return np.clip(trains, self.min_deg, self.max_deg)

    def compute_violations(self, trains: FloatArray) -> FloatArray:
        """Return the fractions (2, ...) by which `trains` exceed the RMS limit and the step limit.

        A fraction is negative where the limit is satisfied.
        """
        rms_deg = np.sqrt(np.mean(trains**2, axis=-1))
        largest_step_deg = np.abs(np.diff(trains)).max(axis=-1, initial=0)
        return np.stack([rms_deg / self.max_rms_deg, largest_step_deg / self.max_step_deg]) - 1

    def is_feasible(self, train: FloatArray) -> bool:
        """Return whether one train satisfies every limit."""
        is_in_range = self.min_deg <= train.min() and train.max() <= self.max_deg
        return bool(is_in_range and self.compute_violations(train).max() <= 0)

    def compute_penalty(self, train: FloatArray) -> tuple[float, FloatArray]:
        """Return the squared violation of the RMS and step limits by one train, and its gradient (pulses)."""
        rms_deg = np.sqrt(np.mean(train**2)) + _EPSILON
        rms_violation = max(rms_deg / self.max_rms_deg - 1, 0)
        rms_gradient = rms_violation * train / rms_deg / self.max_rms_deg

        steps_deg = np.diff(train)
        step_violations = np.maximum(np.abs(steps_deg) / self.max_step_deg - 1, 0)
        step_gradient = -np.diff(
            step_violations * np.sign(steps_deg) / self.max_step_deg, prepend=0, append=0
        )

        penalty = step_violations @ step_violations / train.size + rms_violation**2
        return penalty, 2 * (rms_gradient + step_gradient) / train.size

    def make_feasible(self, trains: FloatArray) -> FloatArray:
        """Return trains near `trains` that satisfy every limit: clipped, then smoothed, then scaled down."""
        trains = self.clip_to_range(trains)
        if self.max_step_deg < math.inf:
            trains = self._enforce_step_limit(trains)
        if self.max_rms_deg < math.inf:
            trains = self._enforce_rms_limit(trains)
        return self.clip_to_range(trains)

    def _enforce_step_limit(self, trains: FloatArray) -> FloatArray:
        """Return the mean of the nearest trains below and above `trains` that satisfy the step limit."""
        ramp_deg = self.max_step_deg * _ROUNDING_MARGIN * np.arange(trains.shape[-1], dtype=np.float64)
        lower_envelope = _compute_lower_envelope(trains, ramp_deg)
        upper_envelope = -_compute_lower_envelope(-trains, ramp_deg)
        return (lower_envelope + upper_envelope) / 2

    def _enforce_rms_limit(self, trains: FloatArray) -> FloatArray:
        """Scale the part of each train above `min_deg` by a factor x of at most 1.

        The mean square of the result equals its limit where `a x^2 + 2 b x = c`.
        """
        offsets_deg = trains - self.min_deg
        a = np.mean(offsets_deg**2, axis=-1, keepdims=True)
        b = self.min_deg * offsets_deg.mean(axis=-1, keepdims=True)
        c = self.max_rms_deg**2 * _ROUNDING_MARGIN - self.min_deg**2
        x = (np.sqrt(b**2 + a * c) - b) / (a + _EPSILON)
        return self.min_deg + offsets_deg * np.minimum(x, 1)


def _compute_lower_envelope(trains: FloatArray, ramp_deg: FloatArray) -> FloatArray:
    """Return the highest trains below `trains` that are nowhere steeper than the line `ramp_deg`."""
    with_limited_rise = np.minimum.accumulate(trains - ramp_deg, axis=-1) + ramp_deg
    return np.minimum.accumulate((with_limited_rise + ramp_deg)[..., ::-1], axis=-1)[..., ::-1] - ramp_deg
