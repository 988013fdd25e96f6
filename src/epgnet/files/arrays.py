"""List the named arrays in NumPy and MATLAB files, and load each only on request."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from epgnet._utils import storage
from epgnet._utils.memory import GIB, check_memory
from epgnet._utils.optional import import_optional
from epgnet._utils.types import Array

SUFFIXES = (".npy", ".npz", ".mat")
#: The largest array that is loaded into memory, so that a corrupt header cannot request any amount.
#: A memory-mapped array has no limit.
MAX_LOADED_BYTES = 64 * GIB

#: The NumPy dtype of each numeric MATLAB class.
_MATLAB_DTYPES = {"double": "f8", "single": "f4", "logical": "u1"} | {
    name: name for bit_count in (8, 16, 32, 64) for name in (f"int{bit_count}", f"uint{bit_count}")
}
#: The major version that SciPy reports for a MATLAB v7.3 file, which is HDF5.
_MATLAB_HDF5_VERSION = 2
_MATLAB_OBJECT_ERROR = "{!r} is a MATLAB object, such as a string or a table: convert it with char or double"
_NUMERIC_KINDS = "biufc"


class StoredArray(NamedTuple):
    """An array in a file.

    Attributes:
        shape: Its shape.
        is_numeric: Whether it holds numbers, and not text or objects.
        load: Reads the array, or memory-maps it where the format allows.
    """

    shape: tuple[int, ...]
    is_numeric: bool
    load: Callable[[], Array]


class _ArrayTooLargeError(ValueError):
    """The error of `check_size`, which `wrap_read_errors` does not report as a corrupt file."""


def check_loadable_size(shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Check that an array can be loaded into memory.

    Args:
        shape: Its shape.
        dtype: Its dtype in memory.

    Raises:
        ValueError: If it exceeds `MAX_LOADED_BYTES` or the free memory.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    subject = f"The data are an array of shape {shape}"
    try:
        check_memory(byte_count, subject, "split them into smaller files or series", MAX_LOADED_BYTES)
    except ValueError as error:
        raise _ArrayTooLargeError(*error.args) from None


@contextmanager
def wrap_read_errors(path: Path, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    """Convert the exceptions that libraries raise for a corrupt file into one `ValueError`.

    Args:
        path: The file that is read in this context.
        kind: Its format, as in `"a NIfTI file"`.
        *errors: The exception types to convert besides `storage.CORRUPT_FILE_ERRORS`.

    Raises:
        ValueError: If one of those exceptions is raised, except for a `PermissionError`.
    """
    errors += storage.CORRUPT_FILE_ERRORS
    try:
        yield
    except PermissionError:
        raise
    except _ArrayTooLargeError as error:
        raise ValueError(f"{str(path)!r} cannot be read into memory. {error}") from error
    except errors as error:
        first_sentence = " ".join(str(error).split()).split(". ")[0]
        reason = first_sentence or type(error).__name__
        raise ValueError(
            f"{str(path)!r} cannot be read as {kind} ({reason:.120}). "
            "Check that it is complete, and that its suffix matches its format."
        ) from error


def list_variables(path: Path) -> dict[str, StoredArray]:
    """List the arrays in a file.

    Args:
        path: A file with one of the `SUFFIXES`.

    Returns:
        The arrays by name. That of a .npy file has an empty name, and the fields of a MATLAB struct are
        named `struct.field`.

    Raises:
        ValueError: If the file is corrupt. Loading an array may raise this too.
    """
    list_arrays, format_name = {
        ".npy": (_list_npy_arrays, "a NumPy array"),
        ".npz": (_list_npz_arrays, "a NumPy archive"),
        ".mat": (_list_matlab_arrays, "a MATLAB file"),
    }[path.suffix.lower()]

    def load_array(variable: StoredArray) -> Array:
        with wrap_read_errors(path, format_name):
            return variable.load()

    with wrap_read_errors(path, format_name):
        return {
            name: variable._replace(load=partial(load_array, variable))
            for name, variable in list_arrays(path)
        }


def _wrap_loaded_array(value: object) -> StoredArray:
    """Wrap a value that is already in memory or memory-mapped. A nested list counts as an object."""
    is_nested_list = isinstance(value, list) and not all(np.isscalar(item) for item in value)
    array = np.asarray(None if is_nested_list else value)
    return StoredArray(array.shape, array.dtype.kind in _NUMERIC_KINDS, lambda: array)


def _list_npy_arrays(path: Path) -> Iterator[tuple[str, StoredArray]]:
    """Yield the memory-mapped array of a .npy file, or each field if it is structured."""
    array = np.lib.format.open_memmap(path, mode="r")
    if path.stat().st_size != array.offset + array.nbytes:
        raise ValueError("it is longer than its header says")
    for name in array.dtype.names or [""]:
        yield name, _wrap_loaded_array(array[name] if name else array)


def _list_npz_arrays(path: Path) -> Iterator[tuple[str, StoredArray]]:
    """Yield the arrays of an .npz archive, reading only their headers."""
    with zipfile.ZipFile(path) as archive:
        for member_name in archive.namelist():
            with archive.open(member_name) as stream:
                if np.lib.format.read_magic(stream) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
            load_member = partial(_load_npz_member, path, member_name, shape, dtype)
            variable = StoredArray(shape, dtype.kind in _NUMERIC_KINDS, load_member)
            yield member_name.removesuffix(".npy"), variable


def _load_npz_member(path: Path, member_name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Load one array of an .npz archive, after checking its size."""
    check_loadable_size(shape, dtype)
    with zipfile.ZipFile(path) as archive:
        return storage.read_archive_member(archive, member_name)


def _list_matlab_arrays(path: Path) -> Iterator[tuple[str, StoredArray]]:
    """Yield the arrays of a MATLAB file of any version. Before v7.3, this loads each struct."""
    from scipy.io import loadmat, matlab

    try:
        major_version, _ = matlab.matfile_version(str(path))
    except matlab.MatReadError as error:
        raise ValueError(error) from error
    if major_version == _MATLAB_HDF5_VERSION:
        yield from _list_hdf5_arrays(path)
        return
    for name, shape, matlab_class in _list_matlab_headers(path):
        if matlab_class == "struct":
            struct = loadmat(str(path), variable_names=[name], simplify_cells=True)[name]
            yield from _flatten_struct(name, struct)
        elif not name.startswith("__"):
            load_variable = partial(_load_matlab_variable, path, name, shape, matlab_class)
            yield name, StoredArray(shape, matlab_class in _MATLAB_DTYPES, load_variable)


def _load_matlab_variable(path: Path, name: str, shape: tuple[int, ...], matlab_class: str) -> Array:
    """Load one variable of a MATLAB file before v7.3, after checking its class and size."""
    from scipy.io import loadmat

    if matlab_class == "opaque":
        raise ValueError(_MATLAB_OBJECT_ERROR.format(name))
    check_loadable_size(shape, _MATLAB_DTYPES.get(matlab_class, "u1"))
    return np.asarray(loadmat(str(path), variable_names=[name])[name])


def _list_matlab_headers(path: Path) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Yield the name, shape and class of each variable of a MATLAB file before v7.3.

    SciPy's `whosmat` raises `TypeError` for an object, such as a string, date or table. A file with one is
    listed one variable at a time, and an object gets the class "opaque".
    """
    from scipy.io import loadmat, matlab, whosmat

    with suppress(TypeError):
        yield from whosmat(str(path))
        return
    with path.open("rb") as stream:
        for name, variable_stream in matlab.varmats_from_mat(stream):
            try:
                yield from whosmat(variable_stream)
            except TypeError:
                if name == "None":  # SciPy's placeholder; the object's first field holds its name
                    name = loadmat(variable_stream)[name].item()[0].decode("latin1")
                yield name, (1, 1), "opaque"


def _flatten_struct(name: str, value: object) -> Iterator[tuple[str, StoredArray]]:
    """Yield the fields of a loaded struct, recursively. A struct array gives one array for each field."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {field: [item.get(field) for item in value] for field in value[0]}
    if isinstance(value, dict):
        for field, field_value in value.items():
            yield from _flatten_struct(f"{name}.{field}", field_value)
    else:
        yield name, _wrap_loaded_array(value)


def _import_h5py() -> ModuleType:
    """Import h5py, or raise an error that says how to install it."""
    return import_optional("h5py", "MATLAB v7.3 files need h5py", "pip install h5py")


def _list_hdf5_arrays(path: Path) -> Iterator[tuple[str, StoredArray]]:
    """Yield the arrays of a MATLAB v7.3 file, which stores their axes in reverse order."""
    h5py = _import_h5py()
    with h5py.File(path, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        for key in keys:
            if key.startswith("#"):  # MATLAB's internal groups
                continue
            dataset = file[key]
            if not isinstance(dataset, h5py.Dataset):
                continue
            matlab_class = np.asarray(dataset.attrs.get("MATLAB_class", b"double")).astype(str).item()
            is_numeric = matlab_class in _MATLAB_DTYPES and not dataset.dtype.hasobject
            shape = (0,) if "MATLAB_empty" in dataset.attrs else dataset.shape[::-1]
            yield key.replace("/", "."), StoredArray(shape, is_numeric, partial(_load_hdf5_array, path, key))


def _load_hdf5_array(path: Path, key: str) -> Array:
    """Load one array of a MATLAB v7.3 file. It is memory-mapped if it is contiguous and needs no cast."""
    with _import_h5py().File(path, "r") as file:
        dataset = file[key]
        if "MATLAB_object_decode" in dataset.attrs:
            raise ValueError(_MATLAB_OBJECT_ERROR.format(key))
        if "MATLAB_empty" in dataset.attrs:
            return np.empty(0)
        if dataset.attrs.get("MATLAB_class") == b"char":
            return np.array("".join(map(chr, dataset[()].ravel())))

        dtype = dataset.dtype
        is_complex = dtype.names == ("real", "imag")
        if is_complex:  # stored as pairs, possibly of integers
            component_dtype = np.result_type(dtype["real"], np.float32)
            dtype = np.dtype([("real", component_dtype), ("imag", component_dtype)])
        needs_conversion = dtype != dataset.dtype or dtype.hasobject
        byte_offset = None if needs_conversion else dataset.id.get_offset()
        if byte_offset:
            array = np.asarray(np.memmap(path, dtype, "r", byte_offset, dataset.shape))
        else:
            check_loadable_size(dataset.shape, dtype)
            array = dataset.astype(dtype)[()]
    if is_complex:
        array = array.view(np.result_type(component_dtype, np.complex64))
    return array.T
