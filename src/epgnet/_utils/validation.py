"""Argument checks. Each raises `ValueError` with a `Message` that names the argument, value and remedy."""

import numbers

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.messages import Message, format_argument_value
from epgnet._utils.types import Array, BoolArray, FloatArray

SECONDS_REMEDY = "Times are in milliseconds: if this is in seconds, multiply it by 1000."
#: The repr of an invalid value is truncated to this length, so that a large array does not hide the remedy.
_MAX_REPR_LENGTH = 60


def format_value(value: object) -> str:
    """Return the repr of `value`, truncated for an error message."""
    return repr(value)[:_MAX_REPR_LENGTH]


def format_first_invalid(name: str, values: Array, is_invalid: BoolArray) -> Message:
    """Format the first invalid element of an argument.

    Args:
        name: The argument's name.
        values: Its values.
        is_invalid: A mask of the same shape, with at least one True.

    Returns:
        Text such as `tr_ms[3] = 0.012`. A single value has no index.
    """
    index = tuple(int(axis_index) for axis_index in np.argwhere(is_invalid)[0])
    subscript = f"[{', '.join(map(str, index))}]" if values.size > 1 else ""
    return format_argument_value(f"{name}{subscript}", f"{values[index]:g}")


def format_range(values: Array) -> str:
    """Return the minimum and maximum of `values`, as in `5 to 60`, or one number if they are equal."""
    low = values.min()
    high = values.max()
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def check_numeric(name: str, value: object, dtype_kinds: str = "iuf") -> Array:
    """Check that an argument is a number or an array of numbers.

    Args:
        name: The argument's name.
        value: Its value.
        dtype_kinds: The allowed values of NumPy's `dtype.kind`.

    Returns:
        `value` as an array, which is not a copy if `value` is one already.

    Raises:
        ValueError: If `value` is ragged or has another kind of dtype.
    """
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in dtype_kinds:
        expected = "numbers" if "c" in dtype_kinds else "real numbers"
        problem = f"{name} must hold {expected}, got {format_value(value)}."
        raise ValueError(Message(problem, " Pass a number or an array of them."))
    return array


def check_finite(name: str, values: Array) -> None:
    """Check that an argument has no NaN or infinity.

    Args:
        name: The argument's name.
        values: Its values.

    Raises:
        ValueError: If a value is not finite.
    """
    is_invalid = ~np.isfinite(values)
    if is_invalid.any():
        argument = format_first_invalid(name, values, is_invalid)
        raise ValueError(Message(argument, " is not finite. Remove or replace that value."))


def check_range(
    name: str, value: ArrayLike, low: float, high: float, too_low_remedy: str = "", too_high_remedy: str = ""
) -> FloatArray:
    """Check that all values of an argument are in [low, high].

    Args:
        name: The argument's name.
        value: A number or an array.
        low: The minimum.
        high: The maximum.
        too_low_remedy: The remedy for a value below `low`, such as `SECONDS_REMEDY`.
        too_high_remedy: The remedy for a value above `high`.

    Returns:
        A float64 copy of `value`.

    Raises:
        ValueError: If a value is not a finite real number in the range.
    """
    array = check_numeric(name, value).astype(np.float64)
    check_finite(name, array)
    for is_invalid, remedy in ((array < low, too_low_remedy), (array > high, too_high_remedy)):
        if not is_invalid.any():
            continue
        # A remedy assumes a wrong unit, which cannot explain a zero or a wrong sign.
        if not remedy or array[is_invalid][0] <= 0 <= low:
            remedy = "Use a value in that range."
        argument = format_first_invalid(name, array, is_invalid)
        raise ValueError(Message(argument, f" is outside {low:g} to {high:g}. ", remedy))
    return array


def check_scalar(
    name: str, value: object, low: float, high: float, too_low_remedy: str = "", too_high_remedy: str = ""
) -> float:
    """Check that an argument is one number in [low, high].

    Args:
        name: The argument's name.
        value: Its value.
        low: The minimum.
        high: The maximum.
        too_low_remedy: The remedy for a value below `low`.
        too_high_remedy: The remedy for a value above `high`.

    Returns:
        `value` as a float.

    Raises:
        ValueError: If `value` is not one finite real number in the range.
    """
    array = check_range(name, check_numeric(name, value), low, high, too_low_remedy, too_high_remedy)
    if array.ndim:
        raise ValueError(Message(f"{name} has shape {array.shape}. Pass a single number."))
    return float(array)


def check_integer(name: str, value: object, low: int, high: int) -> int:
    """Check that an argument is an integer in [low, high].

    Args:
        name: The argument's name.
        value: Its value.
        low: The minimum.
        high: The maximum.

    Returns:
        `value` as an int.

    Raises:
        ValueError: If `value` is out of range, a bool, or not an integer.
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        argument = format_argument_value(name, format_value(value))
        raise ValueError(Message(argument, f" is not valid. Use an integer from {low:,} to {high:,}."))
    return int(value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Check that an argument is one of several strings.

    Args:
        name: The argument's name.
        value: Its value.
        choices: The allowed strings.

    Returns:
        `value`.

    Raises:
        ValueError: If `value` is not in `choices`.
    """
    if not isinstance(value, str) or value not in choices:
        argument = format_argument_value(name, format_value(value))
        raise ValueError(Message(argument, f" is not valid. Use one of {', '.join(map(repr, choices))}."))
    return value


def check_type(name: str, value: object, expected_type: type, example: str) -> None:
    """Check the type of an argument.

    Args:
        name: The argument's name.
        value: Its value.
        expected_type: A class or a runtime-checkable protocol.
        example: Code for a valid value, which the error message shows.

    Raises:
        ValueError: If `value` is not an instance of `expected_type`, or is itself a class.
    """
    if isinstance(value, type) or not isinstance(value, expected_type):
        problem = f"{name} = {format_value(value)} is not a {expected_type.__name__}."
        raise ValueError(Message(problem, " Pass, for example, ", example, "."))


def copy_read_only(array: Array) -> Array:
    """Return a copy of `array` in memory that cannot be made writable again."""
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
