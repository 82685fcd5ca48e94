"""A time, the memory, or a count of graphs or breaks is over the [budget](ci.md) that you gave.

Each callable is held to each budget. One that nothing could be measured for is not met either.
`graphs` and `breaks` count what torch.compile does, so they hold alike on any machine.

```python
jitviz.replay(model, x, budget="p95=20ms, first=1s")
jitviz.replay("train.py", budget="graphs=2, breaks=0")
```
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jitviz.analysis.timing import percentile_95
from jitviz.common.units import counted, duration, size
from jitviz.record.compilation import Compilation, Unwatched, compilations_of
from jitviz.record.finding import Finding
from jitviz.record.gate import BUDGETS, LEAST_COUNTS
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_LISTED = 12


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    for name, limit in case.record.gate.budget.items():
        if name == "memory":
            if not run.peak_memory:
                message = f"The budget memory={size(int(limit))} is not met: none was measured."
                yield Finding(severity="error", message=message)
            elif run.peak_memory > limit:
                words = f"The peak memory is {size(run.peak_memory)}"
                yield Finding(severity="error", message=f"{words}, over its {size(int(limit))}.")
        elif name in LEAST_COUNTS:
            yield from _of_counts(case, name, int(limit))
        elif name in BUDGETS:
            yield from _of_times(case, name, limit)


def _of_counts(case: Case, name: str, limit: int) -> Iterator[Finding]:
    by_callable = defaultdict(list)
    for compilation in compilations_of(case.run):
        if compilation.start and compilation.call.origin == "script":  # no backward graph
            by_callable[compilation.call.callable].append(compilation)
    count_in = _graphs_in if name == "graphs" else _breaks_in
    found = max(map(count_in, by_callable.values()), key=len, default=[])
    if len(found) > limit:
        first_over, site = found[limit]
        what = counted(len(found), "graph" if name == "graphs" else "graph break")
        finding = Finding(
            severity="error",
            message=f"{first_over.call.callable} has {what}, over its budget of {limit} ({name}).",
            evidence="\n".join(
                f"call {compilation.call.index}: {compilation.reason if name == 'graphs' else line}"
                for compilation, line in found[:_LISTED]
            ),
            calls=(first_over.call.key,),
        )
        yield case.at_line(finding, site or first_over.call.location)
    elif why := _why_uncounted(case.run, by_callable):
        yield Finding(severity="error", message=f"The budget {name}={limit} is not met: {why}.")


def _graphs_in(compilations: list[Compilation]) -> list[tuple[Compilation, Site | None]]:
    return [
        (made, made.change.site if made.change else None) for made in compilations if made.traced
    ]


def _breaks_in(compilations: list[Compilation]) -> list[tuple[Compilation, Site | None]]:
    """A recompilation meets the same break again, and so does each function around it."""
    places: dict[object, tuple[Compilation, Site | None]] = {}
    for compilation in compilations:
        for broken in compilation.breaks:
            site = broken.stack[0] if broken.stack else broken.inside
            places.setdefault((site, broken.kind), (compilation, site))
    return list(places.values())


def _why_uncounted(run: Run, by_callable: dict[str, list[Compilation]]) -> str:
    """A low count means nothing if the code ran eagerly."""
    if unwatched := run.observed(Unwatched):
        return f"on this torch, jitviz cannot watch {unwatched[0].what}"
    compilations = [compilation for own in by_callable.values() for compilation in own]
    if not any(compilation.traced for compilation in compilations):
        return "torch.compile made no graph, so there was nothing to count"
    if hit := next((compilation for compilation in compilations if compilation.limit), None):
        return f"{hit.call.callable} hit the recompile limit, and ran eagerly from there on"
    return ""


def _of_times(case: Case, name: str, limit: float) -> Iterator[Finding]:
    measured = [
        (seconds, calls)
        for calls in case.run.calls_by_callable.values()
        if (seconds := _measure(name, calls)) is not None
    ]
    if not measured:
        yield Finding(
            severity="error",
            message=f"The budget {name}={duration(limit)} is not met: no call was measured.",
            remedy="Give the model inputs, and enough calls to get past its warm-up.",
        )
    elif (worst := max(measured, key=lambda each: each[0]))[0] > limit:
        seconds, calls = worst
        yield Finding(
            severity="error",
            message=(
                f"{sentence(BUDGETS[name])} takes {duration(seconds)}, over its budget of "
                f"{duration(limit)} ({name}, for {calls[0].callable})."
            ),
            location=case.location(next((c.location for c in calls if c.origin == "script"), None)),
            calls=tuple(call.key for call in calls if call.seconds == seconds),
        )


def _measure(name: str, calls: Sequence[Call]) -> float | None:
    own = [call.seconds for call in calls if call.origin == "script"]
    steady = [call.seconds for call in calls if call.returned and not call.is_warming_up]
    if name in ("first", "max"):
        return max(own[:1] if name == "first" else own, default=None)
    if not own or not steady:
        return None
    return statistics.median(steady) if name == "median" else percentile_95(steady)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    return "this run keeps within the budget" if after.calls else ""


RULE = Rule(find, proof=_proof)
