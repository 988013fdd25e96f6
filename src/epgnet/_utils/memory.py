"""The one check that an array fits, before it is allocated or loaded."""

from contextlib import suppress
from pathlib import Path

from epgnet._utils.messages import Message

GIB = 2**30
#: The largest result of one call. A dictionary of a million complex atoms of 2,000 samples fits.
MAX_RESULT_BYTES = 16 * GIB
#: Smaller arrays skip the query for free memory, which would slow down small calls.
_MIN_QUERIED_BYTES = 2**28
#: An array may take this fraction of the free memory. The rest is for temporary arrays.
_MAX_FREE_FRACTION = 0.9


def get_free_memory() -> int:
    """Return the bytes that this process can still allocate, within any container that it runs in."""
    import psutil

    free_bytes = psutil.virtual_memory().available + psutil.swap_memory().free
    with suppress(OSError, ValueError):  # no container, or no limit
        container_bytes = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free_bytes = min(free_bytes, container_bytes - psutil.Process().memory_info().rss)
    return int(free_bytes)


def check_memory(byte_count: int, subject: str, remedy: str, max_bytes: int = MAX_RESULT_BYTES) -> None:
    """Check an array's size against a limit and against the free memory.

    Args:
        byte_count: The size of the array.
        subject: The start of the error message, as in `"t1_ms and t2_ms give 9,000 signals"`.
        remedy: The end of the error message, as in `"use fewer at a time"`.
        max_bytes: The limit.

    Raises:
        ValueError: If the array is too large.
    """
    if byte_count > max_bytes:
        cause = f"The limit is {max_bytes / GIB:g} GiB"
    elif byte_count > _MIN_QUERIED_BYTES and byte_count > _MAX_FREE_FRACTION * get_free_memory():
        cause = f"Only {get_free_memory() / GIB:.1f} GiB of memory is free"
    else:
        return
    raise ValueError(Message(subject, f", {byte_count / GIB:,.1f} GiB. {cause}: ", remedy, "."))
