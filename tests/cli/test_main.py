import shlex

import nibabel
import numpy as np
import pytest

from epgnet import Dictionary
from epgnet.cli import main


@pytest.fixture
def input_files(run_cli, tmp_path, scan_sequence):
    """The contents, by path, of the files that the failing command lines name."""
    Dictionary(scan_sequence, np.ones((1, 160)), 900, 80).save("d.npz")
    (tmp_path / "link.npz").symlink_to("d.npz")
    (tmp_path / "te_ms.csv").write_text("theta,TR\n10,12\n20,12\n")
    np.save("short.npy", np.ones((2, 3, 100)))
    nibabel.Nifti1Image(np.zeros((2, 3, 1, 160)), np.eye(4)).to_filename("x_b1.nii")
    return read_directory(tmp_path)


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("command_line", "message"), [("", "required: command"), ("dictionary scan.csv", "required: -o")]
)
def test_cli_usage_error_prints_one_line_and_writes_no_file(
    run_cli, tmp_path, input_files, command_line, message
):
    assert message in run_cli(command_line, expected_status=2)
    assert read_directory(tmp_path) == input_files


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("dictionary none.csv -o x.npz", "'none.csv' does not exist"),
        ("dictionary scan.csv -o none/x.npz", "cannot be written"),
        ("dictionary scan.csv -o x.mat", "End its name in .npz"),
        ("dictionary scan.csv --te-ms 0.003 -o x.npz", "--te-ms 0.003 is outside"),
        ("dictionary scan.csv --t1-range 100 10 3000 -o x.npz", "--t1-range 100 10 3000 is not valid"),
        ("dictionary scan.csv --t1-range 0.1 5 30 -o x.npz", "0.1 is outside"),
        ("dictionary scan.csv --rank 0 -o x.npz", "--rank 0 is not valid"),
        ("dictionary scan.csv --simulator gru -o x.npz", "--simulator gru is not known"),
        ("dictionary scan.csv --simulator surrogate --tr-ms 50 -o x.npz", "--simulator epg can"),
        ("dictionary scan.csv --wait-ms 5 -o x.npz", "--repeat"),
        ("dictionary te_ms.csv -o x.npz", "'te_ms.csv' has 'theta', 'TR'"),
        ("dictionary te_ms.csv -o x.npz", "--columns theta=flip, or leave it out with --ignore theta."),
        ("dictionary d.npz -o ./d.npz", "would overwrite the input"),
        ("dictionary scan.csv --pulse d.npz -o link.npz", "would overwrite the input"),
        ("design scan.csv --t1-ms 900 --t2-ms 85 -o scan.csv", "would overwrite the input"),
        (
            "design scan.csv --t1-ms 900 --t2-ms 85 --min-flip-deg 80 --max-flip-deg 20 -o x.csv",
            "--min-flip-deg",
        ),
        ("design scan.csv --t1-ms 900 --t2-ms 85 --pulse ideal --simulator surrogate -o x.csv", "no shipped"),
        ("train d.npz -o link.npz", "would overwrite the input"),
        ("match d.npz x_b1.nii -o link.npz", "would overwrite the input"),
        ("match d.npz short.npy --b1-map x_b1.nii -o x.nii", "would overwrite the input"),
        ("match d.npz short.npy -o x.npz", "needs 160 samples"),
        ("match short.npy d.npz -o x.npz", "cannot be read as a dictionary"),
        ("match d.npz short.npy -o x.jpg", "names no format"),
        ("match d.npz x_b1.nii -o x.npz", "zero or holds a NaN"),
        ("match d.npz x_b1.nii --b1-map short.npy -o x.npz", "--b1-map 'short.npy' has shape"),
        ("design scan.csv --t1-ms 900 500 --t2-ms 85 65 45 -o x.csv", "--t1-ms has 2, --t2-ms has 3"),
        (
            "design scan.csv --t1-ms 900 --t2-ms 85 --weights 1 1 -o x.csv",
            "--weights [1.0, 1.0] is not valid",
        ),
        ("design scan.csv --t1-ms 900 --t2-ms 85 --flip-deg 0 --simulator epg -o x.csv", "in --unknown."),
        ("train gaussian --pulse-duration-ms 2000 -o x.npz", "--pulse-duration-ms 2000 is outside"),
        ("match d.npz x_b1.nii --b1-variable b1 -o x.npz", "Give the file with --b1-map."),
    ],
)
def test_cli_error_prints_one_line_and_writes_no_file(run_cli, tmp_path, input_files, command_line, message):
    assert message in run_cli(command_line, expected_status=1)
    assert read_directory(tmp_path) == input_files


@pytest.mark.usefixtures("run_cli")
def test_cli_interrupt_leaves_no_file(tmp_path, monkeypatch, grid_options):
    def raise_interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", raise_interrupt)
    assert main(shlex.split(f"dictionary scan.csv {grid_options} -o d.npz")) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["scan.csv"]
