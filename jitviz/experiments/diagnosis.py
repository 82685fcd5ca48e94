"""A diagnosis: replay, compare with eager mode, then try the remedies that fit the findings."""

from __future__ import annotations

import contextlib
import dataclasses

from jitviz.analysis.errors import open_error
from jitviz.analysis.telling_calls import telling_calls
from jitviz.cleanup.scratch import Scratch
from jitviz.experiments.departure_repair import COMPARISON_PATIENCE, repair_departures
from jitviz.experiments.device_check import device_check
from jitviz.experiments.error_repair import repair_errors
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.old_releases import cure_on_an_old_release
from jitviz.experiments.profiling import find_stalling_part
from jitviz.experiments.proposals import try_proposals
from jitviz.experiments.replaying import replay, serving_spec
from jitviz.experiments.stages import find_stage
from jitviz.experiments.steps import NOT_STARTED, Experiment, Step, attempt, trial
from jitviz.experiments.verdicts import RemedyTest
from jitviz.patches.switches import with_switches
from jitviz.record.compilation import Compiled
from jitviz.record.finding import Finding, is_fault
from jitviz.record.patch import Patch
from jitviz.record.remedy import STOPPED_EARLY
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.runner.job import Options, RunSpec
from jitviz.subjects.replayable import Replayable

MAX_REMEDIES = 10
_COMPARABLE = ("finished", "raised", "crashed")


def diagnosis(
    ledger: Ledger, settings: Settings, plans: bool, patch: Patch | None, options: Options
) -> Experiment[int]:
    """Gives the position of the run that was diagnosed."""
    with contextlib.closing(Scratch()) as folder:
        results = str(folder.path)
        first = RunSpec(plans=plans, seeded=True, keep_results=results, patch=patch, surveys=True)
        doing = "replaying the patched script" if patch else "replaying"
        baseline = yield from replay(ledger, Step(settings, first, doing, precedes_trials=True))
        serving = dataclasses.replace(serving_spec(ledger, baseline), expect_results=results)
        yield from comparison(ledger, baseline, serving, bool(_candidates(ledger, baseline)))
        yield from find_stage(ledger, baseline, serving)
        yield from try_proposals(ledger, baseline, serving)
        if not (yield from repair_departures(ledger, baseline, serving)):
            yield from repair_errors(ledger, baseline, serving_spec(ledger, baseline))

        candidates = _candidates(ledger, baseline)
        first_choices = {fault.settings for faults in candidates.values() for fault in faults}
        for number, (candidate, faults) in enumerate(candidates.items(), start=1):
            test = RemedyTest(ledger.record, baseline, candidate, faults)
            doing = f"trying {candidate} ({number} of {len(candidates)})"
            yield from _try_remedy(ledger, test, serving, doing, candidate in first_choices)
        yield from cure_on_an_old_release(ledger, baseline, serving, options)
        yield from find_stalling_part(ledger, baseline)
    return baseline


def compared_replay(ledger: Ledger, step: Step) -> Experiment[None]:
    position = yield from replay(ledger, step)
    yield from comparison(ledger, position, serving_spec(ledger, position))


def comparison(
    ledger: Ledger,
    baseline: int,
    serving: RunSpec,
    remedies_follow: bool = False,
    subject: Replayable | None = None,
) -> Experiment[None]:
    """Compare the run at `baseline` with eager mode, or note why that cannot be done."""
    run = ledger.record.runs[baseline]
    if obstacle := _why_not_compared(run, ledger.has_eager):
        if run.calls or not (ledger.has_eager and open_error(run)):  # or its error says enough
            ledger.add_note(baseline, f"Nothing was compared with eager: {obstacle}")
        return
    spec = dataclasses.replace(serving, purpose="comparison", eager=True, uncompiled=True)
    is_a_script = ledger.record.subject.kind != "model"  # a reference is held against every call
    step = Step(
        run.settings,
        dataclasses.replace(spec, max_calls=telling_calls(run) if is_a_script else None),
        "comparing with eager",
        patience=COMPARISON_PATIENCE,
        precedes_a_new_process=remedies_follow,
        subject=subject,
        is_shown=subject is None,
    )
    ledger.add((yield from trial(step, run.outcome, counts=lambda run: False)))


def _try_remedy(
    ledger: Ledger, test: RemedyTest, serving: RunSpec, doing: str, is_likely: bool
) -> Experiment[None]:
    """A cure must be shown in a new process. So a likely one starts there, and others in a fork."""
    settings, patch = test.settings, None
    draft = ledger.draft_of(test.baseline)
    # What cannot be written as an edit is tried as an override, as it is for a model.
    if edited := draft and with_switches(draft, test.baseline, settings):
        titles = [test.baseline.patch.title] if test.baseline.patch else []
        settings, patch = Settings(), edited.patch(", ".join([*titles, str(settings)]))
    elif test.baseline.patch:
        ledger.add_remedy(test.untried("It cannot be written as an edit of this script."))
        return
    spec = dataclasses.replace(
        serving,
        patch=patch,
        purpose="remedy",
        graphs=test.needs_graphs,
        eager=test.needs_eager and ledger.has_eager,
    )
    patience = COMPARISON_PATIENCE if spec.eager else 1.0
    step = Step(settings, spec, doing, test.is_hopeless, patience)

    def cures(run: Run) -> bool:
        record = dataclasses.replace(ledger.record, runs=(*ledger.record.runs, run))
        return test.judge(record, len(record.runs) - 1).verdict == "cure"

    run = yield from attempt(step) if is_likely else trial(step, test.baseline.outcome, cures)
    if run.was_skipped and run.notes[0] == NOT_STARTED:
        ledger.add_remedy(test.untried(STOPPED_EARLY))
    else:
        if test.needs_a_device_check and (check := (yield from device_check(ledger.record, run))):
            run = dataclasses.replace(run, observations=(*run.observations, check))
        position = ledger.add(run)
        ledger.add_remedy(test.judge(ledger.record, position))


def _why_not_compared(run: Run, has_eager: bool) -> str:
    if not has_eager:
        return (
            "a saved or compiled model has no Python model to hold it against, so its outputs "
            "may be wrong. To check them, diagnose the nn.Module, or the script that makes it."
        )
    if run.outcome not in _COMPARABLE and not (run.is_compiling and run.outcome == "timed-out"):
        return "the run did not finish."
    has_calls = any(call.origin == "script" for call in run.calls)
    has_a_trace = any(build.kind == "trace" and build.returned for build in run.builds)
    has_an_export = any(build.kind == "export" for build in run.builds)
    fails_before_a_call = run.failure is not None and bool(run.observed(Compiled))
    if (
        has_calls
        or has_an_export
        or fails_before_a_call
        or (has_a_trace and run.outcome == "finished")
    ):
        return ""
    return "the script itself made no compiled call."


def _candidates(ledger: Ledger, baseline: int) -> dict[Settings, list[Finding]]:
    """Each with the findings that it is meant for. Every finding's first choice comes first."""
    faults = [f for f in ledger.record.findings if f.run == baseline and is_fault(f)]
    choices = [(f.settings, f) for f in faults] + [(s, f) for f in faults for s in f.alternatives]
    found: dict[Settings, list[Finding]] = {}
    for settings, finding in choices:
        if settings is not None and settings != ledger.record.runs[baseline].settings:
            found.setdefault(settings, []).append(finding)
    return dict(list(found.items())[:MAX_REMEDIES])
