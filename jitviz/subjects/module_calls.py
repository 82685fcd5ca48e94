"""The end of a live module's script, which compiles and calls it, written as a person would."""

from __future__ import annotations

import dataclasses
import inspect
import keyword
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from jitviz.errors import JitvizError
from jitviz.subjects.inputs import CallInputs, Inputs, call_loop
from jitviz.subjects.user_names import Variables, spelling_of
from jitviz.worker.torchscript import live

_MADE = {"script": "scripted", "trace": "traced", "compile": "compiled", "export": "exported"}


class Driver(NamedTuple):
    module: str
    calls: str
    """The variables that the saved module and `values` are loaded into."""
    values: list[Any]
    set_up: str
    """Lines that only jitviz needs, since the user has these variables."""
    code: str
    spelled: dict[str, str]
    """For each variable that `code` reads, Python that gives it in the notebook, if known."""


class _Named(NamedTuple):
    values: list[Any]
    """For each call, its inputs in the order of the names. Without names, its args and kwargs."""
    names: tuple[str, ...] = ()
    keywords: int = 0
    """How many of the last names are passed by keyword."""


def driver_of(
    target: Any,
    given: Any,
    inputs: Inputs,
    capture: str,
    rounds: int | None,
    taken: Collection[str],
    options: str = "",
) -> Driver:
    """`given` is `target` as the user passed it. No variable here may replace one of `taken`.

    `options` are the keywords of torch.compile, after a comma. No `capture` compiles nothing.
    """
    inputs = _of_one_mode(target, inputs) if capture == "export" else inputs
    calls = [live.detached(call) for call in inputs.calls]
    first = inputs.calls[0] if calls else ((), {})
    spelling, variables = spelling_of(given, *first), Variables(taken)
    own = spelling.model if given is target else spelling_of(target, (), {}).model
    stem = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", live.name_of(target)).lower()
    module = own if own.isidentifier() else variables.new(stem, f"my_{stem}")
    spelled = {module: own or (spelling.model and f"{spelling.model}._orig_mod")}
    words = dict(spelling.kwargs)
    named = _named(target, calls, capture == "trace")
    if named.names:
        texts = [*spelling.args, *(words[name] for name in named.names[len(spelling.args) :])]
    else:
        pairs = ", ".join(f"{name!r}: {text}" for name, text in words.items())
        texts = [f"({''.join(f'{text}, ' for text in spelling.args)})", f"{{{pairs}}}"]
        texts = texts if all((*spelling.args, *words.values())) else ["", ""]
    names = []
    for wish, text in zip(named.names or ("args", "kwargs"), texts, strict=True):
        is_theirs = text.isidentifier() and not keyword.iskeyword(text)
        is_free = is_theirs and text not in (*taken, *spelled)
        names.append(text if is_free else variables.new(wish, f"example_{wish}"))
        spelled[names[-1]] = text
    every, unpacked = variables.new("calls"), ", ".join(names)
    made = variables.new(f"{_MADE[capture]}_{module}") if capture else module
    arguments, way = _ways(named, names, module, options)
    modes = inputs.modes_for(getattr(target, "training", None))
    set_up = [f"{unpacked} = {every}[0]"] if calls else []
    if len({mode.training for mode in modes}) == 1 and modes[0].training is not None:
        set_up.append(f"{module}.train({modes[0].training})")
        modes = [mode._replace(training=None) for mode in modes]
    lines = [f"{made} = {way[capture]}"] if capture else []
    lines += call_loop(made, arguments, unpacked, every, len(calls), rounds, modes) if calls else []
    set_up_text, code = ("".join(f"{line}\n" for line in part) for part in (set_up, lines))
    return Driver(module, every, named.values, set_up_text, code, spelled)


def _of_one_mode(module: Any, inputs: Inputs) -> Inputs:
    """An exported program is of training mode or of eval mode for good."""
    found = {mode.training for mode in inputs.modes}
    if len(found) < 2:
        return inputs
    kept = [at for at, mode in enumerate(inputs.modes) if mode.training == module.training]
    calls, modes = (tuple(part[at] for at in kept) for part in (inputs.calls, inputs.modes))
    return dataclasses.replace(inputs, calls=calls, modes=modes)  # type: ignore[arg-type]


def _named(target: Any, calls: Sequence[CallInputs], traces: bool) -> _Named:
    if len({(len(args), *sorted(kwargs)) for args, kwargs in calls}) != 1:
        if traces and any(kwargs for _, kwargs in calls):
            raise JitvizError(
                "These calls pass different keywords, and a trace takes the same ones each time. "
                'Give it those of one kind, or use capture="compile".'
            )
        return _Named(list(calls))
    args, kwargs = calls[0]
    parameters = inspect.signature(getattr(target, "forward", target)).parameters.values()
    own = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    follow_on = sorted(own[len(args) : len(args) + len(kwargs)]) == sorted(kwargs)
    keys = own[len(args) : len(args) + len(kwargs)] if follow_on else list(kwargs)
    names = (*(*own, *(f"input_{n + 1}" for n in range(len(own), len(args))))[: len(args)], *keys)
    are_names = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
    if not names or not are_names or len({*names}) < len(names):
        return _Named(list(calls))
    values = [(*args, *map(kwargs.get, keys)) for args, kwargs in calls]
    keywords = 0 if traces and follow_on else len(keys)
    return _Named([each if names[1:] else each[0] for each in values], names, keywords)


def _ways(named: _Named, names: list[str], module: str, options: str) -> tuple[str, dict[str, str]]:
    """The arguments of a call, and each way to compile the module."""
    arguments, traced, exported = "*{}, **{}".format(*names, ""), names[0], ", ".join(names)
    if named.names:
        count = len(names) - named.keywords
        pairs = list(zip(named.names, names, strict=True))
        arguments = ", ".join([*names[:count], *(f"{key}={name}" for key, name in pairs[count:])])
        ordered = f"({names[0]},)" if count == 1 else f"({', '.join(names[:count])})"
        entries = [f'"{key}": {name}' for key, name in pairs]
        traced = f"example_kwarg_inputs={{{', '.join(entries)}}}" if named.keywords else ordered
        exported = f"{ordered}, {{{', '.join(entries[count:])}}}" if named.keywords else ordered
    return arguments, {
        "script": f"torch.jit.script({module})",
        "trace": f"torch.jit.trace({module}, {traced})",
        "compile": f"torch.compile({module}{options})",
        "export": f"torch.export.export({module}, {exported}).module()",
    }
