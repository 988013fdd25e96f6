import numpy as np

from epgnet import EPG, Signals, plot


def test_signals_shows_each_output_and_escapes_labels(lobes):
    signals = EPG().simulate(lobes, [900, 500], 60, derivatives=True)
    figure = plot.signals(signals, labels=["_a", r"$\nonsense$"], reference=signals)
    figure.canvas.draw()
    assert [len(ax.lines) for ax in figure.axes] == [4, 4, 4]
    assert len(figure.legends[0].texts) == 2
    np.testing.assert_array_equal(figure.axes[2].lines[-1].get_ydata(), signals.d_log_t2[1])


def test_signals_labels_any_derivative():
    figure = plot.signals(Signals.of(np.ones((3, 5)), ["t2_ms", "b0_hz"]))
    assert [ax.get_ylabel() for ax in figure.axes[1:]] == ["d/d ln T2 ($M_0$)", "d/d B0 ($M_0$ per Hz)"]
