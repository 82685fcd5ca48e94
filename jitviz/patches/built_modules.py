"""What an edit of `__init__` means for a module that is built already, and may be trained.

Running `__init__` again would lose its weights. So each edited statement becomes one that works on
what the module has: `self.layers = nn.ModuleList([...])` becomes `nn.ModuleList(self.layers)`.
"""

from __future__ import annotations

import ast
import collections
import copy
from collections.abc import Iterator

from jitviz.errors import JitvizError

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_FLOAT_IN_LAYERS = """\
for layer in {owner}.modules():
    if type(layer).__name__ == {kind!r}:
        name = {name}
        if type(getattr(layer, name, None)) is int:
            setattr(layer, name, float(getattr(layer, name)))"""


class NotRepeatable(JitvizError):
    """Only building the module again would give it what this statement does."""


def init_of(definition: ast.ClassDef) -> ast.FunctionDef | None:
    methods = (node for node in definition.body if isinstance(node, ast.FunctionDef))
    return next((method for method in methods if method.name == "__init__"), None)


def catching_up(old: ast.FunctionDef | None, new: ast.FunctionDef | None) -> str:
    """Statements on `self`, to be run with the globals of the new class."""
    if new is None:
        return ""
    before, after = (list(_statements(init.body if init else [])) for init in (old, new))
    removed, added = _without(before, after), _without(after, before)
    kept_in = {_value(s).id: _target(s) for s in before if _is_a_kept_name(s)}  # type: ignore[union-attr]
    own = {node.arg for node in ast.walk(new.args) if isinstance(node, ast.arg)} - {"self"}
    own |= {n.id for n in ast.walk(new) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    lines, replaced = [], []
    for statement in added:
        target, value = _target(statement), _value(statement)
        alike = next((s for s in removed if _as_ints(s) == _as_ints(statement)), None)
        earlier = next((s for s in removed if target and _target(s) == target), None)
        replaced += [alike, earlier]
        is_new = target not in map(_target, before)
        if alike and (floats := list(_floats_in_layers(alike, statement))):
            lines += floats
        elif earlier and value:
            code = _code(_around(value, _value(earlier), target), statement, own, kept_in)
            lines += [f"{target} = {code}"] if code != target else []
        elif target and value and statement in new.body and (is_new or _reads(value, target)):
            line = f"{target} = {_code(value, statement, own, kept_in)}"  # a call may have set it
            name = target.removeprefix("self.")
            lines += [f"if not hasattr(self, {name!r}):\n    {line}" if is_new else line]
        elif not _does_nothing_new(statement):
            raise _not_repeatable(statement)
    for statement in (s for s in removed if s not in replaced and not _does_nothing_new(s)):
        raise _not_repeatable(statement, "undone")
    return "\n".join(dict.fromkeys(lines))


def _reads(value: ast.expr, attribute: str) -> bool:
    return any(ast.unparse(n) == attribute for n in ast.walk(value) if isinstance(n, ast.Attribute))


def _statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """One with blocks comes without them, and is followed by what is in them."""
    for statement in block:
        inner = [s for name in _BLOCKS for s in getattr(statement, name, ())]
        header = copy.copy(statement) if inner else statement
        vars(header).update({name: [] for name in _BLOCKS if inner and hasattr(header, name)})
        yield header
        yield from _statements(inner)


def _without(these: list[ast.stmt], those: list[ast.stmt]) -> list[ast.stmt]:
    counts, left = collections.Counter(map(ast.dump, those)), []
    for statement in these:
        counts[key := ast.dump(statement)] -= 1
        left += [statement] if counts[key] < 0 else []
    return left


def _target(statement: ast.stmt) -> str:
    """Such as `self.scale`, if it sets one attribute."""
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    is_one = isinstance(statement, ast.Assign | ast.AnnAssign) and len(targets) == 1
    is_own = is_one and isinstance(targets[0], ast.Attribute)
    return ast.unparse(targets[0]) if is_own and ast.unparse(targets[0].value) == "self" else ""


def _value(statement: ast.stmt) -> ast.expr | None:
    return getattr(statement, "value", None)


def _is_a_kept_name(statement: ast.stmt) -> bool:
    return bool(_target(statement)) and isinstance(_value(statement), ast.Name)


def _does_nothing_new(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or ast.unparse(statement) in ("pass", "super().__init__()")


def _around(new: ast.expr, old: ast.expr | None, attribute: str) -> ast.expr | None:
    """The new value, with the attribute in place of the old value that it is made from."""
    now = ast.parse(attribute, mode="eval").body
    if old is None or ast.dump(new) == ast.dump(old):
        return now
    if isinstance(new, ast.Constant | ast.UnaryOp) and _as_ints(new) == _as_ints(old):
        return ast.Call(ast.Name("float", ast.Load()), [now], [])
    new = copy.deepcopy(new)
    for call in (node for node in ast.walk(new) if isinstance(node, ast.Call)):
        for at, argument in enumerate(call.args):
            if ast.dump(argument) == ast.dump(old):
                call.args[at] = now
                return new
    return None


def _code(
    value: ast.expr | None, statement: ast.stmt, own: set[str], kept_in: dict[str, str]
) -> str:
    """`own` are the variables of `__init__`, which are gone unless an attribute kept them."""
    if value is None:
        raise _not_repeatable(statement)
    value = copy.deepcopy(value)
    names = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}  # in a comprehension
    for name in (name for name in names if name.id in own - bound):
        if name.id not in kept_in:
            raise _not_repeatable(statement)
        name.id = kept_in[name.id]
    return ast.unparse(value)


class _AsInts(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_whole = isinstance(node.value, float) and node.value.is_integer()
        return ast.Constant(int(node.value)) if is_whole else node  # type: ignore[arg-type]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return node.args[0] if ast.unparse(node.func) == "float" and node.args else node


def _as_ints(node: ast.AST) -> str:
    return ast.dump(_AsInts().visit(copy.deepcopy(node)))


def _floats_in_layers(old: ast.AST, new: ast.AST, owner: str = "") -> Iterator[str]:
    """For `nn.Dropout(0.0)` in place of `nn.Dropout(0)`. A layer keeps an argument by its name."""
    owner = owner or _target(new) or "self"  # type: ignore[arg-type]
    is_a_call = isinstance(old, ast.Call) and isinstance(new, ast.Call)
    for was, now in zip(ast.iter_child_nodes(old), ast.iter_child_nodes(new), strict=False):
        given = now.value if isinstance(now, ast.keyword) else now
        is_a_float = isinstance(given, ast.Constant) or ast.unparse(given).startswith("float(")
        if ast.dump(was) == ast.dump(now) or (is_a_float and not is_a_call):
            continue
        if not is_a_float or not isinstance(new, ast.Call):
            yield from _floats_in_layers(was, now, owner)
            continue
        name = repr(now.arg) if isinstance(now, ast.keyword) else ""
        position = 0 if name else new.args.index(now) + 1  # type: ignore[arg-type]
        name = name or f"type(layer).__init__.__code__.co_varnames[{position}]"
        kind = ast.unparse(new.func).rpartition(".")[2]
        yield _FLOAT_IN_LAYERS.format(owner=owner, kind=kind, name=name)


def _not_repeatable(statement: ast.stmt, what: str = "repeated") -> NotRepeatable:
    line = ast.unparse(statement).partition("\n")[0]
    return NotRepeatable(
        f"`{line}` in __init__ cannot be {what} on a module that is built already. Build the "
        "model anew, and give it the old one's weights with load_state_dict."
    )
