"""Verified remedies as Markdown, for the issue, the notebook and the README."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from jitviz.exports.markdown import block, text
from jitviz.exports.reproduction import Reproduction
from jitviz.record.patch import Patch
from jitviz.record.remedy import Remedy

Block = Callable[[str, str], str]


def cures_of(about: Reproduction) -> list[Remedy]:
    """The run's cure, and then those with which `fix` went on. Each has the edits before it."""
    record, found = about.bundle.record, []
    while cure := about.cure:
        found.append(cure)
        later = range(cure.baseline + 1, len(record.runs))
        own = (at for at in later if cure.edit and record.runs[at].baseline is None)
        position = next((at for at in own if record.runs[at].patch == cure.edit), None)
        if position is None:
            break
        about = replace(about, position=position)
    return found


def cure_parts(about: Reproduction, fenced: Block = block) -> Iterator[str]:
    """The run's cure: a diff with its costs, or for a model the lines to paste."""
    first, *later = cures_of(about)
    yield from patch_parts(first.edit, fenced) if first.edit else [fenced(first.code, "python")]
    if first.cpp:
        yield from ("In C++:", fenced(first.cpp, "cpp"))
    if later and later[-1].edit:
        yield f"With the verified edits for what was left ({text(later[-1].label)}), it is:"
        yield from patch_parts(later[-1].edit, fenced)


def patch_parts(patch: Patch, fenced: Block = block) -> Iterator[str]:
    yield fenced(patch.diff, "diff")
    if patch.costs:
        yield "\n".join(f"- {text(cost[:400])}" for cost in patch.costs[:20])
