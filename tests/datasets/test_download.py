import functools
import hashlib
import http.server
import threading

import pytest

from epgnet.datasets import Unavailable, download, fetch

NAME = "brain-scan/phi.npy"
CONTENT = b"expected content"


@pytest.fixture
def served_path(tmp_path, monkeypatch):
    """The path of the file that a loopback server serves."""
    file = tmp_path / "server" / download.ORIGINS["brain-scan"] / "data" / "phi.npy"
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(download.FILES, NAME, ("data/phi.npy", hashlib.sha256(CONTENT).hexdigest()))
        monkeypatch.setenv("EPGNET_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("EPGNET_DATA", str(tmp_path / "local"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def fetch_content_or_error():
    """Return the file's bytes, or the message of `Unavailable`, which would otherwise skip the test."""
    try:
        return fetch(NAME).read_bytes()
    except Unavailable as error:
        return str(error)


def test_fetch_caches_download(served_path):
    assert fetch_content_or_error() == CONTENT
    served_path.unlink()
    assert fetch_content_or_error() == CONTENT


def test_fetch_rejects_and_discards_file_with_wrong_hash(served_path, tmp_path):
    served_path.write_bytes(b"something else")
    assert "wrong SHA-256" in fetch_content_or_error()
    assert not (tmp_path / "cache" / NAME).exists()


def test_fetch_error_for_missing_file_names_data_variable(served_path):
    served_path.unlink()
    assert "EPGNET_DATA" in fetch_content_or_error()


def test_fetch_prefers_and_verifies_data_directory(served_path, tmp_path):
    local_path = tmp_path / "local" / NAME
    local_path.parent.mkdir(parents=True)
    served_path.rename(local_path)
    assert fetch_content_or_error() == CONTENT
    local_path.write_bytes(b"corrupt")
    with pytest.raises(ValueError, match="wrong SHA-256"):
        fetch(NAME)


def test_fetch_returns_series_in_one_directory(served_path, tmp_path, monkeypatch):
    for name in ("a", "b"):
        monkeypatch.setitem(download.FILES, f"brain-scan/series/{name}", download.FILES[NAME])
    incomplete_directory = tmp_path / "local" / "brain-scan" / "series"
    incomplete_directory.mkdir(parents=True)
    (incomplete_directory / "a").write_bytes(CONTENT)
    files = {file.name: file.read_bytes() for file in fetch("brain-scan/series").iterdir()}
    assert files == {"a": CONTENT, "b": CONTENT}
