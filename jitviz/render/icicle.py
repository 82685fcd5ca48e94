"""A profile's stacks as a plotly icicle, in its plain JSON form."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from jitviz.record.phases import Phase
from jitviz.record.profile import Profile
from jitviz.record.units import duration
from jitviz.render.figure import plain

PHASE_COLOURS: dict[str, str] = {
    "scripting": "#d6a100",
    "graph optimization": "#f08c46",
    "alias analysis": "#e5508f",
    "fuser code generation": "#b57be8",
    "argument conversion": "#2fb5b5",
    "loading": "#8ba3c7",
    "interpreter": "#7cb9f2",
    "kernels": "#5cbd74",
    "Python": "#aab0b8",
}
_LEAST_SHARE = 0.004
_MAX_DEPTH = 40
_SHOWN_DEPTH = 8


def icicle_figure(profile: Profile, title: str) -> dict[str, Any]:
    """What all the stacks begin with is one box. Each box has the colour of its main phase."""
    trunk = _trunk(profile)
    spent: dict[tuple[str, ...], Counter[Phase]] = defaultdict(Counter)
    for activity, stack in profile.activities:
        frames = stack.frames[len(trunk) :][:_MAX_DEPTH]
        for depth in range(len(frames) + 1):
            spent[frames[:depth]][activity.phase] += round(stack.seconds * 1e6)
    totals = {path: sum(phases.values()) for path, phases in spent.items()}
    paths = [path for path in spent if totals[path] >= _LEAST_SHARE * totals[()]]
    ids = {path: str(number) for number, path in enumerate(paths)}
    names = [path[-1] if path else " › ".join([title, *trunk[-1:]]) for path in paths]
    phases = [spent[path].most_common(1)[0][0] for path in paths]
    trace = {
        "type": "icicle",
        "ids": list(ids.values()),
        "parents": [ids[path[:-1]] if path else "" for path in paths],
        "labels": [plain(_short(name)) for name in names],
        "values": [totals[path] for path in paths],
        "branchvalues": "total",
        "hovertext": [
            f"<b>{plain(name)}</b><br>{totals[path] / totals[()]:.0%}, "
            f"{duration(totals[path] / 1e6)}; mostly {phase}"
            for name, path, phase in zip(names, paths, phases, strict=True)
        ],
        "hoverinfo": "text",
        "textposition": "middle left",
        "textfont": {"color": "#16191e", "size": 12},
        "marker": {"colors": [PHASE_COLOURS[phase] for phase in phases]},
        "tiling": {"orientation": "v", "pad": 1},
        "maxdepth": _SHOWN_DEPTH,
        "pathbar": {"visible": True},
    }
    layout = {
        "margin": {"l": 8, "r": 8, "t": 24, "b": 8},
        "hoverlabel": {"align": "left"},
        "uniformtext": {"minsize": 10, "mode": "hide"},
        "uirevision": title,
    }
    return {"data": [trace], "layout": layout}


def _trunk(profile: Profile) -> tuple[str, ...]:
    first, last = (pick(stack.frames for stack in profile.stacks) for pick in (min, max))
    shared = next((at for at, frame in enumerate(first) if frame != last[at]), len(first))
    return first[: min(shared, max(len(last) - _SHOWN_DEPTH + 1, 0))]


def _short(name: str) -> str:
    return name.replace("torch::jit::", "").replace("ProfilingGraphExecutorImpl::", "")
