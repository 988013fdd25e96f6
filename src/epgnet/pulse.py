"""The waveform of a sequence's RF pulses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import Array, FloatArray

#: The most samples in a waveform, which bounds the time and memory of its simulation.
MAX_SAMPLE_COUNT = 100_000
#: The gyromagnetic ratio of the proton. It is also the number of Hz per microtesla.
MHZ_PER_TESLA = 42.576
#: The built-in pulses. Each is also a constructor of `Pulse`.
PULSE_NAMES = ("sinc", "gaussian", "ideal")

#: A nonzero duration outside these limits is probably in seconds or microseconds.
_MIN_DURATION_MS = 0.01
_MAX_DURATION_MS = 50
#: A sharper slice profile needs more positions across the slice.
_MAX_TIME_BANDWIDTH = 50
#: A waveform stored as a magnitude and a phase of 0 or pi has an imaginary part from rounding alone. Up to
#: this fraction of the peak, it is discarded.
_MAX_IMAGINARY_FRACTION = 1e-5
#: The waveform is divided by its area, which must exceed this fraction of the area of its magnitude.
_MIN_AREA_FRACTION = 0.05
#: Waveforms of unit area are equal below this L1 distance, which allows for rounding to float32.
_EQUALITY_TOLERANCE = 1e-6
#: The sampling of the built-in waveforms. More samples are smoother, and slower to simulate.
_BUILT_IN_SAMPLE_COUNT = 64
_MIN_SAMPLES_PER_LOBE = 8


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Pulse:
    """A piecewise-constant RF pulse. A simulator scales it so that its area is the flip angle.

    Args:
        samples: The waveform in any unit, real or complex, at equal time steps.
        duration_ms: Its length, up to 50 ms. Zero is an instant rotation.
        time_bandwidth: A spin z slice thicknesses off centre turns by `2 pi * time_bandwidth * z`
            during the pulse. Zero is a non-selective pulse, as in 3D imaging.

    Raises:
        ValueError: If an argument is out of range, or `samples` sum to nearly zero.
    """

    samples: Array
    duration_ms: float
    time_bandwidth: float

    def __init__(self, samples: ArrayLike, duration_ms: float, time_bandwidth: float) -> None:
        vars(self).update(
            samples=_validate_samples(samples),
            duration_ms=_validate_duration(duration_ms),
            time_bandwidth=validation.check_scalar("time_bandwidth", time_bandwidth, 0, _MAX_TIME_BANDWIDTH),
        )

    @classmethod
    def ideal(cls) -> "Pulse":
        """Create an instant rotation.

        Returns:
            A pulse with no duration and no slice profile.
        """
        return cls([1.0], duration_ms=0.0, time_bandwidth=0.0)

    @classmethod
    def gaussian(cls) -> "Pulse":
        """Create a Gaussian that is truncated at 2.5 standard deviations.

        Returns:
            A pulse of 1 ms, with time-bandwidth 1.874.
        """
        standard_deviations = 5 * _compute_sample_times(_BUILT_IN_SAMPLE_COUNT)
        return cls(np.exp(-(standard_deviations**2) / 2), duration_ms=1.0, time_bandwidth=1.874)

    @classmethod
    def sinc(cls, duration_ms: float = 2, time_bandwidth: float = 4) -> "Pulse":
        """Create a Hamming-windowed sinc.

        Args:
            duration_ms: Its length, up to 50 ms.
            time_bandwidth: Its number of zero crossings, from 1 to 50. More give a sharper slice profile.

        Returns:
            The pulse.

        Raises:
            ValueError: If an argument is out of range.
        """
        time_bandwidth = validation.check_scalar("time_bandwidth", time_bandwidth, 1, _MAX_TIME_BANDWIDTH)
        sample_count = max(_BUILT_IN_SAMPLE_COUNT, _MIN_SAMPLES_PER_LOBE * math.ceil(time_bandwidth))
        times = _compute_sample_times(sample_count)
        hamming_window = 0.54 + 0.46 * np.cos(2 * np.pi * times)
        return cls(np.sinc(time_bandwidth * times) * hamming_window, duration_ms, time_bandwidth)

    @classmethod
    def named(cls, given: "Pulse | str | None", argument: str = "pulse") -> "Pulse":
        """Convert a pulse's name to a pulse. There is no default, because the fitted T2 depends on it.

        Args:
            given: A `Pulse`, or `"sinc"`, `"gaussian"` or `"ideal"` in any letter case.
            argument: The name of the caller's argument, for the error message.

        Returns:
            The built-in pulse of that name, or `given` if it is a `Pulse`.

        Raises:
            ValueError: If `given` is None or any other value.
        """
        if isinstance(given, Pulse):
            return given
        if isinstance(given, str) and given.lower() in PULSE_NAMES:
            return getattr(cls, given.lower())()
        if given is None:
            problem = f"{argument} is missing"
        else:
            problem = f"{argument} = {validation.format_value(given)} is not a Pulse"
        raise ValueError(
            f"{problem}. The pulse shapes the slice, and the wrong one can put T2 off by a factor of three. "
            "Pass 'sinc' (2 ms, time-bandwidth 4; usual for 2D scans), 'gaussian' (1 ms), 'ideal' (instant "
            "and non-selective, as in 3D scans), Pulse.sinc(duration_ms, time_bandwidth), or a Pulse of "
            "your scanner's waveform."
        )

    @property
    def waveform(self) -> Array:
        """The samples, scaled to a sum of one."""
        return self.samples / self.samples.sum()

    @property
    def is_real(self) -> bool:
        """Whether the waveform has no imaginary part."""
        return not np.iscomplexobj(self.samples)

    @property
    def name(self) -> str | None:
        """`"ideal"`, `"gaussian"` or `"sinc"` for a built-in pulse, and otherwise None."""
        return next((name for name in PULSE_NAMES if self == Pulse.named(name)), None)

    def to_arrays(self, prefix: str = "pulse") -> dict[str, Any]:
        """Serialise the pulse.

        Args:
            prefix: The start of each key.

        Returns:
            The constructor's arguments, under keys such as `pulse_samples`.
        """
        return {f"{prefix}_{name}": value for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str = "pulse") -> "Pulse":
        """Deserialise a pulse.

        Args:
            arrays: The result of `to_arrays`. Other keys are ignored.
            prefix: The prefix that was passed to `to_arrays`.

        Returns:
            The pulse.

        Raises:
            KeyError: If a key is missing.
            ValueError: If a value is invalid.
        """
        return cls(*(arrays[f"{prefix}_{name}"] for name in ("samples", "duration_ms", "time_bandwidth")))

    def _get_hash_key(self) -> tuple[int, float, float]:
        return self.samples.size, self.duration_ms, self.time_bandwidth

    def __eq__(self, other: object) -> bool:
        """Compare the timing and the waveforms, whatever the unit of their samples."""
        if not isinstance(other, Pulse) or self._get_hash_key() != other._get_hash_key():
            return False
        if self is other or self.samples.tobytes() == other.samples.tobytes():  # fast path for cache lookups
            return True
        return bool(np.abs(self.waveform - other.waveform).sum() < _EQUALITY_TOLERANCE)

    def __hash__(self) -> int:
        return hash(self._get_hash_key())

    def __repr__(self) -> str:
        if name := self.name:
            return f"Pulse.{name}()"
        return (
            f"Pulse(<{self.samples.size} samples>, duration_ms={self.duration_ms:g}, "
            f"time_bandwidth={self.time_bandwidth:g})"
        )


def _compute_sample_times(sample_count: int) -> FloatArray:
    """Return the midpoints of `sample_count` equal steps from -0.5 to 0.5."""
    return (np.arange(sample_count) + 0.5) / sample_count - 0.5


def _validate_samples(raw_samples: ArrayLike) -> Array:
    """Return a waveform as a read-only array of float64, or of complex128 if it has an imaginary part."""
    samples = validation.check_numeric("samples", raw_samples, "iufc")
    if samples.ndim != 1 or not 1 <= samples.size <= MAX_SAMPLE_COUNT:
        raise ValueError(
            f"samples has shape {samples.shape}. Pass one row of 1 to {MAX_SAMPLE_COUNT:,} values."
        )
    validation.check_finite("samples", samples)
    is_real = np.abs(samples.imag).max() <= _MAX_IMAGINARY_FRACTION * np.abs(samples).max()
    samples = samples.real.astype(np.float64) if is_real else samples.astype(np.complex128)
    if abs(samples.sum()) <= _MIN_AREA_FRACTION * np.abs(samples).sum():
        raise ValueError(
            f"samples add up to {samples.sum():.3g}, too little area to define a flip angle. "
            "Pass an on-resonance excitation pulse."
        )
    return validation.copy_read_only(samples)


def _validate_duration(duration_ms: float) -> float:
    """Return `duration_ms` as a float, which is zero or the length of a real pulse."""
    duration_ms = validation.check_scalar(
        "duration_ms", duration_ms, 0, _MAX_DURATION_MS, too_high_remedy="Give it in milliseconds."
    )
    if 0 < duration_ms < _MIN_DURATION_MS:
        raise ValueError(
            f"duration_ms = {duration_ms:g} is too short for a real pulse. {validation.SECONDS_REMEDY}"
        )
    return duration_ms
