"""The classic ways to measure T1 and T2 with spin echoes: their sequences, and the grids to fit them on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import FloatArray
from epgnet.fitting.grid import GRIDS
from epgnet.preparation import INSTANT_MS, MAX_TIME_MS, Preparation, build_spoiler
from epgnet.pulse import Pulse
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence

#: Each image takes many shots, so it shows their steady state. The edges of a slice need about this many.
STEADY_STATE_SHOT_COUNT = 16
#: The values of B1 wherever it is fitted. Their number trades the dictionary's size against its resolution.
B1_AXIS = validation.copy_read_only(np.linspace(0.5, 1.5, 41))
#: The values that `grid` assumes for a parameter that the sequence does not measure.
_ASSUMED_T1_MS = 1000.0
_ASSUMED_T2_MS = 100.0
#: A T2 below a third of the echo spacing leaves under 5% of the signal, and its atoms only fit noise.
_MAX_SPACING_TO_T2_RATIO = 3
#: However long the echo spacing is, the axis of T2 keeps the values from this one upwards.
_MAX_LOWEST_T2_MS = 100
#: The factor on the points of the T2 axis for an echo train. Where the early echoes are clipped, B1 has
#: several minima, which coarse steps in T2 confuse.
_T2_OVERSAMPLING = 3
#: The same for T1, where B1 scales the inversion. They trade off along a narrow valley with two minima, so
#: coarse steps would select the wrong one.
_T1_OVERSAMPLING = 4
#: An instantaneous pulse counts as twice this long, so that every TR and TE of the train is positive.
_MIN_HALF_PULSE_MS = 0.25
#: The most images, which bounds the length of the train: each adds `3 * SHOTS` pulses.
_MAX_IMAGE_COUNT = 1000


class PulseArguments(NamedTuple):
    """The arguments of `Sequence` for one pulse."""

    flip_deg: float
    tr_ms: float
    te_ms: float
    sampled: bool


def build_echo_pulses(
    excitation_deg: float, refocus_deg: float, te_ms: float, wait_ms: float, half_ms: float, sampled: bool
) -> list[PulseArguments]:
    """Express one spin echo as three pulses of a gradient-spoiled train.

    An echo forms after the second crusher, so it is read out from a third pulse, whose flip angle is zero.

    Args:
        excitation_deg: The flip angle of the excitation.
        refocus_deg: That of the refocusing pulse.
        te_ms: The echo time.
        wait_ms: The time from the echo to the next event.
        half_ms: Half the duration of a pulse.
        sampled: Whether the echo is read out.

    Returns:
        The excitation, the refocusing pulse and the readout.
    """
    return [
        PulseArguments(-excitation_deg, te_ms / 2, half_ms, False),
        PulseArguments(refocus_deg, te_ms / 2 - half_ms, half_ms, False),
        PulseArguments(0, half_ms + wait_ms, half_ms, sampled),
    ]


def separate_scans(
    tr_ms: ArrayLike,
    te_ms: ArrayLike,
    ti_ms: ArrayLike | None = None,
    *,
    pulse: Pulse | str | None = None,
    excitation_deg: float = 90,
    refocus_deg: float = 180,
    inversion_efficiency: float | None = None,
    train_ms: float | None = None,
) -> Sequence:
    """Build the sequence of spin-echo images that were scanned one after another.

    Args:
        tr_ms: Each image's repetition time, or one for all.
        te_ms: Each image's echo time, or one for all.
        ti_ms: Each image's inversion time, if there is an inversion.
        pulse: The pulse that excites and refocuses, or its name.
        excitation_deg: The flip angle of the excitation.
        refocus_deg: That of the refocusing pulse.
        inversion_efficiency: Makes the inversion ideal, with this efficiency at any B1. By default it rotates
            by 180 degrees times B1, so that fitting B1 finds how complete it was.
        train_ms: The time from the excitation to the last echo, for a turbo spin echo. Such a train leaves
            no longitudinal magnetisation, so recovery starts at its end.

    Returns:
        A sequence with one sample for each image, in its steady state.

    Raises:
        ValueError: If an argument is out of range, the times differ in number, a TR ends before its last
            echo, or `inversion_efficiency` is passed without `ti_ms`.
    """
    pulse = Pulse.named(pulse)
    excitation_deg = validation.check_scalar("excitation_deg", excitation_deg, -360, 360)
    refocus_deg = validation.check_scalar("refocus_deg", refocus_deg, -360, 360)
    if train_ms is not None:
        train_ms = validation.check_scalar("train_ms", train_ms, 1, MAX_TIME_MS, validation.SECONDS_REMEDY)
    if ti_ms is None and inversion_efficiency is not None:
        raise ValueError(
            Message("These scans have no inversion. Leave out ", format_keyword("inversion_efficiency"), ".")
        )
    half_pulse_ms = max(pulse.duration_ms / 2, _MIN_HALF_PULSE_MS)
    # The refocusing pulse's TR, `te_ms / 2 - half_pulse_ms`, must hold one whole pulse.
    image_times_ms = _validate_times(tr_ms, te_ms, ti_ms, min_te_ms=6 * half_pulse_ms)
    shot_count = (
        1 if train_ms else STEADY_STATE_SHOT_COUNT
    )  # saturation puts a turbo spin echo in its steady state at once

    rows: list[PulseArguments] = []
    preparations = {}
    for image_tr_ms, image_te_ms, image_ti_ms in image_times_ms:
        preparation = _build_shot_preparation(image_ti_ms, half_pulse_ms, inversion_efficiency)
        wait_ms = image_tr_ms - preparation.duration_ms - preparation.delay_ms - (train_ms or image_te_ms)
        if wait_ms < half_pulse_ms:
            raise ValueError(
                f"tr_ms = {image_tr_ms:g} ends before the last echo of its shot. Check the times."
            )
        for shot_index in range(shot_count):
            preparations[len(rows)] = (
                [Preparation.saturation(wait_ms), preparation] if train_ms else [preparation]
            )
            is_last_shot = shot_index == shot_count - 1
            rows += build_echo_pulses(
                excitation_deg, refocus_deg, image_te_ms, wait_ms, half_pulse_ms, is_last_shot
            )
    flip_deg, spacing_ms, readout_ms, sampled = zip(*rows, strict=True)
    return Sequence(flip_deg, spacing_ms, readout_ms, pulse=pulse, sampled=sampled, preparations=preparations)


def grid(sequence: Sequence) -> dict[str, Any]:
    """Choose the axes of a dictionary: a range of what the sequence measures, and one value of the others.

    Echoes measure T2, and assume a T1 of 1,000 ms. Inversion recovery measures T1, and its T2 of 100 ms only
    scales PD. B1 is an axis where it shapes the curve: in a train of echoes, and in an inversion.

    Args:
        sequence: From `read_sequence` on DICOM files, `Sequence.spin_echo` or `separate_scans`.

    Returns:
        The arguments `t1_ms`, `t2_ms` and `b1` of `Dictionary.simulate`, each an array or one number.

    Raises:
        ValueError: If `sequence` does not consist of spin echoes.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    t1_ms = GRIDS["wide"]["t1_ms"]
    t2_ms = GRIDS["wide"]["t2_ms"]
    if sequence.excitation:
        lowest_t2_ms = min(sequence.tr_ms[0] / _MAX_SPACING_TO_T2_RATIO, _MAX_LOWEST_T2_MS)
        t2_ms = _oversample_axis(t2_ms[t2_ms >= lowest_t2_ms], _T2_OVERSAMPLING)
        return {"t1_ms": _ASSUMED_T1_MS, "t2_ms": t2_ms, "b1": B1_AXIS}
    if 0 not in sequence.preparations or sequence.flip_deg[sequence.sampled].any():
        raise ValueError(f"sequence = {sequence} is not made of spin echoes. Choose its axes yourself.")
    preparation = sequence.preparations[0][-1]
    if preparation.kind == "inversion":
        return {"t1_ms": t1_ms, "t2_ms": _ASSUMED_T2_MS, "b1": 1.0}
    has_selective_inversion = sequence.flip_deg[0] > 0  # an excitation's flip is negative
    if np.any(preparation.rf_hz) or has_selective_inversion:
        return {"t1_ms": _oversample_axis(t1_ms, _T1_OVERSAMPLING), "t2_ms": _ASSUMED_T2_MS, "b1": B1_AXIS}
    return {"t1_ms": _ASSUMED_T1_MS, "t2_ms": t2_ms, "b1": 1.0}


def _validate_times(
    tr_ms: ArrayLike, te_ms: ArrayLike, ti_ms: ArrayLike | None, min_te_ms: float
) -> FloatArray:
    """Return TR, TE and TI in ms, as an array (images, 3). TI is 0 without an inversion."""
    tr_ms = validation.check_range("tr_ms", tr_ms, 20, MAX_TIME_MS, validation.SECONDS_REMEDY)
    te_ms = validation.check_range(
        "te_ms", te_ms, min_te_ms, MAX_TIME_MS, "Use milliseconds, or a shorter pulse."
    )
    if ti_ms is None:
        ti_ms = np.zeros(())
    else:
        ti_ms = validation.check_range("ti_ms", ti_ms, 5, MAX_TIME_MS, validation.SECONDS_REMEDY)
    shapes = [tr_ms.shape, te_ms.shape, ti_ms.shape]
    array_shapes = set(shapes) - {(), (1,)}
    has_invalid_shape = any(len(shape) > 1 or not 0 < shape[0] <= _MAX_IMAGE_COUNT for shape in array_shapes)
    if len(array_shapes) > 1 or has_invalid_shape:
        raise ValueError(
            f"tr_ms, te_ms and ti_ms have shapes {', '.join(map(str, shapes))}. "
            f"Give each as one value, or as one for each of up to {_MAX_IMAGE_COUNT:,} images."
        )
    return np.column_stack(np.broadcast_arrays(tr_ms, te_ms, ti_ms))


def _build_shot_preparation(ti_ms: float, half_pulse_ms: float, efficiency: float | None) -> Preparation:
    """Return the inversion that begins a shot or, if `ti_ms` is 0, a spoiler for the previous shot."""
    if not ti_ms:
        return build_spoiler(half_pulse_ms)
    if efficiency is None:
        rf_hz = 500 / INSTANT_MS  # half a cycle within `INSTANT_MS`
        return Preparation([rf_hz], INSTANT_MS, ti_ms - INSTANT_MS / 2)
    return Preparation.inversion(ti_ms, efficiency)


def _oversample_axis(values: FloatArray, factor: int) -> FloatArray:
    """Return a logarithmic axis with the range of `values`, and `factor` times as many points."""
    return np.geomspace(values[0], values[-1], factor * values.size)
