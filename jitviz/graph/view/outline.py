"""Turn a call tree into items and the links between them, leaving out the plumbing.

Plumbing is whatever computes no tensor: argument checks, None tests, packing and shape arithmetic.
Links pass through it, and each item counts how much of it lies inside.
"""

from __future__ import annotations

from jitviz.common.large_graphs import building_in_bulk
from jitviz.graph import derivatives
from jitviz.graph.flow.flow import Flow
from jitviz.graph.flow.operations import changes_its_input
from jitviz.graph.frames import CONSTRUCTORS, PASS_THROUGH, UNPACKS, Constant, Frame
from jitviz.graph.guards import is_fallback
from jitviz.graph.view.folding import fold, join_early_return
from jitviz.graph.view.items import Item, Kind, Link, Source
from jitviz.graph.view.labels import type_text
from jitviz.graph.view.wires import NOTHING, Wire, Wiring, bundle, either, handed
from jitviz.record.graph import BREAK, UNREADABLE, Block, Method, Node

_NEVER_DRAWN = ("prim::Constant", "prim::GetAttr")
_PICKS = ("prim::TupleIndex", "aten::__getitem__")
_PACKAGING = PASS_THROUGH | {
    *CONSTRUCTORS,
    *UNPACKS,
    *_PICKS,
    "prim::DictConstruct",
    "prim::TupleSlice",
    "prim::Uninitialized",
    "prim::NumToTensor",
    "prim::Enter",
    "prim::Exit",
}
_ALWAYS_DRAWN = ("prim::PythonOp", "prim::Print", UNREADABLE, BREAK)
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "neg", "add_"}
_ENDLESS = 2**31 - 1
_MAX_SPLICED = 2

_Step = tuple[Node, tuple[int, ...] | None]
"""A node, and if it is plumbing wherever its method runs, the values whose links it hands on."""


class Outline:
    def __init__(self, flow: Flow, show_plumbing: bool = False) -> None:
        self.flow = flow
        self.shows_plumbing = show_plumbing
        self.links: list[Link] = []
        self._wires = Wiring()
        self._scalar_branches: dict[tuple[Method, int], tuple[list[int], int] | None] = {}
        self._steps: dict[int, list[_Step]] = {}
        self._sizes: dict[int, int] = {}
        self._hidden = 0
        self._dead = False
        with building_in_bulk():
            self.root = self._root(flow.root)
            fold(self.root, self.links)
        self.by_id = {item.id: item for item in self.root.walk()}
        self.by_place = {item.place: item for item in self.by_id.values() if item.place}

    def _root(self, frame: Frame) -> Item:
        values, wires = frame.method.values, self._wires.setdefault(frame, {})
        inputs, given = [], self.flow.assumptions.given_inputs(frame)
        for value in frame.inputs:
            name = values[value].stem
            what = f"input, {given.get(value) or type_text(values[value])}"
            inputs.append(Item(f"in{value}", "input", name, what, frame, values=(value,)))
            if self.shows_plumbing or self.flow.is_tensor(frame, value):
                wires[value] = Wire((Source(inputs[-1], value),))
        body = self._block(frame, frame.method.body)
        returns = frame.method.body.returns
        output = Item("out", "output", "output", "", frame, values=returns)
        self._link(frame, returns, output)
        used = {link.source.item for link in self.links}
        shown = [i for i in inputs if i in used or values[i.values[0]].type == "Tensor"]
        children = [
            *(inputs if self.shows_plumbing else shown),
            *body,
            *([output] if returns else []),
        ]
        name = frame.graph.name
        return Item(
            "root", "root", name, frame.method.name, frame, None, children, (), self._hidden
        )

    def _block(self, frame: Frame, block: Block) -> list[Item]:
        items: list[Item] = []
        wires = self._wires[frame]
        for node, passed in self._steps_of(frame, block):
            if passed is not None and wires.keys().isdisjoint(passed):  # no link goes through it
                self._hidden += 1
                continue
            if node.blocks and not self.shows_plumbing and self._pass_over(frame, node):
                continue
            if node.blocks:
                is_loop = node.kind == "prim::Loop"
                items += self._loop(frame, node) if is_loop else self._branch(frame, node)
                if not self.shows_plumbing:
                    join_early_return(items)
            elif callee := frame.callee(node):
                items += self._call(frame, node, callee)
            else:
                items += self._operation(frame, node)
        return items

    def _steps_of(self, frame: Frame, block: Block) -> list[_Step]:
        if id(block) not in self._steps:
            self._steps[id(block)] = [
                (node, self._passed_through(frame, node))
                for node in block.nodes
                if node.kind not in _NEVER_DRAWN
            ]
        return self._steps[id(block)]

    def _passed_through(self, frame: Frame, node: Node) -> tuple[int, ...] | None:
        is_special = node.blocks or node.kind in CONSTRUCTORS or node.kind == "prim::NumToTensor"
        if self.shows_plumbing or is_special or not self._is_scalar(frame, node):
            return None
        return () if _is_metadata(node) else node.inputs

    def _pass_over(self, frame: Frame, node: Node) -> bool:
        """Hide a branch that computes no tensor at all, without going through it."""
        key = frame.method, node.id
        if key not in self._scalar_branches:
            inner = [node, *(each for block in node.blocks for each in block.walk())]
            is_scalar = all(self._is_scalar(frame, each) for each in inner)
            uses = {value for each in inner for value in each.inputs if not _is_metadata(each)}
            count = sum(each.kind not in _NEVER_DRAWN for each in inner)
            self._scalar_branches[key] = (sorted(uses), count) if is_scalar else None
        found = self._scalar_branches[key]
        if found is not None:
            wires = self._wires[frame]
            wire = bundle([wires[value] for value in found[0] if value in wires])
            wires.update(dict.fromkeys(node.outputs if wire is not NOTHING else (), wire))
            self._hidden += found[1]
        return found is not None

    def _is_scalar(self, frame: Frame, node: Node) -> bool:
        if node.kind in _NEVER_DRAWN:
            return True
        if node.kind in ("prim::Loop", "prim::CallMethod") or node.callee:
            return False
        yields_tensor = any(frame.method.values[value].holds_tensor for value in node.outputs)
        return not yields_tensor and not self._is_work(frame, node)

    def _operation(self, frame: Frame, node: Node) -> list[Item]:
        wires = self._wires[frame]
        inputs = [wires.get(value, NOTHING) for value in node.inputs]
        is_size = node.kind == "prim::NumToTensor" or self._is_size_arithmetic(frame, node, inputs)
        is_work = not is_size and self._is_work(frame, node)
        if is_work or self.shows_plumbing:
            title = node.kind.removeprefix("aten::").removeprefix("prim::")
            title = "✂ graph break" if node.kind == BREAK else title
            item = self._item("op", title, node.name, frame, node)
            item.is_plumbing = not is_work
            if is_fallback(frame, node):
                item.title, item.subtitle = "fallback", "the code as written"
            self._link(frame, node.inputs, item)
            for value in node.outputs:
                wires[value] = Wire((Source(item, value),), is_size=is_size)
                if title in derivatives.VIEWS and node.inputs:
                    wires[value].base = node.inputs[0]
            if node.writes_first_input or changes_its_input(node):
                written = Source(item, (node.outputs or node.inputs)[0])
                self._wires.rewire(frame, node.inputs[0], (written,))
            return [item]
        self._hidden += 1
        passed = zip(node.outputs, self._through(frame, node, inputs, is_size), strict=False)
        wires.update(pair for pair in passed if pair[1] is not NOTHING)
        return []

    def _is_work(self, frame: Frame, node: Node) -> bool:
        if node.kind in _PACKAGING:
            return False
        values = frame.method.values
        if node.kind in _ALWAYS_DRAWN or not frame.method.tensor_values.isdisjoint(node.outputs):
            is_list_chore = node.inputs and not values[node.inputs[0]].type.startswith("Tensor")
            return not (
                is_list_chore and node.kind in ("aten::slice", "aten::list", "aten::values")
            )
        is_custom = not node.kind.startswith(("aten::", "prim::"))  # it may write to anything
        has_effect = (
            is_custom or changes_its_input(node) or node.kind in ("prim::SetAttr", "aten::backward")
        )
        has_effect = has_effect or node.writes_first_input
        return has_effect and any(values[value].holds_tensor for value in node.inputs)

    def _is_size_arithmetic(self, frame: Frame, node: Node, inputs: list[Wire]) -> bool:
        """The tracer does its arithmetic on sizes with tensors."""
        if node.kind.partition("::")[2] not in _ARITHMETIC:
            return False
        return any(wire.is_size for wire in inputs) and all(
            wire.is_size or _is_number(frame, value)
            for wire, value in zip(inputs, node.inputs, strict=True)
        )

    def _through(self, frame: Frame, node: Node, inputs: list[Wire], is_size: bool) -> list[Wire]:
        count = len(node.outputs)
        if node.kind in PASS_THROUGH:
            return inputs
        if _is_metadata(node):
            return [NOTHING] * count
        if node.kind in CONSTRUCTORS:
            return [Wire(bundle(inputs).sources, tuple(inputs))]
        parts = inputs[0].parts if inputs else ()
        if node.kind in UNPACKS and len(parts) == count:
            return list(parts)
        if node.kind in _PICKS and parts and len(inputs) == 2:
            index = frame.origin(node.inputs[1])
            position = index.summary.value if isinstance(index, Constant) else None
            if type(position) is int and -len(parts) <= position < len(parts):
                return [parts[position]]
        return [Wire(bundle(inputs).sources, is_size=is_size)] * count

    def _call(self, frame: Frame, node: Node, callee: Frame) -> list[Item]:
        wires = self._wires[frame]
        inner = {p: handed(wires[value]) for p, value in callee.passed.items() if value in wires}
        self._wires[callee] = inner
        hidden_before, passed = self._hidden, dict(inner)
        children = self._block(callee, callee.method.body)
        for param, value in callee.passed.items():
            if inner.get(param) is not passed.get(param):
                self._wires.rewire(frame, value, inner[param].sources)
        returned = [handed(inner.get(value)) for value in callee.method.body.returns]
        wires.update(zip(node.outputs, returned, strict=False))
        is_own_method = node.kind == "prim::CallMethod" and not callee.is_module_call
        is_small = node.kind == "prim::CallFunction" and len(children) <= _MAX_SPLICED
        is_small = is_small and all(child.kind not in ("branch", "loop") for child in children)
        if not children or is_own_method or is_small:
            return children
        if callee.is_module_call and callee.receiver and callee.receiver.module is not None:
            title = callee.module_path.removeprefix(f"{frame.module_path}.")
            class_name = frame.graph.modules[callee.receiver.module].class_name
            title += "" if node.name.startswith("forward") else f".{node.name}"
            item = self._item("module", title, class_name, frame, node)
        else:
            what = "function" if node.kind == "prim::CallFunction" else "subgraph"
            item = self._item("function", callee.method.name, what, frame, node)
        return [self._filled(item, children, hidden_before)]

    def _branch(self, frame: Frame, node: Node) -> list[Item]:
        wires = self._wires[frame]
        live = set() if self._dead else self.flow.live_arms(frame, node)
        positions = range(len(node.blocks)) if self.shows_plumbing else sorted(live)
        is_if = node.kind == "prim::If"
        if len(positions) == 1 and is_if and not self.shows_plumbing:
            return self._only_arm(frame, node, positions[0])
        item = self._item("branch", "if" if is_if else node.kind, "", frame, node)
        hidden_before, was_dead = self._hidden, self._dead
        arms, returned, written = [], [], []
        for position, block in enumerate(node.blocks):
            if position not in positions:
                self._hidden += self._size(block)
                continue
            self._dead = was_dead or position not in live
            title = ("then", "else")[position] if is_if and position < 2 else f"block {position}"
            arm = self._item("arm", title, "", frame, node, f"a{position}")
            arm.values = ()
            writes_before = len(self._wires.writes)
            arm.adopt(self._block(frame, block))
            arms.append(arm)
            returned.append([wires.get(value, NOTHING) for value in block.returns])
            written.append(self._wires.undo_writes(frame, writes_before))
        self._dead = was_dead
        for value in {value for changed in written for value in changed}:
            after = bundle([changed.get(value, wires.get(value, NOTHING)) for changed in written])
            self._wires.rewire(frame, value, after.sources)
        if arms:
            wires.update(zip(node.outputs, map(either, *returned), strict=False))
        if not self.shows_plumbing and (len(arms) < 2 or not any(arm.children for arm in arms)):
            self._hidden += 1
            return [child for arm in arms for child in arm.children]
        head = self._item("head", "test", "", frame, node, "h")
        head.values = ()
        links_before = len(self.links)
        self._link(frame, node.inputs, head)
        children = [head] if len(self.links) > links_before else []
        filled = [arm for arm in arms if arm.children]
        if len(filled) == 1:
            item.subtitle = filled[0].title
            children += filled[0].children
        else:
            children += filled
        children += self._merge(frame, node, returned)
        return [self._filled(item, children, hidden_before)]

    def _only_arm(self, frame: Frame, node: Node, position: int) -> list[Item]:
        """A branch that can go only one way is no branch."""
        wires, taken = self._wires[frame], node.blocks[position]
        self._hidden += 1 + sum(self._size(block) for block in node.blocks if block is not taken)
        items = self._block(frame, taken)
        returned = zip(node.outputs, taken.returns, strict=False)
        wires.update([(value, wires[inner]) for value, inner in returned if inner in wires])
        return items

    def _loop(self, frame: Frame, node: Node) -> list[Item]:
        wires, body = self._wires[frame], node.blocks[0]
        trips = frame.origin(node.inputs[0]) if node.inputs else None
        count = trips.summary.value if isinstance(trips, Constant) else None
        is_while = type(count) is int and count >= _ENDLESS
        title = node.name or ("while loop" if is_while else "for loop")
        subtitle = f"{count} iterations" if type(count) is int and not is_while else ""
        head = self._item("head", "each turn", "", frame, node, "h")
        head.values = body.params[1:]
        carries = any(frame.method.values[value].holds_tensor for value in body.params)
        for value in body.params:
            if self.shows_plumbing or frame.method.values[value].holds_tensor:
                wires[value] = Wire((Source(head, value),))
        hidden_before = self._hidden
        children = self._block(frame, body)
        if not (children or carries or is_while or self.shows_plumbing):
            self._hidden += 1
            fed = [wires.get(value, NOTHING) for value in (*node.inputs, *body.returns)]
            wires.update(dict.fromkeys(node.outputs, bundle(fed)))
            return []
        self._link(frame, node.inputs, head)
        self._link(frame, body.returns, head, goes_back=True)
        merge = self._merge(frame, node, [[wires.get(v, NOTHING) for v in body.returns[1:]]])
        item = self._item("loop", title, subtitle, frame, node)
        return [self._filled(item, [head, *children, *merge], hidden_before)]

    def _merge(self, frame: Frame, node: Node, returned: list[list[Wire]]) -> list[Item]:
        """A box for the results that a branch or loop really decides."""
        merge = self._item(
            "merge", "end" if node.kind == "prim::Loop" else "either", "", frame, node, "m"
        )
        is_needed = False
        for position, value in enumerate(node.outputs):
            fed = [wires[position].sources for wires in returned if wires[position:]]
            has_rivals = len(returned) == 1 or len(set(fed) - {()}) > 1
            if self.shows_plumbing or (has_rivals and self.flow.is_tensor(frame, value)):
                is_tensor = frame.method.values[value].holds_tensor
                self.links += [Link(source, merge, is_tensor) for each in fed for source in each]
                self._wires[frame][value] = Wire((Source(merge, value),))
                is_needed = True
        return [merge] if is_needed else []

    def _item(
        self, kind: Kind, title: str, subtitle: str, frame: Frame, node: Node, suffix: str = ""
    ) -> Item:
        key = f"n{frame.path_text}{node.id}{suffix}"
        return Item(key, kind, title, subtitle, frame, node, [], node.outputs, is_dead=self._dead)

    def _filled(self, item: Item, children: list[Item], hidden_before: int) -> Item:
        item.adopt(children)
        item.hidden, self._hidden = self._hidden - hidden_before, hidden_before
        return item

    def _link(
        self, frame: Frame, values: tuple[int, ...], target: Item, goes_back: bool = False
    ) -> None:
        wires = self._wires[frame]
        for value in values:
            is_tensor = frame.method.values[value].holds_tensor
            for source in wires.get(value, NOTHING).sources:
                self.links.append(Link(source, target, is_tensor, goes_back))

    def _size(self, block: Block) -> int:
        if id(block) not in self._sizes:
            self._sizes[id(block)] = sum(node.kind not in _NEVER_DRAWN for node in block.walk())
        return self._sizes[id(block)]


def _is_metadata(node: Node) -> bool:
    return node.kind.partition("::")[2] in derivatives.METADATA


def _is_number(frame: Frame, value: int) -> bool:
    origin = frame.origin(value)
    return isinstance(origin, Constant) and not origin.summary.shape
