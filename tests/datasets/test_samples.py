import numpy as np
import pytest

from epgnet import EPG, read_images, read_sequence
from epgnet.datasets.samples import write_samples


@pytest.mark.slow
def test_samples_describe_one_scan_and_overwrite_no_other_file(tmp_path):
    write_samples(tmp_path)
    table_sequence = read_sequence(tmp_path / "schedule.csv")
    expected = EPG().simulate(table_sequence, 850, 60).signal
    actual = EPG().simulate(read_sequence(tmp_path / "scan.seq"), 850, 60).signal
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)
    images = read_images(tmp_path / "images.nii.gz", table_sequence.n_samples).data
    series = np.load(tmp_path / "coefficients.npy") @ np.load(tmp_path / "phi.npy")
    assert np.linalg.norm(series - images) < 0.1 * np.linalg.norm(images)

    (tmp_path / "tr.txt").write_text("user content")
    with pytest.raises(ValueError, match=r"tr\.txt' exists"):  # the files before it equal the samples
        write_samples(tmp_path)
    assert (tmp_path / "tr.txt").read_text() == "user content"
