"""A call failed because its tensors are on more than one device.

torch's error names two devices and no tensor. The finding says which input, parameter or constant
is on which device at that call. Where [the CPU stands in for CUDA](running.md#without-a-gpu), a
second run looks for this, and gives a note if it cannot decide. For a model, `device=meta` stands
in for a GPU, though a few operators, such as `embedding`, do not check devices there.

Fails:

```python
model.to("cuda")(x)
```

Does not:

```python
model.to("cuda")(x.to("cuda"))
```
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from jitviz.analysis.endings import gist
from jitviz.common.units import listed
from jitviz.frontends.torchscript.rules import devices, scripting_instead
from jitviz.record.finding import Finding
from jitviz.record.quotation import QuotedError
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.record.stand_in import DeviceCheck
from jitviz.rules import proofs
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.entry import Entry, own_site
from jitviz.rules.rule import Rule

_NAMED = 3
_MIXED = re.compile(
    r"on the same device|is on \S+, different from|Input type \(.*cuda.*weight type"
)


def find(case: Case) -> Iterator[Finding]:
    for check in case.run.observed(DeviceCheck):
        yield from _of_the_second_run(case, check)
    for entry in case.entries:
        call = devices.failed_call(case, entry)
        if call and len(homes := _homes(entry, call)) > 1:
            constants = devices.baked_in(entry)
            parts = [f"on {device}, {_some(names)}" for device, names in homes.items()]
            used = {each.device for _, each in [*entry.inputs_of(call), *entry.state.items()]}
            astray = [each for each in constants if devices.device_of(each) not in used]
            found = entry.finding(
                astray,
                "\n".join(f"{device}: {_some(names, 40)}" for device, names in homes.items()),
                severity="error",
                message=f"{sentence(call)} mixes devices: {'; '.join(parts)}.",
                remedy=(
                    "Those constants were baked in, and no .to() moves them. Script the model, or "
                    "trace it on the device where it will run."
                    if astray
                    else "Put the inputs and the model on one device"
                    + (", before freezing." if entry.is_frozen else ".")
                ),
                calls=keys_of(call),
                settings=scripting_instead.settings(case, entry) if astray else None,
            )
            yield case.located(found, case.run.failure.location if case.run.failure else None)


def find_in_a_report(case: Case) -> Iterator[Finding]:
    failure = case.run.failure
    if not failure or case.frontend not in case.run.frontends or not _MIXED.search(gist(failure)):
        return
    stack = [site for quoted in case.run.observed(QuotedError) for site in quoted.stack]
    site = next((each for each in stack if "/torch/" not in each.file.replace("\\", "/")), None)
    named = listed(dict.fromkeys(re.findall(r"\b(?:cpu|cuda:\d+|mps:\d+|meta)\b", gist(failure))))
    message = f"The model mixes devices{f', {named}' if named else ''}."
    remedy = "Put the inputs and the model on one device, and keep each tensor in a buffer."
    if re.search(r"_slow_forward|jit[/\\]_trace\.py", failure.message):
        message += (
            " It is a trace, which keeps the device of each tensor that forward makes, and no "
            ".to() moves those. So it was most likely traced on another device than it runs on."
        )
        remedy = "Put the model and its example on the device before tracing, or script the model."
    finding = Finding(severity="error", message=message, remedy=remedy, evidence=gist(failure))
    yield case.at_line(finding, site or failure.location)


def _of_the_second_run(case: Case, check: DeviceCheck) -> Iterator[Finding]:
    if check.verdict == "undecided":
        yield Finding(
            severity="note",
            message=f"jitviz cannot tell whether this script mixes devices: {check.message}",
            remedy="Only a run on a GPU can show that.",
            location=check.location,
        )
    elif check.verdict == "mixed":
        entry = next((each for each in case.entries if each.key == check.graph), None)
        nodes = {frame.place(node) for frame, node in entry.nodes} if entry else set()
        yield Finding(
            severity="error",
            message=check.message,
            remedy=check.remedy,
            evidence=check.evidence,
            location=check.location,
            module=check.module,
            graph=entry.key if entry else None,
            method=check.method,
            places=tuple(place for place in check.places if place in nodes),
            settings=case.with_settings(trace_as_script=True) if check.is_baked else None,
        )


def _proof(before: Run, after: Run, names: set[str]) -> str:
    if not before.observed(DeviceCheck):
        return proofs.by_the_outcome(before, after, names)
    is_clean = any(each.verdict == "clean" for each in after.observed(DeviceCheck))
    return "no operator mixes devices, in a run with shapes and no values" if is_clean else ""


def _homes(entry: Entry, call: Call) -> dict[str, list[str]]:
    homes: dict[str, dict[str, None]] = defaultdict(dict)
    for name, tensor in entry.inputs_of(call):
        homes[str(tensor.device)][f"the argument {name}"] = None
    for path, tensor in entry.state.items():
        homes[str(tensor.device)][f"self.{path}"] = None
    for baked in devices.baked_in(entry):
        kind = "a captured tensor" if any(baked.summary.tensors()) else "a device constant"
        site = own_site(baked.frame, baked.node)
        text = f"{kind} of {baked.node.kind.partition('::')[2]}{f' at {site}' if site else ''}"
        homes[devices.device_of(baked)][text] = None
    constants = (node.constant for _, node in entry.nodes if node.constant)
    for tensor in (tensor for summary in constants for tensor in summary.tensors() if tensor.shape):
        if entry.is_frozen or str(tensor.device) not in homes:
            homes[str(tensor.device)]["weights that freezing made constants"] = None
    return {device: list(names) for device, names in homes.items()}


def _some(names: list[str], count: int = _NAMED) -> str:
    return listed([*names[:count], *([f"{len(names) - count} more"] if len(names) > count else [])])


RULE = Rule(
    find,
    needs_graphs=True,
    symptom="error",
    proof=_proof,
    a_note_means="still there",
    is_about_devices=True,
    find_in_a_report=find_in_a_report,
)
