"""`Sequence`, the immutable description of a train that every simulator takes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import BoolArray, FloatArray
from epgnet.preparation import (
    MAX_TIME_MS,
    Preparation,
    Preparations,
    deserialize_preparations,
    serialize_preparations,
)
from epgnet.pulse import Pulse
from epgnet.sequence import checks
from epgnet.sequence.excitation import Excitation, build_excitation
from epgnet.sequence.inversions import merge_inversions
from epgnet.sequence.summary import format_summary

SEQUENCE_EXAMPLE = "Sequence(flip_deg, tr_ms, te_ms, pulse='sinc')"
#: The optional fields, with the values that they have in plain FISP. They are stored only if they differ.
_OPTIONAL_FIELD_DEFAULTS = {
    "spoiling": "gradient",
    "spoiler_cycles_per_slice": None,
    "spoiler_cycles_per_mm": None,
    "shot_tr_ms": None,
    "uniform_slab_mm": None,
}
#: The fields that are always stored, under their own names.
_STORED_FIELDS = ("flip_deg", "tr_ms", "te_ms", "phase_deg", "inversion_efficiency", "sampled")
#: Phases that differ by less than this are equal but for rounding.
_PHASE_TOLERANCE_DEG = 1e-6


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Sequence:
    """An immutable train of pulses that starts from equilibrium.

    Per-pulse arguments take a scalar or one value per pulse, and become read-only arrays.

    Args:
        flip_deg: Flip angles.
        tr_ms: Time from each pulse's centre to the next pulse's centre, or to the next preparation.
        te_ms: Time from each pulse's centre to its readout.
        ti_ms: The short form of ideal inversions: the time from one to the first pulse's centre, or
            `{pulse index: time}`. Stored as that mapping.
        phase_deg: RF phases. The receiver follows them.
        inversion_efficiency: The inversions of `ti_ms` multiply longitudinal magnetisation by minus this.
        pulse: A `Pulse`, or `"sinc"`, `"gaussian"` or `"ideal"`. It has no default, because the fitted
            T2 depends on it.
        sampled: Mask of the pulses that are read out; all by default. Signals hold only these.
        preparations: `{pulse index: a Preparation or a list of them}`, applied before that pulse. Stored
            as tuples, with the inversions of `ti_ms` among them.
        spoiling: What ends each TR: a `"gradient"` (FISP), `"none"` (balanced SSFP), or the `"ideal"`
            loss of all transverse magnetisation (FLASH).
        spoiler_cycles_per_slice: The signed turns of phase that a TR's gradients wind across one slice
            thickness. None for a spoiler in another direction, or a strong one.
        spoiler_cycles_per_mm: The strength of the spoiler, which only diffusion needs.
        excitation: Set by `spin_echo`.
        shot_tr_ms: For spin echoes that are repeated, the time from one excitation to the next. The signal
            is then that of their steady state. None for a single shot from equilibrium.
        uniform_slab_mm: The central part of a 3D slab on which a selective preparation acts as simulated.
            `read_raw` keeps only the partitions within it. None if that is the whole slab.

    Raises:
        ValueError: If an argument is out of range, lengths differ, or events overlap in time.
    """

    flip_deg: FloatArray
    tr_ms: FloatArray
    te_ms: FloatArray
    ti_ms: Mapping[int, float]
    phase_deg: FloatArray
    inversion_efficiency: float
    pulse: Pulse
    sampled: BoolArray
    preparations: Preparations
    spoiling: str
    spoiler_cycles_per_slice: float | None
    spoiler_cycles_per_mm: float | None
    excitation: Excitation | None
    shot_tr_ms: float | None
    uniform_slab_mm: float | None

    def __init__(
        self,
        flip_deg: ArrayLike,
        tr_ms: ArrayLike,
        te_ms: ArrayLike,
        ti_ms: float | Mapping[int, float] | None = None,
        phase_deg: ArrayLike = 0,
        inversion_efficiency: float = 1,
        pulse: Pulse | str | None = None,
        sampled: ArrayLike | None = None,
        preparations: Mapping[int, Preparation | list[Preparation] | tuple[Preparation, ...]] | None = None,
        spoiling: str = "gradient",
        spoiler_cycles_per_slice: float | None = None,
        spoiler_cycles_per_mm: float | None = None,
        excitation: Excitation | None = None,
        shot_tr_ms: float | None = None,
        uniform_slab_mm: float | None = None,
    ) -> None:
        arrays = checks.validate_per_pulse_arguments(flip_deg, tr_ms, te_ms, phase_deg, sampled)
        merged = merge_inversions(ti_ms, inversion_efficiency, preparations, arrays["flip_deg"].size)
        optional_scalars = {
            "spoiler_cycles_per_slice": spoiler_cycles_per_slice,
            "spoiler_cycles_per_mm": spoiler_cycles_per_mm,
            "shot_tr_ms": shot_tr_ms,
            "uniform_slab_mm": uniform_slab_mm,
        }
        vars(self).update(
            **arrays,
            **merged._asdict(),
            pulse=Pulse.named(pulse),
            spoiling=checks.validate_spoiling(spoiling),
            excitation=excitation,
        )
        for name, value in optional_scalars.items():
            vars(self)[name] = checks.validate_optional_scalar(name, value)
        self._check_consistency()

    @classmethod
    def spin_echo(
        cls,
        refocus_deg: ArrayLike,
        spacing_ms: float,
        excitation_deg: float = 90,
        pulse: Pulse | str | None = None,
        refocusing_pulse: Pulse | str | None = None,
        refocusing_width: float = 1,
        **others: Any,
    ) -> "Sequence":
        """Create a train of spin echoes (CPMG), with a crusher on each side of each refocusing pulse.

        Args:
            refocus_deg: The refocusing angle of each echo.
            spacing_ms: The time between echoes, and from the excitation's centre to the first.
            excitation_deg: The flip angle of the excitation.
            pulse: The excitation's pulse, or its name.
            refocusing_pulse: The refocusing pulse; `pulse` by default.
            refocusing_width: The thickness of the refocused slice over that of the excited one.
            others: `ti_ms` or `preparations` before the excitation, `sampled`, `shot_tr_ms`, and the
                crushers' `spoiler_cycles_per_mm`.

        Returns:
            A sequence with one pulse for each echo. Its `flip_deg` and `pulse` are those of the refocusing
            pulses, and its `excitation` describes the excitation.

        Raises:
            ValueError: If an argument is out of range, or pulses overlap.
        """
        spacing_ms = validation.check_scalar(
            "spacing_ms", spacing_ms, checks.MIN_TR_MS, MAX_TIME_MS, validation.SECONDS_REMEDY
        )
        excitation = build_excitation(excitation_deg, pulse, refocusing_width)
        refocusing_pulse = Pulse.named(refocusing_pulse or excitation.pulse, "refocusing_pulse")
        flip_deg = checks.validate_flips("refocus_deg", refocus_deg)
        return cls(
            flip_deg, spacing_ms, spacing_ms / 2, pulse=refocusing_pulse, excitation=excitation, **others
        )

    def _check_consistency(self) -> None:
        """Check the constraints between fields."""
        checks.check_spoiler(
            self.spoiling, self.spoiler_cycles_per_slice, self.spoiler_cycles_per_mm, self.pulse
        )
        excitation_pulse = None
        if self.excitation is not None:
            validation.check_type(
                "excitation", self.excitation, Excitation, "nothing, and call Sequence.spin_echo"
            )
            excitation_pulse = self.excitation.pulse
            self._check_spin_echo_fields()
            checks.check_echo_spacing(self.tr_ms[0], excitation_pulse, self.pulse)
        checks.check_preparation_delays(self.preparations, self.ti_ms, excitation_pulse or self.pulse)
        checks.check_echo_times(self.te_ms, self.tr_ms, self.pulse)
        if self.shot_tr_ms is not None:
            checks.check_shot_tr(self.shot_tr_ms, self.duration_ms, excitation_pulse)

    def _check_spin_echo_fields(self) -> None:
        """Check that the fields which `spin_echo` determines have not been changed."""
        spacing_ms = self.tr_ms[0]
        is_changed_by_name = {
            "tr_ms": (self.tr_ms != spacing_ms).any(),
            "te_ms": (self.te_ms != spacing_ms / 2).any(),
            "phase_deg": self.phase_deg.any(),
            "spoiling": self.spoiling != "gradient",
            "spoiler_cycles_per_slice": self.spoiler_cycles_per_slice is not None,
            "A preparation after the first echo": any(index > 0 for index in self.preparations),
        }
        for name, is_changed in is_changed_by_name.items():
            if is_changed:
                raise ValueError(
                    f"{name} cannot be set in a spin-echo train. Use Sequence.spin_echo's arguments."
                )

    def __len__(self) -> int:
        """Return the number of pulses, read out or not."""
        return self.flip_deg.size

    @property
    def n_samples(self) -> int:
        """The number of pulses that are read out, which is the length of a signal."""
        return int(np.count_nonzero(self.sampled))

    @property
    def duration_ms(self) -> float:
        """The time from the first preparation or pulse to the end of the last TR."""
        preparations_ms = sum(
            preparation.duration_ms + preparation.delay_ms
            for group in self.preparations.values()
            for preparation in group
        )
        return float(self.tr_ms.sum() + preparations_ms)

    @cached_property
    def phase_steps_deg(self) -> FloatArray:
        """The change of RF phase at each pulse, or zeros if the spoiling cancels its effect on the signal."""
        # A constant increment only shifts the spoiler's phase, over which the signal is averaged.
        is_averaged = self.spoiling == "gradient" and self.spoiler_cycles_per_slice is None
        if self.spoiling == "ideal" or (is_averaged and _is_multiple_of(np.diff(self.phase_deg, 2), 360)):
            return validation.copy_read_only(np.zeros(len(self)))
        return validation.copy_read_only(np.diff(self.phase_deg, prepend=self.phase_deg[0]) % 360)

    @cached_property
    def is_real(self) -> bool:
        """Whether signals are real on resonance. They are complex otherwise."""
        has_real_pulses = self.pulse.is_real and (self.excitation is None or self.excitation.pulse.is_real)
        return _is_multiple_of(self.phase_steps_deg, 180) and has_real_pulses

    @property
    def extras(self) -> tuple[str, ...]:
        """The names of the fields that make this sequence more than FISP with ideal inversions."""
        names = ["preparations"] if len(self.preparations) > len(self.ti_ms) else []
        names += [
            name for name, default in _OPTIONAL_FIELD_DEFAULTS.items() if getattr(self, name) != default
        ]
        if self.excitation:
            names.append("excitation")
        return tuple(names)

    def _get_arguments(self) -> dict[str, Any]:
        """Return constructor arguments that give an equal sequence, in the constructor's order."""
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        preparations = {index: group for index, group in self.preparations.items() if index not in self.ti_ms}
        return arguments | {"ti_ms": dict(self.ti_ms), "preparations": preparations}

    def replace(self, **changes: Any) -> "Sequence":
        """Copy the sequence with some arguments changed, as in `sequence.replace(pulse="ideal")`.

        Args:
            changes: New values for the constructor's arguments. New `preparations` replace all the old
                ones, inversions included.

        Returns:
            The copy.

        Raises:
            ValueError: If the new sequence is invalid.
        """
        arguments = self._get_arguments()
        if "preparations" in changes:
            arguments["ti_ms"] = None
        return Sequence(**arguments | changes)

    def with_flips(self, trains_deg: ArrayLike) -> list["Sequence"]:
        """Copy the sequence for each of several flip-angle trains.

        Args:
            trains_deg: The flip angles, (trains, pulses).

        Returns:
            A sequence for each train. A simulator takes the list as one batch.

        Raises:
            ValueError: If `trains_deg` has another shape, or an angle is out of range.
        """
        trains = validation.copy_read_only(checks.validate_flips("trains_deg", trains_deg))
        if trains.shape[1:] != (len(self),):
            raise ValueError(f"trains_deg has shape {trains.shape}. Pass rows of {len(self):,} flip angles.")
        # No other check or cached property depends on flip_deg, so the copies skip the constructor.
        common_attributes = {"is_real": self.is_real} | vars(self)
        copies = [object.__new__(Sequence) for _ in trains]
        for copy, flip_deg in zip(copies, trains, strict=True):
            vars(copy).update(common_attributes, flip_deg=flip_deg)
        return copies

    def repeated(self, times: int, wait_ms: float = 0) -> "Sequence":
        """Concatenate repetitions of the train, and sample only the last.

        Args:
            times: The number of repetitions.
            wait_ms: The time that is added between repetitions.

        Returns:
            A sequence with `times` as many pulses, and the same number of samples.

        Raises:
            ValueError: If an argument is out of range, or this is a spin-echo train.
        """
        if self.excitation:
            raise ValueError(
                "A spin-echo train cannot be repeated, as it has one excitation. For the steady state of its "
                "shots, give it a shot_tr_ms."
            )
        pulse_count = len(self)
        times = validation.check_integer("times", times, 1, checks.MAX_PULSE_COUNT // pulse_count)
        tr_ms = np.tile(self.tr_ms, times)
        tr_ms[pulse_count - 1 : -1 : pulse_count] += validation.check_scalar(
            "wait_ms", wait_ms, 0, MAX_TIME_MS
        )
        preparations = {
            repetition * pulse_count + index: group
            for repetition in range(times)
            for index, group in self.preparations.items()
        }
        return self.replace(
            **{name: np.tile(getattr(self, name), times) for name in ("flip_deg", "te_ms", "phase_deg")},
            tr_ms=tr_ms,
            preparations=preparations,
            sampled=np.pad(self.sampled, ((times - 1) * pulse_count, 0)),
        )

    def to_arrays(self) -> dict[str, Any]:
        """Serialise the sequence.

        Returns:
            Arrays, numbers and strings by name, for `numpy.savez`. Optional fields that are not among
            `extras` are omitted.
        """
        arguments = self._get_arguments()
        optional_fields = [name for name in self.extras if name in _OPTIONAL_FIELD_DEFAULTS]
        arrays = {name: arguments[name] for name in (*_STORED_FIELDS, *optional_fields)}
        if self.excitation:
            arrays["excitation_deg"] = self.excitation.flip_deg
            arrays["refocusing_width"] = self.excitation.refocusing_width
            arrays |= self.excitation.pulse.to_arrays("excitation")
        if arguments["preparations"]:
            arrays |= serialize_preparations(arguments["preparations"])
        arrays |= self.pulse.to_arrays()
        arrays["inversion_before"] = np.array(list(self.ti_ms), np.int64)
        arrays["ti_ms"] = np.array(list(self.ti_ms.values()), np.float64)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Sequence":
        """Deserialise a sequence.

        Args:
            arrays: The result of `to_arrays`. Other keys are ignored.

        Returns:
            The sequence.

        Raises:
            KeyError: If a key is missing.
            ValueError: If a value is invalid.
        """
        arguments = {name: arrays[name] for name in _STORED_FIELDS}
        for name in _OPTIONAL_FIELD_DEFAULTS:
            if name in arrays:
                arguments[name] = np.asarray(arrays[name]).item()
        if "excitation_deg" in arrays:
            arguments["excitation"] = build_excitation(
                arrays["excitation_deg"], Pulse.from_arrays(arrays, "excitation"), arrays["refocusing_width"]
            )
        return cls(
            **arguments,
            ti_ms=dict(zip(arrays["inversion_before"], arrays["ti_ms"], strict=True)),
            pulse=Pulse.from_arrays(arrays),
            preparations=deserialize_preparations(arrays),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Sequence, tuple(self._get_arguments().values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return False
        pairs = zip(self._get_arguments().values(), other._get_arguments().values(), strict=True)
        return all(
            np.array_equal(left, right) if isinstance(left, np.ndarray) else left == right
            for left, right in pairs
        )

    def __hash__(self) -> int:
        return hash((len(self), self.duration_ms, self.pulse))

    def __repr__(self) -> str:
        title = (
            f"Sequence of {len(self):,} pulses, {self.n_samples:,} sampled, {self.duration_ms / 1000:.3g} s"
        )
        return format_summary(title, vars(self), self.extras)


def _is_multiple_of(angles_deg: FloatArray, period_deg: float) -> bool:
    """Return whether all `angles_deg` are multiples of `period_deg`, to rounding."""
    remainders_deg = (angles_deg + period_deg / 2) % period_deg - period_deg / 2
    return bool(np.all(np.abs(remainders_deg) < _PHASE_TOLERANCE_DEG))
