"""The experiments of one run."""

from __future__ import annotations

import contextlib
import dataclasses

from jitviz.cleanup.scratch import Scratch
from jitviz.experiments.device_check import device_check
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.quoting import add_run, instead_of_a_run
from jitviz.experiments.steps import Experiment, Obstructed, Step, Stopped
from jitviz.rules.case import Case, control_settings
from jitviz.runner.spec import Compares, RunSpec


def one_run(ledger: Ledger, step: Step) -> Experiment[int]:
    """Gives its position in the record."""
    return ledger.add((yield step))


def replay(ledger: Ledger, step: Step) -> Experiment[int]:
    """One run, and a control without its overrides if it raises. Gives the first's position."""
    if (quoted := instead_of_a_run(ledger)) is not None:
        return quoted
    with contextlib.ExitStack() as folders:
        if step.settings.cache == "warm":
            cache = str(folders.enter_context(contextlib.closing(Scratch())).path)
            step = dataclasses.replace(
                step, spec=dataclasses.replace(step.spec, compile_cache=cache)
            )
            quiet = RunSpec(
                graphs=False,
                plans=False,
                samples=False,
                patch=step.spec.patch,
                compile_cache=cache,
                seeded=step.spec.seeded,
            )
            yield Step(step.settings, quiet, "filling the cache")
        try:
            position = add_run(ledger, (yield step))
        except Obstructed as error:  # such as a download, in a run that has a stand-in
            quoted = instead_of_a_run(ledger, str(error)) if step.is_plain else None
            if quoted is None:
                raise
            return quoted
    if ledger.record.runs[position].is_quoted:
        return position
    if check := (yield from device_check(ledger.record, ledger.record.runs[position])):
        ledger.observe(position, check.kind, check.data)
    case = Case(ledger.record, position)
    if case.run.failure and case.control is None:
        plain = dataclasses.replace(step.spec, compares=Compares())
        control = Step(
            control_settings(step.settings), plain, "seeing whether it raises as written"
        )
        with contextlib.suppress(Stopped):
            yield from one_run(ledger, control)
    return position


def serving_spec(ledger: Ledger, baseline: int, recording: str = "") -> RunSpec:
    """For a run that only serves the run at `baseline`, and is held against its `recording`."""
    run = ledger.record.runs[baseline]
    return RunSpec(
        baseline=baseline,
        patch=run.patch,
        compares=Compares(earlier=recording),
        graphs=False,
        plans=False,
        samples=False,
        seeded=run.setup.seeded,
        ends_early=run.outcome != "crashed",
    )
