"""For a report whose script cannot be run: what the rules and proposers make of what it quotes."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import textwrap
from collections.abc import Iterator

from jitviz.errors import JitvizError
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.proposers import proposers_for
from jitviz.experiments.search import Attempt, Proposal
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.runner.job import Options
from jitviz.subjects.reports.excerpts import Excerpts
from jitviz.subjects.reports.tracebacks import UNNAMED


def instead_of_a_run(ledger: Ledger, obstacle: str = "") -> int | None:
    """The position of the quoted run, if the script is known to show nothing."""
    pasted = ledger.pasted()
    if pasted is None or not (obstacle := obstacle or pasted.report.obstacle):
        return None
    if not pasted.report.quotes_a_fault:
        raise JitvizError(obstacle)
    ledger.record = dataclasses.replace(ledger.record, subject=pasted.subject)
    return _add_quoted(ledger, obstacle)


def add_run(ledger: Ledger, run: Run) -> int:
    """Or the quoted one, if it stopped for want of something before it had compiled anything."""
    pasted = ledger.pasted()
    if pasted is None:
        return ledger.add(run)
    report = pasted.report
    obstacle, note = report.obstacle_in(run), report.release_note(run)
    if obstacle and report.quotes_a_fault and not (run.patch or run.calls or run.builds):
        return _add_quoted(ledger, f"{obstacle} {note}".strip())
    is_told = not (run.failure and run.failure.type == "NameError")
    notes = filter(None, [*run.notes, "" if is_told else obstacle, note])
    return ledger.add(dataclasses.replace(run, notes=tuple(notes)))


def _add_quoted(ledger: Ledger, obstacle: str) -> int:
    pasted = ledger.pasted()
    assert pasted is not None
    run, excerpts = pasted.report.as_a_run(pasted.name)
    gap = f"The findings rest only on what the report quotes. {obstacle}"
    setup = dataclasses.replace(run.setup, revision=pasted.revision)
    reading = Ledger(ledger.record, False, lambda: excerpts.draft)
    position = reading.add(dataclasses.replace(run, setup=setup, notes=(gap,), gaps=(gap,)))
    edits: dict[tuple[str, str | None], str] = {}
    for proposer in proposers_for(reading, position, Options.checked()):
        start = Attempt(record=reading.record, position=position, draft=excerpts.draft)
        # A workaround is for when the cures have been tried.
        cures = (
            each for each in proposer.proposals(start) if each.candidates and not each.gives_up
        )
        shown = (_shown(proposal, excerpts) for proposal in cures)
        for fault in proposer.faults[:1]:
            edits.setdefault((fault.rule, fault.location), next(filter(None, shown), ""))
    findings = (
        _as_quoted(each, edits.pop((each.rule, each.location), ""), excerpts)
        if each.run == position
        else each
        for each in reading.record.findings
    )
    ledger.record = dataclasses.replace(reading.record, findings=tuple(findings))
    return position


def _as_quoted(finding: Finding, edit: str, excerpts: Excerpts) -> Finding:
    """Nothing in it may come from the lines that were made up around the quoted ones."""
    name, _, line = (finding.location or "").rpartition(":")
    paths = [path for path in excerpts.real_lines if os.path.basename(path) == name]
    if (
        paths
        and finding.source_line
        and not any(int(line) in excerpts.real_lines[p] for p in paths)
    ):
        is_made_up = any(_line_of(excerpts, p, int(line)) == finding.source_line for p in paths)
        finding = (
            dataclasses.replace(finding, location=None, source_line="") if is_made_up else finding
        )
    location = None if name == UNNAMED else finding.location
    return dataclasses.replace(finding, location=location, calls=(), untried_edit=edit)


def _line_of(excerpts: Excerpts, path: str, line: int) -> str:
    source = excerpts.draft.source(path)
    return "".join(source.lines[line - 1 : line]).strip() if source else ""


def _shown(proposal: Proposal, excerpts: Excerpts) -> str:
    """Empty if it changes a line that the report does not have."""
    quoted: list[str] = []
    others: list[str] = []
    for path, text in proposal.draft.texts.items() if proposal.draft else ():
        before, real = excerpts.draft.source(path), excerpts.real_lines[path]
        assert before is not None
        own = " ".join(["torch", *(line for n, line in enumerate(before.lines, 1) if n in real)])
        for first, old, new in _changes(before.lines, text.split("\n")):
            if not real.issuperset(range(first, first + len(old))):
                return ""
            if path in excerpts.rebuilt:
                new = [line for line in new if not _is_imported(line, own)]
            if path in excerpts.rebuilt and not old and _is_outside(new, first, real):
                others += _additions(new)
            else:
                place = "at the quoted line" if path.endswith(UNNAMED) else str(Site(path, first))
                quoted += _group(place, old, new)
    costs = dict.fromkeys(each.cost for each in proposal.candidates if each.cost)
    return "\n".join([*quoted, *others, *costs]) if quoted or others else ""


def _is_imported(line: str, quoted: str) -> bool:
    """Whether it imports only what the quoted lines use already."""
    found = re.fullmatch(r"(?:from typing )?import (.+)", line)
    return bool(found and {*found[1].split(", ")} <= {*re.findall(r"\w+", quoted)})


def _is_outside(new: list[str], first: int, real: frozenset[int]) -> bool:
    is_a_member = any(re.match(r"\s*(def __init__|\w+: [^=]+$)", line) for line in new)
    return is_a_member or real.isdisjoint({first - 1, first})


def _additions(new: list[str]) -> list[str]:
    """The real class has an `__init__` of its own, which the edit could not see."""
    text = "\n".join(new)
    outside, *in_init = re.split(r" *def __init__\(self\):\n *super\(\).__init__\(\)\n", text)
    place = "in its class" if outside[:1].isspace() else "at the top level of its file"
    groups = [*(("at the end of its __init__", part) for part in in_init), (place, outside)]
    return [line for where, part in groups for line in _group(where, [], part.splitlines())]


def _group(place: str, old: list[str], new: list[str]) -> list[str]:
    lines = textwrap.dedent("\n".join([*old, *new])).splitlines()
    signed = [f"{'-' if at < len(old) else '+'} {line}" for at, line in enumerate(lines)]
    return [f"{place}:", *signed] if signed else []


def _changes(old: list[str], new: list[str]) -> Iterator[tuple[int, list[str], list[str]]]:
    """The number of each one's first line, and what it takes out and puts in."""
    numbers = [number for number, line in enumerate(old, start=1) if line.strip()] + [len(old) + 1]
    old, new = ([line for line in lines if line.strip()] for lines in (old, new))
    for kind, start, end, first, last in difflib.SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        if kind != "equal":
            yield numbers[start], old[start:end], new[first:last]
