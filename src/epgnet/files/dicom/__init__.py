"""Read DICOM images, through pydicom.

`tags` looks up the tags that apply to each frame, and `frames` interprets them for every vendor. `selection`
selects the frames of one measurement, and `series` arranges them in time and, with `geometry`, in space.
From such a series, `pixels` reads the images and `timing` builds the sequence.
"""

import os
from pathlib import Path

#: A DICOM file has this prefix after a preamble of fixed length.
_PREFIX = b"DICM"
_PREAMBLE_BYTES = 128


def is_dicom(path: object) -> bool:
    """Test whether a path is to be read as DICOM. Such files often have no suffix, so their prefix is read.

    Args:
        path: Any value.

    Returns:
        True if `path` names a directory or a DICOM file.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        return False
    expanded_path = Path(path).expanduser()
    if not expanded_path.is_file():
        return expanded_path.is_dir()
    with expanded_path.open("rb") as file:
        return file.read(_PREAMBLE_BYTES + len(_PREFIX))[_PREAMBLE_BYTES:] == _PREFIX
