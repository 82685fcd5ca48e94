"""Where an exported or a served model parts from eager: at lost state, or in its runtime."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ..compare.compare import compare
from ..compare.copies import copied, copy_sharing_parameters
from ..compare.outcome import outcome_of
from ..compare.served import Served
from ..compare.state import plain_attributes, state_of
from ..compare.values import digest
from . import writes

_MAX_CALLS = 64


def locate(model: Any, eager: Any, inputs: Any, call_number: int) -> dict[str, Any] | None:
    """`eager` is as it was at the export. `call_number` is that of the call that went wrong."""
    if not isinstance(eager, torch.nn.Module) or isinstance(eager, torch.jit.ScriptModule):
        return None
    if _depends_on_its_state(eager, inputs, min(call_number, _MAX_CALLS)):
        for kind, keeps in _ways_to_lose_state(model):
            lost = _first_lost_write(eager, inputs, keeps)
            if lost:
                return dict(lost, kind=kind)
    return model.locate(eager, inputs) if isinstance(model, Served) else None


def _ways_to_lose_state(model: Any) -> list[tuple[str, Callable[[Any], bool]]]:
    """Each with a test for the buffers that are kept all the same."""
    if isinstance(model, Served) and not model.keeps_buffers:
        return [("stateless", lambda buffer: False)]
    ways = [("frozen", lambda buffer: True), ("folded", lambda buffer: buffer.numel() != 1)]
    return ways if isinstance(model, Served) else ways[:1]


def _depends_on_its_state(eager: Any, inputs: Any, calls: int) -> bool:
    own = copy_sharing_parameters(eager)
    first, *later = (outcome_of(own, *inputs) for _ in range(calls))
    return any(compare(outcome, first).word == "differs" for outcome in later)


def _first_lost_write(
    eager: Any, inputs: Any, keeps: Callable[[Any], bool]
) -> dict[str, Any] | None:
    own = copy_sharing_parameters(eager)
    kept = {name for name, buffer in own.named_buffers() if keeps(buffer)}

    def state() -> dict[str, Any]:
        tensors = {k: digest([v]) for k, v in state_of(own).items() if torch.is_tensor(v)}
        return {k: v for k, v in {**plain_attributes(own), **tensors}.items() if k not in kept}

    found = writes.first_change(own, copied(inputs[0]), copied(inputs[1]), state)
    if found is None:
        return None
    site, before, after = found
    module, _, name = next(k for k in after if before.get(k) != after[k]).rpartition(".")
    return {"name": name, "module": module, "site": site}
