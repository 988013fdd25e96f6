"""Figures that a reader can move: live ipywidgets in Jupyter and on Colab, and plain HTML in a web page."""

from epgnet.widgets.explorer import explore_signals
from epgnet.widgets.sliders import Slider, slider

__all__ = ["Slider", "explore_signals", "slider"]
