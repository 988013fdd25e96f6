"""The `epgnet` command."""

import sys
from collections.abc import Sequence

from epgnet._utils.messages import Options, format_for_command
from epgnet.cli.parser import build_parser

#: The shell's convention for a process that SIGINT ended.
_INTERRUPTED_EXIT_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and report any error in one line on standard error.

    Args:
        arguments: The command line after the program's name. By default, that of the process.

    Returns:
        The exit status: 0, 1 after an error, or 130 after an interrupt.

    Raises:
        SystemExit: After `--help` or `--version`, or with status 2 if `arguments` cannot be parsed.
    """
    options = build_parser().parse_args(arguments)
    try:
        options.run_command(options)
    except KeyboardInterrupt:
        resume_hint = " Give the same command again to continue." if options.command == "train" else ""
        print(f"\nepgnet {options.command}: interrupted.{resume_hint}", file=sys.stderr)
        return _INTERRUPTED_EXIT_STATUS
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"epgnet {options.command}: {_format_error(error, vars(options))}", file=sys.stderr)
        return 1
    return 0


def _format_error(error: Exception, options: Options) -> str:
    """Return the message of `error` as one line, with keywords spelled as the command's `options`."""
    message = format_for_command(error, options)
    if isinstance(error, MemoryError):
        message = f"Out of memory. {message}"
    return " ".join(message.splitlines())
