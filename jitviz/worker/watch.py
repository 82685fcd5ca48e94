"""Set the watchers on a freshly imported torch, and wind up when the script has ended."""

from __future__ import annotations

import time
from typing import Any

from . import compat, followup, meters
from .builds import BuildWatcher
from .calls import CallWatcher
from .capture import Capture
from .channel import Channel
from .overrides import Overrides
from .targets import Targets


class Watcher:
    def __init__(self, channel: Channel, job: dict[str, Any]) -> None:
        self._channel = channel
        self._job = job
        self._deadline = time.perf_counter() + job["timeout"]
        restored = compat.restore_public_names()
        if restored:
            channel.send(
                "note",
                f"This torch no longer has torch.jit.{', '.join(restored)}. "
                "jitviz put them back for this run; without jitviz, they are missing.",
            )
        overrides = Overrides(channel, job["settings"])
        self._targets = Targets(channel)
        self._calls = CallWatcher(channel, self._targets, overrides)
        BuildWatcher(channel, job, self._targets, overrides, self._calls)
        channel.send("imported", meters.environment())

    def finish(self) -> None:
        if not self._channel.is_open:
            return
        self._channel.send("ended", meters.environment())
        kept = list(self._calls.followups.kept.items())
        if not self._job.get("failed"):
            with followup.silence():
                for compiled, held in kept:
                    self._repeat(compiled.name, held)
        self._channel.send("measured")
        for compiled, held in kept:
            if self._job["plans"] and held.plan is not None:
                self._send_plan(compiled.name, held)

    def _repeat(self, name: str, held: followup.Followup) -> None:
        try:
            held.repeat(self._calls.repeat, self._job["repeat"], self._deadline)
        except Exception as error:
            reason = str(error).strip().split("\n")[-1]
            self._channel.send("note", f"{name} could not be called again: {reason}")

    def _send_plan(self, name: str, held: followup.Followup) -> None:
        owner = self._targets.owner_of(held.function)[0]
        core = None if owner is held.function else owner
        try:
            plan = Capture(name, "plan").read_plan(held.plan, held.function, core)
            self._channel.send("plan", name, plan)
        except Exception as error:
            self._channel.send("note", f"The optimized plan of {name} could not be read: {error!r}")
