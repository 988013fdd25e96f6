"""Check the paths of files before they are read or written."""

import os
from collections.abc import Iterable
from pathlib import Path

from epgnet._utils import storage
from epgnet._utils.types import PathLike


def get_suffix(path: Path) -> str:
    """Return the suffix of `path` in lower case. `.nii.gz` counts as one suffix."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def list_paths(path: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Return one path or several as a list. The caller validates the items."""
    if isinstance(path, str | os.PathLike) or not isinstance(path, Iterable):
        return [path]
    return list(path)


def check_existing_file(path: PathLike) -> Path:
    """Check that a path names an existing file.

    Args:
        path: The path, which may start with `~`.

    Returns:
        The path with `~` expanded.

    Raises:
        ValueError: If `path` is not a path, does not exist or is not a regular file.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path = {path!r:.60} is not a path. Pass the name of a file.")
    expanded_path = Path(path).expanduser()
    if not expanded_path.is_file():
        problem = "is not a file" if expanded_path.exists() else "does not exist"
        raise ValueError(f"{str(path)!r} {problem}. Check the name and the directory.")
    return expanded_path


def check_outputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike] = ()) -> None:
    """Check that files can be written without overwriting an input or each other, also through links.

    Args:
        outputs: The files to write.
        inputs: The files to protect. Those that do not exist are skipped.

    Raises:
        ValueError: If an output is not writable, is not a regular file, is an input or occurs twice.
    """
    expanded_inputs = [Path(path).expanduser() for path in inputs]
    existing_inputs = [path for path in expanded_inputs if path.exists()]
    resolved_outputs = set()
    for output in outputs:
        output_path = storage.check_writable(output)
        resolved_path = output_path.resolve()
        storage.check_writable(resolved_path)
        if output_path.exists():
            _check_replaceable(output, existing_inputs)
        if resolved_path in resolved_outputs:
            raise ValueError(f"{str(output)!r} would be written twice. Give each output its own name.")
        resolved_outputs.add(resolved_path)


def _check_replaceable(output: PathLike, input_paths: list[Path]) -> None:
    """Raise `ValueError` unless the existing path `output` is a regular file that is not an input."""
    output_path = Path(output).expanduser()
    if not output_path.is_file():
        raise ValueError(f"path = {str(output)!r} is not a regular file. Choose another name.")
    for input_path in input_paths:
        if output_path.samefile(input_path):
            raise ValueError(
                f"Writing {str(output)!r} would overwrite the input {str(input_path)!r}. Choose another name."
            )
