"""What a stack within TorchScript was doing.

It goes by the layers of torch that the stack passes through. No list of passes is kept, so a pass
of any release gets its own name.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from jitviz.facts.frontend import Activity

OPTIMIZER = ("graph optimization", "alias analysis", "fuser code generation")

_JIT = "torch::jit::"
_PLANS = re.compile(
    r"::(get(Optimized)?PlanFor|getOrCompile\w*|compileSpec|optimized_graph|preoptimizeGraph)$"
)
_PIPELINE = re.compile(r"Executor|^GraphFunction|^run[A-Z]|^preoptimize|^Function::")
_PASS_NAME = re.compile(r"[A-Z]\w+|freeze_module\w*")
_EMITS = re.compile(r"ExecutionPlan|Code|interpreter")
_GENERATES = re.compile(
    r"TensorExprKernel::(TensorExprKernel|compile|recompile)|fuser::.*[cC]ompile|^llvm::|^nvrtc"
)
_COMPILES = re.compile(r"::to_ir::|CompilationUnit::define|::defineMethodsInModule")
_CONVERTS = re.compile(r"^torch::jit::(toIValue|toPyObject|createStackForSchema|tryToInferType)")
_LOADS = re.compile(r"import_ir_module|Unpickler|ScriptModuleDeserializer")
_READS_PYTHON = re.compile(r"\(torch/(jit/(_recursive|frontend|annotations)|_jit_internal)\.py\)")


def activity_of(frames: Sequence[str], native: Sequence[str]) -> Activity | None:
    if any(map(_GENERATES.search, native)):
        return Activity("fuser code generation", "the fuser")
    planning = [at for at, frame in enumerate(native) if _PLANS.search(frame)]
    if not planning and any(map(_COMPILES.search, frames)):
        return Activity("scripting")
    if not planning and any(map(_LOADS.search, native)):
        return Activity("loading")
    name = _executors_pass(native[planning[-1] + 1 :]) if planning else _direct_pass(native)
    if planning or name:
        is_alias = any("AliasDb::" in frame for frame in native)
        return Activity("alias analysis" if is_alias else "graph optimization", name)
    if any(map(_CONVERTS.search, native)):
        return Activity("argument conversion")
    if any("InterpreterState" in frame for frame in native):
        return Activity("interpreter")
    return Activity("scripting") if any(map(_READS_PYTHON.search, frames)) else None


def _jit_names(frames: Sequence[str]) -> list[str]:
    return [frame.removeprefix(_JIT) for frame in frames if frame.startswith(_JIT)]


def _executors_pass(frames: Sequence[str]) -> str:
    name = next((each for each in _jit_names(frames) if not _PIPELINE.search(each)), "")
    if _EMITS.match(name):
        return "bytecode emission"
    return name if name.startswith("Graph::") else name.partition("::")[0]


def _direct_pass(frames: Sequence[str]) -> str:
    """One that the script runs itself, or that freezing does. Passes are free functions."""
    if any("InterpreterState" in frame for frame in frames):
        return ""
    names = [name for name in _jit_names(frames) if _PASS_NAME.fullmatch(name)]
    return next((name for name in names if name[0].isupper()), names[0] if names else "")
