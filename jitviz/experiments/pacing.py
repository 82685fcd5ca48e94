"""Sharing the main thread: between a run and its painting, and with the user's interrupt."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_REST_FOR_EACH_SECOND = 2.0
_LONGEST_REST = 2.0

STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


class Pace:
    """A paint costs more as a run grows. At a fixed rate, the total would grow as the square."""

    def __init__(
        self, clock: Callable[[], float] = time.perf_counter, is_unasked: bool = False
    ) -> None:
        """Paints that a browser did not ask for come ever more seldom, as it may not keep up."""
        self._clock = clock
        self._is_unasked = is_unasked
        self._began = self._due = clock()

    def paint_if_due(self, paint: Callable[[], None]) -> None:
        if (started := self._clock()) >= self._due:
            paint()
            ended = self._clock()
            rest = min(_REST_FOR_EACH_SECOND * (ended - started), _LONGEST_REST)
            if self._is_unasked:
                rest = max(rest, min(0.25 + (ended - self._began) / 20, 1.0))
            self._due = ended + rest


@contextlib.contextmanager
def uninterrupted(at_once: Callable[[], None] = lambda: None) -> Iterator[None]:
    """An interrupt within takes effect at the end, apart from `at_once`."""
    is_main = threading.current_thread() is threading.main_thread()
    handled = [each for each in STOP_SIGNALS if is_main and callable(signal.getsignal(each))]
    held: list[int] = []

    def hold(number: int, frame: object) -> None:
        held.append(number)
        at_once()

    try:
        with handling(handled, hold):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextlib.contextmanager
def handling(signals: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for number in signals:
            undo.callback(signal.signal, number, signal.signal(number, handler))
        yield
