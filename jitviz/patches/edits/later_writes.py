"""Whether a value may change after the moment at which an edit would copy it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jitviz.patches.edits.spots import Spot
from jitviz.patches.source import is_mutator, locals_of, names_in, nodes_in

_ANY = "*"
"""Stands for a key that is not written out."""
_Path = tuple[str, ...]
"""Such as ("self", "config", "gain") for `self.config["gain"]`."""


def later_write(spot: Spot, node: ast.expr, copied_at: ast.AST | None = None) -> Spot | None:
    """A write to something that the expression reads, after `copied_at` or the first instance.

    Objects have aliases, so a write to a key of the same name counts, whatever it is called on.
    """
    own = locals_of(spot.function) - {"self"}
    parts = nodes_in(node, ast.expr)
    owners = {part.value for part in parts if isinstance(part, ast.Attribute | ast.Subscript)}
    paths = (_path_of(part) for part in parts if part not in owners)
    reads = {path for path in paths if path and path[0] not in own and path != ("self",)}
    moment = copied_at or _first_instance(spot)
    for write, path in _writes(spot):
        is_read = any(_overlap(spot, read, write, path) for read in reads)
        if is_read and not _comes_first(spot, write, path, moment):
            return write
    return None


def _path_of(node: ast.AST) -> _Path:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=key):
            return (*(_path_of(owner) or (_ANY,)), key)
        case (
            ast.Subscript(value=owner, slice=index)
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[index, *_])
            | ast.Call(func=ast.Name(id="setattr"), args=[owner, index, _])
        ):
            return (*(_path_of(owner) or (_ANY,)), _key_of(index))
    return ()


def _key_of(index: ast.expr) -> str:
    return index.value if isinstance(index, ast.Constant) and isinstance(index.value, str) else _ANY


def _writes(spot: Spot) -> Iterator[tuple[Spot, _Path]]:
    for source in spot.problem.editable_sources:
        for node in source.nodes(ast.expr):
            path: _Path = ()
            is_stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
            if is_stored or (isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr"):
                path = _path_of(node)
            elif isinstance(node, ast.Call) and is_mutator(getattr(node.func, "attr", "")):
                path = (*_path_of(node.func)[:-1], _ANY)
            if path:
                yield Spot(spot.problem, source, node), path


def _overlap(spot: Spot, read: _Path, write: Spot, path: _Path) -> bool:
    if len(path) == 1:
        return path[0] == read[0] and write.source is spot.source and _is_global(write, path[0])
    is_own = path[0] == "self" and write.owner is spot.owner
    if path[-1] == _ANY:
        return path[-2] not in ("self", _ANY) and path[-2] in read
    if is_own and len(path) == 2:
        return read[:2] == path
    if len(read) == 1:  # a global changes through its module, or is changed as a whole
        return path[0] == read[0] or (path[-1] == read[0] and path[0] in write.source.imported)
    if path[0] == "self" and len(path) == 2 and read[0] == "self" and len(read) == 2:
        return path == read and _are_related(spot, write)
    return path[-1] in read[1:]


def _is_global(write: Spot, name: str) -> bool:
    if write.function is None:
        return write.owner is None
    return any(name in found.names for found in nodes_in(write.function, ast.Global))


def _are_related(spot: Spot, write: Spot) -> bool:
    return _inherits(spot, write) or _inherits(write, spot)


def _inherits(heir: Spot, base: Spot) -> bool:
    names = [ast.unparse(b).rpartition(".")[2] for b in heir.owner.bases] if heir.owner else []
    return base.owner is not None and base.owner.name in names


def _first_instance(spot: Spot) -> ast.AST | None:
    """The first use of the class by name. Nothing can have built it before that."""
    name = spot.owner.name if spot.owner else ""
    uses = (node for node in nodes_in(spot.source.tree, ast.Name) if node.id == name)
    return next((node for node in uses if not spot.source.is_within(node, spot.owner)), None)


def _comes_first(spot: Spot, write: Spot, path: _Path, moment: ast.AST | None) -> bool:
    if write.function and write.function.name == "__init__" and path[0] == "self":
        return write.owner is spot.owner or (len(path) == 2 and not _inherits(write, spot))
    if write.source is not spot.source:
        is_imported = spot.owner is None or spot.owner.name not in names_in(write.source.tree)
        return write.function is None and is_imported and path[0] not in write.source.imported
    if moment is None:
        return write.function is None
    is_earlier = spot.source.range_of(write.node) < spot.source.range_of(moment)
    scope = spot.source.enclosing(spot.source.parent(moment), ast.FunctionDef)
    return is_earlier and write.function in (None, scope)
