"""The figure of a sequence."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from epgnet._utils import validation
from epgnet.plot.layout import create_stacked_axes
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence

_PREPARATION_LABELS = {"t2": "T2 preparation", "waveform": "preparation waveform"}
_PREPARATION_COLOURS = ("C3", "C2", "C4", "C9")
_SPOILING_TITLES = {"none": "Balanced", "ideal": "Ideally spoiled"}
#: A longer train is drawn without a marker at each pulse, because the markers would merge.
_MAX_MARKER_COUNT = 64
#: The time axis is logarithmic if the TRs span more than this ratio, so that the short ones stay readable.
_MAX_LINEAR_TR_RATIO = 10


def sequence(sequence: Sequence) -> Figure:
    """Plot flip angles with preparations and unsampled pulses, the timing, and any varying RF phase.

    Args:
        sequence: The sequence to show.

    Returns:
        A figure with two panels, or with three if the RF phase varies.

    Raises:
        ValueError: If `sequence` is not a `Sequence`.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    has_varying_phase = bool(np.ptp(sequence.phase_deg))
    figure, axes = create_stacked_axes(
        3 if has_varying_phase else 2, "Echo" if sequence.excitation else "Pulse"
    )
    _draw_flip_angles(axes[0], sequence)
    _draw_preparations(axes[0], sequence)
    _shade_unsampled_pulses(axes[0], sequence)
    _draw_timing(axes[1], sequence)
    if has_varying_phase:
        axes[2].plot(sequence.phase_deg % 360, ".", markersize=2)
        axes[2].set_ylabel("RF phase (deg)")
    for ax in axes:
        handles, _ = ax.get_legend_handles_labels()
        if handles:
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _choose_line_format(sequence: Sequence) -> str:
    """Return matplotlib's format string for a curve with one point for each pulse."""
    return "o-" if len(sequence) <= _MAX_MARKER_COUNT else "-"


def _draw_flip_angles(ax: Axes, sequence: Sequence) -> None:
    """Draw the flip angles, and the excitation of a spin-echo train."""
    excitation = sequence.excitation
    ax.set_title("Spin echoes" if excitation else _SPOILING_TITLES.get(sequence.spoiling, ""), loc="left")
    ax.set_ylabel("Flip angle (deg)")
    label = "refocusing" if excitation else None
    ax.plot(sequence.flip_deg, _choose_line_format(sequence), markersize=3, label=label)
    if excitation:
        ax.plot(-0.5, excitation.flip_deg, "D", color="C1", label="excitation")
    if excitation or len(sequence) <= _MAX_MARKER_COUNT:
        ax.axhline(0, color="0.8", linewidth=0.5)


def _draw_preparations(ax: Axes, sequence: Sequence) -> None:
    """Draw a dashed line before each prepared pulse. Consecutive preparations divide its height."""
    segments_by_kind: dict[str, list[tuple[float, float, float]]] = {}
    x_offset = 1 if sequence.excitation else 0.5
    for pulse_index, preparations in sequence.preparations.items():
        for index, preparation in enumerate(preparations):
            bottom = index / len(preparations)
            top = (index + 1) / len(preparations)
            segments_by_kind.setdefault(preparation.kind, []).append((pulse_index - x_offset, bottom, top))
    for colour, (kind, segments) in zip(cycle(_PREPARATION_COLOURS), sorted(segments_by_kind.items())):
        positions, bottoms, tops = np.transpose(segments)
        ax.vlines(
            positions,
            bottoms,
            tops,
            transform=ax.get_xaxis_transform(),
            colors=colour,
            linestyles="dashed",
            label=_PREPARATION_LABELS.get(kind, kind),
        )


def _shade_unsampled_pulses(ax: Axes, sequence: Sequence) -> None:
    """Shade the full height of `ax` at each pulse that has no readout."""
    if sequence.sampled.all():
        return
    ax.fill_between(
        np.arange(len(sequence)),
        ~sequence.sampled,
        step="mid",
        color="0.9",
        label="not sampled",
        transform=ax.get_xaxis_transform(),
    )


def _draw_timing(ax: Axes, sequence: Sequence) -> None:
    """Draw TR and TE, or the echo times of a spin-echo train."""
    if sequence.excitation:
        ax.plot(np.cumsum(sequence.tr_ms), _choose_line_format(sequence), markersize=3, label="echo time")
    else:
        ax.plot(sequence.tr_ms, label="TR")
        ax.plot(sequence.te_ms, label="TE")
    if sequence.tr_ms.max() > _MAX_LINEAR_TR_RATIO * sequence.tr_ms.min():
        ax.set_yscale("log")
    else:
        ax.set_ylim(0, 1.1 * ax.dataLim.ymax)
    ax.set_ylabel("Time (ms)")
