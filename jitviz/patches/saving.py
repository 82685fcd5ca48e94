"""What `fix` writes: the patched script, or a diff. The user's own files are never written."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from jitviz.analysis.gaps import gaps_in
from jitviz.common.writing import check_writable, destination_of, replacing
from jitviz.errors import JitvizError
from jitviz.patches import diffs
from jitviz.patches.draft import Draft
from jitviz.record.observation import FileRead
from jitviz.record.patch import Patch
from jitviz.record.record import Record

_DIFFS = (".patch", ".diff")


def checked_output(output: str | os.PathLike[str], draft: Draft) -> Path:
    destination = destination_of(output)
    if destination.suffix not in (".py", *_DIFFS):
        raise JitvizError(f"{output} must end in .py for the script, or .patch for the diff.")
    if destination.suffix in _DIFFS and draft.is_tidied and not _is_a_python_file(draft):
        raise JitvizError("A diff would not apply to pasted text that was tidied. Ask for a .py.")
    _refuse_a_source(destination, [draft.script])
    check_writable(destination)
    return destination


def patched_file(draft: Draft, patch: Patch | None, as_diff: bool = False) -> tuple[str, bytes]:
    """The ending and the content. Raises if a file has changed since the patch was made.

    One script cannot hold the edits of the modules that it imports, so those make a diff. So do
    those of a live module, whose script loads a temporary file.
    """
    draft.with_patch(patch)
    files = patch.files if patch else ()
    if as_diff or not draft.is_whole or not all(file.is_script for file in files):
        return ".patch", _encoded_diff(_with_the_tidying(patch, draft)) if patch else b""
    if not files:
        tidied = draft.source(draft.script) if draft.is_tidied else None
        return ".py", tidied.text.encode() if tidied else Path(draft.script).read_bytes()
    original = draft.with_patch(None).source(draft.script)
    assert original is not None
    return ".py", diffs.patched_bytes(original.text, files[0])


def _is_a_python_file(draft: Draft) -> bool:
    return draft.script.lower().endswith(".py") and draft.is_whole and not draft.script_name


def _with_the_tidying(patch: Patch, draft: Draft) -> Patch:
    """What ran is the tidied script, so its file gets that too. An issue's text is left alone."""
    ran = draft.with_patch(patch).source(draft.script)
    if ran is None or not draft.is_tidied or not _is_a_python_file(draft):
        return patch
    file, name = diffs.SourceFile.of(Path(draft.script).read_bytes()), Path(draft.script).name
    if file.holding(ran.text) != ran.text:
        raise JitvizError(f"The tidied {name} does not fit its file's encoding. Ask for a .py.")
    others = (each for each in patch.files if not each.is_script)
    return dataclasses.replace(patch, files=(file.patch_to(ran.text, name, True), *others))


def _encoded_diff(patch: Patch) -> bytes:
    """Each file's lines are in that file's own encoding, or `git apply` finds no match."""
    return b"".join(
        os.fsencode(patch.header_of(file)) + diffs.encoded(file.saved_hunks, file)
        for file in patch.files
    )


def save_fix(record: Record, draft: Draft, destination: Path) -> Path | None:
    """Gives the path that was written. With faults or gaps and no patch, there is none."""
    has_faults = any(
        f.run == record.latest and record.gate.is_failed_by(f) for f in record.findings
    )
    if record.patch is None and (has_faults or gaps_in(record, record.latest)):
        return None
    read = (each.path for run in record.runs for each in run.observed(FileRead))
    suffix, content = patched_file(draft, record.patch, destination.suffix in _DIFFS)
    if destination.suffix == ".py" and suffix == ".patch":
        destination = destination.with_suffix(suffix)
        if destination.exists() and destination.read_bytes() != content:
            raise JitvizError(
                f"The edits are not all in one script, so they make a patch, and {destination} "
                "exists. Nothing was written. Give a name that ends in .patch."
            )
    _refuse_a_source(destination, read)
    with replacing(destination) as file:
        file.write(content)
    return destination


def saving_remark(asked: Path, written: Path | None) -> str:
    if written is None:
        return f"No patch was verified, so {asked} was not written."
    if written != asked:
        return f"The edits are not all in one script, so they are in {written}, for `git apply`."
    return f"Wrote {written}."


def _refuse_a_source(destination: Path, sources: Iterable[str]) -> None:
    if os.path.realpath(destination) in map(os.path.realpath, sources):
        raise JitvizError(
            f"{destination} is a file of the script's, and jitviz edits none in place. "
            "Nothing was written. Choose another name."
        )
