"""What a run is doing, on stderr, so that stdout holds the result alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from jitviz.ir.labels import clipped
from jitviz.record.record import Record
from jitviz.render.summary import activity

_WORTH_A_LINE_SECONDS = 1.0


@contextlib.contextmanager
def progress(doing: Callable[[], str] = str) -> Iterator[Callable[[Record], None]]:
    console = Console(stderr=True)
    reported: dict[tuple[int, str], float] = {}

    def paint(record: Record) -> None:
        if not record.runs:
            return
        run = record.runs[-1]
        text = Text(clipped(activity(run, doing()), 200))
        if console.is_terminal:
            status.update(text)
        elif doing() and (len(record.runs), "") not in reported:
            reported[len(record.runs), ""] = 0.0
            console.print(Text(doing()), soft_wrap=True)
        elif span := run.unfinished:  # in a log: a line for each long span, ever more seldom
            key = len(record.runs), str(span)
            if span.seconds >= reported.get(key, _WORTH_A_LINE_SECONDS):
                reported[key] = 4 * span.seconds
                console.print(text, soft_wrap=True)

    with console.status("starting") as status:
        yield paint
