"""Sharing the main thread: between a run and its painting, and with the user's interrupt."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

_REST_FOR_EACH_SECOND = 2.0
_LONGEST_REST = 2.0


class Pace:
    """A paint costs more as a run grows. At a fixed rate, the total would grow as the square."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._due = clock()

    def perhaps(self, paint: Callable[[], None]) -> None:
        if (started := self._clock()) >= self._due:
            paint()
            ended = self._clock()
            self._due = ended + min(_REST_FOR_EACH_SECOND * (ended - started), _LONGEST_REST)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt within takes effect at the end."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)
