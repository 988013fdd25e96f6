"""The committed chapters and pages."""

import ast
import builtins
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import browser
import chapters
import markup
import pytest
import repository
import yaml

import epgnet

CHAPTER_PATHS = sorted(chapters.BOOK_DIRECTORY.glob("*.ipynb"))
parametrize_by_chapter = pytest.mark.parametrize("path", CHAPTER_PATHS, ids=lambda path: path.stem)
SHELL_BLOCK_PATTERN = re.compile(r"(?ms)^```sh\n(.*?)^```$")


@parametrize_by_chapter
def test_chapter_is_committed_normalized_and_executed(path):
    notebook = chapters.read_notebook(path)
    is_normalized = chapters.normalize_notebook(notebook, path.name) == notebook
    assert is_normalized, f"Run `python tools/chapters.py --no-run book/{path.name}`."
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert not re.findall(r"\{[a-z:]+\}`.*|(?:```|:::)\{.*", text)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code_cells), "Run `make chapters`."
    assert not any("myst_nb" in cell.source for cell in code_cells)
    assert not any(map(markup.reports_missing_download, code_cells)), (
        "Run the chapter with its measured data."
    )
    assert path.stat().st_size < 1_500_000


@parametrize_by_chapter
def test_chapter_reports_each_missing_download(path):
    # The build relies on this phrase to remove "Measured" from the captions.
    for cell in chapters.read_notebook(path).cells:
        if cell.cell_type == "code" and re.search(r"except .*Unavailable", cell.source):
            assert markup.MISSING_DOWNLOAD_PHRASE in cell.source, cell.source


def list_copyable_blocks(path):
    """Return the (language, source) of each visible block of a chapter, in execution order."""
    cells = chapters.read_notebook(path).cells
    blocks = []
    for cell in cells:
        if cell.cell_type == "markdown":
            blocks += [("sh", source) for source in SHELL_BLOCK_PATTERN.findall(cell.source)]
        elif "google.colab" in cell.source:
            continue  # it does nothing outside Colab
        elif chapters.HIDDEN_SOURCE_TAGS.isdisjoint(cell.metadata.get("tags", ())):
            is_shell = all(line.startswith("!") for line in cell.source.splitlines())
            blocks.append(("sh", re.sub(r"(?m)^!", "", cell.source)) if is_shell else ("python", cell.source))
    return blocks + [("python", cell["source"]) for cell in markup.build_exercise_cells(cells)]


def analyze_names(source):
    """Return the names that Python `source` defines, and its free names, which earlier blocks must define."""
    defined_names = set()
    used_names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                used_names.add(name)
            case ast.alias(name=name, asname=alias):
                defined_names.add(alias or name.partition(".")[0])
            case ast.Name(id=name) | ast.arg(arg=name) | ast.ExceptHandler(name=name):
                defined_names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                defined_names.add(name)
    return defined_names, used_names - defined_names


@parametrize_by_chapter
def test_copyable_block_is_plain_python_and_uses_only_visible_names(path):
    visible_names = set(dir(builtins))
    for language, source in list_copyable_blocks(path):
        if language == "python":
            defined_names, free_names = analyze_names(source)  # a `!` or `%` line is a SyntaxError
            # Only a missing download calls a `create_fallback_` function, and the text names its folded cell.
            undefined_names = {
                name for name in free_names - visible_names if not name.startswith("create_fallback_")
            }
            assert not undefined_names, source
            visible_names |= defined_names


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [path for path in CHAPTER_PATHS if "sh" in dict(list_copyable_blocks(path))],
    ids=lambda path: path.stem,
)
def test_chapter_with_commands_runs_outside_jupyter(path, tmp_path):
    # The build runs every Python block, but it ignores a command's exit status and skips `sh` blocks.
    program = "\n".join(
        source if language == "python" else f"subprocess.run(['bash', '-ec', {source!r}], check=True)"
        for language, source in list_copyable_blocks(path)
    )
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "-c", f"import subprocess\n{program}"],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    if markup.MISSING_DOWNLOAD_PHRASE in result.stdout:
        pytest.skip(f"The data of {path.name} {markup.MISSING_DOWNLOAD_PHRASE}.")
    assert result.returncode == 0, result.stderr


def test_table_of_contents_lists_every_page():
    assert sorted(browser.list_page_names()) == sorted(
        f"book/{name}" for name in chapters.collect_page_links()
    )


def test_api_page_lists_every_exported_name():
    documented_names = re.findall(
        r":: epgnet\.(\w+)$", (chapters.BOOK_DIRECTORY / "api.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert set(epgnet.__all__) <= set(documented_names)


def test_citation_has_package_version():
    assert yaml.safe_load((repository.ROOT / "CITATION.cff").read_bytes())["version"] == epgnet.__version__


def test_setup_cell_raises_for_placeholder_url(monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", list)
    source = chapters.SETUP_CELL_TEMPLATE.replace("URL", "https://github.com/name.invalid/epgnet")
    python_source = source.partition("    %pip")[0]
    with pytest.raises(AssertionError, match="Set REPOSITORY"):
        exec(python_source, {})


def find_repository_names(root):
    """Return the `owner/name` in each set-up cell, Colab link, clone command and citation."""
    pattern = r'(?:REPOSITORY = \\?"|git clone |git\+|repository-code: )https://github\.com/([\w./-]+)'
    pattern += r"|colab\.research\.google\.com/github/([\w.-]+/[\w.-]+)"
    texts = (path.read_text(encoding="utf-8") for path in repository.list_files_with_url(root))
    return {"".join(groups) for text in texts for groups in re.findall(pattern, text)}


def test_repository_url_is_same_in_all_files():
    assert find_repository_names(repository.ROOT) == {
        repository.load_config()["repository"]["url"].split("/", 3)[3]
    }


def test_set_repository_changes_only_url_and_branch(tmp_path):
    copy_paths = {
        path: tmp_path / path.relative_to(repository.ROOT) for path in repository.list_files_with_url()
    }
    for path, copy_path in copy_paths.items():
        copy_path.parent.mkdir(exist_ok=True)
        shutil.copy(path, copy_path)
    repository.set_repository("https://github.com/a.invalid/fork.git", "v2", tmp_path)
    assert find_repository_names(tmp_path) == {"a.invalid/fork"}
    assert repository.load_config(tmp_path)["repository"] == {
        "url": "https://github.com/a.invalid/fork",
        "branch": "v2",
    }
    quickstart = (tmp_path / "book/quickstart.ipynb").read_bytes()
    assert b"a.invalid/fork/blob/v2/book/quickstart.ipynb" in quickstart
    repository.set_repository(**repository.load_config()["repository"], root=tmp_path)
    assert [
        path.name for path, copy_path in copy_paths.items() if copy_path.read_bytes() != path.read_bytes()
    ] == []


@pytest.mark.parametrize("url", ["", "owner/name", "https://example.org/a/b", 'https://github.com/a/b"; x'])
def test_set_repository_rejects_url_that_colab_cannot_open(url):
    with pytest.raises(ValueError, match="url = "):
        repository.set_repository(url)


@pytest.mark.slow
def test_readme_example_runs_and_saves_its_figures(tmp_path):
    readme = (repository.ROOT / "README.md").read_text(encoding="utf-8")
    example = re.findall(r"(?ms)^```python\n(.*?)^```$", readme)[0]
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} >= set(re.findall(r'savefig\("(.+?)"', example))
