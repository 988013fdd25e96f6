"""Compare a sequence with the times that a raw file records.

No fit can reveal a wrong TR: scaling all times scales T1 and T2 alike, and leaves no residual.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import FloatArray
from epgnet.sequence import Sequence

#: ISMRMRD names no unit for its time stamps. Siemens counts 2.5 ms, and other programs decimal units.
_TICKS_MS = np.array([2.5, 1, 0.1, 1e-3, 1e-6])
#: Times may differ by this fraction, which moves T1 and T2 by about as much.
_TOLERANCE = 0.02
#: A header's TR of this many times the sequence's, or more, is taken as the interval between trains.
_MIN_TRAIN_INTERVAL_IN_TRS = 10


@dataclass(frozen=True, eq=False)
class RecordedTiming:
    """The timing of one train, as a raw file records it.

    Attributes:
        elapsed_ticks: The time stamp of each sample less that of the first, or None if there are no stamps.
        tr_ms: The values of `TR` in the file's header.
        echo_spacing_ms: The values of `echo_spacing` in the header.
    """

    elapsed_ticks: NDArray[np.int64] | None = None
    tr_ms: tuple[float, ...] = ()
    echo_spacing_ms: tuple[float, ...] = ()

    def check_sequence(self, sequence: Sequence) -> None:
        """Compare the time stamps with a sequence, or the header if there are no stamps.

        Args:
            sequence: The sequence that the data are said to come from.

        Raises:
            ValueError: If its times differ from the recorded ones.
        """
        if self.elapsed_ticks is not None:
            _check_time_stamps(self.elapsed_ticks, sequence)
        elif sequence.excitation is not None:
            _check_header("echo_spacing", self.echo_spacing_ms, sequence.tr_ms)
            if sequence.shot_tr_ms is not None:
                _check_header("TR", self.tr_ms, np.array([sequence.shot_tr_ms]))
        elif self.tr_ms and min(self.tr_ms) < _MIN_TRAIN_INTERVAL_IN_TRS * np.median(sequence.tr_ms):
            _check_header("TR", self.tr_ms, sequence.tr_ms)


def _compute_sample_times(sequence: Sequence) -> FloatArray:
    """Return the time of each sample in ms, from the first."""
    intervals_ms = np.append(0, sequence.tr_ms[:-1])
    for pulse_index, preparations in sequence.preparations.items():
        for preparation in preparations:
            intervals_ms[pulse_index] += preparation.duration_ms + preparation.delay_ms
    times_ms = (np.cumsum(intervals_ms) + sequence.te_ms)[sequence.sampled]
    return times_ms - times_ms[0]


def _format_remedy(field: str) -> Message:
    return Message(
        "Wrong times bias T1 and T2 without increasing the misfit. Pass the sequence that was scanned, or if "
        "the file is wrong, read it with ",
        format_keyword("ignore_fields", [field]),
        ".",
    )


def _check_time_stamps(elapsed_ticks: NDArray[np.int64], sequence: Sequence) -> None:
    """Raise `ValueError` unless the stamps match the times of `sequence` for one of `_TICKS_MS`."""
    expected_ms = _compute_sample_times(sequence)
    errors_ms = np.abs(np.outer(_TICKS_MS, elapsed_ticks) - expected_ms)
    max_errors_ms = errors_ms.max(axis=1)
    if (max_errors_ms <= _TOLERANCE * expected_ms[-1] + _TICKS_MS).any():
        return
    tick_index = max_errors_ms.argmin()
    tick_ms = _TICKS_MS[tick_index]
    sample_index = errors_ms[tick_index].argmax()
    description = (
        f"The raw data's acquisition_time_stamp puts sample {sample_index} at "
        f"{tick_ms * elapsed_ticks[sample_index]:.5g} ms after the first (in ticks of {tick_ms:g} ms), "
        f"and the sequence at {expected_ms[sample_index]:.5g} ms. "
    )
    raise ValueError(Message(description, _format_remedy("acquisition_time_stamp")))


def _check_header(field: str, recorded_ms: tuple[float, ...], expected_ms: FloatArray) -> None:
    """Raise `ValueError` if `field` has values, and none is within the range of `expected_ms`."""
    low_ms = (1 - _TOLERANCE) * expected_ms.min()
    high_ms = (1 + _TOLERANCE) * expected_ms.max()
    if recorded_ms and not any(low_ms <= value_ms <= high_ms for value_ms in recorded_ms):
        description = (
            f"The raw data's header has {field} = {recorded_ms[0]:g} ms, and the sequence "
            f"{np.median(expected_ms):g} ms. "
        )
        raise ValueError(Message(description, _format_remedy(field)))
