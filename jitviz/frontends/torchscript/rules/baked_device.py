"""A device is a constant in the graph, and `.to()` cannot move it.

A trace records `device=x.device` as the device of its example. It also keeps any tensor that is
neither a parameter nor a buffer as a constant, where it was. Both are found without a GPU.

It is a note, and a warning once a call on another device fails or differs from eager, or
if the script hands the model to Torch-TensorRT. `jitviz repair --device` retargets a saved model.

Stays on the CPU:

```python
model = torch.jit.trace(Net(), x).to("cuda")  # with torch.arange(n, device=x.device) inside
```

Moves:

```python
model = torch.jit.trace(Net().to("cuda"), x.to("cuda"))  # or torch.jit.script(Net())
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import counted, listed
from jitviz.frontends.torchscript.rules import devices, scripting_instead
from jitviz.record.finding import Finding
from jitviz.record.stand_in import cpu_stood_in
from jitviz.rules.case import Case, keys_of
from jitviz.rules.entry import Entry
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    for entry in case.entries if not cpu_stood_in(case.run) else ():  # which disguises devices
        if devices.baked_in(entry):
            yield _finding(case, entry)


def _finding(case: Case, entry: Entry) -> Finding:
    baked = devices.baked_in(entry)
    call = devices.failed_call(case, entry) or case.eager.differing_call(entry, "device")
    used = {each.device for _, each in [*entry.inputs_of(call), *entry.state.items()]}
    biting = [each for each in baked if used - {devices.device_of(each)}] if call else []
    shown = biting or baked
    captured = sum(each.argument.risk == "captured tensor" for each in shown)
    kinds = [(len(shown) - captured, "device constant"), (captured, "captured tensor")]
    homes = dict.fromkeys(map(devices.device_of, shown))
    message = (
        f"{entry.name} is tied to {listed(homes)} by "
        f"{listed(counted(*kind) for kind in kinds if kind[0])}, which .to() cannot move."
    )
    if call and biting:
        message += f" Call {call.index} runs on {listed(sorted(map(str, used)))}."
    if is_handed_on := bool(case.handed_to_tensorrt(entry)) and "cpu" in homes:
        message += " Torch-TensorRT runs it on the GPU."
    return entry.finding(
        shown,
        severity="warning" if biting or is_handed_on else "note",
        message=message,
        remedy=(
            "Compile it on the device where it will run, and register captured tensors as buffers. "
            + scripting_instead.advice(case, entry, "Scripting keeps `x.device` open. ")
            + "For a saved model, use jitviz repair --device."
        ),
        calls=keys_of(call) if biting else (),
        settings=scripting_instead.settings(case, entry) if biting else None,
    )


RULE = Rule(find, looks_at="graph")
