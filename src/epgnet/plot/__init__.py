"""Figures of sequences, signals and maps. Each function returns its matplotlib figure."""

from epgnet.plot.colour_scales import relaxation_colours
from epgnet.plot.map_figures import difference, maps
from epgnet.plot.sequence_figure import sequence
from epgnet.plot.signal_figure import signals

__all__ = ["difference", "maps", "relaxation_colours", "sequence", "signals"]
