"""Write a model anew without what was baked into it, and check the result in fresh workers."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from jitviz.analysis.endings import ending_of
from jitviz.cleanup.scratch import TemporaryFolder
from jitviz.common.writing import destination_of, draft_beside, writing_errors
from jitviz.errors import JitvizError
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Experiment, Step, Stopped
from jitviz.graph import decoding
from jitviz.record.record import Record
from jitviz.record.repair import Change, Repair
from jitviz.record.run import Run
from jitviz.record.settings import Settings, overrides
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, Rewrite, RunSpec
from jitviz.subjects.model import Model
from jitviz.subjects.targets import Target
from jitviz.verify.evidence import outputs_check

_QUIET = RunSpec(purpose="check", graphs=False, plans=False, samples=False, seeded=True)


def repair(
    target: Target,
    output: str | os.PathLike[str],
    settings: Settings,
    options: Options,
    paint: Callable[[Record, str], None] = lambda record, doing: None,
) -> Repair:
    """`settings` holds the device, and the cuDNN flags to set where they cannot be freed."""
    if target.is_script or not isinstance(model := target.replayable(2), Model):
        raise JitvizError("repair takes a saved model or a module. Save the script's model first.")
    flags = _flags(settings)
    destination = _checked_destination(output, target)

    def rewrite_and_verify() -> Experiment[Repair]:
        task = Rewrite(str(draft), flags, settings.device)
        original = model.of_file(model.file(), calls=False)
        report = _report((yield from _run(original, Settings(), task=task)))
        if not report.changes:
            shutil.copyfile(model.file(), draft)
        verified, words = yield from _verify(model, draft, settings.device)
        changes, left = (tuple(map(_change, rows)) for rows in (report.changes, report.left))
        return Repair(Path(output), changes, left, verified, words)

    with (
        writing_errors(output),
        contextlib.closing(TemporaryFolder(draft_beside(destination))) as folder,
    ):
        draft = folder.path / destination.name
        done = Session(model, options).complete(lambda ledger: rewrite_and_verify(), paint)
        if done is None:
            raise JitvizError(f"The repair was stopped, and {output} was not written.")
        os.replace(draft, destination)
    return done


def _run(model: Model, settings: Settings, **spec: Any) -> Experiment[Run]:
    run = yield Step(settings, dataclasses.replace(_QUIET, **spec), subject=model)
    if run.outcome == "stopped":
        raise Stopped
    return run


def _flags(settings: Settings) -> dict[str, Any]:
    given = overrides(settings)
    if strays := [name for name in given if name != "device" and not name.startswith("cudnn_")]:
        raise JitvizError(
            f"{strays[0]} cannot be saved in a model. repair takes device and the cudnn_ settings."
        )
    return {name.removeprefix("cudnn_"): on for name, on in given.items() if name != "device"}


def _checked_destination(output: str | os.PathLike[str], target: Target) -> Path:
    destination = destination_of(output).absolute()
    if destination.is_dir():
        raise JitvizError(f"{output} is a folder. Give the name of the file to write.")
    original = target.is_file and os.path.expanduser(target.thing)
    if original and destination.exists() and destination.samefile(original):
        raise JitvizError(f"{output} is the original, which repair never touches. Give a new name.")
    return destination


@dataclasses.dataclass(frozen=True)
class _Rewrite:
    """What worker/probes/rewrite.py reports."""

    KIND: ClassVar = "rewrite"
    changes: list[list[Any]]
    left: list[list[Any]]


def _report(run: Run) -> _Rewrite:
    for report in run.observed(_Rewrite):
        return report
    raise JitvizError(f"The model could not be rewritten, so nothing was written. {ending_of(run)}")


def _change(row: list[Any]) -> Change:
    kind, module, description, site = row
    return Change(kind, module, description, site and str(decoding.site(site)))


def _verify(model: Model, draft: Path, device: str | None) -> Experiment[tuple[bool, str]]:
    """Raises if the result is worse than the original."""
    results = draft.with_name(draft.name + ".results")
    results.mkdir()
    before = None
    if model.has_inputs:
        before = yield from _run(model, Settings(), compares=Compares(keeps=str(results)))
    repaired = model.of_file(draft, calls=model.has_inputs)
    compares = Compares(earlier=str(results))
    after = yield from _run(repaired, Settings(device=device), compares=compares)
    unchecked = "It loads. Its outputs are not verified: "
    if not any(build.finished and not build.raised for build in after.builds):
        raise JitvizError(f"The repaired model does not load, and was not kept. {ending_of(after)}")
    if before is None:
        return False, unchecked + "no inputs were given."
    if device and not after.effects["device"].applied:
        return False, f"{unchecked}{after.effects['device'].reason}."
    if after.outcome != "finished":
        if before.outcome == "finished" and device is None:
            raise JitvizError(f"The repaired model fails, and was not kept. {ending_of(after)}")
        return False, f"{unchecked}a call failed. {ending_of(after)}"
    if not after.comparisons:
        return False, "It loads and runs. Its outputs are not verified: the original does not run."
    check = outputs_check(after, after.comparisons, "the original's outputs")
    if check.result == "failed":
        raise JitvizError(f"The repaired model was not kept. {check.detail}")
    if check.result == "unchecked":
        return False, f"It loads and runs. Its outputs are not verified. {check.detail}"
    return True, f"Verified{f' on {device}' if device else ''}. {check.detail}"
