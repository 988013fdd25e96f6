"""`epgnet relaxometry` maps each sample series correctly, or names the reason why it cannot."""

import numpy as np
import pytest
from helpers import SAMPLE_FILES

from epgnet.cli import main

SAMPLE_DIRECTORY = SAMPLE_FILES / "dicom"

pytestmark = pytest.mark.slow


def run_relaxometry(output_directory, sample_name, *options):
    output_path = output_directory / "maps.npz"
    assert main(["relaxometry", str(SAMPLE_DIRECTORY / sample_name), "-o", str(output_path), *options]) == 0
    return np.load(output_path)


@pytest.mark.parametrize(
    ("sample_name", "pulse", "parameter", "expected"),
    [
        ("control", "ideal", "t2_ms", 150),
        ("clipped_at_4095", "ideal", "t2_ms", 150),
        ("derived_t2", "ideal", "t2_ms", 80),
        ("real_world_value", "sinc", "t1_ms", 800),
    ],
)
def test_relaxometry_sample_gives_its_tissue_in_every_voxel(
    tmp_path, sample_name, pulse, parameter, expected
):
    actual = run_relaxometry(tmp_path, sample_name, "--pulse", pulse)[parameter]
    np.testing.assert_allclose(actual, expected, rtol=0.02)


@pytest.mark.parametrize(("row", "t1_ms", "t2_ms"), [(0, 900, 70), (1, 1400, 100), (2, 2000, 200)])
def test_relaxometry_simulates_repetition_time_and_states_t1(tmp_path, capsys, row, t1_ms, t2_ms):
    maps = run_relaxometry(tmp_path, "short_tr", "--pulse", "sinc", "--t1-ms", str(t1_ms))
    np.testing.assert_allclose(maps["t2_ms"][row], t2_ms, rtol=0.015)
    np.testing.assert_allclose(maps["b1"][row], 1, atol=0.015)
    assert f"Assumed, and not measured: T1 {t1_ms} ms" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("sample_name", "options", "cause"),
    [
        ("clipped_in_all_echoes", [], "is clipped at the largest stored value"),
        ("no_stimulated_echoes", [], "The first echo does not follow the model"),
        ("grid_without_position", [], "is a mosaic"),
        ("constant_echo_time", [], "export the series again with those fields and its EchoTime"),
        ("control", ["--t2-range", "5", "20", "9"], "simulate a longer axis, with --t2-range."),
    ],
)
def test_relaxometry_error_names_the_true_cause(tmp_path, capsys, sample_name, options, cause):
    arguments = [str(SAMPLE_DIRECTORY / sample_name), "--pulse", "sinc", "-o", str(tmp_path / "maps.npz")]
    assert main(["relaxometry", *arguments, *options]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
