"""Copy a Pulseq file with new flip angles, and leave the rest of it unchanged."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epgnet._utils import storage
from epgnet._utils.messages import Message, format_argument_value
from epgnet._utils.types import FloatArray, IndexArray, PathLike
from epgnet.files.pulseq.events import PulseqScan
from epgnet.files.pulseq.file_format import get_column_names, iterate_rows, split_sections
from epgnet.files.pulseq.heartbeats import find_trigger_blocks
from epgnet.files.pulseq.parser import PulseqFile
from epgnet.files.pulseq.preparations import PreparationOptions
from epgnet.files.pulseq.reading import (
    has_ppm_offsets,
    interpret_scan,
    read_nominal_scan,
    read_nominal_sequence,
)
from epgnet.sequence import Sequence

#: The columns of [RF] that define a pulse's waveform and timing.
_WAVEFORM_COLUMNS = ("magnitude_shape", "phase_shape", "time_shape", "center", "delay")
#: The complex flip angles that are read back may differ by less than this, since phases are rounded.
_MAX_FLIP_ERROR_DEG = 0.1


class PulseqTemplate(NamedTuple):
    """A file whose flip angles can be replaced.

    Attributes:
        scan: Its events.
        sequence: Its sequence, at 3 T and without trigger delays.
        flip_pulse_indices: The index in `scan` of the pulse for each flip, (repetitions, flips).
    """

    scan: PulseqScan
    sequence: Sequence
    flip_pulse_indices: IndexArray


def read_template(like: Path, sequence: Sequence) -> PulseqTemplate:
    """Read the file to copy, and check that it differs from `sequence` only in its flip angles.

    Args:
        like: The Pulseq file.
        sequence: The sequence to write. Its inversions may be the file's waveforms, or ideal.

    Returns:
        The file's events and sequence.

    Raises:
        ValueError: If `like` cannot be read, holds single spin echoes, or differs in more than its flips.
    """
    for ideal_inversions in (False, True):
        scan = read_nominal_scan(like)
        like_argument = format_argument_value("like", scan.file.name)
        options = PreparationOptions(ideal_inversions, assume_ideal_crushers=True)
        file_sequence, flip_pulse_indices = interpret_scan(scan, options)
        if flip_pulse_indices is None:
            raise ValueError(
                Message(
                    like_argument,
                    " holds single spin echoes, which have no train of flips to replace. "
                    "Write a table instead.",
                )
            )
        differences = _list_differences(scan, file_sequence, sequence)
        if not differences:
            return PulseqTemplate(scan, file_sequence, flip_pulse_indices)
    raise ValueError(
        Message(
            "The sequence differs from ",
            like_argument,
            f" in {', '.join(differences)}, and only flip angles can be written. "
            "Start from that file's sequence, and change nothing else.",
        )
    )


def _list_differences(scan: PulseqScan, file_sequence: Sequence, sequence: Sequence) -> list[str]:
    """Name the fields that differ, except flips and what depends on heartbeats or the field strength."""
    if len(file_sequence) != len(sequence):
        return [f"its length, {len(sequence):,} pulses and not {len(file_sequence):,}"]
    has_fixed_timing = not find_trigger_blocks(scan).size
    has_fixed_offsets = not has_ppm_offsets(scan.file)
    array_names = ["sampled", "te_ms"]
    other_names = ["pulse", "excitation", "spoiling"]
    if has_fixed_timing:
        array_names.append("tr_ms")
        other_names.append("shot_tr_ms")
    if has_fixed_offsets:
        array_names.append("phase_deg")
    differences = [
        name for name in array_names if not np.allclose(getattr(file_sequence, name), getattr(sequence, name))
    ]
    differences += [name for name in other_names if getattr(file_sequence, name) != getattr(sequence, name)]
    file_keys = _build_preparation_keys(file_sequence, has_fixed_timing, has_fixed_offsets)
    if file_keys != _build_preparation_keys(sequence, has_fixed_timing, has_fixed_offsets):
        differences.append("preparations")
    return differences


def _build_preparation_keys(
    sequence: Sequence, include_delay: bool, include_waveform: bool
) -> dict[int, list[tuple[str, float, bytes]]]:
    """Return a comparable key for each preparation of `sequence`, by the pulse that it precedes."""
    keys: dict[int, list[tuple[str, float, bytes]]] = {}
    for pulse_index, preparations in sequence.preparations.items():
        keys[pulse_index] = []
        for preparation in preparations:
            delay_ms = preparation.delay_ms if include_delay else 0
            waveform = np.asarray(preparation.rf_hz).tobytes() if include_waveform else b""
            keys[pulse_index].append((preparation.kind, delay_ms, waveform))
    return keys


def write_pulseq(path: PathLike, sequence: Sequence, like: Path) -> None:
    """Write a copy of a Pulseq file with new flip angles, and verify it by reading it back.

    Args:
        path: The file to write. It is replaced only after the verification.
        sequence: The sequence of `like`, with the new flip angles.
        like: The file to copy.

    Raises:
        ValueError: If `sequence` differs from `like` in more than its flips, gives no signal, or has a flip
            where `like` has a zero pulse that cannot be scaled.
    """
    scan, file_sequence, flip_pulse_indices = read_template(like, sequence)
    if not sequence.flip_deg[sequence.sampled].any():
        raise ValueError("flip_deg is 0 at every pulse that is read out. Pass a train that gives a signal.")
    rf_events = _format_rf_events(scan, flip_pulse_indices, file_sequence.flip_deg, sequence.flip_deg)
    text = _replace_sections(scan.file, _format_sections(scan, rf_events))
    with storage.write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8", newline="\n")
        if not _has_expected_flips(temporary_path, file_sequence.replace(flip_deg=sequence.flip_deg)):
            raise ValueError(
                f"{scan.file.name} cannot take these flips: its pulses of 0 degrees lack the timing or phase "
                "of the others. Write it with a small flip instead of 0."
            )


def _format_rf_events(
    scan: PulseqScan, flip_pulse_indices: IndexArray, old_flips_deg: FloatArray, new_flips_deg: FloatArray
) -> list[str]:
    """Return the row of [RF], without its id, for each pulse of `scan` with `new_flips_deg` applied."""
    file = scan.file
    names = get_column_names("RF", file.minor_version)
    amplitude_column = names.index("amplitude")
    phase_column = names.index("phase")
    waveform_columns = [names.index(name) for name in _WAVEFORM_COLUMNS if name in names]
    rows_by_id = dict(zip(file.tables["RF"]["id"], iterate_rows(file.sections["RF"]), strict=True))
    rows = [list(rows_by_id[event_id]) for event_id in scan.rf["id"]]
    shape_deg_per_hz = np.array([360 * abs(shape.samples.mean()) * shape.duration_s for shape in scan.shapes])
    deg_per_hz = shape_deg_per_hz[scan.shape_indices]
    nonzero_indices = flip_pulse_indices[scan.is_nonzero[flip_pulse_indices]]
    shortest_index = nonzero_indices[np.argmin(scan.duration_s[nonzero_indices])]

    for pulse_indices in flip_pulse_indices:
        for pulse_index, old_deg, new_deg in zip(pulse_indices, old_flips_deg, new_flips_deg, strict=True):
            if old_deg == new_deg:
                continue
            row = rows[pulse_index]
            # A waveform of zeros cannot be scaled, so it is replaced by that of the shortest non-zero pulse.
            source_index = pulse_index if deg_per_hz[pulse_index] else shortest_index
            source_row = rows_by_id[scan.rf["id"][source_index]]
            for column in waveform_columns:
                row[column] = source_row[column]
            old_amplitude_hz = scan.rf["amplitude"][pulse_index] + 0.0  # adding 0 converts -0.0 to 0.0
            row[amplitude_column] = f"{np.copysign(new_deg, old_amplitude_hz) / deg_per_hz[source_index]:.9g}"
            if (old_deg < 0) != (new_deg < 0):
                row[phase_column] = f"{(float(row[phase_column]) + np.pi) % (2 * np.pi):.9g}"
    return [" ".join(row[1:]) for row in rows]


def _format_sections(scan: PulseqScan, rf_events: list[str]) -> dict[str, str]:
    """Return the rows of [BLOCKS] and [RF], by heading, with one id for each unique row of `rf_events`."""
    event_ids = {event: str(event_id) for event_id, event in enumerate(dict.fromkeys(rf_events), 1)}
    rf_column = get_column_names("BLOCKS", scan.file.minor_version).index("rf")
    block_rows = list(iterate_rows(scan.file.sections["BLOCKS"]))
    for block_index, event in zip(scan.rf_block_indices, rf_events, strict=True):
        block_rows[block_index][rf_column] = event_ids[event]
    return {
        "[BLOCKS]": "\n".join(map(" ".join, block_rows)),
        "[RF]": "\n".join(f"{event_id} {event}" for event, event_id in event_ids.items()),
    }


def _replace_sections(file: PulseqFile, new_sections: dict[str, str]) -> str:
    """Return the text of `file` with the rows in `new_sections`, and a new signature if it had one."""
    text, sections = split_sections(file.text)
    # If a heading is repeated, its first occurrence gets all the rows.
    unwritten_sections = dict(new_sections)
    for heading, body in sections:
        if heading in new_sections:
            # Comments below the rows describe the next section, so they are kept.
            comments = [line for line in body.splitlines() if line.startswith("#")]
            body = "\n".join(["", unwritten_sections.pop(heading, ""), "", *comments])
        if heading != "[SIGNATURE]":
            text += f"\n{heading}{body}"
    text = text.removeprefix("\n").rstrip("\n") + "\n\n"
    if "SIGNATURE" in file.sections:
        digest = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
        text += f"\n[SIGNATURE]\nType md5\nHash {digest}\n"
    return text


def _has_expected_flips(path: Path, expected: Sequence) -> bool:
    """Return whether the file at `path` has the flips and phases of `expected`, up to a global phase."""
    try:
        actual = read_nominal_sequence(path)
    except ValueError:
        return False
    if len(actual) != len(expected):
        return False
    actual_deg = actual.flip_deg * np.exp(1j * np.radians(actual.phase_deg))
    expected_deg = expected.flip_deg * np.exp(1j * np.radians(expected.phase_deg))
    global_phase = np.exp(1j * np.angle(np.vdot(expected_deg, actual_deg)))
    return bool(np.abs(actual_deg - expected_deg * global_phase).max() < _MAX_FLIP_ERROR_DEG)
