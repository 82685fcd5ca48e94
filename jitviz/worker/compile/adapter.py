"""Watches torch.compile: each call of what it makes, and each compilation that a call causes."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch

from .. import sites
from ..adapter import Adapter
from ..calls import directly
from ..import_hook import after_import
from ..overrides import no_such_switch
from ..probes.against_recording import AgainstRecording
from ..watch import Watcher
from . import events, hooks
from .callees import CompiledCallee, code_of, name_of
from .compilations import CompileLog
from .speed import SpeedProbe
from .wrong_line import LineValues

_KEYWORDS = ("backend", "dynamic")


class CompileAdapter(Adapter):
    """It does nothing until the script imports Dynamo, which takes as long as torch itself."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        job = watcher.job
        self._cache = job["compile_cache"] and os.path.join(job["folder"], job["compile_cache"])
        self._log = CompileLog(watcher, self._cache)
        self._keywords: dict[str, Any] = {}
        self._callees: dict[Any, CompiledCallee] = {}
        self._speed = SpeedProbe(watcher.context)
        if hasattr(torch, "compile"):
            after_import(hooks.DYNAMO, self._install, lambda: self._tell_importing(True))

    def apply_setting(self, name: str, value: Any) -> tuple[bool, str] | None:
        if name not in (*_KEYWORDS, "cache"):
            return None
        if not hasattr(torch, "compile"):
            return no_such_switch()
        if name in _KEYWORDS:
            if not self._keywords:
                torch.compile = self._overriding(torch.compile)
            self._keywords[name] = value
        return True, ""

    def finish(self) -> None:
        for callee in self._callees.values():
            if callee.index and not callee.has_compiled and self._log.has_compiled(callee.code):
                self.watcher.channel.observe("shared graphs", callable=callee.name)

    def _overriding(self, original: Any) -> Any:
        @functools.wraps(original)
        def compile_it(*args: Any, **kwargs: Any) -> Any:
            if not hooks.is_for_torch_itself():
                kwargs.update(self._keywords)
                if self._keywords.get("backend", "inductor") != "inductor":
                    kwargs.update(mode=None, options=None)  # these are Inductor's
            return original(*args, **kwargs)

        return compile_it

    def _tell_importing(self, is_importing: bool) -> None:
        """It takes seconds, and samples of it would say nothing about the script."""
        self.watcher.channel.send("unsampled", is_on=is_importing)

    def _install(self) -> None:
        self._tell_importing(False)
        if self._cache:
            hooks.use_cache(self._cache)
        try:
            hooks.hide_our_frames()
            hooks.watch_compiling(self._watched)
            if self.watcher.job["purpose"] == "remedy":  # to compare a patch that gives up
                hooks.watch_disabled_compiling(self._watched)
        except (AttributeError, ImportError):
            self._watch_from_outside()

    def _watch_from_outside(self) -> None:
        """On a release whose Dynamo jitviz does not know, by what the public function returns."""
        from torch import _dynamo

        original = _dynamo.optimize

        def watched(optimize: Any, target: Any) -> Any:
            made = optimize(target)
            module = hooks.module_of(target)
            given = hooks.Compiled(target, module, {"backend": "unknown"})
            if hooks.is_for_torch_itself():
                return made
            if isinstance(made, torch.nn.Module):
                made.forward = self._watched(made.forward, given)
                return made
            return self._watched(made, given)

        _dynamo.optimize = lambda *a, **k: functools.partial(watched, original(*a, **k))

    def _begin(self) -> None:
        """At the first torch.compile, so that no other script is told what cannot be watched."""
        job = self.watcher.job
        for what, install in events.installers(self._log).items():
            with self._log.guarding(what):
                install()
        if LineValues.is_wanted(job):
            self._log.line_values = LineValues(self.watcher.context)
            self.watcher.add_probe(self._log.line_values)
        elif AgainstRecording.is_wanted(job) and not job["compares"]["uncompiled"]:
            self.watcher.add_probe(self._speed)

    def _callee(self, given: hooks.Compiled) -> CompiledCallee:
        """What one line compiles again and again is one callable."""
        site = sites.of_frame(sites.caller())
        key = site, code_of(given), id(given.module)
        known = self._callees.get(key)
        if known is not None and known.module is given.module:
            return known
        if not self._callees:
            self._begin()
        name = self.watcher.spans.unique_name(name_of(given))
        callee = CompiledCallee(name, given, self._on_a_call)
        callee.is_eager = bool(self.watcher.job["compares"]["uncompiled"])
        self._callees[key if known is None else name] = callee
        options = {key: value for key, value in given.options.items() if key != "options"}
        is_built_in = given.module is not None and type(given.module).__module__.startswith(
            "torch."
        )
        self.watcher.channel.observe(
            "compiled", callable=name, site=site, is_built_in=is_built_in, **options
        )
        return callee

    def _on_a_call(self, callee: CompiledCallee) -> None:
        self._log.thread.callee = callee
        if callee.index == 1:
            with self._log.guarding("whether compiling is switched off"):
                what = hooks.what_stops_compiling()
                if what:
                    self.watcher.channel.observe("switched off", callable=callee.name, what=what)

    def _watched(self, compiled: Any, given: hooks.Compiled) -> Any:
        callee, log, thread = self._callee(given), self._log, self.watcher.spans.thread
        made = given.function if callee.is_eager else compiled
        if callee.is_eager:
            self.watcher.building()
        identity, state, speed = (callee, "script"), log.thread, self._speed
        timed = self.watcher.calls.wrap(directly, lambda function: identity)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if thread.in_call or thread.span is not None:
                return (given.function if speed.is_eager else made)(*args, **kwargs)
            state.callee, state.ran = callee, []
            try:
                return timed(made, *args, **kwargs)
            except Exception as error:
                self._note_error(callee, error)
                raise
            finally:
                state.callee = None
                if state.ran != callee.ran or callee.next_key is not None:
                    log.call_ended(callee)

        return hooks.stand_in(watched, compiled)

    def _note_error(self, callee: CompiledCallee, error: Exception) -> None:
        if not callee.has_raised:
            callee.has_raised = True
            with self._log.guarding("the causes of errors"):
                is_known = callee.failure.get("type") == type(error).__name__
                about = callee.failure if is_known else hooks.about_error(error)
                about = dict(about, span=self.watcher.spans.thread.call)
                self.watcher.channel.send("observation", kind="compiled call error", data=about)


ADAPTER = CompileAdapter
