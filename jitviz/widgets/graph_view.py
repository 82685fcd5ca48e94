"""The graph explorer."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import traitlets

from jitviz.graph.choices import Choice
from jitviz.graph.frames import Place
from jitviz.graph.view.differences import Differences
from jitviz.graph.view.explorer import Explorer
from jitviz.graph.view.items import Item
from jitviz.graph.view.search import Hit
from jitviz.render.cell_output import CellOutput
from jitviz.render.graph.files import save_graph
from jitviz.render.graph.layout import lay_out
from jitviz.render.graph.picture import to_svg
from jitviz.render.report.snapshot import explorer_of, picture_bundle
from jitviz.render.templating import asset, one_module, shared_styles
from jitviz.widgets import graph_state
from jitviz.widgets.base import SHARED_SCRIPTS, ActingWidget, Snapshotted, static


class GraphView(Snapshotted, ActingWidget):
    """A graph to pan, zoom, open, search and compare. `jitviz.show` makes one."""

    _esm = one_module(asset("viewport.js"), *SHARED_SCRIPTS, static("graph_view.js"))
    _css = shared_styles()
    _legend = traitlets.Unicode(asset("legend.html")).tag(sync=True)
    _svg = traitlets.Unicode().tag(sync=True)
    _view = traitlets.Dict().tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self._output = CellOutput()
        self._keep_saved(self._output)
        self._choices: dict[str, Choice] = {}
        self._chosen = self._against = self._query = ""
        self._explorer: Explorer | None = None
        self._differences: Differences | None = None
        self._findings_run = ""
        """In a workbench, the run whose findings are shown above this view."""
        self._grad: bool | None = None
        """The grad mode that the reader asked for, if it is not the graph's own."""
        self._visits: Counter[int] = Counter()
        self._hits: list[Hit] = []
        self._hit = self._pointed_at = 0
        self._pointed: object = None
        self._needs_layout = True
        self._picture = ""
        self._reveals = 0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the view as it stands to a `.svg`, `.dot` or `.html` file."""
        with self._lock:
            save_graph(self._reader, path)

    def __repr__(self) -> str:
        return f"<GraphView of {self._reader.frame.graph.name if self._explorer else 'nothing'}>"

    @property
    def _reader(self) -> Explorer:
        assert self._explorer is not None
        return self._explorer

    def _offer(self, choices: Sequence[Choice], chosen: str, against: str | None = None) -> None:
        with self._lock, self.hold_sync():
            self._choices, self._failure = {choice.key: choice for choice in choices}, ""
            self._against = self._against if against is None else against
            self._do_choose(chosen)
            self._paint()

    def _point_at(self, key: str, places: Sequence[Place], mark: str = "finding") -> None:
        """Mark them all. Each time that it is asked again, go on to the next."""
        if key not in self._choices or not places:  # a saved file may name anything
            return
        with self._lock, self.hold_sync():
            if key != self._chosen:
                self._do_choose(key)
            is_again = self._pointed == (key, places)
            self._pointed = key, places
            self._pointed_at = (self._pointed_at + 1) % len(places) if is_again else 0
            self._reader.marked = {**self._reader.marked, "picked": (), mark: places}
            self._reader.reveal_place(places[self._pointed_at])
            self._moved()
            self._paint()

    def _paint(self) -> None:
        explorer = self._reader
        if self._needs_layout:
            self._scene, layout = lay_out(explorer)
            self._needs_layout = False
            self._svg = to_svg(self._scene, layout)
            self._picture = to_svg(self._scene, layout, standalone=True)
            self._output.update(self._snapshot())
        self._view = graph_state.selection_state(explorer, self._scene) | {
            "warnings": " ".join([*self._run_warning(), *explorer.warnings]),
            "choices": [(key, each.label, each.run) for key, each in self._choices.items()],
            "chosen": self._chosen,
            "against": self._against,
            "hits": self._query and graph_state.hit_list(self._hits, self._hit),
            "changes": self._change_list(),
            "reveals": self._reveals,
        }

    def _run_warning(self) -> list[str]:
        run = self._choices[self._chosen].run
        if not self._findings_run or run == self._findings_run:
            return []
        return [f"This graph is from {run}. The findings above are about {self._findings_run}."]

    def _change_list(self) -> dict[str, Any] | None:
        if self._differences is None:
            return None
        other, chosen = self._choices[self._against], self._choices[self._chosen]
        return graph_state.change_list(self._differences, other, chosen)

    _front_end_hints = ActingWidget._front_end_hints

    def _snapshot(self) -> dict[str, str]:
        return picture_bundle(self._reader.frame.graph.name, self._picture)

    def _moved(self) -> None:
        self._needs_layout = True
        self._reveals += 1

    def _item(self, key: str | None) -> Item | None:
        """None for what is no item: the background, a port, or a box of a view that has gone."""
        return self._reader.outline.by_id.get((key or "").partition("~")[0])

    def _opened(self, key: str) -> Choice:
        choice = self._choices[key].opened()
        if self._grad is None:
            return choice
        assumed = dataclasses.replace(choice.assumed, grad=self._grad)
        return dataclasses.replace(choice, assumed=assumed)

    def _do_choose(self, key: str) -> None:
        """Choosing the graph that is compared with swaps the two."""
        against = self._chosen if key == self._against else self._against
        explorer = explorer_of(self._opened(key))
        other = self._opened(against) if against in self._choices and against != key else None
        if self._explorer is not None:
            explorer.continue_from(self._explorer)
        self._explorer, self._chosen, self._pointed = explorer, key, None
        self._refresh_hits()
        self._compare_with(other)

    def _do_compare(self, key: str) -> None:
        self._compare_with(self._opened(key) if key and key != self._chosen else None)

    def _compare_with(self, other: Choice | None) -> None:
        self._differences = Differences(self._reader, other) if other else None
        self._against = other.key if other else ""
        self._reader.stop_comparing()
        if self._differences:
            self._differences.mark()
        self._visits.clear()
        self._needs_layout = True

    def _do_all_changes(self, _: None) -> None:
        if self._differences:
            self._differences.listed = self._differences.changes
            self._differences.mark()
            self._needs_layout = True

    def _do_change(self, number: str) -> None:
        """Each click goes on to the change's next place."""
        if self._differences is None:
            return
        places = self._differences.places(self._differences.changes[int(number)])
        self._reader.reveal_place(places[self._visits[int(number)] % len(places)])
        self._visits[int(number)] += 1
        self._refresh_hits()
        self._moved()

    def _do_select(self, key: str | None) -> None:
        self._reader.selected = self._item(key)

    def _do_toggle(self, key: str) -> None:
        explorer, item = self._reader, self._item(key)
        if item and item.can_toggle:
            (explorer.close if explorer.opening.is_open(item) else explorer.open)(item)
            self._moved()

    def _do_focus(self, key: str) -> None:
        if item := self._item(key):
            self._reader.focus(item)
            self._moved()

    def _do_unroll(self, key: str) -> None:
        if item := self._item(key):
            self._reader.unroll(item, self._reader.opening.is_rolled(item))
            self._moved()

    def _do_crumb(self, key: str) -> None:
        if item := self._item(key):
            self._reader.go_back_to(item)
            self._moved()

    def _do_up(self, _: None) -> None:
        """Close what is around the selection."""
        around = [item for item in self._reader.breadcrumbs() if self._reader.opening.is_open(item)]
        if len(around) > 1:
            self._reader.close(around[-1])
            self._moved()

    def _do_reveal(self, key: str) -> None:
        if item := self._item(key):
            self._reader.reveal(item)
            self._moved()

    def _do_search(self, query: str) -> None:
        """The same query again goes on to the next hit."""
        is_again = query.strip() == self._query and bool(self._hits)
        self._query = query.strip()
        if not is_again:
            self._hits = self._reader.search(query)
        self._do_hit(self._hit + 1 if is_again else 0)

    def _do_hit(self, number: int | str) -> None:
        self._hit = int(number) % max(len(self._hits), 1)
        if self._hits:
            self._do_reveal(self._hits[self._hit].item.id)

    def _refresh_hits(self) -> None:
        self._hits = self._reader.search(self._query, or_plumbing=False)
        self._hit = min(self._hit, max(len(self._hits) - 1, 0))

    def _do_plumbing(self, show: bool) -> None:
        self._reader.show_plumbing(show)
        self._refresh_hits()
        self._moved()

    def _do_constants(self, as_nodes: bool) -> None:
        self._reader.show_constant_nodes(as_nodes)
        self._moved()

    def _do_time(self, show: bool) -> None:
        self._reader.shows_times = show
        self._moved()

    def _do_grad(self, on: bool) -> None:
        self._grad = None if on == self._choices[self._chosen].assumed.grad else on
        self._reader.assume(dataclasses.replace(self._reader.assumed, grad=on))
        self._refresh_hits()
        self._moved()

    def _do_download(self, _: Any) -> None:
        self._download(f"{self._reader.frame.graph.name}.svg", self._picture.encode())
