"""TorchScript: `torch.jit.script`, `trace`, `freeze` and `load`."""

from __future__ import annotations

from jitviz.facts.frontend import Frontend, ModelFile
from jitviz.facts.torchscript import phases
from jitviz.facts.torchscript.settings import TorchScriptSettings

_CODE = "jitviz.frontends.torchscript"
_RULES = (
    "respecialization",
    "slow_build",
    "device_mismatch",
    "removed_function",
    "fails_in_libtorch",
    "on_the_cpu_for_tensorrt",
    "differs_from_eager",
    "wrong_on_other_inputs",
    "slower_than_eager",
    "shared_state",
    "grad_mode_carryover",
    "grad_flip_spike",
    "tracer_warning",
    "baked_backend_flag",
    "baked_device",
    "baked_dtype",
    "baked_training_mode",
    "constant_output",
    "kept_history",
    "loop_grad_mismatch",
    "shared_raise_condition",
    "wide_dtype",
)


FRONTEND = Frontend(
    name="torchscript",
    adapter="torchscript.adapter",
    namespace="torch.jit.",
    used_by=r"\bjit\b",
    settings=TorchScriptSettings,
    rules=tuple(f"{_CODE}.rules.{name}" for name in _RULES),
    remedies={
        "fuser": [{"fuser": False}],
        "optimizer": [{"optimize": False}],
        "executor": [{"executor": "simple"}],
        "warm-up": [{"executor": "simple"}, {"executor": "legacy"}],
        "trace": [{"trace_as_script": True}],
        "optimize": [{"optimize": False}, {"fuser": False}],
    },
    # torch profiles in call 1 and optimizes in call 2; a fused kernel may be compiled in call 3.
    warm_up_calls=3,
    activity_of=phases.activity_of,
    optimizer_phases=phases.OPTIMIZER,
    stages={
        "script": "as scripted",
        "trace": "as traced",
        "load": "as loaded",
        "freeze": "frozen",
        "optimize_for_inference": "optimized for inference",
        "plan": "optimized, as it ran",
        "text": "from text",
    },
    dialect=f"{_CODE}.dialect.dialect:TorchScriptDialect",
    editor=f"{_CODE}.edits.editor:TorchScriptEditor",
    model_files=(
        ModelFile(
            r"constants\.pkl|model\.json",
            "torch.jit.load({path!r}, map_location=device)",
            b"PTMF",
        ),
    ),
)
