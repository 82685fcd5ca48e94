"""The cause of an error of torch.export, from its message and what the worker saw."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

import msgspec

from jitviz.analysis.endings import gist
from jitviz.analysis.errors import OpenError
from jitviz.analysis.quoted_errors import likely_cause
from jitviz.common.source_text import parsed
from jitviz.frontends.export.edits import sizes
from jitviz.patches.draft import package_of
from jitviz.patches.source import Source, nodes_in
from jitviz.record.graph import Site
from jitviz.record.quotation import QuotedError
from jitviz.record.run import Run
from jitviz.rules.case import Case

_CONSTANT = re.compile(r"(?:constant \(|constant=|value of |hint of |specialized to )(\d+)")
_ON_DATA = re.compile(r"GuardOnDataDependent|[Dd]ata-dependent|data dependent")
_KNOWN: dict[str, tuple[str, ...]] = {
    r"to be an instance of `torch.nn.Module`": (
        "torch.export takes a module, and was given something else.",
        "Put the function in an nn.Module's forward.",
    ),
    r"Exporting a ScriptModule": (
        "torch.export does not take a TorchScript model.",
        "Export the nn.Module itself, or use jitviz migrate.",
    ),
    r"Expecting `args` to be a tuple": (
        "The example inputs must be a tuple.",
        "Write (x,), with the comma.",
        "tuple",
    ),
    r"Found <class '(?:__main__\.)?([\w.]+)'> in output": (
        "The model returns an object of the class `{0}`, which torch.export cannot take apart.",
        "Return tensors in a tuple or a dict, or switch off what makes that object.",
        "output",
    ),
    r"Unsupported input type <class '(?:__main__\.)?([\w.]+)'>": (
        "An input is an object of the class `{0}`, which torch.export cannot take apart.",
        "Pass tensors in a tuple or a dict, or register the class as a pytree node.",
        "input",
    ),
    r"structure of `inputs` and `dynamic_shapes`|`dynamic_shapes` is specified as a dict": (
        "dynamic_shapes does not have the structure of the inputs.",
        "Give one entry for each parameter of forward, by its name, with None for what is fixed.",
    ),
    r"same length as the actual tensor shape": (
        "dynamic_shapes gives a tensor a tuple or list that does not have one entry for each "
        "axis, as when it is nested once too often.",
        "Give one dict for each input: dynamic_shapes=({0: batch},).",
    ),
    r"(?s)pack_padded_sequence|pad_packed_sequence|nn.modules.rnn\.py.*FakeTensor": (
        "A packed sequence keeps its lengths as a tensor's values, which are not known "
        "during an export.",
        "Run the layer on the padded batch, and mask its outputs.",
    ),
    r"no fake impl|no Meta kernel|with Meta tensors": (
        "This operator has no fake kernel, which an export needs to work out its result's shape.",
        "Give it one with torch.library.register_fake.",
    ),
    r"Mutating module attribute|(was|were) assigned during export": (
        "forward assigns a module's attribute, which an exported program cannot do.",
        "Make it a buffer and change that in place, or return the value.",
        "state",
    ),
}
_EXPORTS_OWN = re.compile(r"torch[/\\](_|fx|export|utils|nn.modules.module\.py)")
_LARGER_EXAMPLE = "Export with an example of size 2 or more. The program then takes size 1 as well."
_FREE_THE_SIZE = (
    "Take the size from x.shape, with no len(), int(), number or Python loop. If it must be fixed, "
    "leave it out of dynamic_shapes."
)
_AN_EXPORT = re.compile(r"\bexport(_for_training)?\(")
# A condition is a comparison. So these tell int(x) from a branch on the same line.
_A_NUMBER = re.compile(r"extract specialized integer|data-dependent expression z?uf?\d+ \(")
_BRANCH = re.compile(r"\b(if|elif|while|assert)\b")


@dataclass(frozen=True)
class _FixedSize:
    """A line that fixes a size, or one that puts a guard on it."""

    site: Site | None
    size: int | None = None
    guard: str = ""


@dataclass(frozen=True)
class Facts:
    fixed_sizes: tuple[_FixedSize, ...] = ()
    names: tuple[str, ...] = ()
    """Of forward's parameters."""
    declared: tuple[tuple[str, int, int], ...] = ()
    """The name, axis and example size of each size that must be dynamic."""
    stack: tuple[Site, ...] = ()
    whole_stack: tuple[Site, ...] = ()
    flags: tuple[tuple[str, str], ...] = ()
    strict: bool = False


@dataclass(frozen=True)
class Problem:
    message: str
    advice: str
    site: Site | None
    kind: str = ""
    axes: list[tuple[int, int]] = field(default_factory=list)
    """Each input and axis whose example has size 1."""
    size: int = 0
    name: str = ""
    """Of a class."""


def facts_of(run: Run, error: OpenError) -> Facts:
    for quoted in run.observed(QuotedError):
        own = tuple(site for site in quoted.stack if not site.in_torch)
        model = tuple(site for site in quoted.stack if not _EXPORTS_OWN.search(site.file))
        return Facts(stack=own, whole_stack=model)
    return msgspec.convert(error.facts, Facts)


def problem_of(case: Case, error: OpenError) -> Problem:
    failure, facts = error.failure, facts_of(case.run, error)
    assert failure.span is not None
    said, export = failure.message, failure.span.location
    site = case.own_site(facts.stack) or failure.location
    constants = {*map(int, _CONSTANT.findall(said))}
    marked = [each for each in facts.declared if each[2] in constants]
    if ones := [(name, axis) for name, axis, size in marked if size == 1]:
        axes = [(facts.names.index(name), axis) for name, axis in ones if name in facts.names]
        return Problem(
            f"Axis {ones[0][1]} of `{ones[0][0]}` is declared dynamic, but the example has "
            "size 1 there, and torch.export always fixes a size of 1.",
            _LARGER_EXAMPLE,
            _example_site(case, export, axes) or export,
            "example",
            axes,
        )
    is_about_sizes = re.search(r"Constraints violated|Dim\.DYNAMIC|dim hint", said)
    fixed = [
        each
        for each in facts.fixed_sizes
        if each.size is not None and (each.size in constants or not constants)
    ]
    if is_about_sizes and fixed and re.search(r"constant|specializ", said):
        what = f"Axis {marked[0][1]} of `{marked[0][0]}`" if marked else "A size"
        return Problem(
            f"{what} is declared dynamic, but this line fixes it at {fixed[0].size}.",
            _FREE_THE_SIZE,
            fixed[0].site,
            "fixed",
            size=fixed[0].size or 0,
        )
    if is_about_sizes and case.run.is_quoted and (size := _CONSTANT.search(said)):
        return _fixed_somewhere(int(size[1]), export)
    if is_about_sizes:
        guard = re.search(
            r"guard (.+?)\.?$|(The values of .* must always be equal)", said, re.MULTILINE
        )
        assuming = _assuming(facts, guard[1]) if guard and guard[1] else None
        needs = ": " + re.sub(r"L\['(\w+)'\]", r"\1", guard[1] or guard[2])[:200] if guard else ""
        suggested = " ".join(
            said.partition("Suggested fixes:")[2].strip().partition("\n\n")[0].split()
        )
        advice = (
            f"torch suggests {suggested[:300]}"
            if suggested
            else "Use Dim.DYNAMIC, which works the range out."
        )
        return Problem(
            f"The model does not work for every size that dynamic_shapes declares{needs}."
            + (" This line makes that assumption." if assuming else ""),
            advice,
            assuming or export,
            "range",
        )
    for pattern, (cause, advice, *kind) in _KNOWN.items():
        if found := re.search(pattern, f"{said}\n{failure.traceback}"):
            name = found[1] if found.groups() else ""
            return Problem(cause.format(name), advice, site, "".join(kind), name=name)
    if _ON_DATA.search(failure.type + said):
        inner = next(iter(facts.whole_stack), None)
        if case.run.is_quoted and (site is None or _AN_EXPORT.search(site.text)):
            return Problem(
                "The model needs a tensor's values, for a branch or a size, and they are not "
                "known during an export. The report does not show the line.",
                "Choose with torch.where or torch.cond, and use a mask in place of a slice.",
                site,
            )
        if inner and site and inner[:2] != site[:2]:
            return Problem(
                f"This line leads to {inner} in {package_of(inner.file)}, "
                f"`{inner.text}`, which needs a tensor's values. They are not known "
                "during an export.",
                "",
                site,
            )
        if site and _BRANCH.search(site.text) and not _A_NUMBER.search(said):
            return Problem(
                "A Python branch depends on a tensor's value, and an exported program has no "
                "Python to decide it.",
                "Compute both sides and choose with torch.where, or use torch.cond.",
                site,
                "branch",
            )
        return Problem(
            "This line needs a number that depends on a tensor's values, which are not known "
            "during an export.",
            "Keep it as a tensor, and use a mask in place of a slice or a loop. If the "
            "number has known limits, state them with torch._check.",
            site,
            "number",
        )
    if re.search(r"numpy\(\) is not supported for tensor subclasses|FakeTensor|data pointer", said):
        return Problem(
            "This line reads a tensor's contents, and during an export tensors have none: "
            f"{gist(failure)}",
            "Use torch's own operations there, or make that code a custom operator.",
            site,
        )
    if case.run.is_quoted:
        cause, advice = likely_cause(case.run)
        return Problem(
            f"{cause} torch.export raised {gist(failure)}".strip(), advice, site, "other"
        )
    return Problem(f"{failure.span} raised {gist(failure)}", "", site, "other")


def _fixed_somewhere(size: int, export: Site | None) -> Problem:
    """torch's message has the size. Only a run shows the line."""
    if size == 1:
        message = (
            "A size is declared dynamic, but the example has size 1 there, and torch.export "
            "always fixes a size of 1."
        )
        return Problem(message, _LARGER_EXAMPLE, export)
    message = f"A size is declared dynamic, but the model's code fixes it at {size}."
    return Problem(message, _FREE_THE_SIZE, export)


def _assuming(facts: Facts, guard: str) -> Site | None:
    """The message and the log spell a guard in different ways, but with the same numbers."""
    spelled = re.sub(r"L\[.*?\]\.size\(\)\[\d+\]", "", guard)
    wanted = {*map(int, re.findall(r"\d+", spelled))} - {0, 1, 2}

    def likeness(each: _FixedSize) -> tuple[int, bool]:
        numbers = {*map(int, re.findall(r"\b\d+", each.guard))}
        near = sum(any(abs(own - other) <= 1 for own in numbers) for other in wanted)
        return near, ("%" in guard) == ("Mod" in each.guard)

    best = max((each for each in facts.fixed_sizes if each.guard), key=likeness, default=None)
    return best.site if best and (likeness(best)[0] or not wanted) else None


def _example_site(case: Case, export: Site | None, axes: list[tuple[int, int]]) -> Site | None:
    """The line that makes the example, if the script has both it and the export."""
    text = case.record.subject.source
    if not export or not axes or case.run.patch or not parsed(text).body:
        return None
    source = Source(export.file, text)
    if "".join(source.lines[export.line - 1 : export.line]).strip() != export.text:
        return None
    calls = (
        each
        for each in nodes_in(source.statement_at(export.line), ast.Call)
        if sizes.is_an_export(source, each)
    )
    found = next((sizes.example_of(source, call, axes[0][0]) for call in calls), None)
    return (
        Site(export.file, found[1].lineno, source.lines[found[1].lineno - 1].strip())
        if found
        else None
    )
