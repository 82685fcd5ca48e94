"""`shrink`: cut a script down while the same fault stays, and check the result in a new process."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
import math
import re
import time
from collections.abc import Iterable
from pathlib import Path

from jitviz.analysis.contention import contended_calls
from jitviz.analysis.endings import ending_of, gist
from jitviz.analysis.gaps import all_gaps
from jitviz.cleanup.scratch import Scratch
from jitviz.common.source_text import HEADER, is_python
from jitviz.common.units import listed
from jitviz.errors import JitvizError
from jitviz.experiments import same_fault
from jitviz.experiments.confined_runs import ConfinedRuns, harmed_by
from jitviz.experiments.diagnosis import comparison
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.replaying import serving_spec
from jitviz.experiments.same_fault import Fault, faults_in
from jitviz.experiments.shrunk_check import checked
from jitviz.experiments.steps import Experiment, Step, Stopped, pause
from jitviz.record.finding import Finding, is_fault
from jitviz.record.format.secrets import Secrets
from jitviz.record.observation import FileRead
from jitviz.record.record import Record
from jitviz.record.settings import Settings
from jitviz.record.shrunk import Shrunk
from jitviz.record.stand_in import cpu_stood_in
from jitviz.rules.registry import all_rules, rule_named
from jitviz.runner.job import Options
from jitviz.runner.spec import Compares, NoteCalls, RunSpec
from jitviz.shrinking import cuts, lifting, trees
from jitviz.shrinking.one_file import as_one_file
from jitviz.subjects.replayable import Script

DEFAULT_SECONDS = 300.0
_STUCK_SECONDS = 2.0
_STUCK_IN_THE_END = 5
_MAX_LIFTS = 16
_MAX_LINES_DROPPED = 12
_WORK_SECONDS = 0.1
"""How long it may work on texts before it lets Stop in."""
_LAST_CHECKS = 2.5
"""The time that is left for checking the result, in runs of the original."""
_OVERTIME_SECONDS = 1.0
_CONFIRMATIONS = 2
_COMPILES = re.compile(r"\b(script|trace|trace_module|load|compile|export)\b")


@functools.lru_cache(maxsize=2)
def _undefined_in(text: str) -> set[str]:
    return trees.undefined_in(trees.tree_of(text))


class Shrinker:
    """`search` and then `finish` are experiments of their own, so that Stop ends only the first."""

    def __init__(self, script: Script, options: Options, rule: str | None, seconds: float) -> None:
        if rule is not None and rule not in all_rules():
            raise JitvizError(f"There is no rule {rule!r}. A report names its findings' rules.")
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise JitvizError(
                f"The time budget must be a number of seconds above 0, not {seconds!r}."
            )
        if not is_python(script.subject.source):
            raise JitvizError(f"{script.subject.name} is not valid Python. Mend that first.")
        self._script, self._options, self._rule = script, options, rule
        self._began = time.perf_counter()
        self._end = self._deadline = self._began + seconds
        """The budget's end, and that of the search."""
        self._paused_at = self._began
        self._was_interrupted = False
        self._runs: ConfinedRuns
        self._fault: Fault
        self._steps: list[Record] = []
        """Each text that had the fault, the smallest last."""
        self._tried: set[str] = set()
        self._lines_before = len(script.subject.source.splitlines())
        self._is_complete = False
        self._works_in_eager = False
        """Whether a script that raises finishes with nothing compiled. Then each cut must too."""
        self.destination: Path | None = None
        """Where the result is to go, which must be none of the script's own files."""

    @property
    def _text(self) -> str:
        return self._steps[-1].subject.source

    def search(self) -> Experiment[None]:
        try:
            yield from self._search()
        except Stopped:
            self._was_interrupted = time.perf_counter() < self._deadline

    def _search(self) -> Experiment[None]:
        record, finding = yield from self._original(_CONFIRMATIONS)
        took = time.perf_counter() - self._began
        yield from self._start(record, finding)
        reserve = min(_LAST_CHECKS * took, (self._end - time.perf_counter()) / 2)
        self._deadline = self._runs.deadline = self._end - reserve
        while time.perf_counter() < self._deadline:
            before = self._text
            yield from self._lift()
            for each in cuts.PASSES:
                yield from self._apply(each)
            if self._text == before:
                self._is_complete = time.perf_counter() < self._deadline
                return

    def finish(self) -> Experiment[Shrunk]:
        if not self._steps and self._was_interrupted:
            raise JitvizError("It was stopped before anything was cut, and nothing was written.")
        if not self._steps:
            raise JitvizError(
                "The time budget ran out before the fault was confirmed, and nothing was written. "
                "Allow more with --time-budget or time_budget=."
            )
        self._runs.deadline = 0.0 if self._was_interrupted else self._end + _OVERTIME_SECONDS
        if self._fault.rule == "hang":  # a trial's short limit cannot tell it from a slow call
            seconds = min(_STUCK_IN_THE_END * self._runs.options.timeout, self._options.timeout)
            self._runs.options = self._runs.options.with_timeout(seconds)
        source, symptom, is_verified, remarks, files = yield from checked(
            self._runs, self._fault, self._steps
        )
        early = ["It ended early, by Stop or the time budget. Run shrink on the result to go on."]
        return Shrunk(
            output=Path(),
            source=source,
            rule=self._fault.rule,
            symptom=symptom,
            verified=is_verified,
            lines_before=self._lines_before,
            lines_after=len(source.splitlines()),
            trials=self._runs.count,
            seconds=time.perf_counter() - self._began,
            remarks=(*remarks, *([] if self._is_complete else early)),
            modules=files.modules,
            data=files.data,
        )

    def _refuse_to_replace(self, record: Record) -> None:
        modules, data = self._script.own_files(record)
        folders = Path(self._script.draft().script).parent, Path.cwd()
        own = [folder / name for name in modules for folder in folders]
        own += [*data.values(), *(Path(each.path) for each in record.runs[0].observed(FileRead))]
        if self.destination and self.destination.resolve() in {each.resolve() for each in own}:
            raise JitvizError(
                f"The script uses {self.destination}, which shrink never touches. Give a new name."
            )

    def _original(self, retries: int) -> Experiment[tuple[Record, Finding]]:
        """As it is and where it is, though what it writes is not kept."""
        ledger = Ledger(Record(self._script.subject), True, self._script.draft)
        with contextlib.closing(Scratch()) as folder:
            spec = RunSpec(
                plans=False,
                samples=False,
                seeded=True,
                compares=Compares(keeps=str(folder.path)),
                drops_writes=True,
                # An optimizer imports Dynamo, which takes longer than most trials.
                preloads=("torch._dynamo",) if "optim" in self._script.subject.source else (),
            )
            run = yield Step(
                Settings(),
                spec,
                "replaying",
                lambda run: time.perf_counter() > self._end,
                subject=self._script,
                is_shown=False,
                precedes_trials=True,
            )
            if run.outcome == "stopped":
                raise Stopped
            ledger.add(run)
            self._refuse_to_replace(ledger.record)
            if run.failure and not run.frontends:
                said = run.output.strip().rpartition("\n")[2] or gist(run.failure)
                raise JitvizError(
                    f"{self._script.subject.name} fails before it compiles anything: "
                    f"{said.rstrip('.')}. "
                    "Mend that first. A script's own arguments go after --, or in argv=."
                )
            found = self._chosen(ledger.record)
            if not found or (run.failure and run.calls):  # a wrong result may be behind its error
                serving = serving_spec(ledger, 0, str(folder.path))
                yield from comparison(ledger, 0, serving, subject=self._script)
                found = self._chosen(ledger.record)
        if found:
            return ledger.record, found
        if retries and contended_calls(run):  # a busy machine hides a stall
            return (yield from self._original(retries - 1))
        name, rules = (
            self._script.subject.name,
            {f.rule for f in ledger.record.findings if is_fault(f)},
        )
        if cpu_stood_in(run) and self._rule in (None, "device-mismatch") and not rules:
            raise JitvizError(
                f"{name} shows no fault with the CPU in place of CUDA. What only a GPU shows, such "
                "as a device-mismatch, can be shrunk only on one."
            )
        if rules:
            raise JitvizError(f"{name} has no {self._rule}. It has {listed(sorted(rules))}.")
        raise JitvizError(
            f"{name} has no fault, so there is nothing to keep while it shrinks. "
            + " ".join(all_gaps(ledger.record))
        )

    def _chosen(self, record: Record) -> Finding | None:
        return next(
            (f for f in record.findings if is_fault(f) and self._rule in (None, f.rule)), None
        )

    def _start(self, record: Record, finding: Finding) -> Experiment[None]:
        """Find a text that has the fault in a scratch folder, in one file if that can be."""
        run, rule = record.runs[0], rule_named(finding.rule)
        stuck = run.unfinished.started if run.unfinished and run.outcome == "timed-out" else None
        seconds = 3 * run.seconds + 10 if stuck is None else 1.5 * stuck + _STUCK_SECONDS
        options = dataclasses.replace(self._options, timeout=min(seconds, self._options.timeout))
        if not rule.is_about_time:  # then no call is added
            options = dataclasses.replace(options, repeat=0)
        modules, data = self._script.own_files(record)
        self._runs = ConfinedRuns(rule, options, "compile" in run.frontends, {}, data, self._end)
        if self._options.pinned and (header := HEADER.search(record.subject.source)):
            self._runs.header = header[0] + "\n"
        self._runs.crashes_on_exit = run.outcome == "crashed" and not run.unfinished
        self._lines_before += sum(len(each.splitlines()) for each in modules.values())
        source, given = record.subject.source, record.subject.arguments
        arguments = list(Secrets(given, [], {}).in_arguments(given))  # the result is for sending
        if arguments:
            source = f"import sys\nsys.argv[1:] = {arguments!r}\n{source}"
        first = yield from self._runnable(as_one_file(source, modules), record, finding)
        if modules and not self._like(first, record, finding):
            self._runs.modules = modules
            first = yield from self._runnable(as_one_file(source, {}), record, finding)
        if not (fault := self._like(first, record, finding)):
            why = first.runs[0].notes[0] if not first.runs[0].setup.timeout else ""
            raise JitvizError(
                f"The {finding.rule} did not show again in a scratch "
                f"folder. {why or ending_of(first.runs[0])} "
                "It may come and go, or depend on where the script lies or on files that it writes."
            )
        for _ in range(0 if stuck else _CONFIRMATIONS):
            again = yield from self._runs.calm_record_of(
                first.subject.source, "making sure that it stays"
            )
            if not fault.finding_in(again):
                raise JitvizError(
                    f"The {finding.rule} comes and goes, so a cut could not be told from "
                    "luck. Seed "
                    "what the script draws, or make a stall longer, and try again."
                )
        self._fault, self._steps = fault, [first]
        if finding.rule == "caught-error":
            yield from self._let_it_raise()

    def _runnable(self, text: str, original: Record, finding: Finding) -> Experiment[Record]:
        """Without the lines that fail only in a scratch folder, such as a save to `../models`."""
        doing = "trying it in a scratch folder"
        first = record = yield from self._runs.calm_record_of(text, doing)
        for _ in range(_MAX_LINES_DROPPED):
            if self._like(record, original, finding):
                return record
            failure = record.runs[0].failure
            site = failure and failure.location
            line = site.line if site and Path(site.file).name == record.subject.name else 0
            if not (text := trees.without_the_statement_at(text, line)):
                break
            record = yield from self._runs.calm_record_of(text, doing)
        return first

    def _like(self, record: Record, original: Record, finding: Finding) -> Fault | None:
        """The lines have moved, and the original may not have been compared with eager."""
        wanted = same_fault.fault_of(original, finding)
        return next((each for each, _ in faults_in(record) if each[:2] == wanted[:2]), None)

    def _let_it_raise(self) -> Experiment[None]:
        tree = trees.tree_of(self._text)
        for block in list(trees.blocks_in(tree))[::-1]:
            block[:] = [
                s for each in block for s in (each.body if isinstance(each, ast.Try) else [each])
            ]
        record = yield from self._runs.record_of(trees.text_of(tree), "letting it raise")
        for fault in [
            fault for fault, _ in faults_in(record) if fault.ending == self._fault.ending
        ][:1]:
            self._fault, self._steps = fault, [record]

    def _lift(self) -> Experiment[None]:
        if self._text + "lifted" in self._tried:
            return
        text, is_about_time = self._text, rule_named(self._fault.rule).is_about_time
        self._tried.add(text + "lifted")
        seen = yield from self._runs.in_eager_mode(text, self._doing(), task=NoteCalls())
        if not self._steps[1:]:
            self._works_in_eager = bool(self._steps[0].runs[0].failure) and not seen.failure
        calls = seen.observed(lifting.SeenCall)
        reads_data = bool(self._runs.data_of(self._steps[-1]))
        parts = lifting.lifted(text, self._steps[-1].runs[0], calls, is_about_time, self._may_hold)
        smallest = (self._worth_trying(trees.tree_of(each)) for each in parts)
        direct = (
            self._worth_trying(trees.tree_of(each), reads_data)
            for each in lifting.called_directly(text, calls)
        )
        if not (yield from self._take_first(smallest, _MAX_LIFTS)) and not (
            yield from self._take_first(direct)
        ):
            made_up = lifting.made_up(text, seen.observed(lifting.SeenTensor))
            yield from self._take_first(
                self._worth_trying(trees.tree_of(each), reads_data) for each in made_up
            )

    def _apply(self, cutter: cuts.Pass) -> Experiment[None]:
        position = 0
        while time.perf_counter() < self._deadline:
            tree = trees.tree_of(self._text)
            cut = next(itertools.islice(cutter(tree), position, None), None)
            if cut is None:
                return
            cut()
            position += not (yield from self._take_first([self._worth_trying(tree)]))

    def _worth_trying(self, tree: ast.Module, may_grow: bool = False) -> str:
        """Its text, unless it cannot have the fault, or is no smaller and may not grow."""
        text = trees.text_of(trees.without_the_unused(trees.tree_of(trees.text_of(tree))))
        is_smaller = trees.size_of(text) < trees.size_of(self._text)
        if not (is_smaller or may_grow) or text in self._tried or text == self._text:
            return ""
        is_whole = _undefined_in(text) <= _undefined_in(self._text)
        still_compiles = _COMPILES.search(text) or not _COMPILES.search(self._text)
        return text if is_whole and self._may_hold(text) and still_compiles and text.strip() else ""

    def _may_hold(self, text: str) -> bool:
        """Whether the line at fault is in it, if the fault has one."""
        wanted = self._fault.line
        return not wanted or any(same_fault.is_cut_from(line, wanted) for line in text.split("\n"))

    def _take_first(self, texts: Iterable[str], most: float = math.inf) -> Experiment[bool]:
        """The texts are made one by one, and an empty one is not worth a trial."""
        for text in texts:
            if time.perf_counter() > self._deadline or most <= 0:
                break
            if time.perf_counter() > self._paused_at + _WORK_SECONDS:
                yield from pause(self._doing())
                self._paused_at = time.perf_counter()
            if not text:
                continue
            most -= 1
            self._tried.add(text)
            record = yield from self._runs.record_of(text, self._doing())
            run, was = record.runs[0], self._steps[-1].runs[0]
            finding = self._fault.finding_in(record)
            # A cut that adds an error of its own would hide the symptom from a reader. One that
            # changes another file, as after a lost os.chdir, would harm whoever runs the result.
            ends_alike = run.outcome in (was.outcome, "finished") and harmed_by(run) <= harmed_by(
                was
            )
            is_as_strong = finding and (
                same_fault.is_strong(run, finding) or not self._was_strong()
            )
            if is_as_strong and ends_alike and (yield from self._still_works_in_eager(text)):
                self._steps = [*self._steps[:1], *self._steps[1:][-8:], record]
                return True
        return False

    def _still_works_in_eager(self, text: str) -> Experiment[bool]:
        if not self._works_in_eager:
            return True
        return not (yield from self._runs.in_eager_mode(text, self._doing())).failure

    def _was_strong(self) -> bool:
        first = self._steps[0]
        finding = self._fault.finding_in(first)
        return finding is not None and same_fault.is_strong(first.runs[0], finding)

    def _doing(self) -> str:
        return (
            f"shrinking: {trees.line_count(self._text)} lines of code, trial {self._runs.count + 1}"
        )
