"""What a plot's tooltip and a report say of one call."""

from __future__ import annotations

from jitviz.common.units import duration, size
from jitviz.facts.declaration import spell
from jitviz.facts.registry import frontend_named
from jitviz.record.compilation import by_call, phases_text, reason_of
from jitviz.record.run import Run
from jitviz.record.source_map import where
from jitviz.record.span import Call

_ORIGINS = {"trace-check": "torch.jit.trace, as its check", "repeat": "jitviz, after the script"}


def call_facts(call: Call, run: Run) -> list[tuple[str, str]]:
    compiled = by_call(run).get(call.id, [])
    state = "" if call.returned else ", raised" if call.finished else ", unfinished"
    inputs = []
    for name, summary in call.named_inputs:
        devices = "/".join(dict.fromkeys(tensor.device or "" for tensor in summary.tensors()))
        grad = " requires_grad" if any(tensor.requires_grad for tensor in summary.tensors()) else ""
        inputs.append(f"{name}{summary} {devices}{grad}".strip())
    memory = [size(call.memory)] if call.memory else []
    memory += [f"{size(call.cuda_memory)} on the GPU"] if call.cuda_memory else []
    is_not_the_jits = frontend_named(call.frontend).reports_compilations
    facts = [
        ("time", duration(call.seconds) + state),
        ("why", reason_of(compiled).replace("`", "") if compiled else ""),
        ("compiling", phases_text(compiled)),
        ("inputs", ", ".join(inputs) or "none"),
        ("grad", call.grad),
        ("optimize", "" if call.optimize is None or is_not_the_jits else spell(call.optimize)),
        ("cuDNN", " ".join(f"{flag}={spell(on)}" for flag, on in call.cudnn.items())),
        ("memory", ", ".join(memory)),
        ("made by", _ORIGINS.get(call.origin, where(call, run))),
    ]
    return [(name, text) for name, text in facts if text]
