"""A record as the JSON that schema.py declares, and back."""

from __future__ import annotations

import dataclasses
import json
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from jitviz.common.units import counted
from jitviz.record.format.consistency import Inconsistent
from jitviz.record.format.schema import ADDED, OBJECTS
from jitviz.record.graph import Graph
from jitviz.record.record import Checked, Record
from jitviz.record.run import MAX_CALLS, Run
from jitviz.record.settings import Settings, overrides
from jitviz.record.span import Call

_Type = TypeVar("_Type")
_CALL_TYPES = {name: typing.get_type_hints(Call)[name] for name in OBJECTS[Call]}


class TooLarge(Exception):
    """The message says what there is too much of."""


def as_json(value: object) -> bytes:
    # The json module, since it keeps infinities and file names that are no UTF-8.
    return json.dumps(value, separators=(",", ":"), default=_stored).encode()


def typed(plain: object, kind: type[_Type]) -> _Type:
    return msgspec.convert(plain, kind, str_keys=True)


def encoded(record: Record) -> tuple[bytes, list[bytes]]:
    """The record, and each distinct graph, which it refers to by position."""
    _count_calls(run.calls for run in record.runs)
    graphs: dict[bytes, int] = {}

    def position_of(graph: Graph) -> int:
        return graphs.setdefault(as_json(graph), len(graphs))

    def stored_run(run: Run) -> dict[str, Any]:
        failure = run.failure
        return _stored(run) | {
            "calls": list(_changes(run.calls)),
            "graphs": {key: position_of(graph) for key, graph in run.graphs.items()},
            "plans": {name: position_of(graph) for name, graph in run.plans.items()},
            "observations": [each for each in run.observations if each.is_saved],
            "failure": failure and _stored(failure) | {"span": failure.span and failure.span.id},
        }

    runs, checked = list(map(stored_run, record.runs)), record.checked
    stored_check = checked and _stored(checked) | {"graph": position_of(checked.graph)}
    return as_json(_stored(record) | {"runs": runs, "checked": stored_check}), list(graphs)


def _stored(value: Any) -> dict[str, Any]:
    """One object. json does the rest, and makes an array of a named tuple."""
    if isinstance(value, Settings):
        return overrides(value)
    added = {name: getattr(value, name) for name in ADDED.get(type(value), ())}
    unset = [name for name, given in added.items() if not given and type(given) is not int]
    return {name: getattr(value, name) for name in OBJECTS[type(value)] if name not in unset}


class _FailureLink(msgspec.Struct):
    span: int | None


class _RunLinks(msgspec.Struct):
    """The parts of a run that are stored in another form than the record has them in."""

    settings: dict[str, Any]
    calls: list[dict[str, Any]]
    graphs: dict[int, int]
    plans: dict[str, int]
    failure: _FailureLink | None


class _CheckedLink(msgspec.Struct):
    graph: int


class _RemedyLink(msgspec.Struct):
    settings: dict[str, Any]


class _Links(msgspec.Struct):
    runs: list[_RunLinks]
    remedies: list[_RemedyLink]
    checked: _CheckedLink | None


def decoded(plain: Any, graph_at: Callable[[int], Graph]) -> Record:
    """Raises msgspec's ValidationError, or Inconsistent, for what is no record."""
    links = typed(plain, _Links)
    _count_calls(run.calls for run in links.runs)
    for each in links.runs + links.remedies:
        Settings(**each.settings)  # an unknown one is not skipped: a run would pass for another
    runs = [_run(*pair, graph_at) for pair in zip(plain["runs"], links.runs, strict=True)]
    checked = links.checked and plain["checked"] | {"graph": graph_at(links.checked.graph)}
    return dataclasses.replace(
        typed(plain | {"runs": (), "checked": None}, Record),
        runs=tuple(runs),
        checked=typed(checked, Checked) if checked else None,
    )


def _run(plain: Any, links: _RunLinks, graph_at: Callable[[int], Graph]) -> Run:
    failure = links.failure and plain["failure"] | {"span": None}
    run = dataclasses.replace(
        typed(plain | {"calls": (), "graphs": {}, "plans": {}, "failure": failure}, Run),
        calls=tuple(_calls(links.calls)),
        graphs={key: graph_at(position) for key, position in links.graphs.items()},
        plans={name: graph_at(position) for name, position in links.plans.items()},
    )
    if run.failure is None or links.failure is None or links.failure.span is None:
        return run
    for span in run.spans:
        if span.id == links.failure.span:
            return dataclasses.replace(run, failure=dataclasses.replace(run.failure, span=span))
    raise Inconsistent("a failure's span")


def _count_calls(calls_of_runs: Iterator[Sequence[object]]) -> None:
    if sum(map(len, calls_of_runs)) > MAX_CALLS:
        raise TooLarge(f"over {counted(MAX_CALLS, 'call')}")


def _changes(calls: Sequence[Call]) -> Iterator[dict[str, Any]]:
    """For each call, the fields that differ from those of the call before."""
    before = None
    for call in calls:
        values = ((name, getattr(call, name)) for name in _CALL_TYPES)
        yield {name: now for name, now in values if before is None or now != getattr(before, name)}
        before = call


def _calls(changes: list[dict[str, Any]]) -> Iterator[Call]:
    fields = _stored(typed(changes[0], Call)) if changes else {}
    for change in changes:
        for name in change.keys() & _CALL_TYPES.keys():
            fields[name] = typed(change[name], _CALL_TYPES[name])
        yield Call(**fields)
