"""Stretched states: a few that do the work of many orders, as long as the flips change smoothly.

A long T2 keeps hundreds of orders alive, because the magnetisation has fine detail as a function of the
spoiler's angle theta. But a smooth train puts all of that detail near theta = 0, where the spoiler hardly
turns the spins and the pulses add up. The orders, exp(i k theta), resolve every angle equally well. Laguerre
functions of exp(i theta) resolve the angles near zero `stretch` times as finely, and the others less.

Pulses and relaxation treat every spin alike, so they mix the weights of these functions exactly as they mix
orders. Only the spoiler differs. It moves the pattern by 1 / `stretch` of a state, and not by a whole one:

    new F(k) = F(k - 1) + pole (F(k) - new F(k - 1)),    pole = (stretch - 1) / (stretch + 1)

With a stretch of one, that is the usual shift. What the last states pass on is also damped a little. It would
otherwise be reflected at the last state, and come back as a false echo.

No formula says when this is accurate, so `resolution.py` compares it with plain orders before each use.
"""

import math
from functools import lru_cache

import numpy as np

from epgnet._utils.types import Float32Array

#: The damping at the last state, in the exponent, and the power of k by which it sets in. A steep onset
#: leaves the low states, which carry the signal, as they are.
_EDGE_DAMPING = 0.4
_DAMPING_POWER = 8


@lru_cache(maxsize=256)
def compute_shift_coefficients(state_count: int, stretch: float) -> Float32Array:
    """Return the weights of F(k - 1), F(k) and the new F(k - 1) in each new F(k).

    Args:
        state_count: The number of states on each side of F(0), itself included.
        stretch: How many orders each stands for.

    Returns:
        (2 * state_count, 3), for k from 1 - `state_count` up; or no row for a `stretch` of one.
    """
    if stretch == 1:
        return np.zeros((0, 3), np.float32)
    pole = (stretch - 1) / (stretch + 1)
    relative_orders = np.arange(0.5, state_count - 1) / (state_count - 1)
    one_side = np.exp(-_EDGE_DAMPING * relative_orders**_DAMPING_POWER)
    damping = np.concatenate([[0], one_side[::-1], one_side, [0]])
    coefficients = np.stack([damping, np.full(2 * state_count, pole), -pole * damping], axis=1)
    # F(0) gives the signal, so it stays a plain order. These two rows join it to the stretched ones.
    norm = math.sqrt(1 - pole**2)
    coefficients[state_count - 1] *= [1 / norm, 0, 1 / norm]
    coefficients[state_count] *= [norm, 1, 0]
    coefficients[-1] = 0
    return coefficients.astype(np.float32)
