"""Look for mixed devices where the CPU stood in for CUDA, which hides them.

A second run has the meta device in CUDA's place. That has shapes and no values.
"""

from __future__ import annotations

import dataclasses
import re

import msgspec

from jitviz.analysis.endings import ending_of, gist
from jitviz.analysis.lack_of_cuda import is_the_stand_ins_error
from jitviz.analysis.telling_calls import telling_calls
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.record.observation import CallOutput, Observation
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.stand_in import DeviceCheck, cpu_stood_in
from jitviz.rules.registry import findings_of, rule_named
from jitviz.runner.spec import RunSpec

_A_GPU_SAYS_SO_TOO = re.compile(r"(at|on) the same device|convert cuda device type tensor to numpy")
_ASKS_THE_TYPE = re.compile(r"""\.type\s*[=!]=\s*["']cuda""")


def device_check(record: Record, run: Run) -> Experiment[Observation | None]:
    """What to add to the observations of `run`, if that needs the check."""
    if not cpu_stood_in(run) or run.outcome == "stopped" or not (run.builds or run.calls):
        return None
    spec = RunSpec(
        baseline=max(record.latest or 0, 0),
        patch=run.patch,
        plans=False,
        samples=False,
        ends_early=True,
        is_trial=True,
        seeded=run.setup.seeded,
        cuda_stand_in="meta",
        max_calls=telling_calls(run),
    )
    apart = yield from attempt(Step(run.settings, spec, "looking for mixed devices"))
    check = _judged(record, run, apart)
    return Observation(check.KIND, msgspec.to_builtins(check))


def _judged(record: Record, run: Run, apart: Run) -> DeviceCheck:
    seen = {each.kind: each.data.get("operator") for each in apart.observations}
    was, now = (each.failure.location if each.failure else None for each in (run, apart))
    said = re.sub(r"\bmeta\b", "cuda", gist(apart.failure)) if apart.failure else ""
    is_mixed = said and ("mixed devices" in seen or _A_GPU_SAYS_SO_TOO.search(said))
    doubt = _why_its_path_may_differ(record, apart)
    if is_mixed and doubt:
        why = f"it does at {now} on one path, but {doubt}."
    elif is_mixed and "mixed devices" in seen:
        return _mixed(record, apart, str(seen["mixed devices"]))
    elif is_mixed:
        return DeviceCheck(
            verdict="mixed",
            message=f"On a GPU it raises {said}",
            remedy="Move that tensor to the device that this line needs.",
            location=now and str(now),
        )
    elif "several gpus" in seen:
        why = "it uses several GPUs, and one device stands in for them all."
    elif name := _returning_to_the_cpu(apart):
        why = f"{name} answers inputs on the GPU with a tensor on the CPU, which may be baked in."
    elif doubt:
        why = f"{doubt}."
    elif is_the_stand_ins_error(run):
        why = "it does not run to its end without a GPU."
    elif apart.outcome == "finished" or (was and was == now):
        return DeviceCheck(verdict="clean")
    else:
        why = f"it fails with tensors that have shapes and no values. {ending_of(apart)}"
    return DeviceCheck(verdict="undecided", message=why, location=now and str(now))


def _why_its_path_may_differ(record: Record, apart: Run) -> str:
    kinds = {k for graph in apart.graphs.values() for m in graph.methods.values() for k in m.kinds}
    for made_up in (each.data for each in apart.observations if each.kind == "made-up value"):
        # The optimizer itself compares constants.
        is_the_optimizers = made_up["operator"] == "aten::equal" and "aten::equal" not in kinds
        if not (made_up["is_inside"] and is_the_optimizers):
            who = "the model" if made_up["is_inside"] else "the script"
            return f"{who} reads a tensor's values, and the run that checks devices has none"
    if _ASKS_THE_TYPE.search(record.subject.source):
        return "it asks for a device's type, which is not `cuda` without a GPU"
    return ""


def _returning_to_the_cpu(apart: Run) -> str:
    """The name of a trace that does."""
    traces = {build.graph for build in apart.builds if build.kind == "trace"}
    outputs = {each.callable: each.value for each in apart.observed(CallOutput)}
    for name, calls in apart.calls_by_callable.items():
        call = calls[: calls[0].warm_up_calls][-1]  # the last whose output was kept
        given = {tensor.device for each in call.inputs for tensor in each.tensors()}
        returned = {t.device for t in outputs[name].tensors() if t.shape} if name in outputs else ()
        if call.graph in traces and given == {"meta"} and "cpu" in returned:
            return name
    return ""


def _mixed(record: Record, apart: Run, operator: str) -> DeviceCheck:
    assert apart.failure is not None
    said = f"{operator} gets tensors on two devices, cuda and cpu."
    failed = dataclasses.replace(apart, failure=dataclasses.replace(apart.failure, message=said))
    found = findings_of(Record(record.subject, (failed,)), 0)
    explained = next((each for each in found if rule_named(each.rule).is_about_devices), None)
    if explained is None:
        site = apart.failure.location
        return DeviceCheck(
            verdict="mixed",
            message=f"On a GPU, {said}",
            remedy="Move both to one device. A tensor of a module must be a parameter or a buffer.",
            location=site and str(site),
            evidence=apart.failure.traceback,
        )
    homes = explained.message.partition(": ")[2]
    homes, evidence = (re.sub(r"\bmeta\b", "cuda", each) for each in (homes, explained.evidence))
    cause = ", because a device is baked in" if explained.places else ""
    return DeviceCheck(
        verdict="mixed",
        message=f"On a GPU it fails in {operator}{cause}. It mixes devices: {homes}",
        remedy=explained.remedy,
        evidence=evidence,
        location=explained.location,
        module=explained.module,
        graph=explained.graph,
        method=explained.method,
        places=explained.places,
        is_baked=bool(explained.places) and any(each.kind == "trace" for each in apart.builds),
    )
