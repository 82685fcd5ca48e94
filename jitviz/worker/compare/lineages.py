"""For each compiled model, its eager twin and the stages by which it was made."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from ..callee import Callee, Invocation
from .compare import Outcome, Verdict, compare
from .copies import copy_sharing_parameters
from .served import Served
from .state import Snapshot, assigned_by
from .twins import OlderTwin, SavedTwin, Twin, reference_in

_SCALARS = (bool, int, float, str)
_FROM_EAGER = ("script", "trace", "export")
_REWRITES = ("freeze", "optimize_for_inference", "run_decompositions")


class Lineage:
    def __init__(self, twin: Twin | SavedTwin | OlderTwin, stages: list[tuple[str, Any]]) -> None:
        self.twin = twin
        self.stages = stages
        """What each step, such as script and then freeze, made of it."""
        self.examples: dict[str, Any] = {}
        self.uncrossed: list[Any] = []
        """The sites of tests on sizes that went one way for all the inputs that were tried."""
        self.as_built = copy_sharing_parameters(twin.eager) if isinstance(twin, Twin) else None
        held = [] if isinstance(twin, Twin) else [self.model, getattr(twin, "model", None)]
        self._first_states = list(map(Snapshot, held))
        self._settings: list[tuple[Any, dict[tuple[str, str], Any]]] = []
        self.note_settings()

    @property
    def model(self) -> Any:
        return self.stages[-1][1]

    @property
    def is_exported(self) -> bool:
        is_a_module = isinstance(self.model, torch.nn.Module)
        return is_a_module and not isinstance(self.model, torch.jit.ScriptModule)

    @property
    def is_traced(self) -> bool:
        return self.stages[0][0] == "trace" or (
            isinstance(self.model, Served) and self.model.is_traced
        )

    @property
    def flattens(self) -> bool:
        """Whether it may give a sequence, where eager gives a dict or an object."""
        if isinstance(self.model, Served):
            return self.model.flattens
        return self.has_one_path and not self.is_exported

    @property
    def has_a_reference(self) -> bool:
        """Whether its twin is what the user named, and not what it was compiled from."""
        return self.stages[0][0] == "load"

    @property
    def has_one_path(self) -> bool:
        """Whether it holds only what its example did. A file does not say, so it may."""
        return self.stages[0][0] != "script"

    def expected_for(self, call: Invocation) -> Outcome | None:
        if isinstance(self.twin, Twin):
            self.twin.later_values = {key: new for key, (_, new) in self.stale_settings().items()}
        return self.twin.outcome(call, self.model)

    def compare(self, got: Outcome, expected: Outcome, call: Invocation) -> Verdict:
        """For the twin's latest call."""
        # Freezing is meant to end all training, and a file does not say that it is frozen.
        may_not_learn = len(self.stages) > 1 or self.has_a_reference or self.is_exported
        device = () if self.is_exported and self.flattens else ("device",)
        aspects = ("dtype", *device, "values", *(() if may_not_learn else ("requires_grad",)))
        got = dict(got, flattens=self.flattens)

        def calibrate() -> Any:
            if "rounding" not in expected:  # the search for the place compares with it again
                expected["rounding"] = self.twin.rounding(call)
            return expected["rounding"]

        verdict = compare(got, expected, aspects, calibrate)
        return Verdict("equal") if verdict.aspect == "meta" else verdict  # shapes are all it has

    def is_repeatable(self, call: Invocation, expected: Outcome) -> bool:
        """The control: whether eager gives the same twice."""
        if self.has_one_path or not isinstance(self.twin, Twin):
            return True  # what eager keeps outside itself, and a trace cannot, is the very fault
        return compare(self.twin.again(call)(lambda function: function), expected).word != "differs"

    def restore_first_state(self) -> None:
        """For a twin that cannot take over the present one."""
        for snapshot in self._first_states:
            snapshot.restore()

    def note_settings(self) -> None:
        """Those of the modules that it was made from. A later change there does not reach it."""
        if isinstance(self.twin, Twin) and isinstance(self.twin.original, torch.nn.Module):
            sources = [self.twin.original, *(model for _, model in self.stages[:1])]
            names = list(_settings_of(self.twin.original))
            sources = sources if len(self.stages) > 1 else sources[:1]
            self._settings = [(each, _values(each, names)) for each in sources]

    def stale_settings(self) -> dict[tuple[str, str], tuple[Any, Any]]:
        """By module path and name: the value that the model still has, and the newer one."""
        found = {}
        for source, then in self._settings:
            now = _values(source, list(then))
            changed = [key for key in now if repr(now[key]) != repr(then[key])]
            own = _values(self.model, changed)
            found.update({k: (then[k], now[k]) for k in changed if own.get(k, then[k]) == then[k]})
        return found


class Lineages:
    def __init__(self, job: dict[str, Any]) -> None:
        self.by_model: dict[Any, Lineage] = {}
        """By the adapter's record of each."""
        self._job = job

    def of(self, callee: Callee) -> Lineage | None:
        return self.by_model.get(callee.model)

    def note_build(self, subject: Any, result: Any, target: Any, source: Any) -> None:
        steps = target.provenance["steps"]
        earlier = self.by_model.get(source) if source else None
        if earlier is not None and earlier.is_exported and source is target:
            earlier.stages[-1] = earlier.stages[-1][0], result  # the script's own `module()`
            return
        reference = reference_in(self._job) if steps[-1] == "load" else None
        if earlier is not None and steps[-1] in _REWRITES:
            if isinstance(earlier.twin, Twin) and not earlier.is_exported:
                earlier.twin.take_state_of(subject)
            stages = [
                stage for stage in earlier.stages if source is not target or stage[1] is not subject
            ]
            is_a_new_program = earlier.is_exported
            made = [(steps[0], result)] if is_a_new_program else [*stages, (steps[-1], result)]
            lineage = Lineage(earlier.twin, made)
            lineage.examples, lineage.as_built = earlier.examples, earlier.as_built
        elif reference is not None:
            lineage = Lineage(reference, [(steps[0], result)])
        elif steps[-1] in _FROM_EAGER and source is None and subject is not result:
            lineage = Lineage(Twin(subject, steps[-1] != "script"), [(steps[-1], result)])
            lineage.examples = target.examples
        else:
            return
        # A module that is changed and compiled again was meant to give several variants.
        original = getattr(lineage.twin, "original", None)
        for other in list(self.by_model.values())[-8:]:
            if getattr(other.twin, "original", None) is original:
                other.note_settings()
        self.by_model[target] = lineage


def _settings_of(model: Any) -> Iterator[tuple[str, str]]:
    """The plain attributes that only a constructor or a setter assigns. Any other is state."""
    eager = [(p, m) for p, m in model.named_modules() if not isinstance(m, torch.jit.ScriptModule)]
    state = {name for _, module in eager for name in assigned_by(module.__class__)} | {"training"}
    for path, module in eager:
        own = (name for name, value in vars(module).items() if isinstance(value, _SCALARS))
        yield from ((path, name) for name in own if name not in state and name[0] != "_")


def _values(model: Any, names: list[tuple[str, str]]) -> dict[tuple[str, str], Any]:
    modules = dict(model.named_modules()) if names else {}
    found = {(path, name): getattr(modules.get(path), name, None) for path, name in names}
    return {key: value for key, value in found.items() if isinstance(value, _SCALARS)}
