"""The user's calls of `torch.jit.script`, `trace` and the rest, and the settings that edit them."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import NamedTuple

from jitviz.facts.declaration import AROUND_TRACES
from jitviz.patches.draft import Draft
from jitviz.patches.source import Edit, Source, argument, nodes_in
from jitviz.patches.switches import own_switches
from jitviz.record.run import Run
from jitviz.record.settings import DECLARED, Settings, overrides
from jitviz.record.span import Span


class BuildCall(NamedTuple):
    source: Source
    call: ast.Call
    subject: ast.expr
    """What is compiled or loaded."""

    @property
    def statement(self) -> ast.stmt:
        return self.source.enclosing(self.call, ast.stmt) or self.source.tree.body[0]

    @property
    def example(self) -> ast.expr | None:
        return argument(self.call, 1, "example_inputs")

    @property
    def module(self) -> str:
        """The code of the module that is compiled, also where a method of it is."""
        subject = self.subject
        is_method = isinstance(subject, ast.Attribute) and subject.attr == "forward"
        return self.source.operand(subject.value if is_method else subject)  # type: ignore[attr-defined]

    def named(self, kind: str) -> str:
        """Another function of torch.jit's, spelled as this call spells its own."""
        owner, dot, _ = self.source.code(self.call.func).rpartition(".")
        return f"{owner if dot else 'torch.jit'}.{kind}"


def build_call(draft: Draft, span: Span | None) -> BuildCall | None:
    """None for a decorator, and for a call that is not the user's."""
    site = span.location if span else None
    source = draft.source(site.file) if site else None
    if span is None or site is None or source is None or not source.is_editable:
        return None
    for call in (c for each in source.statements_at(site.line) for c in nodes_in(each, ast.Call)):
        owner, _, name = source.dotted(call.func).rpartition(".")
        subject = argument(call, 0, "obj", "func", "mod", "f", "m")
        if owner == "torch.jit" and name.removesuffix("_module") == span.kind and subject:
            return BuildCall(source, call, subject)
    return None


def trace_switch_edits(draft: Draft, run: Run, settings: Settings) -> list[Edit] | None:
    wanted = {k: v for k, v in overrides(settings).items() if DECLARED[k].applied == AROUND_TRACES}
    if not wanted:
        return []
    spans = {each.location: each for each in run.builds if each.kind == "trace"}.values()
    traces = [build_call(draft, span) for span in spans]
    if run.settings.trace_as_script:  # under that override, a trace was recorded as scripting
        scripted = {each.location: each for each in run.builds if each.kind == "script"}.values()
        traces += filter(None, (build_call(draft, replace(s, kind="trace")) for s in scripted))
    if not traces or None in traces:
        return None
    edits = []
    for trace in filter(None, traces):
        source = trace.source
        for name in (name for name in wanted if name.startswith("trace_cudnn")):
            line = DECLARED[name].code(wanted[name]).partition("  #")[0]
            own = own_switches(source, line)
            is_in_time = any(each.start < source.range_of(trace.call)[0] for each in own)
            edits += own if is_in_time else [source.before(trace.statement, line)]
        mode = {None: "", True: ".train()", False: ".eval()"}[settings.trace_training]
        if settings.trace_as_script:
            edits.append(
                source.replace(trace.call, f"{trace.named('script')}({trace.module}{mode})")
            )
        elif mode:
            edits.append(in_mode(trace, mode))
    return edits


def in_mode(build: BuildCall, mode: str) -> Edit:
    """`mode` is `.eval()` or `.train()`."""
    rest = ".forward" if build.source.code(build.subject).endswith(".forward") else ""
    module = build.module.removesuffix(".train()").removesuffix(".eval()")
    return build.source.replace(build.subject, module + mode + rest)
