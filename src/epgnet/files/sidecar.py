"""The JSON file beside each NIfTI map, which records its unit and the assumptions behind it."""

import importlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from epgnet._utils import validation
from epgnet._utils.types import Array
from epgnet.files.map_formats import MapFormat
from epgnet.files.paths import get_suffix
from epgnet.fitting.dictionary import Dictionary
from epgnet.fitting.fractions import Fractions
from epgnet.fitting.maps import Maps
from epgnet.parameters import PARAMETERS
from epgnet.sequence import Sequence

_SOFTWARE_NAME = "epgnet"
#: The fields of a sequence that have a value for each pulse, and those that have one JSON value.
_PER_PULSE_FIELDS = ("flip_deg", "tr_ms", "te_ms", "phase_deg", "sampled")
_SCALAR_FIELDS = (
    "spoiling",
    "spoiler_cycles_per_slice",
    "spoiler_cycles_per_mm",
    "shot_tr_ms",
    "uniform_slab_mm",
)


def get_sidecar_path(map_path: Path) -> Path:
    """Return the path of the sidecar of the NIfTI file `map_path`."""
    return map_path.with_name(f"{map_path.name[: -len(get_suffix(map_path))]}.json")


def describe_fit(
    maps: Maps | Fractions, dictionary: Dictionary | None, settings: Mapping[str, object] | None
) -> dict[str, Any]:
    """Collect the fields that all sidecars of one set share.

    Args:
        maps: The maps.
        dictionary: The dictionary that they were matched to, or None.
        settings: Any further choices to record, or None.

    Returns:
        The fields, as JSON values. A key in lower case is a keyword of this package, and keeps its unit.

    Raises:
        ValueError: If `dictionary` has another type, or `settings` is not a mapping that JSON can hold.
    """
    version = importlib.import_module(_SOFTWARE_NAME).__version__  # the package imports this layer
    fields: dict[str, Any] = {
        "GeneratedBy": [{"Name": _SOFTWARE_NAME, "Version": version}],
        "FittedParameters": [name for name in maps.measured if name not in maps.known],
        "ParametersFromMeasuredMaps": list(maps.known),
    }
    if dictionary is not None:
        validation.check_type(
            "dictionary", dictionary, Dictionary, "Dictionary.simulate(sequence, simulator)"
        )
    fields["AssumedParameters"] = {
        name: _find_assumed_value(name, maps, dictionary) for name in PARAMETERS if name not in maps.measured
    }
    if isinstance(maps, Fractions):
        fields["FittedParameters"] = list(maps.searched)
        fields["Components"] = {name: values.tolist() for name, values in maps.components.items()}
    if maps.matched_as:
        fields["MatchedAs"] = maps.matched_as
    if settings is not None:
        fields["Settings"] = _check_settings(settings)
    if dictionary is not None:
        fields["Dictionary"] = _describe_dictionary(dictionary)
        fields["Sequence"] = _describe_sequence(dictionary.sequence)
    return fields


def write_sidecar(path: Path, map_format: MapFormat, fit_fields: Mapping[str, Any]) -> None:
    """Write the sidecar of a map that is stored in `map_format`, with the result of `describe_fit`."""
    fields = {"Description": map_format.label, "Units": map_format.unit, **fit_fields}
    # One line for each field keeps a train's long lists from hiding the others.
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in fields.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8", newline="\n")


def is_written_sidecar(path: Path) -> bool:
    """Return whether `write_sidecar` wrote `path`, and not some other program."""
    try:
        return bool(json.loads(path.read_bytes())["GeneratedBy"][0]["Name"] == _SOFTWARE_NAME)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _find_assumed_value(name: str, maps: Maps | Fractions, dictionary: Dictionary | None) -> float | None:
    """Return the one value of a parameter that was not measured, or None if `maps` does not show it."""
    if isinstance(maps, Fractions) and name in maps.components:
        return float(maps.components[name][0])
    if name not in maps.arrays():
        return PARAMETERS[name].default
    if getattr(maps, "are_deviations", False):  # their map of an assumed parameter is zero
        return None if dictionary is None else float(getattr(dictionary, name)[0])
    values = maps.arrays()[name]
    finite_values = values[np.isfinite(values)]
    return float(finite_values[0]) if finite_values.size else None


def _check_settings(settings: Mapping[str, object]) -> dict[str, Any]:
    """Return `settings` as JSON values, with NumPy's converted, or raise `ValueError`."""
    try:
        return dict(json.loads(json.dumps({**settings}, allow_nan=False, default=lambda item: item.tolist())))
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"settings = {validation.format_value(settings)} cannot be stored as JSON. Pass a dict of "
            "strings, finite numbers and lists."
        ) from error


def _describe_dictionary(dictionary: Dictionary) -> dict[str, Any]:
    """Return the size of a dictionary, and the extent of each of its axes."""
    axes = {
        name: {"min": float(values.min()), "max": float(values.max()), "count": np.unique(values).size}
        for name, values in dictionary.tissues.items()
    }
    rank = None if dictionary.basis is None else len(dictionary.basis)
    return {"atom_count": len(dictionary), "rank": rank, **axes}


def _describe_sequence(sequence: Sequence) -> dict[str, Any]:
    """Return every field of a sequence. A waveform is described, and not listed."""
    fields: dict[str, Any] = {"pulse_count": len(sequence), "pulse": repr(sequence.pulse)}
    fields["preparations"] = {
        str(pulse_index): list(map(repr, preparations))
        for pulse_index, preparations in sequence.preparations.items()
    }
    if sequence.excitation is not None:
        fields["excitation"] = sequence.excitation._asdict() | {"pulse": repr(sequence.excitation.pulse)}
    fields |= {name: getattr(sequence, name) for name in _SCALAR_FIELDS}
    return fields | {name: _compact_values(getattr(sequence, name)) for name in _PER_PULSE_FIELDS}


def _compact_values(values: Array) -> object:
    """Return `values` as a list, or as one value if they are all equal."""
    return values[0].item() if (values == values[0]).all() else values.tolist()
