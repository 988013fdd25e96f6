"""Build the sequence of a multi-echo or inversion-recovery series from the timing in its headers."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from epgnet import relaxometry
from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword, select_python_or_cli_text
from epgnet._utils.types import FloatArray, IndexArray
from epgnet.files.arguments import check_complete
from epgnet.files.dicom.formatting import format_values
from epgnet.files.dicom.frames import Frame
from epgnet.files.dicom.series import Series, is_spin_echo
from epgnet.files.ignored_fields import list_ignored_fields
from epgnet.files.pulses import read_pulse
from epgnet.sequence import MAX_PULSE_COUNT, Sequence

_COMMON_KEYWORDS = ("pulse", "excitation_deg", "refocus_deg")
#: The keywords that the user can pass for one echo train, and for separate scans.
_ECHO_TRAIN_KEYWORDS = (*_COMMON_KEYWORDS, "refocusing_pulse", "refocusing_width", "shot_tr_ms")
_SEPARATE_SCAN_KEYWORDS = (*_COMMON_KEYWORDS, "inversion_efficiency", "echo_spacing_ms")
#: Two samples only determine an amplitude and one relaxation time, and leave no residual to check the fit.
_MIN_TIME_COUNT = 3
#: Headers round echo times, so one may differ from a multiple of the spacing by this fraction of the spacing.
_ECHO_TIME_TOLERANCE = 0.03
#: A gap below this multiple of the smallest gap is one echo spacing. It lies halfway between one and two.
_MAX_SINGLE_GAP_RATIO = 1.5
#: The range of `echo_spacing_ms`. The lower limit detects a value that was passed in seconds.
_MIN_ECHO_SPACING_MS = 0.5
_MAX_ECHO_SPACING_MS = 1000
#: The remedy for a scan whose sequence does not follow from its headers.
_EXPLICIT_SEQUENCE_REMEDY = select_python_or_cli_text(
    "write its Sequence yourself", "pass its schedule to `epgnet dictionary`, then run `epgnet match`"
)


def read_timing(series: Series, /, ignore_fields: str | Iterable[str] = (), **keywords: object) -> Sequence:
    """Build the sequence whose samples are the images of a series.

    Args:
        series: The frames of a multi-echo, stepped-TE or inversion-recovery spin-echo scan.
        ignore_fields: The DICOM keywords of timing fields that may vary.
        **keywords: What DICOM does not record: `_ECHO_TRAIN_KEYWORDS` or `_SEPARATE_SCAN_KEYWORDS`. `pulse`
            is required, and a value of None counts as absent.

    Returns:
        The sequence, with one sample for each image of a slice.

    Raises:
        ValueError: If the headers do not determine the sequence, or a keyword is missing or does not apply.
    """
    frames = series.slices[0]
    path_text = repr(str(series.path))
    _check_spin_echo(path_text, frames)
    _check_stepped_time(path_text, frames)
    _check_slices_match(path_text, series)
    _check_other_timing(path_text, series, list_ignored_fields(ignore_fields))
    arguments = _resolve_keywords(series.path, keywords)

    has_echo_numbers = len({frame.echo_number for frame in frames}) > 1
    is_one_series = len({frame.series_uid for frame in frames}) == 1
    is_echo_train = len({frame.te_ms for frame in frames}) > 1 and (has_echo_numbers or is_one_series)
    _check_keywords_apply(path_text, arguments, is_echo_train)
    arguments = _read_flip_angles(path_text, frames, has_refocus_deg="refocus_deg" in arguments) | arguments
    if is_echo_train:
        return _build_echo_train(path_text, frames, has_echo_numbers, arguments)
    return _build_separate_scans(path_text, frames, arguments)


def _check_spin_echo(path_text: str, frames: list[Frame]) -> None:
    """Raise `ValueError` unless every frame is a spin echo without unmodelled features."""
    for frame in frames:
        if not is_spin_echo(frame):
            codes = "/".join(sorted(frame.scanning_sequence)) or "not stated"
            raise ValueError(
                Message(
                    f"{path_text} is not marked as a spin-echo scan: its scanning sequence is {codes}. "
                    "Its header does not determine the sequence, so ",
                    _EXPLICIT_SEQUENCE_REMEDY,
                    ".",
                )
            )
        if frame.unmodelled_features:
            raise ValueError(
                Message(
                    f"{path_text} was scanned with {' and '.join(frame.unmodelled_features)}, which its "
                    "header does not describe, so ",
                    _EXPLICIT_SEQUENCE_REMEDY,
                    ".",
                )
            )


def _check_stepped_time(path_text: str, frames: list[Frame]) -> None:
    """Raise `ValueError` unless either TE or TI has enough values, and the other is constant."""
    ti_count = len({frame.ti_ms for frame in frames})
    te_count = len({frame.te_ms for frame in frames})
    if min(ti_count, te_count) > 1 or max(ti_count, te_count) < _MIN_TIME_COUNT:
        inversion_count = ti_count if frames[-1].ti_ms else 0
        raise ValueError(
            Message(
                f"{path_text} has {te_count} echo times and {inversion_count} inversion times. A map needs "
                "three or more of one, with the other fixed. For fingerprinting, ",
                _EXPLICIT_SEQUENCE_REMEDY,
                ".",
            )
        )


def _check_slices_match(path_text: str, series: Series) -> None:
    """Raise `ValueError` if the slices differ in TR or flip angle."""
    settings = [[(frame.tr_ms, frame.flip_deg) for frame in frames] for frames in series.slices]
    if any(slice_settings != settings[0] for slice_settings in settings):
        raise ValueError(
            f"{path_text} has a RepetitionTime or FlipAngle that differs between slices. "
            "Put each slice in a separate directory."
        )


def _check_other_timing(path_text: str, series: Series, ignored_fields: list[str]) -> None:
    """Raise `ValueError` if a timing field that is neither simulated nor ignored varies within a slice."""
    for frames in series.slices:
        timings = [dict(frame.other_timing) for frame in frames]
        for field_name in sorted(set().union(*timings).difference(ignored_fields)):
            values = list(dict.fromkeys(timing.get(field_name) or "empty" for timing in timings))
            if len(values) > 1:
                raise ValueError(
                    Message(
                        f"{path_text} has a {field_name} that varies ({values[0]:.20}, {values[1]:.20}), "
                        "which is not simulated. If it does not change the signal, pass ",
                        format_keyword("ignore_fields", [field_name]),
                        ". Otherwise ",
                        _EXPLICIT_SEQUENCE_REMEDY,
                        ".",
                    )
                )


def _resolve_keywords(path: Path, keywords: dict[str, object]) -> dict[str, Any]:
    """Return the keywords that are not None, with each pulse's name or file replaced by the pulse."""
    arguments: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    # The headers determine the inversion and the spoiling, so only `pulse` can be missing.
    check_complete(path, {"pulse": arguments.get("pulse"), "ti_ms": None, "spoiling": "gradient"})
    for name in ("pulse", "refocusing_pulse"):
        if isinstance(arguments.get(name), str | os.PathLike):
            arguments[name] = read_pulse(arguments[name], refocusing=name == "refocusing_pulse")
    return arguments


def _check_keywords_apply(path_text: str, names: Iterable[str], is_echo_train: bool) -> None:
    """Raise `ValueError` for a keyword that this kind of scan does not take."""
    valid_names = _ECHO_TRAIN_KEYWORDS if is_echo_train else _SEPARATE_SCAN_KEYWORDS
    invalid_names = set(names).difference(valid_names)
    if invalid_names:
        scan_kind = "a train of echoes" if is_echo_train else "separate spin-echo scans"
        raise ValueError(
            Message(
                format_keyword(min(invalid_names)),
                f" does not apply to {path_text}, which holds {scan_kind}. Leave it out.",
            )
        )


def _read_flip_angles(path_text: str, frames: list[Frame], has_refocus_deg: bool) -> dict[str, float]:
    """Return `excitation_deg` and `refocus_deg`.

    DICOM has one flip angle. Above 90 degrees it is the refocusing pulse's, and otherwise the excitation's.
    """
    if frames[0].has_variable_flip and not has_refocus_deg:
        raise ValueError(
            Message(
                f"{path_text} has flip angles that vary, and does not list them. Pass ",
                format_keyword("refocus_deg"),
                ".",
            )
        )
    flips_deg = np.array([frame.flip_deg for frame in frames])
    if np.ptp(flips_deg):
        raise ValueError(
            Message(
                f"{path_text} has flip angles of {validation.format_range(flips_deg)} degrees, so ",
                _EXPLICIT_SEQUENCE_REMEDY,
                ".",
            )
        )
    flip_deg = frames[0].flip_deg or 90
    return {"excitation_deg": min(flip_deg, 90), "refocus_deg": flip_deg if flip_deg > 90 else 180}


def _build_echo_train(
    path_text: str, frames: list[Frame], has_echo_numbers: bool, arguments: dict[str, Any]
) -> Sequence:
    """Build the sequence of echoes after one excitation. Echoes without an image are simulated too."""
    echo_numbers = _infer_echo_numbers(path_text, frames, has_echo_numbers)
    last_echo_number = echo_numbers[-1]
    refocus_deg = validation.check_range("refocus_deg", arguments.pop("refocus_deg"), -360, 360).ravel()
    if 1 < refocus_deg.size < last_echo_number or not refocus_deg.size:
        raise ValueError(
            f"refocus_deg has {refocus_deg.size} angles. "
            f"Pass one, or one for each of {last_echo_number} echoes."
        )
    if "shot_tr_ms" not in arguments:
        arguments["shot_tr_ms"] = _read_shot_tr_ms(path_text, frames)
    # Echoes after the last image shorten the recovery. A list of angles gives their number.
    if refocus_deg.size > 1:
        echo_count = refocus_deg.size
    else:
        echo_count = max(last_echo_number, min(frames[0].echo_train_length, MAX_PULSE_COUNT))
    spacing_ms = frames[-1].te_ms / last_echo_number
    is_sampled = np.isin(np.arange(1, echo_count + 1), echo_numbers)
    return Sequence.spin_echo(np.resize(refocus_deg, echo_count), spacing_ms, sampled=is_sampled, **arguments)


def _infer_echo_numbers(path_text: str, frames: list[Frame], has_echo_numbers: bool) -> IndexArray:
    """Return the position of each frame in its train of evenly spaced echoes, counted from 1."""
    te_ms = np.array([frame.te_ms for frame in frames])
    echo_numbers = np.array([frame.echo_number for frame in frames])
    # Some scanners count only the echoes that they store.
    if not (has_echo_numbers and _is_evenly_spaced(te_ms, echo_numbers)):
        gaps_ms = np.diff(np.unique(te_ms))
        spacing_ms = np.mean(gaps_ms[gaps_ms < _MAX_SINGLE_GAP_RATIO * gaps_ms.min()])
        echo_numbers = np.round(te_ms / spacing_ms).astype(int)
    if (np.diff(te_ms) <= 0).any() or not _is_evenly_spaced(te_ms, echo_numbers):
        raise ValueError(
            f"The echoes in {path_text} are at {format_values(te_ms)} ms. "
            "Only one train of evenly spaced echoes can be simulated from a header."
        )
    return echo_numbers


def _is_evenly_spaced(te_ms: FloatArray, echo_numbers: IndexArray) -> bool:
    """Return True if each echo time is its echo number times one spacing, to within rounding."""
    if not 0 < echo_numbers.min() <= echo_numbers[-1] <= MAX_PULSE_COUNT:
        return False
    spacing_ms = te_ms[-1] / echo_numbers[-1]
    return bool(np.abs(te_ms - echo_numbers * spacing_ms).max() <= _ECHO_TIME_TOLERANCE * spacing_ms)


def _read_shot_tr_ms(path_text: str, frames: list[Frame]) -> float:
    """Return the one `RepetitionTime` of an echo train."""
    tr_ms = np.array([frame.tr_ms for frame in frames])
    if np.ptp(tr_ms) or not tr_ms.all():
        raise ValueError(
            Message(
                f"{path_text} has a RepetitionTime of {validation.format_range(tr_ms)} ms, but a train of "
                "echoes needs one value above 0. Pass the time between its excitations with ",
                format_keyword("shot_tr_ms"),
                ".",
            )
        )
    return float(tr_ms[0])


def _build_separate_scans(path_text: str, frames: list[Frame], arguments: dict[str, Any]) -> Sequence:
    """Build the sequence of one scan for each inversion time, or for each echo time."""
    tr_ms = np.array([frame.tr_ms for frame in frames], float)
    te_ms = np.array([frame.te_ms for frame in frames], float)
    ti_ms = np.array([frame.ti_ms for frame in frames], float)
    has_inversion = ti_ms.any()
    if has_inversion and not ti_ms.all():
        raise ValueError(f"{path_text} holds images with and without an inversion. Remove those without.")
    echo_train_length = frames[0].echo_train_length
    if np.ptp(te_ms) and (echo_train_length > 1 or has_inversion):
        feature = "an inversion" if has_inversion else "a turbo spin echo"
        raise ValueError(
            f"{path_text} steps through TE with {feature}. "
            "Its T2 cannot be simulated from a header. Scan one multi-echo series instead."
        )
    echo_spacing_ms = arguments.pop("echo_spacing_ms", None)
    if echo_train_length > 1:
        arguments["train_ms"] = _compute_train_ms(path_text, echo_train_length, echo_spacing_ms)
    elif echo_spacing_ms is not None:
        raise ValueError(
            Message(
                f"{path_text} has one echo in each shot. Leave out ", format_keyword("echo_spacing_ms"), "."
            )
        )
    return relaxometry.separate_scans(tr_ms, te_ms, ti_ms if has_inversion else None, **arguments)


def _compute_train_ms(path_text: str, echo_train_length: int, echo_spacing_ms: float | None) -> float:
    """Return the time from the excitation of a turbo spin echo to its last echo."""
    if echo_spacing_ms is None:
        raise ValueError(
            Message(
                f"{path_text} is a turbo spin echo with {echo_train_length} echoes in each shot. Recovery "
                "starts after the last, whose time DICOM does not record. Pass the protocol's ",
                format_keyword("echo_spacing_ms"),
                ".",
            )
        )
    return echo_train_length * validation.check_scalar(
        "echo_spacing_ms",
        echo_spacing_ms,
        _MIN_ECHO_SPACING_MS,
        _MAX_ECHO_SPACING_MS,
        validation.SECONDS_REMEDY,
    )
