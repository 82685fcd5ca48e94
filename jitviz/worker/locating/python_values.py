"""Find the Python value that a trace has baked in.

The model is traced again on its example and on the failing input, noting each time that a tensor
becomes a Python value. Many of those differ harmlessly. So the example's values are then forced on
the failing input, one line more each time, until the output goes wrong: that line is the cause.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import linecache
import re
import sys
import warnings
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch

from .. import lines, sites
from ..compare import values
from ..compare.compare import difference
from ..compare.copies import copied, copy_sharing_parameters
from ..describe import map_tensors
from ..jit import compat
from ..rng import Generators

_CONVERSIONS = ("bool", "int", "float", "index", "len", "iter", "item", "tolist", "numpy")
_CHECK = re.compile(r"\s*(assert|raise)\b")
_TEST = re.compile(r"\b(if|elif|while)\b")
_NUMBERS = ("int", "float", "item", "tolist", "numpy")
_SCALARS = (bool, int, float, str)
HOLDER = "model"
"""The name that the model has within what is traced."""


class Read(NamedTuple):
    """One value that Python took from a tensor, or from an attribute that has changed since."""

    kind: str
    name: str
    value: Any
    module: Any
    site: Any
    is_torchs: bool = False
    """Whether torch's own code read it, below that site."""


class Retrace(NamedTuple):
    reads: dict[Any, Read]
    result: Any
    """None if it raised."""
    traced: Any
    failed_a_check: bool = False


class Subject(NamedTuple):
    """An eager module or function, and one call of it."""

    eager: Any
    method: str
    args: Any
    kwargs: Any


def changed_attributes(before: Any, after: Any) -> dict[str, list[str]]:
    """By module path, the plain attributes and training flags that differ."""
    if not isinstance(after, torch.nn.Module):
        return {}
    earlier, found = dict(before.named_modules()), collections.defaultdict(list)
    for path, module in after.named_modules():
        was = vars(earlier.get(path, module))
        for name, value in vars(module).items():
            is_plain = isinstance(value, (*_SCALARS, torch.Tensor))
            if is_plain and name in was and not _is_same(value, was[name]):
                found[path].append(name)
    return found


def first_baked(example: Subject, failing: Subject, now: Retrace) -> dict[str, Any] | None:
    """`now` is the failing call, traced with `changed_attributes` watched."""
    watched = changed_attributes(example.eager, failing.eager)
    then = retrace(example, watched).reads
    by_line: dict[Any, list[Any]] = {}
    for key, read in now.reads.items():
        if key in then and not _is_same(read.value, then[key].value):
            by_line.setdefault((read.module, read.site), []).append(key)
    suspects = list(by_line.values())

    def goes_wrong(count: int) -> bool:
        free = set(itertools.chain(*suspects[count:]))
        forced = retrace(failing, watched, {k: r.value for k, r in then.items() if k not in free})
        if forced.result is None:  # a trace has no checks, and the next line may satisfy this one
            return not (forced.failed_a_check and free)
        return difference(forced.result, now.result, ("dtype", "values"))

    right, wrong = 0, len(suspects)
    if not suspects or not goes_wrong(wrong):
        return None
    while wrong - right > 1:
        middle = (right + wrong) // 2
        right, wrong = (right, middle) if goes_wrong(middle) else (middle, wrong)
    key = suspects[wrong - 1][0]
    read = now.reads[key]
    if read.kind == "bool" and read.site and read.site[2].startswith("while"):
        turns = [_turns(reads, key) for reads in (then, now.reads)]
        return dict(describe(read, read.value), kind="iter", was=turns[0], now=turns[1])
    return describe(read, then[key].value)


def branches_in(subject: Subject) -> tuple[int, list[Any]]:
    """How often a trace of it lets Python decide by a tensor, and the lines that decide by values.

    Sizes are tensors only while it is traced, so an eager call reads nothing but values.
    """
    on_values = list(filter(_decides, _eager_reads(subject, (subject.args, subject.kwargs))))
    traced = retrace(subject, {}).reads.values()
    # A line that tracing skips, as under `is_tracing()`, bakes nothing.
    baked = {read.site for read in traced}
    own = dict.fromkeys(read.site for read in on_values if read.site in baked and read.site)
    return sum(_decides(read) for read in traced if read.kind == "bool"), list(own)


def own_decisions(subject: Subject, by_sizes_too: bool) -> list[Any]:
    """The user's lines at which a trace keeps a branch or a loop's length."""
    on_values = {read.site for read in _eager_reads(subject, (subject.args, subject.kwargs))}
    traced = (read for read in retrace(subject, {}).reads.values() if read.site)
    # torch's own layers test sizes too, as a norm does to see that it has more than one value.
    reads = (r for r in traced if r.site in on_values or (by_sizes_too and not r.is_torchs))
    kept = (r for r in reads if _decides(r) or (r.kind in _NUMBERS and "range(" in r.site[2]))
    return list(dict.fromkeys(r.site for r in kept if lines.is_the_users(r.site[0])))


def one_way_branches(subject: Subject, other_inputs: Iterable[Any]) -> list[Any]:
    """The user's own `if`s on values that go the same way for all those inputs."""
    ways: dict[Any, set[str]] = collections.defaultdict(set)
    for at, inputs in enumerate([(subject.args, subject.kwargs), *other_inputs]):
        for read in filter(_decides, _eager_reads(subject, inputs)):
            is_own = read.site and lines.is_the_users(read.site[0]) and _TEST.search(read.site[2])
            if is_own and (not at or read.site in ways):  # a number shows nothing of its test
                ways[read.site].add(repr(read.value) if read.kind == "bool" else "")
        if all(len(seen) > 1 for seen in ways.values()):
            break
    return [site for site, seen in ways.items() if len(seen) < 2]


def _eager_reads(subject: Subject, inputs: Any) -> list[Read]:
    recorder, generators = Recorder(subject, {}, {}), Generators()
    with contextlib.suppress(Exception):
        recorder.call(*copied(inputs))
    generators.restore()
    return list(recorder.reads.values())


def _decides(read: Read) -> bool:
    """A check decides nothing, and nor does a test that only leads to `raise`."""
    file, number, text = (read.site or ("", 0, ""))[:3]
    is_a_test = read.kind == "bool" or (read.kind in _NUMBERS and _TEST.search(text))
    only_raises = _CHECK.match(text) or (
        text.startswith("if") and _CHECK.match(linecache.getline(file, number + 1))
    )
    return bool(is_a_test and not only_raises)


def describe(read: Read, was: Any) -> dict[str, Any]:
    about = {"kind": read.kind, "name": read.name, "module": read.module, "site": read.site}
    return dict(about, was=_spelled(was), now=_spelled(read.value))


def _turns(reads: dict[Any, Read], key: Any) -> str:
    """How often a `while` went round. Python compiles its test twice, so count by the line."""
    place = reads[key].module, reads[key].site
    tests = (each for each in reads.values() if (each.module, each.site) == place)
    return str(sum(each.value is True for each in tests))


def retrace(subject: Subject, watched: dict[str, list[str]], forced: Any = None) -> Retrace:
    recorder = Recorder(subject, watched, forced or {})
    args, kwargs = copied((subject.args, subject.kwargs))
    tensors: list[Any] = []
    map_tensors((args, kwargs), tensors.append)
    returned = []

    class Holder(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *given: Any) -> Any:
            inputs = iter(given)
            returned.append(recorder.call(*map_tensors((args, kwargs), lambda _: next(inputs))))
            outputs = (leaf for _, leaf in values.leaves(returned[0]) if torch.is_tensor(leaf))
            return tuple(outputs) or given

    holder, generators = Holder(), Generators()
    setattr(holder, HOLDER, recorder.eager)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            traced = compat.jit("trace")(holder, tuple(tensors), check_trace=False)
        return Retrace(recorder.reads, values.kept(returned[0]), traced)
    except Exception as error:
        return Retrace(recorder.reads, None, None, _is_from_a_check(error))
    finally:
        generators.restore()


class Recorder:
    """Calls a copy of the subject. Notes each read, and answers it from `forced` if it is there."""

    def __init__(self, subject: Subject, watched: dict[str, list[str]], forced: Any) -> None:
        self.reads: dict[Any, Read] = {}
        self._forced, self._method = forced, subject.method
        self._counts: dict[Any, int] = collections.Counter()
        self._is_listening = False
        is_module = isinstance(subject.eager, torch.nn.Module)
        self.eager = copy_sharing_parameters(subject.eager) if is_module else subject.eager
        modules = dict(self.eager.named_modules()) if is_module else {}
        self._paths = {id(module): path for path, module in modules.items()}
        for path in watched.keys() & modules.keys():
            kind = type(modules[path])
            properties = {name: self._attribute(path, name) for name in watched[path]}
            modules[path].__class__ = type(kind.__name__, (kind,), properties)

    def call(self, args: Any, kwargs: Any) -> Any:
        function = self.eager if self._method == "forward" else getattr(self.eager, self._method)
        with self._listening():
            return function(*args, **kwargs)

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        hooks: dict[str, Any] = {}
        for kind in _CONVERSIONS:
            name = kind if kind in ("item", "tolist", "numpy") else f"__{kind}__"
            hooks[name] = self._conversion(kind, getattr(torch.Tensor, name))
        data = torch.Tensor.data
        hooks["data"] = property(self._conversion("data", data.__get__), data.__set__)
        own = {name: vars(torch.Tensor).get(name) for name in hooks}
        for name, hook in hooks.items():
            setattr(torch.Tensor, name, hook)
        self._is_listening = True
        try:
            yield
        finally:
            self._is_listening = False
            for name, original in own.items():
                if original is None:
                    delattr(torch.Tensor, name)
                else:
                    setattr(torch.Tensor, name, original)

    def _conversion(self, kind: str, original: Callable[..., Any]) -> Callable[..., Any]:
        def convert(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            value, frame = original(tensor, *args, **kwargs), sys._getframe(1)
            # torch asks for an index too where the trace goes on following the size.
            if kind == "index" and "range(" not in _text(frame):
                return value
            if kind == "len":  # torch's own gives a tensor while it traces
                return self._note(kind, "", int(value), frame)
            if kind != "iter":
                return self._note(kind, "", value, frame)
            items = list(value)
            count = self._note(kind, "", len(items), frame)
            return itertools.islice(itertools.cycle(items), count)

        return convert

    def _attribute(self, path: str, name: str) -> property:
        def read(module: Any) -> Any:
            kind = "mode" if name == "training" else "attribute"
            return self._note(kind, name, vars(module)[name], sys._getframe(1), path)

        return property(read, lambda module, value: vars(module).__setitem__(name, value))

    def _note(self, kind: str, name: str, value: Any, frame: Any, module: Any = None) -> Any:
        if not self._is_listening or sites.is_ours(frame.f_code.co_filename):
            return value
        instruction, site = (frame.f_code, frame.f_lineno), None
        is_torchs = sites.in_torch(frame.f_code.co_filename)
        while frame and frame.f_code is not Recorder.call.__code__:
            file = frame.f_code.co_filename
            if site is None and not (sites.in_torch(file) or sites.is_ours(file)):
                site = sites.site(file, frame.f_lineno, _text(frame))
            if module is None and frame.f_code.co_varnames[:1] == ("self",):
                module = self._paths.get(id(frame.f_locals.get("self")))
            frame = frame.f_back
        if frame is None:  # another thread's
            return value
        place = instruction, kind, module, site
        self._counts[place] += 1
        key = *place, self._counts[place]
        self.reads[key] = Read(kind, name, value, module, site, is_torchs)
        return self._forced.get(key, value)


def _text(frame: Any) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()


def _is_from_a_check(error: Exception) -> bool:
    link: Any = error.__traceback__
    while link.tb_next:
        link = link.tb_next
    line = linecache.getline(link.tb_frame.f_code.co_filename, link.tb_lineno)
    return isinstance(error, AssertionError) or bool(_CHECK.match(line))


def _is_same(first: Any, second: Any) -> bool:
    if torch.is_tensor(first) and torch.is_tensor(second):
        return not difference(values.kept(first), values.kept(second), ("values",))
    if hasattr(first, "tobytes") and hasattr(second, "tobytes"):
        return bool(first.tobytes() == second.tobytes())
    return type(first) is type(second) and repr(first) == repr(second)  # NaN is itself too


def _spelled(value: Any) -> str:
    """Nothing for a tensor or an array."""
    if isinstance(value, float):
        return f"{value:.6g}" if value % 1 else repr(value)
    return repr(value)[:60] if isinstance(value, (*_SCALARS, list)) else ""
