"""What a rule about graphs is given: one method or function, with the calls made of it."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jitviz.graph.arguments import BACKEND_FLAGS, NamedArgument, Risk, named_arguments
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.flow.flow import Flow
from jitviz.graph.frames import Constant, Frame, Spot
from jitviz.record.finding import Finding
from jitviz.record.graph import Graph, Method, Node, Site
from jitviz.record.span import Call
from jitviz.record.value_summary import ValueSummary

_MAY_BAKE = re.compile("|".join([*BACKEND_FLAGS, "train", "use_input_stats", "Device", "dtype"]))
_SCRIPTED_KINDS = ("prim::If", "prim::Loop", "prim::CallFunction")
_LISTED_PLACES = 12


class Baked(NamedTuple):
    """A constant that can hurt, as an argument of one node."""

    frame: Frame
    node: Node
    argument: NamedArgument

    @property
    def summary(self) -> ValueSummary:
        assert isinstance(self.argument.origin, Constant)
        return self.argument.origin.summary

    @property
    def is_torchs_own(self) -> bool:
        """Written out in torch's scripted code, which eager mode runs just the same."""
        return not looks_traced(self.frame) and all(site.in_torch for site in self.node.sites)


class Entry:
    def __init__(
        self,
        key: int | None,
        graph: Graph,
        method: str,
        assumed: Assumptions,
        calls: Sequence[Call] = (),
        built_at: str | None = None,
    ) -> None:
        self.built_at = built_at
        self.key = key
        self.graph = graph
        self.method = method
        self.assumed = assumed
        self.calls = calls
        self.root = Frame.root(graph, method)

    @property
    def name(self) -> str:
        return self.graph.name if self.method == "forward" else f"{self.graph.name}.{self.method}"

    @property
    def can_be_traced_again(self) -> bool:
        return self.graph.provenance.steps[:1] == ("trace",)

    @property
    def is_frozen(self) -> bool:
        return self.graph.origin in ("freeze", "optimize_for_inference")

    @functools.cached_property
    def nodes(self) -> list[Spot]:
        return list(self.root.walk())

    @functools.cached_property
    def flow(self) -> Flow:
        return Flow(self.root, self.assumed)

    def baked(self, *risks: Risk) -> list[Baked]:
        """Freezing is asked to capture tensors, and folds them past knowing, so none counts."""
        wanted = set(risks) - {"captured tensor" if self.is_frozen else None}
        return [each for each in self._baked if each.argument.risk in wanted]

    @functools.cached_property
    def state(self) -> dict[str, ValueSummary]:
        """The parameters, buffers and other tensors of its modules, by their paths."""
        found: dict[str, ValueSummary] = {}
        modules = self.graph.modules
        pending = [("", module) for module in modules[:1]]
        for prefix, module in pending:
            pending += [(f"{prefix}{name}.", modules[at]) for name, at in module.children.items()]
            for name, summary in module.attributes.items():
                found.update((prefix + name, tensor) for tensor in summary.tensors())
        return found

    def inputs_of(self, call: Call | None) -> list[tuple[str, ValueSummary]]:
        """Each tensor that is passed, under its parameter's name. None for the assumed call."""
        given = call.inputs if call else self.assumed.inputs or ()
        keywords = call.input_names if call else self.assumed.input_names
        declared = [self.root.method.values[at].stem for at in self.root.inputs]
        names = [*declared[: len(given) - len(keywords)], *keywords]
        return [(n, t) for n, summary in zip(names, given, strict=False) for t in summary.tensors()]

    def finding(self, spots: Iterable[Spot | Baked], evidence: str = "", **fields: Any) -> Finding:
        """One finding for all the places, which its evidence lists."""
        found = list(spots)
        unique = {each[0].place(each[1]): each for each in found}
        first = next(
            (each for each in found if own_site(each[0], each[1])), next(iter(found), None)
        )
        site = first and own_site(first[0], first[1])
        return Finding(
            location=str(site) if site else self.built_at,
            module=first[0].module_of(first[1]) if first and self.graph.modules else None,
            evidence="\n".join(filter(None, [evidence, _listing(found)])),
            graph=self.key,
            method=self.method,
            places=tuple(unique),
            **fields,
        )

    @functools.cached_property
    def _baked(self) -> list[Baked]:
        captures = {method: _captures(method) for method in self.graph.methods.values()}
        may_bake = functools.cache(_MAY_BAKE.search)
        return [
            Baked(frame, node, argument)
            for frame, node in self.nodes
            if (captures[frame.method] and node.inputs) or may_bake(node.schema)
            for argument in named_arguments(frame, node)
            if argument.risk
        ]


def looks_traced(frame: Frame) -> bool:
    """A saved model does not say which methods are traces, but a trace has no control flow."""
    if frame.call is not None and frame.call.kind == "prim::CallFunction":
        return False
    steps = frame.graph.provenance.steps
    if steps[:1] == ("script",) and frame.parent is None:
        return False
    kinds = frame.method.kinds
    return (steps[:1] == ("trace",) and frame.parent is None) or kinds.isdisjoint(_SCRIPTED_KINDS)


def own_site(frame: Frame, node: Node) -> Site | None:
    return next((site for site in frame.sites(node) if site.file and not site.in_torch), None)


def _captures(method: Method) -> bool:
    return any(node.constant and any(node.constant.tensors()) for node in method.nodes)


def _listing(spots: Sequence[Spot | Baked]) -> str:
    def line(spot: Spot | Baked) -> str:
        frame, node = spot[0], spot[1]
        site = own_site(frame, node)
        module = frame.module_path or ".".join(name for name, _ in node.scope)
        what = f"{node.kind} {spot.argument}" if isinstance(spot, Baked) else node.kind
        return "  ".join(filter(None, [what, module and f"in {module}", site and str(site)]))

    lines = [text + (f"  ×{n}" if n > 1 else "") for text, n in Counter(map(line, spots)).items()]
    more = [f"… and {len(lines) - _LISTED_PLACES:,} more"] if len(lines) > _LISTED_PLACES else []
    return "\n".join([*lines[:_LISTED_PLACES], *more])
