"""The compiled model gives other values or gradients than eager mode, or the script fails only when
it is compiled.

A diagnosis runs the script again with nothing compiled. If the two differ, it runs it with Dynamo
alone and then with AOTAutograd, and names the first stage at fault. Within a backend it looks for
the first operation whose value is wrong.

Ignores the hook, since the graph was made before it:

```python
compiled(x)
model.layer.register_forward_hook(double)
compiled(x)
```

Does not:

```python
torch._dynamo.config.skip_nnmodule_hook_guards = False
```
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

from jitviz.analysis.endings import ending_of, gist
from jitviz.frontends.compile import findings
from jitviz.frontends.compile.edits.keywords import giving_up, option
from jitviz.frontends.compile.rules import graph_break
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.comparison import Comparison
from jitviz.record.compilation import Operation
from jitviz.record.departure import FaultyStage
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.record.span import Call
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_UNCOMPILED = "eager mode"
_MORE_TELLING = ("compile-error", "random-stream")
_IS_COMPILING = re.compile(r"^[^#\n]*\bis_(dynamo_)?compiling\(.*", re.MULTILINE)
_HOOK = re.compile(r"^[^#\n]*\.register_\w*hook\(.*", re.MULTILINE)


def find(case: Case) -> Iterator[Finding]:
    run, suspect = case.run, _suspect(case)
    for each in case.eager.rounded[:1] if suspect is None else ():
        finding = Finding(
            severity="error" if case.eager.misses_own_tolerance else "note",
            message=(
                f"{each.callable} rounds its half-precision results differently from eager mode: "
                "Inductor keeps float32 between fused operations, where eager rounds after each. "
                + (
                    "That is more than the script's own check allows."
                    if case.eager.misses_own_tolerance
                    else "One call is within the tolerance, but that adds up where results are "
                    "fed back in."
                )
            ),
            remedy=(
                "For eager's rounding, set torch._inductor.config.emulate_precision_casts to True."
            ),
            calls=(each.key,),
        )
        yield case.at_line(finding, findings.options_of(run, each.callable).site)
    is_at_the_limit = any(c.limit and c.call.raised for c in findings.own_compilations(run))
    if (
        suspect is None
        or is_at_the_limit
        or any(f.severity == "error" and f.rule in _MORE_TELLING for f in case.found)
    ):
        return
    call, difference = suspect
    found = next(iter(run.observed(FaultyStage)), None)
    stage = _stage(case, call)
    if difference and difference.aspect != "raises":
        what = "gradients" if difference.aspect == "gradients" else "results"
        message = f"{sentence(call)} gives other {what} than eager mode: {difference.detail}."
    elif run.failure:
        message = (
            f"The script finishes with nothing compiled, but compiled it raises {gist(run.failure)}"
        )
    else:
        message = (
            f"The script works with nothing compiled. Compiled, {difference.detail}."
            if difference
            else f"The script finishes with nothing compiled. {ending_of(run)}"
        )
    if stage == _UNCOMPILED:
        words = (
            "The script gives other results from run to run, even with nothing compiled, so it "
            "cannot be held against eager mode."
        )
        yield Finding(
            severity="note",
            message=words,
            remedy="Seed all that it draws, and take the clock out of its inputs.",
        )
        return
    site, why, advice = _cause(case, call, found, stage)
    finding = Finding(
        severity="error",
        message=f"{message} The first stage at fault is {stage}. {why}".strip(),
        remedy=advice,
        module=found.module if found else None,
        calls=(call.key,),
    )
    is_raising = run.failure and (difference is None or difference.aspect == "raises")
    yield findings.placed(
        case, finding, site or (run.failure.location if run.failure and is_raising else None), call
    )


def fails_only_compiled(case: Case) -> bool:
    """Not where only the script's own tolerance is missed, which own-check explains."""
    has_failed = case.run.outcome in ("raised", "crashed") and not case.eager.misses_own_tolerance
    return has_failed and case.eager.outcome == "finished"


def _suspect(case: Case) -> tuple[Call, Comparison | None] | None:
    calls = case.calls_by_callable
    for each in (each for each in case.eager.differences if each.callable in calls):
        return next(call for call in calls[each.callable] if call.index == each.index), each
    own = [call for call in case.run.calls[-1000:] if case.covers(call) and call.origin == "script"]
    is_alone = case.run.frontends == {case.frontend}
    return (own[-1], None) if own and is_alone and fails_only_compiled(case) else None


def _stage(case: Case, call: Call) -> str:
    found = (each.stage for each in case.run.observed(FaultyStage))
    return next(found, findings.last_stage(case.run, call.callable))


def _half_cast(run: Run, call: Call) -> Operation | None:
    own = (
        each.traced
        for each in findings.own_compilations(run)
        if each.call.callable == call.callable
    )
    return next((each.half_cast for each in own if each and each.half_cast), None)


def _in_the_script(case: Case, call: Call, pattern: re.Pattern[str]) -> list[Site]:
    """The lines that match. The record has the script's text, and only as it was written."""
    source, site = case.record.subject.source, call.location
    lines = source.split("\n")
    if (
        site is None
        or case.run.patch
        or "".join(lines[site.line - 1 : site.line]).strip() != site.text
    ):
        return []
    found = pattern.finditer(source)
    return [Site(site.file, source.count("\n", 0, m.start()) + 1, m[0].strip()) for m in found]


def _late_hook(case: Case, call: Call) -> Site | None:
    """One that the script registers below the line of the first call."""
    first = case.calls_by_callable[call.callable][0]
    hooks = _in_the_script(case, first, _HOOK) if call.index > 1 else []
    return next(
        (each for each in hooks if first.location and each.line > first.location.line), None
    )


def _cause(
    case: Case, call: Call, found: FaultyStage | None, stage: str
) -> tuple[Site | None, str, str]:
    if stage == "Dynamo" and (hook := _late_hook(case, call)):
        return (
            hook,
            "A hook that is registered after the first call is ignored, since the graph is "
            "already made.",
            "Register it before the first call, or set skip_nnmodule_hook_guards to False.",
        )
    if stage == "Dynamo" and (test := _in_the_script(case, call, _IS_COMPILING)):
        why = "is_compiling() is True while Dynamo traces, so the graph has that side for good."
        return test[0], why, "Keep what the script needs out of that branch."
    if stage == "Inductor" and (cast := _half_cast(case.run, call)):
        return (
            cast.site,
            "Inductor computes in float32 and leaves out the rounding of a cast to half "
            "precision, which is the likely cause.",
            "For eager's rounding, set torch._inductor.config.emulate_precision_casts to True.",
        )
    maker = "torch" if stage in ("Dynamo", "AOTAutograd", "Inductor") else "the backend's authors"
    advice = f"Leave that part out with torch.compiler.disable, and report it to {maker}."
    failed = case.run.failure.location if case.run.failure else None
    for spot in (each for each in graph_break.spots_in(case.run) if failed and each.site == failed):
        return spot.site, f"{spot.construct.what} breaks the graph there.", spot.construct.advice
    if found and found.operator.startswith("wrapped_"):
        why = "Dynamo replaces this line's NumPy with torch's operations, which give another value."
        return (
            found.site,
            why,
            "Write that line with torch, or keep NumPy out of the compiled code.",
        )
    if found and stage == "Dynamo" and found.site:
        return found.site, "This is the first line with a wrong value.", advice
    if found and found.operator:
        return found.site, f"The first operation that goes wrong is `{found.operator}`.", advice
    return None, "", advice


def _stages(case: Case) -> dict[str, Settings | None]:
    suspect = _suspect(case)
    if suspect is None:
        return {}
    call, last = suspect[0], findings.last_stage(case.run, suspect[0].callable)
    backends = {"Dynamo": "eager", "AOTAutograd": "aot_eager"}
    earlier = list(backends)[: {"Dynamo": 0, "Inductor": 2}.get(last, 1)]
    stages: dict[str, Settings | None] = {_UNCOMPILED: None}
    stages |= {
        name: dataclasses.replace(case.run.settings, backend=backends[name]) for name in earlier
    }
    # The last one is at fault if no other is. It runs only to find the operation.
    is_in_the_call = suspect[1] is not None and suspect[1].aspect != "gradients"
    if is_in_the_call and not _half_cast(case.run, call):
        stages[last] = case.run.settings
    return stages


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    run, suspect = case.run, _suspect(case)
    if suspect is None:
        yield option(draft, run, "torch._inductor.config.emulate_precision_casts = True")
        return
    stage = _stage(case, suspect[0])
    if stage == "Dynamo" and _HOOK.search(case.record.subject.source):
        yield option(
            draft,
            run,
            "torch._dynamo.config.skip_nnmodule_hook_guards = False",
            "Each call now checks the hooks of every module.",
        )
    if stage == "Inductor":
        if _half_cast(run, suspect[0]):
            yield option(draft, run, "torch._inductor.config.emulate_precision_casts = True")
        if case.eager.with_other_random_numbers:
            yield option(draft, run, "torch._inductor.config.fallback_random = True")
        yield option(
            draft,
            run,
            "torch._inductor.config.pattern_matcher = False",
            "Inductor no longer rewrites known patterns, such as attention.",
        )
    yield from giving_up(draft, run, findings.names_in(finding), stage)


def _blocked_at(case: Case, finding: Finding) -> Sequence[Site] | None:
    """Only for an error. It is raised in generated code, so all the model's lines may be it."""
    return () if case.run.failure and case.run.failure.call else None


def agrees(before: Run, after: Run, names: set[str]) -> str:
    verdicts = {each.verdict for each in after.comparisons if each.against == "eager"}
    has_ended = before.outcome != "finished" and after.outcome == "finished"
    if "differs" in verdicts or not ("equal" in verdicts or has_ended):
        return ""
    return "the script now finishes" if has_ended else "the difference is gone"


RULE = Rule(
    find,
    symptom="wrong outputs",
    needs_eager=True,
    proof=agrees,
    edits=_edits,
    blocked_at=_blocked_at,
    stages=_stages,
    explains_errors=True,
)
