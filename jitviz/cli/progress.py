"""What a run is doing, on stderr, so that stdout holds the result alone; then its report."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator

import click
from rich.console import Console
from rich.text import Text

from jitviz.graph.view.labels import clipped
from jitviz.record.record import Record
from jitviz.render.report.summary import activity
from jitviz.render.report.terminal import plain_report, printable, terminal_report

_WORTH_A_LINE_SECONDS = 1.0


@contextlib.contextmanager
def progress() -> Iterator[Callable[[Record, str], None]]:
    """What it yields takes the record, and what the session says that it is doing."""
    console = Console(stderr=True)
    reported: dict[tuple[int, str], float] = {}

    def paint(record: Record, doing: str) -> None:
        run = next((run for run in record.runs[-1:] if run.outcome == "running"), None)
        text = Text(clipped(printable(activity(run, doing) if run else doing), 200))
        span = run.unfinished if run else None
        if console.is_terminal:
            status.update(text)
        elif doing or span:  # in a log: a line for each stage, and ever fewer for a long span
            key = len(record.runs), str(span or doing.rpartition(", ")[0])
            seconds = span.seconds if span else math.inf
            if key not in reported and span:
                reported[key] = _WORTH_A_LINE_SECONDS
            if seconds > reported.get(key, 0.0):
                reported[key] = 4 * seconds
                console.print(text if span else Text(printable(doing)), soft_wrap=True)

    with console.status("starting") as status:
        yield paint


verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Add the stacks, the script's output and every remedy."
)


def print_report(record: Record, verbose: bool, on_stderr: bool = False) -> None:
    if (sys.stderr if on_stderr else sys.stdout).isatty():
        Console(stderr=on_stderr).print(terminal_report(record, not verbose))
    else:
        click.echo(plain_report(record, not verbose), err=on_stderr)
