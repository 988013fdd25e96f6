"""Running a chapter and storing it."""

import subprocess
import sys

import chapters
import markup
import nbformat
import pytest
import repository
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

pytestmark = pytest.mark.slow

SOLUTIONS = """````{solution} first
:class: dropdown
```python
print("Twice:", 2 * value)
```
So.
````

````{solution} second
:class: dropdown
```python
# Simulated: a line.
plt.plot([0, value])
```
````"""
STALE_SOLUTIONS = SOLUTIONS.replace(
    "\nSo.", "\n\n<!-- output -->\n\n```text\nstale\n```\n\n<!-- end of output -->\nSo."
)


def test_refresh_chapter_updates_solution_outputs_and_keeps_imports_visible(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    path = tmp_path / "chapter.ipynb"
    imports = "import matplotlib.pyplot as plt"
    cells = [new_markdown_cell("# Title"), new_code_cell(imports), new_code_cell("value = 21")]
    nbformat.write(new_notebook(cells=[*cells, new_markdown_cell(STALE_SOLUTIONS)]), path)
    chapters.refresh_chapter(path, should_execute=True)

    notebook = chapters.read_notebook(path)
    _, setup_cell, imports_cell, _, solutions_cell = notebook.cells
    assert "%pip" in setup_cell.source
    assert (setup_cell.metadata.tags, imports_cell.source, imports_cell.metadata) == (
        ["remove-cell"],
        imports,
        {},
    )
    assert "```text\nTwice: 42\n```" in solutions_cell.source
    assert "stale" not in solutions_cell.source
    assert "Line2D" not in solutions_cell.source
    assert chapters.normalize_notebook(notebook, path.name) == notebook
    text = markup.convert_notebook_for_book(notebook)["cells"][4]["source"]
    assert "```{figure} data:image/png;base64,iVBOR" in text
    assert "\n\nSimulated: a line.\n```" in text


BUILD_CONFIG = """
import sys

sys.path.insert(0, {tools_directory!r})
extensions = ["markup", "myst_nb", "sphinx_exercise"]
nb_execution_mode = "force"
nb_execution_timeout = 300
"""
FIGURE_SOURCE = """
import matplotlib.pyplot as plt

value = 21
print("The scan could not be downloaded.")
plt.plot([0, 1]);
"""


@pytest.mark.parametrize("is_preview", [False, True], ids=["build", "preview"])
def test_build_refreshes_solution_outputs_and_captions(is_preview, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("EPGNET_PREVIEW", "1" if is_preview else "")
    figure_cell = new_code_cell(FIGURE_SOURCE, metadata={"mystnb": {"figure": {"caption": "Measured line."}}})
    exercises = "".join(f"```{{exercise}}\n:label: {label}\nWhy?\n```\n\n" for label in ("first", "second"))
    cells = [new_markdown_cell("# Title"), figure_cell, new_markdown_cell(exercises + STALE_SOLUTIONS)]
    notebook = new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, tmp_path / "index.ipynb")
    (tmp_path / "conf.py").write_text(BUILD_CONFIG.format(tools_directory=str(repository.ROOT / "tools")))

    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", tmp_path, tmp_path / "_build"]
    subprocess.run([*command, "--define", "exclude_patterns=_build"], check=True)
    page = (tmp_path / "_build/index.html").read_text(encoding="utf-8")
    assert ("stale" in page) == is_preview
    assert ("Twice: 42" in page) != is_preview
    assert (markup.FALLBACK_CAPTION in page) != is_preview
    assert "Measured line" not in page
