"""The requirements that a balanced train puts on a dictionary's B0 axis.

Such a signal oscillates for about T2, so it resembles its neighbours only within about 1 / T2 of its
frequency. Between wider steps of B0, the best atom can lie too far from the tissue for refinement to
converge to it.
"""

from collections.abc import Collection

import numpy as np

from epgnet._utils.messages import Message, format_keyword, select_python_or_cli_text
from epgnet._utils.types import BoolArray, FloatArray
from epgnet.sequence import Sequence
from epgnet.tissues import Tissues

#: Refinement finds the tissue from steps of this many cycles in a T2. It first fails near one cycle.
_START_STEP_CYCLES = 0.3
#: Without refinement, steps of up to this many cycles in the dictionary's longest T2 are accepted.
_MAX_UNREFINED_CYCLES = 2
#: A step may exceed that limit by this factor, so that a step at the limit passes despite rounding.
_STEP_TOLERANCE_FACTOR = 1.001
#: Starting points for refinement need to be no closer in T1 and T2 than this ratio.
_START_STEP_RATIO = 1.2


def check_b0_is_specified(sequence: Sequence, parameter_names: Collection[str]) -> None:
    """Check that the user has specified B0, if the signal depends strongly on it.

    Args:
        sequence: The sequence of the scan.
        parameter_names: The parameters that have an axis, a value or a measured map.

    Raises:
        ValueError: If `sequence` is balanced, and `b0_hz` is not among them.
    """
    if sequence.spoiling == "none" and "b0_hz" not in parameter_names:
        raise ValueError(
            Message(
                "The sequence is balanced, so its signal depends strongly on b0_hz, which is not stated: "
                "20 Hz can halve T2 with a good fit. Simulate the dictionary with an axis, as in ",
                select_python_or_cli_text("b0_hz=np.arange(-40, 41)", "--b0-range -40 40 81"),
                ", or with ",
                select_python_or_cli_text("b0_hz=0", "--b0-hz 0"),
                " if the scan is on resonance.",
            )
        )


def check_b0_steps(sequence: Sequence, tissues: Tissues) -> None:
    """Check that a dictionary's B0 axis is fine enough to match without refinement.

    Args:
        sequence: The sequence of the scan.
        tissues: The tissue of each atom.

    Raises:
        ValueError: If `sequence` is balanced, and a step of `b0_hz` is too wide for the longest T2.
    """
    if sequence.spoiling != "none":
        return
    step_hz = np.diff(np.unique(tissues.b0_hz)).max(initial=0)
    longest_t2_ms = min(tissues.t2_ms.max(), sequence.duration_ms)
    max_step_hz = 1000 * _MAX_UNREFINED_CYCLES / longest_t2_ms
    if step_hz > _STEP_TOLERANCE_FACTOR * max_step_hz:
        max_t2_ms = 1000 * _MAX_UNREFINED_CYCLES / step_hz
        raise ValueError(
            Message(
                f"b0_hz has steps of {step_hz:.3g} Hz, between which a T2 of {tissues.t2_ms.max():.4g} ms "
                "matches a wrong atom. Pass ",
                format_keyword("refine", True),
                f", or use steps of at most {max_step_hz:.3g} Hz, or end the T2 axis at {max_t2_ms:.3g} ms.",
            )
        )


def build_starting_tissues(sequence: Sequence, tissues: Tissues) -> Tissues | None:
    """Build a grid for refinement to start from, which is finer in B0 than the dictionary's.

    It is coarser in T1 and T2, and equally so at every B0: else matching would favour the values of B0
    that have more atoms.

    Args:
        sequence: The sequence of the scan.
        tissues: The tissue of each atom.

    Returns:
        The grid, or None if `tissues` are fine enough.
    """
    axis_hz = np.unique(tissues.b0_hz)
    if sequence.spoiling != "none" or axis_hz.size == 1:
        return None
    is_kept = _is_on_subsampled_axis(tissues.t1_ms) & _is_on_subsampled_axis(tissues.t2_ms)
    # Scattered tissues have no axes to subsample.
    is_grid = np.unique(tissues.b0_hz[is_kept]).size == axis_hz.size
    coarse_tissues = tissues.take(is_kept) if is_grid else tissues
    steps_hz = np.append(np.diff(axis_hz), 0)[np.searchsorted(axis_hz, coarse_tissues.b0_hz)]
    coherence_time_s = np.minimum(coarse_tissues.t2_ms, sequence.duration_ms / 2) / 1000
    substep_counts = np.maximum(np.ceil(steps_hz * coherence_time_s / _START_STEP_CYCLES), 1).astype(np.intp)
    if substep_counts.max(initial=1) == 1:
        return None
    tissue_indices = np.repeat(np.arange(coarse_tissues.size), substep_counts)
    substep_indices = np.arange(tissue_indices.size) - np.searchsorted(tissue_indices, tissue_indices)
    offsets_hz = substep_indices * (steps_hz / substep_counts)[tissue_indices]
    starting_tissues = coarse_tissues.take(tissue_indices)
    return starting_tissues.replace(b0_hz=starting_tissues.b0_hz + offsets_hz)


def _is_on_subsampled_axis(values: FloatArray) -> BoolArray:
    """Return which `values` are an end of their axis, or the first in an interval of `_START_STEP_RATIO`."""
    axis = np.unique(values)
    intervals = np.floor(np.log(axis / axis[0]) / np.log(_START_STEP_RATIO))
    _, first_indices = np.unique(intervals, return_index=True)
    return np.isin(values, [*axis[first_indices], axis[-1]])
