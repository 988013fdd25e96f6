"""A recurrent network that learns the EPG model.

The modules here run a trained network, with NumPy and Numba alone: `simulator` selects a `model`, `encoding`
defines its inputs and outputs, `inference` calls the `kernels`, and `validation` compares the result with
EPG. Three subpackages create a network: `data` simulates examples, `network` is the Keras model with its
optimiser, and `training` combines them.

Three terms recur. The *outputs* are the signal and its derivatives. The *channels* are their real parts,
followed by any imaginary parts. The *coefficients* are what the last layer computes: several per channel.
"""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Import the public subpackages `data` and `network` on first use."""
    if name in ("data", "network"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
