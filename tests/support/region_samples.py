"""A T2 map, its labels and its reference values, which the tests of `epgnet.regions` share."""

import numpy as np

from epgnet import Maps

LABELS = np.array([[1, 1, 0], [2, 2, 2], [7, 7, 0], [0, 0, 0]])
T2_MS = np.array([[100, 120, 5], [40, 50, np.nan], [900, 1100, 5], [5, 5, 5]])
REFERENCE_T2_MS = {1: 90, 2: 55, 7: 1000}


def create_maps(**keywords):
    ones = np.ones(T2_MS.shape)
    return Maps(1000 * ones, T2_MS, ones, ones, ones, at_edge=T2_MS > 1000, **keywords)
