"""Run chapters, and store them with their outputs in the form that renders well on Colab and GitHub."""

import argparse
import base64
import copy
import io
import os
import re
import sys
from pathlib import Path

import markup
import nbformat
import repository
from nbformat import NotebookNode
from PIL import Image

from epgnet._utils.storage import write_atomically
from epgnet.book import HIDDEN_MIME_PREFIX
from epgnet.widgets.sliders import WIDGET_MIME_TYPE

BOOK_DIRECTORY = repository.ROOT / "book"
#: The first code cell of every chapter. `URL` is a placeholder for the repository's URL.
SETUP_CELL_TEMPLATE = """# @title Set up
import importlib.metadata

REPOSITORY = "URL"
installed = {package.name: package.version for package in importlib.metadata.distributions()}
if "epgnet" not in installed:
    assert ".invalid/" not in REPOSITORY, "Set REPOSITORY, above, to the address of epgnet's repository."
    keep = ["h5py", "keras", "matplotlib", "numba", "numpy", "scipy", "tensorflow"]
    pins = " ".join(f"{name}=={installed[name]}" for name in keep if name in installed)
    %pip install --quiet "git+{REPOSITORY}" pandas {pins}
"""
#: The book hides the source of a cell with one of these tags, so notebook viewers collapse it too.
HIDDEN_SOURCE_TAGS = {"hide-cell", "hide-input", "remove-cell", "remove-input"}
#: The largest palette of a PNG file.
_PALETTE_SIZE = 256
#: Pillow's `kmeans` argument: the convergence threshold for its refinement of the palette.
_KMEANS_THRESHOLD = 100


def read_notebook(path: Path) -> NotebookNode:
    """Return the notebook at `path`, in format version 4."""
    return nbformat.read(path, as_version=4)


def collect_page_links() -> dict[str, tuple[str, str]]:
    """Return the file name and title of each page, by its name without the suffix."""
    texts = {path: path.read_text(encoding="utf-8") for path in BOOK_DIRECTORY.glob("*.md")}
    texts |= {path: read_notebook(path).cells[0].source for path in BOOK_DIRECTORY.glob("*.ipynb")}
    return {path.stem: (path.name, re.findall(r"(?m)^# (.*)", text)[0]) for path, text in texts.items()}


def _quantize_png(base64_png: str) -> str:
    """Reduce an image to a palette, and to about a third of its size. `make book` renders in full colour."""
    image = Image.open(io.BytesIO(base64.b64decode(base64_png)))
    if image.mode == "P":
        return base64_png
    opaque_image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    # This method bounds the worst error of a colour, where the default leaves bands in a grey scale.
    quantized_image = opaque_image.convert("RGB").quantize(
        _PALETTE_SIZE, Image.Quantize.MAXCOVERAGE, _KMEANS_THRESHOLD, dither=Image.Dither.NONE
    )
    buffer = io.BytesIO()
    quantized_image.save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def _normalize_code_cell(cell: NotebookNode) -> None:
    """Remove timings and stderr, collapse hidden source, quantise images and deactivate sliders, in place."""
    cell.metadata.pop("execution", None)
    if HIDDEN_SOURCE_TAGS & set(cell.metadata.get("tags", ())):
        cell.metadata |= {"cellView": "form", "jupyter": {"source_hidden": True}}  # Colab's, JupyterLab's
    cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    for output in cell.outputs:
        data = output.get("data", {})
        data.pop(WIDGET_MIME_TYPE, None)  # a stored notebook has no kernel that holds the widget
        if "image/png" in data:
            data["image/png"] = _quantize_png(data["image/png"])
            if "text/html" in data:
                data[markup.SLIDER_MIME_TYPE] = data.pop("text/html")


def _write_setup_cell(cells: list[NotebookNode], repository_url: str) -> None:
    """Make the first code cell install the package, hidden in the book. Its other code gets a new cell."""
    index, cell = next((index, cell) for index, cell in enumerate(cells) if cell.cell_type == "code")
    other_source = re.sub(r"(?s)\A.*?%pip install[^\n]*", "", cell.source).strip()
    if other_source:
        new_cell = nbformat.v4.new_code_cell(
            other_source, execution_count=cell.execution_count, outputs=cell.outputs
        )
        cells.insert(index + 1, new_cell)
    cell.update(source=SETUP_CELL_TEMPLATE.replace("URL", repository_url).strip(), outputs=[])
    cell.metadata.tags = ["remove-cell"]


def _write_colab_link(cell: NotebookNode, colab_url: str) -> None:
    """Put the link to Colab below the title in a chapter's first cell, replacing any that it has."""
    title, _, body = re.sub(r"\[Open in Colab\]\(.*\)\s*", "", cell.source).partition("\n")
    cell.source = f"{title}\n\n[Open in Colab]({colab_url})\n\n{body.strip()}"


def _collect_glued_values(code_cells: list[NotebookNode]) -> dict[str, str]:
    """Return the text of each value that a cell passed to `glue`, by its key."""
    return {
        output.metadata.scrapbook.name: output.data.get(f"{HIDDEN_MIME_PREFIX}text/plain")
        or output.data["text/plain"]
        for cell in code_cells
        for output in cell.outputs
        if "scrapbook" in output.get("metadata", ())
    }


def normalize_notebook(notebook: NotebookNode, file_name: str) -> NotebookNode:
    """Convert a chapter to the form in which it is committed.

    Args:
        notebook: The chapter.
        file_name: Its name in `book/`.

    Returns:
        A copy with the Colab link, the current set-up cell, collapsed cells, static images and plain
        Markdown.
    """
    notebook = copy.deepcopy(notebook)
    repository_config = repository.load_config()["repository"]
    _write_setup_cell(notebook.cells, repository_config["url"])
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code_cells:
        _normalize_code_cell(cell)

    colab_prefix = repository.format_colab_prefix(repository_config["url"], repository_config["branch"])
    _write_colab_link(notebook.cells[0], colab_prefix + file_name)
    glued_values = _collect_glued_values(code_cells)
    page_links = collect_page_links()
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = markup.convert_to_markdown(cell.source, glued_values, page_links)
    return notebook


def execute_notebook(notebook: NotebookNode) -> None:
    """Run the cells of `notebook` and then its solutions, whose outputs are inserted into the text."""
    exercise_cells = markup.run_chapter(notebook, repository.load_config()["execute"]["timeout"])
    for cell in exercise_cells:
        _normalize_code_cell(cell)
    markup.insert_solution_outputs(notebook.cells, exercise_cells)


def refresh_chapter(path: Path, should_execute: bool) -> None:
    """Normalise the notebook at `path` in place, after running it if `should_execute`."""
    notebook = read_notebook(path)
    if should_execute:
        execute_notebook(notebook)
    # This must precede the temporary file, which `collect_page_links` would read as a page.
    notebook = normalize_notebook(notebook, path.name)
    with write_atomically(path) as temporary_path:
        nbformat.write(notebook, temporary_path)
    print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB", flush=True)


def main() -> None:
    """Refresh the chapters on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*", type=Path, help="notebooks; all by default")
    parser.add_argument("--no-run", action="store_true", help="keep the stored outputs")
    arguments = parser.parse_args()
    # Jupyter looks for the kernel's Python on the path.
    os.environ |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TQDM_DISABLE": "1",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    for path in arguments.chapters or sorted(BOOK_DIRECTORY.glob("*.ipynb")):
        refresh_chapter(path, should_execute=not arguments.no_run)


if __name__ == "__main__":
    main()
