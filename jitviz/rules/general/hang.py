"""A call or a compilation had not returned when the run was ended.

A hang inside torch's C++ ignores Ctrl-C and the kernel's interrupt, so jitviz kills the process.
It may be an endless loop in the model, or an optimizer pass that never settles. The finding
names the pass from the samples, and your line from the Python stack.

It is reported when the time limit, the memory cap or Stop ends a span that had run for at least 1 s
(or half the time limit) and 10 times as long as earlier calls with like inputs (twice, among the
first three calls). A script that is still making calls at its time limit is ended between two
of them, and is no hang. On Linux, a forked child that is deadlocked is named, with its own stack.

Hangs:

```python
while bool(x.sum() > 0):
    x = x.abs()
```

Does not:

```python
for _ in range(max_steps):
    if not bool(x.sum() > 0):
        break
    x = x.abs()
```
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.analysis.workload import expected_seconds
from jitviz.common.units import counted, duration, size
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.observation import StuckFork
from jitviz.record.profile import Profile
from jitviz.record.quotation import QuotedStack
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.record.span import Span
from jitviz.rules import causes, proofs
from jitviz.rules.case import Case, circumstances, keys_of, sentence
from jitviz.rules.rule import Rule

_SWITCH_IT_OFF = "Run without that part of the JIT: with fuser=false, or optimize=false."
_ENDINGS = {
    "timed-out": "the time limit ended it",
    "stopped": "it was stopped",
    "out-of-memory": "it reached the memory cap",
}


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    if run.outcome not in _ENDINGS or run.is_compiling:
        return
    span = run.unfinished
    if span is not None and _is_stuck(run, span):
        yield _stuck(case, span)
    elif forks := run.observed(StuckFork):
        yield _in_a_fork(case, forks[0])
    elif run.outcome == "timed-out":
        yield _outside_any_span(case)


def find_in_a_report(case: Case) -> Iterator[Finding]:
    """One stack shows where a process was, and not for how long."""
    for stack in (stack for stack in case.run.observed(QuotedStack) if not stack.has_crashed):
        yield Finding(
            severity="error",
            message=f"The native stack is in {stack.place}.",
            remedy=(
                f"If every stack is there, that is what hangs. {_SWITCH_IT_OFF}"
                if stack.optimizer_pass and any("Executor" in frame for frame in stack.frames)
                else "If every stack is there, that is what hangs."
            ),
            evidence=stack.listing,
        )


def _is_stuck(run: Run, span: Span) -> bool:
    if span.seconds < min(1.0, (run.setup.timeout or 2.0) / 2):
        return False
    call = span.as_call
    if call is None:
        return True
    usual = expected_seconds(call, run.calls_by_callable[call.callable])
    # An early call is held against calls that were warming up themselves.
    return usual is None or span.seconds >= usual * (2 if call.is_warming_up else 10)


def _stuck(case: Case, span: Span) -> Finding:
    run, profile = case.run, case.run.profile_of(span)
    evidence = [
        circumstances(span),
        f"The process had grown to {size(run.peak_memory)}.",
        case.python_stack(),
        causes.sampled_evidence(run, profile),
    ]
    settings = list(_to_try(case, span, profile))
    return Finding(
        severity="warning" if run.outcome == "stopped" else "error",
        message=(
            f"{sentence(span)} had not returned after {duration(span.seconds)}, "
            f"when {_ENDINGS[run.outcome]}.{causes.cause(profile)}"
        ),
        remedy=_remedy(span, profile, bool(settings)),
        location=case.location_of_end(),
        evidence="\n".join(filter(None, evidence)),
        calls=keys_of(span),
        settings=next(iter(settings), None),
        alternatives=tuple(settings[1:]),
    )


def _to_try(case: Case, span: Span, profile: Profile | None) -> Iterator[Settings]:
    is_optimizer = causes.is_optimizer(profile)
    call = span.as_call
    if call and call.optimize:
        if is_optimizer and causes.may_be_the_fuser(profile):
            yield from case.remedies(call, "fuser")
        if is_optimizer or (is_optimizer is None and call.is_warming_up):
            yield from case.remedies(call, "optimizer", "executor")


def _remedy(span: Span, profile: Profile | None, has_switches: bool) -> str:
    if span.as_call is None:
        return (
            "If it is only slow, allow more time. Otherwise compile the model's parts one by one."
        )
    if causes.is_optimizer(profile):
        return (
            _SWITCH_IT_OFF
            if has_switches
            else "This release has no switch for it: it takes an edit, or a newer torch."
        )
    if has_switches:
        return (
            "Try optimize=false. If the call then returns, the optimizer is stuck; "
            "if not, look for a loop in the model whose condition stays true."
        )
    return "Look for a loop in the model whose condition stays true for these inputs."


def _in_a_fork(case: Case, fork: StuckFork) -> Finding:
    own = [site for site in fork.stack if not site.in_torch]
    at = f" at {own[0]}" if own else ""
    has_threads = case.run.environment.get("threads") != "1"
    lines = (f"  {site}  {site.text}".rstrip() for site in reversed(fork.stack))
    return Finding(
        severity="error",
        message=(
            f"A forked child process is deadlocked{at}, and the script waits for it. "
            + (
                "A fork has none of the OpenMP threads that its parent has used, so its first "
                "parallel operator waits for them for ever."
                if has_threads
                else "It waits on a lock that another thread held at the fork."
            )
        ),
        remedy=(
            'Start the child with multiprocessing.get_context("spawn"), or call '
            "torch.set_num_threads(1) in it before anything else."
        ),
        location=case.location(_where_it_is_made(case, own[-1])) if own else None,
        evidence="\n".join(["The child's Python stack, innermost last:", *lines]),
        settings=case.with_settings(threads=1) if has_threads else None,
    )


def _where_it_is_made(case: Case, start: Site) -> Site:
    """A process is often made a line or two above the `start()` that forks it."""
    lines = case.record.subject.source.split("\n")
    if case.run.patch or "".join(lines[start.line - 1 : start.line]).strip() != start.text:
        return start
    above = range(start.line, max(start.line - 10, 0), -1)
    makers = (n for n in above if re.search(r"\b(Process|Pool|fork)\b", lines[n - 1]))
    return start._replace(line=next(makers, start.line))


def _outside_any_span(case: Case) -> Finding:
    run = case.run
    quiet = run.seconds - max((span.started + span.seconds for span in run.spans), default=0.0)
    quiet -= run.held
    if quiet < (run.seconds - run.held) / 2:
        return Finding(
            severity="note",
            message=(
                f"The time limit of {duration(run.setup.timeout or 0)} ended the run while it was "
                f"still making progress, after {counted(len(run.calls), 'call')}."
            ),
            remedy="Allow more time with timeout= or --timeout.",
        )
    profile = run.profile_of(None)
    return Finding(
        severity="error",
        message=(
            f"The script had spent {duration(quiet)} outside any compiled call "
            f"when the time limit ended it.{causes.cause(profile)}"
        ),
        remedy=(
            "The script itself calls that pass. `check` may name what in the graph makes it loop."
            if causes.is_optimizer(profile)
            else "The stack shows where. If that is only slow, allow more time."
        ),
        location=case.location_of_end(),
        evidence=f"{case.python_stack()}\n{causes.sampled_evidence(run, profile)}".strip(),
    )


RULE = Rule(find, symptom="hang", proof=proofs.by_the_outcome, find_in_a_report=find_in_a_report)
