"""The file name and the unit of each NIfTI map, in this package's convention and in that of BIDS.

BIDS is the Brain Imaging Data Structure. Its names for quantitative maps follow Karakuzu et al. (2022).
"""

import math
from typing import NamedTuple

from epgnet.fitting.fractions import FRACTION_MAP_NAMES
from epgnet.parameters import PARAMETERS


class MapFormat(NamedTuple):
    """How one map is stored.

    Attributes:
        label: The quantity, in words.
        name_suffix: The end of the file's name, after the stem and an underscore.
        unit: The unit of the stored values.
        scale: The factor from the map's values to the stored ones.
    """

    label: str
    name_suffix: str
    unit: str
    scale: float = 1


#: The label and the unit of the maps that are not tissue parameters.
_OTHER_MAPS = {
    "pd": ("Magnitude of the proton density, including the receive sensitivity", "arbitrary"),
    "pd_phase_deg": ("Phase of the proton density", "degree"),
    "score": ("Correlation between the voxel and its fitted signal", "1"),
    "at_edge": ("1 where the fit is at an end of the dictionary's grid, and may be wrong", "1"),
    **{
        name: (f"Fraction of the proton density in component {number}", "1")
        for number, name in enumerate(FRACTION_MAP_NAMES, start=1)
    },
}
#: The maps that BIDS has a name for. The others get a `desc` entity, as is usual for derived data.
_BIDS_NAME_SUFFIXES = {
    "t1_ms": "T1map",
    "t2_ms": "T2map",
    "b1": "TB1map",
    "b0_hz": "fieldmap",
    "pd": "PDmap",
    "pd_phase_deg": "part-phase_PDmap",
    "at_edge": "desc-atedge_mask",
}
#: BIDS's unit in place of each of this package's, and the factor that converts to it.
_BIDS_UNITS = {
    "ms": ("s", 1e-3),
    "µs": ("s", 1e-6),
    "µm²/ms": ("mm^2/s", 1e-3),
    "degree": ("rad", math.pi / 180),
}
#: BIDS recommends B1 in percent of the nominal flip angle.
_BIDS_B1_UNIT = ("percent", 100)


def get_map_format(map_name: str, is_bids: bool) -> MapFormat:
    """Look up how a map is stored.

    Args:
        map_name: A key of `Maps.arrays` or `Fractions.arrays`, or `"pd_phase_deg"`.
        is_bids: Use the names and units of BIDS.

    Returns:
        The format. A ratio has the unit "1".
    """
    parameter = PARAMETERS.get(map_name)
    label, unit = _OTHER_MAPS[map_name] if parameter is None else (parameter.label, parameter.unit or "1")
    if not is_bids:
        return MapFormat(label, map_name, unit)
    description = map_name if parameter is None else parameter.option_name
    default_suffix = f"desc-{''.join(filter(str.isalnum, description))}_map"
    bids_unit, scale = _BIDS_B1_UNIT if map_name == "b1" else _BIDS_UNITS.get(unit, (unit, 1))
    return MapFormat(label, _BIDS_NAME_SUFFIXES.get(map_name, default_suffix), bids_unit, scale)
