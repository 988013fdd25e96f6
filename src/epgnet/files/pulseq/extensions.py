"""Read the extensions of the blocks of a Pulseq file: labels, triggers, rotations and RF shims."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from epgnet._utils.types import BoolArray, FloatArray, IndexArray
from epgnet.files.pulseq.file_format import iterate_rows
from epgnet.files.pulseq.parser import PulseqFile

#: The minimum number of tokens in a row of each supported extension, including its id.
#: A soft delay (DELAYS) has no effect here: its block keeps the duration that the file stores.
_MIN_TOKEN_COUNTS = {"LABELSET": 3, "LABELINC": 3, "TRIGGERS": 5, "DELAYS": 4, "ROTATIONS": 5, "RF_SHIMS": 4}
#: The number of leading numeric tokens in the extensions whose rows end with text.
_NUMERIC_TOKEN_COUNTS = {"LABELSET": 2, "LABELINC": 2, "DELAYS": 4}
#: The type of an input trigger. The other type is an output, for which the scanner does not wait.
_PHYSIOLOGICAL_TRIGGER_TYPE = 2
#: A linked list of extensions that is longer than this is reported as a cycle.
_MAX_LIST_LENGTH = 1000
#: The norm of a quaternion may differ from 1 by this much, because the file stores rounded components.
_QUATERNION_NORM_TOLERANCE = 0.01


class BlockExtensions(NamedTuple):
    """The effects of the extensions, with one row for each block.

    Attributes:
        is_noise: Whether the label NOISE is set.
        is_navigator: Whether the label NAV is set.
        trigger_start_s: The time in the block at which it starts to wait for a heartbeat, or NaN.
        trigger_end_s: The time in the block at which its last trigger of any type ends, or 0.
        quaternions: The unit quaternion that rotates the block's gradients, (blocks, 4).
        shim_ids: A number that is equal for blocks with equal RF shims, or 0 for none.
    """

    is_noise: BoolArray
    is_navigator: BoolArray
    trigger_start_s: FloatArray
    trigger_end_s: FloatArray
    quaternions: FloatArray
    shim_ids: FloatArray


class _ExtensionRow(NamedTuple):
    """A row of an extension's section. `values` are the numbers after its id; `label` is its last token."""

    kind: str
    id: float
    values: FloatArray
    label: str


def read_extensions(file: PulseqFile) -> BlockExtensions:
    """Evaluate the extensions of every block.

    Args:
        file: The parsed file.

    Returns:
        Their effects on each block.

    Raises:
        ValueError: If an extension is unknown or damaged.
    """
    block_count = file.blocks["id"].size
    label_values = {label: np.full(block_count, np.nan) for label in ("NOISE", "NAV")}
    trigger_start_s = np.full(block_count, np.nan)
    trigger_end_s = np.zeros(block_count)
    quaternions = np.tile([1.0, 0, 0, 0], (block_count, 1))
    shim_ids = np.zeros(block_count)
    ids_by_shim: dict[tuple[float, ...], int] = {}
    for row, block_indices in _iterate_extensions(file):
        if row.kind == "LABELSET" and row.label in label_values:
            label_values[row.label][block_indices] = row.values[0]
        elif row.kind == "TRIGGERS":
            trigger_type, _, delay_us, duration_us = row.values[:4]
            end_s = 1e-6 * (delay_us + duration_us)
            trigger_end_s[block_indices] = np.maximum(trigger_end_s[block_indices], end_s)
            if trigger_type == _PHYSIOLOGICAL_TRIGGER_TYPE:
                trigger_start_s[block_indices] = 1e-6 * delay_us
        elif row.kind == "ROTATIONS":
            quaternions[block_indices] = _normalize_quaternion(file, row)
        elif row.kind == "RF_SHIMS":
            shim_ids[block_indices] = ids_by_shim.setdefault(tuple(row.values), len(ids_by_shim) + 1)
    return BlockExtensions(
        is_noise=_forward_fill_flag(label_values["NOISE"]),
        is_navigator=_forward_fill_flag(label_values["NAV"]),
        trigger_start_s=trigger_start_s,
        trigger_end_s=trigger_end_s,
        quaternions=quaternions,
        shim_ids=shim_ids,
    )


def _iterate_extensions(file: PulseqFile) -> Iterator[tuple[_ExtensionRow, IndexArray]]:
    """Yield each extension row with the blocks that use it, traversing all blocks' linked lists at once."""
    rows = _parse_extension_rows(file)
    nodes = file.tables["EXTENSIONS"]
    block_indices = np.flatnonzero(file.blocks["extension"])
    node_ids = file.blocks["extension"][block_indices]
    for _ in range(_MAX_LIST_LENGTH):
        node_indices = file.find_ids(node_ids, nodes["id"], "extension")
        order = np.argsort(node_indices, kind="stable")
        unique_node_indices, group_starts = np.unique(node_indices[order], return_index=True)
        block_groups = np.split(block_indices[order], group_starts)[1:]
        for node_index, block_group in zip(unique_node_indices, block_groups, strict=True):
            row = rows.get((nodes["type"][node_index], nodes["ref"][node_index]))
            if row is None:
                raise file.create_corruption_error(
                    f"extension {nodes['id'][node_index]:.0f} refers to a row that is not defined"
                )
            yield row, block_group
        next_ids = nodes["next"][node_indices]
        block_indices = block_indices[next_ids > 0]
        node_ids = next_ids[next_ids > 0]
        if not node_ids.size:
            return
    raise file.create_corruption_error("[EXTENSIONS] has a cycle in its `next` column")


def _parse_extension_rows(file: PulseqFile) -> dict[tuple[float, float], _ExtensionRow]:
    """Return the rows of all extensions, by the extension's type number and the row's id."""
    headings = [name for name in file.sections if name.startswith("extension ")]
    defined_kinds = [heading.split()[1] for heading in headings]
    for kind in [*file.definitions.get("RequiredExtensions", []), *defined_kinds]:
        if kind not in _MIN_TOKEN_COUNTS:
            raise ValueError(
                f"{file.name} uses the extension {kind[:40]}, which Pulseq 1.5.1 lacks, so its effect "
                "is not known. Write the file without it."
            )
    rows = {}
    for heading in headings:
        _, kind, type_number = heading.split()
        for tokens in iterate_rows(file.sections[heading]):
            row = _parse_extension_row(file, kind, tokens)
            rows[float(type_number), row.id] = row
    return rows


def _parse_extension_row(file: PulseqFile, kind: str, tokens: list[str]) -> _ExtensionRow:
    reason = f"a row of the extension {kind} lacks a number"
    numeric_count = _NUMERIC_TOKEN_COUNTS.get(kind, len(tokens))
    try:
        values = np.array(tokens[:numeric_count], np.float64)
    except ValueError:
        raise file.create_corruption_error(reason) from None
    if len(tokens) < _MIN_TOKEN_COUNTS[kind] or not np.isfinite(values).all():
        raise file.create_corruption_error(reason)
    return _ExtensionRow(kind, values[0], values[1:], tokens[-1])


def _normalize_quaternion(file: PulseqFile, row: _ExtensionRow) -> FloatArray:
    quaternion = row.values[:4]
    norm = np.linalg.norm(quaternion)
    if not abs(norm - 1) < _QUATERNION_NORM_TOLERANCE:
        raise file.create_corruption_error(f"rotation {row.id:.0f} is not a unit quaternion")
    return quaternion / norm


def _forward_fill_flag(values: FloatArray) -> BoolArray:
    """Return whether a label is non-zero in each block. Where `values` is NaN, it keeps its last value."""
    is_set = ~np.isnan(values)
    return np.append(0, values[is_set])[np.cumsum(is_set)] != 0
