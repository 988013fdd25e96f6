import numpy as np
import pytest
from image_samples import IMAGE_SERIES, SAMPLE_DIRECTORY, WRITER_BY_FILE_NAME

from epgnet import read_images, read_sequence


def test_numpy_object_arrays_are_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    np.savez(tmp_path / "a.npz", images=np.array([{}, {}]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="cannot be read"):
            read_images(tmp_path / name)


def test_matlab_object_raises_only_if_selected():
    path = SAMPLE_DIRECTORY / "with_string.mat"
    for variable in ("images", None):
        np.testing.assert_array_equal(read_images(path, variable=variable), np.arange(60).reshape(3, 4, 5))
    with pytest.raises(ValueError, match="'note' is a MATLAB object"):
        read_images(path, variable="note")


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.npy"])
@pytest.mark.parametrize("content", [b"", b"FA,TR\n" + 50 * b"10,12\n"])
def test_wrong_format_error_names_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}' cannot be read"):
        read_sequence(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npz", "v7.mat", "compressed.mat", "a.NII.GZ"])
def test_size_limit_error_names_file_and_limit(tmp_path, monkeypatch, name):
    WRITER_BY_FILE_NAME[name](tmp_path / name, IMAGE_SERIES)
    monkeypatch.setattr("epgnet.files.arrays.MAX_LOADED_BYTES", 100)
    with pytest.raises(ValueError, match=rf"{name}' cannot be read into memory.*shape.*The limit is"):
        read_images(tmp_path / name)
