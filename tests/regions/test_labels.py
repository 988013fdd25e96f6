import nibabel
import numpy as np
import pytest
from region_samples import LABELS, create_maps

from epgnet import write_maps
from epgnet.files import Images
from epgnet.regions import measure

AFFINE = np.array([[0, 2, 0, -7], [3, 0, 0, 5], [0, 0, 4, 1], [0, 0, 0, 1.0]])


@pytest.mark.parametrize("name", ["m.nii.gz", "m.npz", "m.mat"])
@pytest.mark.parametrize(
    "orientation", [[[0, 1], [1, 1], [2, 1]], [[1, -1], [0, 1], [2, 1]], [[2, -1], [0, -1], [1, -1]]]
)
def test_labels_are_reoriented_to_stored_map_unless_shifted(tmp_path, name, orientation):
    label_image = nibabel.Nifti1Image(LABELS[..., None].astype(np.int16), AFFINE)
    write_maps(
        tmp_path / name, create_maps(), Images(np.zeros((4, 3, 9)), tmp_path / "scan", label_image.header)
    )
    label_image.as_reoriented(np.array(orientation)).to_filename(tmp_path / "labels.nii")
    actual = measure(tmp_path / name.replace(".nii", "_t2_ms.nii"), tmp_path / "labels.nii")
    assert (actual.parameter, actual.mean.tolist(), actual.at_edge.tolist()) == (
        "t2_ms",
        [110, 45, 1000],
        [0, 0, 1],
    )
    nibabel.Nifti1Image(label_image.dataobj, AFFINE + np.eye(4, k=3) * 2).to_filename(tmp_path / "labels.nii")
    with pytest.raises(ValueError, match=r"labels\.affine does not match the affine of maps"):
        measure(tmp_path / name.replace(".nii", "_t2_ms.nii"), tmp_path / "labels.nii")
