"""The syntax of a Pulseq text file, versions 1.2 to 1.5: sections, columns and shape compression."""

import io
import re
from collections.abc import Iterator

import numpy as np

from epgnet._utils.types import FloatArray

LATEST_MINOR_VERSION = 5

#: The columns of each tabular section, by the minor version that introduced that layout.
#: A column whose name ends in `_shape` holds the id of a shape, or 0 for none.
COLUMN_LAYOUTS = {
    "BLOCKS": {2: "id duration rf x y z adc", 3: "id duration rf x y z adc extension"},
    "RF": {
        2: "id amplitude magnitude_shape phase_shape delay frequency phase",
        4: "id amplitude magnitude_shape phase_shape time_shape delay frequency phase",
        5: "id amplitude magnitude_shape phase_shape time_shape center delay "
        "frequency_ppm phase_ppm frequency phase use",
    },
    "GRADIENTS": {
        2: "id amplitude amplitude_shape delay",
        4: "id amplitude amplitude_shape time_shape delay",
        5: "id amplitude first last amplitude_shape time_shape delay",
    },
    "TRAP": {2: "id amplitude rise flat fall delay"},
    "ADC": {
        2: "id sample_count dwell delay frequency phase",
        5: "id sample_count dwell delay frequency_ppm phase_ppm frequency phase phase_shape",
    },
    "DELAYS": {2: "id delay"},
    "EXTENSIONS": {2: "id type ref next"},
}
#: The first word of each valid section heading.
SECTION_NAMES = {*COLUMN_LAYOUTS, "VERSION", "DEFINITIONS", "SHAPES", "SIGNATURE", "extension"}
#: The unit of each time column, in seconds.
TIME_UNITS_S = {"delay": 1e-6, "center": 1e-6, "rise": 1e-6, "flat": 1e-6, "fall": 1e-6, "dwell": 1e-9}

_SECTION_HEADING = re.compile(r"\n[ \t]*(\[\w+\]|extension[ \t]+\w+[ \t]+\d+)")


def get_column_names(section: str, minor_version: int) -> list[str]:
    """Return the names of the columns of `section` in Pulseq version 1.`minor_version`."""
    layouts = COLUMN_LAYOUTS[section]
    layout_version = max(version for version in layouts if version <= minor_version)
    return layouts[layout_version].split()


def split_sections(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Split the text of a file at its section headings.

    Args:
        text: The whole file.

    Returns:
        The text before the first heading, prefixed with a line break, and the heading and body of each
        section. A heading keeps its brackets.
    """
    preamble, *parts = _SECTION_HEADING.split("\n" + text)
    return preamble, list(zip(parts[::2], parts[1::2], strict=True))


def iterate_rows(text: str) -> Iterator[list[str]]:
    """Yield the tokens of each line of `text` that is neither empty nor a comment."""
    for line in io.StringIO(text):
        tokens = line.split()
        if tokens and tokens[0][0] != "#":
            yield tokens


def decompress_shape(compressed: FloatArray, sample_count: int) -> FloatArray:
    """Decode a run-length encoded shape.

    Args:
        compressed: The differences between successive samples. A value that occurs twice in succession is
            followed by its number of further repetitions.
        sample_count: The number of samples that the file declares.

    Returns:
        The samples, (sample_count,).

    Raises:
        ValueError: If the runs do not add up to `sample_count`, or a length is negative or NaN.
        IndexError: If the last run lacks its length.
        OverflowError: If a length does not fit an integer.
    """
    repeat_counts = np.ones(compressed.size, np.int64)
    next_index = 0
    for run_start in np.flatnonzero(compressed[1:] == compressed[:-1]).tolist():
        if run_start >= next_index:
            repeat_counts[run_start : run_start + 3] = (round(compressed[run_start + 2]) + 2, 0, 0)
            next_index = run_start + 3
    if repeat_counts.sum() != sample_count:
        raise ValueError(f"The shape has {repeat_counts.sum()} samples, but sample_count is {sample_count}.")
    return np.cumsum(np.repeat(compressed, repeat_counts))
