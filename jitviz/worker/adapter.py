"""The worker's side of a front end."""

from __future__ import annotations

from typing import Any

from .watch import Watcher


class Adapter:
    """Its constructor wraps what the script will call, once torch is imported.

    A front end names the module of its adapter, and that module names the class as ADAPTER.
    `watcher.calls.wrap` times calls, and `watcher.spans.timed` anything else.
    """

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def apply_setting(self, name: str, value: Any) -> tuple[bool, str] | None:
        """Whether it took effect, and why not or not fully. None if it is not this adapter's."""
        return None

    def finish(self) -> None:
        """Called once the script has ended, and the probes have finished."""
