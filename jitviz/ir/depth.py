"""Room to recurse: real models nest modules and blocks some hundreds deep."""

import contextlib
import sys
import threading
from collections.abc import Iterator

_FRAMES = 12_000


class _Holders:
    lock = threading.Lock()
    count = 0
    limit_before = 0


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    # The limit belongs to the process, so only the last thread to leave puts it back.
    with _Holders.lock:
        if not _Holders.count:
            _Holders.limit_before = sys.getrecursionlimit()
            sys.setrecursionlimit(max(_Holders.limit_before, _FRAMES))
        _Holders.count += 1
    try:
        yield
    finally:
        with _Holders.lock:
            _Holders.count -= 1
            if not _Holders.count:
                sys.setrecursionlimit(_Holders.limit_before)
