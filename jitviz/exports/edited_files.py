"""The user's files for a `.py` export, with the run's patch and settings, timers and checks."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from jitviz.exports.reproduction import Reproduction
from jitviz.exports.timers import timed_spans, with_timers
from jitviz.exports.wrong_result import with_comparison
from jitviz.patches.draft import Draft
from jitviz.patches.source import nodes_in
from jitviz.patches.switches import with_switches
from jitviz.record.compilation import Compiled
from jitviz.record.graph import Site
from jitviz.record.observation import Observation
from jitviz.record.record import MODEL_SCRIPT
from jitviz.record.run import Run
from jitviz.record.settings import DECLARED, Settings, overrides
from jitviz.record.span import Span
from jitviz.subjects.dependencies import script_name

_Span = TypeVar("_Span", bound=Span)


@dataclass(frozen=True)
class EditedFiles:
    texts: dict[str, str]
    """The source of each file, by its name."""
    helpers: dict[str, str]
    """For each file with a timed or a compared call, the definitions that must come before it."""
    written: Settings
    unwritten: Settings
    """The settings that no edit can express."""
    is_untimed: bool
    """Whether a stall's statements could not be found or edited."""
    compares: bool
    """Whether a wrong result is held against eager mode."""


def edited_files(about: Reproduction) -> EditedFiles:
    ran = Draft.of_texts(about.ran, about.bundle.dependencies.script)
    paths = {name: os.path.normpath(f"{ran.import_folder}/{name}") for name in about.ran}

    def place(site: Site | None) -> Site | None:
        name = site and _file_of(site, about)
        return site._replace(file=paths[name]) if site and name else None

    run = replace(
        about.run,
        calls=_placed(about.run.calls, place),
        other_spans=_placed(about.run.other_spans, place),
        observations=tuple(
            Observation(each.KIND, asdict(replace(each, site=place(each.site))))
            for each in about.run.observed(Compiled)
        ),
    )
    draft, written, unwritten = _with_settings(ran, run, about.settings)
    spans = _placed(timed_spans(about), place)
    draft, timers = with_timers(draft, ran, spans, about.run)

    def place_now(site: Site | None) -> Site | None:
        site = place(site)
        return site and site._replace(line=ran.line_in(draft, site.file, site.line))

    compared, checks = with_comparison(draft, about, place_now)
    helpers = {
        path: "\n\n\n".join(d[path] for d in (timers, checks) if path in d)
        for path in paths.values()
    }
    return EditedFiles(
        about.finished({name: compared.texts.get(paths[name], t) for name, t in about.ran.items()}),
        {name: helpers[path] for name, path in paths.items() if helpers[path]},
        written,
        unwritten,
        is_untimed=bool(spans) and not timers,
        compares=bool(checks),
    )


def _file_of(site: Site, about: Reproduction) -> str | None:
    """The carried file that it is in. The script may have been given a plainer name."""
    path, script = site.file.replace("\\", "/"), about.bundle.dependencies.script
    is_the_script = script_name(path.rpartition("/")[2]) == script.rpartition("/")[2] or (
        about.is_model and path.endswith(MODEL_SCRIPT)
    )
    if path not in about.ran and not is_the_script:
        return None
    name = path if path in about.ran else script
    # A module that was edited after the run has other lines now.
    line = "".join(about.ran[name].split("\n")[site.line - 1 : site.line]).strip()
    is_the_same = line.startswith(site.text) if site.text else bool(line)
    return name if is_the_same or path == script else None


def _placed(
    spans: Iterable[_Span], place: Callable[[Site | None], Site | None]
) -> tuple[_Span, ...]:
    """One for all that are alike, since a run may have millions."""

    def identity(span: Span) -> object:
        call = span.as_call
        return span.location, (call.callable, call.origin) if call else span.kind

    distinct = {identity(span): span for span in spans}.values()
    return tuple(replace(span, location=place(span.location)) for span in distinct)


def _with_settings(ran: Draft, run: Run, settings: Settings) -> tuple[Draft, Settings, Settings]:
    """With as many as can be written in. Gives those, and the rest."""
    script = ran.source(ran.script)
    has_code = script and nodes_in(script.tree, ast.Name)  # and not only a docstring
    draft = ran
    written: dict[str, Any] = {}
    unwritten: dict[str, Any] = {}
    for name, value in overrides(settings).items():
        if (name, value) == ("runtime", "libtorch"):
            unwritten[name] = value
        if not DECLARED[name].code(value) or (name, value) == ("grad_first", 0):
            continue  # it asks for nothing
        more: dict[str, Any] = {name: value}
        wanted = Settings(**written, **more)
        edited = with_switches(ran, run, wanted) if has_code else None
        (written if edited else unwritten)[name] = value
        draft = edited or draft
    return draft, Settings(**written), Settings(**unwritten)
