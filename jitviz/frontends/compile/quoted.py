"""What a report quotes of Dynamo, in the forms in which the rules get it from a run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from jitviz.frontends.compile.findings import CallError, options_of
from jitviz.frontends.compile.recompiles import Recompiles, edits_for
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft, package_of
from jitviz.record.compilation import Compilation, Start
from jitviz.record.finding import Finding
from jitviz.record.quotation import QuotedError, QuotedRecompile
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.rules.case import Case

CALLABLE = "the model"
LOG_THE_GUARDS = "Run it with TORCH_LOGS=recompiles, and paste that log, which names what changes."
_UNSUPPORTED = ("Unsupported", "UserError", "UncapturedHigherOrderOpError")
_OF_THE_BACKEND = ("BackendCompilerFailed", "InductorError", "LoweringException", "CppCompileError")


def call_of(name: str = CALLABLE) -> Call:
    """A report shows no calls, so this one is in no run."""
    return Call(id=-1, frontend="compile", seconds=0.0, callable=name, index=1, origin="script")


def call_error(run: Run) -> CallError | None:
    quoted, failure = next(iter(run.observed(QuotedError)), None), run.failure
    if quoted is None or failure is None or run.frontends != {"compile"}:
        return None
    if "Limit" in failure.type and run.observed(QuotedRecompile):  # which has a rule of its own
        return None
    is_the_compilers = quoted.type.startswith(("torch._dynamo", "torch._inductor")) or (
        failure.type in (*_UNSUPPORTED, *_OF_THE_BACKEND, "ConstraintViolationError")
    )
    if not is_the_compilers and "from user code" not in failure.message:
        return None
    has_its_own_stack = "File " in failure.message
    return CallError(
        span=None,
        type=failure.type,
        is_the_compilers=True,
        is_unsupported=failure.type in _UNSUPPORTED,
        in_the_backend=failure.type in _OF_THE_BACKEND,
        kind="",
        said=re.sub(r"^backend='.*' raised:\s*", "", failure.message),
        stack=tuple(site for site in quoted.stack if not site.in_torch and has_its_own_stack),
        whole_stack=quoted.stack if has_its_own_stack else (),
    )


def raiser_in(run: Run) -> str:
    """The package of the quoted error's innermost frame, unless that is torch's or the user's."""
    innermost = [site for quoted in run.observed(QuotedError) for site in quoted.stack[:1]]
    packages = (package_of(site.file) for site in innermost if "-packages" in site.file)
    return next((name for name in packages if name != "torch"), "")


def recompiles_in(run: Run) -> list[tuple[Recompiles, QuotedRecompile | None]]:
    """Grouped by function and value, the most frequent first, each with the limit that it hit."""
    groups = defaultdict(list)
    for each in run.observed(QuotedRecompile):
        if each.change:
            groups[each.function, each.site, each.change.subject].append(each)
    found = []
    for own in sorted(groups.values(), key=len, reverse=True):
        call, start = call_of(own[0].function), Start(span=-1, frame=0, site=own[0].site)
        group = Recompiles([Compilation(call, call, start=start, change=e.change) for e in own])
        found.append((group, next((each for each in own if each.limit), None)))
    return found


def why(group: Recompiles, run: Run) -> tuple[str, str]:
    """A size changes once in any program, and a log does not show what keeps it from being free."""
    change, is_static = group.change, options_of(run, group.name).dynamic is False
    if change.kind == "size" and change.type != "Parameter" and not is_static:
        return (
            "torch compiles again for a new size, until it can leave that size free.",
            "Mark the axis with torch._dynamo.mark_dynamic, or pad the inputs to a few sizes. If "
            "it goes on, look for dynamic=False, or a Python loop over that size.",
        )
    reason, advice = group.why(run)
    if change.is_attribute and change.kind in ("value", "type", "identity"):
        reason += " The log does not show whether one module changes, or several layers differ."
    return reason, advice


def placed(case: Case, finding: Finding, group: Recompiles) -> Finding:
    start = group.compilations[0].start
    site = group.change.site or (start.site if start else None)
    return case.at_line(finding, site if site and site.line else None)  # an old log has no lines


def edits_at(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    for group, _ in recompiles_in(case.run):
        if placed(case, finding, group).location == finding.location:
            yield from edits_for(group, case.run, draft)
