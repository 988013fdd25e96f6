"""Images, maps and file writers that the tests of image files share."""

from pathlib import Path

import nibabel
import numpy as np
from matlab_files import save_v73
from scipy.io import savemat

from epgnet import Maps, read_images

IMAGE_SERIES = (np.arange(4 * 5 * 7).reshape(4, 5, 7) * (1 + 2j)).astype(np.complex64)
SAMPLE_DIRECTORY = Path(__file__).parent / "samples" / "images"
WRITER_BY_FILE_NAME = {
    "a.npy": np.save,
    "a.npz": lambda path, data: np.savez_compressed(path, images=data, tr=np.ones(7)),
    "a.mat": lambda path, data: savemat(path, {"images": data, "tr": np.ones(7), "note": "text"}),
    "v7.mat": lambda path, data: savemat(path, {"images": data}, do_compression=True),
    "struct.mat": lambda path, data: savemat(path, {"scan": {"images": data, "tr": 12}}),
    "v73.mat": lambda path, data: save_v73(path, {"images": data, "note": "text"}),
    "compressed.mat": lambda path, data: save_v73(path, {"images": data}, compression="gzip"),
    "a.nii": lambda path, data: nibabel.Nifti1Image(data, np.eye(4)).to_filename(path),
    "a.NII.GZ": lambda path, data: nibabel.Nifti1Image(data, np.eye(4)).to_filename(path),
}
SCAN_AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 5, 30], [0, 0, 0, 1]])


def create_ramp_maps(*shape):
    ramp = np.linspace(0.5, 1, np.prod(shape)).reshape(shape)
    ramp.flat[0] = np.nan
    return Maps(
        1234.5 * ramp, 87.6 * ramp, ramp, 2j * ramp, ramp, at_edge=ramp > 0.9, others={"b0_hz": -9 * ramp}
    )


def write_and_read_scan(path):
    image = nibabel.Nifti1Image(np.ones((4, 5, 3, 7), np.int16), SCAN_AFFINE)
    image.header.set_slope_inter(0.01, 5)
    image.header.set_xyzt_units("mm", "msec")
    image.header["cal_max"] = 9
    image.set_qform(SCAN_AFFINE, "scanner")
    image.to_filename(path)
    return read_images(path)
