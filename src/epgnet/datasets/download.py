"""Find published files locally, or download them from their origin."""

import os
from pathlib import Path
from urllib.parse import quote

from epgnet._utils import storage, validation

HOST = "https://raw.githubusercontent.com"
#: The repository and commit that each directory comes from.
ORIGINS = {
    "brain-scan": "jhillard-stanford/mri-fingerprinting/8747aad3c687a9cde8c41505ed4e474aa1c00190",
    "epgx": "mriphysics/EPG-X/c4d10df9250de926037b655ca0ba1c9b1511d6e9",
    "hazen": "GSTT-CSC/hazen/ce5426aa0c428bbc86937d3da261da301d6b2ecf",
    "komamri": "JuliaHealth/KomaMRI.jl/8a791b19670700f3f228bfe8a9de939d9d193e38",
    "mrireco": "utkuyilmaz1903/MRIReco.jl/af81d0cfad7d44a4fc8d4bc1a215c18e1dbff684",
    "openmrf": "OpenMRF/openmrf-core-matlab/9b3b6f7609272440479995b7d920a22732017642",
    "snapmrf": "dongwang881107/snapMRF/51c3736cb225905cef7ac0de9ffa3883d55b04d4",
}
#: The time that a server may take to respond. It is short, so that a computer without a network fails soon.
_TIMEOUT_S = 15
_REGISTRY_LINES = Path(__file__).with_name("files.txt").read_text("utf-8").splitlines()
#: For each file's name: its path in its repository, and its SHA-256.
FILES = {name: (source_path, sha256) for name, source_path, sha256 in map(str.split, _REGISTRY_LINES)}


class Unavailable(OSError):
    """A file is not on this computer and could not be downloaded."""


def fetch(name: str) -> Path:
    """Locate a published file, and check its SHA-256.

    It is taken from the directory that `EPGNET_DATA` names, or else from the cache, or else downloaded.

    Args:
        name: A file, such as `"brain-scan/phi.npy"`, or a DICOM series, such as `"hazen/multi_echo"`.

    Returns:
        The path of the file, or of the series' directory.

    Raises:
        ValueError: If `name` is unknown, or the file in `EPGNET_DATA` has the wrong SHA-256.
        Unavailable: If a file is not on this computer and cannot be downloaded.
    """
    validation.check_choice("name", name, _list_dataset_names())
    file_names = [file_name for file_name in FILES if file_name == name or file_name.startswith(f"{name}/")]
    data_directory = _get_data_directory()
    if data_directory and all((data_directory / file_name).is_file() for file_name in file_names):
        for file_name in file_names:
            _, expected_sha256 = FILES[file_name]
            _check_sha256(data_directory / file_name, expected_sha256)
        return data_directory / name
    for file_name in file_names:
        _download_file(file_name)
    return storage.get_cache_directory().expanduser().absolute() / name


def _list_dataset_names() -> tuple[str, ...]:
    """Return the names that `fetch` takes. A series of files has one name, `origin/series`."""
    names = ("/".join(file_name.split("/")[:2]) for file_name in FILES)
    return tuple(dict.fromkeys(names))


def _get_data_directory() -> Path | None:
    """Return the directory that `EPGNET_DATA` names, or None if it is unset or empty."""
    directory = os.environ.get("EPGNET_DATA")
    return Path(directory).expanduser() if directory else None


def _check_sha256(path: Path, expected_sha256: str) -> None:
    import pooch

    if pooch.file_hash(str(path)) != expected_sha256:
        raise ValueError(f"EPGNET_DATA holds {str(path)!r} with the wrong SHA-256. Replace or delete it.")


def _download_file(name: str) -> None:
    """Download a file to the cache, unless it is there already."""
    import pooch

    source_path, sha256 = FILES[name]
    origin = ORIGINS[name.split("/")[0]]
    url = f"{HOST}/{origin}/{quote(source_path)}"
    cache_path = storage.get_cache_directory() / name
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_S)
    try:
        pooch.retrieve(url, sha256, cache_path.name, cache_path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        reason = "it has the wrong SHA-256" if type(error) is ValueError else type(error).__name__
        raise Unavailable(
            f"{name} could not be downloaded from {url} ({reason}). Check the network, or save the file as "
            f"{name} in a directory and set EPGNET_DATA to that directory."
        ) from error
