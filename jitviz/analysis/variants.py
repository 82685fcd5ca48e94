"""Names for the several compiled variants of one model, which the worker only numbers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict

from jitviz.common.units import listed
from jitviz.facts.registry import frontend_named
from jitviz.record.run import Run
from jitviz.record.span import Span

MANY_BUILDS = 5
"""From this many on, the models that one line compiles count as one."""
_MAX_TOLD = 6
_NUMBER = re.compile(r" #\d+$")


def variant_names(run: Run) -> dict[str, str]:
    """Such as `Net.forward (frozen)` for `Net.forward #2`. A name that is alone is not listed."""
    builds = {build.graph: build for build in run.builds}
    variants: dict[str, dict[str, Span | None]] = defaultdict(dict)
    for name, calls in run.timed_by_name.items():
        variants[_NUMBER.sub("", name)][name] = builds.get(_graph_of(run, calls[0].name, name))
    return {
        name: f"{stem} ({words})"
        for stem, own in variants.items()
        if len(own) > 1
        for name, words in _told_apart(own).items()
    }


def variant_remarks(run: Run) -> list[str]:
    """Which model a numbered name stands for. Of many that one line compiles, the first."""
    firsts = {label: name for name, label in reversed(variant_names(run).items())}
    called = [
        (name, label) for label, name in reversed(firsts.items()) if name in run.calls_by_callable
    ]
    words = (f"{name} is {label.partition(' (')[2][:-1]}" for name, label in called[:_MAX_TOLD])
    return [f"{listed(words)}."] if called else []


def _graph_of(run: Run, forward: str, name: str) -> int | None:
    """A backward pass names the callable that it follows."""
    return run.calls_by_callable[forward or name][0].graph


def _told_apart(builds: dict[str, Span | None]) -> dict[str, str]:
    kinds = {name: _kind_of(build) for name, build in builds.items()}
    lines = {name: (kinds[name], build and build.location) for name, build in builds.items()}
    of_kind, of_line = Counter(kinds.values()), Counter(lines.values())
    seen: Counter[object] = Counter()
    found = {}
    for name in sorted(builds, key=lambda name: build.id if (build := builds[name]) else 0):
        kind, site = lines[name]
        count = of_line[kind, site]
        seen[kind, site] += 1
        words = f"{kind} at {site}" if site and count < of_kind[kind] else kind
        if count >= MANY_BUILDS:
            found[name] = f"{words}, {count:,} times"
        else:
            found[name] = f"{words}, {seen[kind, site]} of {count}" if count > 1 else words
    return found


def _kind_of(build: Span | None) -> str:
    stage = build and frontend_named(build.frontend).stages.get(build.kind, build.kind)
    return (stage or "compiled").removeprefix("as ")
