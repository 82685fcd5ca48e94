"""Note the types that the user's functions meet in an eager run, from which annotations are made.

A type is a tuple: its name, then its parts, as in ("List", ("int",)). A name that starts with "?"
is one that no annotation can express.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
import sys
import threading
from typing import Any, Callable, Iterator, Tuple

import torch

from .. import lines

Type = Tuple[Any, ...]

_CALLS_OF_A_FUNCTION = 40
_LINES_OF_A_CALL = 400
_ITEMS = 8
_PLAIN = {bool: "bool", int: "int", float: "float", str: "str", type(None): "None"}
_MODULE_OWN = frozenset(vars(torch.nn.Module()))


def type_of(value: Any, depth: int = 0) -> Type:
    kind = type(value)
    if kind in _PLAIN:
        return (_PLAIN[kind],)
    if isinstance(value, torch.Tensor):
        return ("Tensor",)
    if isinstance(value, torch.nn.Module):
        return ("?Module",)
    if kind in (torch.device, torch.dtype):
        return ("torch." + kind.__name__,)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return (kind.__name__,)
    if depth > 3 or not isinstance(value, (list, tuple, dict)):
        return ("?" + kind.__name__,)

    def parts(items: Any) -> list[Type]:
        return [type_of(item, depth + 1) for item in itertools.islice(items, _ITEMS)]

    if isinstance(value, dict):
        return ("Dict", *{("Tuple", *parts(item)) for item in list(value.items())[:_ITEMS]})
    is_list = isinstance(value, (list, torch.Size)) or len(value) > _ITEMS
    return ("List", *set(parts(value))) if is_list else ("Tuple", *parts(value))


class _Function:
    def __init__(self) -> None:
        self.calls = 0
        self.arguments: dict[str, set[Type]] = {}
        """Those that *args takes are under "*0", "*1" and so on, and those of **kwargs "**NAME"."""
        self.variables: dict[str, set[Type]] = {}
        self.lookups: dict[str, set[Type]] = {}
        """Globals, and members of those and of attributes, such as "self.config.gain"."""
        self.returns: set[Type] = set()
        self.lines: set[int] = set()
        self.callers: list[int] = []
        """The ids of the modules and of the code that it ran within, innermost first."""


class TypeRecorder:
    def __init__(self) -> None:
        self._functions: dict[Any, _Function | None] = {}
        self._attributes: dict[type, dict[str, set[Type]]] = {}
        self._first_parameters: dict[tuple[type, int, str], str] = {}
        """By a module's class and id, and its child's name. The latest counts."""
        self._layers: dict[tuple[str, int, type], dict[str, Any]] = {}

    def start(self) -> None:
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def stop(self, scripted: dict[int, str]) -> dict[str, Any]:
        """`scripted` has the path of each scripted module, or function's code, by its id."""
        sys.settrace(None)
        functions = [
            {
                "file": code.co_filename,
                "line": code.co_firstlineno,
                "name": code.co_name,
                "arguments": _listed(seen.arguments),
                "variables": _listed(seen.variables),
                "lookups": _listed(seen.lookups),
                "returns": list(seen.returns),
                "lines": sorted(seen.lines),
                "module": next((scripted[at] for at in seen.callers if at in scripted), None),
            }
            for code, seen in list(self._functions.items())
            if seen is not None
        ]
        for (kind, _, child), path in list(self._first_parameters.items()):
            self._attributes[kind].setdefault("parameter:" + child, set()).add((path,))
        classes: dict[str, dict[str, set[Type]]] = {}
        for kind, attributes in self._attributes.items():
            for base, name in itertools.product(kind.__mro__, attributes):
                classes.setdefault(base.__name__, {}).setdefault(name, set()).update(
                    attributes[name]
                )
        return {
            "functions": functions,
            "classes": {name: _listed(table) for name, table in classes.items()},
            "layers": [
                dict(it, arguments=_listed(it["arguments"])) for it in self._layers.values()
            ],
        }

    def _on_call(self, frame: Any, event: str, given: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if code not in self._functions:
            is_foreign = not lines.is_the_users(code.co_filename)
            is_function = code.co_flags & inspect.CO_OPTIMIZED and code.co_name[0] != "<"
            self._functions[code] = _Function() if is_function and not is_foreign else None
        seen = self._functions[code]
        if seen is None and code.co_name == "__init__":
            with contextlib.suppress(Exception):  # looking must not fail the user's call
                self._note_layer(frame)
        if seen is None or seen.calls >= _CALLS_OF_A_FUNCTION:
            return None
        seen.calls += 1
        self._note_arguments(seen, frame)
        if seen.calls <= _ITEMS:
            with contextlib.suppress(Exception):  # looking must not fail the user's call
                _note(seen.lookups, _lookups(frame))
        events = itertools.count()

        def on_event(frame: Any, event: str, given: Any) -> Any:
            seen.lines.add(frame.f_lineno)
            if event == "return" or next(events) < _LINES_OF_A_CALL:
                _note(seen.variables, frame.f_locals.items())
            if event == "return":
                seen.returns.add(type_of(given))
                self._note_attributes(frame)
                self._note_first_parameters(frame.f_locals.get("self"))
            return on_event

        return on_event

    def _note_layer(self, frame: Any) -> None:
        file, line = frame.f_back.f_code.co_filename, frame.f_back.f_lineno
        if not lines.is_the_users(file) or not isinstance(frame.f_locals["self"], torch.nn.Module):
            return
        names, _, _, values = inspect.getargvalues(frame)
        kinds = type(values["self"]).__mro__
        inits = (vars(kind).get("__init__") for kind in kinds)
        init: Any = next(init for init in inits if getattr(init, "__code__", 0) is frame.f_code)
        texts = {name: str(annotation) for name, annotation in init.__annotations__.items()}
        scalars = {name: set(re.findall(r"\b(int|float|bool)\b", it)) for name, it in texts.items()}
        about = {
            "file": file,
            "line": line,
            "classes": [kind.__name__ for kind in kinds],
            "arguments": {},
            "declared": {name: found.pop() for name, found in scalars.items() if len(found) == 1},
        }
        seen = self._layers.setdefault((file, line, kinds[0]), about)["arguments"]
        for name in names[1:]:
            seen.setdefault(name, set()).add(type_of(values[name]))

    def _note_arguments(self, seen: _Function, frame: Any) -> None:
        names, varargs, keywords, values = inspect.getargvalues(frame)
        given = [(name, values[name]) for name in names if name in values]
        given += [(f"*{at}", item) for at, item in enumerate(values.get(varargs or "", ()))]
        given += [("**" + name, item) for name, item in values.get(keywords or "", {}).items()]
        _note(seen.arguments, given)
        for _, value in given:
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                _note(self._attributes.setdefault(type(value), {}), zip(value._fields, value))
        self._note_attributes(frame)
        while frame is not None:
            is_call = frame.f_code.co_name in ("forward", "_eager_call")
            owner = frame.f_locals.get("self") if is_call else frame.f_code
            if id(owner) not in seen.callers:
                seen.callers.append(id(owner))
            frame = frame.f_back

    def _note_attributes(self, frame: Any) -> None:
        owner = frame.f_locals.get("self")
        tables = getattr(owner, "__dict__", None)
        if isinstance(tables, dict):
            own = [item for item in tables.items() if item[0] not in _MODULE_OWN]
            for table in ("_buffers", "_parameters", "_modules"):
                own += tables.get(table, {}).items()
            seen = self._attributes.setdefault(type(owner), {})
            _note(seen, own)
            for name, value in own:
                is_a_list = isinstance(value, torch.nn.Module) and hasattr(value, "__len__")
                if is_a_list or type(value) is int:
                    numbers = seen.setdefault("#" + name, set())
                    if len(numbers) < _ITEMS:
                        numbers.add((len(value) if is_a_list else value,))

    def _note_first_parameters(self, owner: Any) -> None:
        if isinstance(owner, torch.nn.Module):
            for child, module in [("", owner), *vars(owner).get("_modules", {}).items()]:
                with contextlib.suppress(Exception):  # it may have none, or be half built
                    path = next(iter(torch.nn.Module.named_parameters(module)))[0]
                    self._first_parameters[type(owner), id(owner), child] = path


def _lookups(frame: Any) -> Iterator[tuple[str, Any]]:
    """Only tables are read, so that no property of the user's runs."""
    code = frame.f_code
    words = {*code.co_names, *(value for value in code.co_consts if isinstance(value, str))}
    roots = [(name, frame.f_globals[name]) for name in code.co_names if name in frame.f_globals]
    roots += [
        ("self." + name, value) for name, value in _members(frame.f_locals.get("self"), words)
    ]
    for name, root in roots:
        yield name, root
        yield from ((f"{name}.{key}", value) for key, value in _members(root, words))


def _members(owner: Any, words: set[str]) -> list[tuple[str, Any]]:
    table = owner
    if not issubclass(type(owner), dict):
        try:
            table = object.__getattribute__(owner, "__dict__")
        except AttributeError:
            return []
    get = dict.get if issubclass(type(table), dict) else type(table).get
    return [(word, get(table, word)) for word in words if get(table, word) is not None]


def _note(table: dict[str, set[Type]], items: Any) -> None:
    for name, value in list(items):
        table.setdefault(name, set()).add(type_of(value))
        if type(value) is torch.Size:  # a list to TorchScript, but not to torch.Tensor(...)
            table.setdefault("size:" + name, set()).add(("Size",))


def _listed(table: dict[str, set[Type]]) -> dict[str, list[Type]]:
    return {name: sorted(types, key=repr) for name, types in table.items()}
