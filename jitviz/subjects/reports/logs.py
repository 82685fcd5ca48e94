"""What a report quotes besides errors: Dynamo's logs, and a debugger's native stack."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from jitviz.patches.draft import is_installed
from jitviz.record.compilation import Break, Change
from jitviz.record.graph import Site
from jitviz.record.quotation import QuotedRecompile
from jitviz.subjects.reports.tracebacks import frames_in
from jitviz.worker.compile.guard_text import read_guard

_RECOMPILING = re.compile(r"Recompiling function (\S+) in (.+?)(?::(\d+)|', |$)", re.MULTILINE)
_LIMIT = re.compile(r"hit config\.\w+_limit \((\d+)\)")
_FUNCTION = re.compile(r"function: +'(.+?)' \((.+):(\d+)\)")
_GUARD = re.compile(
    r"(?m)(?:^\s*(?:- |last reason: |reasons: +)|guard failure: )(?:\d+/\d+: )?(?!User stack| )"
    r'(.+?)(?:"\))?$'  # the oldest logs print a tuple
)
_RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+)_at_\d+")
_VARIABLE = re.compile(r"(?<![\w.])(?!(?:tensor|not|expected|type|of) )[A-Za-z_]\w*\b(?!\()")
_COMMENT = re.compile(r"# (?:(.+?) +# )?(\S+):(\d+) in ")
_BREAK = re.compile(
    r"Graph break in user code at (.+):(\d+)|Graph break(?::| from) (?!from user)(.+)"
    r"""|^\s*Break Reason \d+:|\breason=(['"]).*, user_stack="""  # as explain() prints it
)
_FRAME_SUMMARY = re.compile(r"<FrameSummary file (.+?), line (\d+) in ([\w<>]+)>")
_BEFORE_THE_REASON = re.compile(
    r"^\s*(Graph [Bb]reak( from|:| Reason:)|(Break Reason \d+:\s*)?Reason:|reason=.) *"
    r"(Unsupported: |Encountered graph .*)?"
)
_NAME = r"((?:\(anonymous namespace\)::|\w+::)+~?\w+)"
# A line of C++ source has such names too, but no frame's number and no place.
_NATIVE = re.compile(
    rf"\s*(?:(?:frame )?#?\d+:? +(?:0x[0-9a-f]+ in )?|(?=.* \(\S+\.(?:so|cpp|h)\b\S*\)$))"
    rf"{_NAME}(?!.*[;{{]$)"
)
_FEWEST_FRAMES = 3


class Entry(NamedTuple):
    lines: range
    text: str


def entries_in(lines: Sequence[str]) -> list[Entry]:
    """Each recompilation, limit and graph break, up to the next one or to the prose after it."""
    heads = (_RECOMPILING, _LIMIT, _BREAK)
    starts = [at for at, line in enumerate(lines) if any(h.search(line[:2000]) for h in heads)]
    found = []
    for start, following in zip(starts, [*starts[1:], len(lines)], strict=False):
        ends = (
            at
            for at in range(start + 1, following)
            if lines[at].lstrip().startswith(("```", "Traceback (most"))
            or (not lines[at - 1] and re.match(r"\S", lines[at]) and not _goes_on(lines, at))
        )
        stop = next(ends, following)
        found.append(Entry(range(start, stop), "\n".join(lines[start:stop])))
    return found


def _goes_on(lines: Sequence[str], at: int) -> bool:
    is_a_heading = re.match(r"User code traceback|Stack variable|Graph [Bb]reak", lines[at])
    return bool(is_a_heading or "Explanation:" in "".join(lines[at + 1 : at + 2]))


def recompiles_in(entries: Sequence[Entry]) -> Iterator[QuotedRecompile]:
    for entry in entries:
        function = _RECOMPILING.search(entry.text) or _FUNCTION.search(entry.text)
        guard, limit = _GUARD.search(entry.text), _LIMIT.search(entry.text)
        if function and not _BREAK.search(entry.text):
            yield QuotedRecompile(
                function=_RESUMED.sub(r"\1", function[1]),
                site=Site(function[2], int(function[3] or 0)),
                change=_change(guard[1]) if guard else None,
                limit=int(limit[1]) if limit else None,
            )


def _change(guard: str) -> Change:
    """The worker looks the value up. Here there is only what the guard's text gives away."""
    if listed := re.match(r"""\[+(["'])(.+?)\1[,\]]""", guard):  # as the oldest logs have it
        guard = listed[2]
    # A newer log has `x` for `L['x']`.
    is_short = not re.search(r"[LG]\['|GLOBAL_STATE", guard.partition(" # ")[0])
    fields = read_guard(_VARIABLE.sub(r"L['\g<0>']", guard, count=1) if is_short else guard)
    now, comment = re.search(r"actual (\w+)", guard), _COMMENT.search(guard)
    numbers = {"int": r"-?\d+", "float": r"-?[\d.]+(e-?\d+)?", "bool": "True|False"}
    kinds = (name for name, form in numbers.items() if re.fullmatch(form, fields["was"]))
    is_a_weight = fields["kind"] == "size" and "._parameters[" in guard
    has_a_line = (
        comment and fields["kind"] not in ("size", "stride") and "_dynamo" not in comment[2]
    )
    more = {
        "span": 0,
        "now": now[1] if now and fields["kind"] in ("size", "rank") else "",
        "type": next(kinds, "") if fields["kind"] == "value" else "Parameter" * is_a_weight,
        "is_attribute": fields["subject"].startswith("self."),
        "site": (comment[2], int(comment[3]), comment[1] or "") if comment and has_a_line else None,
    }
    return msgspec.convert(fields | more, Change)


def breaks_in(entries: Sequence[Entry]) -> Iterator[Break]:
    for entry in entries:
        if (head := _BREAK.search(entry.text)) is None:
            continue
        # In an older log, the first frame is on the line of the reason.
        text = re.sub(r"from user code at:? *", "\n", entry.text)
        text = _FRAME_SUMMARY.sub(r'\n  File "\1", line \2, in \3\n\n', text)
        text = re.sub(r"""['"], user_stack=\[""", "", text)
        stack = [frame.site for frame in frames_in(text.rpartition("User code traceback")[2])]
        stack = stack or (
            [Site(head[1], int(head[2]), "", is_installed(head[1]))] if head[1] else []
        )
        rest = text[text.index("\n") + 1 :] if head[1] and "\n" in text else text[head.start() :]
        said = _BEFORE_THE_REASON.sub("", rest).strip()
        if said:
            yield Break(
                span=0,
                kind=said.partition("\n")[0].removesuffix(", consider setting:")[:200],
                said=said[:1200],
                stack=tuple(site for site in stack[::-1] if not site.in_torch),
                inside=stack[-1] if stack else None,
            )


def native_stack_in(lines: Sequence[str]) -> tuple[str, ...]:
    """The first that passes through torch, outermost first. Debuggers print the reverse."""
    frames: list[str] = []
    for line in [*lines, "."]:
        if found := _NATIVE.match(line):
            frames.append(found[1].replace("(anonymous namespace)::", ""))
        elif line and not re.match(r"\s|#?\d+ |frame #", line):
            is_torchs = any(frame.startswith(("torch::", "at::")) for frame in frames)
            if is_torchs and len(frames) >= _FEWEST_FRAMES:
                return tuple(dict.fromkeys(frames[::-1]))
            frames = []
    return ()
