"""Error messages that name a setting in Python's syntax or in the command's."""

import copy
import pickle
import traceback

import numpy as np
import pytest

from epgnet._utils import validation
from epgnet._utils.messages import (
    Message,
    format_argument_value,
    format_for_command,
    format_keyword,
    get_error_message,
    join_messages,
    rename_options,
    select_python_or_cli_text,
)

OPTIONS = {"te_ms": 0.003, "tr_ms": None, "columns": None, "magnitude": None, "b1_variable": None}


def format_as_command(message):
    return format_for_command(ValueError(message), OPTIONS)


def raise_with_renamed_options(error, **option_names):
    with pytest.raises(type(error)) as caught, rename_options(**option_names):
        raise error
    return caught.value


@pytest.mark.parametrize(
    ("arguments", "python_text", "command_text"),
    [
        (["te_ms"], "te_ms=", "--te-ms"),
        (["te_ms", 2], "te_ms=2", "--te-ms 2"),
        (["columns", ["flip", None]], "columns=['flip', None]", "--columns flip,"),
        (["columns", {"a b": "tr"}], "columns={'a b': 'tr'}", "--columns 'a b=tr'"),
        (["magnitude", True], "magnitude=True", "--magnitude"),
        (["magnitude", False], "magnitude=False", "--no-magnitude"),
        (["variable", "x"], "variable='x'", "--b1-variable x"),
        (["device", "cpu"], "device='cpu'", "device='cpu'"),
    ],
)
def test_format_keyword_uses_cli_or_python_syntax(arguments, python_text, command_text):
    error = raise_with_renamed_options(ValueError(format_keyword(*arguments)), variable="b1_variable")
    assert format_for_command(error, OPTIONS) == command_text
    assert str(error) == python_text


def test_format_argument_value_names_option_only_if_it_was_passed():
    assert format_argument_value("te_ms", "3") == "te_ms = 3"
    assert format_as_command(format_argument_value("te_ms", "3")) == "--te-ms 3"
    assert format_as_command(format_argument_value("tr_ms", "3")) == "tr_ms = 3"


@pytest.mark.parametrize(
    ("option_name", "expected"), [(None, "command"), ("tr_ms", "command"), ("device", "python")]
)
def test_select_python_or_cli_text_requires_option_in_command(option_name, expected):
    message = select_python_or_cli_text("python", "command", option_name)
    assert message == "python"
    assert format_as_command(message) == expected


def test_message_keeps_keywords_of_nested_messages():
    keywords = join_messages(" or ", [format_keyword("te_ms", 2), "nothing", format_keyword("tr_ms")])
    message = Message("Pass ", select_python_or_cli_text(keywords, Message("only ", keywords)), ".")
    assert message == "Pass te_ms=2 or nothing or tr_ms=."
    assert format_as_command(message) == "Pass only --te-ms 2 or nothing or --tr-ms."


def test_join_messages_of_no_items_is_empty():
    assert join_messages(", ", []) == ""


def test_message_keeps_keywords_of_wrapped_exception():
    cause = ValueError(Message("Pass ", format_keyword("te_ms", 2), "."))
    message = Message("scan.csv: ", cause)
    assert message == "scan.csv: Pass te_ms=2."
    assert format_as_command(message) == "scan.csv: Pass --te-ms 2."


@pytest.mark.parametrize("error", [ValueError(), KeyError("te_ms"), OSError(2, "No such file", "scan.csv")])
def test_message_uses_str_of_plain_exception(error):
    assert Message("Failed: ", error) == f"Failed: {error}"
    assert get_error_message(error) == format_for_command(error, OPTIONS) == str(error)


def test_rename_options_applies_inside_alternatives():
    command_text = Message("add ", format_keyword("variable"))
    error = ValueError(select_python_or_cli_text("python", command_text, "variable"))
    error = raise_with_renamed_options(error, variable="b1_variable")
    assert format_for_command(error, OPTIONS) == "add --b1-variable"
    assert str(error) == "python"


def test_rename_options_renames_invalid_argument_and_no_other():
    message = Message(format_argument_value("echo_ms", "3"), ", ", format_keyword("tr_ms"))
    error = raise_with_renamed_options(ValueError(message), echo_ms="te_ms")
    assert format_for_command(error, OPTIONS) == "--te-ms 3, --tr-ms"
    assert str(error) == "echo_ms = 3, tr_ms="


def test_rename_options_leaves_plain_error_unchanged():
    assert raise_with_renamed_options(ValueError("variable", 2), variable="te_ms").args == ("variable", 2)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_error_with_message_keeps_both_texts_when_duplicated(duplicate):
    message = Message(
        format_argument_value("te_ms", "3"),
        ": use ",
        select_python_or_cli_text("EPG()", format_keyword("tr_ms")),
    )
    error = duplicate(ValueError(message))
    assert str(error) == "te_ms = 3: use EPG()"
    assert format_for_command(error, OPTIONS) == "--te-ms 3: use --tr-ms"


def test_error_with_message_prints_python_text_in_traceback():
    error = ValueError(Message("Pass ", format_keyword("te_ms", 2), "."))
    assert traceback.format_exception(error) == ["ValueError: Pass te_ms=2.\n"]
    assert repr(error) == "ValueError('Pass te_ms=2.')"


@pytest.mark.parametrize(
    ("call", "expected_start"),
    [
        (lambda: validation.check_finite("te_ms", np.array(np.nan)), "--te-ms nan is not finite"),
        (lambda: validation.check_range("te_ms", 0.003, 1, 9), "--te-ms 0.003 is outside 1 to 9"),
        (lambda: validation.check_range("te_ms", [2, 0.003], 1, 9), "te_ms[1] = 0.003 is outside"),
        (lambda: validation.check_integer("te_ms", 0.003, 1, 9), "--te-ms 0.003 is not valid"),
        (lambda: validation.check_choice("te_ms", "x", ("a",)), "--te-ms 'x' is not valid"),
        (
            lambda: validation.check_scalar("x", 10, 1, 9, "", format_keyword("tr_ms")),
            "x = 10 is outside 1 to 9. --tr-ms",
        ),
        (
            lambda: validation.check_type("x", 1, str, format_keyword("tr_ms")),
            "x = 1 is not a str. Pass, for example, --tr-ms.",
        ),
    ],
)
def test_validation_error_names_options_for_command(call, expected_start):
    with pytest.raises(ValueError) as caught:
        call()
    assert format_for_command(caught.value, OPTIONS).startswith(expected_start)
