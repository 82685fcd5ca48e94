"""What of `__main__` a pickled module needs: its classes, and what their code refers to.

Classes, functions, imports and plain constants come as the user's own statements. Any other value
is pickled as it is now, since the statement that made it may be slow, random or out of date.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jitviz.errors import JitvizError
from jitviz.patches.source import first_line, names_in
from jitviz.subjects.main_statements import (
    DEFINITIONS,
    Statement,
    sets_an_attribute_of,
    statements_of,
)
from jitviz.subjects.stitched import Piece

_PURE_CALL = re.compile(r"(math|np|numpy)\.(sqrt|log|log2|exp|ceil|floor)|int|float|len|min|max")
_PLAIN = (bool, int, float, complex, str, bytes, type(None))

NamesIn = Callable[[str, Any], Iterable[str]]
"""For a global and its value, the names in `__main__` that unpickling it needs."""


class Definitions:
    def __init__(
        self,
        namespace: Mapping[str, Any],
        is_a_model: Callable[[Any], bool],
        names_in: NamesIn | None,
    ) -> None:
        """Without `names_in` nothing is pickled: a value comes as the statement that made it."""
        self._namespace, self._is_a_model, self._names_in = namespace, is_a_model, names_in
        self.names: set[str] = set()
        """All that are needed."""
        self._statements = statements_of(namespace)
        self._end = len(self._statements)
        self._chosen: set[Statement] = set()
        self._values: dict[str, int] = {}
        """For each that comes as a value, the position that it must come before."""

    def need(self, name: str, before: int | None = None) -> None:
        """Its binding as of that position, or else its latest."""
        if name not in self._namespace or name.startswith("__"):
            return  # a builtin, or a name that the user's own code lacks too
        self.names.add(name)
        position = self._end if before is None else before
        binders = [each for each in self._statements if name in each.binds]
        earlier = [each for each in binders if each.position < position] or binders
        value = self._namespace[name]
        if binder := self._binder(name, value, earlier, is_latest=earlier == binders):
            self._choose(binder, skips_init=self._is_a_model(value))
            if inspect.isclass(value) and isinstance(binder.node, ast.ClassDef):
                self._choose_later_changes(name, value, binder, is_latest=earlier == binders)
        elif before is not None and earlier and _is_an_empty_container(earlier[-1].node):
            self._choose(earlier[-1])  # such as a registry, which the definitions fill
        elif earlier != binders and self._names_in and not inspect.ismodule(value):
            raise JitvizError(
                f"{self._statements[position].origin.name} read {name} as it ran, and {name} has "
                "been set again since. Run that cell again, and make the model anew or with "
                "jitviz.rebuild."
            )
        elif stars := [each for each in self._statements if _imports_with_star(each.node, name)]:
            self._choose(stars[-1])
        elif _is_defined_in_main(value):
            self._need_under_its_own_name(name, value, position)
        else:
            self._keep_value(name, value, position)

    @property
    def last_values(self) -> dict[str, Any]:
        """Those that no definition reads as it runs. They can be pickled together."""
        late = (name for name, position in self._values.items() if position == self._end)
        return {n: self._namespace[n] for n in late if not inspect.ismodule(self._namespace[n])}

    def parts(self, save: Callable[[dict[str, Any]], str]) -> list[Piece | str]:
        """In the order in which they ran, without `last_values`. `save` gives lines that load."""
        origins = {each.origin for each in self._chosen}
        futures = [
            each
            for each in self._statements
            if getattr(each.node, "module", "") == "__future__" and each.origin in origins
        ]
        placed: list[tuple[float, Piece | str]] = [(-1, each.piece) for each in futures]
        in_order = (each.node for each in sorted(self._chosen, key=lambda each: each.position))
        imports = itertools.takewhile(
            lambda n: isinstance(n, ast.Import | ast.ImportFrom), in_order
        )
        has_torch = "import torch" in map(ast.unparse, imports)
        # Or an edit would add it to a cell.
        if inspect.ismodule(self._namespace.get("torch")) and not has_torch:
            placed.append((-0.75, "import torch\n"))
        placed += [(each.position, each.piece) for each in self._chosen - {*futures}]
        for name, position in self._values.items():
            if inspect.ismodule(value := self._namespace[name]):
                placed.append((position - 0.5, f"import {value.__name__} as {name}\n"))
            elif position < self._end:
                placed.append((position - 0.5, save({name: value})))
        return list(_joined(part for _, part in sorted(placed, key=lambda each: each[0])))

    def _binder(
        self, name: str, value: Any, binders: list[Statement], is_latest: bool
    ) -> Statement | None:
        """The latest that gives this value. A later one may be in a branch that did not run."""
        for each in reversed(binders):
            node = each.node
            if isinstance(node, DEFINITIONS):
                if not is_latest or (callable(value) and _may_be_from(value, each)):
                    return each
            elif isinstance(node, ast.Import | ast.ImportFrom):
                if _was_imported(node):
                    return each
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
                if self._names_in is None:
                    return each
                is_right = _is_code(value) or self._gives(node.value, value)
                return each if each.binds == {name} and is_right else None
        return None

    def _gives(self, expression: ast.expr, value: Any) -> bool:
        """Whether it is a harmless expression of constants, and still has that value."""
        for node in ast.walk(expression):
            if isinstance(node, ast.Call) and not _PURE_CALL.fullmatch(ast.unparse(node.func)):
                return False
            if isinstance(node, ast.Name) and node.id in self._namespace:
                used = self._namespace[node.id]
                if not _is_plain(used) and not inspect.ismodule(used):
                    return False
        try:
            code = compile(ast.Expression(expression), "<constant>", "eval")
            return _is_plain(value) and repr(eval(code, dict(self._namespace))) == repr(value)
        except Exception:  # whatever the user's expression raises
            return False

    def _choose_later_changes(
        self, name: str, kind: type, definition: Statement, is_latest: bool
    ) -> None:
        """Such as `Net.forward = forward`. Without them, another model would be diagnosed."""
        later = self._statements[definition.position :]
        changes = [each for each in later if sets_an_attribute_of(each.node) == name]
        for change in changes:
            self._choose(change)
        known = {used for change in (definition, *changes) for used in names_in(change.node)}
        for member, value in vars(kind).items() if is_latest else ():
            is_foreign = _is_defined_in_main(value) and "." not in value.__qualname__
            if is_foreign and value.__name__ not in known:
                raise JitvizError(
                    f"{name}.{member} was replaced in a way that jitviz cannot repeat. Write it "
                    f"in the class, or as `{name}.{member} = {value.__name__}`."
                )

    def _choose(self, statement: Statement, skips_init: bool = False) -> None:
        """The `__init__` of a module never runs, since that is unpickled."""
        if statement in self._chosen:
            return
        self._chosen.add(statement)
        now, later = statement.uses(skips_init)
        for name in sorted(now):
            self.need(name, statement.position)
        decorators = getattr(statement.node, "decorator_list", ())
        called = {name for decorator in decorators for name in names_in(decorator)}
        for function in [s for s in self._chosen if s.binds & called]:  # its body runs here too
            for name in sorted(function.uses(False)[1]):
                self.need(name, statement.position)
        for name in sorted(later):
            self.need(name)

    def _need_under_its_own_name(self, name: str, value: Any, position: int) -> None:
        if value.__name__ == name or self._namespace.get(value.__name__) is not value:
            raise JitvizError(
                f"The source of {name} cannot be found, so there is nothing to patch. Define it "
                "in a notebook cell or in a file, and not with exec or at Python's prompt."
            )
        self._keep_value(name, value, position)

    def _keep_value(self, name: str, value: Any, position: int) -> None:
        is_new = name not in self._values
        self._values[name] = min(self._values.get(name, position), position)
        if not is_new or inspect.ismodule(value):
            return
        if self._names_in is None:
            raise JitvizError(f"No one statement of the notebook makes {name}.")
        for needed in self._names_in(name, value):
            self.need(needed)


def _joined(parts: Iterable[Piece | str]) -> Iterator[Piece | str]:
    """Statements with only blank lines and comments between them make one piece."""
    last: Piece | str | None = None
    for part in parts:
        if isinstance(last, Piece) and isinstance(part, Piece) and last.origin is part.origin:
            lines = part.origin.text.split("\n")
            is_bare = all(line.strip()[:1] in "#" for line in lines[last.last : part.first - 1])
            indents = {re.sub(r"\S.*", "", lines[each.first - 1]) for each in (last, part)}
            if is_bare and len(indents) == 1:
                last = last._replace(last=part.last)
                continue
        yield from [last] if last else []
        last = part
    yield from [last] if last else []


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, _PLAIN)


def _is_code(value: Any) -> bool:
    """Such as a named tuple's class, a lambda, a scripted function or `Optional[Tensor]`."""
    kind = type(value)
    is_special = kind.__module__ == "typing" or kind.__name__ == "ScriptFunction"
    return inspect.isclass(value) or inspect.isroutine(value) or is_special


def _is_defined_in_main(value: Any) -> bool:
    is_definition = inspect.isclass(value) or inspect.isfunction(value)
    return is_definition and value.__module__ == "__main__"


def _may_be_from(value: Any, statement: Statement) -> bool:
    """False if its own code says that it is from another definition of that name."""
    node, name = statement.node, getattr(statement.node, "name", "")
    members = vars(value).values() if inspect.isclass(value) else [value]
    functions = (each for each in members if inspect.isfunction(each))
    codes = [
        each.__code__
        for each in functions
        if each.__qualname__.partition(".")[0] == name and each.__name__ == each.__code__.co_name
    ]
    if statement.origin.is_on_disk:  # it may have been edited since, which moves its lines
        return not any(re.match(r"<ipython|.*ipykernel_", each.co_filename) for each in codes)
    lines = range(first_line(node), (node.end_lineno or 0) + 1)
    # A dataclass's methods are made from text.
    written = [each for each in codes if each.co_filename != "<string>"]
    return not written or any(
        each.co_filename == statement.origin.file and each.co_firstlineno in lines
        for each in written
    )


def _was_imported(node: ast.Import | ast.ImportFrom) -> bool:
    if isinstance(node, ast.ImportFrom):
        return not node.level and node.module in sys.modules
    return all(each.name in sys.modules for each in node.names)


def _imports_with_star(node: ast.stmt, name: str) -> bool:
    if not isinstance(node, ast.ImportFrom) or node.names[0].name != "*":
        return False
    module = sys.modules.get(node.module or "")
    return module is not None and name in getattr(module, "__all__", vars(module))


def _is_an_empty_container(node: ast.stmt) -> bool:
    value = getattr(node, "value", None)
    return value is not None and ast.unparse(value) in ("{}", "[]", "dict()", "list()", "set()")
