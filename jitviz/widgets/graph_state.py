"""The explorer's state as the plain data that its JavaScript shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitviz.common.units import counted
from jitviz.graph.choices import Choice
from jitviz.graph.view import labels
from jitviz.graph.view.differences import Differences
from jitviz.graph.view.explorer import Explorer
from jitviz.graph.view.items import Item
from jitviz.graph.view.scene import Scene
from jitviz.graph.view.search import Hit
from jitviz.render.templating import fill

_MAX_LISTED = 200
_MAX_CRUMBS = 7


def selection_state(explorer: Explorer, scene: Scene) -> dict[str, Any]:
    about = explorer.inspect()
    by_id = explorer.outline.by_id
    for value in about.values:
        value.item_ids = list(dict.fromkeys(_box_of(by_id[key], scene) for key in value.item_ids))
    crumbs = [
        (item.id, labels.clipped(labels.heading(item)[0], 22)) for item in explorer.breadcrumbs()
    ]
    if len(crumbs) > _MAX_CRUMBS:
        crumbs[1:-4] = [(crumbs[-5][0], "…")]
    hidden = explorer.outline.root.hidden_count
    return {
        "selected": explorer.selected and _box_of(explorer.selected, scene),
        "inspector": fill("inspector.html", about=about),
        "actions": _actions(explorer),
        "crumbs": crumbs,
        "plumbing": explorer.outline.shows_plumbing,
        "plumbingLabel": f"plumbing ({hidden:,} hidden)" if hidden else "plumbing",
        "constants": explorer.constant_nodes,
        "time": explorer.shows_times if explorer.times else None,
        "grad": explorer.assumed.grad,
    }


def hit_list(hits: Sequence[Hit], current: int) -> dict[str, Any]:
    start = current // _MAX_LISTED * _MAX_LISTED
    return {
        "title": f"{current + 1} of {counted(len(hits), 'hit')}" if hits else "No hits",
        "rows": [
            {
                "value": number,
                "text": labels.clipped(hit.text, 90),
                "remark": labels.clipped(hit.remark, 90),
                "current": number == current,
            }
            for number, hit in enumerate(hits[start : start + _MAX_LISTED], start)
        ],
    }


def change_list(differences: Differences, other: Choice, chosen: Choice) -> dict[str, Any]:
    listed = differences.listed
    rows: list[dict[str, Any]] = [
        {"value": number, "text": change.summary, "remark": change.where}
        for number, change in enumerate(listed[:_MAX_LISTED])
    ]
    if folded := len(differences.changes) - len(listed):
        rows.append({"action": "all-changes", "text": f"Show {folded:,} more, in the plumbing"})
    old, new = (chosen, other) if differences.is_reversed else (other, chosen)
    names = (old.label, new.label) if old.run == new.run else (old.run, new.run)
    more = f", the first {_MAX_LISTED}" if len(listed) > _MAX_LISTED else ""
    return {
        "title": differences.title + more,
        "above": "From “{}” to “{}”".format(*names),
        "rows": rows,
        "below": differences.caveat,
    }


def _box_of(item: Item, scene: Scene) -> str:
    drawn = (scene.shown_as.get(each) for each in (item, *item.ancestors()))
    return next(filter(None, drawn), "")


def _actions(explorer: Explorer) -> list[tuple[str, str]]:
    item, opening = explorer.selected, explorer.opening
    if item is None or not item.can_open or item.kind == "arm" or item is opening.root:
        return []
    actions = [("toggle", "Close" if opening.is_open(item) else "Open"), ("focus", "Show alone")]
    if item.kind == "repeat":
        every = f"Show all {len(item.children)}" if opening.is_rolled(item) else "Show the first"
        actions.append(("unroll", every))
    return actions
