"""The warm-up is too short to be a stall, but a hundred times as long as a steady call.

That is how the JIT works, so it is a note. It matters where each call has a deadline, as in a
stream of audio. It is reported from 0.1 s, waits for a core aside. That limit is scaled by the
machine's speed, as for `warmup-stall`.
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.analysis.workload import expected_seconds, slowness_of, warm_up_positions
from jitviz.common.units import duration
from jitviz.record.finding import Finding
from jitviz.rules import causes, proofs
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.rule import Rule

_NOTICEABLE_SECONDS = 0.1
_TIMES = 100


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    noticeable = _NOTICEABLE_SECONDS * slowness_of(run)
    explained = {name for finding in case.found for name, _ in finding.calls}
    for name, calls in run.calls_by_callable.items():
        early = warm_up_positions(calls)
        own = (calls[at] for at in early if calls[at].returned and calls[at].origin == "script")
        own = (call for call in own if call.id not in run.compiling_calls)
        call = max(own, key=lambda each: causes.own_seconds(run, each), default=None)
        if call is None or name in explained or causes.own_seconds(run, call) < noticeable:
            continue
        steady = expected_seconds(call, calls[early[-1] + 1 :])
        if steady and causes.own_seconds(run, call) >= _TIMES * steady:
            yield Finding(
                severity="note",
                message=(
                    f"{sentence(call)} took {duration(call.seconds)}, against {duration(steady)} "
                    "once it is warm. A new model is set up, profiled and optimized in its first "
                    f"{call.warm_up_calls} calls.{causes.cause(run.profile_of(call))}"
                ),
                remedy="If the first answers must be quick, make these calls at start-up.",
                location=case.location(call.location),
                calls=keys_of(call),
            )


RULE = Rule(find, proof=proofs.by_the_slowest_call)
