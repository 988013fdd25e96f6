"""What the book's chapters need in order to run anywhere: stored results, numbers and source code."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import IPython.display
import numpy as np

from epgnet._utils import validation

#: MyST-NB's prefix on the MIME type of an output that is stored but not displayed.
HIDDEN_MIME_PREFIX = "application/papermill.record/"


def results(name: str) -> dict[str, Any]:
    """Read the stored results of a benchmark.

    Args:
        name: The benchmark, such as `"speed"`.

    Returns:
        The contents of the repository's `data/<name>.json`.

    Raises:
        ValueError: If there is no such file. The message lists the valid names.
    """
    package_directory = Path(__file__).parent
    results_directory = package_directory / "results"  # a wheel contains a copy
    if not results_directory.is_dir():
        results_directory = package_directory.parents[1] / "data"
    valid_names = tuple(sorted(path.stem for path in results_directory.glob("*.json")))
    validation.check_choice("name", name, valid_names)
    return json.loads((results_directory / f"{name}.json").read_text(encoding="utf-8"))


def glue(name: str, value: float | str, display: bool = False) -> None:
    """Record a number or a string for the text of a chapter, as `myst_nb.glue` does, without needing Sphinx.

    Args:
        name: The key by which the text refers to it.
        value: A Python or NumPy scalar.
        display: Also show it under the cell.

    Raises:
        ValueError: If `value` is not one real number or string.
    """
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "biufU":
        raise ValueError(
            f"value = {value!r:.60} is not a real scalar or a string. Pass one number or string."
        )
    mime_prefix = "" if display else HIDDEN_MIME_PREFIX
    IPython.display.display(
        {f"{mime_prefix}text/plain": repr(array.item())},
        metadata={"scrapbook": {"name": name, "mime_prefix": mime_prefix}},
        raw=True,
    )


def show_source(*functions: Callable[..., object]) -> None:
    """Display the source code of functions under a notebook's cell, so that a chapter needs no copy of it.

    Args:
        *functions: Functions that are written in Python, such as those of `epgnet.reference`.

    Raises:
        ValueError: If `functions` is empty, or holds anything else.
    """
    if not functions or not all(inspect.isfunction(function) for function in functions):
        raise ValueError(
            f"functions = {functions!r:.60}. Pass one or more functions that are written in Python."
        )
    source = "\n\n".join(inspect.getsource(function) for function in functions)
    IPython.display.display({"text/markdown": f"```python\n{source}```", "text/plain": source}, raw=True)
