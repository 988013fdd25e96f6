import numpy as np
import pytest
from helpers import SAMPLE_FILES
from raw_scans import DATA, SEQUENCE, SPIN_ECHO_SEQUENCE, build_acquisition, build_train, write_mrd

from epgnet import EPG, Dictionary, Sequence, datasets, read_raw, trains
from epgnet.cli import main
from epgnet.reconstruction import acquire, reconstruct

SAMPLE_DIRECTORY = SAMPLE_FILES / "raw"


@pytest.mark.slow
@pytest.mark.parametrize(
    "file_name",
    [
        "control_cartesian.h5",
        "by_contrast_radial.h5",
        "reversed_odd_echoes.h5",
        "empty_trajectory.h5",
        "no_recon_space.h5",
        "noise_group_and_scan_group.h5",
        "bart_kspace",
    ],
)
def test_read_raw_sample_gives_t2_of_60_ms(file_name):
    trajectory = SAMPLE_DIRECTORY / "bart_trajectory_two_rows" if file_name == "bart_kspace" else None
    raw = read_raw(SAMPLE_DIRECTORY / file_name, SPIN_ECHO_SEQUENCE, trajectory=trajectory)
    dictionary = Dictionary.simulate(SPIN_ECHO_SEQUENCE, EPG(), t1_ms=1000)
    result = reconstruct(raw, dictionary)
    maps = dictionary.match(result.coefficients, result.basis, refine=True)
    assert np.median(maps.t2_ms[maps.foreground]) == pytest.approx(60, rel=0.01)
    assert (raw[0].noise is not None) == file_name.startswith("noise")


def test_reconstruct_command_writes_no_unmeasured_b1(tmp_path):
    inputs = [str(SAMPLE_DIRECTORY / "angles.txt"), str(SAMPLE_DIRECTORY / "control_cartesian.h5")]
    options = ["--spacing-ms", "10", "--pulse", "ideal", "--ti-ms", "none", "--t1-ms", "1000"]
    assert main(["reconstruct", *inputs, "-o", str(tmp_path / "m.nii"), *options]) == 0
    assert (tmp_path / "m_t2_ms.nii").exists()
    assert not (tmp_path / "m_b1.nii").exists()


@pytest.mark.parametrize(
    ("data", "keywords", "pattern"),
    [
        (DATA * np.nan, {}, r"slice 0 of .*not finite"),
        (DATA, {"fov_mm": (0.2, 0.2, 0.005)}, "millimetres"),
    ],
)
def test_read_raw_error_names_the_invalid_value(mrd_path, data, keywords, pattern):
    write_mrd(mrd_path, build_train(data))
    with pytest.raises(ValueError, match=pattern):
        read_raw(mrd_path, SEQUENCE, **keywords)


@pytest.fixture(scope="module")
def fisp_scan():
    sequence = Sequence(trains.lobes([35, 70], 120), 12, 3, ti_ms=20, pulse="ideal")
    return sequence, acquire(datasets.brain_phantom(16), sequence, EPG(), coils=1)


@pytest.mark.slow
@pytest.mark.parametrize("tick_ms", [2.5, 1, 1e-3, None])
def test_reconstruct_raises_if_tr_differs_from_the_files(mrd_path, fisp_scan, tick_ms):
    sequence, kspace = fisp_scan
    time_stamps = [0] * 120
    if tick_ms is not None:  # the stamps wrap around during the train
        time_stamps = (2**32 - 100 + 12 * np.arange(120) / tick_ms).astype(np.int64) % 2**32
    acquisitions = [
        build_acquisition(kspace.data[:, index], kspace.trajectory[index], acquisition_time_stamp=time_stamp)
        for index, time_stamp in enumerate(time_stamps)
    ]
    write_mrd(mrd_path, acquisitions, timing_xml="<TR>12</TR>")
    correct_dictionary = Dictionary.simulate(sequence.replace(tr_ms=12), EPG())
    wrong_dictionary = Dictionary.simulate(sequence.replace(tr_ms=16), EPG())
    assert reconstruct(read_raw(mrd_path, sequence), correct_dictionary).unexplained < 0.05
    with pytest.raises(ValueError, match="acquisition_time_stamp puts sample" if tick_ms else "TR = 12 ms"):
        reconstruct(read_raw(mrd_path, wrong_dictionary.sequence), wrong_dictionary)
    raw = read_raw(mrd_path, wrong_dictionary.sequence, ignore_fields=["acquisition_time_stamp", "TR"])
    assert reconstruct(raw, wrong_dictionary).unexplained < 0.05
