"""Cramér-Rao bounds, and flip-angle trains that minimise them."""

from epgnet.design.bounds import Bounds, crlb
from epgnet.design.deviations import Deviations, crlb_maps
from epgnet.design.noisy_fits import monte_carlo
from epgnet.design.optimize import Design, optimize_flips

__all__ = ["Bounds", "Design", "Deviations", "crlb", "crlb_maps", "monte_carlo", "optimize_flips"]
