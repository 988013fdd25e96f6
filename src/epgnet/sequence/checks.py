"""Validation of the arguments of `Sequence`. Each function raises `ValueError` for an invalid one."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message
from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.preparation import MAX_TIME_MS, Preparations
from epgnet.pulse import Pulse

#: The most pulses in a train, which bounds the time and memory of its simulation.
MAX_PULSE_COUNT = 100_000
#: A flip angle may be one full turn in either direction.
MAX_FLIP_DEG = 360
#: A shorter TR or echo spacing is probably in seconds.
MIN_TR_MS = 0.5
#: A shorter TE is probably in seconds.
_MIN_TE_MS = 0.02
#: Phases need not be wrapped: those of RF spoiling grow with the square of the pulse index.
_MAX_PHASE_DEG = 1e13
_SPOILING_MODES = ("gradient", "none", "ideal")
#: The minimum, the maximum and the remedy for too low a value. The ranges are wide, to reject only mistakes.
_OPTIONAL_SCALAR_LIMITS = {
    "spoiler_cycles_per_slice": (-1000, 1000, ""),
    "spoiler_cycles_per_mm": (0, 1000, ""),
    "shot_tr_ms": (20, MAX_TIME_MS, validation.SECONDS_REMEDY),
    "uniform_slab_mm": (0.1, 1000, ""),
}


def validate_flips(name: str, flip_deg: ArrayLike) -> FloatArray:
    """Return a float64 copy of `flip_deg`, which error messages call `name`."""
    return validation.check_range(name, flip_deg, -MAX_FLIP_DEG, MAX_FLIP_DEG)


def validate_spoiling(spoiling: str) -> str:
    """Return `spoiling`, which must name a spoiling mode."""
    return validation.check_choice("spoiling", spoiling, _SPOILING_MODES)


def validate_optional_scalar(name: str, value: float | None) -> float | None:
    """Return the `value` of the optional argument `name` as a float, or None."""
    if value is None:
        return None
    return validation.check_scalar(name, value, *_OPTIONAL_SCALAR_LIMITS[name])


def validate_per_pulse_arguments(
    flip_deg: ArrayLike, tr_ms: ArrayLike, te_ms: ArrayLike, phase_deg: ArrayLike, sampled: ArrayLike | None
) -> dict[str, Array]:
    """Validate the arguments that are a scalar or have one value per pulse.

    Args:
        flip_deg: The flip angles.
        tr_ms: The repetition times.
        te_ms: The echo times.
        phase_deg: The RF phases.
        sampled: The mask of the pulses that are read out, or None for all.

    Returns:
        Read-only arrays of shape (pulses,), by argument name.
    """
    arrays: dict[str, Array] = {
        "flip_deg": validate_flips("flip_deg", flip_deg),
        "tr_ms": validation.check_range("tr_ms", tr_ms, MIN_TR_MS, MAX_TIME_MS, validation.SECONDS_REMEDY),
        "te_ms": validation.check_range("te_ms", te_ms, _MIN_TE_MS, MAX_TIME_MS, validation.SECONDS_REMEDY),
        "phase_deg": validation.check_range("phase_deg", phase_deg, -_MAX_PHASE_DEG, _MAX_PHASE_DEG),
        "sampled": _validate_sampled(sampled),
    }
    pulse_count = _count_pulses(arrays)
    return {
        name: validation.copy_read_only(np.broadcast_to(array, pulse_count)) for name, array in arrays.items()
    }


def _validate_sampled(sampled: ArrayLike | None) -> BoolArray:
    """Return `sampled` as a boolean mask with at least one True."""
    mask = validation.check_numeric("sampled", True if sampled is None else sampled, "biuf")
    is_invalid = (mask != 0) & (mask != 1)
    if is_invalid.any():
        argument = validation.format_first_invalid("sampled", mask, is_invalid)
        raise ValueError(Message(argument, " is not True or False. Pass a mask, not indices."))
    if not mask.any():
        raise ValueError("sampled is False for every pulse. Read out at least one.")
    return mask.astype(bool)


def _count_pulses(arrays: Mapping[str, Array]) -> int:
    """Return the common length of the 1-D `arrays`, or 1 if all are scalars."""
    for name, array in arrays.items():
        if array.ndim > 1 or not 1 <= array.size <= MAX_PULSE_COUNT:
            raise ValueError(
                f"{name} has shape {array.shape}. "
                f"Pass a scalar or a 1-D array of 1 to {MAX_PULSE_COUNT:,} values."
            )
    lengths = {name: array.size for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        lengths_text = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"Lengths differ: {lengths_text}. Give each a scalar or one value per pulse.")
    return max(lengths.values(), default=1)


def check_spoiler(
    spoiling: str, cycles_per_slice: float | None, cycles_per_mm: float | None, pulse: Pulse
) -> None:
    """Check that the spoiler's arguments are consistent.

    Args:
        spoiling: The spoiling mode.
        cycles_per_slice: The `spoiler_cycles_per_slice`, which needs a gradient and a selective pulse.
        cycles_per_mm: The `spoiler_cycles_per_mm`, which needs a gradient.
        pulse: The train's pulse.
    """
    arguments = {"spoiler_cycles_per_slice": cycles_per_slice, "spoiler_cycles_per_mm": cycles_per_mm}
    for name, value in arguments.items():
        if value is not None and spoiling != "gradient":
            raise ValueError(
                f"{name} = {value:g} describes a gradient spoiler, but spoiling = {spoiling!r}. "
                "Leave one of them out."
            )
    if cycles_per_slice is not None and not pulse.time_bandwidth:
        raise ValueError(
            f"spoiler_cycles_per_slice = {cycles_per_slice:g} needs a slice, but the pulse is non-selective. "
            "Leave it out, or use a pulse such as 'sinc'."
        )


def check_echo_spacing(spacing_ms: float, excitation_pulse: Pulse, refocusing_pulse: Pulse) -> None:
    """Check that `excitation_pulse` and `refocusing_pulse`, `spacing_ms / 2` apart, do not overlap."""
    min_spacing_ms = excitation_pulse.duration_ms + refocusing_pulse.duration_ms
    if spacing_ms < min_spacing_ms:
        raise ValueError(
            f"spacing_ms = {spacing_ms:g} makes the excitation overlap the first refocusing pulse. "
            f"Use at least {min_spacing_ms:g} ms, or shorter pulses."
        )


def check_preparation_delays(preparations: Preparations, ti_ms: Mapping[int, float], pulse: Pulse) -> None:
    """Check that no preparation ends inside the pulse that follows it.

    Args:
        preparations: All preparations, by pulse index.
        ti_ms: The inversions among them, whose delay the error message calls `ti_ms`.
        pulse: The pulse that follows a preparation.
    """
    for index, group in preparations.items():
        delay_ms = group[-1].delay_ms
        if delay_ms < pulse.duration_ms / 2:
            name = "ti_ms" if index in ti_ms else "delay_ms"
            raise ValueError(f"{name} = {delay_ms:g} before pulse {index} {_describe_overlap(pulse)}")


def check_echo_times(te_ms: FloatArray, tr_ms: FloatArray, pulse: Pulse) -> None:
    """Check that each readout lies between the end of its pulse and the start of the next.

    Args:
        te_ms: The echo times, (pulses,).
        tr_ms: The repetition times, (pulses,).
        pulse: The train's pulse.
    """
    half_duration_ms = pulse.duration_ms / 2
    is_invalid = te_ms < half_duration_ms
    if is_invalid.any():
        te_text = validation.format_first_invalid("te_ms", te_ms, is_invalid)
        raise ValueError(Message(te_text, " ", _describe_overlap(pulse)))
    for is_invalid, problem in (
        (te_ms >= tr_ms, " is not below "),
        (te_ms > tr_ms - half_duration_ms, f" falls inside the next {pulse.duration_ms:g} ms pulse, with "),
    ):
        if is_invalid.any():
            te_text = validation.format_first_invalid("te_ms", te_ms, is_invalid)
            tr_text = validation.format_first_invalid("tr_ms", tr_ms, is_invalid)
            raise ValueError(Message(te_text, problem, tr_text, ". Shorten TE or lengthen TR."))


def _describe_overlap(pulse: Pulse) -> str:
    """Return the end of the error message for a time that is less than half the duration of `pulse`."""
    return (
        f"falls inside the {pulse.duration_ms:g} ms pulse. "
        f"Use at least {pulse.duration_ms / 2:g} ms, or a shorter pulse."
    )


def check_shot_tr(shot_tr_ms: float, shot_duration_ms: float, excitation_pulse: Pulse | None) -> None:
    """Check that a spin-echo shot ends before the next one starts.

    Args:
        shot_tr_ms: The time from one excitation to the next.
        shot_duration_ms: The duration of the sequence.
        excitation_pulse: The pulse that starts a shot, or None if the sequence is not a spin-echo train.
    """
    if excitation_pulse is None:
        raise ValueError(
            f"shot_tr_ms = {shot_tr_ms:g} is for spin echoes. To repeat another train, "
            "use sequence.repeated(times, wait_ms)."
        )
    min_shot_tr_ms = shot_duration_ms + excitation_pulse.duration_ms / 2
    if shot_tr_ms < min_shot_tr_ms:
        raise ValueError(
            f"shot_tr_ms = {shot_tr_ms:g} ends before the shot's last echo. "
            f"Use at least {min_shot_tr_ms:g} ms."
        )
