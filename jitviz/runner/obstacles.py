"""Tell when a run failed because it was isolated, so that the script or a patch is not blamed."""

from __future__ import annotations

import os
import re

from jitviz.common.units import listed
from jitviz.record.isolation import Blocked, Isolated, Refused
from jitviz.record.run import Run
from jitviz.worker.isolation.network import REFUSAL

_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded")
_BY_AN_OVERLAY = re.compile(r"Read-only file system|Value too large for defined|cross-device link")
_BY_LANDLOCK = re.compile(
    r"Permission denied|jitviz cannot isolate|readonly database|unable to open"
)
_NO_NETWORK = re.compile(
    rf"{re.escape(REFUSAL)}|Connection refused|Network is unreachable|name resolution"
    r"|(?:ailed to|ouldn't|ould not) (?:connect|resolve)|HF_HUB_OFFLINE|[oO]ffline ?[mM]ode"
)
_LAST_WORDS = 2000
_NO_NAMESPACES = "This system offers no user namespaces, with which jitviz could keep that apart."


def blockage(run: Run) -> Blocked | None:
    if run.failure and _NO_ROOM.search(run.failure.traceback):
        return Blocked("room", "")
    blocked = next(iter(run.observed(Blocked)), None)
    if blocked is None and _has_overlays(run) and _BY_AN_OVERLAY.search(_said_in(run, None)):
        return Blocked("write", "")
    return blocked


def needs_a_mirror(run: Run) -> bool:
    blocked = blockage(run)
    return blocked is not None and blocked.why == "write" and _has_overlays(run)


def lacks_the_network(run: Run, leading: Run | None) -> bool:
    is_refused = bool(run.observed(Refused))
    if run.outcome == "timed-out":  # it may be trying again and again
        return is_refused and not run.unfinished and not _ends_like(run, leading)
    if run.outcome not in ("raised", "crashed") or _ends_like(run, leading):
        return False
    is_outside_torch = not (run.failure and run.failure.span) and not run.unfinished
    return is_outside_torch and (is_refused or bool(_NO_NETWORK.search(_said_in(run))))


def in_words(run: Run, leading: Run | None, has_network: bool, edited: list[str]) -> str:
    if blocked := blockage(run):
        return _of_a_blockage(blocked)
    if not has_network and lacks_the_network(run, leading):
        what = next((each.what for each in run.observed(Refused)), "use the network")
        return (
            f"The script could not be run again, because it has to {what}, and only its first run "
            "may. If repeating that does no harm, give --allow-network or allow_network=True."
        )
    if edited:
        return (
            f"The script could not be run again on the same data, because "
            f"{listed(map(os.path.basename, edited))} changed meanwhile. Try again."
        )
    is_new = leading is not None and run.failure and not _ends_like(run, leading)
    may_be_landlock = is_new and not _has_overlays(run) and not (run.failure and run.failure.span)
    if may_be_landlock and _BY_LANDLOCK.search(_said_in(run)):
        return _of_a_blockage(Blocked("write", ""))
    return ""


def _of_a_blockage(blocked: Blocked) -> str:
    if blocked.why == "room":
        return (
            "The run was stopped, because the temporary folder has no room for what it writes. No "
            "file was changed. Make room there, or set TMPDIR to a larger folder."
        )
    if blocked.why == "program":
        return (
            f"The script could not be run again, because it starts `{blocked.what}`, which might "
            f"change your files. {_NO_NAMESPACES} Take that line out while you debug."
        )
    return (
        "The script could not be run again, because it writes to "
        f"{blocked.what or 'a file by its absolute path, from native code or a child program'}. "
        f"{_NO_NAMESPACES} Write to a relative path while you debug."
    )


def _has_overlays(run: Run) -> bool:
    return any(each.by_overlay for each in run.observed(Isolated))


def _said_in(run: Run, last: int | None = _LAST_WORDS) -> str:
    return (run.failure.traceback if run.failure else "") + run.output[-last if last else 0 :]


def _ends_like(run: Run, other: Run | None) -> bool:
    ends = [
        (r.outcome, r.failure and (r.failure.type, r.failure.message)) for r in (run, other) if r
    ]
    return len(ends) == 2 and ends[0] == ends[1]
