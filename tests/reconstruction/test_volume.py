import numpy as np
import pytest

from epgnet import EPG, Dictionary
from epgnet.reconstruction import KSpace, reconstruct


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kspace": np.ones(3)}, "is not a KSpace"),
        ({"basis": np.eye(400, 4)}, r"basis has shape \(400, 4\), but kspace has 400 samples"),
        ({"basis": np.ones((2, 400))}, r"basis\[1\] is zero or depends"),
        ({"coils": np.ones((2, 33, 28))}, "kspace has 3 coils"),
        ({"coils": np.ones((3, 28, 33))}, r"shape \(coils, 33, 28\)"),
        ({"smoothing": -1}, "smoothing = -1"),
        ({"iterations": 0}, "iterations = 0"),
    ],
)
def test_reconstruct_names_invalid_argument(three_lobe_scan, three_lobe_dictionary, options, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(**{"kspace": three_lobe_scan, "basis": three_lobe_dictionary} | options)


def test_reconstruct_rejects_dictionary_with_other_sample_count(three_lobe_scan, lobes):
    with pytest.raises(ValueError, match="a dictionary of the sequence that was scanned"):
        reconstruct(three_lobe_scan, Dictionary.simulate(lobes, EPG(), [500, 900], [50, 90]))


def test_reconstruct_rejects_oversized_kernel(three_lobe_scan):
    kspace = KSpace(three_lobe_scan.data, 32 * three_lobe_scan.trajectory / (33 / 32, 28 / 32), 1024)
    with pytest.raises(ValueError, match="The limit is 4 GiB"):
        reconstruct(kspace, np.eye(32, 400))


def test_reconstruct_requires_coils_if_center_has_too_few_points(three_lobe_scan):
    kspace = KSpace(three_lobe_scan.data[..., :1], three_lobe_scan.trajectory[:, :1], three_lobe_scan.shape)
    with pytest.raises(ValueError, match="Pass coils"):
        reconstruct(kspace, np.eye(2, 400))
