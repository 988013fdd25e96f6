"""Preparations: the blocks between readouts that set the longitudinal magnetisation."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.rotations import classify_waveform
from epgnet._utils.types import ComplexArray
from epgnet.pulse import MAX_SAMPLE_COUNT

#: The limit on every delay and repetition time: ten minutes, far more than any tissue needs to recover.
MAX_TIME_MS = 600_000
#: The duration of a block that is too short for anything to relax.
INSTANT_MS = 0.02
PREPARATION_KINDS = ("waveform", "inversion", "saturation", "t2")
FRACTION_REMEDY = "Give a fraction, not a percentage."

#: A preparation includes its pauses, so it may have more samples than a pulse.
_MAX_WAVEFORM_SAMPLE_COUNT = 10 * MAX_SAMPLE_COUNT
# Values beyond these limits are probably in another unit.
_MAX_RF_HZ = 1e5
_MAX_DURATION_MS = 10_000
_MIN_ECHO_MS = 0.5
#: The numeric fields, which are stored as one array each.
_SCALAR_FIELDS = ("duration_ms", "delay_ms", "efficiency")


@dataclass(frozen=True, repr=False, eq=False)
class Preparation:
    """A non-selective block with a spoiler on each side, so that only its effect on Mz remains.

    The constructor takes any waveform: an adiabatic pulse, a spin lock, a fat saturation. Its effect depends
    on B1, B0, relaxation and exchange. `inversion`, `saturation` and `t2` create ideal preparations, which
    multiply Mz by a factor.

    Args:
        rf_hz: The RF field at equal time steps, in Hz. Its real part lies along x.
        duration_ms: The length of the waveform.
        delay_ms: The time from its end to the next preparation, or to the centre of the next pulse.
        kind: `"waveform"`, or the name of the method that created an ideal preparation.
        efficiency: The efficiency of an ideal preparation. It must be 1 for a waveform.

    Raises:
        ValueError: If an argument is out of range, or `rf_hz` is not one row.
    """

    rf_hz: ArrayLike
    duration_ms: float
    delay_ms: float
    _: KW_ONLY
    kind: str = "waveform"
    efficiency: float = 1.0

    def __post_init__(self) -> None:
        is_waveform = validation.check_choice("kind", self.kind, PREPARATION_KINDS) == "waveform"
        rf_hz = _validate_rf(self.rf_hz, is_waveform)
        if is_waveform and self.efficiency != 1:
            raise ValueError(
                f"efficiency = {validation.format_value(self.efficiency)} is for ideal preparations. "
                "Leave it out."
            )
        vars(self).update(
            rf_hz=rf_hz,
            duration_ms=_validate_duration(self.duration_ms, self.kind),
            delay_ms=validation.check_scalar("delay_ms", self.delay_ms, 0, MAX_TIME_MS),
            efficiency=validation.check_scalar(
                "efficiency", self.efficiency, 0, 1, too_high_remedy=FRACTION_REMEDY
            ),
        )

    @classmethod
    def inversion(cls, delay_ms: float, efficiency: float = 1) -> "Preparation":
        """Create an ideal inversion.

        Args:
            delay_ms: The time to the next preparation, or to the centre of the next pulse.
            efficiency: The fraction of Mz that is inverted, from 0 to 1.

        Returns:
            A preparation that instantly multiplies Mz by `-efficiency`.

        Raises:
            ValueError: If an argument is out of range.
        """
        return cls((), 0, delay_ms, kind="inversion", efficiency=efficiency)

    @classmethod
    def saturation(cls, delay_ms: float) -> "Preparation":
        """Create an ideal saturation.

        Args:
            delay_ms: The time to the next preparation, or to the centre of the next pulse.

        Returns:
            A preparation that instantly sets Mz to zero.

        Raises:
            ValueError: If `delay_ms` is out of range.
        """
        return cls((), 0, delay_ms, kind="saturation")

    @classmethod
    def t2(cls, echo_ms: float, delay_ms: float, efficiency: float = 1) -> "Preparation":
        """Create an ideal T2 preparation.

        Args:
            echo_ms: Its echo time, which is also its duration.
            delay_ms: The time from its end to the next preparation, or to the centre of the next pulse.
            efficiency: The fraction of Mz that remains without T2 decay, from 0 to 1.

        Returns:
            A preparation that multiplies Mz by `efficiency * exp(-echo_ms / T2)`.

        Raises:
            ValueError: If an argument is out of range.
        """
        return cls((), echo_ms, delay_ms, kind="t2", efficiency=efficiency)

    @property
    def gain(self) -> float:
        """The factor by which an ideal preparation multiplies Mz, apart from T2 decay over its duration."""
        return {"inversion": -1, "saturation": 0}.get(self.kind, 1) * self.efficiency

    def replace(self, **changes: Any) -> "Preparation":
        """Copy the preparation with some arguments changed, as in `preparation.replace(delay_ms=100)`.

        Args:
            changes: New values for the constructor's arguments.

        Returns:
            The copy.

        Raises:
            ValueError: If a new value is invalid.
        """
        return dataclasses.replace(self, **changes)

    def _get_effect_key(self) -> tuple[str, float, float]:
        return self.kind, self.duration_ms, self.efficiency

    def has_same_effect(self, other: object) -> bool:
        """Return whether `other` is an equal preparation, ignoring `delay_ms`."""
        return (
            isinstance(other, Preparation)
            and self._get_effect_key() == other._get_effect_key()
            and (self.rf_hz is other.rf_hz or np.array_equal(self.rf_hz, other.rf_hz))
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Preparation) and self.delay_ms == other.delay_ms and self.has_same_effect(other)
        )

    def __hash__(self) -> int:
        return hash((*self._get_effect_key(), self.delay_ms))

    def __repr__(self) -> str:
        arguments = f"delay_ms={self.delay_ms:g}"
        if self.efficiency != 1:
            arguments += f", efficiency={self.efficiency:g}"
        if self.kind == "waveform":
            sample_count = np.size(self.rf_hz)
            return f"Preparation(<{sample_count:,} samples>, duration_ms={self.duration_ms:g}, {arguments})"
        if self.kind == "t2":
            arguments = f"echo_ms={self.duration_ms:g}, {arguments}"
        return f"Preparation.{self.kind}({arguments})"


#: The preparations before each pulse that has any, by pulse index.
type Preparations = Mapping[int, tuple[Preparation, ...]]


def _validate_rf(raw_rf_hz: ArrayLike, is_waveform: bool) -> ComplexArray:
    """Return `rf_hz` as a read-only complex array. That of an ideal preparation must be empty."""
    rf_hz = validation.check_numeric("rf_hz", raw_rf_hz, "iufc").astype(np.complex128)
    has_valid_size = 1 <= rf_hz.size <= _MAX_WAVEFORM_SAMPLE_COUNT if is_waveform else rf_hz.size == 0
    if rf_hz.ndim != 1 or not has_valid_size:
        raise ValueError(
            f"rf_hz has shape {rf_hz.shape}. Pass one row of 1 to {_MAX_WAVEFORM_SAMPLE_COUNT:,} values."
        )
    validation.check_range(
        "rf_hz", np.abs(rf_hz), 0, _MAX_RF_HZ, too_high_remedy="Give it in Hz: 1 uT is 42.58 Hz."
    )
    return validation.copy_read_only(rf_hz)


def _validate_duration(duration_ms: float, kind: str) -> float:
    """Check the duration of a preparation, under the name that its constructor gives it."""
    remedy = validation.SECONDS_REMEDY
    if kind == "waveform":
        return validation.check_scalar("duration_ms", duration_ms, INSTANT_MS, _MAX_DURATION_MS, remedy)
    if kind == "t2":
        return validation.check_scalar("echo_ms", duration_ms, _MIN_ECHO_MS, _MAX_DURATION_MS, remedy)
    return validation.check_scalar("duration_ms", duration_ms, 0, 0)


def build_spoiler(delay_ms: float) -> Preparation:
    """Return a preparation without RF, which destroys the transverse magnetisation and waits `delay_ms`."""
    return Preparation([0], INSTANT_MS, delay_ms)


def validate_preparations(raw_preparations: Any, pulse_count: int) -> dict[int, tuple[Preparation, ...]]:
    """Validate a user's `preparations` argument.

    Args:
        raw_preparations: `{pulse index: a Preparation or a list of them}`.
        pulse_count: The number of pulses in the train.

    Returns:
        A tuple of preparations for each pulse index that has any.

    Raises:
        ValueError: If a type is wrong, or an index is out of range.
    """
    example = "Preparation.inversion(delay_ms=20)"
    validation.check_type("preparations", raw_preparations, Mapping, f"{{0: {example}}}")
    preparations = {}
    for raw_index, value in raw_preparations.items():
        group = tuple(value) if isinstance(value, list | tuple) else (value,)
        for preparation in group:
            validation.check_type(f"preparations[{raw_index}]", preparation, Preparation, example)
        if group:
            index = validation.check_integer("preparations' pulse index", raw_index, 0, pulse_count - 1)
            preparations[index] = group
    return preparations


def describe_preparations(preparations: Preparations) -> list[str]:
    """Return a line for each class of `preparations`, as in `2 x ideal T2 preparation of 40 ms`."""
    durations_by_name = defaultdict(list)
    name_cache = {}
    for group in preparations.values():
        for preparation in group:
            key = (preparation.kind, preparation.duration_ms, np.asarray(preparation.rf_hz).tobytes())
            if key not in name_cache:
                name_cache[key] = _classify_preparation(preparation)
            durations_by_name[name_cache[key]].append(preparation.duration_ms)

    lines = []
    for name, durations_ms in durations_by_name.items():
        line = f"{len(durations_ms):,} x {name}"
        if any(durations_ms):
            line += f" of {validation.format_range(np.array(durations_ms))} ms"
        lines.append(line)
    return lines


def _classify_preparation(preparation: Preparation) -> str:
    """Name an ideal preparation by its kind, and a waveform by its effect."""
    if preparation.kind == "waveform":
        return f"{classify_waveform(np.asarray(preparation.rf_hz), preparation.duration_ms)}, as a waveform"
    return "ideal T2 preparation" if preparation.kind == "t2" else f"ideal {preparation.kind}"


def serialize_preparations(preparations: Preparations) -> dict[str, Any]:
    """Serialise preparations.

    Args:
        preparations: The preparations by pulse index.

    Returns:
        Arrays with a row for each preparation, under keys that start with `preparation_`. The unique
        waveforms are concatenated in `preparation_rf_hz`, and `preparation_span` has each start and stop.
    """
    pulse_indices = [index for index, group in preparations.items() for _ in group]
    flattened = [preparation for group in preparations.values() for preparation in group]
    starts_by_waveform: dict[bytes, int] = {}
    spans = []
    stored_sample_count = 0
    for preparation in flattened:
        rf_hz = np.asarray(preparation.rf_hz)
        start = starts_by_waveform.setdefault(rf_hz.tobytes(), stored_sample_count)
        stop = start + rf_hz.size
        spans.append((start, stop))
        stored_sample_count = max(stored_sample_count, stop)

    arrays = {"preparation_before": np.array(pulse_indices, np.int64)}
    for name in ("kind", *_SCALAR_FIELDS):
        arrays[f"preparation_{name}"] = np.array([getattr(preparation, name) for preparation in flattened])
    return arrays | {
        "preparation_span": np.array(spans, np.int64),
        "preparation_rf_hz": np.frombuffer(b"".join(starts_by_waveform), np.complex128),
    }


def deserialize_preparations(arrays: Mapping[str, Any]) -> dict[int, list[Preparation]]:
    """Return the preparations by pulse index, from the `arrays` that serialised them. There may be none."""
    preparations: dict[int, list[Preparation]] = {}
    for row, pulse_index in enumerate(arrays.get("preparation_before", ())):
        scalars = {name: arrays[f"preparation_{name}"][row] for name in _SCALAR_FIELDS}
        start, stop = arrays["preparation_span"][row]
        kind = str(arrays["preparation_kind"][row])
        preparation = Preparation(arrays["preparation_rf_hz"][start:stop], kind=kind, **scalars)
        preparations.setdefault(int(pulse_index), []).append(preparation)
    return preparations
