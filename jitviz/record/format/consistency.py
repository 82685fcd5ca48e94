"""What every view takes for granted of a record, checked on its way into and out of a file."""

from __future__ import annotations

import graphlib
import posixpath
import re
from collections.abc import Iterable, Sized
from pathlib import PurePosixPath

from jitviz.record.bundle import Dependencies, is_data_path, is_plain_path
from jitviz.record.graph import MAX_NESTING, MAX_NODES, Block, Graph, Method
from jitviz.record.patch import NO_NEWLINE, Patch
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import overrides
from jitviz.record.span import Call
from jitviz.record.value_summary import ValueSummary

_LARGEST = 2**63
_HUNK = re.compile(
    r"@@ -([1-9][0-9]{0,8})(?:,([1-9][0-9]{0,8}))? \+[1-9][0-9]{0,8}(?:,([1-9][0-9]{0,8}))? @@\n"
    rf"((?:[ +-][^\n\r\0]*\n(?:{re.escape(NO_NEWLINE)}\n)?)+)"
)
_SCALARS = {
    "bool": (bool,),
    "int": (int,),
    "float": (float, int),
    "list": (int,),
    "tuple": (int,),
    "dict": (int,),
}


class Inconsistent(Exception):
    """The message names the part that is."""


def _require(holds: object, part: str) -> None:
    if not holds:
        raise Inconsistent(part)


def _within(positions: Iterable[int | None], of: Sized) -> bool:
    return all(at is None or 0 <= at < len(of) for at in positions)


def _are_amounts(*numbers: float | None) -> bool:
    return all(number is None or 0 <= number < _LARGEST for number in numbers)


def check_dependencies(dependencies: Dependencies) -> None:
    names = [dependencies.script, *dependencies.modules, *dependencies.data]
    _require(all(map(is_plain_path, names)) and len({*names}) == len(names), "a file's name")
    sources = (dependencies.script, *dependencies.modules)
    _require(all(name.endswith(".py") and " " not in name for name in sources), "a file's name")
    _require(all(map(is_data_path, dependencies.data)), "a file's name")
    folders = filter(None, (dependencies.cwd, *dependencies.import_folders))
    _require(all(map(is_plain_path, folders)), "a folder's name")
    inner = (PurePosixPath(name) for name in dependencies.folders)
    taken = {str(each) for folder in inner for each in (folder, *folder.parents)}
    _require(taken.isdisjoint(names), "a folder's name")
    if module := dependencies.module:
        path = posixpath.join(dependencies.import_path[0], *module.split(".")) + ".py"
        _require(path == dependencies.script, "the script's name")
    _require(all(re.fullmatch(r"\w[ -~]*", each) for each in dependencies.packages), "a package")


def check_record(record: Record) -> None:
    _require(bool(record.runs) != bool(record.checked), "the list of runs")
    for position, run in enumerate(record.runs):
        _require(_within([run.baseline], range(position)), "a run's baseline")
        _require(run.baseline is None or record.runs[run.baseline].baseline is None, "a baseline")
        _check_run(run)
    own = [at for at, run in enumerate(record.runs) if run.baseline is None]
    _require(record.chosen in (None, *own), "the chosen run")
    for finding in record.findings:
        is_placed = (finding.run is None) == bool(record.checked)
        _require(is_placed and _within([finding.run], record.runs), "a finding's run")
        _require(all(finding.places), "a finding's place")
    for remedy in record.remedies:
        _require(_within([remedy.run, remedy.baseline], record.runs), "a remedy's run")
        _require(_are_amounts(remedy.worst, remedy.warm_up, remedy.steady), "a remedy's times")
    for patch in record_patches(record):
        _check_patch(patch)
    if record.checked:
        _check_inputs(record.checked.inputs or (), record.checked.input_names)


def record_patches(record: Record) -> list[Patch]:
    patches = (*(run.patch for run in record.runs), *(each.edit for each in record.remedies))
    return [patch for patch in patches if patch]


def stays_inside(name: str) -> bool:
    """Whether a diff that names this file can reach nothing outside the folder it is applied in."""
    has_odd_characters = re.search(r'[\\:"]', name) or not name.isprintable()
    return not has_odd_characters and not {"", ".", ".."} & {*name.split("/")}


def _check_patch(patch: Patch) -> None:
    *folders, rest = patch.folder.split("/")
    _require(not rest and all(map(stays_inside, folders)), "a patch's folder")
    for file in patch.files:
        is_python = file.name.endswith(".py") or (file.is_script and "/" not in file.name)
        _require(stays_inside(file.name) and is_python, "a patched file's name")
        endings = {file.newline, *dict(file.other_endings).values()}
        _require(endings <= {"\n", "\r\n", "\r"}, "a patched file's line ending")
        _require(_can_write(file.encoding), "a patched file's encoding")
        _check_hunks(file.hunks)


def _can_write(encoding: str) -> bool:
    try:
        return "a\n".encode(encoding, "backslashreplace").endswith(b"a\n")
    except (LookupError, ValueError):
        return False


def _check_hunks(hunks: str) -> None:
    position, next_line = 0, 1
    while position < len(hunks) or not position:
        hunk = _HUNK.match(hunks, position)
        if hunk is None:
            raise Inconsistent("a patch's hunks")
        start, old, new = (int(number or 1) for number in hunk.group(1, 2, 3))
        signs = [line[0] for line in hunk[4].split("\n")[:-1]]
        kept = signs.count(" ")
        counts = kept + signs.count("-"), kept + signs.count("+")
        _require(counts == (old, new) and start >= next_line, "a patch's hunks")
        position, next_line = hunk.end(), start + old


def _check_run(run: Run) -> None:
    _require(run.outcome != "running", "a run's outcome")
    _require(not run.environment or {"torch", "python"} <= {*run.environment}, "an environment")
    _require(run.effects.keys() <= overrides(run.settings).keys(), "a setting's effect")
    _require(run.plans.keys() <= run.calls_by_callable.keys(), "a plan")
    _require(run.setup.timeout is None or run.setup.timeout > 0, "a time limit")
    _require(_are_amounts(run.seconds, run.held, run.peak_memory), "a run's times")
    _require(all(_are_amounts(span.seconds) for span in run.other_spans), "a span's time")
    before: Call | None = None
    for call in run.calls:
        amounts = call.seconds, call.index - 1, call.memory, call.cuda_memory
        _require(_are_amounts(*amounts), "a call's figures")
        if not before or call.inputs is not before.inputs or call.input_names != before.input_names:
            _check_inputs(call.inputs, call.input_names)
        before = call
    for profile in run.profiles:
        _require(all(_are_amounts(stack.seconds) for stack in profile.stacks), "a profile")
        _require(profile.seconds > 0, "a profile")


def _check_inputs(inputs: tuple[ValueSummary, ...], names: tuple[str, ...]) -> None:
    _require(len(names) <= len(inputs), "a call's inputs")
    _check_data(inputs)


def _check_data(data: Iterable[ValueSummary], depth: int = 0) -> None:
    for summary in data:
        value = summary.value
        fits = type(value) in _SCALARS.get(summary.kind, (str,))
        _require(fits or (value is None and not summary.is_container), "a value")
        _require(not isinstance(value, int) or value.bit_length() < 1000, "a huge number")
        _require(depth < MAX_NESTING and _are_amounts(*summary.shape or ()), "a value")
        _check_data(summary.items, depth + 1)


def check_graph(graph: Graph) -> None:
    keys = [key for module in graph.modules for key in module.methods.values()]
    _require(graph.entries and {*keys, *graph.entries.values()} <= graph.methods.keys(), "a method")
    _require(all(graph.entries), "a method")
    for module in graph.modules:
        _require(_within(module.children.values(), graph.modules), "a module")
        _check_data(module.attributes.values())
    _check_module_tree(graph)
    _require(
        sum(len(each.nodes) for each in graph.methods.values()) <= MAX_NODES,
        f"over {MAX_NODES:,} nodes",
    )
    for method in graph.methods.values():
        _check_method(method)


def _check_module_tree(graph: Graph) -> None:
    """A module may be shared, but not hold itself, nor so often that a walk never ends."""
    children = {at: module.children.values() for at, module in enumerate(graph.modules)}
    sizes: dict[int, int] = {}
    try:
        for at in graphlib.TopologicalSorter(children).static_order():
            sizes[at] = 1 + sum(sizes[child] for child in children[at])
            _require(sizes[at] <= MAX_NODES, f"over {MAX_NODES:,} modules")
    except graphlib.CycleError:
        raise Inconsistent("a module within itself") from None


def _check_method(method: Method) -> None:
    _require(all(node.id == at for at, node in enumerate(method.nodes)), "a node's id")
    _check_data([*method.defaults.values(), *(n.constant for n in method.nodes if n.constant)])
    defined: set[int] = set()

    def define(values: tuple[int, ...]) -> None:
        _require(_within(values, method.values) and defined.isdisjoint(values), "a node's outputs")
        defined.update(values)

    def follow(block: Block, depth: int) -> None:
        _require(depth <= MAX_NESTING, f"blocks nested over {MAX_NESTING} deep")
        define(block.params)
        for node in block.nodes:
            _require(defined.issuperset(node.inputs), "a node's inputs")
            define(node.outputs)
            for inner in node.blocks:
                follow(inner, depth + 1)
        _require(defined.issuperset(block.returns), "a block's results")

    follow(method.body, 0)
