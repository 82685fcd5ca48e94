"""What a user asks for, from Python, the command line or a cell, and the flows that they share."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitviz.common.source_text import refuse_bad_syntax
from jitviz.common.writing import destination_of, replacing
from jitviz.errors import JitvizError
from jitviz.experiments.graphs import gather_graphs
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.choices import Choice, choices_of_graph
from jitviz.patches.saving import checked_output
from jitviz.record.record import Record
from jitviz.record.settings import Settings, has_grad, overrides
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec
from jitviz.subjects.model import NotCompiled
from jitviz.subjects.replayable import Replayable, Script
from jitviz.subjects.targets import Target, graph_from_text

if TYPE_CHECKING:  # imported where they are used, since a live model's picture needs none of them
    from jitviz.experiments.session import Paint, Session
    from jitviz.record.migration import Migration
    from jitviz.record.repair import Repair
    from jitviz.record.shrunk import Shrunk


def _no_paint(record: Record, doing: str) -> None:
    """For a caller who shows no progress."""


@dataclass(frozen=True)
class Request:
    target: Target
    settings: Settings
    options: Options

    @property
    def needs_calls(self) -> bool:
        """Whether even `check` has to replay it."""
        return bool(self.options.gate.budget) or self.target.against is not None

    def session(self, plans: bool = False) -> Session:
        from jitviz.experiments.session import Session

        replayable = self.target.replayable(self.options.repeat)
        return Session(replayable, self.options, RunSpec(plans=plans))

    def fixing(self) -> Session:
        """A session whose subject has source to edit, and is valid Python."""
        from jitviz.experiments.session import Session

        if self.target.is_eager_module:
            return self._module_session(plans=False)
        replayable = self.target.editable(self.options.repeat)
        if self.options.python == sys.executable and not self.options.pin(
            replayable.subject.source
        ):
            refuse_bad_syntax(replayable.subject.name, replayable.subject.source)
        return Session(replayable, self.options, RunSpec(plans=False))

    def exploring(self, plans: bool = True) -> Session:
        """For the workbench and a diagnosis. A live module becomes a script, to be patched."""
        from jitviz.experiments.session import needs_a_saved_model

        if not self.target.is_eager_module or self.target.against is not None:
            return self.session(plans)
        as_a_model = functools.cache(lambda: self.target.replayable(self.options.repeat))
        try:
            session = self._module_session(plans)
        except JitvizError as error:  # it cannot be pickled, or has no source
            session = self.session(plans)
            try:
                session.replayable.launch(self.settings)  # it keeps what it compiles
            except NotCompiled as failure:
                raise JitvizError(f"{error}\n\n{failure.cause}") from failure
            return session
        with contextlib.suppress(NotCompiled):  # then the script is all that there is
            if needs_a_saved_model(self.settings, self.options):
                as_a_model().launch(self.settings)
            session.as_a_model = as_a_model
        return session

    def _module_session(self, plans: bool) -> Session:
        from jitviz.experiments.session import Session

        module = self.target.live_model().as_script(self.options.repeat)
        return Session(module, self.options, RunSpec(plans=plans))

    def check(self, paint: Paint = _no_paint) -> tuple[Record, Replayable | None]:
        from jitviz.experiments import checking

        options = dataclasses.replace(self.options, repeat=0)
        return checking.check(self.target, self.settings, options, paint)

    def check_text(self, ir: str) -> Record:
        from jitviz.experiments import checking

        if self.needs_calls:
            raise JitvizError("IR text cannot be run, so it takes no budget= or against=.")
        assumed = Assumptions(has_grad(self.settings))
        return checking.check_graph(graph_from_text(ir), assumed, self.options.gate)

    def repair(
        self, output: str | os.PathLike[str], device: Any, paint: Paint = _no_paint
    ) -> Repair:
        from jitviz.experiments import repairing

        settings = self.settings
        if device is not None:
            settings = dataclasses.replace(settings, device=str(device))
        return repairing.repair(self.target, output, settings, self.options, paint)

    def migrate(self, output: str | os.PathLike[str], paint: Paint = _no_paint) -> Migration:
        from jitviz.experiments import migrating

        if overrides(self.settings):
            raise JitvizError("migrate takes no settings. Make the change in the model itself.")
        return migrating.migrate(self.target, output, self.options, paint)

    def shrink(
        self,
        output: str | os.PathLike[str],
        rule: str | None,
        seconds: float | None,
        paint: Paint = _no_paint,
    ) -> Shrunk:
        from jitviz.experiments.session import Session
        from jitviz.experiments.shrinking import DEFAULT_SECONDS, Shrinker

        if overrides(self.settings):
            raise JitvizError(
                "shrink takes no settings. Export the run as a script, and shrink that."
            )
        script = self.target.replayable(None) if self.target.is_file else None
        if not isinstance(script, Script):
            raise JitvizError(
                "shrink takes a script. Write one that builds the model and calls it."
            )
        if destination_of(output).suffix != ".py":
            raise JitvizError(f"{output} must end in .py.")
        destination = checked_output(output, script.draft())
        shrinker = Shrinker(
            script, self.options, rule, DEFAULT_SECONDS if seconds is None else seconds
        )
        shrinker.destination = destination
        session = Session(script, self.options)
        session.complete(lambda ledger: shrinker.search(), paint)
        done = session.complete(lambda ledger: shrinker.finish(), paint)
        if done is None:
            raise JitvizError(f"The last check was stopped, and {output} was not written.")
        with replacing(destination) as file:
            file.write(done.source.encode())
        return dataclasses.replace(done, output=Path(output))

    def graphs(self, paint: Paint = _no_paint, plans: bool = True) -> list[Choice]:
        options = dataclasses.replace(self.options, repeat=self.options.repeat or 0)
        return gather_graphs(self.target, self.settings, options, paint, plans)

    def graphs_of_text(self, ir: str) -> list[Choice]:
        return choices_of_graph("text", graph_from_text(ir), Assumptions(has_grad(self.settings)))

    def for_another(self, thing: Any) -> Request:
        """The same request of a target to compare with."""
        return dataclasses.replace(self, target=self.target.alike(thing))
