"""Convert a chapter's text between MyST, which the book needs, and Markdown that Colab and GitHub render.

Notebooks are stored in plain Markdown. As a Sphinx extension, this module runs each one and its exercises,
and converts it to MyST. MyST-NB cannot refresh a solution's output, as it parses text before it runs code.
"""

import html
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping

import nbformat
from myst_nb.core.variables import format_plain_text
from nbclient import NotebookClient
from nbformat import NotebookNode
from sphinx.application import Sphinx
from sphinx.util import logging

#: A stored slider has a MIME type that no viewer supports, so that viewers fall back to its static image.
SLIDER_MIME_TYPE = "text/vnd.epgnet.slider"
#: A chapter prints this phrase when it continues without its measured data.
MISSING_DOWNLOAD_PHRASE = "could not be downloaded"
#: From that cell on, this replaces each caption that starts with "Measured".
FALLBACK_CAPTION = f"Simulated substitute. The data that the text describes {MISSING_DOWNLOAD_PHRASE}."
_EXERCISE_KINDS = ("exercise", "solution")
_CODE_BLOCK_PATTERN = re.compile(r"(?ms)^```python\n(.*?)^```$")
_OUTPUT_BLOCK_PATTERN = re.compile(r"(?s)\s*<!-- output -->.*?<!-- end of output -->")
_DIRECTIVE_PATTERN = re.compile(
    r"^(?P<fence>`{3,}|:{3,})\{(?P<kind>exercise|solution|note|tip|warning)\} *(?P<argument>[^\n]*)\n"
    r"(?P<options>(?::\w+:[^\n]*\n)*)(?P<body>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


def _convert_directive_to_markdown(match: re.Match[str]) -> str:
    """Return a solution as `<details>`, an exercise between comments, and an admonition as a block quote."""
    kind = match["kind"]
    argument = match["argument"]
    body = match["body"].strip()
    if kind == "solution":
        return f'<details data-solution="{argument}"><summary>Solution</summary>\n\n{body}\n\n</details>'
    if kind == "exercise":
        label = "".join(re.findall(r":label: *(\S+)", match["options"]))
        title = f"Exercise: {argument}" if argument else "Exercise"
        return f"<!-- exercise {label} -->\n\n**{title}**\n\n{body}\n\n<!-- end of exercise -->"
    lines = [f"**{kind.title()}**", "", *f"{argument}\n{body}".strip().split("\n")]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def convert_to_markdown(
    text: str, glued_values: Mapping[str, str], page_links: Mapping[str, tuple[str, str]]
) -> str:
    """Convert a cell's text to plain Markdown.

    Args:
        text: MyST, or an earlier result of this function.
        glued_values: The text of each glued value, by its key.
        page_links: The file name and title of each page, by its name.

    Returns:
        The Markdown. A reference to a missing key or page stays in MyST, so that the book's build reports it.
    """

    def convert_glue_role(match: re.Match[str]) -> str:
        key, _, format_spec = match[1].partition(":")
        if key not in glued_values:
            return match[0]
        value_text = format_plain_text(glued_values[key], format_spec or "s")
        return f'<span data-glue="{match[1]}">{html.escape(value_text)}</span>'

    def convert_link_role(match: re.Match[str]) -> str:
        role, label, explicit_target = match.groups()
        target = explicit_target or label
        if role == "term":
            return f'[{label}](glossary.md "{target}")'
        if target not in page_links:
            return match[0]
        file_name, title = page_links[target]
        return f"[{label if explicit_target else title}]({file_name})"

    text = re.sub(r"\{glue:text\}`([^`]+)`", convert_glue_role, convert_to_myst(text))
    text = re.sub(r"\{(term|doc)\}`([^`<]+?)(?:\s*<([^`>]+)>)?`", convert_link_role, text)
    return _DIRECTIVE_PATTERN.sub(_convert_directive_to_markdown, text)


def _convert_quote_to_admonition(match: re.Match[str]) -> str:
    """Return a block quote with a bold title as the MyST admonition of that name."""
    body = re.sub(r"(?m)^> ?", "", match[2])
    return f":::{{{match[1].lower()}}}{body}\n:::"


def convert_to_myst(text: str) -> str:
    """Invert `convert_to_markdown` on `text`, except for links to pages, which are valid MyST."""
    for pattern, replacement in (
        (r'<span data-glue="([^"]+)">[^<]*</span>', r"{glue:text}`\1`"),
        (r'\[([^\[\]]+)\]\(glossary\.md "([^"]+)"\)', r"{term}`\1 <\2>`"),
        (r"^> \*\*(Note|Tip|Warning)\*\*\n>((?:\n>[^\n]*)+)", _convert_quote_to_admonition),
        (
            r"<!-- exercise (\S*) -->\s+\*\*Exercise(?::( [^\n]*))?\*\*\s+(.*?)\s+<!-- end of exercise -->",
            r"````{exercise}\2\n:label: \1\n\n\3\n````",
        ),
        (
            r'<details data-solution="([^"]+)"><summary>Solution</summary>\s+(.*?)\s+</details>',
            r"````{solution} \1\n:class: dropdown\n\n\2\n````",
        ),
    ):
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE | re.DOTALL)
    return text


def _extract_exercise_sources(text: str) -> list[str]:
    """Return the source of each Python block in the exercises and solutions of a cell's text."""
    directives = _DIRECTIVE_PATTERN.finditer(convert_to_myst(text))
    bodies = [directive["body"] for directive in directives if directive["kind"] in _EXERCISE_KINDS]
    return [source for body in bodies for source in _CODE_BLOCK_PATTERN.findall(body)]


def build_exercise_cells(cells: list[dict]) -> list[dict]:
    """Return a code cell for each Python block in the exercises and solutions among a chapter's `cells`."""
    texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"]
    sources = [source for text in texts for source in _extract_exercise_sources(text)]
    return [
        {
            "cell_type": "code",
            "metadata": {},
            "execution_count": None,
            "id": f"exercise-{index}",
            "source": source,
            "outputs": [],
        }
        for index, source in enumerate(sources)
    ]


def run_chapter(notebook: NotebookNode, timeout_s: int) -> list[NotebookNode]:
    """Run a chapter in an empty directory, and then the Python blocks of its exercises and solutions.

    Args:
        notebook: The chapter. Its cells receive their outputs.
        timeout_s: The time limit for each cell.

    Returns:
        The executed cells of `build_exercise_cells`.

    Raises:
        nbclient.exceptions.CellExecutionError: If a cell or a block raises an exception.
    """
    cells = notebook.cells
    exercise_cells = nbformat.from_dict(build_exercise_cells(cells))
    notebook.cells = cells + exercise_cells
    with tempfile.TemporaryDirectory() as working_directory:
        NotebookClient(notebook, timeout=timeout_s, coalesce_streams=True).execute(cwd=working_directory)
    notebook.cells = cells
    notebook.metadata.pop("widgets", None)
    return exercise_cells


def _format_outputs(outputs: list[dict], caption: str, attachments: dict[str, dict]) -> list[str]:
    """Return a code block's text output and images as Markdown blocks, adding the images to `attachments`."""
    # The value of a block that draws is a Matplotlib artist, whose repr is omitted.
    has_image = any("image/png" in output.get("data", {}) for output in outputs)
    text = ""
    image_blocks = []
    for output in outputs:
        data = output.get("data", {})
        if "image/png" in data:
            file_name = f"figure-{len(attachments)}.png"
            attachments[file_name] = {"image/png": data["image/png"]}
            image_blocks.append(f"![{caption}](attachment:{file_name})\n\n*{caption}*")
        elif "text/plain" in data and not has_image:
            text += f"{data['text/plain']}\n"
        elif output.get("name") == "stdout":
            text += output["text"]
    text_blocks = [f"```text\n{text.rstrip()}\n```"] if text.strip() else []
    return text_blocks + image_blocks


def insert_solution_outputs(cells: list[dict], exercise_cells: list[dict]) -> None:
    """Write the outputs of the executed `exercise_cells` below the solutions' code in `cells`, in place."""
    block_outputs = (cell["outputs"] for cell in exercise_cells)
    for cell in cells:
        if cell["cell_type"] == "markdown":
            _insert_cell_outputs(cell, block_outputs)


def _insert_cell_outputs(cell: dict, block_outputs: Iterator[list[dict]]) -> None:
    """Replace the outputs in the solutions of `cell`, consuming one of `block_outputs` for each block."""
    attachments: dict[str, dict] = {}

    def append_outputs(code_match: re.Match[str]) -> str:
        caption = " ".join(re.findall(r"\A# *(.*)", code_match[1]))  # the comment on the first line
        blocks = _format_outputs(next(block_outputs), caption, attachments)
        if not blocks:
            return code_match[0]
        return "\n\n".join([code_match[0], "<!-- output -->", *blocks, "<!-- end of output -->"])

    def update_directive(match: re.Match[str]) -> str:
        if match["kind"] == "solution":
            return _CODE_BLOCK_PATTERN.sub(append_outputs, match[0])
        if match["kind"] == "exercise":  # its output could reveal the answer
            for _ in _CODE_BLOCK_PATTERN.finditer(match[0]):
                next(block_outputs)
        return match[0]

    text = convert_to_myst(_OUTPUT_BLOCK_PATTERN.sub("", cell["source"]))
    cell["source"] = _DIRECTIVE_PATTERN.sub(update_directive, text)
    cell.pop("attachments", None)
    if attachments:
        cell["attachments"] = attachments


def _inline_attachments(text: str, attachments: dict[str, dict]) -> str:
    """Replace each attached image by a figure with a data URL, since Sphinx does not read attachments."""

    def format_figure(match: re.Match[str]) -> str:
        caption, file_name = match.groups()
        base64_png = "".join(attachments[file_name]["image/png"]).replace("\n", "")
        alt_text = json.dumps(caption.replace("$", ""), ensure_ascii=False)
        return f"```{{figure}} data:image/png;base64,{base64_png}\n:alt: {alt_text}\n\n{caption}\n```"

    return re.sub(r"!\[(.*)\]\(attachment:(.*)\)\n\n\*.*\*", format_figure, text)


def reports_missing_download(cell: dict) -> bool:
    """Return whether `cell` printed `MISSING_DOWNLOAD_PHRASE`."""
    return any(
        MISSING_DOWNLOAD_PHRASE in "".join(output.get("text", "")) for output in cell.get("outputs", ())
    )


def _replace_measured_captions(cells: list[dict]) -> None:
    """Give `FALLBACK_CAPTION` to each "Measured" figure from the first missing download on, in place."""
    is_download_missing = False
    for cell in cells:
        is_download_missing |= reports_missing_download(cell)
        figure_options = cell.get("metadata", {}).get("mystnb", {}).get("figure", {})
        if is_download_missing and figure_options.get("caption", "").startswith("Measured"):
            figure_options["caption"] = FALLBACK_CAPTION


def convert_notebook_for_book(notebook: dict) -> dict:
    """Convert a stored chapter for Sphinx.

    Args:
        notebook: The chapter's JSON, which is modified in place.

    Returns:
        `notebook`, in MyST, with active sliders, and marked so that MyST-NB does not run it.
    """
    notebook.setdefault("metadata", {}).setdefault("mystnb", {})["execution_mode"] = "off"
    _replace_measured_captions(notebook["cells"])
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            text = convert_to_myst("".join(cell["source"]))
            cell["source"] = _inline_attachments(text, cell.pop("attachments", {}))
        for output in cell.get("outputs", ()):
            if SLIDER_MIME_TYPE in output.get("data", ()):
                output["data"]["text/html"] = output["data"].pop(SLIDER_MIME_TYPE)
    return notebook


def _convert_source(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Run and convert each notebook as Sphinx reads it. `EPGNET_PREVIEW` keeps the stored outputs."""
    if not str(app.env.doc2path(document_name)).endswith(".ipynb"):
        return
    notebook = nbformat.reads(source[0], as_version=4)
    if not os.environ.get("EPGNET_PREVIEW"):
        logging.getLogger(__name__).info("Running %s", document_name)
        exercise_cells = run_chapter(notebook, app.config.nb_execution_timeout)
        insert_solution_outputs(notebook.cells, exercise_cells)
    source[0] = json.dumps(convert_notebook_for_book(notebook))


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension with Sphinx."""
    app.connect("source-read", _convert_source)
    return {"parallel_read_safe": True}
