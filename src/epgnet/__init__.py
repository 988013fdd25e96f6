"""Fast MR signal simulation with extended phase graphs and recurrent networks.

Each name is imported on first use, so that a program loads only the libraries that it needs.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epgnet import (
        autodiff,
        datasets,
        plot,
        reconstruction,
        reference,
        regions,
        relaxometry,
        trains,
        widgets,
    )
    from epgnet._compiler.cuda import devices
    from epgnet.design import Bounds, Design, Deviations, crlb, crlb_maps, monte_carlo, optimize_flips
    from epgnet.epg import EPG
    from epgnet.files import read_images, read_raw, read_sequence, write_maps, write_raw, write_sequence
    from epgnet.fitting.dictionary import Dictionary
    from epgnet.fitting.fractions import Fractions
    from epgnet.fitting.maps import Maps
    from epgnet.interpolation import Interpolated
    from epgnet.preparation import Preparation
    from epgnet.pulse import Pulse
    from epgnet.sequence import Sequence
    from epgnet.simulator import Signals, Simulator
    from epgnet.surrogate.simulator import Surrogate
    from epgnet.surrogate.training import train
    from epgnet.surrogate.training.recipes import Recipe

__version__ = "0.4.0"
__all__ = [
    "EPG",
    "Bounds",
    "Design",
    "Deviations",
    "Dictionary",
    "Fractions",
    "Interpolated",
    "Maps",
    "Preparation",
    "Pulse",
    "Recipe",
    "Sequence",
    "Signals",
    "Simulator",
    "Surrogate",
    "autodiff",
    "crlb",
    "crlb_maps",
    "datasets",
    "devices",
    "monte_carlo",
    "optimize_flips",
    "plot",
    "read_images",
    "read_raw",
    "read_sequence",
    "reconstruction",
    "reference",
    "regions",
    "relaxometry",
    "train",
    "trains",
    "widgets",
    "write_maps",
    "write_raw",
    "write_sequence",
]
#: The names to import lazily, by the module that exports them. Submodules need no entry.
_NAMES_BY_MODULE = {
    "_compiler.cuda": ("devices",),
    "design": ("Bounds", "Design", "Deviations", "crlb", "crlb_maps", "monte_carlo", "optimize_flips"),
    "fitting.dictionary": ("Dictionary",),
    "fitting.fractions": ("Fractions",),
    "fitting.maps": ("Maps",),
    "epg": ("EPG",),
    "files": ("read_images", "read_raw", "write_raw", "read_sequence", "write_maps", "write_sequence"),
    "interpolation": ("Interpolated",),
    "preparation": ("Preparation",),
    "pulse": ("Pulse",),
    "sequence": ("Sequence",),
    "simulator": ("Signals", "Simulator"),
    "surrogate.training.recipes": ("Recipe",),
    "surrogate.simulator": ("Surrogate",),
    "surrogate.training": ("train",),
}


def __getattr__(name: str) -> Any:
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"epgnet.{module_name}"), name)
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"epgnet.{name}"):
        return importlib.import_module(f"epgnet.{name}")
    raise AttributeError(f"module 'epgnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
