"""`epgnet fractions`, and the files that it writes."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy.io import loadmat

from epgnet import EPG, Dictionary

AFFINE = np.diag([2.0, 2, 5, 1])
SHORT_T2_FRACTIONS = np.linspace(0, 1, 96).reshape(8, 6, 2)
COMMAND = "fractions dictionary.npz images.nii"
COMPONENT_OPTIONS = "--t1-ms 800 2000 --t2-ms 50 300"


@pytest.fixture(autouse=True)
def write_inputs(run_cli, scan_sequence):
    axes = np.geomspace(300, 4000, 10), np.geomspace(20, 800, 10)
    Dictionary.simulate(scan_sequence, EPG(), *axes).save("dictionary.npz")
    signals = EPG().simulate(scan_sequence, [800, 2000], [50, 300]).signal
    images = np.stack([SHORT_T2_FRACTIONS, 1 - SHORT_T2_FRACTIONS], axis=-1) @ signals
    nibabel.Nifti1Image(images.astype(np.float32), AFFINE).to_filename("images.nii")


@pytest.mark.slow
def test_fractions_command_writes_found_components_in_every_format(run_cli):
    output = run_cli(f"{COMMAND} -o out.nii -o out.npz -o out.mat -o out.png")
    assert "Found components" in output
    image = nibabel.load("out_fraction_1.nii")
    np.testing.assert_array_equal(image.affine, AFFINE)
    np.testing.assert_allclose(image.get_fdata(), SHORT_T2_FRACTIONS, atol=5e-3)
    for variables in np.load("out.npz"), loadmat("out.mat"):
        np.testing.assert_allclose(variables["fraction_2"], 1 - SHORT_T2_FRACTIONS, atol=5e-3)
        np.testing.assert_allclose(variables["component_t2_ms"].ravel(), [50, 300], rtol=0.01)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(Path("out_fraction_1.json").read_text())["FittedParameters"] == ["t1_ms", "t2_ms"]


def test_fractions_command_records_given_components_in_sidecar(run_cli):
    run_cli(f"{COMMAND} {COMPONENT_OPTIONS} --bids -o sub-01.nii")
    fields = json.loads(Path("sub-01_desc-fraction2_map.json").read_text())
    assert fields["Components"] == {"t1_ms": [800, 2000], "t2_ms": [50, 300], "b1": [1, 1]}
    assert fields["FittedParameters"] == []
    assert fields["AssumedParameters"]["b1"] == 1


def test_fractions_command_removes_map_of_component_that_is_gone(run_cli):
    run_cli(f"{COMMAND} --t1-ms 800 2000 4000 --t2-ms 50 300 900 -o out.nii")
    assert Path("out_fraction_3.nii").exists()
    run_cli(f"{COMMAND} {COMPONENT_OPTIONS} -o out.nii")
    assert sorted(path.name for path in Path().glob("out_fraction*.nii")) == [
        "out_fraction_1.nii",
        "out_fraction_2.nii",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--t1-ms 800 2000", "--t2-ms"),
        (f"{COMPONENT_OPTIONS} --components 2", "Leave out one"),
        ("--components 0", "components"),
        ("--t1-ms 200 300 --t2-ms 20 30", "--insist"),
    ],
)
def test_fractions_command_error_writes_no_file(run_cli, options, message):
    assert message in run_cli(f"{COMMAND} {options} -o out.npz", expected_status=1)
    assert not Path("out.npz").exists()
