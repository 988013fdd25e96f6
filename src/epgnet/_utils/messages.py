"""Error messages that name a setting as its reader types it: `te_ms=2` in Python, `--te-ms 2` in a shell.

An exception carries a `Message`, which is the text for Python and also remembers the keywords in it::

    raise ValueError(Message(f"{path} is not DICOM. Leave out ", format_keyword("series"), "."))

The command catches the exception, and calls `format_for_command`. Combine messages with `Message` or
`join_messages`: an f-string or `+` keeps the text for Python alone.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

#: A command's parsed options, by keyword. An option that the user left out is None.
type Options = Mapping[str, object]


@dataclass(frozen=True)
class _Keyword:
    """A keyword that a message recommends, with its `value` unless that is `...`."""

    option_name: str
    python_text: str
    value: object

    def format_for_command(self, options: Options) -> str:
        if self.option_name not in options:
            return self.python_text
        option = self.option_name.replace("_", "-")
        value = self.value
        if value is False:
            return f"--no-{option}"
        if value is ... or value is True:
            return f"--{option}"
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, list):
            value = ",".join(str(item or "") for item in value)
        return f"--{option} {shlex.quote(str(value))}"


@dataclass(frozen=True)
class _InvalidArgument:
    """An argument that a message reports as invalid. It is named as an option only if it was typed as one."""

    option_name: str
    python_text: str
    value_text: str

    def format_for_command(self, options: Options) -> str:
        if options.get(self.option_name) is None:
            return self.python_text
        return f"--{self.option_name.replace('_', '-')} {self.value_text}"


@dataclass(frozen=True)
class _Alternatives:
    """Different text for Python and for the command. The command must have `option_name`, if that is set."""

    option_name: str | None
    python_text: str
    command_text: str

    def format_for_command(self, options: Options) -> str:
        if self.option_name is None or self.option_name in options:
            return _format_text(self.command_text, options)
        return _format_text(self.python_text, options)


type _Part = str | _Keyword | _InvalidArgument | _Alternatives


class Message(str):
    """The concatenation of strings, other messages and the messages of exceptions.

    Attributes:
        parts: The plain strings and the settings that the text consists of.
    """

    parts: tuple[_Part, ...]

    def __new__(cls, *items: _Part | BaseException) -> Self:
        """Concatenate `items`."""
        parts: list[_Part] = []
        for item in items:
            part = get_error_message(item) if isinstance(item, BaseException) else item
            parts.extend(part.parts if isinstance(part, Message) else [part])
        python_text = "".join(part if isinstance(part, str) else part.python_text for part in parts)
        message = super().__new__(cls, python_text)
        message.parts = tuple(parts)
        return message

    def __str__(self) -> str:
        return str.__str__(self)


def get_error_message(error: BaseException) -> str:
    """Return the `Message` that `error` carries, or else its plain text."""
    if len(error.args) == 1 and isinstance(error.args[0], Message):
        return error.args[0]
    return str(error)


def join_messages(separator: str, messages: Iterable[str]) -> Message:
    """Return `separator.join(messages)` as a `Message`."""
    items = [item for message in messages for item in (separator, message)]
    return Message(*items[1:])


def format_keyword(name: str, value: object = ...) -> Message:
    """Return a keyword to recommend, with or without its `value`: `te_ms=2`, or `--te-ms 2`."""
    python_text = f"{name}=" if value is ... else f"{name}={value!r}"
    return Message(_Keyword(name, python_text, value))


def format_argument_value(name: str, value_text: str) -> Message:
    """Return an invalid argument: `te_ms = 0.003`, or `--te-ms 0.003` if it was typed as that option."""
    return Message(_InvalidArgument(name, f"{name} = {value_text}", value_text))


def select_python_or_cli_text(python_text: str, command_text: str, option_name: str | None = None) -> Message:
    """Return text that differs between the interfaces, as do `EPG()` and `--simulator epg`.

    Args:
        python_text: The text for Python. It may be a `Message`.
        command_text: The text for the command. It may be a `Message`.
        option_name: If set, a command without that option shows `python_text`.

    Returns:
        A message that reads as `python_text`.
    """
    return Message(_Alternatives(option_name, python_text, command_text))


def _format_text(text: str, options: Options) -> str:
    parts = Message(text).parts
    return "".join(part if isinstance(part, str) else part.format_for_command(options) for part in parts)


def format_for_command(error: BaseException, options: Options) -> str:
    """Return the message of `error`, with each keyword that is among the command's `options` as an option."""
    return _format_text(get_error_message(error), options)


@contextmanager
def rename_options(**option_names: str) -> Iterator[None]:
    """Make an error raised in this context name other options, as in `rename_options(times="repeat")`."""
    try:
        yield
    except ValueError as error:
        message = get_error_message(error)
        if isinstance(message, Message):
            error.args = (_rename_options_in_text(message, option_names),)
        raise


def _rename_options_in_text(text: str, option_names: Mapping[str, str]) -> Message:
    return Message(*(_rename_option(part, option_names) for part in Message(text).parts))


def _rename_option(part: _Part, option_names: Mapping[str, str]) -> _Part:
    if isinstance(part, str):
        return part
    if isinstance(part, _Alternatives):
        part = replace(
            part,
            python_text=_rename_options_in_text(part.python_text, option_names),
            command_text=_rename_options_in_text(part.command_text, option_names),
        )
    if part.option_name is None or part.option_name not in option_names:
        return part
    return replace(part, option_name=option_names[part.option_name])
