"""The worker knows what it switched. Only the whole run shows whether that could matter."""

from __future__ import annotations

import dataclasses

from jitviz.facts.declaration import AROUND_CALLS, AROUND_TRACES, AT_COMPILE
from jitviz.record.compilation import Compiled
from jitviz.record.run import Effect, Run
from jitviz.record.settings import DECLARED, overrides


def with_idle_settings(run: Run) -> Run:
    effects = dict(run.effects)
    traced = any(each.kind == "trace" for each in run.observations)
    for name in overrides(run.settings):
        effect = effects.get(name, Effect(False, "the script did not import torch"))
        if effect.applied and not effect.reason:
            if DECLARED[name].applied == AROUND_TRACES and not traced:
                effect = Effect(False, "nothing was traced")
            elif DECLARED[name].applied == AT_COMPILE and not run.observed(Compiled):
                effect = Effect(False, "the script did not call torch.compile")
            elif DECLARED[name].applied == AROUND_CALLS and not run.calls:
                effect = Effect(False, "no call was made")
            elif name.startswith("cudnn_") and "gpu" not in run.environment:
                effect = Effect(True, "no call used CUDA, so cuDNN played no part")
        effects[name] = effect
    return dataclasses.replace(run, effects=effects)
