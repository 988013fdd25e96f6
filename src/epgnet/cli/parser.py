"""The parser of the command line, with one subparser for each module in `commands`."""

import argparse
import importlib
import pkgutil
from typing import Any, NoReturn

import epgnet
from epgnet.cli import commands


class _OneLineErrorParser(argparse.ArgumentParser):
    """A parser that reports a usage error in one line, and accepts no abbreviated options."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line. Its result has the chosen command's `run_command`."""
    parser = _OneLineErrorParser(
        prog="epgnet",
        description="Fast MR signal simulation and fingerprinting.",
        epilog="examples:\n  epgnet demo\n  epgnet dictionary --help",
    )
    parser.add_argument("--version", action="version", version=f"epgnet {epgnet.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, title="commands")
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{name}")
        summary = str(module.__doc__)
        command_parser = subparsers.add_parser(
            name,
            prog=f"epgnet {name}",
            usage=f"epgnet {name} {module.USAGE}",
            help=summary[0].lower() + summary[1:].removesuffix("."),
            description=summary,
            epilog="examples:" + "".join(f"\n  epgnet {name} {example}" for example in module.EXAMPLES),
        )
        module.add_options(command_parser)
        command_parser.set_defaults(run_command=module.run_command)
    return parser
