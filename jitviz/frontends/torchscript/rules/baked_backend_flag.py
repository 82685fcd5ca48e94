"""A cuDNN flag is a constant in the graph, so `torch.backends.cudnn` no longer has a say.

Tracing writes `benchmark`, `deterministic`, `enabled` and `allow_tf32` into each convolution as
they stood at the time. Before torch 2.4, batch norm obeys its `enabled` so too. A model traced with
`benchmark` off can stay on a slow kernel whatever is set later.

It is a note. It is a warning once a call asks for another value, or if the script itself sets a
flag and then saves a trace that has it: the program that loads the file cannot change it. Saving to
a buffer that the script loads again does not count. `jitviz repair` frees the convolutions of a
saved model.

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
from dataclasses import dataclass, replace
from typing import ClassVar

from jitviz.common.units import counted, listed
from jitviz.frontends.torchscript.rules import scripting_instead
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.record.settings import overrides
from jitviz.record.span import Call
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.entry import Baked, Entry
from jitviz.rules.rule import Rule

_DEFAULTS = {"benchmark": False, "deterministic": False, "enabled": True, "allow_tf32": True}


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    KIND: ClassVar = "saved model"
    span: int
    graph: int | None
    is_a_buffer: bool
    flags_set: dict[str, Site | None]
    """The latest line that had assigned to each of cuDNN's flags by then."""


def find(case: Case) -> Iterator[Finding]:
    for entry in case.entries:
        baked = [each for each in entry.baked("backend flag") if _is_obeyed(case, each)]
        ignored = _first_ignored(entry, baked)
        if ignored:
            yield _ignored(case, entry, baked, ignored)
        elif shipped := _saved_with_own_flags(case, entry, baked):
            yield shipped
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


def _last_save(run: Run, entry: Entry) -> SavedModel | None:
    """Of a model that was traced here, for another program."""
    kinds = {build.kind: build.id for build in run.builds}  # the last of each
    if "trace" not in kinds or entry.graph.provenance.steps[:1] == ("load",):
        return None
    saves = [
        saved
        for saved in run.observed(SavedModel)
        if saved.graph == entry.key
        and not (saved.is_a_buffer and kinds.get("load", -1) > saved.span)
    ]
    return saves[-1] if saves else None


def _saved_with_own_flags(case: Case, entry: Entry, baked: list[Baked]) -> Finding | None:
    saved = _last_save(case.run, entry) if baked else None
    if saved is None:
        return None
    lines = {flag: case.own_site([site]) for flag, site in saved.flags_set.items() if site}
    ours = {name.partition("cudnn_")[2] for name in overrides(case.run.settings)}

    def is_the_scripts(constant: Baked) -> bool:
        flag, value = _flag(constant), constant.summary.value
        if flag in lines:
            return lines[flag] is not None
        # cudnn.flags() and use_deterministic_algorithms() assign to nothing.
        return flag not in ours and value != _DEFAULTS.get(flag, value)

    own = [c for c in baked if not c.is_torchs_own and is_the_scripts(c)]
    if not own:
        return None
    values = dict.fromkeys(f"{_flag(constant)}={constant.summary.value}" for constant in own)
    save_line = next((s.location for s in case.run.other_spans if s.id == saved.span), None)
    line = next(filter(None, (lines.get(_flag(constant)) for constant in own)), save_line)
    finding = entry.finding(
        own,
        f"saved at {save_line}" if save_line else "",
        severity="warning",
        message=(
            f"{entry.name} is saved with cuDNN's {listed(values)} baked in, so a program that "
            f"loads it cannot change that. The script sets the flag, and tracing made it a "
            f"constant in {_nodes(own)}."
        ),
        remedy=(
            scripting_instead.advice(case, entry, "A scripted model obeys the flags at each call. ")
            + "jitviz repair makes a saved model's convolutions obey them. If the baked value is "
            "the one that you want, ignore this rule."
        ),
        settings=scripting_instead.settings(case, entry),
    )
    return (
        replace(finding, location=case.location(line), source_line=line.text) if line else finding
    )


def _proof(before: Run, after: Run, names: set[str]) -> str:
    saved = [
        after.graphs.get(-1 if s.graph is None else s.graph) for s in after.observed(SavedModel)
    ]
    if saved and all(saved) and not any(build.kind == "trace" for build in after.builds):
        return "the saved model is no longer a trace, so it reads cuDNN's flags at each call"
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
