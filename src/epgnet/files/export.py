"""Write a sequence as a table, or into a copy of a Pulseq file."""

from collections.abc import Iterable
from pathlib import Path

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import PathLike
from epgnet.files import pulseq
from epgnet.files.paths import check_existing_file, check_outputs
from epgnet.files.tables.writing import SEPARATOR_BY_SUFFIX, write_table
from epgnet.sequence import Sequence


def write_sequence(path: PathLike, sequence: Sequence, like: PathLike | None = None) -> None:
    """Write one row for each pulse to a .csv, .tsv or .txt file, which `read_sequence` reads back unchanged.

    `ti_ms` is filled in for the pulses that follow an inversion, and `preparations` for those that follow
    any other preparation. `rf_pulse` names a built-in pulse. The samples of any other waveform are in
    separate columns, which may be longer or shorter than the rest.

    Args:
        path: The file to write. Its suffix is .seq if `like` is given.
        sequence: The sequence.
        like: The Pulseq file that `sequence` was read from. With it, the output is not a table but a copy
            of that file with the flip angles of `sequence`.

    Raises:
        ValueError: If `path` has the wrong suffix, is not writable or is `like` itself, if `sequence` does
            not match `like`, or if its waveforms need more rows than a table may have.
    """
    validation.check_type("sequence", sequence, Sequence, "write_sequence(path, sequence)")
    check_sequence_path(path, like)
    if like is None:
        write_table(path, sequence)
    else:
        pulseq.write_pulseq(path, sequence, check_existing_file(like))


def check_sequence_path(path: PathLike, like: PathLike | None, inputs: Iterable[PathLike] = ()) -> None:
    """Check that `write_sequence` can write a file.

    Args:
        path: The file to write.
        like: The Pulseq file to copy, or None for a table.
        inputs: Further files that must not be overwritten.

    Raises:
        ValueError: If a suffix is wrong, `like` does not exist, or `path` is not writable or is an input.
    """
    check_outputs([path], inputs if like is None else [*inputs, check_existing_file(like)])
    if like is not None:
        if not (pulseq.is_pulseq(path) and pulseq.is_pulseq(like)):
            raise ValueError(
                Message(format_keyword("like"), " copies one Pulseq file to another. End both names in .seq.")
            )
    elif pulseq.is_pulseq(path):
        raise ValueError(
            Message(
                f"{str(path)!r} needs gradients and readouts, which a sequence lacks. "
                "Name the Pulseq file to take them from, as in ",
                format_keyword("like", "scan.seq"),
                ".",
            )
        )
    elif Path(path).suffix.lower() not in SEPARATOR_BY_SUFFIX:
        raise ValueError(
            f"path = {str(path)!r} does not name a table. End it in {', '.join(SEPARATOR_BY_SUFFIX)}."
        )
