"""Settings as torch itself sees them, against the script's own choices."""

import json

import pytest
import torch

import jitviz
from jitviz import Settings

PROBE = """
    import json, warnings
    import torch
    from torch import nn

    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    torch._C._jit_set_profiling_executor(True)
    torch._C._jit_set_texpr_fuser_enabled(True)
    torch.backends.cudnn.benchmark = False
    scripted = torch.jit.script(nn.Conv2d(1, 1, 1))
    traced = torch.jit.trace(nn.Conv2d(1, 1, 1), torch.rand(1, 1, 2, 2), check_trace=False)
    x = torch.rand(1, 1, 2, 2)

    def kernel_flags(model):
        with torch.profiler.profile(record_shapes=True) as profile:
            model(x)
        event = next(e for e in profile.events() if e.name == "aten::_convolution")
        return event.concrete_inputs[9:]

    with torch.MODE():
        results = [scripted(x) for _ in range(4)]
        mode_after = torch.is_grad_enabled()
    plan = str(torch.jit.last_executed_optimized_graph())
    print("SEEN", json.dumps({
        "requires_grad": [result.requires_grad for result in results],
        "inference": results[-1].is_inference(),
        "restored": [mode_after, torch.backends.cudnn.benchmark],
        "scripted": kernel_flags(scripted),
        "traced": kernel_flags(traced),
        "threads": torch.get_num_threads(),
        "fuser": torch._C._jit_texpr_fuser_enabled(),
    }))
"""


def seen(script, mode, **settings):
    (run,) = jitviz.replay(script(PROBE.replace("MODE", mode)), settings=Settings(**settings)).runs
    assert run.outcome == "finished", run.output
    return json.loads(run.output.partition("SEEN")[2].splitlines()[0]), run


def test_cudnn_flags_reach_the_kernel_at_call_time_and_at_trace_time(script):
    at_call = {"cudnn_benchmark": True, "cudnn_enabled": False, "cudnn_allow_tf32": False}
    found, run = seen(script, "no_grad", trace_cudnn_deterministic=True, **at_call)
    assert found["scripted"] == [True, False, False, False]
    assert found["traced"] == [False, True, True, True]
    assert found["restored"] == [False, False]
    assert "no call used CUDA" in run.effects["cudnn_benchmark"].reason


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_grad_wins_over_the_scripts_own_mode(script, mode):
    found, run = seen(script, mode, grad="enabled", optimize=False)
    assert (found["requires_grad"], found["inference"]) == ([True] * 4, False)
    assert found["restored"][0] is False
    assert {(call.grad, call.optimize) for call in run.calls} == {("enabled", False)}


def test_grad_first_and_the_settings_of_the_process(script):
    process = {"threads": 1, "fuser": False, "executor": "legacy", "fusion_strategy": "DYNAMIC:1"}
    found, run = seen(script, "enable_grad", grad="inference_mode", grad_first=2, **process)
    assert (found["requires_grad"], found["inference"]) == ([True, True, False, False], True)
    assert (found["threads"], found["fuser"]) == (1, False)
    assert all(effect.applied for effect in run.effects.values())


def test_the_three_executors_give_three_different_plans():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh(), torch.nn.Linear(2, 2))
    kinds = {}
    for executor in ("profiling", "simple", "legacy"):
        bench = jitviz.investigate(model, torch.rand(2, 2), settings=Settings(executor=executor))
        (plan,) = bench.investigation.runs[0].plans.values()
        bench.close()
        kinds[executor] = {node.kind for method in plan.methods.values() for node in method.nodes}
    assert "prim::RequiresGradCheck" in kinds["profiling"]
    assert "prim::RequiresGradCheck" not in kinds["legacy"] | kinds["simple"]
    assert "prim::DifferentiableGraph" not in kinds["simple"]


def test_what_cannot_apply_says_why(script):
    path = script("import torch\ntorch.jit.script(torch.nn.ReLU())")
    settings = Settings(trace_cudnn_benchmark=True, grad="no_grad", device="meta")
    effects = jitviz.replay(path, settings=settings).runs[0].effects
    assert {name: (effect.applied, effect.reason) for name, effect in effects.items()} == {
        "trace_cudnn_benchmark": (False, "nothing was traced"),
        "grad": (False, "no call was made"),
        "device": (False, "a script chooses its own devices"),
    }


def test_device_moves_the_model_and_its_inputs():
    settings = Settings(device="meta")
    (run,) = jitviz.replay(torch.nn.Linear(2, 2), torch.rand(2), settings=settings, repeat=1).runs
    assert (run.outcome, run.calls[0].inputs[0].device) == ("finished", "meta")
    assert run.graphs[0].modules[0].attributes["weight"].device == "meta"


def test_cuda_calls_are_waited_for_or_the_run_says_that_there_is_no_cuda():
    model, x = torch.nn.Linear(2048, 2048), torch.rand(2048, 2048)
    (run,) = jitviz.replay(model, x, settings=Settings(device="cuda"), repeat=2).runs
    if torch.cuda.is_available():
        assert "gpu" in run.environment
        assert all(call.cuda_memory and call.inputs[0].device == "cuda:0" for call in run.calls)
    else:
        assert not run.effects["device"].applied
        assert "no CUDA" in run.effects["device"].reason
