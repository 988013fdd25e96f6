"""Merge the arguments that a file states with its caller's overrides, check them, and build the sequence.

All are arguments of `Sequence`, or of `Sequence.spin_echo` if `spacing_ms` is among them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.messages import Message, format_keyword, join_messages, select_python_or_cli_text
from epgnet.preparation import Preparation, validate_preparations
from epgnet.sequence import MAX_PULSE_COUNT, Sequence

_SEQUENCE_ARGUMENTS = tuple(field.name for field in fields(Sequence) if field.name != "excitation")
_SPIN_ECHO_ARGUMENTS = ("spacing_ms", "excitation_deg", "refocusing_pulse", "refocusing_width")
#: The arguments of `Sequence` that `Sequence.spin_echo` computes itself.
_DERIVED_IN_SPIN_ECHO = ("tr_ms", "te_ms", "phase_deg")
_SPOILER_ARGUMENTS = ("spoiler_cycles_per_slice", "spoiler_cycles_per_mm")
#: Every argument that a file or its caller may state.
ARGUMENT_NAMES = _SEQUENCE_ARGUMENTS + _SPIN_ECHO_ARGUMENTS

#: A phase step this close to 180 degrees reverses the sign of a pulse. The tolerance allows for rounding.
_SIGN_REVERSAL_TOLERANCE_DEG = 1
#: A train may be balanced if more than this fraction of its steps, a majority, reverse the sign.
_MIN_SIGN_REVERSAL_FRACTION = 0.5


def get_sequence_arguments(sequence: Sequence) -> dict[str, Any]:
    """Return the arguments from which `build_sequence` rebuilds a sequence.

    Args:
        sequence: The sequence.

    Returns:
        The arguments by name. An inversion that `ti_ms` describes is not repeated in `preparations`.
    """
    arguments = {name: getattr(sequence, name) for name in _SEQUENCE_ARGUMENTS}
    arguments["preparations"] = _omit_pulse_indices(sequence.preparations, sequence.ti_ms)
    if not sequence.excitation:
        return arguments
    for name in _DERIVED_IN_SPIN_ECHO:
        del arguments[name]
    excitation_deg, excitation_pulse, refocusing_width = sequence.excitation
    return arguments | {
        "pulse": excitation_pulse,
        "spacing_ms": sequence.tr_ms[0],
        "excitation_deg": excitation_deg,
        "refocusing_width": refocusing_width,
        "refocusing_pulse": None if sequence.pulse == excitation_pulse else sequence.pulse,
    }


def merge_arguments(path: Path, file_arguments: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply a caller's overrides to the arguments that a file states.

    Args:
        path: The file, for error messages.
        file_arguments: The file's arguments.
        overrides: The caller's arguments. `preparations` replaces only those of the pulses that it names,
            and a scalar `ti_ms` sets the time of each of the file's inversions.

    Returns:
        The merged arguments. A spoiler of the file that the overrides make meaningless is None.

    Raises:
        ValueError: If `preparations` is invalid, or `ti_ms` or `inversion_efficiency` would have to change
            one of the file's preparations.
    """
    raw_preparations = {} if overrides.get("preparations") is None else overrides["preparations"]
    new_preparations = validate_preparations(raw_preparations, MAX_PULSE_COUNT)
    # An empty list removes a pulse's preparations, so it counts here although validation drops it.
    file_preparations = _omit_pulse_indices(file_arguments.get("preparations", {}), raw_preparations)
    for name in ("ti_ms", "inversion_efficiency"):
        if name in overrides and _may_contain_inversion(file_preparations):
            raise ValueError(
                Message(
                    f"{str(path)!r} has preparations of its own, which ",
                    format_keyword(name),
                    " cannot change. Leave it out, or replace them with ",
                    select_python_or_cli_text("preparations=", "--preparation"),
                    ".",
                )
            )

    arguments = file_arguments | overrides
    arguments["preparations"] = file_preparations | new_preparations
    if "ti_ms" in file_arguments:
        file_ti_ms = _omit_pulse_indices(file_arguments["ti_ms"], raw_preparations)
        ti_ms = overrides.get("ti_ms", file_ti_ms)
        if file_ti_ms and isinstance(ti_ms, int | float | np.number):
            ti_ms = dict.fromkeys(file_ti_ms, ti_ms)
        arguments["ti_ms"] = ti_ms
    for name in _list_invalidated_spoilers(overrides):
        arguments[name] = overrides.get(name)
    return arguments


def _omit_pulse_indices[T](values: Mapping[int, T], excluded: Mapping[int, object]) -> dict[int, T]:
    """Return the items of `values` whose pulse index is not a key of `excluded`."""
    return {index: value for index, value in values.items() if index not in excluded}


def _may_contain_inversion(preparations: Mapping[int, Iterable[Preparation]]) -> bool:
    """Return whether any preparation is an inversion, or a waveform that may be one."""
    return any(
        preparation.kind in ("inversion", "waveform")
        for pulse_preparations in preparations.values()
        for preparation in pulse_preparations
    )


def _list_invalidated_spoilers(overrides: dict[str, Any]) -> tuple[str, ...]:
    """Return the spoiler arguments of a file that do not apply with these overrides."""
    if overrides.get("spoiling", "gradient") != "gradient":
        return _SPOILER_ARGUMENTS
    if not getattr(overrides.get("pulse"), "time_bandwidth", True):  # a non-selective pulse has no slice
        return ("spoiler_cycles_per_slice",)
    return ()


def check_complete(path: Path, arguments: dict[str, Any], ti_comment: str = "") -> None:
    """Check that the arguments that change the maps most are stated, and not left to a default.

    Args:
        path: The file, for the error message.
        arguments: The merged arguments.
        ti_comment: Any text in the file's comments that mentions an inversion time.

    Raises:
        ValueError: If the pulse or the inversion is not stated, or the spoiling of a train that may be
            balanced. One message reports all of them.
    """
    problems = []
    if arguments.get("pulse") is None:
        problems.append(_format_missing_pulse())
    if "ti_ms" not in arguments and not _may_contain_inversion(arguments["preparations"]):
        problems.append(_format_missing_inversion(ti_comment))
    is_spoiling_stated = any(name in arguments for name in ("spoiling", "spacing_ms", *_SPOILER_ARGUMENTS))
    if not is_spoiling_stated and _has_alternating_signs(
        arguments.get("flip_deg", 0), arguments.get("phase_deg", 0)
    ):
        problems.append(_format_missing_spoiling())
    if problems:
        raise ValueError(Message(f"{str(path)!r} ", join_messages(" And it ", problems)))


def _format_missing_pulse() -> Message:
    """Return the part of an error message that asks for `pulse`."""
    return Message(
        "does not state its RF pulse, and a wrong one can put T2 off by a factor of three. Pass ",
        format_keyword("pulse", "sinc"),
        " (usual for 2D scans; 2 ms and time-bandwidth 4, or set them with ",
        select_python_or_cli_text(
            "Pulse.sinc(duration_ms, time_bandwidth)", "--pulse-duration-ms and --time-bandwidth"
        ),
        "), ",
        format_keyword("pulse", "gaussian"),
        ", ",
        format_keyword("pulse", "ideal"),
        " (non-selective, as in 3D scans), or a file that holds the pulse.",
    )


def _format_missing_inversion(ti_comment: str) -> Message:
    """Return the part of an error message that asks for `ti_ms`."""
    hint = f" (it only mentions {ti_comment!r})" if ti_comment else ""
    return Message(
        f"does not state whether an inversion comes first{hint}, and a wrong assumption invalidates T1. "
        "Pass the inversion time, as in ",
        format_keyword("ti_ms", 20),
        ", or ",
        format_keyword("ti_ms", "none"),
        ".",
    )


def _format_missing_spoiling() -> Message:
    """Return the part of an error message that asks for `spoiling`."""
    return Message(
        "has pulses that alternate in sign, as balanced trains do, whose signals are quite different. Pass ",
        format_keyword("spoiling", "none"),
        " if it is balanced, or ",
        format_keyword("spoiling", "gradient"),
        ".",
    )


def _has_alternating_signs(flip_deg: ArrayLike, phase_deg: ArrayLike) -> bool:
    """Return whether most pulses rotate in the direction opposite to that of the previous pulse."""
    flips_deg = np.atleast_1d(flip_deg)
    phases_deg = np.atleast_1d(phase_deg)
    are_vectors = all(array.dtype.kind in "iuf" and array.ndim == 1 for array in (flips_deg, phases_deg))
    lengths = {flips_deg.size, phases_deg.size} - {1}
    if not are_vectors or len(lengths) != 1:
        return False  # a single pulse, or invalid arguments that `Sequence` reports
    phase_steps_deg = np.diff(phases_deg + 180 * (flips_deg < 0)) % 360
    is_reversal = np.abs(phase_steps_deg - 180) < _SIGN_REVERSAL_TOLERANCE_DEG
    return bool(np.mean(is_reversal) > _MIN_SIGN_REVERSAL_FRACTION)


def build_sequence(arguments: dict[str, Any]) -> Sequence:
    """Build a sequence, which is a spin-echo train if `spacing_ms` is set.

    Args:
        arguments: The arguments of `Sequence` or `Sequence.spin_echo`, by name.

    Returns:
        The sequence.

    Raises:
        ValueError: If an argument is invalid, or belongs to the other kind of train.
    """
    if arguments.get("spacing_ms") is not None:
        return _build_spin_echo_sequence(arguments)
    for name in _SPIN_ECHO_ARGUMENTS:
        if arguments.get(name) is not None:
            raise ValueError(
                Message(
                    format_keyword(name),
                    " is for spin echoes. Give ",
                    format_keyword("spacing_ms"),
                    " too, or leave it out.",
                )
            )
    return Sequence(**{name: arguments[name] for name in _SEQUENCE_ARGUMENTS if name in arguments})


def _build_spin_echo_sequence(arguments: dict[str, Any]) -> Sequence:
    """Build a spin-echo train, whose refocusing angles are `flip_deg`."""
    for name in _DERIVED_IN_SPIN_ECHO:
        if name in arguments:
            raise ValueError(
                Message(
                    f"{name} is given, but in a spin-echo train ",
                    format_keyword("spacing_ms"),
                    " sets the timing and the phases are fixed. Leave out one of the two; ",
                    format_keyword("ignore"),
                    " skips a column.",
                )
            )
    keywords = {name: value for name, value in arguments.items() if name != "flip_deg"}
    return Sequence.spin_echo(arguments["flip_deg"], **keywords)
