"""The compiler raised, or its graph cannot do what the script asks of it.

The finding has the user's line and the cause, without the compiler's own traceback. After a
diagnosis it says if eager mode raises too, in which case the fault is in the model.

Raises, since nothing may break the graph:

```python
@torch.compile(fullgraph=True)
def clip(x):
    return x.tanh() if x.max() > 3 else x
```

Does not:

```python
    return torch.where(x.max() > 3, x.tanh(), x)
```
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from jitviz.analysis.lack_of_cuda import is_the_stand_ins_error
from jitviz.analysis.model_errors import common_cause
from jitviz.frontends.compile import breaks, findings, known_errors, quoted
from jitviz.frontends.compile.edits.keywords import giving_up, keyword
from jitviz.frontends.compile.findings import CallError
from jitviz.frontends.compile.known_errors import KnownError
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.source import nodes_in
from jitviz.record.departure import FaultyStage
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Failure, Run
from jitviz.record.settings import Settings
from jitviz.record.span import Call
from jitviz.rules import proofs
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_WRAPPED = re.compile(
    r"got (\w+(?:Error|Exception))\((?:['\"])(.*)['\"]\)|raised exception (\w+)\((.*)\)"
)
_TOOLCHAIN = re.compile(
    r"InvalidCxxCompiler|Compiler: \w+ is not found|TritonMissing|working triton installation"
    r"|(ImportError|ModuleNotFoundError): .*triton|Failed to find C compiler|Python\.h: No such"
    r"|kernel image is (invalid|available)|libcuda\.so|unsupported toolchain|Unsupported \.version"
)
_DRIVER = re.compile(r"kernel image|libcuda\.so|unsupported toolchain|Unsupported \.version")
_ADVERT = re.compile(
    r"\n+(Set TORCHDYNAMO_VERBOSE|from user code:| *For more details about|For more information).*",
    re.DOTALL,
)


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    if is_the_stand_ins_error(run):  # which leaves the run incomplete
        return
    if found := _first_error(run):
        yield _in_a_call(case, *found)
    elif known := _known(case):
        yield _afterwards(case, *known)


def _known(case: Case) -> tuple[KnownError, Failure] | None:
    return known_errors.known_error(case.run, case.eager.outcome == "finished")


def _first_error(run: Run) -> tuple[CallError, Call] | None:
    """The one that ended the run, or else one that the script caught."""
    if run.is_quoted:
        error = quoted.call_error(run)
        return (error, quoted.call_of()) if error else None
    limited = {each.call.id for each in findings.own_compilations(run) if each.limit}
    errors = {each.span: each for each in run.observed(CallError) if each.is_the_compilers}
    calls = (
        [c for c in run.calls if c.id in errors and c.id not in limited and c.origin == "script"]
        if errors
        else []
    )
    fatal = [
        each
        for each in calls
        if run.failure and run.failure.call and run.failure.call.callable == each.callable
    ]
    return next(((errors[each.id], each) for each in fatal or calls), None)


def _site(case: Case, error: CallError) -> Site | None:
    located = (each.site for each in case.run.observed(FaultyStage))
    return case.own_site(error.stack) or next(located, None)


def _in_a_call(case: Case, error: CallError, call: Call) -> Finding:
    site = _site(case, error)
    said = _ADVERT.sub("", error.said).strip()
    wrapped = _WRAPPED.search(said)
    gist = ": ".join(filter(None, wrapped.groups())) if wrapped else said.partition("\n")[0]
    gist = gist[:300].rstrip(".:")
    if eager := case.eager.error(call):
        message = (
            "The model raises for these inputs in eager mode too, so the compiler is not at "
            f"fault: {eager.rstrip('.')}."
        )
        advice = "Mend the model or its inputs first."
    elif error.type == "ConstraintViolationError":
        fixed = re.search(r"specialized it to be a constant \((\d+)\)", said)
        how = f"fixes it at {fixed[1]}" if fixed else "does not work for all of its range"
        message = f"A size is marked as dynamic, but the code {how}."
        advice = "Use maybe_mark_dynamic, or take the fixed size out of the code."
    elif error.in_the_backend:
        stage = findings.last_stage(case.run, call.callable)
        operator = next((each.operator for each in case.run.observed(FaultyStage)), "")
        what = f"`{operator}` in" if operator else "the graph of"
        message = f"{sentence(stage)} cannot compile {what} {call.callable}: {gist}."
        advice = _for_the_backend(said, case.run.is_quoted)
    elif error.type == "InternalTorchDynamoError" and (package := quoted.raiser_in(case.run)):
        message = f"The package {package} raises while Dynamo traces {call.callable}: {gist}."
        advice = f"Try it without {package}, or with a release of it that is made for this torch."
    elif error.type == "InternalTorchDynamoError":
        message = f"Dynamo's own code raises while it traces {call.callable}: {gist}."
        advice = (
            "If eager mode returns, that is a bug of torch's. Try a later release, or leave this "
            "line out with torch.compiler.disable."
        )
    elif error.is_unsupported and not wrapped:
        construct = breaks.construct_of(error.kind, error.said, site)
        is_whole = findings.options_of(case.run, call.callable).fullgraph
        message = (
            f"{construct.what} breaks the graph, which fullgraph=True forbids."
            if is_whole
            else f"{construct.what} breaks the graph, where no break is allowed."
            if case.run.is_quoted
            else f"Dynamo cannot compile {call.callable}: {gist}."
        )
        advice = construct.advice or "Leave fullgraph out."
    elif case.run.is_quoted and (common := common_cause(gist)):
        message = f"Tracing {call.callable} raises {gist}. {common[0]}"
        advice = f"See first if it raises uncompiled too. {common[1]}"
    else:
        message = f"Tracing {call.callable} raises {gist}."
        advice = (
            "Dynamo runs the code on tensors that have no values. If eager mode returns, leave "
            "this line out with torch.compiler.disable."
        )
    is_caught = not (case.run.is_quoted or (case.run.failure and case.run.failure.call))
    lines = [f"{each}  {each.text}" for each in reversed(error.stack)]
    finding = Finding(
        severity="error",
        message=message + (" The script caught that error." if is_caught else ""),
        remedy=advice,
        evidence="\n".join(
            [*lines, f"{error.type}: " + "\n".join(line[:300] for line in said.split("\n")[:2])]
        ),
        calls=(call.key,),
    )
    return findings.placed(case, finding, site, call)


def _for_the_backend(said: str, is_quoted: bool) -> str:
    if _DRIVER.search(said):
        return (
            "That points to the machine, and not to the model. Check that the CUDA driver is "
            "found, and that this torch and its Triton were built for that driver and GPU."
        )
    if _TOOLCHAIN.search(said):
        return (
            "Install a C++ compiler, or for a GPU the release of Triton that this torch requires."
        )
    if is_quoted:
        return (
            'If it works with backend="aot_eager", the fault is in the backend or its '
            "installation. Try a later torch, or leave that part out with torch.compiler.disable."
        )
    return "Leave that part out with torch.compiler.disable, and report it to torch."


def _afterwards(case: Case, known: KnownError, failure: Failure) -> Finding:
    operation = next((each.site for each in case.run.observed(FaultyStage)), None)
    site = operation or known_errors.site_of(known, case.run)
    own = [call for call in case.run.calls[-1000:] if case.covers(call) and call.origin == "script"]
    where = f" It raises at {failure.location}." if site != failure.location else ""
    finding = Finding(
        severity="error",
        message=known.cause + where,
        remedy=known.advice,
        evidence=f"{failure.type}: {failure.message.strip()[:400]}",
        calls=tuple(call.key for call in own[-1:]),
    )
    return case.at_line(finding, site)


def _stages(case: Case) -> dict[str, Settings | None]:
    """A backend does not say which line it fails on, so one more run looks for that."""
    found, call = _first_error(case.run), case.run.failure.call if case.run.failure else None
    has_no_line = found[0].in_the_backend and not found[0].stack if found else True
    is_located = (
        call
        and has_no_line
        and not case.eager.error(call)
        and not (found and _TOOLCHAIN.search(found[0].said))
    )
    return (
        {findings.last_stage(case.run, call.callable): case.run.settings}
        if call and is_located
        else {}
    )


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    run, names = case.run, findings.names_in(finding)
    if not _first_error(run) and (known := _known(case)):
        yield from known[0].edits(draft, run)
        yield from giving_up(draft, run, (), known[0].stage) if known[0].stage else ()
    found = _first_error(run)
    if found is None or case.eager.error(found[1]):
        return
    error, site = found[0], _site(case, found[0])
    if error.type == "ConstraintViolationError":
        yield _maybe_dynamic(draft)
    elif error.is_unsupported:
        yield from breaks.edits_for(
            breaks.construct_of(error.kind, error.said, site), site, run, draft
        )
    if not error.in_the_backend and findings.options_of(run, found[1].callable).fullgraph:
        yield keyword(
            draft,
            run,
            names,
            "The graph is now split there, and Python runs in between.",
            fullgraph="False",
        )
    yield _left_out(draft, run, site)
    yield from giving_up(
        draft,
        run,
        names,
        findings.last_stage(run, found[1].callable) if error.in_the_backend else "Dynamo",
    )


def _blocked_at(case: Case, finding: Finding) -> Sequence[Site] | None:
    found = _first_error(case.run)
    if found is None or case.eager.error(found[1]) or _TOOLCHAIN.search(found[0].said):
        return None
    return (found[0].whole_stack if found[0].stack else ()) or [
        *filter(None, [_site(case, found[0])])
    ]


def _maybe_dynamic(draft: Draft) -> Candidate:
    script = draft.source(draft.script)
    marks = (
        each
        for each in nodes_in(script.tree if script else None, ast.Call)
        if script and script.dotted(each.func).endswith(".mark_dynamic")
    )
    edits = [
        script.replace(
            c, f"torch._dynamo.maybe_mark_dynamic({', '.join(map(script.code, c.args[:2]))})"
        )
        for c in marks
        if script
    ]
    return Candidate(
        reason="maybe_mark_dynamic",
        edits=edits,
        cost="That size is fixed in the graph, so each new one compiles again.",
        gives_up="A size that was to be free is fixed.",
    )


def _left_out(draft: Draft, run: Run, site: Site | None) -> Candidate:
    """Only the function with that line runs eagerly. If that is all, nothing is compiled."""
    source = draft.source(site.file) if site else None
    function = (
        source.enclosing(source.statement_at(site.line), ast.FunctionDef)
        if source and site
        else None
    )
    starts = {c.start.site[:2] for c in findings.own_compilations(run)[:1] if c.start}
    if (
        source is None
        or function is None
        or function.decorator_list
        or (source.path, function.lineno) in starts
    ):
        return Candidate(reason="")
    return Candidate(
        reason=f"leaving {function.name} uncompiled",
        edits=[source.before(function, "@torch.compiler.disable")],
        cost=f"{function.name} runs eagerly, and the graph is split around it.",
        gives_up=f"{function.name} is no longer compiled.",
        is_safe=True,
    )


RULE = Rule(
    find,
    symptom="error",
    proof=proofs.by_the_outcome,
    edits=_edits,
    blocked_at=_blocked_at,
    stages=_stages,
    explains_errors=True,
    find_in_a_report=find,
)
