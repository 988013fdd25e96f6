"""Parse the three notations for inversions: a TI column, a list of pulse indices, or rows of 180 degrees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, BoolArray, FloatArray, IndexArray
from epgnet.files.tables.columns import ColumnSource
from epgnet.files.tables.names import PER_PULSE_FIELDS

#: A flip this close to 180 degrees may stand for an inversion, whose efficiency is then -cos(flip).
_INVERSION_TOLERANCE_DEG = 20
#: Inversion rows are equal if their efficiencies agree to this many decimals.
_EFFICIENCY_DECIMALS = 4
#: A larger pulse index is invalid. The limit keeps the conversion to an integer from overflowing.
_MAX_PULSE_INDEX = 1e9
#: The TI that an error message suggests if the column has none.
_EXAMPLE_TI_MS = 20


def parse_ti_column(
    source: ColumnSource, ti_ms: FloatArray, row_count: int, is_exported: bool
) -> dict[int, float]:
    """Parse a column of inversion times.

    Args:
        source: The column, for error messages.
        ti_ms: Its values, (rows,) or (1,). An empty cell or a zero means no inversion, and a single value
            means an inversion before the first pulse.
        row_count: The number of pulses.
        is_exported: Whether the file's conventions are those of `write_sequence`, in which a TI in every
            row means an inversion before every pulse.

    Returns:
        The inversion times in ms, by the index of the following pulse.

    Raises:
        ValueError: If the positions of the inversions are ambiguous.
    """
    pulse_indices = np.flatnonzero(np.nan_to_num(ti_ms))
    is_incomplete = 1 < ti_ms.size < row_count
    is_in_every_row = len(pulse_indices) == row_count > 1
    if is_incomplete or (is_in_every_row and not is_exported):
        example_ti_ms = float(ti_ms[pulse_indices[0]]) if len(pulse_indices) else _EXAMPLE_TI_MS
        raise ValueError(
            Message(
                f"{source.label} has {len(pulse_indices)} inversion times for {row_count} pulses. "
                "Say where the inversions are: ",
                format_keyword("ti_ms", example_ti_ms),
                " is one before the first pulse.",
            )
        )
    return dict(zip(pulse_indices.tolist(), ti_ms[pulse_indices].tolist(), strict=True))


def parse_index_column(source: ColumnSource, ti_ms: ArrayLike) -> dict[int, float]:
    """Parse a column of the indices of the pulses that follow an inversion.

    Args:
        source: The column.
        ti_ms: One inversion time for all indices, or one for each. NaN is skipped.

    Returns:
        The inversion times in ms, by the index of the following pulse.

    Raises:
        ValueError: If an index is not an integer, or the numbers of indices and times differ.
    """
    pulse_indices = source.load_nonempty_values()
    times_ms = np.atleast_1d(ti_ms)
    times_ms = times_ms[~np.isnan(times_ms)]
    are_integers = (pulse_indices == np.round(pulse_indices.clip(-1, _MAX_PULSE_INDEX))).all()
    if times_ms.size not in (1, pulse_indices.size) or not are_integers:
        raise ValueError(
            Message(
                f"{source.label} must hold one pulse index for each of the {times_ms.size} inversion times. "
                "Correct it, or pass ",
                format_keyword("ti_ms"),
                ".",
            )
        )
    times_ms = np.broadcast_to(times_ms, pulse_indices.shape)
    return dict(zip(pulse_indices.astype(int).tolist(), times_ms, strict=True))


def check_no_inversion_rows(flip_deg: ArrayLike, label: str) -> None:
    """Check that no flip angle is near 180 degrees, where it may be either a pulse or an inversion.

    Args:
        flip_deg: The flip angles.
        label: Their column, for the error message.

    Raises:
        ValueError: If there is such an angle.
    """
    flips_deg = np.atleast_1d(flip_deg)
    is_inversion = _find_inversion_rows(flips_deg)
    if is_inversion.any():
        raise ValueError(
            Message(
                f"{label} has {flips_deg[is_inversion][0]:.4g} degrees at pulse {is_inversion.argmax()}, "
                "which may stand for an inversion. Pass ",
                format_keyword("flip_180", "inversion"),
                " to drop that row and take its TR as TI, or ",
                format_keyword("flip_180", "pulse"),
                " to play it. For spin echoes, give ",
                format_keyword("spacing_ms"),
                ".",
            )
        )


def convert_inversion_rows(arguments: dict[str, Any], label: str) -> dict[str, Any]:
    """Replace the rows near 180 degrees by inversions, as `flip_180="inversion"` requests.

    Args:
        arguments: The arguments of `Sequence`, with those rows.
        label: The column of flip angles, for error messages.

    Returns:
        The arguments without those rows, and with `ti_ms` and `inversion_efficiency`.

    Raises:
        ValueError: If there is no such row, or the rows conflict with each other or with other arguments.
    """
    flips_deg = np.atleast_1d(arguments["flip_deg"])
    is_inversion = _find_inversion_rows(flips_deg)
    if not is_inversion.any():
        raise ValueError(
            Message(f"{label} has no row near 180 degrees. Leave out ", format_keyword("flip_180"), ".")
        )
    if arguments.get("preparations"):
        raise ValueError(
            f"{label} has both inversion rows and preparations. Write the inversions as preparations."
        )
    if "inversion_efficiency" not in arguments:
        arguments = arguments | {"inversion_efficiency": _compute_efficiency(flips_deg[is_inversion], label)}
    if is_inversion[-1] or (is_inversion[1:] & is_inversion[:-1]).any():
        raise ValueError(f"{label} has an inversion with no pulse after it. Delete that row.")

    per_row_arrays = _collect_per_row_arrays(arguments, is_inversion.size, label)
    row_indices = np.flatnonzero(is_inversion)
    times_ms = _select_inversion_times(
        arguments.get("ti_ms"), per_row_arrays.get("tr_ms"), row_indices, label
    )
    pulse_indices = row_indices - np.arange(row_indices.size)  # after the inversion rows are removed
    ti_ms = dict(zip(pulse_indices.tolist(), np.broadcast_to(times_ms, row_indices.shape), strict=True))
    per_pulse_arrays = {name: values[~is_inversion] for name, values in per_row_arrays.items()}
    return arguments | per_pulse_arrays | {"ti_ms": ti_ms}


def _find_inversion_rows(flips_deg: Array) -> BoolArray:
    """Return the mask of the flip angles that are near 180 or -180 degrees."""
    return np.abs(np.abs(flips_deg) - 180) <= _INVERSION_TOLERANCE_DEG


def _compute_efficiency(inversion_flips_deg: Array, label: str) -> float:
    """Return the efficiency that all inversion rows share, or raise `ValueError` if they differ."""
    efficiencies = np.unique(-np.cos(np.radians(inversion_flips_deg)).round(_EFFICIENCY_DECIMALS))
    if efficiencies.size > 1:
        keyword = format_keyword("inversion_efficiency")
        raise ValueError(Message(f"{label} has unequal inversions. Give one ", keyword, "."))
    return efficiencies[0]


def _collect_per_row_arrays(arguments: dict[str, Any], row_count: int, label: str) -> dict[str, Array]:
    """Return the per-pulse arguments that are not scalars, after checking that each has `row_count` rows."""
    per_row_arrays = {
        name: np.asarray(arguments[name]) for name in PER_PULSE_FIELDS if np.ndim(arguments.get(name, 0))
    }
    for name, values in per_row_arrays.items():
        if values.shape != (row_count,):
            raise ValueError(
                f"Lengths differ: {label} has {row_count} rows with its inversions, and {name} has "
                f"{len(values)}. Give each a scalar or one value for each row."
            )
    return per_row_arrays


def _select_inversion_times(
    ti_ms: ArrayLike | Mapping[int, float] | None, tr_ms: Array | None, row_indices: IndexArray, label: str
) -> ArrayLike:
    """Return the TI of the inversion rows: `ti_ms` if it has any value, and otherwise the rows' TR."""
    if isinstance(ti_ms, Mapping):
        if ti_ms and list(ti_ms) not in ([0], row_indices.tolist()):
            raise ValueError(
                Message(
                    f"{label} has inversions in other rows than those with a TI. Pass one time with ",
                    format_keyword("ti_ms"),
                    ".",
                )
            )
        if ti_ms:
            return list(ti_ms.values())
    elif ti_ms is not None:
        return ti_ms
    if tr_ms is None:
        raise ValueError(
            Message(
                f"{label} has an inversion row with no TR of its own to serve as TI. Pass ",
                format_keyword("ti_ms"),
                ".",
            )
        )
    return tr_ms[row_indices]
