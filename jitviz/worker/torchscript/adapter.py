"""Watches TorchScript: its builds, and each call of a compiled function or method."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from .. import modes, sites
from ..adapter import Adapter
from ..callee import Callee
from ..import_hook import after_import
from ..jit import compat
from ..libtorch.caller import Caller
from ..overrides import no_such_switch
from ..tensorrt_stand_in import PACKAGE
from ..watch import Watcher
from . import switches, tracing
from .builds import BuildWatcher
from .models import CompiledModels
from .stand_ins import StandIns
from .tensorrt import TensorRTWatcher

_TRACE_PREFIX = "trace_"


class TorchScriptAdapter(Adapter):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        restored = compat.restore_public_names()
        self._around_traces: dict[str, Any] = {}
        self._models = CompiledModels(watcher.channel, watcher.job["graphs"], watcher.spans)
        self._builds: BuildWatcher | StandIns
        self._caller = Caller(watcher, self._archive_of) if watcher.job["libtorch_caller"] else None
        self._models.has_plans = self._caller is None
        after_import(PACKAGE, TensorRTWatcher(watcher, self._models).watch)
        if watcher.job["compares"]["uncompiled"] == "all":
            self._builds = StandIns(watcher)
        else:
            for kind in (torch._C.ScriptMethod, *compat.FUNCTION_TYPES):
                self._wrap_calls_of(kind)
            self._builds = BuildWatcher(watcher, self._models, self._around_traces)
        if restored and not watcher.job["model_name"]:  # the script for a model is jitviz's own
            self._lend(restored)

    def _lend(self, names: list[str]) -> None:
        """The script gets what this torch has removed, so that its other faults show.

        A run that verifies a patch gets no such help: plain Python must be able to run it.
        """
        lent = {name: vars(torch.jit).pop(name) for name in names}
        job, noted = self.watcher.job, set()
        is_verifying = job["purpose"] == "remedy" and not job["compares"]["uncompiled"]
        fallback = vars(torch.jit).get("__getattr__")

        def attribute(name: str) -> Any:
            frame = sys._getframe(1)
            is_ours = sites.is_ours(frame.f_code.co_filename)
            # `hasattr` and `getattr` ask whether it is there, and do without it if it is not.
            is_asking = "attr(" in (sites.of_frame(frame) or "???")[2]
            if name in lent and (is_ours or not (is_verifying or is_asking)):
                if not is_ours and name not in noted:
                    noted.add(name)
                    self.watcher.channel.observe(
                        "removed name", name=name, site=sites.of_frame(frame)
                    )
                return lent[name]
            if fallback is None:
                raise AttributeError(f"module 'torch.jit' has no attribute {name!r}")
            return fallback(name)

        torch.jit.__getattr__ = attribute

    def finish(self) -> None:
        self._builds.finish()

    def apply_setting(self, name: str, value: Any) -> tuple[bool, str] | None:
        if name == "runtime":
            return True, ""
        if name == "fusion_strategy" and self._caller:
            return False, "it does not reach the C++ program"
        if name in switches.AT_START:
            return switches.AT_START[name](value)
        if not name.startswith(_TRACE_PREFIX):
            return None
        switch = name[len(_TRACE_PREFIX) :]
        if not modes.supports(switch, value) and switch not in tracing.SWITCHES:
            return no_such_switch()
        if switch == "as_script" and not compat.HAS_NODE_API:
            return False, f"torch {torch.__version__} is too old to script in place of a trace"
        self._around_traces[switch] = value
        return True, ""

    def _wrap_calls_of(self, kind: Any) -> None:
        original = kind.__call__

        def untimed(*positional: Any, **kwargs: Any) -> Any:
            # torch compares a trace with its copy as their calls left them, so they must run alike.
            is_copy = self._origin(positional[0]) == "check-copy"
            with modes.applied(self.watcher.overrides.around_call(1) if is_copy else {}):
                return original(*positional, **kwargs)

        def from_cpp(function: Any, *args: Any, **kwargs: Any) -> Any:
            callee, owner = self._models.callable_of(function), self._models.owner_of(function)[0]
            assert callee is not None and self._caller is not None
            return self._caller.call(
                callee, owner, functools.partial(original, function), args, kwargs
            )

        timed = from_cpp if self._caller else None
        kind.__call__ = self.watcher.calls.wrap(original, self._identify, untimed, timed)

    def _archive_of(self, owner: Any) -> bytes:
        self._models.thread.kind = "save"  # so that it is not taken for a save of the script's
        try:
            return bytes(owner.save_to_buffer())
        finally:
            self._models.thread.kind = ""

    def _identify(self, function: Any) -> tuple[Callee, str] | None:
        origin = self._origin(function)
        if origin is None or origin == "check-copy" or (self._caller and origin != "script"):
            return None
        if origin == "trace-check":
            self._models.thread.checked.append(function)
        callee = self._models.callable_of(function)
        if callee and self._caller:
            self._caller.load(callee.model, self._models.owner_of(function)[0])
        return (callee, origin) if callee else None

    def _origin(self, function: Any) -> str | None:
        """Who is making this call. None while tracing, or within another kind of build."""
        state = self._models.thread
        if torch._C._get_tracing_state():
            return None
        if state.kind != "trace":
            return None if state.kind else "script"
        address = compat.address_of(self._models.owner_of(function)[0])
        is_copy = address in map(compat.address_of, state.check_copies)
        return "check-copy" if is_copy else "trace-check"


ADAPTER = TorchScriptAdapter
