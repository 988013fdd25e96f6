"""Partition tissues into bands of T2, and into groups with equal values of the discrete parameters.

Signals are smooth in ln T1 and ln T2 everywhere. In B1, or in the B0 of a balanced train, they are smooth
only while T2 is short: with a long T2, each change of flip angle starts an oscillation that lasts many
pulses, at a frequency that B1 and B0 set. So a parameter with few values is *discrete*: it is fitted value by
value. One with many is interpolated, in bands of T2, so that the short T2 gain even if the long ones must be
simulated.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import IndexArray
from epgnet.interpolation.adaptive_fit import GroupKey
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS
from epgnet.sequence import Sequence
from epgnet.tissues import Tissues

#: The edges of the bands of T2, in TRs. More bands would isolate the rough tissues better, but each needs its
#: own nodes.
_T2_BAND_EDGES_IN_TRS = (0, 12, 36, math.inf)
#: A fit with n axes typically takes `_BASE_NODE_COUNT * _NODE_GROWTH_PER_AXIS**n` nodes.
_BASE_NODE_COUNT = 8
_NODE_GROWTH_PER_AXIS = 3.3
#: About that number for one axis. A parameter that leaves fewer nodes for each value is made discrete last.
_MIN_NODES_PER_VALUE = 25


def split_parameters(tissues: Tissues, node_budget: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Decide how to treat each parameter that varies, beyond T1 and T2.

    Args:
        tissues: The tissues, along one axis.
        node_budget: The number of simulations that all fits together may take.

    Returns:
        The names of the discrete parameters, which are as many as the budget allows, from the roughest. Then
        the names of those to interpolate.
    """
    distinct_values = {
        name: np.unique(values) for name, values in tissues.items() if values.min() < values.max()
    }

    def compute_priority(name: str) -> tuple[bool, float]:
        values = distinct_values[name]
        has_few_values = values.size <= node_budget / _MIN_NODES_PER_VALUE
        range_in_steps = np.ptp(PARAMETERS[name].to_coordinate(values)) / PARAMETERS[name].step
        return has_few_values, range_in_steps

    unsorted_names = (name for name in distinct_values if name not in RELAXATION_PARAMETERS)
    names = tuple(sorted(unsorted_names, key=compute_priority, reverse=True))
    for discrete_count in range(len(names), 0, -1):
        axis_count = len(distinct_values) - discrete_count
        nodes_per_group = _BASE_NODE_COUNT * _NODE_GROWTH_PER_AXIS**axis_count
        group_count = math.prod(distinct_values[name].size for name in names[:discrete_count])
        if axis_count > 0 and nodes_per_group * group_count <= node_budget:
            return names[:discrete_count], names[discrete_count:]
    return (), names


def split_into_t2_bands(tissues: Tissues, sequence: Sequence) -> Iterator[Tissues]:
    """Yield the `tissues` of each band of T2 that has any. The bands scale with the TR of `sequence`."""
    edges_ms = np.median(sequence.tr_ms) * np.array(_T2_BAND_EDGES_IN_TRS)
    for low_ms, high_ms in pairwise(edges_ms):
        band = tissues.take((low_ms < tissues.t2_ms) & (tissues.t2_ms <= high_ms))
        if band.size:
            yield band


def group_tissues(tissues: Tissues, discrete_names: tuple[str, ...]) -> dict[GroupKey, IndexArray]:
    """Group tissues by their values of the discrete parameters.

    Args:
        tissues: The tissues, along one axis.
        discrete_names: The discrete parameters. One that `tissues` lacks has its default value.

    Returns:
        For each combination of values that occurs, the ascending indices of its tissues.
    """
    columns = [getattr(tissues, name) for name in discrete_names]
    group_numbers = np.zeros(tissues.size)
    for column in columns:
        distinct_values = np.unique(column)
        group_numbers = group_numbers * distinct_values.size + np.searchsorted(distinct_values, column)
    return {
        tuple(column[tissue_indices[0]] for column in columns): tissue_indices
        for tissue_indices in linalg.group_equal_values(group_numbers)
    }
