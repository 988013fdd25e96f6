import json
from pathlib import Path

import IPython.display
import myst_nb
import numpy as np
import pytest

from epgnet.book import glue, results, show_source
from epgnet.reference import epg


def test_results_reads_stored_file():
    assert results("design") == json.loads((Path(__file__).parents[1] / "data" / "design.json").read_text())


@pytest.mark.parametrize("name", ["missing", "../data/design", None])
def test_results_error_lists_valid_names(name):
    with pytest.raises(ValueError, match=r"name = .*'design'"):
        results(name)


@pytest.mark.parametrize("display", [False, True])
@pytest.mark.parametrize("value", [1.5, 7, "text"])
def test_glue_publishes_same_output_as_myst_nb(monkeypatch, value, display):
    display_calls = []

    def record_display_call(data, **options):
        display_calls.append((data, options["metadata"]["scrapbook"]))

    monkeypatch.setattr(IPython.display, "display", record_display_call)
    monkeypatch.setattr("myst_nb.ext.glue.ipy_display", record_display_call)
    monkeypatch.setattr(
        "IPython.core.formatters.format_display_data", lambda item: ({"text/plain": repr(item)}, {})
    )
    glue("key", np.array([value])[0], display)
    myst_nb.glue("key", value, display)
    assert display_calls[0] == display_calls[1]


@pytest.mark.parametrize("value", [[1, 2], None])
def test_glue_rejects_non_scalar_value(value):
    with pytest.raises(ValueError, match="value = "):
        glue("key", value)


def test_show_source_displays_code_of_reference_module(monkeypatch):
    bundles = []
    monkeypatch.setattr(IPython.display, "display", lambda data, **options: bundles.append(data))
    show_source(epg.apply_dephasing)
    (bundle,) = bundles
    assert bundle["text/plain"].startswith("def apply_dephasing(")
    assert bundle["text/plain"] in Path(epg.__file__).read_text(encoding="utf-8")
    assert bundle["text/markdown"] == f"```python\n{bundle['text/plain']}```"


@pytest.mark.parametrize("functions", [(), (len,), ("apply_dephasing",)])
def test_show_source_rejects_object_without_python_source(functions):
    with pytest.raises(ValueError, match="functions = "):
        show_source(*functions)
