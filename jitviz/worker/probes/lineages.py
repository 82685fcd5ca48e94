"""For each compiled model, its eager twin and the stages by which it was made."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
from typing import Any, Iterator

import torch

from .. import modes, results
from ..copies import copied, skeleton
from ..rng import Generators
from ..torchscript.models import CompiledModel
from .twins import OlderTwin, SavedTwin, Twin

_SCALARS = (bool, int, float, str)


class Lineage:
    def __init__(self, twin: Twin | SavedTwin | OlderTwin, stages: list[tuple[str, Any]]) -> None:
        self.twin = twin
        self.stages = stages
        """What each of script, trace, freeze and optimize_for_inference made, in order."""
        self.examples: dict[str, Any] = {}
        self.as_built = skeleton(twin.eager) if isinstance(twin, Twin) else None
        self.buffers = [(each, each.clone()) for each in self._own_buffers()]
        """As they were at first, for a twin that cannot take over their present values."""
        self._settings: list[tuple[Any, dict[tuple[str, str], Any]]] = []
        self.note_settings()

    @property
    def model(self) -> Any:
        return self.stages[-1][1]

    @property
    def aspects(self) -> tuple[str, ...]:
        is_frozen = len(self.stages) > 1  # which is meant to end all training
        is_free = is_frozen or self.has_a_reference  # a file does not say that it is frozen
        return ("dtype", "device", "values", *(() if is_free else ("requires_grad",)))

    @property
    def has_a_reference(self) -> bool:
        """Whether its twin is what the user named, and not what it was compiled from."""
        return self.stages[0][0] == "load"

    def difference(self, outcome: Any, expected: Any) -> tuple[str, str] | None:
        if "result" not in outcome:
            return "raises", outcome.get("error", "")
        loose = bool(modes.autocasts())
        found = results.difference(outcome["result"], expected["result"], self.aspects, loose)
        if found or "inputs" not in expected:
            return found
        return results.difference(outcome["inputs"], expected["inputs"], ("values",), loose)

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

    def _own_buffers(self) -> list[Any]:
        return list(self.model.buffers()) if getattr(self.twin, "varied", None) else []


class Lineages:
    def __init__(self, job: dict[str, Any]) -> None:
        self.by_model: dict[CompiledModel, Lineage] = {}
        self._job = job

    def note_build(
        self, subject: Any, result: Any, target: CompiledModel, source: CompiledModel | None
    ) -> None:
        steps = target.provenance["steps"]
        earlier = self.by_model.get(source) if source else None
        if earlier is not None and steps[-1] in ("freeze", "optimize_for_inference"):
            if isinstance(earlier.twin, Twin):
                earlier.twin.take_state_of(subject)
            stages = [
                stage for stage in earlier.stages if source is not target or stage[1] is not subject
            ]
            lineage = Lineage(earlier.twin, [*stages, (steps[-1], result)])
            lineage.examples, lineage.as_built = earlier.examples, earlier.as_built
        elif steps[-1] == "load" and self._job["eager_results"]:
            lineage = Lineage(SavedTwin(self._job["eager_results"]), [(steps[0], result)])
        elif steps[-1] == "load" and self._job["older_model"]:
            lineage = Lineage(OlderTwin(self._job["older_model"]), [(steps[0], result)])
        elif steps[-1] in ("script", "trace") and source is None and subject is not result:
            lineage = Lineage(Twin(subject, steps[-1] == "trace"), [(steps[-1], result)])
            lineage.examples = target.examples
        else:
            return
        # A module that is changed and compiled again was meant to give several variants.
        original = getattr(lineage.twin, "original", None)
        for other in list(self.by_model.values())[-8:]:
            if getattr(other.twin, "original", None) is original:
                other.note_settings()
        self.by_model[target] = lineage


class Moment:
    """All that a call depends on besides its inputs."""

    def __init__(self, lineage: Lineage) -> None:
        self.generators = Generators()
        self._lineage = lineage
        self._state = lineage.twin.state_of(lineage.model)

    def restore(self) -> None:
        self.generators.restore()
        for module, name, value in self._state:
            with contextlib.suppress(AttributeError, RuntimeError):  # a constant
                setattr(module, name, copied(value))

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Go back to it for a while."""
        present = Moment(self._lineage)
        self.restore()
        try:
            yield
        finally:
            present.restore()


def _settings_of(model: Any) -> Iterator[tuple[str, str]]:
    """The plain attributes that only a constructor or a setter assigns. Any other is state."""
    eager = [(p, m) for p, m in model.named_modules() if not isinstance(m, torch.jit.ScriptModule)]
    state = {name for _, module in eager for name in _assigned_by(module.__class__)} | {"training"}
    for path, module in eager:
        own = (name for name, value in vars(module).items() if isinstance(value, _SCALARS))
        yield from ((path, name) for name in own if name not in state and name[0] != "_")


@functools.lru_cache(maxsize=None)
def _assigned_by(kind: Any) -> frozenset[str]:
    own = (each for each in kind.__mro__ if not each.__module__.startswith("torch.nn."))
    members = (member for each in own for member in vars(each).items())
    methods = (
        inspect.unwrap(method)
        for name, method in members
        if inspect.isfunction(method) and not name.startswith(("__init__", "set"))
    )
    steps = (step for method in methods for step in dis.get_instructions(method))
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")


def _values(model: Any, names: list[tuple[str, str]]) -> dict[tuple[str, str], Any]:
    modules = dict(model.named_modules()) if names else {}
    found = {(path, name): getattr(modules.get(path), name, None) for path, name in names}
    return {key: value for key, value in found.items() if isinstance(value, _SCALARS)}
