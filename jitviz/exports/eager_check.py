"""A model's script, made to compare each call with the outputs that eager mode gave."""

from __future__ import annotations

import re

from jitviz.record.model_files import EXPECTED, differing_aspects
from jitviz.record.record import Record
from jitviz.render.templating import fill

_CALLS = re.compile(r"^(for .*\n(?: .*\n)+ +)(\S.*)\(\*args, \*\*kwargs\)\n\Z", re.MULTILINE)
_DEPEND_ON_THE_READER = ("device", "requires_grad")
"""These change with the machine or the grad mode, so they count only if they were the fault."""


def aspects_to_compare(record: Record) -> tuple[str, ...]:
    """Besides the values."""
    faulty = {each for at in range(len(record.runs)) for each in differing_aspects(record, at)}
    return "shape", "dtype", *(each for each in _DEPEND_ON_THE_READER if each in faulty)


def with_eager_check(source: str, record: Record) -> str:
    """`source` is that of subjects/model.py, which ends in the loop that calls the model.

    The call may stand in `with` blocks, for settings and a timer.
    """
    found = _CALLS.search(source)
    if found is None:
        return source
    return (
        fill(
            "exports/eager_check.py.jinja",
            before=source[: found.start()].rstrip("\n"),
            loop=found[1],
            callee=found[2],
            expected=EXPECTED,
            aspects=aspects_to_compare(record),
        )
        + "\n"
    )
