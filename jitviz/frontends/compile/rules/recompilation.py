"""torch.compile compiles a function again and again, because a value or a size keeps changing.

A graph holds only while its assumptions do: the sizes of the inputs, the Python numbers that it
read, the grad mode. The finding names what changed, and the line that reads it.

It is a warning from three recompilations for one value, from five for one size, or if every call
recompiles. Fewer are a note, since a new batch size or `eval()` rightly compiles once more. So are
those that have settled: four times as many calls have followed without one.

With `dynamic=True`, one recompilation is a warning if the same line makes a constant of the size
both times, as `out=` or a Python loop does. Sizes of 0 and 1, two sizes that were equal at first,
and a size that has to fit other weights do not count.

Compiles in every call:

```python
def forward(self, x):
    self.steps += 1
    return x * self.steps
```

Compiles once:

```python
self.register_buffer("steps", torch.zeros(()))  # in __init__
```
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from jitviz.common.units import counted, duration
from jitviz.frontends.compile import findings, quoted
from jitviz.frontends.compile.recompiles import Recompiles, edits_for, recompiles_in
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.compilation import Unwatched
from jitviz.record.finding import Finding
from jitviz.record.quotation import QuotedRecompile
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_MANY_VALUES, _MANY_SIZES = 3, 5
_SETTLED = 4


def find(case: Case) -> Iterator[Finding]:
    yield from _started_anew(case)
    groups = _groups(case.run)
    faulty = [each for each in groups if _is_a_fault(case.run, each)]
    # One value often recompiles each function that reads it.
    yield from {
        (f.location, f.remedy): f for f in (_finding(case, g) for g in faulty[::-1])
    }.values()
    if groups and not faulty:
        every = sorted((c for each in groups for c in each.compilations), key=lambda c: c.span.id)
        first, calls = every[0], findings.keys_of(every)
        others = f" {counted(len(calls) - 1, 'later call')} recompiled too." if calls[1:] else ""
        finding = Finding(
            severity="note",
            message=(
                f"{first.call.callable} is compiled again in call {first.call.index}, because "
                f"{first.change}.{others} That takes {_seconds(Recompiles(every))}, and a few "
                "recompilations are normal."
            ),
            evidence=Recompiles(every).evidence() if every[1:] else "",
            calls=calls,
        )
        yield findings.placed(case, finding, Recompiles([first]).site(case), first.call)


def find_in_a_report(case: Case) -> Iterator[Finding]:
    """A log does not say how many calls there were, so each value that it names is told."""
    for group in (group for group, hit in quoted.recompiles_in(case.run) if not hit):
        why, advice = quoted.why(group, case.run)
        count = len(group.compilations)
        times = f"{count} times" if count > 1 else "once"
        finding = Finding(
            severity="warning",
            message=f"{group.name} is recompiled {times} in the log, because {group.change}. {why}",
            remedy=advice,
            evidence=group.change.guard,
        )
        yield quoted.placed(case, finding, group)
    logged = case.run.observed(QuotedRecompile)
    if logged and not any(each.change or each.limit for each in logged):
        finding = Finding(
            severity="warning",
            message=f"{logged[0].function} is recompiled, and the quoted lines do not say why.",
            remedy=quoted.LOG_THE_GUARDS,
        )
        yield case.at_line(finding, logged[0].site if logged[0].site.line else None)


def _started_anew(case: Case) -> Iterator[Finding]:
    """torch has forgotten its graphs, so no guard fails."""
    firsts = defaultdict(list)
    for each in findings.own_compilations(case.run):
        if each.start and each.traced and not each.change:
            firsts[each.call.callable, each.start.site].append(each)
    for (name, _), own in firsts.items():
        calls = findings.keys_of(own)
        if len(calls) >= _MANY_SIZES:
            finding = Finding(
                severity="warning",
                message=(
                    f"{name} is compiled from scratch in {len(calls)} calls, as after "
                    f"torch.compiler.reset(). That takes {_seconds(Recompiles(own))}."
                ),
                remedy="Compile once, outside the loop, and do not reset the compiler in it.",
                calls=calls,
            )
            yield findings.placed(case, finding, None, own[0].call)
            return


def _groups(run: Run) -> list[Recompiles]:
    limited = {
        each.start.frame for each in findings.own_compilations(run) if each.limit and each.start
    }
    return [each for each in recompiles_in(run) if each.frame not in limited]


def _is_a_fault(run: Run, group: Recompiles) -> bool:
    """Like layers that are compiled one by one share a function, but may need a graph each."""
    if group.fixed_despite_dynamic(run):
        return True
    own = [each for each in group.compilations if each.call.callable == group.name]
    calls, change = findings.own_calls(run, group.name), group.change
    if len(calls) - own[-1].call.index >= _SETTLED * (len(own) + 1):
        return False
    if change.kind in ("size", "stride", "rank"):
        is_fixed = (
            change.type == "Parameter" or findings.options_of(run, group.name).dynamic is False
        )
        if group.is_about_size_one and not is_fixed:
            return False
        return len(own) >= (_MANY_VALUES if is_fixed else _MANY_SIZES)
    ending = ("global state", "requires_grad", "dtype", "owner")
    can_go_on = change.kind not in ending and change.type != "bool"
    return can_go_on and (len(own) >= _MANY_VALUES or len(own) == len(calls) - 1 == 2)


def _seconds(group: Recompiles) -> str:
    return duration(sum(each.span.seconds for each in group.compilations))


def _finding(case: Case, group: Recompiles) -> Finding:
    why, advice = group.why(case.run)
    calls = counted(len(findings.own_calls(case.run, group.name)), "call")
    times = f"{len(group.compilations)} times" if group.compilations[1:] else "once"
    finding = Finding(
        severity="warning",
        message=(
            f"{group.name} is recompiled {times} in {calls}, because "
            f"{group.because}. {why} Recompiling takes {_seconds(group)}."
        ),
        remedy=advice,
        module=group.module,
        evidence=group.evidence(),
        calls=findings.keys_of(group.compilations),
    )
    return findings.placed(case, finding, group.site(case), group.compilations[0].call)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    yield from quoted.edits_at(case, finding, draft)
    for group in _groups(case.run):
        if findings.keys_of(group.compilations) == finding.calls:
            yield from edits_for(group, case.run, draft)


def fewer_graphs(before: Run, after: Run, names: set[str]) -> str:
    was, now = (sum(bool(c.traced) for c in findings.own_compilations(r)) for r in (before, after))
    calls = counted(sum(call.origin == "script" for call in after.calls), "call")
    is_seen = after.calls and not after.observed(Unwatched)
    return (
        f"it compiles {counted(now, 'graph')} in {calls}, against {was} before" if is_seen else ""
    )


RULE = Rule(
    find,
    symptom="stall",
    proof=fewer_graphs,
    edits=_edits,
    a_note_means="harmless",
    find_in_a_report=find_in_a_report,
)
