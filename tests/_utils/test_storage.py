"""Stored files of every format version, invalid files, and atomic writes."""

import errno
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import STORED_FILES, compute_relative_error

import epgnet
from epgnet import EPG, Dictionary, Surrogate
from epgnet._utils import storage

FILE_NAMES = ("a.nii", "b.nii", "c.nii")
#: Writes a set of files, and exits without any cleanup after the number of renames in its first argument.
KILLED_WRITER_PROGRAM = """
import itertools, os, sys
from epgnet._utils import storage

original_replace = os.replace
rename_indices = itertools.count()

def replace_or_exit(source, destination):
    if next(rename_indices) == int(sys.argv[1]):
        os._exit(9)
    original_replace(source, destination)

os.replace = replace_or_exit
with storage.write_files_atomically() as stage_file:
    for path in sys.argv[2:]:
        with stage_file(path) as temporary_path:
            temporary_path.write_text("new")
"""


def write_files(directory, text, names=FILE_NAMES, outdated_names=()):
    with storage.write_files_atomically(directory / name for name in outdated_names) as stage_file:
        for name in names:
            with stage_file(directory / name) as temporary_path:
                temporary_path.write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_format_1_dictionary_and_network_agree_with_epg():
    dictionary = Dictionary.load(STORED_FILES / "dictionary_1.npz")
    network = Surrogate.load(STORED_FILES / "network_1.npz")
    arguments = (dictionary.sequence, dictionary.t1_ms, dictionary.t2_ms, dictionary.b1)
    assert compute_relative_error(EPG().simulate(*arguments).signal, dictionary.atoms).max() < 2e-3
    assert compute_relative_error(network.simulate(*arguments).signal, dictionary.atoms).max() < 1e-2


def test_format_2_compressed_dictionary_agrees_with_epg():
    dictionary = Dictionary.load(STORED_FILES / "dictionary_2.npz")
    expected = EPG().simulate(dictionary.sequence, dictionary.t1_ms, dictionary.t2_ms, dictionary.b1).signal
    assert compute_relative_error(dictionary.atoms @ dictionary.basis, expected).max() < 2e-3


@pytest.mark.slow
def test_format_3_network_agrees_with_epg(lobes):
    sequence = lobes.replace(pulse="sinc")
    tissue = {"t1_ms": 1100, "t2_ms": 60, "bound_fraction": 0.14}
    actual = Surrogate.load(STORED_FILES / "network_3.npz").unchecked().simulate(sequence, **tissue)
    assert compute_relative_error(actual.signal, EPG().simulate(sequence, **tissue).signal) < 1e-2


def test_format_4_dictionary_keeps_shot_tr_and_slab(tmp_path):
    dictionary = Dictionary.load(STORED_FILES / "dictionary_4.npz")
    assert (dictionary.sequence.shot_tr_ms, dictionary.sequence.uniform_slab_mm) == (600, 160)
    signals = EPG().simulate(dictionary.sequence, **dictionary.tissues).signal
    assert compute_relative_error(signals, dictionary.atoms).max() < 2e-3
    dictionary.save(tmp_path / "copy.npz")
    assert np.load(tmp_path / "copy.npz")["format_version"] == 4
    epgnet.write_sequence(tmp_path / "table.csv", dictionary.sequence)
    assert epgnet.read_sequence(tmp_path / "table.csv") == dictionary.sequence


def test_save_archive_keeps_old_file_on_failure(tmp_path, monkeypatch):
    def save_to_full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "no space left")

    path = tmp_path / "file.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", save_to_full_disk)
    with pytest.raises(OSError, match=r"no space left: .*file\.npz"):
        storage.save_archive(path, "dictionary", {})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_save_archive_error_names_missing_directory(tmp_path):
    with pytest.raises(ValueError, match="nowhere"):
        storage.save_archive(tmp_path / "nowhere" / "file.npz", "dictionary", {})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"kind": "network", "format_version": 1}, "holds a network"),
        ({"kind": "dictionary", "format_version": storage.FORMAT_VERSION + 1}, "newer epgnet"),
        ({"kind": "dictionary", "format_version": 1}, "flip_deg"),
        ({"kind": "dictionary", "format_version": 1, "atoms": np.array([{}])}, "allow_pickle"),
        ({"atoms": np.ones(3)}, "kind"),
    ],
)
def test_open_archive_rejects_other_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "file.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        Dictionary.load(tmp_path / "file.npz")


@pytest.mark.parametrize("byte_count", [0, 500])
def test_open_archive_rejects_truncated_file(tmp_path, byte_count):
    (tmp_path / "file.npz").write_bytes((STORED_FILES / "dictionary_1.npz").read_bytes()[:byte_count])
    with pytest.raises(ValueError, match="cannot be read as a dictionary"):
        Dictionary.load(tmp_path / "file.npz")


def test_open_archive_raises_or_returns_same_values_after_bit_flip(tmp_path):
    path = tmp_path / "a.npz"
    expected = np.arange(9000.0)
    storage.save_archive(path, "test", {"values": expected})
    content = path.read_bytes()
    header_start = content.index(b"values.npy")
    header_offsets = range(header_start, header_start + 160)
    directory_offsets = range(len(content) - 80, len(content))
    for offset in [*header_offsets, len(content) // 2, *directory_offsets]:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        try:
            with storage.open_archive(path, "test") as arrays:
                actual = arrays["values"]
        except ValueError as error:
            assert "a.npz" in str(error)
        else:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("rename_count", range(6))
def test_write_files_atomically_neither_mixes_nor_loses_files_when_killed(tmp_path, rename_count):
    write_files(tmp_path, "old")
    paths = [tmp_path / name for name in FILE_NAMES]
    command = [sys.executable, "-c", KILLED_WRITER_PROGRAM, str(rename_count), *paths]
    assert subprocess.run(command).returncode == 9
    contents = read_files(tmp_path)
    assert len({contents[name] for name in FILE_NAMES if name in contents}) <= 1
    assert sorted(name[:5] for name, text in contents.items() if text == "old") == list(FILE_NAMES)
    write_files(tmp_path, "newer")
    assert read_files(tmp_path) == dict.fromkeys(FILE_NAMES, "newer")


@pytest.mark.parametrize("interrupted_index", range(6))
def test_write_files_atomically_restores_old_files_on_interrupt(tmp_path, monkeypatch, interrupted_index):
    original_replace = os.replace
    rename_indices = itertools.count()

    def replace_and_interrupt(source, destination):
        original_replace(source, destination)
        if next(rename_indices) == interrupted_index:
            raise KeyboardInterrupt

    write_files(tmp_path, "old")
    monkeypatch.setattr(os, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_files(tmp_path, "new")
    assert read_files(tmp_path) == dict.fromkeys(FILE_NAMES, "old")


def test_write_files_atomically_deletes_outdated_files_and_keeps_active_temporary_file(tmp_path):
    write_files(tmp_path, "old")
    with storage.write_atomically(tmp_path / "slow") as temporary_path:
        temporary_path.write_text("slow")
        write_files(tmp_path, "new", FILE_NAMES[:1], outdated_names=FILE_NAMES[1:])
    assert read_files(tmp_path) == {"a.nii": "new", "slow": "slow"}


@pytest.mark.skipif(os.name != "posix", reason="file modes need POSIX")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_write_atomically_keeps_file_mode(tmp_path, mode):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    with storage.write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.stat().st_mode & 0o077 == 0
    assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "new")


def create_writer_and_content(file_name, sequence):
    """Return the function that writes a file of this suffix, and an object for it to write."""
    if file_name.endswith(".csv"):
        return epgnet.write_sequence, sequence
    if file_name.endswith(".mrd"):
        phantom = epgnet.datasets.brain_phantom(16)
        return epgnet.write_raw, epgnet.reconstruction.acquire(phantom, sequence, EPG(), coils=1)
    atoms = np.ones((1, 300))
    images = np.random.default_rng(0).random((40, 40, 1)) * atoms
    return epgnet.write_maps, epgnet.Dictionary(sequence, atoms, 900, 80).match(images)


@pytest.mark.parametrize("file_name", ["a.csv", "a.npz", "a.mat", "a.nii", "a.nii.gz", "a.png", "a.mrd"])
def test_writer_over_file_size_limit_names_path_and_leaves_no_file(tmp_path, lobes, file_name):
    resource = pytest.importorskip("resource")
    write_file, content = create_writer_and_content(file_name, lobes)
    write_file(tmp_path / file_name, content)  # lets libraries write their caches before the limit applies
    directory = tmp_path / "full"
    directory.mkdir()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, hard_limit))
    try:
        with pytest.raises(OSError, match=r"too large.*full/a[._]"):
            write_file(directory / file_name, content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert not list(directory.iterdir())
