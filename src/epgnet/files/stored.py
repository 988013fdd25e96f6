"""Read a sequence or a pulse from the arrays that `to_arrays` stored, as in a saved dictionary or network."""

import re
from pathlib import Path

import numpy as np

from epgnet._utils import storage
from epgnet._utils.types import Array
from epgnet.files import arrays
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence

#: A sequence without optional fields. Every stored sequence has at least its arrays.
_MINIMAL_SEQUENCE = Sequence(30, 10, 5, pulse="ideal")
#: The prefixes of the names of the optional arrays.
_OPTIONAL_ARRAY_PREFIXES = ("preparation_", "spoil", "excitation_", "refocusing_")
#: Matches the names of the arrays that are vectors even if they have one element.
_VECTOR_NAME = re.compile("_samples|_before|^ti_ms|^preparation_")


def read_stored_sequence(path: Path) -> Sequence | None:
    """Read the sequence of a saved dictionary, or of a file with the arrays of `Sequence.to_arrays`.

    Args:
        path: Any file.

    Returns:
        The sequence, or None if the file does not have those arrays.

    Raises:
        ValueError: If the file is corrupt, incomplete or in a newer format.
    """
    return _read_stored_object(path, _MINIMAL_SEQUENCE)


def read_stored_pulse(path: Path) -> Pulse | None:
    """Read the pulse of a saved network, or of a file with the arrays of `Pulse.to_arrays`.

    Args:
        path: Any file.

    Returns:
        The pulse, or None if the file does not have those arrays.

    Raises:
        ValueError: If the file is corrupt, incomplete or in a newer format.
    """
    return _read_stored_object(path, _MINIMAL_SEQUENCE.pulse)


def _read_stored_object[T: (Sequence, Pulse)](path: Path, prototype: T) -> T | None:
    """Read an object if the file has all the arrays of `prototype`. A dictionary's atoms are not loaded."""
    variables = arrays.list_variables(path) if path.suffix.lower() in arrays.SUFFIXES else {}
    required_names = set(prototype.to_arrays())
    if not required_names <= set(variables):
        return None
    if "format_version" in variables and variables["format_version"].load() > storage.FORMAT_VERSION:
        raise ValueError(f"{str(path)!r} has a format that this epgnet does not know. Install a newer one.")
    try:
        stored_arrays = {
            name: _restore_shape(name, variable.load())
            for name, variable in variables.items()
            if name in required_names or name.startswith(_OPTIONAL_ARRAY_PREFIXES)
        }
        return prototype.from_arrays(stored_arrays)
    except LookupError as error:
        raise ValueError(f"{str(path)!r} lacks part of its sequence ({error}). Save it again.") from error


def _restore_shape(name: str, values: Array) -> Array:
    """Return an array as `to_arrays` gave it. MATLAB stores every array as a matrix, and pads text."""
    values = np.squeeze(values)
    if values.dtype.kind == "U":
        values = np.char.strip(values)
    if name == "preparation_span":
        return values.reshape(-1, 2)
    return values.ravel() if _VECTOR_NAME.search(name) else values
