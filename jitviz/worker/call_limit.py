"""End a long script between two of its calls, and wind up as if it had ended there by itself."""

from __future__ import annotations

import math
import os
import threading
from time import perf_counter
from typing import Any, Callable

_FEWEST_CALLS = 3
"""With fewer by the time limit, nothing shows that the script makes progress."""


class CallLimit:
    def __init__(self, job: dict[str, Any], wind_up: Callable[[int, bool], None]) -> None:
        """`wind_up` is given the number of calls, and whether it was the time that ran out."""
        self._most = job["max_calls"] or math.inf
        self._deadline = perf_counter() + job["timeout"] if job["may_end_in_time"] else math.inf
        self.made = 0
        """The script's calls so far, of all models."""
        self._wind_up = wind_up
        self._lock = threading.RLock()

    def before_call(self) -> None:
        """It is asked only now, so that the last call's backward pass and step are made."""
        if self.made >= self._most or perf_counter() > self._deadline:
            self._end()
        self.made += 1

    def lift(self) -> None:
        self._most = self._deadline = math.inf

    def _end(self) -> None:
        """No exception is raised: the script's `finally` would take it for the end of its work."""
        is_late = self.made < self._most
        if is_late and self.made < _FEWEST_CALLS:
            return
        with self._lock:  # the script's other threads stop here
            if self._wind_up is not None:
                wind_up, self._wind_up = self._wind_up, None  # type: ignore[assignment]
                try:
                    wind_up(self.made, is_late)
                finally:
                    os._exit(0)
