import re

import matplotlib.pyplot as plt
import numpy as np
import pytest

from epgnet import EPG
from epgnet.widgets import explore_signals
from epgnet.widgets.explorer import draw_comparison


def test_comparison_draws_epg_signal_of_scaled_train_and_states_network_error(lobes):
    figure = draw_comparison(lobes, b1=0.9, t1_ms=1200, t2_ms=100, peak_flip_deg=30)
    exact, predicted = (line.get_ydata() for line in figure.axes[1].lines)
    scaled = lobes.replace(flip_deg=30 * lobes.flip_deg / lobes.flip_deg.max())
    np.testing.assert_allclose(exact, EPG().simulate(scaled, 1200, 100, 0.9).signal, atol=1e-6)
    stated_percent = float(re.search(r"off by ([\d.]+)%", figure.axes[0].get_title())[1])
    assert stated_percent == pytest.approx(
        100 * np.linalg.norm(predicted - exact) / np.linalg.norm(exact), abs=0.006
    )
    plt.close(figure)


def test_comparison_shows_epg_alone_outside_network_domain(lobes):
    figure = draw_comparison(lobes.replace(pulse="ideal"))
    assert [line.get_label() for line in figure.axes[1].lines] == ["EPG"]
    assert "refuses" in figure.axes[0].get_title()
    plt.close(figure)


def test_explorer_error_names_sequence():
    with pytest.raises(ValueError, match=r"^sequence"):
        explore_signals([30, 40])
