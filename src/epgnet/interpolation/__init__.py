"""Chebyshev interpolation of any simulator over the tissue parameters."""

from epgnet.interpolation.simulator import Interpolated

__all__ = ["Interpolated"]
