"""A patch of a notebook's cells, as new cells that are ready to run in turn."""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping
from typing import NamedTuple

from jitviz.common.source_text import parsed
from jitviz.graph.notebook_cells import as_typed
from jitviz.patches.source import first_line, names_in
from jitviz.subjects.main_statements import (
    DEFINITIONS,
    Statement,
    global_statements,
    only_names_code,
    statements_of,
)
from jitviz.subjects.stitched import NEW_CELL, Origin, Stitching
from jitviz.subjects.user_names import Variables

_LEFT_OUT = "# What is commented out here has run already. Running it again could cost you results."


class Carried(NamedTuple):
    """What the script's last part takes from the notebook."""

    spelled: Mapping[str, str]
    """Python for each of its variables. Empty where that is not known."""
    built: tuple[str, ...] = ()
    """The variables with objects of the notebook's classes, and what shares their weights."""


def new_cells(stitching: Stitching, script: str, carried: Carried) -> dict[str, str]:
    """By name, with any changed file that runs as `__main__`."""
    changed, last = stitching.origins_after(script), stitching.last
    found = {origin.name: text for origin, text in changed.items() if origin.is_on_disk}
    cells = {o: text for o, text in changed.items() if o is not last and not o.is_on_disk}
    verified = set(map(ast.dump, global_statements(parsed(script))))
    for origin, text in cells.items():
        found[origin.name] = _without_effects(origin, text, verified)
    code, spelled = changed.get(last, last.text), dict(carried.spelled)
    lines = _statements_that_follow(stitching, cells, verified)
    is_prepared = any(preparing(stitching, script, name) for name in carried.built)
    if last.name == NEW_CELL:
        code = _without_loops(code, last.text)
    if carried.built and (cells or is_prepared):
        variables = Variables(names_in(parsed(script)))
        fixed = {name: variables.new(f"fixed_{name}") for name in carried.built}
        old = ", ".join(spelled.pop(name) or "..." for name in fixed)
        old = f"({old})" if carried.built[1:] else old
        lines.append(f"{', '.join(fixed.values())} = jitviz.rebuild({old})")
        code = _renamed(code, fixed)
    if not lines and last not in changed:
        return found
    used = names_in(parsed(code))
    lines += [
        f"{name} = {text}" if text else f"{name} = ...  # yours goes here"
        for name, text in spelled.items()
        if name in used and name != text
    ]
    earlier = [found[origin.name] for origin in cells]
    if last.name == NEW_CELL:
        return {**found, NEW_CELL: _with_imports("\n".join([*lines, code]).strip("\n"), earlier)}
    before = {NEW_CELL: _with_imports("\n".join(lines), earlier)} if lines else {}
    return {**found, **before, last.name: code}


def preparing(stitching: Stitching, script: str, module: str) -> str:
    """What a patch does to a live module before it is compiled, such as removing weight_norm."""
    last = stitching.last
    code = stitching.origins_after(script).get(last, "") if last.name == NEW_CELL else ""
    known = set(map(ast.dump, parsed(last.text).body))
    new = [s for s in parsed(code).body if ast.dump(s) not in known and not _is_our_loop(s)]
    own = [s for s in new if module in names_in(s) and not isinstance(s, ast.Assign | ast.ClassDef)]
    imports = [s for s in new if isinstance(s, ast.Import | ast.ImportFrom)]
    return "\n".join(map(ast.unparse, [*imports, *own])) if own else ""


def _without_effects(origin: Origin, text: str, verified: set[str]) -> str:
    """What would make a model anew, save a file or undo a later cell becomes a comment."""
    later = statements_of(vars(sys.modules["__main__"]))
    own = [s.position for s in later if s.origin.file == origin.file]
    rebound = {name for s in later[max(own, default=0) + 1 :] for name in s.binds}

    def is_harmless(node: ast.stmt) -> bool:
        if not isinstance(node, DEFINITIONS) and hasattr(node, "body"):
            return all(map(is_harmless, global_statements(node)))
        is_new_code = isinstance(node, (*DEFINITIONS, ast.Import, ast.ImportFrom))
        is_current = not Statement(0, origin, node).binds & rebound
        is_changed = ast.dump(node) not in map(ast.dump, global_statements(parsed(origin.text)))
        return is_changed or (is_current and (is_new_code or ast.dump(node) in verified))

    lines, nodes = as_typed(origin.file, text).split("\n"), parsed(text).body
    kept = {at for node in filter(is_harmless, nodes) for at in _lines_of(node)}
    left_out = {at for node in nodes for at in _lines_of(node)} - kept
    for at in left_out:
        lines[at] = f"# {lines[at]}".rstrip()
    if left_out:
        lines[min(left_out)] = f"{_LEFT_OUT}\n{lines[min(left_out)]}"
    for block in (n for n in nodes if not isinstance(n, DEFINITIONS) and not is_harmless(n)):
        inner = (s for s in global_statements(block) if ast.dump(s) in verified)  # as in an `if`
        lines += [f"\n\n{Statement(0, Origin('', text), s).text}" for s in inner]
    return "\n".join(lines)


def _lines_of(node: ast.stmt) -> range:
    return range(first_line(node) - 1, node.end_lineno or node.lineno)


def _statements_that_follow(
    stitching: Stitching, changed: Mapping[Origin, str], verified: set[str]
) -> list[str]:
    """Those of other cells that hold on to an old class, as a subclass does, or that add to one."""
    renewed: set[str] = set()
    found = []
    for origin in (o for o in stitching.origins if o.file and o is not stitching.last):
        nodes = global_statements(parsed(changed.get(origin, origin.text)))
        for statement in (Statement(0, origin, node) for node in filter(only_names_code, nodes)):
            if origin in changed:
                renewed |= statement.binds
            elif ast.dump(statement.node) in verified and statement.uses(True)[0] & renewed:
                renewed |= statement.binds
                found.append(f"{statement.text}\n\n")
    return found


def _is_our_loop(node: ast.stmt) -> bool:
    loops = (inner for inner in ast.walk(node) if isinstance(inner, ast.For))
    return any(ast.unparse(loop.target) == "_" for loop in loops)


class _OneCall(ast.NodeTransformer):
    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        self.generic_visit(node)
        calls = [s for s in node.body if ".train(" not in ast.unparse(s)]
        return calls[:1]


def _without_loops(code: str, unedited: str) -> str:
    """The calls are jitviz's own. One of them stays only if the patch changes how it is made."""
    for node in filter(_is_our_loop, reversed(parsed(code).body)):
        lines = code.split("\n")
        is_edited = ast.dump(node) not in map(ast.dump, parsed(unedited).body)
        once = _OneCall().visit(ast.parse(ast.unparse(node)))
        lines[node.lineno - 1 : node.end_lineno] = [ast.unparse(once)] * is_edited
        code = "\n".join(lines)
    return code


def _renamed(code: str, names: Mapping[str, str]) -> str:
    variables = [
        (node.lineno, node.col_offset, node.id)
        for node in ast.walk(parsed(code))
        if isinstance(node, ast.Name) and node.id in names
    ]
    lines = code.encode().split(b"\n")
    for line, start, name in sorted(variables, reverse=True):
        text = lines[line - 1]
        lines[line - 1] = text[:start] + names[name].encode() + text[start + len(name.encode()) :]
    return b"\n".join(lines).decode()


def _with_imports(code: str, earlier: list[str]) -> str:
    """The notebook may have taken only some names from these. The `earlier` cells run first."""
    modules = sorted(names_in(parsed(code)) & {"jitviz", "torch"})
    made = {ast.unparse(each) for text in (*earlier, code) for each in parsed(text).body}
    missing = [f"import {name}\n" for name in modules if f"import {name}" not in made]
    return "".join(missing) + "\n" * bool(missing) + code
