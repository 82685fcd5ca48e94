"""`jitviz fix`."""

from __future__ import annotations

import json
import sys

import click

from jitviz.cli.progress import print_report, progress
from jitviz.experiments.pacing import uninterrupted
from jitviz.patches.saving import checked_output, patched_file, save_fix, saving_remark
from jitviz.render.report.json_report import json_report
from jitviz.render.report.report import fix_has_passed
from jitviz.render.report.terminal import printable
from jitviz.request import Request


def fix_script(request: Request, output: str | None, as_json: bool, verbose: bool) -> int:
    session = request.fixing()
    destination = None if output is None else checked_output(output, session.editable_draft())
    session.fix(request.settings)
    with progress() as paint:
        session.wait(lambda: paint(session.record, session.doing))
    with uninterrupted():
        record, draft = session.finished_record(), session.editable_draft()
        _, diff = patched_file(draft, record.patch, as_diff=True)
        # In a pipe, stdout has the diff alone. On a terminal the report shows it.
        prints_the_diff = diff and not (as_json or output or sys.stdout.isatty())
        if as_json:
            patch = record.patch.diff if record.patch else ""
            click.echo(json.dumps(json_report(record) | {"patch": patch}))
        else:
            print_report(record, verbose, on_stderr=bool(prints_the_diff))
        if prints_the_diff:
            click.echo(diff, nl=False)
        if destination:
            written = save_fix(record, draft, destination)
            click.echo(printable(saving_remark(destination, written)), err=True)
    return int(not fix_has_passed(record))
