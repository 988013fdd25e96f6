"""`Bounds` as one array, for comparisons."""

import numpy as np


def stack_bounds(bounds):
    """Return the standard deviations (..., unknowns + 1), with that of PD last."""
    return np.stack(list(vars(bounds).values()), axis=-1)
