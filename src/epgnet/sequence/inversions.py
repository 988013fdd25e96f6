"""Merge the two ways to write an ideal inversion, `ti_ms` and `preparations`, into one canonical form."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from epgnet._utils import validation
from epgnet.preparation import FRACTION_REMEDY, MAX_TIME_MS, Preparation, Preparations, validate_preparations

#: A shorter `ti_ms` is probably in seconds.
_MIN_TI_MS = 0.5


class MergedPreparations(NamedTuple):
    """The fields of a `Sequence` that describe its preparations.

    Attributes:
        preparations: All preparations, inversions included, in the order of their pulses.
        ti_ms: The delays of the inversions that `ti_ms` can express, by pulse index.
        inversion_efficiency: The efficiency of those inversions.
    """

    preparations: Preparations
    ti_ms: Mapping[int, float]
    inversion_efficiency: float


def merge_inversions(
    ti_ms: object, inversion_efficiency: float, preparations: object, pulse_count: int
) -> MergedPreparations:
    """Validate and merge arguments of `Sequence`, so that either form of an inversion gives equal fields.

    Args:
        ti_ms: One time, `{pulse index: time}`, None or `"none"`.
        inversion_efficiency: The efficiency of the inversions in `ti_ms`.
        preparations: `{pulse index: a Preparation or a list of them}`, or None.
        pulse_count: The number of pulses in the train.

    Returns:
        The fields, with read-only mappings.

    Raises:
        ValueError: If an argument is invalid, or `ti_ms` and `preparations` have a pulse index in common.
    """
    efficiency = validation.check_scalar(
        "inversion_efficiency", inversion_efficiency, 0, 1, too_high_remedy=FRACTION_REMEDY
    )
    raw_delays_ms = _convert_ti_to_mapping(ti_ms)
    merged = validate_preparations({} if preparations is None else preparations, pulse_count)
    for raw_index, raw_delay_ms in raw_delays_ms.items():
        index = validation.check_integer("ti_ms's pulse index", raw_index, 0, pulse_count - 1)
        if index in merged:
            raise ValueError(
                f"ti_ms and preparations both prepare pulse {index}. Leave ti_ms out, and put "
                "Preparation.inversion(delay_ms) in that pulse's list."
            )
        delay_ms = validation.check_scalar(
            "ti_ms", raw_delay_ms, _MIN_TI_MS, MAX_TIME_MS, validation.SECONDS_REMEDY
        )
        merged[index] = (Preparation.inversion(delay_ms, efficiency),)
    merged = dict(sorted(merged.items()))

    # `ti_ms` has one efficiency for all its inversions, so the first of them sets it.
    inversions = {index: group[0] for index, group in merged.items() if _is_single_inversion(group)}
    if inversions:
        efficiency = next(iter(inversions.values())).efficiency
    delays_ms = {
        index: inversion.delay_ms
        for index, inversion in inversions.items()
        if inversion.efficiency == efficiency
    }
    return MergedPreparations(MappingProxyType(merged), MappingProxyType(delays_ms), efficiency)


def _convert_ti_to_mapping(ti_ms: object) -> Mapping[object, object]:
    """Return any form of the `ti_ms` argument as `{pulse index: time}`, whose items are not yet validated."""
    if ti_ms is None or (isinstance(ti_ms, str) and ti_ms.lower() == "none"):
        return {}
    if isinstance(ti_ms, Mapping):
        return ti_ms
    if validation.check_numeric("ti_ms", ti_ms).ndim:
        raise ValueError(
            f"ti_ms = {validation.format_value(ti_ms)} is a list. Pass one time, or {{pulse index: time}}."
        )
    return {0: ti_ms}


def _is_single_inversion(group: tuple[Preparation, ...]) -> bool:
    """Return whether a pulse's preparations are one ideal inversion whose delay is a valid `ti_ms`."""
    return len(group) == 1 and group[0].kind == "inversion" and group[0].delay_ms >= _MIN_TI_MS
