import tracemalloc

import numpy as np
import pytest
from image_samples import IMAGE_SERIES, WRITER_BY_FILE_NAME

from epgnet import read_images


def flip_bit(content, bit_index):
    corrupt_content = bytearray(content)
    corrupt_content[bit_index // 8] ^= 1 << bit_index % 8
    return corrupt_content


@pytest.mark.parametrize("name", WRITER_BY_FILE_NAME)
@pytest.mark.parametrize(
    "data", [IMAGE_SERIES, IMAGE_SERIES.real.astype(np.int16)], ids=["complex", "integer"]
)
def test_read_images_preserves_values_and_dtype(tmp_path, name, data):
    WRITER_BY_FILE_NAME[name](tmp_path / name, data)
    images = read_images(tmp_path / name)
    assert images.data.dtype == data.dtype
    np.testing.assert_array_equal(images, data)
    assert (images.affine is None) == ("nii" not in name.lower())


@pytest.mark.parametrize(
    ("name", "max_memory_ratio"),
    [
        ("a.npy", 0.1),
        ("a.nii", 0.1),
        ("v73.mat", 0.1),
        ("a.npz", 1.3),
        ("a.NII.GZ", 1.3),
        ("compressed.mat", 1.3),
    ],
)
def test_read_images_peak_memory_is_bounded_by_data_size(tmp_path, name, max_memory_ratio):
    data = np.zeros((64, 64, 200), np.complex64)
    WRITER_BY_FILE_NAME[name](tmp_path / name, data)
    read_images(tmp_path / name)  # imports the library
    tracemalloc.start()
    read_images(tmp_path / name)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < max_memory_ratio * data.nbytes


def test_read_images_selects_time_axis_by_length(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.moveaxis(IMAGE_SERIES, -1, 0))
    np.testing.assert_array_equal(read_images(path, 7), IMAGE_SERIES)
    with pytest.raises(ValueError, match=r"\(7, 4, 5\).*9 samples"):
        read_images(path, 9)
    cube = np.arange(18).reshape(3, 2, 3)
    np.save(path, cube)
    with pytest.raises(ValueError, match="time_axis=0 or time_axis=2"):
        read_images(path, 3)
    np.testing.assert_array_equal(read_images(path, 3, time_axis=0), np.moveaxis(cube, 0, -1))


def test_read_images_requires_variable_if_ambiguous(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, first=IMAGE_SERIES, second=2 * IMAGE_SERIES, b1=np.ones((4, 5)))
    with pytest.raises(ValueError, match=r"'first' \(4, 5, 7\), 'second'.*variable='first'"):
        read_images(path, 7)
    np.testing.assert_array_equal(read_images(path, variable="second"), 2 * IMAGE_SERIES)
    with pytest.raises(ValueError, match="but no 'third'"):
        read_images(path, variable="third")
    np.savez(path, first=IMAGE_SERIES, b1=np.ones((4, 5)))
    assert read_images(path, 7).shape == IMAGE_SERIES.shape


@pytest.mark.parametrize("name", WRITER_BY_FILE_NAME)
def test_read_images_raises_for_truncated_file(tmp_path, name):
    path = tmp_path / name
    WRITER_BY_FILE_NAME[name](path, IMAGE_SERIES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match="cannot be read"):
        read_images(path)


@pytest.mark.parametrize("name", ["a.NII.GZ", "a.npz", "plain.npz", "v7.mat"])
def test_read_images_detects_bit_flips_in_files_with_checksum(tmp_path, name):
    rng = np.random.default_rng(0)
    path = tmp_path / name
    data = rng.random((20, 20, 9), np.float32)
    WRITER_BY_FILE_NAME.get(name, np.savez)(path, data)
    content = path.read_bytes()
    error_count = 0
    start_bit = 8 * 128 if name.endswith("mat") else 0  # skip MATLAB's text header, which nothing reads
    for bit_index in [*range(start_bit, start_bit + 1600, 7), *rng.integers(8 * len(content), size=50)]:
        path.write_bytes(flip_bit(content, bit_index))
        try:
            actual = read_images(path, 9).data
        except ValueError as error:
            error_count += name in str(error)
        else:
            np.testing.assert_array_equal(actual, data)
    assert error_count > 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "header_byte_count"), [("a.npy", 128), ("a.nii", 130)])
def test_corrupt_header_error_names_file(tmp_path, name, header_byte_count):
    path = tmp_path / name
    WRITER_BY_FILE_NAME[name](path, IMAGE_SERIES)
    content = path.read_bytes()
    for bit_index in range(8 * header_byte_count):
        path.write_bytes(flip_bit(content, bit_index))
        try:
            assert read_images(path).data.size
        except ValueError as error:
            assert name in str(error)
