"""After the script, record the original's unlike calls, or hold a patched model to them."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch

from .. import modes
from ..callee import Callee
from ..channel import Channel
from ..compare import trials, values
from ..compare.copies import copied
from ..compare.made_up_inputs import made_up_inputs
from ..compare.outcome import size_of
from ..compare.recording import Recording, are_alike
from ..compare.state import set_state, state_of
from ..compare.unlike import Variation, switches_of, variations_of

_MAX_MODELS = 8
_MAX_BYTES = 2**27
_FOR_MODULES_WITH_MODES = ("mode", "flag")


class Held(NamedTuple):
    """A model with the inputs of its first call, or of its example."""

    callee: Callee
    target: trials.Target
    inputs: Any
    """None if the script has none for it."""
    modes: modes.TorchModes
    first_state: dict[str, Any]
    """Unlike calls start from that, before any cache is filled."""

    @classmethod
    def now(cls, callee: Callee, function: Any, inputs: Any, state: Any = None) -> Held:
        target = trials.Target(callee.plain_form(function), callee.module, callee.flattens)
        state = copied(state_of(callee.module)) if state is None else state
        return cls(callee, target, copied(inputs), modes.TorchModes(), state)


def record(
    recording: Recording, called: dict[int, Held], uncalled: list[Held], has_trained: bool
) -> None:
    """`called` is by the number of each one's first call."""
    named = [(f"trials-call-{number}", held) for number, held in called.items()]
    named += [(f"trials-build-{at:04}", held) for at, held in enumerate(uncalled)]
    for name, held in named[:_MAX_MODELS]:
        try:
            with held.modes.again():
                inputs = held.inputs or made_up_inputs(held.target.function)
                about = inputs and _recorded(held, inputs, has_trained)
            if about:
                recording.write(name, about if "call" in name else dict(about, inputs=inputs))
        except Exception as error:  # the inputs may be of any type
            recording.write("failure", values.gist_of(error)[:200] or type(error).__name__)


def _recorded(held: Held, inputs: Any, has_trained: bool) -> dict[str, Any]:
    function, model, _ = held.target
    # What no call has changed is left out, or it would hide a patch's other first value.
    first, now = _digests(held.first_state), _digests(state_of(model))
    state = {name: held.first_state[name] for name in first if first[name] != now.get(name)}
    set_state(model, state)
    if has_trained and model is not None:
        state.update((name, weight.detach().clone()) for name, weight in model.named_parameters())
    variations = variations_of(inputs)
    variations[2:2] = switches_of(function, model)
    original = trials.Original(held.target, inputs, covers=True)
    outcomes, room = original.outcomes(variations), _MAX_BYTES
    for label, outcome in outcomes.items():
        room -= size_of(outcome or {})
        outcomes[label] = outcome if room > 0 else None
    asked = []
    with contextlib.suppress(Exception):  # torch takes more forms of dynamic_shapes than that knows
        is_asked = held.callee.was_asked_for
        tried = [*variations_of(inputs, outcomes), *filter(_is_a_switch, variations)]
        asked = [v.label for v in tried if is_asked and is_asked(v.of(inputs))]
    return {
        "name": held.callee.name,
        "asked": asked,
        "digest": _digest_of(inputs),
        "state": state,
        "switches": [(v.kind, v.label, v.flag) for v in variations[2:] if _is_a_switch(v)],
        "outcomes": outcomes,
        "has_trained": has_trained,
    }


def check(
    recording: Recording,
    called: dict[int, Held],
    uncalled: list[Held],
    channel: Channel,
    tries_gradients: bool,
) -> list[Any]:
    """Sends a row for each unlike call. Gives what the original ran in those that were equal."""
    failure = recording.read("failure")
    if failure:
        channel.observe("not compared", what="results on other inputs", reason=failure)
    pairs = [(held, recording.read(f"trials-call-{number}")) for number, held in called.items()]
    pairs = [(held, about) for held, about in pairs if about and _has_its_inputs(held, about)]
    waiting = list(uncalled)
    for about in map(recording.read, recording.names("trials-build-")):
        # A patch may have wrapped it in a class with another name.
        held = next((h for h in waiting if h.callee.name == about["name"]), None)
        held = held or next(reversed(waiting), None)
        if held is not None:
            waiting = [other for other in waiting if other is not held]
            inputs = held.inputs if _has_its_inputs(held, about) else about["inputs"]
            pairs.append((held._replace(inputs=inputs), about))
    ran = []
    for held, about in pairs:
        callee = held.callee
        with held.modes.again():
            for row in _rows(held, about, tries_gradients):
                if row["verdict"] == trials.REFUSED:
                    channel.observe("refused size", label=row["label"])
                    continue
                if row["verdict"] == "equal":
                    ran.append(about["outcomes"][row["label"]]["ran"])
                where = {"callable": callee.name, "graph": callee.graph or 0}
                data = dict(row, method=callee.method, frontend=callee.frontend, **where)
                channel.send("observation", kind="variation", data=data)
    return ran


def _rows(held: Held, about: dict[str, Any], tries_gradients: bool) -> list[dict[str, Any]]:
    callee, outcomes = held.callee, about["outcomes"]
    set_state(held.target.model, about["state"])
    switches = [
        Variation(kind, label, flag=flag, learns="gradients" in (outcomes[label] or ()))
        for kind, label, flag in about["switches"]
    ]
    wanted = [*_FOR_MODULES_WITH_MODES] if callee.has_modes else []
    if callee.has_gradients and (about["has_trained"] or (tries_gradients and callee.has_modes)):
        wanted.append("gradients")
    else:  # the inputs still require grad, as the original's did
        outcomes = {label: _without_gradients(outcome) for label, outcome in outcomes.items()}
    switches = [switch for switch in switches if switch.kind in wanted]
    variations = [
        v for v in (*variations_of(held.inputs, outcomes), *switches) if v.label in outcomes
    ]
    found = trials.rows(held.target, held.inputs, lambda v: outcomes[v.label], variations)
    rows = [
        row
        for row, _, _ in found
        if row["verdict"] != trials.REFUSED or row["label"] in about["asked"]
    ]
    # The script's own calls judge the example. What a function keeps has moved on since.
    may_have_moved = "inputs" not in about and (held.target.model is None or about["has_trained"])
    first = [row["verdict"] for row in rows if row["kind"] in ("example", "sequence")]
    if may_have_moved and first != ["equal"] * len(first):
        detail = "the script left it in a state that cannot be put back"
        return [dict(row, verdict="not comparable", detail=detail) for row in rows]
    return rows


def _without_gradients(outcome: dict[str, Any] | None) -> dict[str, Any] | None:
    return outcome and {part: value for part, value in outcome.items() if part != "gradients"}


def _is_a_switch(variation: Variation) -> bool:
    return variation.kind in ("gradients", *_FOR_MODULES_WITH_MODES)


def _has_its_inputs(held: Held, about: dict[str, Any]) -> bool:
    return held.inputs is not None and are_alike(_digest_of(held.inputs), about["digest"])


def _digest_of(inputs: Any) -> list[float]:
    return values.digest(part for _, part in values.parts(inputs) if torch.is_tensor(part))


def _digests(state: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [values.digest([v]) if torch.is_tensor(v) else v for _, v in values.parts(value)]
        for name, value in state.items()
    }
