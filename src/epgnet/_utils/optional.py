"""Import the libraries that an installation may lack, with an error that says how to get them."""

import importlib
import sys
import warnings
from types import ModuleType

#: The newest Python for which h5py, TensorFlow and numba-cuda publish builds. The markers in
#: `pyproject.toml` leave them out on later versions.
NEWEST_COMPLETE_PYTHON = (3, 14)


def format_install_advice(command: str) -> str:
    """Return the sentence that tells how to get a missing library, given its pip `command`."""
    if sys.version_info[:2] <= NEWEST_COMPLETE_PYTHON:
        return f"Run {command}"
    running_version = "{}.{}".format(*sys.version_info)
    supported_version = "{}.{}".format(*NEWEST_COMPLETE_PYTHON)
    return f"It has no build for Python {running_version} yet: install epgnet on Python {supported_version}"


def import_optional(module_name: str, purpose: str, command: str) -> ModuleType:
    """Import a module without its warnings. `ismrmrd` resets the warning filters, and then triggers some.

    Args:
        module_name: The module to import.
        purpose: The start of the error message, as in `"ISMRMRD files need h5py"`.
        command: The pip command that installs the module.

    Returns:
        The module.

    Raises:
        ModuleNotFoundError: If the module or one of its dependencies is missing.
    """
    try:
        with warnings.catch_warnings(record=True):
            return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        message = f"{purpose} ({error}). {format_install_advice(command)}."
        raise ModuleNotFoundError(message, name=error.name) from error
