"""Call times as series, ready for either plot."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jitviz.analysis.variants import variant_names
from jitviz.graph.view.labels import clipped
from jitviz.record.compilation import by_call, reason_of
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.span import Call

MAX_POINTS = 600
LEAST_SECONDS = 1e-7
"""A log axis has no zero."""
COLOURS = ("#e8590c", "#1c8ce3", "#2fa14b", "#ae5be0", "#d6a100", "#e5508f", "#14a5a5", "#8a8f98")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "hexagram")


@dataclass(frozen=True)
class Series:
    """One callable in one run."""

    label: str
    run: int
    callable: str
    """Such as `Net.forward`, `Net.backward` or `Net.forward (frozen)`."""
    calls: Sequence[Call]
    colour: str
    symbol: str
    is_a_trial: bool = False
    """Whether it is of a remedy other than the cure, and has ended."""


def run_label(position: int, run: Run) -> str:
    return f"{position + 1}: {run.conditions}"


def series_of(record: Record) -> list[Series]:
    groups = [_by_variant(run) for run in record.runs]
    names = {name for each in groups for name in each}
    found: list[Series] = []
    trials = _trials(record)
    # The trials come last, so that those which are always shown get colours of their own.
    for position in sorted(range(len(record.runs)), key=trials.__contains__):
        run = record.runs[position]
        for name, calls in groups[position].items() if run.purpose != "comparison" else ():
            label = run_label(position, run) + (f" · {name}" if len(names) > 1 else "")
            colour, symbol = (each[len(found) % len(each)] for each in (COLOURS, SYMBOLS))
            found.append(Series(label, position, name, calls, colour, symbol, position in trials))
    return found


def _trials(record: Record) -> set[int]:
    cures = {cure.run for cure in map(record.cure_of, record.findings) if cure}
    ended = (at for at, run in enumerate(record.runs) if run.outcome != "running")
    return {at for at in ended if record.runs[at].baseline is not None} - cures


def has_hidden_trials(record: Record) -> bool:
    runs = (record.runs[at] for at in _trials(record))
    return any(run.calls and run.purpose != "comparison" for run in runs)


def _by_variant(run: Run) -> dict[str, Sequence[Call]]:
    """A model that is compiled again and again is one series, with its calls numbered through."""
    names, groups = variant_names(run), defaultdict(list)
    for name, calls in run.timed_by_name.items():
        groups[names.get(name, name)].append(calls)
    return {
        name: [replace(c, index=n) for n, c in enumerate(itertools.chain(*parts), start=1)]
        if parts[1:]
        else parts[0]
        for name, parts in groups.items()
    }


def plotted_series(record: Record, with_trials: bool = False) -> list[Series]:
    shown = (each for each in series_of(record) if with_trials or not each.is_a_trial)
    return [replace(each, calls=thinned(each.calls)) for each in shown]


def thinned(calls: Sequence[Call], limit: int = MAX_POINTS) -> Sequence[Call]:
    """The first and last calls, and the slowest and quickest of each stretch: no spike is lost."""
    if len(calls) <= limit:
        return calls
    head = 20
    stretch = -(-(len(calls) - head) // ((limit - head - 1) // 2))
    kept = list(calls[:head])
    for start in range(head, len(calls) - 1, stretch):
        part = calls[start : min(start + stretch, len(calls) - 1)]
        seconds = [call.seconds for call in part]
        extremes = {seconds.index(min(seconds)), seconds.index(max(seconds))}
        kept += [part[position] for position in sorted(extremes)]
    return [*kept, calls[-1]]


def compile_labels(series: Series, run: Run) -> list[tuple[Call, str]]:
    """Why the first call recompiled, and where the limit came. More would cover each other."""
    own = [(call, by_call(run)[call.id]) for call in series.calls if call.id in by_call(run)]
    limits = [(call, each) for call, each in own if any(c.limit for c in each)]
    changes = [(call, each) for call, each in own if any(c.change and not c.limit for c in each)]
    labelled = (pair for pair in (*changes[:1], *limits[:1]) if pair[0].returned)
    return [(call, clipped(reason_of(each).replace("`", ""), 80)) for call, each in labelled]


def decades(series: Sequence[Series]) -> range:
    """The powers of ten that span all the times."""
    calls = [call for each in series for call in each.calls]
    top = max((call.seconds for call in calls), default=0.5)
    # A call that has only just begun must not make the axis jump.
    bottom = min((call.seconds for call in calls if call.finished), default=top)
    highest = math.floor(math.log10(max(top, LEAST_SECONDS))) + 1
    return range(min(math.floor(math.log10(max(bottom, LEAST_SECONDS))), highest - 3), highest + 1)
