"""A call failed because its tensors are on more than one device.

torch's error names two devices and no tensor. The finding says which input, parameter or constant
is on which device at that call. Where [the CPU stands in for CUDA](no-gpu.md), a second run looks
for this, and gives a note if it cannot decide. For a model, `device=meta` stands in for a GPU,
though a few operators, such as `embedding`, do not check devices there.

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

from collections import defaultdict
from collections.abc import Iterator

from jitviz.common.units import listed
from jitviz.frontends.torchscript.rules import devices, scripting_instead
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.record.span import Call
from jitviz.record.stand_in import DeviceCheck
from jitviz.rules import proofs
from jitviz.rules.case import Case, keys_of, sentence
from jitviz.rules.entry import Entry, own_site
from jitviz.rules.rule import Rule

_NAMED = 3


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
)
