"""The script, or one of its threads, ended in an exception.

The finding gives the cause in plain words where jitviz [knows it](fixing.md), the error's own last
words, and the line to change, which is often not the line that raised. After `diagnose` it says
whether eager mode raises too.

Python exits with 0 when only a thread raises, but that counts here, and so
does a compiled call's error in a pool's future that the script never reads.

When a run with overrides raises, jitviz runs the script once more without them. If that run does
not raise the same, the finding is a note that the setting does not suit the script:

```python
loss = model(x).sum()
loss.backward()  # raises under grad=no_grad, and the model is not at fault
```
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from jitviz.analysis.endings import gist
from jitviz.analysis.errors import open_error
from jitviz.analysis.lack_of_cuda import is_the_stand_ins_error
from jitviz.analysis.lacks import lack_in
from jitviz.analysis.quoted_errors import likely_cause
from jitviz.record.finding import Finding
from jitviz.record.observation import Explanation
from jitviz.record.run import Failure, Run
from jitviz.record.settings import overrides
from jitviz.rules import proofs
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.departures import at_its_place
from jitviz.rules.explained import with_its_cause
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    run, failure = case.run, case.run.failure
    if failure is None or is_the_stand_ins_error(run):  # which leaves the run incomplete
        return
    location = case.location(failure.location)
    if case.control and case.control is not run and not _raises_alike(case.control, failure):
        blamed = f"One of {run.settings}" if len(overrides(run.settings)) > 1 else run.settings
        yield Finding(
            severity="note",
            message=(
                f"{blamed} does not suit this script. It raises {gist(failure)} "
                "As written it does not, so the model is not at fault."
            ),
            remedy="Leave the setting as the script has it.",
            location=location,
            evidence=failure.traceback,
            calls=keys_of(failure.span),
        )
        return
    message = f"{sentence(failure.span or 'the script')} raised {gist(failure)}"
    if difference := case.eager.difference_that_raised:
        message += " In eager mode the same call works."
        message += f" The first stage at fault is {difference.stage}." if difference.stage else ""
    stage = (
        difference.stage
        if difference
        else ("optimize" if _returned_unoptimized(case, failure) else "")
    )
    settings = case.remedies(failure.span, stage)
    # A script's own check may have caught what the optimizer did.
    optimized = [call for call in run.calls if call.optimize and call.origin == "script"]
    is_a_check = difference or failure.type == "AssertionError"
    last_resort = case.remedies(optimized[-1], "optimizer") if optimized and is_a_check else ()
    finding = Finding(
        severity="error",
        message=message,
        settings=next(iter(settings), None),
        alternatives=(*settings[1:], *(each for each in last_resort if each not in settings)),
        remedy=_remedy(case, failure),
        location=location,
        evidence=re.sub(r"^frame #\d+: .*\n?", "", failure.traceback, flags=re.MULTILINE),
        calls=keys_of(failure.span),
    )
    error, call = open_error(run), failure.call
    if difference and call and (place := case.eager.places.get(call.callable)):
        yield at_its_place(case, finding, place, call.graph, call.method)
    else:
        yield finding if error and error.is_caught else with_its_cause(finding, run)


def find_in_a_report(case: Case) -> Iterator[Finding]:
    failure = case.run.failure
    if failure and not any(each.severity == "error" for each in case.found):
        is_explained = bool(case.run.observed(Explanation))
        cause, advice = ("", "") if is_explained else likely_cause(case.run)
        evidence = re.sub(r"^frame #\d+: .*\n?", "", failure.traceback, flags=re.MULTILINE)
        finding = Finding(
            severity="error",
            message=f"{cause} The report quotes {gist(failure)}".strip(),
            remedy=advice,
            evidence=evidence if "\n" in evidence else "",
        )
        finding = with_its_cause(case.at_line(finding, failure.location), case.run)
        message = finding.message.removesuffix(f" The report quotes {failure.type}.")
        yield dataclasses.replace(finding, message=message)


def _returned_unoptimized(case: Case, failure: Failure) -> bool:
    """Whether a call in the warm-up failed on inputs like those that had just worked."""
    call = failure.call
    if call is None or not call.optimize or case.eager.error(call):
        return False
    earlier = case.run.calls_by_callable[call.callable][: call.index - 1]
    return call.index > 1 and call.is_warming_up and earlier[-1].inputs == call.inputs


def _raises_alike(control: Run, failure: Failure) -> bool:
    other = control.failure
    return other is not None and (other.type, other.location) == (failure.type, failure.location)


def _remedy(case: Case, failure: Failure) -> str:
    span = failure.span
    if case.eager.error(span):
        return "Eager mode raises for these inputs too, so compiling is not at fault."
    if lack := lack_in(case.run):
        return lack
    if failure.type == "SystemExit":
        return "The script asked to exit. Its output may say why."
    return ""


RULE = Rule(find, symptom="error", proof=proofs.by_the_outcome, find_in_a_report=find_in_a_report)
