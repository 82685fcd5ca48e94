"""Ask the front ends for the causes of a run's error, and place them in the text that ran."""

from __future__ import annotations

import re

from jitviz.analysis.errors import open_error
from jitviz.patches.candidates import Candidate, Editor, Evidence, editors
from jitviz.patches.draft import Draft
from jitviz.record.observation import Explanation
from jitviz.record.run import Run


def editors_for(run: Run) -> list[Editor]:
    """Those of the front ends that may know its error."""
    error = open_error(run)
    span = error and error.failure.span
    names = {span.frontend} if span else run.frontends or None
    return [editor for editor in editors(names) if error and editor.knows_errors]


def causes_in(evidence: Evidence) -> list[Candidate]:
    try:
        return [cause for each in editors_for(evidence.run) for cause in each.causes(evidence)]
    except Exception as error:  # a bug of ours must not cost the run
        reason = f"jitviz failed to look for the cause: {error!r}."
        return [Candidate(reason=reason, advice="That is a bug in jitviz. Please report it.")]


def explanation_of(cause: Candidate, found_in: Draft, ran: Draft) -> Explanation:
    """`found_in` has more edits than `ran`, whose line numbers the user knows."""
    source = ran.source(cause.file) if cause.file and cause.line else None
    line = found_in.line_in(ran, cause.file, cause.line) if source else 0

    def as_it_ran(quoted: re.Match[str]) -> str:
        return f'File "{quoted[1]}", line {found_in.line_in(ran, quoted[1], int(quoted[2]))}'

    return Explanation(
        reason=cause.reason,
        advice=cause.advice,
        location=ran.location(cause.file, line) if source else None,
        source_line="".join(source.lines[line - 1 : line]).strip()[:300] if source else "",
        module=cause.module,
        is_blocker=cause.is_blocker,
        torch_said=re.sub(r'File "(.+)", line (\d+)', as_it_ran, cause.torch_said),
    )
