"""A call after the warm-up stalls, because the inputs changed and the JIT compiled again.

A plan is specialized to the shapes, dtypes and `requires_grad` that it was profiled with. Other
inputs take a fallback, which is itself profiled, and optimized one call later. So the spike is
often the second call after the change. The finding says what changed, and when.

It is reported when one of the first three calls with new inputs takes 10 times as long as calls
with like inputs, and loses 15 ms, waits for a core aside. The very first must lose 0.15 s, since
new inputs honestly cost some setting up. Both limits are scaled by the machine's speed, as for
`warmup-stall`. Where there are samples they must show the optimizer, unless cuDNN's benchmark is
on. Calls with smaller inputs are scaled up first, so honest work on a larger input is no finding.

Stalls at each new length:

```python
for length in lengths:
    model(torch.randn(1, 8, length))
```

Stalls once:

```python
torch.jit.set_fusion_strategy([("DYNAMIC", 1)])  # before the first call
```
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from jitviz.analysis.workload import expected_seconds, slowness_of, warm_up_positions
from jitviz.common.units import counted, duration, listed
from jitviz.record.finding import Finding
from jitviz.record.profile import Profile
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.record.value_summary import ValueSummary
from jitviz.rules import causes, proofs
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule

_LOST_BY_THE_FIRST = 0.15
_LOST_BY_A_LATER = 0.015
"""Both are for the reference machine. There, compiling one small fused kernel takes 25 ms."""
_NEIGHBOURS = 200
_NAMED_CALLS = 4


class _Spike(NamedTuple):
    call: Call
    usual: float
    changed_at: Call
    change: str


def find(case: Case) -> Iterator[Finding]:
    for calls in case.calls_by_callable.values():
        if spikes := list(_spikes(case.run, calls)):
            yield _finding(case, spikes)


def _spikes(run: Run, calls: list[Call]) -> Iterator[_Spike]:
    early, slowness = warm_up_positions(calls), slowness_of(run)
    suspects = {
        at
        for at, call in enumerate(calls)
        if at not in early and _may_have_compiled(run, call, slowness)
    }
    first_seen: dict[Hashable, list[int]] = {}
    for at, call in enumerate(calls if suspects else ()):
        seen = first_seen.setdefault(_signature(call), [])
        seen += [at] if len(seen) < call.warm_up_calls else []
    for at in sorted(suspects):
        call, seen = calls[at], first_seen[_signature(calls[at])]
        if at not in seen or not seen[0]:
            continue
        near = range(max(at - _NEIGHBOURS, early[1] + 1), min(at + _NEIGHBOURS, len(calls)))
        again = [calls[n] for n in near if n > at and calls[n].inputs == call.inputs]
        usual = expected_seconds(call, again or [calls[n] for n in near if n != at])
        if usual is None and causes.is_optimizer(run.profile_of(call)):  # no other has its dtype
            usual = min(each.seconds for each in calls)
        floor = slowness * (_LOST_BY_THE_FIRST if at == seen[0] else _LOST_BY_A_LATER)
        if usual and causes.own_seconds(run, call) >= max(10 * usual, usual + floor):
            new = calls[seen[0]]
            yield _Spike(call, usual, new, listed(_changes(calls[seen[0] - 1], new)))


def _may_have_compiled(run: Run, call: Call, slowness: float) -> bool:
    if not call.returned or call.seconds < _LOST_BY_A_LATER * slowness:
        return False
    if call.cudnn.get("benchmark") and "gpu" in run.environment:
        return True
    return call.optimize is not False and causes.is_optimizer(run.profile_of(call)) is not False


def _tensors(call: Call) -> list[ValueSummary]:
    return [tensor for summary in call.inputs for tensor in summary.tensors()]


def _signature(call: Call) -> Hashable:
    return tuple(_tensors(call)), call.grad


def _changes(old: Call, new: Call) -> Iterator[str]:
    before, after = _tensors(old), _tensors(new)
    if len(before) != len(after):
        yield f"the number of tensors changed from {len(before)} to {len(after)}"
    for at, pair in enumerate(zip(before, after, strict=False), start=1):
        whose = "the input's" if len(after) == 1 else f"input tensor {at}'s"
        for aspect in ("shape", "dtype", "device", "requires_grad"):
            was, now = (getattr(each, aspect) for each in pair)
            if was != now:
                was, now = (list(each) if isinstance(each, tuple) else each for each in (was, now))
                yield f"{whose} {aspect} changed from {was} to {now}"
    if old.grad != new.grad:
        yield f"the grad mode changed from {old.grad} to {new.grad}"


def _finding(case: Case, spikes: Sequence[_Spike]) -> Finding:
    first, named = spikes[0], spikes[:_NAMED_CALLS]
    profile = Profile.merged(case.run.profile_of(spike.call) for spike in spikes)
    more = [f"{counted(len(spikes) - len(named), 'other')}"] if len(spikes) > len(named) else []
    numbers = listed([*(spike.call.index for spike in named), *more])
    lines = (
        f"call {each.call.index}: {duration(each.call.seconds)} against {duration(each.usual)}; "
        f"at call {each.changed_at.index} {each.change}"
        for each in spikes
    )
    return Finding(
        severity="warning",
        message=(
            f"Call{'s' * (len(spikes) > 1)} {numbers} of {first.call.callable} took "
            f"{'up to ' * (len(spikes) > 1)}{duration(max(s.call.seconds for s in spikes))}, where "
            f"like calls take {duration(first.usual)}. At call {first.changed_at.index} "
            f"{first.change}.{causes.cause(profile)}"
        ),
        remedy=(
            "Switch the fuser off, or let it specialize less, or pad the inputs to a few shapes "
            "and make those calls at start-up."
        ),
        location=case.location(first.call.location),
        evidence="\n".join(
            [*itertools.islice(lines, 12), causes.sampled_evidence(case.run, profile)]
        ).strip(),
        calls=tuple(spike.call.key for spike in spikes),
        settings=case.with_settings(fuser=False),
        alternatives=(
            case.with_settings(fusion_strategy="DYNAMIC:1"),
            case.with_settings(optimize=False),
        ),
    )


RULE = Rule(find, symptom="stall", proof=proofs.by_the_slowest_call)
