"""Find the sizes at which a test in the user's code, such as `length > 512`, goes the other way.

The calls at other sizes show how far apart its two sides are, and so where they would meet.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import linecache
import operator
from typing import Any, Callable, Iterator, NamedTuple

from .. import lines, sites
from .unlike import Axis, Variation

_MAX_SIZES = 8
_OPERATORS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_HARMLESS_CALLS = ("size", "numel", "len", "int", "min", "max", "abs")
_WITH_EFFECTS = ("NamedExpr", "Yield", "YieldFrom", "Await", "Starred", "comprehension")
"""The last two may use up an iterator, as `min` and `max` may."""


class Test(NamedTuple):
    file: str
    line: int
    sides: Any
    """Code that gives both."""
    holds: Callable[[Any, Any], bool]


class Thresholds:
    """Is told of each call of one eager model, the example first."""

    def __init__(self) -> None:
        self._results: dict[Test, set[bool]] = collections.defaultdict(set)
        self._gaps: dict[Test, dict[Axis | None, dict[int, float]]] = {}
        """Its left side less its right, at their closest, by axis and size.

        The example is under None and 0."""
        self._tried: dict[tuple[Axis, int], bool] = {}
        """Whether the model took that size."""
        self._latest: list[tuple[Test, Any, Any]] = []
        self.uncrossed: list[Any] = []
        """The sites of the tests whose other side no call could reach."""

    def begin(self) -> lines.Listener:
        self._latest = []
        return self._on_an_event

    def _on_an_event(self, frame: Any, event: str, given: Any) -> None:
        file = frame.f_code.co_filename
        if event != "line" or not lines.is_the_users(file):
            return
        for test in _tests_in(file).get(frame.f_lineno, ()):
            with contextlib.suppress(Exception):  # the line itself may set a name first
                left, right = eval(test.sides, frame.f_globals, frame.f_locals)
                if type(left) in (int, float) and type(right) in (int, float):
                    self._latest.append((test, left, right))

    def note(self, variation: Variation, has_returned: bool) -> None:
        """After the call that `begin` was for."""
        axis, size = variation.resizes or (None, 0)
        if axis:
            self._tried[axis, size] = has_returned
        is_of_values = variation.kind == "values"
        gaps: dict[Test, float] = {}
        for test, left, right in self._latest if has_returned else ():
            self._results[test].add(test.holds(left, right))
            gaps[test] = min(gaps.get(test, left - right), left - right, key=abs)
        for test, gap in gaps.items():
            if variation.kind == "example":
                self._gaps[test] = {None: {0: gap}}
            elif test in self._gaps and axis:
                self._gaps[test].setdefault(axis, {})[size] = gap
            elif test in self._gaps and is_of_values and gap != self._gaps[test][None][0]:
                del self._gaps[test]  # it is no test of sizes

    def variations(self) -> Iterator[Variation]:
        """Each is to be called before the next is taken."""
        room = _MAX_SIZES
        for test, by_axis in list(self._gaps.items()):
            is_open = False
            for axis in list(filter(None, by_axis)):
                gaps = {axis.size: by_axis[None][0], **by_axis[axis]}
                guesses = _guesses(gaps, axis.size)
                for size in guesses:
                    is_needed = (axis, size) not in self._tried and len(self._results[test]) < 2
                    if is_needed and room and axis.is_affordable(size):
                        room -= 1
                        yield axis.resized(size)
                taken = [self._tried.get((axis, size)) for size in guesses]
                # Where the model itself refuses such a size, the other side does not matter.
                if taken and False not in taken:
                    is_open |= None in taken or _is_closing({**gaps, **by_axis[axis]})
            site = sites.site(test.file, test.line)
            if is_open and len(self._results[test]) < 2 and site not in self.uncrossed:
                self.uncrossed.append(site)


def _guesses(gaps: dict[int, float], size: int) -> list[int]:
    """Sizes at or past the threshold, the likeliest first."""
    slopes = {at: (gap - gaps[size]) / (at - size) for at, gap in gaps.items() if at != size}
    moved = [at for at, slope in slopes.items() if slope]
    if not moved:
        return []
    in_order = [gaps[at] for at in sorted(gaps)]
    wraps = in_order not in (sorted(in_order), sorted(in_order, reverse=True))
    # A quotient that is rounded down shows its slope from afar, and a remainder from nearby.
    slope = slopes[(min if wraps else max)(moved, key=lambda at: abs(at - size))]
    found = []
    with contextlib.suppress(OverflowError, ValueError):  # held against infinity
        root = round(size - gaps[size] / slope)
        steps = [1, -1] if root == size else [1 if root > size else -1, 0]
        found = [root + step for step in steps]
        if not wraps and any(abs(each - slope) > 1e-9 for each in slopes.values()):
            found.append(root * 5 // 4)
    return [each for each in dict.fromkeys(found) if each > 0 and each != size]


def _is_closing(gaps: dict[int, float]) -> bool:
    """Whether larger sizes still bring the two sides closer, as they never do a remainder's."""
    apart = [abs(gaps[size]) for size in sorted(gaps)]
    return apart == sorted(apart, reverse=True) and 0 < apart[-1] < apart[-2]


@functools.lru_cache(maxsize=None)
def _tests_in(file: str) -> dict[int, list[Test]]:
    found = collections.defaultdict(list)
    with contextlib.suppress(SyntaxError, ValueError):
        for line, left, right, holds in _comparisons(ast.parse("".join(linecache.getlines(file)))):
            both = ast.Expression(ast.Tuple([left, right], ast.Load()))
            if not any(map(_may_change_something, ast.walk(both))):
                code = compile(ast.fix_missing_locations(both), "<sizes>", "eval")
                found[line].append(Test(file, line, code, holds))
    return dict(found)


def _comparisons(node: ast.AST) -> Iterator[tuple[int, ast.expr, ast.expr, Any]]:
    """None that only decides whether to raise."""
    if isinstance(node, ast.Compare):
        for left, kind, right in zip([node.left, *node.comparators], node.ops, node.comparators):
            if type(kind) in _OPERATORS:
                yield node.lineno, left, right, _OPERATORS[type(kind)]
    elif isinstance(node, ast.Call) and len(node.args) == 2 and _name_of(node) in ("min", "max"):
        yield node.lineno, node.args[0], node.args[1], operator.lt
    children = list(ast.iter_child_nodes(node))
    is_a_check = isinstance(node, ast.If) and any(isinstance(c, ast.Raise) for c in children)
    if not isinstance(node, ast.Assert):
        for child in children[1:] if is_a_check else children:
            yield from _comparisons(child)


def _may_change_something(node: ast.AST) -> bool:
    """The sides are worked out a second time, also where the line itself would skip them."""
    if isinstance(node, ast.Call):
        iterates = _name_of(node) in ("min", "max") and len(node.args) == 1
        return _name_of(node) not in _HARMLESS_CALLS or (iterates and not _is_a_shape(node.args[0]))
    if isinstance(node, ast.Subscript):  # a wrong index on a GPU ends the process
        has_a_variable = any(isinstance(each, ast.Name) for each in ast.walk(node.slice))
        return has_a_variable and not _is_a_shape(node)
    return type(node).__name__ in _WITH_EFFECTS


def _is_a_shape(node: ast.AST) -> bool:
    """Or a part of one."""
    whole = node.value if isinstance(node, ast.Subscript) else node
    return getattr(getattr(whole, "func", whole), "attr", "") in ("shape", "size")


def _name_of(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))
