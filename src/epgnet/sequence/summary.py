"""The repr of a `Sequence`: a summary of several labelled lines."""

from collections.abc import Mapping
from typing import Any

from epgnet._utils.validation import format_range
from epgnet.preparation import describe_preparations

#: The summary lists this many inversions and counts the others, so that they fit on one line.
_MAX_LISTED_INVERSION_COUNT = 3
#: The column in which the text after each label starts.
_TEXT_COLUMN = 13


def format_summary(title: str, fields: Mapping[str, Any], extras: tuple[str, ...]) -> str:
    """Format the summary of a sequence.

    Args:
        title: The first line.
        fields: The sequence's fields, by name.
        extras: The sequence's `extras`.

    Returns:
        The lines, joined.
    """
    lines = {"flip": f"{format_range(fields['flip_deg'])} deg, phase {format_range(fields['phase_deg'])} deg"}
    if "excitation" not in extras:  # for spin echoes, a scanner means other times by TR and TE
        lines["TR / TE"] = f"{format_range(fields['tr_ms'])} / {format_range(fields['te_ms'])} ms"
    if "preparations" not in extras:
        lines["inversion"] = _format_inversions(fields["ti_ms"], fields["inversion_efficiency"])
    lines["pulse"] = repr(fields["pulse"])
    lines |= _format_extras(fields, extras)
    return "\n".join([title, *(f"  {label}".ljust(_TEXT_COLUMN) + text for label, text in lines.items())])


def _format_inversions(ti_ms: Mapping[int, float], efficiency: float) -> str:
    """Return the first inversion times and the efficiency, or `none`."""
    if not ti_ms:
        return "none"
    items = [f"{delay_ms:g} ms before pulse {index}" for index, delay_ms in ti_ms.items()]
    omitted_count = len(items) - _MAX_LISTED_INVERSION_COUNT
    if omitted_count > 0:
        items[_MAX_LISTED_INVERSION_COUNT:] = [f"and {omitted_count} more"]
    return f"TI {', '.join(items)}; efficiency {efficiency:g}"


def _format_extras(fields: Mapping[str, Any], extras: tuple[str, ...]) -> dict[str, str]:
    """Return the text for the fields in `extras`, by label."""
    lines = {}
    if "preparations" in extras:
        separator = "\n" + " " * _TEXT_COLUMN
        lines["prepared"] = separator.join(describe_preparations(fields["preparations"]))
    spoiler_settings = [f"{name} = {fields[name]}" for name in extras if name.startswith("spoil")]
    if spoiler_settings:
        lines["spoiler"] = ", ".join(spoiler_settings)
    if "excitation" in extras:
        flip_deg, pulse, refocusing_width = fields["excitation"]
        lines["spacing"] = f"{format_range(fields['tr_ms'])} ms between echoes"
        lines["spin echo"] = (
            f"excited by {flip_deg:g} deg of {pulse!r}, refocusing width {refocusing_width:g}"
        )
    if "shot_tr_ms" in extras:
        lines["shots"] = f"in their steady state, {fields['shot_tr_ms']:g} ms apart"
    if "uniform_slab_mm" in extras:
        lines["slab"] = (
            f"its preparations act as simulated in the central {fields['uniform_slab_mm']:g} mm only"
        )
    return lines
