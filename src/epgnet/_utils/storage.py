"""Versioned files of plain arrays, written atomically and read without pickle."""

import glob
import os
import platform
import stat
import struct
import time
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from epgnet._utils.memory import GIB, MAX_RESULT_BYTES
from epgnet._utils.messages import Message
from epgnet._utils.types import Array, PathLike

#: Format 2 adds the basis of a compressed dictionary. Format 3 adds further axes, fields of a sequence,
#: and the preparations, spoiler and bound pool of a network. Format 4 adds a sequence's `shot_tr_ms` and
#: `uniform_slab_mm`.
FORMAT_VERSION = 4
#: The exceptions that libraries raise for a corrupt file.
CORRUPT_FILE_ERRORS = (
    ArithmeticError,
    EOFError,
    LookupError,
    NameError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
#: An archive holds the largest result, plus a margin for its tissues and its sequence.
_MAX_ARCHIVE_BYTES = 1.25 * MAX_RESULT_BYTES

#: A temporary file's name has this prefix, a hash of the host name, and the ID of the process that writes it.
_TEMPORARY_PREFIX = ".epgnet-draft-"
_HOST_TEMPORARY_PREFIX = f"{_TEMPORARY_PREFIX}{zlib.crc32(platform.node().encode()):08x}-"
#: A process on another host cannot be queried, so its temporary file is stale at this age: one week.
_STALE_AGE_S = 7 * 24 * 3600
#: The backup of a replaced file is `<name>.<this many hexadecimal digits>.replaced`.
_BACKUP_ID_LENGTH = 8


def get_cache_directory() -> Path:
    """Return the directory for downloads and training sets: `EPGNET_CACHE`, or the system's cache."""
    import pooch

    return Path(os.environ.get("EPGNET_CACHE") or pooch.os_cache("epgnet"))


def check_writable(path: PathLike) -> Path:
    """Check that a file can be written.

    Args:
        path: The file, which need not exist.

    Returns:
        `path` with `~` expanded.

    Raises:
        ValueError: If `path` is a directory, or its parent is missing or read-only.
    """
    target = Path(path).expanduser()
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise ValueError(
            f"path = {str(path)!r} cannot be written. Name a file in a writable directory that exists."
        )
    return target


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Replace a file when the context exits without an exception.

    Args:
        path: The file to create or replace.

    Yields:
        A temporary path to write, with the suffixes of `path`.

    Raises:
        ValueError: If `path` is not writable.
    """
    with write_files_atomically() as stage_file, stage_file(path) as temporary_path:
        yield temporary_path


@contextmanager
def write_files_atomically(
    outdated_paths: Iterable[Path] = (),
) -> Iterator[Callable[[PathLike], AbstractContextManager[Path]]]:
    """Replace several files as one set, when the context exits without an exception.

    Args:
        outdated_paths: The files of the old set that the new one lacks. They are deleted in the same step.

    Yields:
        A function that is used like `write_atomically`, and adds a file to the set.
    """
    temporary_paths: dict[Path, Path] = {}

    @contextmanager
    def stage_file(path: PathLike) -> Iterator[Path]:
        target = check_writable(path).resolve()
        _remove_stale_temporary_files(target.parent)
        suffixes = "".join(Path(path).suffixes[-2:])  # two, for .nii.gz
        name = f"{_HOST_TEMPORARY_PREFIX}{os.getpid()}-{uuid.uuid4().hex}{suffixes}"
        temporary_path = target.with_name(name)
        temporary_paths[target] = temporary_path
        with _report_errors_for(path, temporary_path):
            old_status = target.stat() if target.exists() else None
            if old_status:
                temporary_path.touch(0o600)  # the old file may be private
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if old_status:
                _copy_permissions(old_status, temporary_path)

    try:
        yield stage_file
        _commit_files(temporary_paths, outdated_paths)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


@contextmanager
def _report_errors_for(path: PathLike, temporary_path: Path) -> Iterator[None]:
    """Make a system error that names `temporary_path`, or no file, name the user's `path`."""
    try:
        yield
    except OSError as error:
        if not error.errno or str(error.filename or temporary_path) != str(temporary_path):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    """Give `path` the owner, group and mode in `status`, if the user, file system and platform allow it."""
    with suppress(OSError, AttributeError):
        os.chown(path, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(status.st_mode))


def _commit_files(temporary_paths: Mapping[Path, Path], outdated_paths: Iterable[Path]) -> None:
    """Rename each temporary file to its key in `temporary_paths`, and delete `outdated_paths`.

    Several renames are not atomic, so all old files are first renamed to backups. A process that is killed
    midway thus never leaves a mix of old and new files, and the backups remain until the next write.
    """
    targets = list(dict.fromkeys([*temporary_paths, *outdated_paths]))
    renames = [(temporary_path, target) for target, temporary_path in temporary_paths.items()]
    if len(targets) > 1:
        backup_id = uuid.uuid4().hex[:_BACKUP_ID_LENGTH]
        backups = [(target, Path(f"{target}.{backup_id}.replaced")) for target in targets if target.exists()]
        _rename_with_rollback(backups + renames)
    else:
        for source, destination in renames:
            os.replace(source, destination)
    for target in targets:
        pattern = f"{glob.escape(target.name)}.{'[0-9a-f]' * _BACKUP_ID_LENGTH}.replaced"
        for backup in target.parent.glob(pattern):
            backup.unlink(missing_ok=True)


def _rename_with_rollback(renames: Iterable[tuple[Path, Path]]) -> None:
    """Apply the (source, destination) `renames` in order, and undo them on any exception or interrupt."""
    started_renames = []
    try:
        for source, destination in renames:
            started_renames.append((source, destination))
            os.replace(source, destination)
    except BaseException:
        for source, destination in reversed(started_renames):
            if not source.exists():
                os.replace(destination, source)
        raise


def _remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files that killed processes left in `directory`."""
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError, ValueError):
            if path.name.startswith(_HOST_TEMPORARY_PREFIX):
                process_id = int(path.name.removeprefix(_HOST_TEMPORARY_PREFIX).split("-")[0])
                is_stale = not psutil.pid_exists(process_id)
            else:
                is_stale = time.time() - path.stat().st_mtime > _STALE_AGE_S
            if is_stale:
                path.unlink()


def save_archive(path: PathLike, kind: str, arrays: Mapping[str, Any], version: int = 1) -> None:
    """Write an .npz archive atomically.

    Args:
        path: The file. No suffix is added.
        kind: What the archive holds, such as `"dictionary"`.
        arrays: Arrays, numbers and strings, by name.
        version: The oldest format that has these arrays, so that older releases read what they can.

    Raises:
        ValueError: If `path` is not writable.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, kind=kind, format_version=version, **arrays)


def read_archive_member(archive: zipfile.ZipFile, name: str) -> Array:
    """Read one array of an .npz archive, and verify its checksum.

    Args:
        archive: The open archive.
        name: The member's name, with `.npy`.

    Returns:
        The array.

    Raises:
        ValueError: If the member needs pickle, or is longer than its header says.
    """
    with archive.open(name) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # zipfile verifies the checksum only at the end of the member
            raise ValueError(f"{name} is longer than its header says")
    return array


@contextmanager
def open_archive(path: PathLike, kind: str) -> Iterator[dict[str, Array]]:
    """Read an archive that `save_archive` wrote.

    Args:
        path: The file.
        kind: What it must hold.

    Yields:
        The arrays, by name.

    Raises:
        ValueError: If the file is corrupt, too large, too new or of another kind. Any of
            `CORRUPT_FILE_ERRORS` in the body of the `with` statement is also reported as an invalid file.
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_archive(archive, kind)
                arrays = {
                    name.removesuffix(".npy"): read_archive_member(archive, name)
                    for name in archive.namelist()
                }
            yield arrays
        except CORRUPT_FILE_ERRORS as error:
            problem = f"path = {str(path)!r} cannot be read as a {kind} ("
            raise ValueError(Message(problem, error, f"). Pass a {kind} that epgnet saved.")) from error


def _check_archive(archive: zipfile.ZipFile, expected_kind: str) -> None:
    """Check an archive's uncompressed size, kind and format version, before its arrays are read."""
    if sum(member.file_size for member in archive.infolist()) > _MAX_ARCHIVE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_RESULT_BYTES // GIB} GiB")
    kind = str(read_archive_member(archive, "kind.npy"))
    if kind != expected_kind:
        raise ValueError(f"it holds a {kind}")
    version = int(read_archive_member(archive, "format_version.npy"))
    if version > FORMAT_VERSION:
        raise ValueError(f"its format version, {version}, needs a newer epgnet")
