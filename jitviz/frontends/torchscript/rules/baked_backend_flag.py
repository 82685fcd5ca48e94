"""A cuDNN flag is a constant in the graph, so `torch.backends.cudnn` no longer has a say.

Tracing writes `benchmark`, `deterministic`, `enabled` and `allow_tf32` into each convolution as
they stood at the time. Before torch 2.4, batch norm obeys its `enabled` so too. A model traced with
`benchmark` off can stay on a slow kernel whatever is set later.

It is a note, and a warning once a call asks for another value. `jitviz repair` frees the
convolutions of a saved model.

Has no effect:

```python
model = torch.jit.trace(conv, x)
torch.backends.cudnn.benchmark = True
```

Has:

```python
torch.backends.cudnn.benchmark = True
model = torch.jit.trace(conv, x)
```
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from jitviz.common.units import counted, listed
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.record.settings import overrides
from jitviz.record.span import Call
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.entry import Baked, Entry
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    for entry in case.entries:
        baked = [each for each in entry.baked("backend flag") if _is_obeyed(case, each)]
        ignored = _first_ignored(entry, baked)
        if ignored:
            yield _ignored(case, entry, baked, ignored)
        elif baked:
            values = dict.fromkeys(f"{_flag(each)}={each.summary.value}" for each in baked)
            yield entry.finding(
                baked,
                severity="note",
                message=(
                    f"{entry.name} has cuDNN's {listed(values)} as constants in "
                    f"{_nodes(baked)}, which ignore torch.backends.cudnn."
                ),
                remedy="Set the flags before the model is compiled, or use jitviz repair.",
            )


def _is_obeyed(case: Case, baked: Baked) -> bool:
    """From torch 2.4 a norm asks torch.backends.cudnn itself, whatever its argument says."""
    release = re.match(r"(\d+)\.(\d+)", case.run.environment.get("torch", ""))
    is_old = release is not None and (int(release[1]), int(release[2])) < (2, 4)
    return is_old or not baked.node.kind.endswith(("batch_norm", "instance_norm"))


def _flag(baked: Baked) -> str:
    return baked.argument.name.removeprefix("cudnn_")


def _nodes(baked: list[Baked]) -> str:
    return counted(len({each.frame.place(each.node) for each in baked}), "node")


def _overruled(call: Call, baked: list[Baked]) -> list[Baked]:
    return [b for b in baked if call.cudnn.get(_flag(b), b.summary.value) != b.summary.value]


def _first_ignored(entry: Entry, baked: list[Baked]) -> Call | None:
    kinds = {tuple(c.cudnn.items()): c for c in reversed(entry.calls) if c.origin == "script"}
    ignored = [call for call in kinds.values() if _overruled(call, baked)]
    return min(ignored, key=lambda call: call.index, default=None)


def _ignored(case: Case, entry: Entry, baked: list[Baked], call: Call) -> Finding:
    overruled = _overruled(call, baked)
    asked = {_flag(each): not each.summary.value for each in overruled}
    rows = [
        f"{flag:<14} asked at call time: {call.cudnn.get(flag)!s:<6} the kernel gets: {value}"
        for flag, value in dict.fromkeys((_flag(each), each.summary.value) for each in baked)
    ]
    retrace = {f"trace_cudnn_{flag}": on for flag, on in asked.items()}
    return entry.finding(
        overruled,
        "\n".join(rows),
        severity="warning",
        message=(
            f"{sentence(call)} asked for cuDNN's {listed(f'{k}={v}' for k, v in asked.items())}, "
            f"but the kernel gets {listed(f'{k}={not v}' for k, v in asked.items())}: "
            f"it is a constant in {_nodes(overruled)}."
        ),
        remedy=(
            "Set the flag before the model is compiled. For a saved model, jitviz repair makes "
            "convolutions obey it."
        ),
        calls=keys_of(call),
        settings=case.with_settings(**retrace) if entry.can_be_traced_again else None,
    )


def _proof(before: Run, after: Run, names: set[str]) -> str:
    calls = [call for call in after.calls if call.origin == "script" and call.graph in after.graphs]
    call = next((each for each in calls if each.callable in names), calls[0] if calls else None)
    if call is None:
        return ""
    changed = {name.partition("cudnn_")[2] for name in overrides(after.settings)}
    flags = [flag for flag in call.cudnn if flag in changed] or call.cudnn
    asked = listed(f"{flag}={call.cudnn[flag]}" for flag in flags)
    return f"call {call.index} asks for cuDNN's {asked}, and the kernel gets that"


# A flag may be baked just as it is wanted.
RULE = Rule(find, looks_at="graph", proof=_proof, a_note_means="harmless")
