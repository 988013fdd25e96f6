"""Set the repository's URL in _config.yml and in every other file that holds it."""

import argparse
import re
from pathlib import Path
from typing import Any

import yaml

from epgnet._utils.storage import write_atomically

ROOT = Path(__file__).parents[1]
COLAB_URL = "https://colab.research.google.com/github"
#: _config.yml is last. It is the source of the old URL, so an interrupted change can be run again.
_FILE_PATTERNS = ("book/*.ipynb", "book/*.md", "data/*.md", "*.md", "*.cff", "*.toml", "_config.yml")


def load_config(root: Path = ROOT) -> dict[str, Any]:
    """Return the contents of _config.yml in the directory `root`."""
    return yaml.safe_load((root / "_config.yml").read_text(encoding="utf-8"))


def format_colab_prefix(url: str, branch: str) -> str:
    """Return the Colab URL of a chapter on `branch` of the repository `url`, without the file name."""
    return f"{COLAB_URL}/{url.removeprefix('https://github.com/')}/blob/{branch}/book/"


def list_files_with_url(root: Path = ROOT) -> list[Path]:
    """Return the files under `root` that may hold the repository's URL."""
    return [path for pattern in _FILE_PATTERNS for path in sorted(root.glob(pattern))]


def set_repository(url: str, branch: str | None = None, root: Path = ROOT) -> list[Path]:
    """Replace the repository's URL, and the branch that Colab opens.

    Args:
        url: The new URL, on GitHub.
        branch: The new branch, or None to keep the current one.
        root: The directory of the clone.

    Returns:
        The files that changed.

    Raises:
        ValueError: If `url` or `branch` is malformed.
    """
    old_config = load_config(root)["repository"]
    url = url.rstrip("/").removesuffix(".git")
    branch = branch or old_config["branch"]
    if not re.fullmatch(r"https://github\.com/[\w.-]+/[\w.-]+", url, re.ASCII):
        raise ValueError(
            f"url = {url!r} is not on GitHub, which Colab requires. Use https://github.com/OWNER/NAME."
        )
    if not re.fullmatch(r"\w[\w./-]*", branch, re.ASCII):
        raise ValueError(f"branch = {branch!r} is not a valid branch name. Use, for example, main.")

    old_colab_prefix = format_colab_prefix(old_config["url"], old_config["branch"])
    changed_paths = []
    for path in list_files_with_url(root):
        old_text = path.read_bytes().decode()  # as bytes, to keep the line endings
        text = old_text.replace(old_colab_prefix, format_colab_prefix(url, branch))
        text = re.sub(re.escape(old_config["url"]) + r"(?![\w-])", url, text)
        if path.name == "_config.yml":
            text = re.sub(r"(?m)^  branch: [^\r\n]*", f'  branch: "{branch}"', text)
        if text != old_text:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(text.encode())
            changed_paths.append(path)
    return changed_paths


def main() -> None:
    """Set the repository from the command line, and print the files that changed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="https://github.com/OWNER/NAME")
    parser.add_argument(
        "--branch", help="the branch from which Colab opens the chapters; unchanged by default"
    )
    arguments = parser.parse_args()
    try:
        changed_paths = set_repository(arguments.url, arguments.branch)
    except ValueError as error:
        parser.error(str(error))
    for path in changed_paths:
        print(path.relative_to(ROOT))


if __name__ == "__main__":
    main()
