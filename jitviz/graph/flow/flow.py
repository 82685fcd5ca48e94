"""requires_grad for every value, by following the data from parameters and inputs.

The IR's own annotations cannot be trusted: saving strips them, and a traced convolution with
trainable weights says `requires_grad=0`. So this runs the graph on facts instead of numbers.
It also learns which branches cannot run, given the module's attributes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from jitviz.common.large_graphs import building_in_bulk
from jitviz.facts.registry import frontend_named
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.flow.causes import Cause, Flag, any_of
from jitviz.graph.flow.conditions import any_fact, scalar_fact
from jitviz.graph.flow.facts import (
    ANYWHERE,
    SCALAR,
    UNKNOWN,
    Container,
    Fact,
    Known,
    Memory,
    Roots,
    Tensor,
    agree,
    bounded,
    join,
    join_all,
    same,
    truth,
    unshared,
)
from jitviz.graph.flow.operations import Operation, changes_its_input, is_floating
from jitviz.graph.flow.repeats import Repeats
from jitviz.graph.frames import PASS_THROUGH, Attribute, Frame
from jitviz.graph.guards import fallback_of
from jitviz.record.graph import BREAK, GRAD_MODE, START_OF_GRAPH, Block, Node
from jitviz.record.value_summary import SCALAR_KINDS, ValueSummary

MAX_STEPS = 3_000_000
_FX_MODES = (GRAD_MODE, START_OF_GRAPH, "aten::_enter_inference_mode", "aten::_exit_inference_mode")
_TRACKED = (Tensor, Container)

# Two inputs, or an input and a buffer, may be one tensor.
_OUTSIDE: Roots = frozenset({"outside"})
_STATE: Roots = _OUTSIDE | {"state"}


@dataclass
class _Findings:
    facts: dict[int, Fact] = field(default_factory=dict)
    flags: dict[int, tuple[Flag, Cause | None]] = field(default_factory=dict)
    arms: dict[int, set[int]] = field(default_factory=dict)
    loops: dict[int, list[tuple[int, Flag, Flag]]] = field(default_factory=dict)


class _OutOfSteps(Exception):
    pass


class Flow:
    def __init__(self, root: Frame, assumptions: Assumptions, skips_repeats: bool = True) -> None:
        self.root, self.assumptions, self.gave_up = root, assumptions, False
        self.result_flags: list[Flag] = []
        """Of the tensors that the graph returns, as they are at its end."""
        inputs = frontend_named(root.graph.frontend).inputs
        self._has_dtypes, self._is_guarded = inputs != "as called", inputs == "guarded"
        self._compiled_with = root.graph.conditions.get("grad mode", "enabled") == "enabled"
        self.is_hypothetical = self._is_guarded and assumptions.grad != self._compiled_with
        """Whether torch.compile would make another graph for the grad mode that is assumed."""
        self._assigned = root.graph.assigned
        self._steps = 0
        self._memory = Memory()
        try:
            with building_in_bulk():
                self._run(skips_repeats)
                if self._repeats and self._memory.has_shared_changes:
                    self._memory = Memory()
                    self._run()
                gained, lost = self._memory.gained, self._memory.lost
                if {"state", "anywhere"} & (gained | lost):  # the next call starts from that
                    handed_to, self._memory = self._memory.handed_to, Memory()
                    self._memory.handed_to = handed_to
                    self._memory.gained |= {"state"} if gained else set()
                    self._memory.lost |= {"state"} if lost else set()
                    self._run()
        except (_OutOfSteps, RecursionError):
            self.gave_up = True
            self._frames.clear()
            self.result_flags = [None]

    def flag(self, frame: Frame, value: int) -> Flag:
        """When the value is made. For a list or tuple: whether any tensor in it requires grad."""
        return self._of(frame).flags.get(value, (None, None))[0]

    def is_tensor(self, frame: Frame, value: int) -> bool:
        """False for scalars, and for an optional tensor that is None here."""
        found = self._of(frame)
        if value in found.facts and found.facts[value] is not None:
            return value in found.flags
        return frame.method.values[value].holds_tensor

    def why(self, frame: Frame, value: int) -> list[Cause]:
        """The way from a value back to the source of its flag."""
        if self._repeats:  # a skipped call's results have the causes of another's
            return self._in_full.why(frame, value)
        steps = []
        cause = self._of(frame).flags.get(value, (None, None))[1]
        while cause is not None:
            steps.append(cause)
            cause = cause.previous
        return steps

    def live_arms(self, frame: Frame, node: Node) -> set[int]:
        """The blocks of an If that can run and not end in a raise."""
        return self._of(frame).arms.get(node.id, set(range(len(node.blocks))))

    def carried(self, frame: Frame, loop: Node) -> list[tuple[int, Flag, Flag]]:
        """Each tensor that a loop carries, with its flag going in and coming out of the body."""
        return self._of(frame).loops.get(loop.id, [])

    def _of(self, frame: Frame) -> _Findings:
        found = self._frames.get(frame)
        return found or self._frames.get(self._repeats.followed(frame)) or _Findings()

    @cached_property
    def _in_full(self) -> Flow:
        return Flow(self.root, self.assumptions, skips_repeats=False)

    def _run(self, skips_repeats: bool = False) -> None:
        self._repeats, self._skips_repeats = Repeats(self.root.graph), skips_repeats
        self._frames: dict[Frame, _Findings] = {}
        self._mode: Flag = self.assumptions.grad
        self._earlier_modes: list[Flag] = []
        self._modes_outside: dict[tuple[Frame, int], Flag] = {}
        root = self.root
        given = self.assumptions.given_inputs(root)
        facts = [
            self._input(root, value, given) if value in root.inputs else SCALAR
            for value in root.method.body.params
        ]
        returned = map(self._memory.now, self._block(root, root.method.body, facts) or [])
        self.result_flags = [
            self._flag_of(part)[0]
            for fact in returned
            for part in (fact.items if isinstance(fact, Container) and fact.exact else [fact])
            if self._memory.tensors_in(part)
        ]

    def _input(self, frame: Frame, value: int, given: Mapping[int, ValueSummary]) -> Fact:
        if value in given:
            fact = _fact_of(given[value], _OUTSIDE, Cause(frame, value, "is an input"))
            # Its number may differ at the next call, and the picture is to hold for that too.
            return SCALAR if isinstance(fact, Known) and fact.value is not None else fact
        return self._unseen(frame, value, "is an input, and no call has shown its flag", _OUTSIDE)

    def _unseen(self, frame: Frame, value: int, reason: str, roots: Roots) -> Fact:
        about = frame.method.values[value]
        if about.type != "Tensor":
            return UNKNOWN if about.holds_tensor or about.type == "Any" else SCALAR
        flag, floating = about.annotated_grad, is_floating(about.dtype)
        if flag is not None:
            reason = "is so in the example" if self._has_dtypes else "is annotated so in the text"
        elif floating is False:
            flag, reason = False, "is not floating point"
        return Tensor(flag, floating, roots, Cause(frame, value, reason))

    def _block(self, frame: Frame, block: Block, params: list[Fact]) -> list[Fact] | None:
        """The facts of what it returns, or None if it always raises."""
        found = self._frames.get(frame) or self._frames.setdefault(frame, _Findings())
        facts = found.facts
        for position, value in enumerate(block.params):
            self._define(
                frame, found, value, params[position] if position < len(params) else UNKNOWN
            )
        self._steps += len(block.nodes) + 1
        if self._steps > MAX_STEPS:
            raise _OutOfSteps
        for node in block.nodes:
            if node.constant is not None and node.constant.kind in SCALAR_KINDS:
                facts[node.outputs[0]] = Known(node.constant.value)  # a third of all nodes
                continue
            results = self._node(frame, node, [facts.get(value, UNKNOWN) for value in node.inputs])
            if results is None:
                return None
            for position, value in enumerate(node.outputs):
                fact = results[position] if position < len(results) else UNKNOWN
                if self._has_dtypes and isinstance(fact, Tensor):
                    fact = self._as_captured(frame, node, value, fact)
                self._define(frame, found, value, fact)
        return [facts.get(value, UNKNOWN) for value in block.returns]

    def _as_captured(self, frame: Frame, node: Node, value: int, fact: Tensor) -> Tensor:
        """With what an FX graph knows: the dtype, and with torch.compile torch's own flag."""
        about = frame.method.values[value]
        if is_floating(about.dtype) is False and (fact.grad, fact.floating) != (False, False):
            return Tensor(False, False, fact.roots, Cause(frame, value, "is not floating point"))
        inner = (used for block in node.blocks for part in block.walk() for used in part.inputs)
        if fact.grad is False and about.dtype and any(self.flag(frame, used) for used in inner):
            reason = (
                "comes from control flow, all of whose results torch may take for differentiable"
            )
            fact = replace(fact, grad=None, cause=Cause(frame, value, reason))
        # The flag is read once all is traced, when a later write may have changed it.
        is_trusted = self._is_guarded and not self.is_hypothetical and not self._writes_in_place
        if fact.grad is None and about.annotated_grad is not None and is_trusted:
            cause = Cause(frame, value, "is so in the graph that torch made")
            return replace(fact, grad=about.annotated_grad, cause=cause, may_be_none=False)
        return fact

    @cached_property
    def _writes_in_place(self) -> bool:
        method = self.root.method
        state = {n.outputs[0] for n in method.nodes if n.kind == "prim::GetAttr"}
        return any(changes_its_input(node) and node.inputs[0] not in state for node in method.nodes)

    def _switch_fx_mode(self, node: Node, argument: Fact) -> None:
        wanted = truth(argument)
        if node.kind.endswith("_enter_inference_mode"):
            self._earlier_modes.append(self._mode)
            self._mode = self._mode and not wanted
        elif node.kind.endswith("_exit_inference_mode") or argument == Known(None):
            self._mode = self._earlier_modes.pop() if self._earlier_modes else None
        else:  # Dynamo ends a block by setting the mode that it compiled for
            self._earlier_modes.append(self._mode)
            is_the_callers = self._is_guarded and wanted == self._compiled_with
            self._mode = self.assumptions.grad if is_the_callers else wanted

    def _after_a_break(self, frame: Frame, value: int) -> Fact:
        fact = self._unseen(frame, value, "comes from Python, after a graph break", _OUTSIDE)
        if not isinstance(fact, Tensor) or fact.grad is None:
            return fact
        is_sure = not self.is_hypothetical or not (fact.grad or self.assumptions.grad)
        cause = Cause(frame, value, "is so as Python hands it on, after a graph break")
        return replace(fact, grad=fact.grad if is_sure else None, cause=cause)

    def _define(self, frame: Frame, found: _Findings, value: int, fact: Fact) -> None:
        may_be_tensor = value in frame.method.tensor_values
        if fact is SCALAR and may_be_tensor:
            fact = UNKNOWN
        if isinstance(fact, _TRACKED):
            if may_be_tensor or frame.method.values[value].type == "Any":
                found.flags[value] = self._flag_of(fact)
            else:
                fact = SCALAR
        found.facts[value] = fact

    def _flag_of(self, fact: Fact) -> tuple[Flag, Cause | None]:
        tensors = self._memory.tensors_in(fact)
        flag = any_of(tensor.grad for tensor in tensors)
        cause = next((tensor.cause for tensor in tensors if tensor.grad is flag), None)
        return (None if flag and self._memory.may_be_empty(fact) else flag), cause

    def _node(self, frame: Frame, node: Node, inputs: list[Fact]) -> list[Fact] | None:
        kind, values = node.kind, frame.method.values
        if node.constant is not None:
            return [_fact_of(node.constant, _STATE, Cause(frame, node.outputs[0], "is a constant"))]
        if kind == "prim::GetAttr":
            return [self._attribute(frame, node, value) for value in node.outputs]
        if fallback := fallback_of(frame, node):
            return self._guard(frame, node, fallback)
        if kind == "prim::If" and len(node.blocks) == 2 and inputs:
            return self._if(frame, node, inputs[0])
        if kind == "prim::IfThenElse" and len(inputs) == 3:  # a plan's If that only picks a value
            picked = {True: inputs[1:2], False: inputs[2:], None: inputs[1:]}[truth(inputs[0])]
            return [join_all(map(self._memory.now, picked))]
        if kind == "prim::Loop" and node.blocks and len(inputs) >= 2:
            skips, self._skips_repeats = self._skips_repeats, False  # each turn has other facts
            results: list[Fact] | None = self._loop(frame, node, inputs)
            self._skips_repeats = skips
            return results
        if kind == "prim::RaiseException":
            return None
        if kind == "prim::Uninitialized":
            return [None]
        if kind in ("prim::Enter", "prim::Exit", "aten::set_grad_enabled") and inputs:
            self._switch_mode(frame, node, inputs[0])
            return []
        if kind in _FX_MODES and inputs:
            self._switch_fx_mode(node, inputs[0])
            return []
        if kind == BREAK:
            return [self._after_a_break(frame, value) for value in node.outputs]
        if callee := frame.callee(node):
            results = self._call(callee, inputs[kind == "prim::CallFunction" :])
            return [] if kind == "prim::fork" else results
        if kind == "prim::CallMethod" and inputs and not _is_torchs(values[node.inputs[0]].type):
            self._memory.mark(self._memory.gained, ANYWHERE)  # the object may hold any tensor
            self._memory.handed_to["anywhere"] = node.name
        if kind == "aten::any" and inputs and values[node.inputs[0]].type == "List[bool]":
            return [any_fact(frame.method, node, self._frames[frame].facts)]
        touches = not frame.method.tensor_values.isdisjoint(node.outputs)
        if touches or kind in PASS_THROUGH or _may_write(node, inputs):
            operation = Operation(frame, node, inputs, self._mode, self._memory, self._has_dtypes)
            return operation.results()
        return [scalar_fact(kind.partition("::")[2], inputs, self._mode, self._memory)]

    def _call(self, callee: Frame, passed: list[Fact]) -> list[Fact] | None:
        mode = self._mode
        key = self._repeats.key(callee, passed, mode) if self._skips_repeats else None
        if (results := self._repeats.results(key, callee)) is None:
            results = self._block(callee, callee.method.body, passed)
            if key and results is not None and mode is self._mode:
                self._repeats.note(key, callee, results)
        return results

    def _attribute(self, frame: Frame, node: Node, value: int) -> Fact:
        origin = frame.origin(value)
        if not isinstance(origin, Attribute) or node.name in self._assigned:
            return self._unseen(frame, value, "is an attribute that the graph assigns", ANYWHERE)
        if origin.summary is None:
            return self._unseen(frame, value, f"is self.{origin.path}, which was not seen", _STATE)
        return _fact_of(origin.summary, _STATE, Cause(frame, value, f"is self.{origin.path}"))

    def _switch_mode(self, frame: Frame, node: Node, argument: Fact) -> None:
        key = frame, node.inputs[0]
        manager = frame.method.values[node.inputs[0]].type
        if node.kind == "prim::Exit":
            self._mode = self._modes_outside.get(key)
        elif node.kind == "prim::Enter":
            self._modes_outside[key] = self._mode
            if _is_torchs(manager) and manager.endswith(".no_grad"):
                self._mode = False
            elif not _is_torchs(manager) or "grad_mode" in manager:
                self._mode = None
        else:
            self._mode = truth(argument)

    def _guard(self, frame: Frame, node: Node, fallback: Node) -> list[Fact] | None:
        """The fallback cannot be seen, but it computes what the optimized arm does."""
        results, found = self._block(frame, node.blocks[0], []), self._frames[frame]
        for value in fallback.outputs:
            self._define(frame, found, value, Container(tuple(results or ())))
        for value, fact in zip(node.blocks[1].returns, results or (), strict=False):
            self._define(frame, found, value, fact)
        return results

    def _if(self, frame: Frame, node: Node, condition: Fact) -> list[Fact] | None:
        arms = {True: [0], False: [1], None: [0, 1]}[truth(condition)]
        mode, certain = self._mode, self._memory.certain
        outcomes = {}
        for arm in arms:
            self._mode, self._memory.certain = mode, dict(certain)
            results = self._block(frame, node.blocks[arm], [])
            if results is not None:
                outcomes[arm] = results, self._mode, self._memory.certain
        self._frames[frame].arms.setdefault(node.id, set()).update(outcomes)
        if len(outcomes) < 2:
            results, self._mode, self._memory.certain = next(
                iter(outcomes.values()), (None, mode, certain)
            )
            return results
        settled = []
        for results, _, self._memory.certain in outcomes.values():
            settled.append([self._memory.now(fact) for fact in results])
        (_, mode_a, certain_a), (_, mode_b, certain_b) = outcomes.values()
        self._mode = agree(mode_a, mode_b)
        self._memory.certain = {k: v for k, v in certain_a.items() if k in certain_b}
        return [
            _merged(first, second, Cause(frame, value, "depends on which branch runs"))
            for value, first, second in zip(node.outputs, *settled, strict=False)
        ]

    def _loop(self, frame: Frame, node: Node, inputs: list[Fact]) -> list[Fact]:
        body, memory = node.blocks[0], self._memory
        trips, condition = inputs[:2]
        entering = [memory.now(fact) for fact in inputs[2:]]
        flags_in = [self._flag_of(fact)[0] for fact in entering]
        certain = memory.certain
        carried = entering
        while True:  # facts only get vaguer, so this ends; MAX_STEPS bounds nested loops
            before = memory.version, self._mode
            memory.certain = dict(certain)
            results = self._block(frame, body, [SCALAR, *map(unshared, carried)])
            certain = {k: v for k, v in certain.items() if k in memory.certain}
            if results is None or len(results) != len(carried) + 1:
                memory.certain = certain
                return entering if results is None else []
            leaving = [bounded(memory.now(fact)) for fact in results[1:]]
            self._mode = agree(before[1], self._mode)
            merged = [
                _merged(
                    first, second, Cause(frame, value, "differs from one iteration to the next")
                )
                for value, first, second in zip(body.params[1:], carried, leaving, strict=False)
            ]
            if all(map(same, merged, carried)) and before == (memory.version, self._mode):
                break
            carried = merged
        memory.certain = certain
        self._frames[frame].loops[node.id] = [
            (value, flag_in, self._flag_of(fact)[0])
            for value, flag_in, fact in zip(body.params[1:], flags_in, leaving, strict=False)
            if frame.method.values[value].holds_tensor
        ]
        count = trips.value if isinstance(trips, Known) else None
        surely_runs = truth(condition) and type(count) is int and count > 0
        return [unshared(fact) for fact in (leaving if surely_runs else carried)]


def _fact_of(summary: ValueSummary, roots: Roots, cause: Cause) -> Fact:
    if summary.kind == "tensor":
        return Tensor(summary.requires_grad, is_floating(summary.dtype), roots, cause)
    if summary.is_container:
        items = [_fact_of(item, roots, cause) for item in summary.items]
        is_whole = summary.is_complete and summary.kind != "dict"
        if not summary.is_complete:
            items.append(UNKNOWN)
        return Container(tuple(items), frozenset() if summary.kind == "tuple" else roots, is_whole)
    if summary.kind == "none" or (
        summary.value is not None and summary.kind not in ("device", "object")
    ):
        return Known(summary.value)
    return SCALAR


def _merged(first: Fact, second: Fact, cause: Cause) -> Fact:
    joined = join(first, second)
    if isinstance(first, Tensor) and isinstance(second, Tensor) and first.grad is not second.grad:
        assert isinstance(joined, Tensor)
        if None not in (first.grad, second.grad):
            joined.cause = cause._replace(previous=joined.cause)
    return joined


def _is_torchs(class_name: str) -> bool:
    return class_name.startswith("__torch__.torch.")


def _may_write(node: Node, inputs: list[Fact]) -> bool:
    is_unseen = node.kind.startswith(("prim::Python", "prim::Call"))
    is_custom = not node.kind.startswith(("aten::", "prim::"))
    may_write = is_unseen or is_custom or "!" in node.schema or changes_its_input(node)
    return may_write and any(isinstance(fact, _TRACKED) for fact in inputs)
