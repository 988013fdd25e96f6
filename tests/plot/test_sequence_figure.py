import numpy as np

from epgnet import Preparation, Sequence, plot


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def test_sequence_shows_varying_phase_and_every_pass(lobes):
    figure = plot.sequence(lobes.replace(phase_deg=np.arange(300)).repeated(2, 1000))
    assert [ax.get_ylabel() for ax in figure.axes] == ["Flip angle (deg)", "Time (ms)", "RF phase (deg)"]
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata()[300:], lobes.flip_deg)


def test_sequence_marks_preparations(lobes):
    preparations = {
        0: Preparation.inversion(20),
        100: [Preparation.saturation(50), Preparation.t2(40, 5)],
        200: Preparation([50], 5, 5),
    }
    ax = plot.sequence(lobes.replace(preparations=preparations)).axes[0]
    assert get_legend_texts(ax) == ["inversion", "saturation", "T2 preparation", "preparation waveform"]
    assert [lines.get_segments()[0][0, 0] for lines in ax.collections] == [-0.5, 99.5, 99.5, 199.5]


def test_sequence_shows_excitation_and_echo_times_of_spin_echoes():
    flip_ax, time_ax = plot.sequence(Sequence.spin_echo([150] * 3, 10, pulse="sinc")).axes
    assert get_legend_texts(flip_ax) == ["refocusing", "excitation"]
    np.testing.assert_array_equal(time_ax.lines[0].get_ydata(), [10, 20, 30])
