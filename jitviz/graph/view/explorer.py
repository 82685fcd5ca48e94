"""Where a reader stands in one graph: what is open, selected, searched for and marked."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Mapping

from jitviz.common.large_graphs import deep_recursion
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.flow.flow import Flow
from jitviz.graph.frames import OUTPUT, Frame, Place
from jitviz.graph.view.inspection import Inspection, inspect
from jitviz.graph.view.items import Item
from jitviz.graph.view.outline import Outline
from jitviz.graph.view.scene import Opening, Scene, SceneBuilder
from jitviz.graph.view.search import Hit, search
from jitviz.record.graph import Graph

FIRST_VIEW_BOXES = 20
MAX_BOXES = 300
_BARE_VIEW_BOXES = 3
_HYPOTHETICAL = (
    "This graph was compiled for the other grad mode. A no_grad or enable_grad block that changed "
    "nothing there is not in it."
)
_MAJOR_SHARE = 0.05


class Explorer:
    @deep_recursion()
    def __init__(self, graph: Graph, entry: str | None = None, assumed: Assumptions | None = None):
        self.frame = Frame.root(graph, entry)
        self.constant_nodes = False
        self.selected: Item | None = None
        self.notice = ""
        self.marked: Mapping[str, Iterable[Place]] = {}
        """The places of each kind of mark: finding, picked, changed or absent."""
        self.times: Mapping[Place, float] = {}
        """Each operator's share of the steady time, by which the boxes are coloured."""
        self.shows_times = True
        self.compared_with: Graph | None = None
        self._flow = Flow(self.frame, assumed or Assumptions())
        self._outlines: dict[bool, Outline] = {}
        self.outline = self._outline(False)
        if not self.outline.root.op_count and self.outline.root.hidden_count:
            self.outline = self._outline(True)  # scalar code has nothing else to show
        self._root = self.outline.root
        self._opened: dict[str, None] = {}
        """In the order of opening."""
        self._unrolled: set[str] = set()
        self.reset()

    @property
    def opening(self) -> Opening:
        return Opening(self._root, self._opened.keys(), self._unrolled)

    @property
    def warnings(self) -> list[str]:
        gave_up = (
            ["The loops nest too deeply to follow requires_grad."] if self._flow.gave_up else []
        )
        others = self.compared_with.warnings if self.compared_with else ()
        of_other = [f"In the graph compared with: {' '.join(others)}"] if others else []
        notices = [self.notice, _HYPOTHETICAL * self._flow.is_hypothetical]
        return [*self.frame.graph.warnings, *gave_up, *of_other, *filter(None, notices)]

    @property
    def work(self) -> Container[Place]:
        """The places of all that is no plumbing."""
        return self._outline(False).by_place

    def stop_comparing(self) -> None:
        self.marked = {"finding": self.marked.get("finding", ())}
        self.compared_with = None

    @deep_recursion()
    def reset(self) -> None:
        self._root, self.selected = self.outline.root, None
        self._opened.clear()
        self._unrolled.clear()
        self._open_while_readable(self._root)

    @deep_recursion()
    def continue_from(self, other: Explorer) -> None:
        """Take up where a reader stood in a graph of the same structure."""
        self.constant_nodes, self.shows_times = other.constant_nodes, other.shows_times
        outline = self._outline(other.outline.shows_plumbing)
        if outline.by_id.keys() == other.outline.by_id.keys():
            self.outline = outline
            self._opened, self._unrolled = dict(other._opened), set(other._unrolled)
            self._root = outline.by_id[other._root.id]
            self.selected = other.selected and outline.by_id[other.selected.id]
        elif outline.shows_plumbing and other._outline(False).root.op_count:
            self.show_plumbing(True)

    @property
    def assumed(self) -> Assumptions:
        return self._flow.assumptions

    def assume(self, assumed: Assumptions) -> None:
        if assumed != self._flow.assumptions:
            self._flow = Flow(self.frame, assumed)
            self._outlines.clear()
            self.show_plumbing(self.outline.shows_plumbing)

    @deep_recursion()
    def show_plumbing(self, show: bool) -> None:
        """Ids come from places in the graph, so what was open stays open."""
        old, self.outline = self.outline, self._outline(show)
        by_id = self.outline.by_id
        was_open = [old.by_id[key] for key in self._opened if key in old.by_id]
        self._root = by_id.get(self._root.id, self.outline.root)
        self.selected = by_id.get(self.selected.id) if self.selected else None
        for item in was_open:
            first = item.children[0] if item.kind == "repeat" else item
            if self._is_shown(item) and first.id in by_id:
                self._opened.update(dict.fromkeys(each.id for each in by_id[first.id].ancestors()))
        self._keep_within(MAX_BOXES, self.selected)

    @deep_recursion()
    def show_constant_nodes(self, show: bool) -> None:
        self.constant_nodes = show
        self._keep_within(MAX_BOXES, self.selected)

    @deep_recursion()
    def open(self, item: Item) -> None:
        self.notice = ""
        self._opened[item.id] = None
        self._open_while_readable(item)
        self.selected = item
        self._keep_within(MAX_BOXES, item)

    def close(self, item: Item) -> None:
        self.notice = ""
        for inner in item.walk():
            self._opened.pop(inner.id, None)
            self._unrolled.discard(inner.id)
        if item is self._root or item in self._root.ancestors():
            self._root = self.outline.root
            self._opened.update(dict.fromkeys(each.id for each in item.ancestors()))
        self.selected = item

    @deep_recursion()
    def unroll(self, repeat: Item, every_member: bool) -> None:
        (self._unrolled.add if every_member else self._unrolled.discard)(repeat.id)
        self._opened[repeat.id] = None
        self.selected = repeat
        self._keep_within(MAX_BOXES, repeat)

    @deep_recursion()
    def focus(self, item: Item) -> None:
        """Show this item alone."""
        self._root = self.selected = item
        self._open_while_readable(item)
        self._keep_within(MAX_BOXES, item)

    @deep_recursion()
    def go_back_to(self, item: Item) -> None:
        """Follow a breadcrumb: the item stays open, and all within it closes."""
        if item.parent is None:
            self.reset()
            return
        self.close(item)
        self._opened[item.id] = None
        self.reveal(item)

    @deep_recursion()
    def reveal(self, item: Item) -> None:
        """Open the way to an item, and select it."""
        self.notice = ""
        if item.parent and item.parent.only_op:
            item = item.parent
        if self._root not in item.ancestors():
            self._root = self.outline.root
        inner = item
        for outer in item.ancestors():
            self._opened[outer.id] = None
            if outer.kind == "repeat" and (inner is not outer.children[0] or inner is item):
                self._unrolled.add(outer.id)
            inner = outer
        self.selected = item
        self._keep_within(MAX_BOXES, item)

    def reveal_place(self, place: Place) -> None:
        if place != OUTPUT and place not in self.outline.by_place:
            self.show_plumbing(True)
        if item := self._nearest(place):
            self.reveal(item)

    @deep_recursion()
    def search(self, query: str, or_plumbing: bool = True) -> list[Hit]:
        """Search what is drawn. If that gives no hit, search the plumbing too."""
        hits = search(self.outline, query)
        if or_plumbing and query.strip() and not hits and not self.outline.shows_plumbing:
            hits = search(self._outline(True), query)
            if hits:
                self.show_plumbing(True)
        return hits

    @deep_recursion()
    def coarsen(self) -> bool:
        """Show less, after a layout ran out of time. False if there is no less to show."""
        before = self.opening.box_count(), self.constant_nodes
        self.constant_nodes = False
        self._keep_within(before[0] // 3, self.selected)
        self.notice = "The layout took too long, so this view is coarser."
        return before != (self.opening.box_count(), self.constant_nodes)

    def breadcrumbs(self) -> list[Item]:
        item = self.selected or self._root
        way = [item, *item.ancestors()][::-1]
        return [each for each in way if each.can_toggle] or way[:1]

    @deep_recursion()
    def inspect(self) -> Inspection:
        return inspect(self.outline, self.selected or self._root)

    @deep_recursion()
    def scene(self) -> Scene:
        marks: dict[Item, Counter[str]] = defaultdict(Counter)
        for kind, places in self.marked.items():
            for item in filter(None, map(self._nearest, places)):
                for each in (item, *item.ancestors()):
                    marks[each][kind] += 1
        shares: dict[Item, float] = defaultdict(float)
        for place, share in self.times.items() if self.shows_times else ():
            timed = self._nearest(place)
            for each in (timed, *timed.ancestors()) if timed else ():
                shares[each] += share
        scene = SceneBuilder(self.outline, self.opening, marks, self.constant_nodes, shares).build()
        scene.warnings = self.warnings
        return scene

    def _outline(self, with_plumbing: bool) -> Outline:
        if with_plumbing not in self._outlines:
            self._outlines[with_plumbing] = Outline(self._flow, with_plumbing)
        return self._outlines[with_plumbing]

    def _nearest(self, place: Place) -> Item | None:
        """The item at a place, or the call around it if it is plumbing."""
        if place == OUTPUT:
            return self.outline.by_id.get("out")
        around = (self.outline.by_place.get(place[:end]) for end in range(len(place), 0, -1))
        return next(filter(None, around), None)

    def _is_shown(self, item: Item) -> bool:
        return all(
            each.id in self._opened for each in item.ancestors() if each.kind not in ("root", "arm")
        )

    def _open_while_readable(self, start: Item) -> None:
        """Open what makes the structure plain, outermost first, for as long as it stays small."""
        opening = self.opening
        ports = sum(item.kind in ("input", "output") for item in start.children)
        count = opening.box_count(start) - max(ports - 2, 0)
        pending = deque(opening.inside(start))
        while pending:
            item = pending.popleft()
            inside = opening.inside(item) if item.can_open else []
            if item.can_toggle and not opening.is_open(item):
                grown = count - 1 + sum(map(opening.box_count, inside))
                shows_modules = any(child.has_modules for child in item.children)
                is_minor = item.op_count < _MAJOR_SHARE * (item.parent or start).op_count
                is_detail = is_minor or not (
                    shows_modules or item.kind in ("loop", "repeat") or _is_plan(item)
                )
                allowed = FIRST_VIEW_BOXES * (2 if item.kind == "branch" and shows_modules else 1)
                if count <= _BARE_VIEW_BOXES + 1 and shows_modules:
                    allowed = 4 * FIRST_VIEW_BOXES  # a wrapper alone says nothing
                if grown > allowed or (is_detail and count > _BARE_VIEW_BOXES):
                    continue
                self._opened[item.id], count = None, grown
            pending += inside

    def _keep_within(self, limit: int, needed: Item | None) -> None:
        """Close what was opened first. If the way to `needed` is too much, start further in."""
        if self.constant_nodes:
            limit //= 3
        way = [needed, *needed.ancestors()] if needed else [self._root]
        kept = {item.id for item in way}
        closable = [key for key in self._opened if key not in kept]
        was_too_much = self.opening.box_count() > limit
        while closable and self.opening.box_count() > limit:
            for key in closable[: 1 + len(closable) // 8]:
                del self._opened[key]
                closable.remove(key)
        for item in reversed(way[: way.index(self._root)] if self._root in way else []):
            is_inner = item.can_toggle and (item is not needed or item.id in self._opened)
            if is_inner and self.opening.box_count() > limit:
                self._root = item
        if was_too_much:
            self.notice = "Some boxes were folded to keep the picture quick to draw."


def _is_plan(item: Item) -> bool:
    """Whether it is a group that the optimizer made, or the guard around one."""
    return any(each.subtitle == "subgraph" for each in item.walk())
