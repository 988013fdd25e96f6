import csv

import matplotlib.pyplot as plt
import numpy as np
import pytest
from region_samples import LABELS, REFERENCE_T2_MS, T2_MS, create_maps

from epgnet import write_maps
from epgnet.cli import main
from epgnet.regions import measure


def test_agreement_of_off_resonance_is_in_hertz_even_at_zero():
    actual = measure([[-9.0, 2, 13]], [[1, 2, 3]], {1: -10, 2: 0, 3: 10}, "b0_hz")
    assert actual.agreement == pytest.approx((2, 0.04, 3.96))
    assert "Bias +2 Hz" in str(actual)


def test_plot_shows_differences_and_limits_of_agreement():
    figure = measure(T2_MS, LABELS, REFERENCE_T2_MS, "t2_ms").plot()
    _, points, *levels = figure.axes[0].lines
    assert points.get_xydata() == pytest.approx(np.array([[100, 20], [50, -20], [1000, 0]]))
    assert [line.get_ydata()[0] for line in levels] == pytest.approx([0, -39.2, 39.2])
    plt.close(figure)


def test_regions_command_writes_atomically_and_keeps_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_maps("maps.npz", create_maps())
    np.save("labels.npy", LABELS)
    table = "label,T2\n1,90\n2,55\n"
    (tmp_path / "true.csv").write_text(table)
    command = "regions maps.npz labels.npy -o table.csv -o plot.png"
    assert main(command.split()) == 1
    assert "--reference" in capsys.readouterr().err
    assert main(f"{command} --reference true.csv -o true.csv".split()) == 1
    assert (len(list(tmp_path.iterdir())), (tmp_path / "true.csv").read_text()) == (3, table)
    assert main(f"{command} --reference true.csv".split()) == 0
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(row["mean"], row["reference"]) for row in rows] == [("110", "90"), ("45", "55"), ("1000", "")]
    assert plt.imread("plot.png").std() > 0
