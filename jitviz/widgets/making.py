"""The exports that take runs of their own: an exported program, and a minimal script."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Callable
from typing import Any

from jitviz.cleanup.scratch import Scratch
from jitviz.common.units import size
from jitviz.errors import JitvizError
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Experiment
from jitviz.exports.files import write_zip
from jitviz.exports.reproduction import named
from jitviz.record.bundle import Attachment
from jitviz.record.finding import Finding, is_fault
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.settings import overrides
from jitviz.record.shrunk import MinimalScript, Shrunk
from jitviz.subjects.replayable import Script, attachment_of
from jitviz.widgets.sharing import MAX_DOWNLOAD, Download, file_name

PROGRAM, MINIMAL = ".pt2", ".min.py"
Stage = Callable[[Ledger], Experiment[Any]]


def offered(session: Session, position: int) -> list[str]:
    """The formats that suit this subject, and the run at `position`."""
    builds = (each for run in session.record.runs for each in run.builds)
    has_a_model = any(each.returned and each.frontend == "torchscript" for each in builds)
    has_a_model |= bool(session.script and session.script.is_a_live_module)
    can_shrink = isinstance(session.replayable, Script) and _fault(session.record, position)
    return [*([PROGRAM] if has_a_model else []), *([MINIMAL] if can_shrink else [])]


def stages_of(format: str, session: Session, position: int) -> list[Stage]:
    """Stop ends only the stage that is under way. The last one gives a Download."""
    from jitviz.experiments.shrinking import DEFAULT_SECONDS, Shrinker

    if format == PROGRAM:
        return [lambda ledger: _program(session, _patch_for(session.record, position))]
    fault = _fault(session.record, position)
    if fault is None or not isinstance(session.replayable, Script):
        raise JitvizError("Choose a run of the script as written that has a fault.")
    script = session.replayable.standalone(session.record)
    shrinker = Shrinker(script, session.options, fault.rule, DEFAULT_SECONDS)

    def finish(ledger: Ledger) -> Experiment[Download]:
        done = yield from shrinker.finish()
        remarks, names = done.summary, [*done.modules, *done.data]
        needs = f" It needs {named(names)} beside it: not included here." if names else ""
        if done.verified:
            minimal = MinimalScript(done.source, done.symptom + needs)
            ledger.observe(position, minimal.KIND, dataclasses.asdict(minimal))
            remarks.append("The Issue export now carries it.")
        name = file_name(ledger.record, "-minimal.py")
        return minimal_download(name, done, remarks)

    return [lambda ledger: shrinker.search(), finish]


def minimal_download(name: str, done: Shrunk, remarks: list[str]) -> Download:
    """A zip if the script still needs files. Some are temporary, and this is the way to them."""
    if not done.modules and not done.data:
        return Download(name, done.source.encode(), remarks, done.source)
    files = {
        n: Attachment.of(text.encode()) for n, text in {**done.modules, name: done.source}.items()
    }
    data = {n: attachment_of(path) for n, path in done.data.items()}
    if sum(each.size for each in data.values()) > MAX_DOWNLOAD:
        words = f"The zip lacks {named([*data])}: a download holds up to {size(MAX_DOWNLOAD)}."
    else:
        files |= data
        words = f"The zip has it with {named([n for n in files if n != name])}."
        words += " That reveals your weights or data." if data else ""
    content = io.BytesIO()
    write_zip(files, content)
    packed = name.removesuffix(".py") + ".zip"
    return Download(packed, content.getvalue(), [*remarks, words], done.source)


def _fault(record: Record, position: int) -> Finding | None:
    """Its gravest, if that run had no setting and no patch."""
    runs = record.runs[position : position + 1]
    if any(run.patch or overrides(run.settings) for run in runs):
        return None
    return next((f for f in record.findings if f.run == position and is_fault(f)), None)


def _patch_for(record: Record, position: int) -> Patch | None:
    """That of the run, with its cure on top."""
    cures = (r.edit for r in record.remedies if r.baseline == position and r.is_usable)
    return next(filter(None, cures), record.runs[position].patch)


def _program(session: Session, patch: Patch | None) -> Experiment[Download]:
    from jitviz.experiments.migrating import migration
    from jitviz.subjects.migratable import Migratable, migratable, patched_migratable

    if session.target and session.script:
        subject = patched_migratable(session.target, session.script, patch)
    elif session.target:
        subject = migratable(session.target)
    else:
        subject = Migratable(session.replayable, patch=patch)
    name = file_name(session.record, ".pt2")
    with contextlib.closing(Scratch()) as scratch:
        done = yield from migration(subject, scratch.path / name)
        if not done.verified:
            raise JitvizError(str(done))
        if done.output.stat().st_size > MAX_DOWNLOAD:
            raise JitvizError(
                f"The program is over the {size(MAX_DOWNLOAD)} that a download holds. Write it in "
                "a cell, with jitviz.migrate."
            )
        remarks = [f"It has the patch “{patch.title}”."] if patch else []
        return Download(name, done.output.read_bytes(), [*remarks, *str(done).split("\n")[1:]])
