"""A compiled model gives something else than the Python model that it was made from.

`diagnose` runs the script once more, and before each call gives an eager twin the compiled model's
state, dtypes and training flags, copies of the inputs and the same random numbers. It compares
shape, dtype, device, `requires_grad` and values, and what it leaves in its inputs and buffers.
If the script takes a backward pass, it compares the gradients too, past the warm-up.

At a difference it calls each stage without optimization, and names the first at fault: `trace`,
`script`, `freeze`, `optimize_for_inference`, or `optimize` for the JIT's own optimizer. Then it
[looks for the module and the line](diagnosis.md#finding-the-line).

Values may be apart by [rounding](diagnosis.md#how-close-is-equal). A call that cannot be compared,
say because both sides draw random numbers, gets a remark.

Differs for other lengths, since a trace unrolls the loop:

```python
model = torch.jit.trace(net, x)  # with `for t in range(x.size(0))` inside
```

Does not:

```python
model = torch.jit.script(net)
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import counted
from jitviz.frontends.torchscript.rules import scripting_instead
from jitviz.frontends.torchscript.rules.baked_training_mode import needs_both_modes
from jitviz.frontends.torchscript.rules.grad_mode_carryover import calls_that_leaked
from jitviz.record.departure import EqualGradients, NotCompared, Variation
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.rules.case import Case, circumstances
from jitviz.rules.departures import at_its_place
from jitviz.rules.rule import Rule

_REMEDIES = {
    "trace": (
        "A trace holds only what the example did: its branches, loop counts, numbers and modes. "
        "Script the model, or the part that depends on the input."
    ),
    "trace that does not script": (
        "A trace holds only what the example did, and this model does not script. Write what "
        "depends on the input with tensor operations, or trace once for each kind of input."
    ),
    "traced gradients": "A trace keeps no `no_grad` block and no tensor hook. Script the model.",
    "script": (
        "TorchScript means something else here than Python does. Look for integer division, "
        "torch.jit.is_scripting(), and globals or attributes that changed after scripting."
    ),
    "script that raises": (
        "The script catches that error. Let it through, and jitviz names its cause and tries edits."
    ),
    "freeze": "Leave it unfrozen, or name what changes in preserved_attrs.",
    "optimize_for_inference": "Use torch.jit.freeze alone.",
    "load": "The file itself differs, and not just its optimized plan. Diagnose what made it.",
    "optimize": "Run it without the optimizer, or without the fuser.",
}


def find(case: Case) -> Iterator[Finding]:
    for each in case.eager.differences:
        if each.aspect == "requires_grad" and each.key in calls_that_leaked(case.run):
            continue  # grad-mode-carryover says more
        if each is case.eager.difference_that_raised:
            continue  # and so does exception
        calls = case.run.calls_by_callable.get(each.callable, [])
        call = next((call for call in calls if call.index == each.index), None)
        how = "it raises, and eager returns" if each.aspect == "raises" else each.detail
        settings, remedy = case.remedies(call, each.stage), _REMEDIES[each.stage]
        if each.stage == "trace" and scripting_instead.has_failed(case):
            settings, remedy = (), _REMEDIES["trace that does not script"]
        if (each.stage, each.aspect) == ("script", "raises") and call and call.raised:
            remedy = _REMEDIES["script that raises"]
        place = case.eager.places.get(each.callable)
        if each.aspect == "gradients" and each.stage == "trace":
            remedy = _REMEDIES["traced gradients"]
        if place and place.kind == "mode" and not needs_both_modes(case, place.was == "True"):
            settings = (case.with_settings(trace_training=place.now == "True"), *settings)
        settings = tuple(dict.fromkeys([*settings, *case.remedies(call, "optimizer")]))
        finding = Finding(
            severity="error",
            message=(
                f"Call {each.index} of {each.callable} differs from {case.eager.reference}: {how}."
                + ("" if each.stage == "load" else f" The first stage at fault is {each.stage}.")
            ),
            remedy=remedy,
            location=case.location(call.location if call else None),
            evidence=circumstances(call),
            calls=(each.key,),
            settings=settings[0] if settings[1:] else None,
            alternatives=settings[1:] or settings,
        )
        yield at_its_place(case, finding, place, call.graph, call.method) if call else finding


def _proof(before: Run, after: Run, names: set[str]) -> str:
    own = [each for each in after.comparisons if each.against == "eager" and each.callable in names]
    if not own or any(each.verdict != "equal" for each in own):
        return ""
    if after.observed(NotCompared):
        return ""
    varied = [row for row in after.observed(Variation) if row.kind not in ("example", "reload")]
    held = sum(row.verdict == "equal" and row.callable in names for row in varied)
    words = f"it gives eager's outputs in {counted(len(own), 'call')}"
    words += f" and for {counted(held, 'other input')}" if held else ""
    if any(each.callable in names for each in after.observed(EqualGradients)):
        words += ", and eager's gradients"
    return words + next((f", but in both, {each.detail}" for each in own if each.detail), "")


RULE = Rule(find, needs_eager=True, symptom="wrong outputs", proof=_proof)
