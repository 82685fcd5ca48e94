"""What is on screen: the boxes, frames and arrows for one state of opening and closing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from jitviz.graph.flow.causes import Flag, any_of
from jitviz.graph.frames import Constant
from jitviz.graph.view import labels
from jitviz.graph.view.items import Item, Source
from jitviz.graph.view.labels import Line
from jitviz.graph.view.outline import Outline

MAX_ARROWS_FROM_A_BOX = 8
"""Beyond this, its users name it instead: long edges from shared values are what slows Graphviz."""
_HEAT_SHARES = (0.01, 0.05, 0.15, 0.4)


@dataclass
class Box:
    id: str
    kind: str
    title: str
    subtitle: str = ""
    lines: list[Line] = field(default_factory=list)
    badge: str = ""
    """The requires_grad of what it yields."""
    flag: Flag = None
    can_open: bool = False
    styles: set[str] = field(default_factory=set)
    children: list[Box] | None = None
    """Not None for an opened item, which is drawn as a frame around them."""


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    style: str
    """yes, no or unknown for a tensor's requires_grad; or scalar, control or constant."""
    goes_back: bool = False


@dataclass
class Scene:
    boxes: list[Box]
    arrows: list[Arrow]
    shown_as: Mapping[Item, str]
    """For items that are drawn, their box."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Opening:
    root: Item
    opened: Set[str] = frozenset()
    unrolled: Set[str] = frozenset()
    """Opened repeats that show every member, and not the first for all."""

    def is_open(self, item: Item) -> bool:
        return item is self.root or item.kind == "arm" or (item.id in self.opened and item.can_open)

    def is_rolled(self, item: Item) -> bool:
        return item.kind == "repeat" and item.id not in self.unrolled

    def inside(self, item: Item) -> list[Item]:
        """What an opened item shows."""
        if not self.is_rolled(item):
            return item.children
        first = item.children[0]
        return first.children if first.can_open else [first]

    def box_count(self, item: Item | None = None) -> int:
        item = item or self.root
        return sum(map(self.box_count, self.inside(item))) if self.is_open(item) else 1


class SceneBuilder:
    def __init__(
        self,
        outline: Outline,
        opening: Opening,
        marks: Mapping[Item, Counter[str]],
        constant_nodes: bool = False,
        time_shares: Mapping[Item, float] | None = None,
    ) -> None:
        self._time_shares = time_shares or {}
        self._flow = outline.flow
        self._links = outline.links
        self._opening = opening
        self._marks = marks
        self._constant_nodes = constant_nodes
        self._boxes: dict[Item, Box] = {}
        self._frames: dict[Item, str] = {}
        self._arrows: list[Arrow] = []
        self._standing_for: dict[Item, tuple[Item | None, bool]] = {}
        self._ports: dict[str, Box] = {}

    def build(self) -> Scene:
        root = self._opening.root
        boxes = [box for child in self._opening.inside(root) for box in self._draw(child)]
        self._connect()
        shown = {item: box.id for item, box in self._boxes.items()} | self._frames
        return Scene([*self._ports.values(), *boxes], self._arrows, shown)

    def _draw(self, item: Item) -> list[Box]:
        opening = self._opening
        title, subtitle = labels.heading(item, opening.is_open(item), opening.is_rolled(item))
        box = Box(item.id, item.kind, title, subtitle, can_open=item.can_toggle)
        box.styles.update(self._marks.get(item, ()))
        if item.is_dead or item.is_plumbing:
            box.styles.add("dead" if item.is_dead else "plumbing")
        share = self._time_shares.get(item, 0.0)
        if opening.is_open(item):
            box.subtitle += f" · {share:.0%}" if share >= _HEAT_SHARES[0] else ""
            self._frames[item] = item.id
            box.children = [each for child in opening.inside(item) for each in self._draw(child)]
            return [box]
        self._boxes[item] = box
        op = item.only_op or item
        box.lines = labels.lines(item, self._flow, with_constants=not self._constant_nodes)
        box.lines += labels.mark_lines(self._marks.get(item, Counter()))
        if heat := sum(share >= least for least in _HEAT_SHARES):
            box.lines.append(Line(f"{share:.0%} of the time", "time"))
            box.styles.add(f"heat-{heat}")
        if op.risks:
            box.styles.add("risky")
        flags = [self._flow.flag(op.frame, value) for value in self._tensors(op)]
        self._set_badge(box, self._flow.result_flags if item.kind == "output" else flags)
        return [*self._constant_boxes(op, box), box]

    def _tensors(self, item: Item) -> list[int]:
        return [value for value in item.values if self._flow.is_tensor(item.frame, value)]

    @staticmethod
    def _set_badge(box: Box, flags: list[Flag]) -> None:
        words = [labels.flag_word(flag) for flag in flags]
        box.badge = ", ".join(words if len(words) <= 3 else dict.fromkeys(words))
        box.flag = any_of(flags)

    def _constant_boxes(self, op: Item, user: Box) -> list[Box]:
        boxes = []
        for position, argument in enumerate(op.arguments if self._constant_nodes else ()):
            if isinstance(argument.origin, Constant):
                text = labels.clipped(str(argument))
                boxes.append(Box(f"{user.id}~{position}", "constant", text))
                if argument.risk:
                    boxes[-1].title = labels.WARNING + text
                    boxes[-1].styles.add("risky")
                self._arrows.append(Arrow(boxes[-1].id, user.id, "constant"))
        return boxes

    def _stand_in(self, item: Item) -> tuple[Item | None, bool]:
        """The drawn item that stands for one, and whether that is its like in a first turn."""
        if item not in self._standing_for:
            self._standing_for[item] = self._find_stand_in(item)
        return self._standing_for[item]

    def _find_stand_in(self, item: Item) -> tuple[Item | None, bool]:
        way: list[Item] = []
        for each in (item, *item.ancestors()):
            if each in self._boxes:
                return each, False
            is_drawn = each in self._frames or each is self._opening.root
            if is_drawn and self._opening.is_rolled(each) and way:
                twin = each.children[0]
                for outer, inner in zip(reversed(way), reversed(way[:-1]), strict=False):
                    twin = twin.children[outer.children.index(inner)]
                return self._stand_in(twin)[0] if twin is not item else None, True
            way.append(each)
        return None, False

    def _connect(self) -> None:
        joined: dict[tuple[str, str, bool], list[Flag | str]] = defaultdict(list)
        yielded: dict[Item, dict[Source, Flag]] = defaultdict(dict)
        for link in self._links:
            source, _ = self._stand_in(link.source.item)
            target, is_later_turn = self._stand_in(link.target)
            if source is target or (
                is_later_turn and self._share_a_repeat(link.source.item, link.target)
            ):
                continue
            flag = self._flow.flag(link.source.item.frame, link.source.value)
            if source and link.is_tensor:
                yielded[source][link.source] = flag
            ends = self._end(source, link.source), self._end(target, None)
            joined[(*ends, link.goes_back)].append(flag if link.is_tensor else "scalar")
        for item, flags in yielded.items():
            if item.node is None and item.can_open:
                self._set_badge(self._boxes[item], list(dict.fromkeys(flags.values())))
        self._add_arrows(joined)
        self._add_control_arrows()

    def _share_a_repeat(self, source: Item, target: Item) -> bool:
        around = set(source.ancestors())
        return any(
            self._opening.is_rolled(each) and each in around and not self._in_first(each, target)
            for each in target.ancestors()
        )

    @staticmethod
    def _in_first(repeat: Item, item: Item) -> bool:
        return repeat.children[0] in (item, *item.ancestors())

    def _end(self, item: Item | None, source: Source | None) -> str:
        """A box's id. What lies outside the view's root is drawn as a port."""
        if item is not None:
            return item.id
        if source is None:
            return self._ports.setdefault("~out", Box("~out", "output", "onward")).id
        port = Box(f"~{source.item.id}", "input", labels.clipped(source.item.title), "from outside")
        self._set_badge(port, [self._flow.flag(source.item.frame, source.value)])
        return self._ports.setdefault(port.id, port).id

    def _add_arrows(self, joined: Mapping[tuple[str, str, bool], list[Flag | str]]) -> None:
        by_id = {box.id: box for box in (*self._boxes.values(), *self._ports.values())}
        users = Counter(source for source, _, _ in joined)
        drawn: Counter[str] = Counter()
        named: dict[str, list[str]] = defaultdict(list)
        for (source, target, goes_back), kinds in joined.items():
            drawn[source] += 1
            if users[source] > MAX_ARROWS_FROM_A_BOX and drawn[source] > 1 and not goes_back:
                named[target].append(by_id[source].title)
                continue
            flags = [kind for kind in kinds if not isinstance(kind, str)]
            style = labels.flag_word(any_of(flags)) if flags else "scalar"
            self._arrows.append(Arrow(source, target, style, goes_back))
        for target, titles in named.items():
            by_id[target].lines.append(
                Line(labels.clipped("also from " + ", ".join(titles)), "note")
            )

    def _add_control_arrows(self) -> None:
        """From the test of an opened branch or loop to the first thing that it governs."""
        pairs = {(arrow.source, arrow.target) for arrow in self._arrows}
        for item in self._frames:
            if item.kind in ("branch", "loop"):
                head, *rest = item.children
                arms = [each for each in rest if each.kind == "arm"]
                for governed in (arms or rest[:1]) if head.kind == "head" else ():
                    while self._opening.is_open(governed):
                        governed = self._opening.inside(governed)[0]
                    if (head.id, governed.id) not in pairs:
                        self._arrows.append(Arrow(head.id, governed.id, "control"))
