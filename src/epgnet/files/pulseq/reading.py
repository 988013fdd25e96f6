"""Read a Pulseq file as a `Sequence`."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import linalg, validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import IndexArray, PathLike
from epgnet.epg import EPG
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.excitation import check_shims
from epgnet.files.pulseq.gradient_echo import read_gradient_echo
from epgnet.files.pulseq.heartbeats import apply_trigger_delays
from epgnet.files.pulseq.parser import PulseqFile
from epgnet.files.pulseq.preparations import PreparationOptions
from epgnet.files.pulseq.single_echoes import has_single_echoes, read_single_echoes
from epgnet.files.pulseq.slices import compute_slice_positions, split_slices
from epgnet.files.pulseq.spin_echo import find_shot_pulses, read_spin_echo
from epgnet.pulse import MHZ_PER_TESLA
from epgnet.sequence import Sequence

#: One dictionary is valid for all slices if their signals differ by at most this fraction.
_MAX_SLICE_DIFFERENCE = 0.005
#: The tissues on which slices are compared: white matter, grey matter and CSF.
_TEST_T1_MS = (900, 1400, 4000)
_TEST_T2_MS = (70, 100, 1000)
#: The field strength assumed where the result does not depend on it.
_NOMINAL_FIELD_T = 3
#: The range of `field_t`. A larger value is probably in another unit.
_MIN_FIELD_T = 0.001
_MAX_FIELD_T = 30


def is_pulseq(path: PathLike) -> bool:
    """Return whether `path` has the suffix `.seq`, in any letter case."""
    return Path(path).suffix.lower() == ".seq"


def read_pulseq(
    path: Path,
    heartbeats_ms: ArrayLike | PathLike | None = None,
    trigger_times_ms: ArrayLike | PathLike | None = None,
    field_t: float | None = None,
    decimal: str | None = None,
    ideal_inversions: bool = False,
    assume_ideal_crushers: bool | None = None,
) -> Sequence:
    """Read the train of a Pulseq file, with its pulse, spoiler and preparations.

    Args:
        path: The file.
        heartbeats_ms: For a triggered scan, the intervals between triggers: one number, a list or a table.
        trigger_times_ms: Alternatively, the time of each trigger.
        field_t: The field strength in tesla, for a file with offsets in parts per million.
        decimal: The decimal mark of a table of times, or None to detect it.
        ideal_inversions: Replace each single inverting pulse by an instantaneous inversion at its centre.
        assume_ideal_crushers: Accept a preparation whose crusher is missing, or is rephased later.

    Returns:
        The sequence of one slice.

    Raises:
        ValueError: If the file is damaged, needs an argument that is missing, or has a feature that a
            `Sequence` cannot represent.
    """
    file = PulseqFile(path)
    scan = PulseqScan(file, _compute_larmor_mhz(file, field_t))
    apply_trigger_delays(scan, heartbeats_ms, trigger_times_ms, decimal)
    return interpret_scan(scan, PreparationOptions(ideal_inversions, bool(assume_ideal_crushers)))[0]


def interpret_scan(scan: PulseqScan, options: PreparationOptions) -> tuple[Sequence, IndexArray | None]:
    """Convert a scan of any supported kind to a `Sequence`.

    Args:
        scan: The scan. Its `center_s` may be adjusted.
        options: The caller's overrides of its preparations.

    Returns:
        The sequence, and the index in `scan` of the pulse for each of its flips, (repetitions, flips), with
        a row for each shot of each slice. The indices are None for stepped single echoes, whose sequence
        has pulses that the scan lacks.

    Raises:
        ValueError: If the scan has a feature that a `Sequence` cannot represent.
    """
    check_shims(scan)
    sequences = []
    flip_pulse_indices = []
    for slice_scan, kept_indices in split_slices(scan, compute_slice_positions(scan)):
        sequence, pulse_indices = _interpret_slice(slice_scan, options)
        sequences.append(sequence)
        if pulse_indices is not None:
            flip_pulse_indices.append(kept_indices[pulse_indices])
    if len(sequences) > 1:
        _check_equal_signals(scan, sequences)
    return sequences[0], np.vstack(flip_pulse_indices) if flip_pulse_indices else None


def _check_equal_signals(scan: PulseqScan, sequences: list[Sequence]) -> None:
    """Raise `ValueError` unless the slices' `sequences` give equal signals for the test tissues."""
    signals = [
        EPG(progress=False).simulate(sequence, _TEST_T1_MS, _TEST_T2_MS).signal
        for sequence in dict.fromkeys(sequences)
    ]
    limits = _MAX_SLICE_DIFFERENCE * linalg.compute_norms(signals[0])
    has_equal_lengths = len(set(map(len, sequences))) == 1
    is_equal = has_equal_lengths and all(
        signal.shape == signals[0].shape and (linalg.compute_norms(signal - signals[0]) <= limits).all()
        for signal in signals
    )
    scan.check_pulses(
        not is_equal,
        scan.readout_pulse_indices[-1],
        "more than one slice, with trains or preparation times that differ between slices,",
        "Write a file for each slice.",
    )


def _interpret_slice(scan: PulseqScan, options: PreparationOptions) -> tuple[Sequence, IndexArray | None]:
    """Return the result of `interpret_scan` for a scan of one slice. Every error names the file."""
    try:
        shot_pulses = find_shot_pulses(scan)
        if shot_pulses is None:
            sequence, train_indices = read_gradient_echo(scan, options)
            return sequence, train_indices[None]
        if has_single_echoes(scan, shot_pulses):
            return read_single_echoes(scan, shot_pulses, options), None
        return read_spin_echo(scan, shot_pulses, options), shot_pulses[:, 1:]
    except ValueError as error:
        if str(error).startswith(scan.file.name):
            raise
        raise ValueError(Message(f"{scan.file.name} cannot be represented as a Sequence: ", error)) from None


def read_nominal_scan(path: Path) -> PulseqScan:
    """Read a scan at 3 T and without trigger delays. Its pulses and flips depend on neither.

    Args:
        path: The Pulseq file.

    Returns:
        The scan.

    Raises:
        ValueError: If the file is damaged, or its readouts are not supported.
    """
    return PulseqScan(PulseqFile(path), _NOMINAL_FIELD_T * MHZ_PER_TESLA)


def read_nominal_sequence(path: Path) -> Sequence:
    """Read a sequence at 3 T, without trigger delays and assuming ideal crushers, for its pulse and flips.

    Args:
        path: The Pulseq file.

    Returns:
        The sequence of one slice.

    Raises:
        ValueError: If the file is damaged, or has a feature that a `Sequence` cannot represent.
    """
    return interpret_scan(read_nominal_scan(path), PreparationOptions(assume_ideal_crushers=True))[0]


def has_ppm_offsets(file: PulseqFile) -> bool:
    """Return whether `file` has frequency or phase offsets that scale with the field strength."""
    tables = (file.tables["RF"], file.tables["ADC"])
    return any(table["frequency_ppm"].any() or table["phase_ppm"].any() for table in tables)


def _compute_larmor_mhz(file: PulseqFile, field_t: float | None) -> float:
    """Return the Larmor frequency at `field_t`, or 0 if that is None and `file` does not need it."""
    if field_t is not None:
        return MHZ_PER_TESLA * validation.check_scalar(
            "field_t", field_t, _MIN_FIELD_T, _MAX_FIELD_T, too_high_remedy="Give it in tesla."
        )
    if has_ppm_offsets(file):
        raise ValueError(
            Message(
                f"{file.name} gives frequencies or phases in parts per million, so they depend on the "
                "scanner's field strength. Give that in tesla, as in ",
                format_keyword("field_t", 2.89),
                ".",
            )
        )
    return 0
