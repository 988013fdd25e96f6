"""The conversion of a chapter's text between MyST and plain Markdown."""

import markup
import pytest
from markdown_it import MarkdownIt

MYST_TEXT = """{glue:text}`error:.1f`% of {term}`atoms <Atom>` and {term}`EPG`;
see {doc}`speed` or {doc}`this <speed>`.

:::{note}
One.

Two.
:::

````{exercise} A title
:label: first
Try $x$.

```python
value = 1
```
````

````{solution} first
:class: dropdown
```python
answer = 2
```
So.
````

```{exercise}
:label: second
Why?
```

```{solution} second
:class: dropdown
Because.
```
"""
PAGE_LINKS = {"speed": ("speed.ipynb", "How fast")}


def convert_to_markdown(text, error_text="0.26"):
    return markup.convert_to_markdown(text, {"error": error_text}, PAGE_LINKS)


def test_convert_to_markdown_renders_values_links_and_collapsed_solutions():
    html = MarkdownIt().render(convert_to_markdown(MYST_TEXT))
    for expected in (
        '">0.3</span>% of <a href="glossary.md" title="Atom">atoms</a>',
        '<a href="speed.ipynb">How fast</a> or <a href="speed.ipynb">this</a>',
        "<blockquote>\n<p><strong>Note</strong></p>\n<p>One.</p>\n<p>Two.</p>\n</blockquote>",
        "<p><strong>Exercise: A title</strong></p>\n<p>Try $x$.</p>",
        "<summary>Solution</summary>\n<p>Because.</p>\n</details>",
    ):
        assert expected in html
    assert "{" not in html


def test_convert_to_myst_restores_roles_and_directives():
    text = markup.convert_to_myst(convert_to_markdown(MYST_TEXT))
    for expected in (
        "{glue:text}`error:.1f`% of {term}`atoms <Atom>`",
        ":::{note}\nOne.\n\nTwo.\n:::",
        "````{exercise} A title\n:label: first\n\nTry $x$.",
        "````{solution} second\n:class: dropdown\n\nBecause.\n````",
    ):
        assert expected in text


def test_convert_to_markdown_changes_only_glued_values_when_repeated():
    markdown = convert_to_markdown(MYST_TEXT)
    assert convert_to_markdown(markdown, "4.0") == markdown.replace(">0.3<", ">4.0<")


@pytest.mark.parametrize("text", [MYST_TEXT, convert_to_markdown(MYST_TEXT)], ids=["myst", "plain"])
def test_build_exercise_cells_takes_blocks_of_exercises_and_solutions(text):
    cells = markup.build_exercise_cells([{"cell_type": "markdown", "source": text}])
    assert [cell["source"] for cell in cells] == ["value = 1\n", "answer = 2\n"]


def create_stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


def test_insert_solution_outputs_omits_exercise_output_and_stderr():
    cell = {"cell_type": "markdown", "source": MYST_TEXT}
    exercise_cells = [
        {"outputs": [create_stream("from the exercise")]},
        {"outputs": [create_stream("from the solution"), create_stream("a warning", "stderr")]},
    ]
    markup.insert_solution_outputs([cell], exercise_cells)
    assert "answer = 2\n```\n\n<!-- output -->\n\n```text\nfrom the solution\n```" in cell["source"]
    assert "from the exercise" not in cell["source"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [("Loaded.", "Measured. B."), ("The scan could not be downloaded.", markup.FALLBACK_CAPTION)],
)
def test_convert_notebook_for_book_replaces_measured_caption_after_missing_download(message, expected):
    captions = ["Measured. A.", "Measured. B.", "Simulated. C."]
    cells = [
        {"cell_type": "code", "metadata": {"mystnb": {"figure": {"caption": caption}}}, "outputs": []}
        for caption in captions
    ]
    cells[1]["outputs"] = [create_stream(message)]
    markup.convert_notebook_for_book({"cells": cells})
    actual = [cell["metadata"]["mystnb"]["figure"]["caption"] for cell in cells]
    assert actual == [captions[0], expected, captions[2]]


@pytest.mark.parametrize("text", ["{glue:text}`nothing`", "{doc}`nothing`"])
def test_convert_to_markdown_keeps_role_with_missing_target(text):
    assert convert_to_markdown(text) == text
