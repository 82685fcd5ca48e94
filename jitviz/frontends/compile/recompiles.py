"""A function's recompilations, grouped by what changed, with the edits that end them."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from jitviz.common.units import counted, duration
from jitviz.frontends.compile.edits.keywords import keyword, option
from jitviz.frontends.compile.findings import options_of, own_compilations
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.patches.edits.out_argument import has_out_argument, without_out_argument
from jitviz.patches.source import Edit, Source, nodes_in, parameters_of
from jitviz.record.compilation import Change, Compilation
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case

_CONFIG = "torch._dynamo.config."
_LISTED = 8


@dataclass(frozen=True)
class Recompiles:
    """Of one function, for one reason."""

    compilations: list[Compilation]

    @property
    def change(self) -> Change:
        changes = [each.change for each in self.compilations if each.change]
        return next((each for each in changes if each.was and each.now), changes[0])

    @property
    def frame(self) -> int | None:
        start = self.compilations[0].start
        return start.frame if start else None

    @property
    def name(self) -> str:
        return self.compilations[-1].call.callable

    @property
    def module(self) -> str | None:
        start = self.compilations[0].start
        return start.module if start else None

    @property
    def is_a_learning_rate(self) -> bool:
        return bool(re.search(r"param_groups\[\d+\]\['lr'\]", self.change.source))

    @property
    def is_about_size_one(self) -> bool:
        """Beyond the first change of each axis, which makes it free."""
        changes = [c.change for c in self.compilations if c.change and c.change.kind == "size"]
        others = Counter(each.axis for each in changes if not {each.was, each.now} & {"0", "1"})
        return len(changes) > others.total() and max(others.values(), default=0) <= 1

    @property
    def because(self) -> str:
        has_ended = self.is_about_size_one or len(self.compilations) == 1
        has_ended |= self.change.kind == "owner"
        return str(self.change) + ("" if has_ended else ", and keeps changing")

    def site(self, case: Case) -> Site | None:
        """A guard on a size has no line. It is the one that fixes that size, or else the call."""
        if (line := self.fixed_despite_dynamic(case.run)) and case.own_site([line]):
            return line
        wanted = _size_source(self.change)
        fixing = (each.traced.fixed_sizes.get(wanted) for each in self.compilations if each.traced)
        sites = (each.change.site for each in self.compilations if each.change and each.change.site)
        return case.own_site([*sites, *filter(None, fixing)]) or self.compilations[-1].call.location

    def fixed_despite_dynamic(self, run: Run) -> Site | None:
        """The line that makes a constant of this size in one graph after another."""
        if not options_of(run, self.name).dynamic:
            return None
        graphs = [
            compilation
            for compilation in own_compilations(run)
            if compilation.start and compilation.start.frame == self.frame
        ]
        lines = (
            _line_fixing_both(earlier, later)
            for later in self.compilations
            for earlier in graphs
            if earlier.call.callable == later.call.callable and earlier.call.id < later.call.id
        )
        return next(filter(None, lines), None)

    def evidence(self) -> str:
        lines = [
            f"call {each.call.index}: {duration(each.span.seconds)}, {each.change}".replace("`", "")
            for each in self.compilations
        ]
        more = [f"… and {counted(len(lines) - _LISTED, 'more time')}"] if lines[_LISTED:] else []
        return "\n".join([*lines[:_LISTED], *more])

    def why(self, run: Run) -> tuple[str, str]:
        """Why that matters to the compiler, and the advice."""
        change = self.change
        if self.is_a_learning_rate:
            return (
                "A learning rate that is a float is a constant of the graph.",
                "Give the optimizer a tensor: lr=torch.tensor(0.01).",
            )
        if change.kind == "size" and change.type == "Parameter":
            return (
                "A parameter's shape is always fixed in the graph.",
                "Set force_parameter_static_shapes to False, or pass `weight.data`.",
            )
        if change.kind in ("size", "rank") and options_of(run, self.name).dynamic is False:
            return (
                "With dynamic=False, each size gets a graph of its own.",
                "Leave dynamic out, or pad the inputs to a few sizes.",
            )
        if line := self.fixed_despite_dynamic(run):
            if has_out_argument(line):
                return (
                    f"out= on line {line.line} fixes the size despite dynamic=True.",
                    "Call it without out=, and write the result with copy_.",
                )
            return (
                f"Line {line.line} fixes the size despite dynamic=True.",
                "Let no Python loop, list or number depend on that size, or pad to a few sizes.",
            )
        if change.kind == "size" and self.is_about_size_one:
            return (
                "torch keeps a graph of its own for each size that is 0 or 1, so these "
                "variants come to an end.",
                "Raise torch._dynamo.config.recompile_limit, or pad such inputs to size 2.",
            )
        if change.kind == "size":
            return (
                "The code depends on that size, so torch cannot leave it free.",
                "Pad the inputs to a few sizes, and use no Python loop over that size.",
            )
        if change.kind == "value" and change.type == "int" and change.is_attribute:
            return (
                "A module's int attribute is a constant of the graph.",
                "Keep it in a tensor buffer, or set allow_unspec_int_on_nn_module.",
            )
        if change.kind == "value" and change.type in ("int", "float"):
            return (
                "That number is a constant of the graph.",
                "Keep it in a tensor, and let no Python loop or branch depend on it.",
            )
        if change.kind in ("identity", "type") or (
            change.kind == "other" and "backend" in change.guard.lower()
        ):
            return (
                "A graph holds for one such object.",
                "Make it once, outside the loop, and pass that same one.",
            )
        if change.kind in ("length", "keys"):
            return (
                "A graph holds for one length of a list or a dict.",
                "Keep the list or dict outside the compiled code, or stack it into a tensor.",
            )
        return (
            "A graph holds only for what it was compiled with.",
            "Keep that the same from call to call.",
        )


def _size_source(change: Change) -> str:
    return f"{change.source}.size()[{change.axis}]"


def _line_fixing_both(earlier: Compilation, later: Compilation) -> Site | None:
    """One graph alone may be for a special case: a branch on the size, or two equal sizes."""
    change, old, new = later.change, earlier.traced, later.traced
    if not (change and old and new and change.kind == "size" and change.now.isdigit()):
        return None
    if change.was in ("0", "1") or change.now in ("0", "1"):
        return None
    fitted_before = not change.was.isdigit() or int(change.was) in old.static_sizes
    if fitted_before and int(change.now) in new.static_sizes:
        return None  # it must fit other weights, which need a graph of their own anyway
    line = new.fixed_sizes.get(_size_source(change))
    return line if line and line == old.fixed_sizes.get(_size_source(change)) else None


def recompiles_in(run: Run) -> list[Recompiles]:
    """The most frequent first."""
    groups = defaultdict(list)
    for each in own_compilations(run):
        if each.change and each.start:
            what = each.change.source or each.change.subject
            groups[each.start.frame, what, each.change.kind == "owner"].append(each)
    return sorted(map(Recompiles, groups.values()), key=lambda each: -len(each.compilations))


def edits_for(group: Recompiles, run: Run, draft: Draft) -> Iterator[Candidate]:
    change = group.change
    if group.is_a_learning_rate:
        yield _tensor_learning_rate(draft)
    elif change.kind in ("size", "rank"):
        if (line := group.fixed_despite_dynamic(run)) and has_out_argument(line):
            yield without_out_argument(draft, line)
        if options_of(run, group.name).dynamic is False:
            cost = "A kernel for any size may be slower than one for a fixed size."
            yield keyword(draft, run, [group.name], cost, dynamic="True")
        if change.type == "Parameter":
            yield option(draft, run, f"{_CONFIG}force_parameter_static_shapes = False")
        elif change.is_attribute:
            yield option(draft, run, f"{_CONFIG}force_nn_module_property_static_shapes = False")
    elif change.kind == "value" and change.type in ("int", "float"):
        if change.type == "int" and change.is_attribute:
            yield option(draft, run, f"{_CONFIG}allow_unspec_int_on_nn_module = True")
        yield _tensor_argument(group, draft)
        if change.type == "int":
            yield option(draft, run, f'torch.compiler.config.dynamic_sources = "{change.source}"')


def _tensor_learning_rate(draft: Draft) -> Candidate:
    script = draft.source(draft.script)
    calls = nodes_in(script.tree, ast.Call) if script else []
    edits = [
        script.replace(rate, f"torch.tensor({script.code(rate)})")
        for call in calls
        if script and re.fullmatch(r"torch\.optim\.[A-Z]\w+", script.dotted(call.func))
        for rate in [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "lr")]
    ]
    return Candidate(
        reason="a tensor as the learning rate",
        edits=edits,
        cost="The learning rate is now a tensor, wherever it is read.",
    )


def _tensor_argument(group: Recompiles, draft: Draft) -> Candidate:
    name, start = group.change.subject, group.compilations[0].start
    defining = draft.source(start.site.file) if start else None
    function = defining.statement_at(start.site.line) if defining and start else None
    names = (
        [each.arg for each, _ in parameters_of(function)]
        if isinstance(function, ast.FunctionDef)
        else []
    )
    edits = []
    for site in {each.call.location for each in group.compilations} if name in names else ():
        source = draft.source(site.file) if site else None
        count = len(group.compilations[0].call.inputs)
        if source and site:
            edits += _as_a_tensor(source, site.line, count, name, names.index(name))
    cost = f"`{name}` is now a tensor inside the function."
    return Candidate(reason=f"passing {name} as a tensor", edits=edits, cost=cost)


def _as_a_tensor(source: Source, line: int, count: int, name: str, position: int) -> list[Edit]:
    """In the one call on that line that has that many arguments."""
    calls = nodes_in(source.statement_at(line), ast.Call)
    fitting = [
        c
        for c in calls
        if len(c.args) + len(c.keywords) == count and not source.dotted(c.func).startswith("torch.")
    ]
    if len(fitting) != 1:
        return []
    given = [
        *fitting[0].args[position : position + 1],
        *(k.value for k in fitting[0].keywords if k.arg == name),
    ]
    return [source.replace(each, f"torch.tensor({source.code(each)})") for each in given]
