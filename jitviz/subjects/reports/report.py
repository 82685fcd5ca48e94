"""What a report says besides its script, and the run that it tells of."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from jitviz.analysis.lacks import lack_in, missing_package
from jitviz.common.units import listed
from jitviz.facts.registry import all_frontends
from jitviz.record.compilation import Compiled
from jitviz.record.graph import Site
from jitviz.record.observation import Observation
from jitviz.record.quotation import QuotedError, QuotedStack
from jitviz.record.run import Failure, Run
from jitviz.record.span import Span
from jitviz.subjects.reports import blocks, excerpts, fragments, logs, tracebacks
from jitviz.subjects.reports.excerpts import Excerpts
from jitviz.subjects.reports.tracebacks import Frame, Traceback

_STAGES = (
    (
        r"Guard failed: |Expected input at \*args|input tree spec|ExportedProgram directly",
        "export",
        "",
    ),
    (r"Exporting the operator |No ONNX function found", "export", "torch.onnx.export"),
    (r"torch/_?export/|\bexport\.export\b|model with torch\.export", "export", "export"),
    # The ONNX exporter and many scripts have an `export` of their own.
    (r"(?s)\A(?!.*(torch[./]|\.)(onnx|jit)\b).*(?<!def )\bexport\(", "export", "export"),
    (r"UserError: Constraints violated|`dynamic_shapes`", "export", "export"),
    (r"torch[./]_(dynamo|inductor|functorch)|TORCHDYNAMO_VERBOSE", "compile", ""),
    (r"TorchScript interpreter|Declaration: forward\(|_get_method\(", "torchscript", ""),
    (r"\bjit\.load\(|import_ir_module|PytorchStreamReader", "torchscript", "load"),
    (r"\bjit\.(freeze|optimize_for_inference)\(|torch/jit/_freeze", "torchscript", "freeze"),
    (r"<--- HERE|torch\.jit\.frontend\.", "torchscript", "script"),
    (r"\bjit\.trace|torch/jit/_trace|[Tt]racer|Tracing failed", "torchscript", "trace"),
    (r"\bjit\.save\(|_c\.save\(|Could not export Python function", "torchscript", "save"),
    (r"\bjit\.script\b|torch/jit/(_recursive|frontend)", "torchscript", "script"),
    (r"torch[./]onnx\b", "export", "torch.onnx.export"),
)
"""What an error shows of where it was raised: the front end, and the build or else a call."""
_DIED = re.compile(r"Segmentation fault|SIG(SEGV|ABRT|FPE|BUS|ILL)|core dumped|[Ss]egfault")


@dataclass(frozen=True)
class BugReport:
    text: str
    errors: Sequence[Traceback]
    entries: Sequence[logs.Entry]
    native_stack: tuple[str, ...]
    code: str = ""
    """Its script, with each line at its number."""
    completed: fragments.Completed | None = None

    @classmethod
    def of(cls, text: str) -> BugReport:
        lines = [tracebacks.undecorated(line) for line in text.split("\n")]
        in_a_fence = {at for block in blocks.fenced(text) for at in range(block.start, block.stop)}
        errors = [*tracebacks.tracebacks_in(lines, in_a_fence)]
        # An error of C++ lists the frames that threw it, which tell of no hang or crash.
        told = {at for error in errors if error.type for at in error.lines}
        others = ["" if at in told else line for at, line in enumerate(lines)]
        return cls(text, errors, logs.entries_in(lines), logs.native_stack_in(others))

    def with_script(self, code: str, completed: fragments.Completed) -> BugReport:
        code = code if completed.has_moved else completed.source
        return dataclasses.replace(self, code=code, completed=completed)

    @property
    def quoted_lines(self) -> set[int]:
        return {
            at for quotes in (self.errors, self.entries) for each in quotes for at in each.lines
        }

    @cached_property
    def error(self) -> Traceback | None:
        """The first that shows a compiler's part in it, with a line of code if any has one."""
        whole = (error for error in self.errors if error.type)
        return min(whole, key=lambda e: (not _stage_of(e), "File " not in e.text), default=None)

    @property
    def quotes_a_fault(self) -> bool:
        logged = [*logs.recompiles_in(self.entries), *logs.breaks_in(self.entries)]
        return bool(self.error or logged or self.native_stack)

    @property
    def obstacle(self) -> str:
        """What is known to keep its script from showing anything, with the way out."""
        if self.completed is None:
            return "The report has no script. Add one that builds the model and calls it."
        if self.completed.stops:
            return self._question()
        if self.quotes_a_fault and not fragments.compiles(self.code) and not self._imports_more():
            return "The report's code compiles nothing. Add the lines that compile and call it."
        return ""

    def obstacle_in(self, run: Run) -> str:
        """What a run of its script has turned out to lack."""
        said = run.failure.message if run.failure else ""
        names = self.completed.missing if self.completed else ()
        if any(f"name '{name}' is not defined" in said for name in names):
            return self._question()
        site, lack = run.failure and run.failure.location, lack_in(run)
        return f"The script stops{f' at `{site.text}`' if site else ''}. {lack}" if lack else ""

    def release_note(self, run: Run) -> str:
        """If the report is of another torch, or names the release of a package that is missing."""
        stated, package = self._release_of("(?:py)?torch"), missing_package(run)
        if stated and package and (own := self._release_of(package.replace("_", "[-_]"))):
            return (
                f"The report is of torch {stated} with {package} {own}. To run on those, put "
                "these three lines right above the script, and add --pinned (pinned=True): "
                "`# /// script`, "
                f'`# dependencies = ["torch=={stated}", "{package}=={own}"]` and `# ///`.'
            )
        here = run.environment.get("torch", stated)
        if not stated or stated.split(".")[:2] == here.split(".")[:2]:
            return ""
        return (
            f"The report is of torch {stated}, and this run had {here}, which may differ. "
            f'To run on that release, add --torch {stated} (torch_version="{stated}").'
        )

    def as_a_run(self, name: str) -> tuple[Run, Excerpts]:
        """All that it quotes. A line that its own code has too is placed there, under `name`."""
        quoted = [*([self.error.text] if self.error else []), *(e.text for e in self.entries)]
        lines = excerpts.places_in(self.code, tracebacks.frames_in("\n".join(quoted)))
        places = {place: (name, line) for place, line in lines.items()}
        entries = [e._replace(text=tracebacks.renamed(e.text, places)) for e in self.entries]
        recompiles, breaks = [*logs.recompiles_in(entries)], [*logs.breaks_in(entries)]
        sites = [site for each in breaks for site in each.stack[:1]]
        sites += [each.change.site for each in recompiles if each.change and each.change.site]
        seen: list[Any] = [*recompiles, *breaks]
        run, frames = Run("not-run"), [Frame(site) for site in sites]
        if self.native_stack and not (self.error and _stage_of(self.error)):
            seen.append(QuotedStack(self.native_stack, bool(_DIED.search(self.text))))
        if error := self.error:
            stack, message = (tracebacks.renamed(part, places) for part in error[1::2])
            error = error._replace(stack=stack, message=message)
            outer, inner = tracebacks.frames_in(stack), tracebacks.frames_in(message)
            failure = self._failure(error, outer)
            run = Run("not-run", failure=failure, other_spans=(*filter(None, [failure.span]),))
            marked = [frame for frame in inner if frame.excerpt]
            frames = [*marked, *inner[::-1], *outer[::-1], *frames]
            own = tuple(frame.site for frame in (inner or outer)[::-1])
            seen.append(QuotedError(error.type, own))
        if recompiles or breaks or "compile" in run.frontends:
            seen.append(self._compiled(name))
        observations = (Observation(each.KIND, msgspec.to_builtins(each)) for each in seen)
        run = dataclasses.replace(run, observations=tuple(observations))
        return run, excerpts.excerpts_of(frames, self.code, name)

    def _failure(self, error: Traceback, frames: Sequence[Frame]) -> Failure:
        own = [frame.site for frame in frames if not frame.site.in_torch]
        stage, span = _stage_of(error) or self._stage_by_its_words(), None
        if stage:
            frontend, kind = stage
            category = "call" if not kind else "save" if kind == "save" else "build"
            at = next((site for site in own[::-1] if fragments.compiles(site.text)), None)
            span = Span(
                id=0,
                frontend=frontend,
                category=category,
                kind=kind,
                seconds=0.0,
                raised=True,
                location=at or (own[0] if own else None),
            )
        location = own[-1] if own else None
        return Failure(error.type.rpartition(".")[2], error.message, error.text, location, span)

    def _stage_by_its_words(self) -> tuple[str, str] | None:
        """For an error that shows no compiler, if the report names only one."""
        used = [name for name, f in all_frontends().items() if re.search(f.used_by, self.text)]
        if len(used) != 1:
            return None
        builds = {k for k in ("script", "trace", "export") if re.search(rf"\.{k}\b", self.text)}
        has_a_stack = self.error is not None and "File " in self.error.stack
        return used[0], builds.pop() if len(builds) == 1 and not has_a_stack else ""

    def _compiled(self, name: str) -> Compiled:
        """What torch.compile was given, as far as the report is clear about that."""
        lines = enumerate(self.code.split("\n"), start=1)
        sites = [Site(name, at, line.strip()) for at, line in lines if "torch.compile" in line]
        backend = re.search(r"backend='(\w+)' raised|torch[./]_(inductor)", self.text)
        dynamic = {*re.findall(r"\bdynamic ?= ?(True|False)", self.text)}
        return Compiled(
            callable="the model",
            site=sites[0] if len(sites) == 1 else None,
            backend=(backend[1] or backend[2]) if backend else "inductor",
            dynamic=dynamic == {"True"} if len(dynamic) == 1 else None,
            fullgraph=bool(re.search(r"\bfullgraph ?= ?True", self.text)),
        )

    def _question(self) -> str:
        names = self.completed.missing if self.completed else ()
        them = "them" if names[1:] else "it"
        added = (
            "".join(f"jitviz {change}. " for change in self.completed.changes)
            if self.completed
            else ""
        )
        return (
            f"The code uses {listed(f'`{name}`' for name in names)}, and never defines {them}. "
            f"{added}It makes up no value: define or import {them} at the top of the code."
        )

    def _imports_more(self) -> bool:
        """Whether it calls a library of some kind, which may compile for it."""
        roots = re.findall(r"(?m)^(?:import|from) (\w+)", self.code)
        return bool({*roots} - {"torch", "numpy", "math", "typing"})

    def _release_of(self, package: str) -> str:
        form = rf"(?i)(?<![\w-]){package}(?: version)?(?: \(.*?\))?\W{{1,8}}v?(\d\.\d+(?:\.\d+)?)"
        found = re.search(form, self.text)
        return found[1] if found else ""


def _stage_of(error: Traceback) -> tuple[str, str] | None:
    text = error.text.replace("\\", "/")
    return next(((name, kind) for form, name, kind in _STAGES if re.search(form, text)), None)
