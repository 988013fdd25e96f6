"""The check that an array fits in memory."""

from types import SimpleNamespace

import psutil
import pytest

from epgnet._utils import memory
from epgnet._utils.memory import GIB, MAX_RESULT_BYTES, check_memory, get_free_memory
from epgnet._utils.messages import format_for_command, format_keyword


@pytest.fixture
def set_free_bytes(monkeypatch):
    return lambda byte_count: monkeypatch.setattr(memory, "get_free_memory", lambda: byte_count)


def test_check_memory_raises_above_limit(set_free_bytes):
    set_free_bytes(100 * GIB)
    check_memory(MAX_RESULT_BYTES, "9 signals", "use fewer")
    with pytest.raises(ValueError, match=r"^9 signals, 16.0 GiB. The limit is 16 GiB: use fewer.$"):
        check_memory(MAX_RESULT_BYTES + 1, "9 signals", "use fewer")
    with pytest.raises(ValueError, match="The limit is 2 GiB"):
        check_memory(3 * GIB, "9 signals", "use fewer", max_bytes=2 * GIB)


def test_check_memory_keeps_margin_of_free_memory(set_free_bytes):
    set_free_bytes(10 * GIB)
    check_memory(8 * GIB, "9 signals", "use fewer")
    with pytest.raises(ValueError, match=r"9.5 GiB. Only 10.0 GiB of memory is free: use fewer"):
        check_memory(19 * GIB // 2, "9 signals", "use fewer")


def test_check_memory_skips_query_for_small_array(monkeypatch):
    monkeypatch.setattr(memory, "get_free_memory", lambda: pytest.fail("The free memory was queried."))
    check_memory(2**20, "9 signals", "use fewer")


def test_check_memory_keeps_keywords_of_subject_and_remedy():
    with pytest.raises(ValueError) as caught:
        check_memory(17 * GIB, format_keyword("grid", "fine"), format_keyword("rank", 8))
    actual = format_for_command(caught.value, {"grid": "fine", "rank": None})
    assert actual == "--grid fine, 17.0 GiB. The limit is 16 GiB: --rank 8."


@pytest.mark.parametrize(
    ("container_limit", "expected_gib"),
    [(None, 10), ("max\n", 10), (f"{4 * GIB}\n", 3), (f"{64 * GIB}\n", 10)],
    ids=["no container", "no limit", "low limit", "high limit"],
)
def test_get_free_memory_adds_swap_within_container_limit(
    monkeypatch, tmp_path, container_limit, expected_gib
):
    limit_path = tmp_path / "memory.max"
    if container_limit is not None:
        limit_path.write_text(container_limit)
    monkeypatch.setattr(memory, "Path", lambda _: limit_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8 * GIB))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=2 * GIB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GIB))
    assert get_free_memory() == expected_gib * GIB
