"""What a rule is given: one run, with the record around it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from jitviz.record.graph import Site
from jitviz.record.record import Record
from jitviz.record.run import Build, Call, Run
from jitviz.record.settings import Settings


@dataclass(frozen=True)
class Case:
    record: Record
    position: int

    @property
    def run(self) -> Run:
        return self.record.runs[self.position]

    @property
    def control(self) -> Run | None:
        """A complete run of the same subject without this run's overrides."""
        wanted = control_settings(self.run.settings)
        alike = (run for run in reversed(self.record.runs) if run.revision == self.run.revision)
        complete = (run for run in alike if run.outcome != "stopped")
        return next((run for run in complete if run.settings == wanted), None)

    def location(self, site: Site | None) -> str | None:
        """A line of the script that jitviz wrote for a model would tell the user nothing."""
        is_ours = site and self.record.subject.kind == "model" and site.file.endswith("replay.py")
        return str(site) if site and not is_ours else None

    def location_of_end(self) -> str | None:
        """The user's line at which the process crashed or was ended."""
        span = self.run.unfinished
        own = next((site for site in self.run.stack if not site.in_torch), None)
        return self.location((span.location if span else None) or own)

    def python_stack(self) -> str:
        span = self.run.unfinished
        if span and span.location and str(span.location) not in map(str, self.run.stack):
            return ""  # it is the stack of another thread
        lines = [f"  {site}  {site.text}".rstrip() for site in reversed(self.run.stack)]
        return "\n".join(["Python stack, innermost last:", *lines]) if lines else ""


def control_settings(settings: Settings) -> Settings:
    """A model that fails on another device is at fault, so `device` is no override to blame."""
    return dataclasses.replace(Settings(), device=settings.device)


def about(span: Call | Build | None) -> tuple[tuple[str, int], ...]:
    return ((span.callable, span.index),) if isinstance(span, Call) else ()


def inputs_text(call: Call) -> str:
    return f"({', '.join(map(str, call.inputs))})"


def sentence(text: object) -> str:
    words = str(text)
    return words if words.startswith("torch.") else words[:1].upper() + words[1:]
