"""How much of a long script a rerun needs, if it only compares or profiles what is typical."""

from __future__ import annotations

from collections import Counter

from jitviz.record.run import Run

_FIRST_CALLS = 32
_CALLS_OF_A_KIND = 3
_MARGIN = 64


def telling_calls(run: Run, wanted: tuple[str, int] | None = None) -> int | None:
    """The script's calls up to the last that shows anything new. None for all of them.

    That is an early call, one of a new kind, the `wanted` one, or one before a build.
    """
    calls = [call for call in run.calls if call.origin == "script"]
    if run.outcome != "finished" or len(calls) < 2 * _MARGIN:
        return None
    firsts = {(span.category, span.name): span for span in reversed(run.other_spans)}
    latest = max((span.started for span in (*firsts.values(), *run.builds)), default=0.0)
    seen: Counter[object] = Counter()
    needed = 0
    for count, call in enumerate(calls, start=1):
        # Calls of one context share their inputs' description.
        kind = call.callable, id(call.inputs), call.grad, call.location
        seen[kind] += 1
        is_new = call.index <= _FIRST_CALLS or seen[kind] <= _CALLS_OF_A_KIND
        if is_new or call.key == wanted or call.started < latest:
            needed = count
    return needed + _MARGIN if needed + _MARGIN < len(calls) else None
