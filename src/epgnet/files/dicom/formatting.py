"""Format the values of a series for error messages."""

from epgnet._utils.types import FloatArray

#: Enough values to show a pattern, in a message of a few lines.
_MAX_VALUE_COUNT = 12


def format_values(values: FloatArray) -> str:
    """Format the first values of a list.

    Args:
        values: A 1-D array.

    Returns:
        Text such as `10, 20, 30`, which ends in `...` if values were omitted.
    """
    text = ", ".join(f"{value:g}" for value in values[:_MAX_VALUE_COUNT])
    return f"{text}, ..." if values.size > _MAX_VALUE_COUNT else text
