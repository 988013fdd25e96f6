"""List the names that the autodoc directives of book/api.md document, without building the book.

`python tests/support/api_page.py book/api.md` prints them in the format of `public_api_0.4.0.txt`.
"""

import functools
import inspect
import pkgutil
import re
import sys
from pathlib import Path

_DIRECTIVE_PATTERN = re.compile(r"(?m)^\.\. auto(\w+):: epgnet\.([\w.]+)\n((?: +:.*\n)*)")
_MEMBER_TYPES = (classmethod, staticmethod, property, functools.cached_property)


def resolve_name(name):
    """Return the object at a dotted path below `epgnet`."""
    return functools.reduce(getattr, name.split("."), pkgutil.resolve_name("epgnet"))


def list_documented_names(page_path):
    """Return the dotted paths below `epgnet` that the page shows, in its order."""
    names = []
    for kind, name, option_text in _DIRECTIVE_PATTERN.findall(page_path.read_text(encoding="utf-8")):
        options = {
            option: re.findall(r"\w+", value) for option, value in re.findall(r":([\w-]+):(.*)", option_text)
        }
        if kind == "module":
            names += _list_module_members(name, options)
            continue
        names.append(name)
        if "members" in options:
            members = options["members"] or _list_class_members(name)
            excluded = options.get("exclude-members", ())
            names += [f"{name}.{member}" for member in members if member not in excluded]
    return list(dict.fromkeys(names))


def _list_module_members(module_name, options):
    module = resolve_name(module_name)
    members = options["members"] or getattr(module, "__all__", None)
    if not members:
        members = [
            member
            for member, value in vars(module).items()
            if not member.startswith("_") and getattr(value, "__module__", None) == module.__name__
        ]
    names = []
    for member in members:
        name = f"{module_name}.{member}"
        value = resolve_name(name)
        if member in options.get("exclude-members", ()) or not (callable(value) and value.__doc__):
            continue
        names.append(name)
        if inspect.isclass(value):
            names += [f"{name}.{class_member}" for class_member in _list_class_members(name)]
    return names


def _list_class_members(class_name):
    return [
        member
        for member, value in vars(resolve_name(class_name)).items()
        if not member.startswith("_")
        and (inspect.isfunction(value) or isinstance(value, _MEMBER_TYPES))
        and value.__doc__
    ]


def get_public_signature(value):
    """Return the signature of a function or class without `self` and private parameters, or else None."""
    if inspect.isclass(value):
        if issubclass(value, BaseException) or getattr(value, "_is_protocol", False):
            return None
    elif not inspect.isroutine(value) or isinstance(value, functools.cached_property):
        return None
    signature = inspect.signature(value)
    parameters = [
        parameter
        for name, parameter in signature.parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return signature.replace(parameters=parameters)


def format_entry(name):
    """Return a name, followed by its parameters without defaults or annotations if it has a signature."""
    signature = get_public_signature(resolve_name(name))
    if signature is None:
        return name
    parameters = [
        inspect.Parameter(parameter.name, parameter.kind) for parameter in signature.parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}"


if __name__ == "__main__":
    print("\n".join(map(format_entry, list_documented_names(Path(sys.argv[1])))))
