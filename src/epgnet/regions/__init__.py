"""Compute the statistics of a map in each region of a label image, and compare them with reference values."""

from epgnet.regions.measurement import measure
from epgnet.regions.report import Regions

__all__ = ["Regions", "measure"]
