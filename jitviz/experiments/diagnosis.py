"""A diagnosis: replay, compare with eager mode, then try the remedies that fit the findings."""

from __future__ import annotations

import contextlib
import dataclasses

from jitviz.analysis.errors import open_error
from jitviz.analysis.telling_calls import telling_calls
from jitviz.cleanup.scratch import Scratch
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.original import PATIENCE, Originals
from jitviz.experiments.profiling import find_stalling_part
from jitviz.experiments.proposers import proposers_for, settings_for
from jitviz.experiments.replaying import replay, serving_spec
from jitviz.experiments.search import Search
from jitviz.experiments.stages import find_stage
from jitviz.experiments.steps import Experiment, Step, trial
from jitviz.record.compilation import Compiled
from jitviz.record.patch import Patch
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, RunSpec
from jitviz.subjects.replayable import Replayable

_COMPARABLE = ("finished", "raised", "crashed")


def diagnosis(
    ledger: Ledger, settings: Settings, plans: bool, patch: Patch | None, options: Options
) -> Experiment[int]:
    """Gives the position of the run that was diagnosed."""
    with contextlib.ExitStack() as folders:
        recording = str(folders.enter_context(contextlib.closing(Scratch())).path)
        keeping = Compares(keeps=recording)
        first = RunSpec(plans=plans, seeded=True, compares=keeping, patch=patch, surveys=True)
        doing = "replaying the patched script" if patch else "replaying"
        baseline = yield from replay(ledger, Step(settings, first, doing, precedes_trials=True))
        if ledger.record.runs[baseline].is_quoted:
            return baseline
        serving = serving_spec(ledger, baseline, recording)
        yield from comparison(ledger, baseline, serving, bool(settings_for(ledger, baseline)))
        run = ledger.record.runs[baseline]
        originals = Originals(run, serving, folders, ledger.draft_of(run))
        yield from find_stage(ledger, baseline, serving, originals)
        search = Search(ledger, baseline, serving, originals)
        for proposer in proposers_for(ledger, baseline, options):
            yield from search.run(proposer)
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
    compares = dataclasses.replace(serving.compares, twin=True, uncompiled="torch.compile")
    spec = dataclasses.replace(serving, purpose="comparison", compares=compares)
    is_a_script = ledger.record.subject.kind != "model"  # a reference is held against every call
    step = Step(
        run.settings,
        dataclasses.replace(spec, max_calls=telling_calls(run) if is_a_script else None),
        "comparing with eager",
        patience=PATIENCE,
        precedes_a_new_process=remedies_follow,
        subject=subject,
        is_shown=subject is None,
    )
    ledger.add((yield from trial(step, run.outcome, counts=lambda run: False)))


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
    has_an_export = any(build.is_an_export and build.returned for build in run.builds)
    fails_before_a_call = run.failure is not None and bool(run.observed(Compiled))
    if (
        has_calls
        or has_an_export
        or fails_before_a_call
        or (has_a_trace and run.outcome == "finished")
    ):
        return ""
    return "the script itself made no compiled call."
