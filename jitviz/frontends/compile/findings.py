"""What the rules about torch.compile share: the run's compilations, and where they point."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from jitviz.record.compilation import Compilation, Compiled, compilations_of, graph_of
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case


@dataclass(frozen=True, kw_only=True)
class CallError:
    """What the first failed call of a compiled callable raised."""

    KIND: ClassVar = "compiled call error"
    span: int | None
    type: str
    is_the_compilers: bool
    is_unsupported: bool
    in_the_backend: bool
    kind: str
    said: str
    stack: tuple[Site, ...]
    whole_stack: tuple[Site, ...] = ()
    """With the frames of torch's own layers."""


def own_compilations(run: Run) -> list[Compilation]:
    """Those that the script's own calls caused."""
    return [each for each in compilations_of(run) if each.call.origin == "script"]


def own_calls(run: Run, name: str) -> list[Call]:
    return [call for call in run.calls_by_callable.get(name, ()) if call.origin == "script"]


def options_of(run: Run, name: str) -> Compiled:
    own = (each for each in run.observed(Compiled) if each.callable == name or run.is_quoted)
    return next(own, Compiled(callable=name, site=None, backend="unknown"))


def last_stage(run: Run, name: str) -> str:
    backend = options_of(run, name).backend
    stages = {"eager": "Dynamo", "aot_eager": "AOTAutograd", "inductor": "Inductor"}
    return stages.get(backend, f"the backend {backend}")


def names_in(finding: Finding) -> set[str]:
    return {name for name, _ in finding.calls}


def keys_of(compilations: Iterable[Compilation]) -> tuple[tuple[str, int], ...]:
    return tuple(dict.fromkeys(each.call.key for each in compilations))


def placed(case: Case, finding: Finding, site: Site | None, call: Call) -> Finding:
    """At that line, in the graph that the call ran."""
    return case.at_line(finding, site or call.location, graph_of(case.run, call))
