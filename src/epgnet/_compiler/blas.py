"""Keep BLAS to one thread while our own threads use the cores.

After each product, BLAS's idle threads spin for a while. Between our kernels that halves their speed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_user_count = 0
_active_limiter: Any = None


@cache
def _find_blas_libraries() -> Any:
    import scipy.linalg.lapack  # noqa: F401 (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS, as a context or a decorator. The limit is process-wide, so the last user restores it."""
    global _user_count, _active_limiter
    with _lock:
        if not _user_count:
            _active_limiter = _find_blas_libraries().limit(limits=1)
        _user_count += 1
    try:
        yield
    finally:
        with _lock:
            _user_count -= 1
            if not _user_count:
                _active_limiter.restore_original_limits()
