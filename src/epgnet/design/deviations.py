"""Maps of the Cramér-Rao bound in each voxel of a matched scan."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import BoolArray, FloatArray
from epgnet.design.bounds import crlb, validate_unknown
from epgnet.epg import EPG
from epgnet.fitting.maps import Maps
from epgnet.interpolation import Interpolated
from epgnet.parameters import BASIC_PARAMETERS, PARAMETERS, RELAXATION_PARAMETERS
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Derivatives, Simulator

#: A map with more distinct values than this is quantised. It trades exactness against simulation time.
_MAX_EXACT_VALUE_COUNT = 32


@dataclass(frozen=True, eq=False)
class Deviations(Maps):
    """`Maps` that hold standard deviations, each in the unit of its parameter, and `pd` in that of PD.

    The map of a known parameter is zero.

    Attributes:
        t1_ms: The standard deviation of T1, in ms.
        t2_ms: That of T2, in ms.
        b1: That of B1.
        pd: That of PD.
        others: Those of any further parameters, by name.
        score: As in the match.
        at_edge: As in the match.
        foreground: As in the match.
        assumed: As in the match.
        known: As in the match.
        matched_as: As in the match.
    """

    are_deviations: ClassVar[bool] = True

    def __getattr__(self, name: str) -> FloatArray:
        values = super().__getattr__(name)
        return values if name in self.others else 0 * values

    def summary(self) -> str:
        """Return a text with the median standard deviations over the foreground."""
        return f"Standard deviations. {super().summary()}"


def crlb_maps(
    sequence: Sequence,
    maps: Maps,
    noise: ArrayLike,
    simulator: Simulator | None = None,
    *,
    unknown: Derivatives | None = None,
    mask: ArrayLike | None = None,
) -> Deviations:
    """Compute each voxel's Cramér-Rao bound, at its own tissue and PD.

    Args:
        sequence: The sequence of the scan.
        maps: The result of `Dictionary.match`.
        noise: The standard deviation of each sample's real and imaginary part, in the images' own units.
            One value, or a map.
        simulator: `Interpolated(EPG())` by default.
        unknown: The parameters that were fitted. By default, each axis of the dictionary that no map fixed.
        mask: The voxels to compute. By default the foreground, because a tissue that was matched to noise
            has no meaning.

    Returns:
        The standard deviations in the shape of `maps`, with NaN outside the mask. They can be written and
        plotted like any `Maps`.

    Raises:
        ValueError: If an argument is invalid, or `noise` or `mask` has another shape than `maps`.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    validation.check_type("maps", maps, Maps, "dictionary.match(images)")
    if isinstance(maps, Deviations):
        raise ValueError("maps holds standard deviations. Pass the result of dictionary.match(images).")
    noise_map, is_selected = _validate_noise_and_mask(maps, noise, mask)
    if unknown is None:
        unknown = [name for name in maps.measured if name not in maps.known]
    unknown = validate_unknown(unknown)
    if simulator is None:
        simulator = Interpolated(EPG())

    tissue_maps = {
        name: _quantize_map(name, np.where(is_selected, getattr(maps, name), np.nan))
        for name in (*BASIC_PARAMETERS, *maps.others)
    }
    unit_bounds = vars(crlb(sequence, simulator, noise=1, unknown=unknown, **tissue_maps))
    with np.errstate(divide="ignore", invalid="ignore"):
        deviations = {name: unit_bounds[name] * noise_map / np.abs(maps.pd) for name in unknown}
        pd = unit_bounds["pd"] * noise_map
    is_missing = np.isnan(pd)
    t1_ms, t2_ms, b1 = (deviations.pop(name, np.where(is_missing, np.nan, 0)) for name in BASIC_PARAMETERS)
    return Deviations(
        t1_ms,
        t2_ms,
        b1,
        pd,
        maps.score,
        at_edge=maps.at_edge,
        foreground=maps.foreground & ~is_missing,
        others=deviations,
        assumed=tuple(name for name in BASIC_PARAMETERS if name not in unknown),
    )


def _validate_noise_and_mask(
    maps: Maps, noise: ArrayLike, mask: ArrayLike | None
) -> tuple[FloatArray, BoolArray]:
    """Return `noise` and `mask` as arrays, each of them a scalar or in the shape of `maps`."""
    shape = np.shape(maps.t1_ms)
    noise_map = validation.check_range("noise", noise, 0, 1e30)
    is_selected = validation.check_numeric("mask", maps.foreground if mask is None else mask, "biuf") != 0
    for name, array in {"noise": noise_map, "mask": is_selected}.items():
        if array.shape not in ((), shape):
            raise ValueError(f"{name} has shape {array.shape}. Pass one value, or a map of shape {shape}.")
    return noise_map, is_selected


def _quantize_map(name: str, values: FloatArray) -> FloatArray:
    """Round a smooth map such as that of B1 to half a `Parameter.step`, so that voxels reuse simulations.

    This changes a bound by about 1%. T1 and T2 stay exact.
    """
    if name in RELAXATION_PARAMETERS or np.unique(values[np.isfinite(values)]).size <= _MAX_EXACT_VALUE_COUNT:
        return values
    parameter = PARAMETERS[name]
    spacing = parameter.step / 2
    coordinates = np.round(parameter.to_coordinate(values) / spacing) * spacing
    return np.clip(parameter.from_coordinate(coordinates), np.nanmin(values), np.nanmax(values))
