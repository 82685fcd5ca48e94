"""An investigation on its way out, through the browser, and one that has come in from a file."""

from __future__ import annotations

import contextlib
import io
import re
import shlex
from typing import Any, NamedTuple

from jitviz.common.source_text import for_utf8
from jitviz.common.units import counted, listed, size
from jitviz.errors import JitvizError
from jitviz.exports.files import Export
from jitviz.exports.reproduction import Reproduction
from jitviz.exports.unreproduced import unreproduced
from jitviz.investigation import Investigation
from jitviz.patches.draft import Draft
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.render.report.diffs import visible
from jitviz.render.report.summary import shown_runs
from jitviz.subjects.received import Received

MAX_DOWNLOAD = 100 * 2**20


class Download(NamedTuple):
    name: str
    content: bytes
    remarks: list[str]
    preview: str = ""


def download_of(investigation: Investigation, asked: dict[str, Any], run: int | None) -> Download:
    """`asked` has the format, whether weights are wanted, and the repository's address."""
    repository = asked["repository"].strip() if asked["format"] == ".zip" else ""
    run = run_to_export(investigation._record, asked["format"], run)
    how = Export.checked(asked["format"], run, repository=repository or None)
    bundle = investigation._packed(how, asked["weights"])
    about = how.reproduction(bundle)
    if about.bundle.attached_size > MAX_DOWNLOAD:
        raise JitvizError(
            f"{about.bundle.contents} is over the {size(MAX_DOWNLOAD)} that a download holds. "
            "Write it in a cell: workbench.investigation.export(path, weights=True)."
        )
    content = io.BytesIO()
    how.to_file(bundle, content)
    name = file_name(bundle.record, how.format)
    guide = filter(None, [_which_run(about, how.format), _how_to_open(name, how.format)])
    return Download(name, content.getvalue(), [*guide, *how.remarks(bundle, asked["weights"])])


def run_to_export(record: Record, format: str, clicked: int | None) -> int | None:
    """After Apply, the script to keep is the patched one. A report is still about the fault."""
    in_view = record.latest
    is_patched = in_view is not None and record.runs[in_view].patch is not None
    return in_view if clicked is None and format == ".py" and is_patched else clicked


def file_name(record: Record, ending: str) -> str:
    stem = re.sub(r"\.\w+$|[^\w-]+", "", record.subject.name.rpartition(":")[2]) or "model"
    return f"jitviz-{stem}{ending}"


def _which_run(about: Reproduction, format: str) -> str:
    if about.position is None:
        return ""
    if len(shown_runs(about.bundle.record)) == 1:
        return f"It is about {about.run_name}."
    if format in (".jitviz", ".html"):
        return f"It holds every run, and opens on {about.run_name}."
    return f"It is about {about.run_name}. For another, click its row in the table of runs first."


def _how_to_open(name: str, format: str) -> str:
    return {
        ".jitviz": f'To open it in a cell: jitviz.load_investigation("{name}")\n'
        f"Or from a terminal: jitviz lab {name}",
        ".html": "Any browser opens it.",
        ".md": "Paste its text into an issue.",
        ".py": f"To run it: python {name}",
        ".ipynb": "Open it in Jupyter or Colab, and run all cells.",
        ".zip": "Unpack it, and push it to GitHub.",
    }[format]


def notice(received: Received, position: int | None = None) -> dict[str, Any]:
    bundle = received.bundle
    words = "Opened from a file. Nothing has been run here. "
    if received.obstacle:
        return {"words": words + received.obstacle, "canRun": False}
    lines = counted(len(all_code(received).splitlines()), "line")
    words += f"Run replays the {lines} below with your rights, so read them first."
    if _patches_in(received):
        words += " They end with the patches that Apply can run."
    if _other_texts(received, position):
        words += " The chosen run had another text, which comes first and is not replayed."
    if bundle.attached:
        words += f" It also loads {listed(bundle.attached)}, which can hold code too."
    if bundle.left_out:
        words += (
            f" It came without {listed(bundle.left_out)}: ask the sender. Run loads whatever has "
            "such a name in the current folder, and that can hold code too."
        )
    caveats = unreproduced(Reproduction.of(bundle, None), ".jitviz")
    return {"words": " ".join([words, *caveats]), "canRun": True}


def all_code(received: Received, position: int | None = None) -> str:
    """The received code, with escapes for each character that could hide or reorder text.

    That includes each patch in the file, since Apply can run any of them.
    """
    subject, dependencies = received.subject, received.bundle.dependencies
    command = shlex.join([dependencies.script, *subject.arguments])
    files = {command: subject.source, **dependencies.modules} if received.bundle.record.runs else {}
    files = {**_other_texts(received, position), **files}
    parts = [f"# ── {name}\n{for_utf8(source)}" for name, source in files.items()]
    draft = Draft.of_texts(received.bundle.sources, dependencies.script)
    for patch in _patches_in(received):
        with contextlib.suppress(JitvizError):  # one that does not apply cannot be run either
            diff = draft.with_patch(patch).patch("").diff  # what it does, whatever it claims
            parts.append(f"# ── patch: {' '.join(patch.title.split())}\n{diff}")
    return visible("\n".join(parts))


def _other_texts(received: Received, position: int | None) -> dict[str, str]:
    """The files that were edited before or after that run, as it ran them."""
    bundle = received.bundle
    if position is None:
        return {}
    ran = bundle.as_run_by(position).sources.items()
    return {f"{n} in run {position + 1}": text for n, text in ran if text != bundle.sources[n]}


def _patches_in(received: Received) -> list[Patch]:
    record = received.bundle.record
    found = (*(run.patch for run in record.runs), *(each.edit for each in record.remedies))
    return list(dict.fromkeys(filter(None, found)))
