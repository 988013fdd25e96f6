"""The table of tissue parameters.

Dictionaries, interpolation, refinement, bounds, map files and the command all iterate over it. NumPy is
imported only when values are converted, so that the command lists its options without that delay.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from epgnet._utils.types import FloatArray


@dataclass(frozen=True)
class Parameter:
    """One property of a voxel.

    Its *coordinate* is its natural logarithm if `is_logarithmic`, and otherwise its value. Simulators return
    derivatives with respect to the coordinate.

    Attributes:
        name: The keyword argument, which includes the unit.
        label: The name in figures and help texts.
        unit: The unit in figures and help texts, or "" for none.
        low: The minimum value.
        high: The maximum value.
        default: The value if it is omitted, or None if it is required.
        step: A distance along the coordinate over which signals are nearly linear, even for a long T2.
            It is the spacing of refinement's lattice.
        is_logarithmic: Whether the coordinate is the logarithm.
        too_high_remedy: The remedy in the error message for a value above `high`.
    """

    name: str
    label: str
    unit: str
    low: float
    high: float
    default: float | None
    step: float
    is_logarithmic: bool = False
    too_high_remedy: str = ""

    @property
    def option_name(self) -> str:
        """The name without its unit, as in the command's `--b0-range` and `--b0-map`."""
        return re.sub(r"(_(ms|us|s|hz|um2|per))+$", "", self.name).replace("_", "-")

    def validate_values(self, values: ArrayLike) -> FloatArray:
        """Return a float64 copy of `values`, or raise `ValueError` if one is outside [low, high]."""
        from epgnet._utils import validation

        too_low_remedy = validation.SECONDS_REMEDY if self.unit == "ms" else ""
        return validation.check_range(
            self.name, values, self.low, self.high, too_low_remedy, self.too_high_remedy
        )

    def to_coordinate(self, values: ArrayLike) -> FloatArray:
        """Convert `values` in the parameter's unit to coordinates."""
        import numpy as np

        return np.log(values) if self.is_logarithmic else np.asarray(values, np.float64)

    def from_coordinate(self, coordinate: ArrayLike) -> FloatArray:
        """Convert `coordinate` to values in the parameter's unit."""
        import numpy as np

        return np.exp(coordinate) if self.is_logarithmic else np.asarray(coordinate, np.float64)


#: A relaxation time may be effectively infinite, which disables that relaxation.
_MAX_RELAXATION_MS = 1e12

_PARAMETER_TABLE = (
    Parameter(
        "t1_ms", "T1", "ms", low=10, high=_MAX_RELAXATION_MS, default=None, step=0.02, is_logarithmic=True
    ),
    Parameter(
        "t2_ms", "T2", "ms", low=1, high=_MAX_RELAXATION_MS, default=None, step=0.02, is_logarithmic=True
    ),
    Parameter(
        "b1",
        "B1",
        "",
        low=0,
        high=4,
        default=1,
        step=0.04,
        too_high_remedy="B1 is a factor on the flip angle: 1 is nominal.",
    ),
    Parameter(
        "b0_hz",
        "B0",
        "Hz",
        low=-5000,
        high=5000,
        default=0,
        step=0.02,
        too_high_remedy="Give the offset from resonance, in Hz.",
    ),
    Parameter(
        "diffusion_um2_ms",
        "D",
        "µm²/ms",
        low=0,
        high=100,
        default=0,
        step=0.2,
        too_high_remedy="Free water has about 3 um^2/ms.",
    ),
    Parameter(
        "bound_fraction",
        "Bound fraction",
        "",
        low=0,
        high=0.6,
        default=0,
        step=0.004,
        too_high_remedy="Give a fraction, not percent.",
    ),
    Parameter(
        "exchange_per_s", "Exchange", "1/s", low=0.1, high=1000, default=37, step=0.1, is_logarithmic=True
    ),
    Parameter(
        "bound_t1_ms",
        "Bound T1",
        "ms",
        low=10,
        high=_MAX_RELAXATION_MS,
        default=1000,
        step=0.2,
        is_logarithmic=True,
    ),
    Parameter("bound_absorption_us", "Absorption", "µs", low=0, high=200, default=15.1, step=1),
)
PARAMETERS = {parameter.name: parameter for parameter in _PARAMETER_TABLE}
#: Every simulator takes these.
BASIC_PARAMETERS = ("t1_ms", "t2_ms", "b1")
#: The meaning of `derivatives=True`.
RELAXATION_PARAMETERS = ("t1_ms", "t2_ms")


def validate_parameter_names(argument_name: str, selection: object) -> tuple[str, ...]:
    """Validate an argument that selects tissue parameters.

    Args:
        argument_name: The argument's name, for the error message.
        selection: A name, a collection of names, True for T1 and T2, or False or None for no parameter.

    Returns:
        The names, without duplicates and in the order of `PARAMETERS`.

    Raises:
        ValueError: If a name is not in `PARAMETERS`.
    """
    import numpy as np

    from epgnet._utils import validation

    is_flag = isinstance(selection, int | np.integer | np.bool_) and selection in (0, 1)
    if selection is None or is_flag:
        return RELAXATION_PARAMETERS if selection else ()
    names = list(selection) if isinstance(selection, list | tuple | set | np.ndarray) else [selection]
    for name in names:
        validation.check_choice(argument_name, name, tuple(PARAMETERS))
    return tuple(name for name in PARAMETERS if name in names)
