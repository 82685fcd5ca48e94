"""A call is slow just after `requires_grad` or the grad mode has changed.

A plan is specialized to both. After a change the JIT profiles and optimizes a fallback, once. This
note explains a spike that is too small for `respecialization`: from 5 ms and 10 times the usual
call, in one of the first three calls after the change.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from jitviz.common.units import duration
from jitviz.record.finding import Finding
from jitviz.record.span import Call
from jitviz.rules import causes, proofs
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.rule import Rule

_NOTICEABLE_SECONDS = 0.005
_FIRST_CALLS = 500


def find(case: Case) -> Iterator[Finding]:
    explained = {key for finding in case.found for key in finding.calls}
    for all_calls in case.calls_by_callable.values():
        calls = [call for call in all_calls[:_FIRST_CALLS] if call.returned and call.optimize]
        seen = set(map(_grad_state, calls[:2]))
        for at, new in enumerate(calls):
            if _grad_state(new) in seen:
                continue
            seen.add(_grad_state(new))
            alike = [c for c in calls[at:] if (c.inputs, c.grad) == (new.inputs, new.grad)]
            spike = max(alike[: new.warm_up_calls], key=lambda call: call.seconds)
            others = [call.seconds for call in alike if call is not spike]
            usual = statistics.median_low(others) if others else spike.seconds
            seconds = causes.own_seconds(case.run, spike)
            if spike.key not in explained and seconds >= max(_NOTICEABLE_SECONDS, 10 * usual):
                what = "the grad mode" if new.grad != calls[at - 1].grad else "requires_grad"
                yield Finding(
                    severity="note",
                    message=(
                        f"{sentence(spike)} took {duration(spike.seconds)}, against "
                        f"{duration(usual)} for like calls. At call {new.index} {what} changed, "
                        "and the JIT makes a second plan for that, once."
                    ),
                    remedy="Warm the model up in each way that it will be called.",
                    location=case.location(spike.location),
                    calls=keys_of(spike),
                )
                break


def _grad_state(call: Call) -> object:
    return call.grad, tuple(t.requires_grad for each in call.inputs for t in each.tensors())


RULE = Rule(find, proof=proofs.by_the_slowest_call)
