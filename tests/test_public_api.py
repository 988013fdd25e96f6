"""The names on the API page: those of the last release still work, and all are fully documented."""

import inspect
import re
from pathlib import Path

import pytest
from api_page import get_public_signature, list_documented_names, resolve_name

TESTS_DIRECTORY = Path(__file__).parent
#: The API page of release 0.4.0, as `support/api_page.py` prints it for that release's source.
RELEASED_ENTRIES = (TESTS_DIRECTORY / "support/public_api_0.4.0.txt").read_text("utf-8").splitlines()
DOCUMENTED_CALLABLES = [
    name
    for name in list_documented_names(TESTS_DIRECTORY.parent / "book/api.md")
    if get_public_signature(resolve_name(name)) is not None
]
POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parse_parameters(parameter_text):
    """Return the kind of each parameter in text such as `a, *, b`, by name."""
    parameters = inspect.signature(eval(f"lambda {parameter_text}: None")).parameters
    return {name: parameter.kind for name, parameter in parameters.items()}


def list_positional_names(kinds):
    return [name for name, kind in kinds.items() if kind in POSITIONAL_KINDS]


def list_section_entries(docstring, section):
    """Return the names that a section of a Google-style docstring describes."""
    bodies = re.findall(rf"(?m)^{section}:\n((?:(?:    .*)?\n)+)", docstring + "\n")
    return re.findall(r"(?m)^    (?:\\?\*)*(\w+)(?: \(.*?\))?:", "".join(bodies))


@pytest.mark.parametrize("entry", RELEASED_ENTRIES, ids=lambda entry: entry.partition("(")[0])
def test_released_name_keeps_its_path_and_parameters(entry):
    name, parenthesis, parameter_text = entry.removesuffix(")").partition("(")
    value = resolve_name(name)
    if not parenthesis:
        return
    expected = parse_parameters(parameter_text)
    signature = get_public_signature(value)
    actual = {name: parameter.kind for name, parameter in signature.parameters.items()}
    assert [item for item in actual.items() if item[0] in expected] == list(expected.items())

    # A new parameter must not shift a positional argument.
    expected_positional = list_positional_names(expected)
    assert list_positional_names(actual)[: len(expected_positional)] == expected_positional


@pytest.mark.parametrize("name", DOCUMENTED_CALLABLES)
def test_public_docstring_describes_parameters_and_result(name):
    value = resolve_name(name)
    docstring = inspect.getdoc(value)
    signature = get_public_signature(value)
    described_names = list_section_entries(docstring, "Args")
    if inspect.isclass(value):
        described_names += list_section_entries(docstring, "Attributes")
    missing_names = [name for name in signature.parameters if name not in described_names]
    assert not missing_names

    if not inspect.isclass(value) and signature.return_annotation not in (None, "None"):
        assert re.search(r"(?m)^Returns:\n    \S", docstring), "The docstring has no `Returns:` section."
