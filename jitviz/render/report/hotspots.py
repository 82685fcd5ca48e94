"""A profile as three short tables: by module, by line and by operator."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from jitviz.analysis.contention import contended_calls
from jitviz.analysis.variants import variant_names
from jitviz.common.units import counted, duration
from jitviz.graph.frames import Place
from jitviz.record.hotspots import Hotspot, SteadyProfile
from jitviz.record.record import Record
from jitviz.record.run import Run

MAX_ROWS = 6
MAX_MODULES = 12
_NOTABLE = 1.15


@dataclass(frozen=True)
class HotRow:
    key: str
    name: str
    hint: str
    """A line's text, or a module's whole path."""
    time: str
    share: float
    eager: str
    places: tuple[Place, ...]
    """The slowest first."""
    depth: int = 0
    """In the tree of modules. Its `name` goes on from that of the row that it is in."""


@dataclass(frozen=True)
class ProfileView:
    position: int
    graph: str
    """With the position, the key of the graph's choice."""
    headline: str
    overhead: str
    tables: dict[str, list[HotRow]]

    def row(self, key: str) -> HotRow | None:
        return next((row for rows in self.tables.values() for row in rows if row.key == key), None)


def latest_profile_view(record: Record) -> ProfileView | None:
    views = (profile_view(record, at) for at in reversed(range(len(record.runs))))
    return next(filter(None, views), None)


def profile_view(record: Record, position: int | None) -> ProfileView | None:
    profiles = [] if position is None else record.runs[position].observed(SteadyProfile)
    if position is None or not profiles:
        return None
    profile, run = profiles[-1], record.runs[position]
    name = variant_names(run).get(profile.callable, profile.callable)
    tables = {
        "module": _module_tree(profile),
        "line": _rows(profile, "line", lambda each: each.location),
        "operator": _rows(profile, "operator", lambda each: each.operator),
    }
    operators = sum(each.seconds for each in profile.hotspots)
    beside = _against_eager(profile, run)
    return ProfileView(
        position,
        f"{profile.graph}/{profile.method}",
        f"A steady call of {name} takes {duration(profile.compiled)}{beside}.",
        (
            f"Each operator's own time, the median of {counted(profile.rounds, 'call')} with the "
            f"inputs of call {profile.index}, and without the optimizer. They add up to "
            f"{duration(operators)}. With the clocks a call took {duration(profile.clocked)}, or "
            f"{profile.clocked / max(profile.compiled, 1e-9):.2f} times a steady one."
        ),
        {title: rows for title, rows in tables.items() if title != "module" or rows[1:]},
    )


def _against_eager(profile: SteadyProfile, run: Run) -> str:
    if not profile.eager:
        return ", and there is no eager model to time beside it"
    if contended_calls(run):  # too noisy for a ratio
        return f", against {duration(profile.eager)} in eager mode"
    gain = max(profile.eager, 1e-9) / max(profile.compiled, 1e-9)
    effect = "makes little difference"
    if not 1 / _NOTABLE < gain < _NOTABLE:
        effect = f"makes it {max(gain, 1 / gain):.1f} times {'faster' if gain > 1 else 'slower'}"
    return f", against {duration(profile.eager)} in eager mode: compiling {effect}"


def _module_tree(profile: SteadyProfile) -> list[HotRow]:
    """The modules that take longest, each with all that is inside it."""
    inside: dict[str, list[Hotspot]] = defaultdict(list)
    for hotspot in profile.hotspots:
        for path in _lineage(hotspot.module):
            inside[path].append(hotspot)
    shares = {path: sum(hotspot.share for hotspot in own) for path, own in inside.items()}
    # A container with one child at work would only repeat that child's row.
    passed = {p.rpartition(".")[0] for p in inside if "." in p and _is_all(p, inside)}
    ranked = sorted(inside.keys() - passed, key=lambda path: (-shares[path], path.count("."), path))
    shown = {*ranked[:MAX_MODULES]}
    rows: list[HotRow] = []
    for path in sorted(shown, key=lambda path: [(-shares[p], p) for p in _lineage(path)]):
        above, own = [p for p in _lineage(path)[:-1] if p in shown], inside[path]
        eager = sum(s for p, s in profile.eager_modules.items() if path in _lineage(p))
        rows.append(
            HotRow(
                f"module/{len(rows)}",
                path.removeprefix(f"{above[-1]}." if above else "") or "(the model itself)",
                path,
                duration(sum(hotspot.seconds for hotspot in own)),
                shares[path],
                duration(eager) if eager else "",
                tuple(place for hotspot in own for place in hotspot.places),
                len(above),
            )
        )
    return rows


def _lineage(path: str) -> list[str]:
    return list(itertools.accumulate(path.split("."), lambda outer, name: f"{outer}.{name}"))


def _is_all(path: str, inside: dict[str, list[Hotspot]]) -> bool:
    return len(inside[path]) == len(inside[path.rpartition(".")[0]])


def _rows(
    profile: SteadyProfile, title: str, name_of: Callable[[Hotspot], str | None]
) -> list[HotRow]:
    groups: dict[str | None, list[Hotspot]] = defaultdict(list)
    for each in profile.hotspots:
        groups[name_of(each)].append(each)
    slowest = sorted(groups.items(), key=lambda group: -sum(each.share for each in group[1]))
    unnamed = "(torch's own layers)" if title == "line" else ""
    rows = []
    for number, (name, own) in enumerate(slowest[:MAX_ROWS]):
        rows.append(
            HotRow(
                f"{title}/{number}",
                name or unnamed,
                own[0].source_line if title == "line" else "",
                duration(sum(each.seconds for each in own)),
                sum(each.share for each in own),
                "",
                tuple(place for each in own for place in each.places),
            )
        )
    return rows
