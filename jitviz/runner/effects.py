"""The worker knows what it switched. Only the whole run shows whether that could matter."""

from __future__ import annotations

import dataclasses

from jitviz.record.run import Effect, Run
from jitviz.record.settings import overrides


def with_idle_settings(run: Run, traced: bool) -> Run:
    effects = dict(run.effects)
    for name in overrides(run.settings):
        effect = effects.get(name, Effect(False, "the script did not import torch"))
        if effect.applied and not effect.reason:
            if name.startswith("trace_") and not traced:
                effect = Effect(False, "nothing was traced")
            elif name.startswith(("grad", "cudnn_", "optimize")) and not run.calls:
                effect = Effect(False, "no call was made")
            elif name.startswith("cudnn_") and "gpu" not in run.environment:
                effect = Effect(True, "no call used CUDA, so cuDNN played no part")
        effects[name] = effect
    return dataclasses.replace(run, effects=effects)
