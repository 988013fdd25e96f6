"""An explorer that simulates a tissue with EPG and with the network whenever a control moves."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from epgnet import trains
from epgnet._utils import validation
from epgnet.epg import EPG
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import OutsideDomain
from epgnet.surrogate.simulator import Surrogate
from epgnet.widgets.sliders import Slider, format_image, slider

if TYPE_CHECKING:
    import ipywidgets

#: The name under which the sequence's own flips are offered, beside the families of `trains`.
_OWN_TRAIN = "this sequence"
#: White matter, as in the brain phantom.
_INITIAL_T1_MS = 850
_INITIAL_T2_MS = 60
#: The values of B1 that a page without a kernel shows.
_STATIC_B1_VALUES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3)
#: The axes stay fixed, so that only the data move. The signal's range holds CSF under large flips.
_SIGNAL_LIMITS = (-0.45, 0.55)
_MAX_FLIP_DEG = 120
_ALT_TEXT = "A train of flip angles, and below it the signals of EPG and of the network, one on the other."


def draw_comparison(
    sequence: Sequence,
    b1: float = 1.0,
    t1_ms: float = _INITIAL_T1_MS,
    t2_ms: float = _INITIAL_T2_MS,
    train: str = _OWN_TRAIN,
    peak_flip_deg: float | None = None,
) -> Figure:
    """Draw the flips, and one tissue's signal from both simulators. The title gives their difference.

    Args:
        sequence: The timing and the pulse.
        b1: The tissue's factor on the flips.
        t1_ms: Its T1.
        t2_ms: Its T2.
        train: The family of the flips, unless they are those of `sequence`.
        peak_flip_deg: The largest flip. By default the flips are not scaled.
    """
    flips_deg = (
        sequence.flip_deg if train == _OWN_TRAIN else trains.random_train(train, len(sequence), seed=0)
    )
    if peak_flip_deg is not None and flips_deg.any():
        flips_deg = flips_deg * peak_flip_deg / np.abs(flips_deg).max()
    sequence = sequence.replace(flip_deg=flips_deg)
    exact = EPG(progress=False).simulate(sequence, t1_ms, t2_ms, b1).signal

    figure, (flip_axes, signal_axes) = plt.subplots(
        2, sharex=True, height_ratios=(1, 3), figsize=(6.4, 3.8), layout="constrained"
    )
    flip_axes.plot(b1 * flips_deg, color="0.3")
    flip_axes.set(ylabel="Flip x B1\n(deg)", ylim=(0, max(_STATIC_B1_VALUES) * _MAX_FLIP_DEG))
    pulse_indices = np.flatnonzero(sequence.sampled)
    signal_axes.plot(pulse_indices, exact.real, color="C0", alpha=0.3, linewidth=5, label="EPG")
    try:
        predicted = Surrogate(progress=False).simulate(sequence, t1_ms, t2_ms, b1).signal
    except OutsideDomain:
        outcome = "the network refuses this request"
    else:
        signal_axes.plot(pulse_indices, predicted.real, color="C3", linewidth=1, label="Network")
        outcome = f"the network is off by {np.linalg.norm(predicted - exact) / np.linalg.norm(exact):.2%}"
    signal_axes.set(xlabel="Pulse", ylabel="Signal ($M_0$)", ylim=_SIGNAL_LIMITS)
    signal_axes.legend(loc="lower right", ncols=2)
    flip_axes.set_title(f"T1 {t1_ms:.0f} ms, T2 {t2_ms:.0f} ms: {outcome}", fontsize="medium")
    return figure


def _create_widget(sequence: Sequence) -> "ipywidgets.Widget":
    """Return the controls and the figure. A control reports when released, as a figure takes a moment."""
    import ipywidgets

    create_log_slider = partial(
        ipywidgets.FloatLogSlider, step=0.02, readout_format=".0f", continuous_update=False
    )
    create_slider = partial(ipywidgets.FloatSlider, continuous_update=False)
    peak_flip_deg = float(np.abs(sequence.flip_deg).max())
    controls = {
        "t1_ms": create_log_slider(_INITIAL_T1_MS, min=2, max=np.log10(5000), description="T1 (ms)"),
        "t2_ms": create_log_slider(_INITIAL_T2_MS, min=1, max=np.log10(2000), description="T2 (ms)"),
        "b1": create_slider(
            1, min=min(_STATIC_B1_VALUES), max=max(_STATIC_B1_VALUES), step=0.05, description="B1"
        ),
        "train": ipywidgets.Dropdown(options=[_OWN_TRAIN, *trains.FAMILIES], description="Flip train"),
        "peak_flip_deg": create_slider(
            peak_flip_deg,
            min=1,
            max=max(_MAX_FLIP_DEG, peak_flip_deg),
            step=1,
            readout_format=".0f",
            description="Peak (deg)",
        ),
    }
    image = ipywidgets.HTML()

    def update_image(_change: object = None) -> None:
        values = {name: control.value for name, control in controls.items()}
        image.value = format_image(draw_comparison(sequence, **values), _ALT_TEXT)

    for control in controls.values():
        control.observe(update_image, "value")
    update_image()
    layout = ipywidgets.Layout(flex_flow="row wrap")
    return ipywidgets.VBox([ipywidgets.Box(list(controls.values()), layout=layout), image])


def explore_signals(sequence: Sequence) -> Slider:
    """Compare EPG with the network while T1, T2, B1 and the flip train move.

    Args:
        sequence: The pulse, the timing and the initial flips.

    Returns:
        The explorer. With a running kernel it has all the controls, and simulates at each move. In a web
        page it is a slider over B1.

    Raises:
        ValueError: If `sequence` is not a `Sequence`.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    start = _STATIC_B1_VALUES.index(1.0)
    static = slider(partial(draw_comparison, sequence), _STATIC_B1_VALUES, "B1", alt=_ALT_TEXT, start=start)
    return replace(static, _create_widget=partial(_create_widget, sequence))
