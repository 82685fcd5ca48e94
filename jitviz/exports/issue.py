"""The `.md` export: an issue's body, in the order of PyTorch's bug template."""

from __future__ import annotations

import contextlib
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from jitviz.analysis.contention import contended_calls
from jitviz.analysis.endings import gist
from jitviz.common.units import counted, duration
from jitviz.errors import JitvizError
from jitviz.exports.cures import cure_parts, patch_parts
from jitviz.exports.markdown import block, folded, table, text
from jitviz.exports.reproduction import Reproduction
from jitviz.exports.script import script_text
from jitviz.exports.unreproduced import unreproduced
from jitviz.graph.view.labels import clipped
from jitviz.record.finding import Finding, is_fault
from jitviz.record.settings import overrides, snippet
from jitviz.record.shrunk import MinimalScript
from jitviz.render.call_facts import call_facts
from jitviz.render.report import summary
from jitviz.render.report.improvements import improvements
from jitviz.render.report.releases import COLUMNS, release_conclusions, release_rows
from jitviz.render.report.remedies import remedy_rows
from jitviz.render.report.report import run_report
from jitviz.render.report.timing_table import timing_rows
from jitviz.render.report.verdict import verdict_of

MAX_BYTES = 60_000
"""GitHub takes 65,536 characters, and the sender will add some."""
_FIRST_CALLS = 8
_SLOWEST_CALLS = 4
_FRAMES = 24

_Item = TypeVar("_Item")


def issue_text(reproduction: Reproduction) -> str:
    """The script is the last thing to be cut."""
    bare = replace(reproduction, bundle=replace(reproduction.bundle, attached={}))
    rooms = [(room, MAX_BYTES) for room in (30_000, 8_000, 1_500, 400)]
    rooms += [(400, MAX_BYTES * share // 10) for share in (8, 6, 4, 2)] + [(40, 40)]
    for room, script_room in rooms:
        body = "\n\n".join(filter(None, _Issue(bare, room, script_room).parts())) + "\n"
        if len(body.encode(errors="backslashreplace")) <= MAX_BYTES:
            break
    return body


@dataclass(frozen=True)
class _Issue:
    about: Reproduction
    room: int
    """The characters that any one text may take."""
    script_room: int

    def parts(self) -> Iterator[str]:
        yield "### 🐛 Describe the bug"
        yield from self._symptom()
        if self.about.position is None:
            yield "The graph was checked, and not run."
            return
        for title, parts in (
            ("#### Script", self._script()),
            ("#### Calls", self._calls(self.about.position)),
            ("#### Stack", self._stack()),
            ("#### Verified workaround", self._workaround()),
            ("### Versions", self._versions()),
        ):
            if content := list(filter(None, parts)):
                yield from (title, *content)

    @property
    def _minimal(self) -> MinimalScript | None:
        """With one, the original may be private. So its text, output and patch are left out."""
        return next(reversed(self.about.run.observed(MinimalScript)), None)

    def _text(self, words: object) -> str:
        return text(clipped(str(words), self.room))

    def _block(self, content: str, language: str = "text", room: int = 0) -> str:
        half = (room or self.room) // 2
        if len(content) > 2 * half:
            gap = f"\n[{counted(len(content) - 2 * half, 'character')} left out]\n"
            content = content[:half] + gap + content[-half:]
        return block(content, language)

    def _few(self, items: Sequence[_Item]) -> Sequence[_Item]:
        return items[: max(self.room // 60, 2)]

    def _table(self, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
        width = min(self.room, 400)
        return table(columns, ([clipped(str(c), width) for c in row] for row in self._few(rows)))

    def _finding(self, finding: Finding) -> str:
        where = f" at {self._text(finding.location)}" if finding.location else ""
        return f"**{self._text(finding.rule)}**{where}: {self._text(finding.message)}"

    def _symptom(self) -> Iterator[str]:
        record, findings = self.about.bundle.record, self.about.findings
        faults = [each for each in findings if is_fault(each)]
        notes = [each for each in findings if each.severity == "note"]
        report = run_report(record, self.about.position)
        if (
            self.about.position is None or not self._minimal
        ):  # a patch's title or an edited line may be private
            yield f"**{self._text(verdict_of(report).lead)}** in {self._text(record.subject.name)}."
            checks = (f"- {c.sign} {c.name}: {self._text(c.detail)}" for c in report.checks)
            yield "\n".join(checks)
        for fault in self._few(faults):
            yield self._finding(fault)
            if fault.untried_edit:
                yield from ("The edit, which was not run:", self._block(fault.untried_edit, "diff"))
        if unfinished := self.about.unfinished:
            yield f"**Incomplete.** {' '.join(map(self._text, self._few(unfinished)))}"
        if self.about.position is not None and contended_calls(self.about.run):
            yield "The machine was busy, so the times in this report cannot be trusted."
        if notes:
            lines = "\n".join(f"- {self._finding(each)}" for each in self._few(notes))
            yield folded(counted(len(notes), "note"), lines) if faults else lines
        if rows := release_rows(record):
            yield self._table(COLUMNS, rows)
            yield from map(self._text, self._few(release_conclusions(record)))

    def _script(self) -> Iterator[str]:
        about = self.about
        if about.run.is_quoted:  # the receiver has the report, and its script shows nothing
            return
        *modules, (name, source) = about.unpatched.items()
        cwd, module = about.bundle.dependencies.cwd, about.bundle.dependencies.module
        target = ["-m", module] if module else [posixpath.relpath(f"/{name}", f"/{cwd}")]
        command = shlex.join(["python", *target, *about.bundle.record.subject.arguments])
        command = f"{shlex.join(['cd', cwd])} && {command}" if cwd else command
        if minimal := self._minimal:
            yield self._block(minimal.source, "python", self.script_room)
            yield f"It {self._text(minimal.symptom)}"
            yield f"It was cut from {self._text(name)}, which the rest of this report is about."
            return
        yield f"Run as: {self._text(command)}"
        yield " ".join(map(self._text, [*about.obstacles, *unreproduced(about, ".py")]))
        yield self._block(source, "python", self.script_room)
        if len(source) > self.script_room:
            yield "The script is too long for an issue. Attach it as a file."
        for path, module in self._few([each for each in modules if each[1].strip()]):
            yield folded(path, self._block(module, "python"))
        if about.run.setup.seeded:
            yield "The random numbers of Python, NumPy and torch were seeded with 0."
        if patch := about.run.patch:
            yield f"It was replayed with this patch ({self._text(patch.title)}):"
            yield from patch_parts(patch, self._block)
        if overrides(about.settings):
            yield f"It was replayed with {text(about.settings)}, that is:"
            yield self._block(snippet(about.settings), "python") if snippet(about.settings) else ""
        if len(source) <= self.room:
            with contextlib.suppress(JitvizError):  # a patched module may not be carried
                if len(whole := script_text(about)) <= self.room:
                    title = "The same as one file that shows the symptom, and needs no jitviz"
                    yield folded(title, block(whole, "python"))

    def _calls(self, position: int) -> Iterator[str]:
        record, run = self.about.bundle.record, self.about.run
        slowest = sorted(range(len(run.calls)), key=lambda at: -run.calls[at].seconds)
        chosen = sorted({*range(len(run.calls))[:_FIRST_CALLS], *slowest[:_SLOWEST_CALLS]})
        rows = []
        for call in (run.calls[at] for at in chosen):
            facts = dict(call_facts(call, run))
            shown = (facts.get(name, "") for name in ("time", "inputs", "grad", "made by"))
            rows.append([call.callable, call.index, *shown])
        if rows:
            yield self._table(("callable", "call", "time", "inputs", "grad", "made by"), rows)
        calls = counted(len(run.calls), "call")
        yield f"Outcome: {run.outcome}, after {duration(run.seconds)} and {calls}."
        if len(rows) < len(run.calls):
            own = [row for row in timing_rows(record) if row.run == position]
            yield "Above are the first calls and the slowest. Of all:"
            columns = "callable", "calls", "median", "spread", "p95", "maximum"
            yield self._table(columns, [[getattr(row, name) for name in columns] for row in own])
        yield from map(self._text, self._few(summary.remarks(record, position)))
        output = run.output.replace(run.failure.traceback, "") if run.failure else run.output
        if output.strip() and not self._minimal:
            held = f"{summary.held_text(run)}\n\n" if run.held > 0.01 else ""
            yield folded("Output", held + self._block(output, room=min(self.room, 6000)))

    def _stack(self) -> Iterator[str]:
        run = self.about.run
        if run.failure:
            whole = run.failure.traceback or run.failure.message
            yield self._block(gist(run.failure) if self._minimal else whole)
        if run.stack and not self._minimal:
            lines = [f"{site}  {site.text}".rstrip() for site in reversed(run.stack)]
            yield f"Python's, when the run ended{f' by {self._text(run.exit)}' * bool(run.exit)}:"
            yield self._block("\n".join(lines))
        yield "\n".join(
            f"- {self._text(name)}: {self._text(summary.gist_of(profile))}"
            for name, profile in self._few(summary.longest_profiles(run))
        )
        if worst := run.profile_of(run.unfinished or run.slowest):
            frames = worst.commonest
            name = self._text(summary.stretch_name(run, worst))
            yield f"The stack that was sampled most in {name}, innermost last:"
            yield self._block(
                "\n".join((["…"] if len(frames) > _FRAMES else []) + [*frames[-_FRAMES:]])
            )

    def _workaround(self) -> Iterator[str]:
        about, record = self.about, self.about.bundle.record
        rows = remedy_rows(record, about.position)
        if cure := about.cure:
            shown = (row.remedy for row in rows if row.remedy)  # with the evidence for each
            reason = next(each.reason for each in shown if each.run == cure.run)
            yield f"{self._text(cure.label)}: {self._text(reason)}"
            if not (self._minimal and cure.edit):
                yield from cure_parts(about, self._block)
        elif better := [at for at in summary.shown_runs(record) if self._gains(at)]:
            settings = record.runs[better[0]].settings
            gains = " ".join(map(self._text, self._few(self._gains(better[0]))))
            yield f"{text(settings)}: {gains} The outputs were not compared."
            yield self._block(snippet(settings), "python")
        else:
            yield "None has been verified."
            untried = dict.fromkeys(each.settings for each in about.findings if each.settings)
            yield from (f"Not yet tried: {text(each)}." for each in self._few(list(untried)))
        if rows:
            cells = [(row.label, *row.times.values(), row.outputs, row.verdict) for row in rows]
            yield self._table(("remedy", *rows[0].times, "outputs", "verdict"), cells)

    def _gains(self, position: int) -> list[str]:
        record, run = self.about.bundle.record, self.about.run
        is_against_it = not overrides(run.settings) and record.runs[position].is_like(run)
        return improvements(record, position) if is_against_it else []

    def _versions(self) -> Iterator[str]:
        facts = [f"{name}: {value}" for name, value in self.about.run.environment.items()]
        yield self._block("\n".join([*facts, *self.about.bundle.dependencies.packages]))
        yield "<!-- PyTorch also wants the output of: python -m torch.utils.collect_env -->"
