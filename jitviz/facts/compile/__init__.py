"""torch.compile: Dynamo, AOTAutograd and Inductor."""

from __future__ import annotations

from jitviz.facts.compile.settings import CompileSettings
from jitviz.facts.frontend import Frontend

_CODE = "jitviz.frontends.compile"
_RULES = (
    "compile_error",
    "random_stream",
    "wrong_when_compiled",
    "recompile_limit",
    "recompilation",
    "slow_compile",
    "nothing_compiled",
    "graph_break",
    "slower_when_compiled",
)


FRONTEND = Frontend(
    name="compile",
    adapter="compile.adapter",
    used_by=r"torch\.compile|(?<!re)\.compile\(|_dynamo|import.*\bcompile\b",
    preloads=("torch._dynamo", "torch._inductor.compile_fx"),
    settings=CompileSettings,
    rules=tuple(f"{_CODE}.rules.{name}" for name in _RULES),
    reports_compilations=True,
    guards_constants=True,
    inputs="guarded",
    dialect="jitviz.frontends.export.dialect:FxDialect",
    stages={"compile": "as compiled", "recompile": "recompiled"},
    editor=f"{_CODE}.edits.keywords:CompileEditor",
)
