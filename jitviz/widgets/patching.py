"""A patch in the workbench: which one a button means, and the script that it gives."""

from __future__ import annotations

import contextlib
import re
from pathlib import PurePath

from jitviz.errors import JitvizError
from jitviz.experiments.session import Session
from jitviz.patches.saving import patched_file
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.remedy import Remedy
from jitviz.record.settings import Settings
from jitviz.render.report.remedies import key_of
from jitviz.render.report.summary import script_of
from jitviz.subjects.replayable import sources_of


def remedy_named(record: Record, name: str) -> Remedy:
    """By its key. A bare label means the latest remedy that has it."""
    return next(each for each in reversed(record.remedies) if name in (key_of(each), each.label))


def conditions_of(record: Record, remedy: Remedy) -> tuple[Settings, Patch | None]:
    """What to replay with. A remedy's patch has all its settings written in."""
    if remedy.edit:
        return Settings(), remedy.edit
    return remedy.settings, record.runs[remedy.baseline].patch


def cells_of(session: Session, patch: Patch) -> dict[str, str]:
    """The patch as new cells. There are none if it edits a file, which no cell can stand for."""
    script = session.script
    if script is None or not script.is_of_cells or any(f.name.endswith(".py") for f in patch.files):
        return {}
    return script.sources(patch)


def download_of(session: Session, patch: Patch | None) -> tuple[str, bytes]:
    """The name and the content of the new cells, of the patched script, or else of the diff."""
    if patch is None:
        raise JitvizError("This remedy is no patch, so there is no script to download.")
    draft = session.editable_draft()
    if cells := cells_of(session, patch):
        import nbformat

        notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells.values())])
        name, ending, content = (
            session.record.subject.name,
            ".ipynb",
            nbformat.writes(notebook).encode(),
        )
    else:
        name = draft.script if draft.is_whole else session.record.subject.name
        ending, content = patched_file(draft, patch)
    stem = re.sub(r"[^\w-]+", "_", PurePath(name).stem)
    return f"{stem}_patched{ending}", content


def script_fold(session: Session, record: Record, position: int | None) -> tuple[str, str]:
    """Its title, and the text that the run ran if that is still known."""
    patch = None if position is None else record.runs[position].patch
    title = "Script (as patched)" if patch else "Script"
    if session.script and session.script is session.replayable:
        listing = session.script.listing(patch)
        if listing is not None:
            return title, listing
    text = record.subject.source if position is None else script_of(record, position)
    if text is None:
        return "Script (edited since this run)", record.subject.source
    with contextlib.suppress(JitvizError):  # a module may have been edited since
        if patch and any(not file.is_script for file in patch.files):
            sources = sources_of(session.editable_draft(), patch)
            others = (f"{patch.folder}{file.name}" for file in patch.files if not file.is_script)
            text += "".join(f"\n# ── {name}\n{sources[name]}" for name in others)
    return title, text
