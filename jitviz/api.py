"""The public functions."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from jitviz.common.large_graphs import building_in_bulk
from jitviz.display import Reopened, open_workbench, progress_in_view, wait_in_view
from jitviz.errors import GateFailed, JitvizError
from jitviz.investigation import Investigation
from jitviz.keywords import GATE, Keywords, request_of, takes_keywords
from jitviz.patches.saving import checked_output, save_fix, saving_remark
from jitviz.render.graph import layout
from jitviz.render.report.report import fix_has_passed, record_report
from jitviz.request import Request
from jitviz.runner.job import Options
from jitviz.subjects.files import locate
from jitviz.subjects.targets import Target

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from jitviz.record.finding import Severity
    from jitviz.record.migration import Migration
    from jitviz.record.record import Record
    from jitviz.record.repair import Repair
    from jitviz.record.shrunk import Shrunk
    from jitviz.widgets.graph_view import GraphView
    from jitviz.widgets.workbench import Workbench

Model = TypeVar("Model")


@takes_keywords("fail_on")
def investigate(target: Any, args: Any = None, **keywords: Unpack[Keywords]) -> Workbench:
    """Open the workbench on a target, and make its first run before returning.

    The arguments are those of `replay`. If a download needs agreeing to, it waits with a button.
    A `.jitviz` file opens with its saved runs, and nothing is run until Run is pressed.
    """
    return open_workbench(request_of(target, args, keywords))


@takes_keywords()
def replay(
    target: Any, args: Any = None, *, against: Any = None, **keywords: Unpack[Keywords]
) -> Investigation:
    """Run a target once, in a fresh process, timing every call of a compiled model.

    Args:
        target: The path of a script, a notebook, an issue or a saved model, "-m PACKAGE",
            "gallery:NAME", a ScriptModule, a ScriptFunction, an ExportedProgram or an nn.Module.
        args: A model's inputs: a tensor or a tuple, as for torch.jit.trace.
        kwargs: Its keyword inputs.
        calls: Instead of args, the args of several calls, or what `record_calls` gave.
        capture: How an nn.Module is compiled: "script" (the default), "trace", "compile" or
            "export".
        argv: A script's command-line arguments.
        repeat: For a model, the rounds through its inputs. For a script, the calls to add after it.
        settings: Overrides, such as Settings(optimize=False).
        timeout: The seconds that the run may take, 120 by default.
        max_memory: Bytes, or such as "2G". By default 80% of what is free.
        python: Another interpreter, with its own torch.
        torch_version: Run on this release, such as "1.12.0", in an environment made for it.
        pinned: Run in the environment that the script's PEP 723 header asks for.
        yes: Agree to the large download that such an environment needs the first time.
        require_cuda: Let a script that asks for CUDA fail without it. By default the CPU stands in.
        max_calls: End a script after this many compiled calls. The result is complete for those.
        allow_network: Let the reruns connect to servers and signal other processes too.
        against: Hold a saved or compiled model against an nn.Module, an older file, or outputs:
            tensors, or a .npy, .npz or .pt file. It raises if the model differs, or has a fault.
        ignore: The names of rules whose findings are left out.
        budget: Such as "p95=20ms, first=1s". It raises if the run is over it.
        fail_on: "error", "warning" or "note". Raise if there is such a finding or a graver one,
            or if the result is incomplete, unchecked or a workaround.
    """
    return _replayed(request_of(target, args, keywords, against))


def _replayed(request: Request) -> Investigation:
    session = request.session()
    session.start(request.settings)
    return _gated(wait_in_view(session), request.target.against is not None)


def _gated(
    investigation: Investigation,
    has_a_reference: bool = False,
    passes: Callable[[Record], bool] = lambda record: record_report(record).passes,
) -> Investigation:
    """A budget and a reference are gates by themselves. A budget alone lets a warning pass."""
    __tracebackhide__ = True  # pytest then shows the user's line, and the report
    record = investigation._record
    if record.gate.fail_on is None and (record.gate.budget or has_a_reference):
        severity: Severity = "warning" if has_a_reference else "error"
        record = dataclasses.replace(
            record, gate=dataclasses.replace(record.gate, fail_on=severity)
        )
    if record.gate.fail_on and not passes(record):
        raise GateFailed(str(investigation))
    return investigation


@takes_keywords()
def diagnose(
    target: Any, args: Any = None, *, against: Any = None, **keywords: Unpack[Keywords]
) -> Investigation:
    """Replay a target, compare it with eager mode, and try the remedies that fit the findings.

    Each run has `timeout` for itself, or three times that if it also runs eager mode.
    The arguments are those of `replay`.
    """
    request = request_of(target, args, keywords, against)
    session = request.exploring(plans=False)
    session.diagnose(request.settings)
    return _gated(wait_in_view(session), against is not None)


@takes_keywords()
def profile(target: Any, args: Any = None, **keywords: Unpack[Keywords]) -> Investigation:
    """Replay a target, and then time each operator of its busiest model in a run of its own.

    The result's `hotspots` have the steady time by module, line and operator.
    The arguments are those of `replay`.
    """
    request = request_of(target, args, keywords)
    session = request.session()
    session.profile(request.settings)
    return _gated(wait_in_view(session))


@takes_keywords()
def fix(
    target: Any,
    output: str | os.PathLike[str] | None = None,
    args: Any = None,
    **keywords: Unpack[Keywords],
) -> Investigation:
    """Diagnose a target, apply the verified patch, and go on until it is clean or nothing helps.

    The result's `patch` is the whole diff, and `sources` the new text of each cell or file. For
    an nn.Module, `model` is a copy of it with the patched classes. An interrupt
    keeps what is verified so far.

    Args:
        target: A script, or an nn.Module whose class is in a cell or a file. It is not changed.
        output: A `.py` file for the patched script, or a `.patch` file for the diff. If the edits
            are in other files than the script, the diff is written, with the ending `.patch`.

    The other arguments are those of `replay`.
    """
    request = request_of(target, args, keywords)
    session = request.fixing()
    destination = None if output is None else checked_output(output, session.editable_draft())
    session.fix(request.settings)
    investigation = wait_in_view(session)
    if destination is not None:
        written = save_fix(session.record, session.editable_draft(), destination)
        if written != destination:
            warnings.warn(saving_remark(destination, written), stacklevel=3)
    return _gated(investigation, passes=fix_has_passed)


@takes_keywords("python", "torch_version")
def compare_versions(
    target: Any, versions: Sequence[str], args: Any = None, **keywords: Unpack[Keywords]
) -> Investigation:
    """Replay a target once on each torch release, and say between which its behaviour changes.

    Args:
        versions: Such as ["1.0.1", "1.1.0", "installed"].
        pinned: Install the other packages of the script's PEP 723 header beside each release.

    The other arguments are those of `replay`.
    """
    request = request_of(target, args, keywords)
    session = request.session()
    session.compare_versions(versions, request.settings)
    return _gated(wait_in_view(session))


@takes_keywords("repeat")
def check(
    target: Any = None,
    args: Any = None,
    *,
    ir: str | None = None,
    against: Any = None,
    **keywords: Unpack[Keywords],
) -> Investigation:
    """Look for faults in a target's graph. A script is run for it; a model is not called.

    It takes what `show` does. With `against` or `budget`, which need calls, it is `replay`.
    """
    _refuse_both_or_neither("check", target, ir)
    request = request_of(target, args, keywords, against)
    if ir is not None:
        return _gated(Investigation(request.check_text(ir)))
    if request.needs_calls:
        return _replayed(request)
    record, script = request.check()
    return _gated(Investigation(record, origin=script))


@takes_keywords("argv", "repeat", "pinned", *GATE)
def repair(
    target: Any,
    output: str | os.PathLike[str],
    args: Any = None,
    *,
    device: Any = None,
    **keywords: Unpack[Keywords],
) -> Repair:
    """Write a model anew, with convolutions that obey the run-time cuDNN flags.

    Args:
        target: A saved model, a ScriptModule, a ScriptFunction or an nn.Module. It is not changed.
        output: The file to write.
        args: With inputs, the result's outputs are compared with the original's.
        device: What the baked devices are to become, such as "cuda".
        settings: Values for the cuDNN flags that stay baked, such as Settings(cudnn_enabled=False).

    The other arguments are those of `replay`.
    """
    return request_of(target, args, keywords).repair(output, device)


@takes_keywords("kwargs", "calls", "capture", "repeat", "settings", *GATE)
def shrink(
    target: Any,
    output: str | os.PathLike[str],
    rule: str | None = None,
    *,
    time_budget: float | None = None,
    **keywords: Unpack[Keywords],
) -> Shrunk:
    """Cut a script down to a few lines that still have its fault, and check them in a new process.

    An interrupt keeps the smallest version so far.

    Args:
        target: A script. It is not changed.
        output: The `.py` file to write.
        rule: The finding to keep. By default, the gravest.
        time_budget: The seconds that it may take, last check included; 300 by default.

    The other arguments are those of `replay`.
    """
    with progress_in_view() as paint:
        return request_of(target, None, keywords).shrink(output, rule, time_budget, paint)


@takes_keywords("repeat", "settings", *GATE)
def migrate(
    target: Any,
    output: str | os.PathLike[str],
    args: Any = None,
    *,
    against: Any = None,
    method: str = "forward",
    **keywords: Unpack[Keywords],
) -> Migration:
    """Turn a model into a `.pt2` or ONNX, with free sizes, and verify it in a fresh process.

    If that cannot be done, it raises with the modules and lines in the way, and writes nothing.

    Args:
        target: A TorchScript model or its file, an nn.Module, or a script that makes one.
        output: The `.pt2` or `.onnx` file to write.
        args: Example inputs. A script has its own.
        against: For a TorchScript model, the nn.Module that it was made from. That is then exported
            and compared with, so that no mistake of a trace's gets through.
        method: The method to migrate, in place of `forward`.

    The other arguments are those of `replay`.
    """
    with progress_in_view() as paint:
        done = request_of(target, args, keywords, against, method).migrate(output, paint)
    if not done.verified:
        raise JitvizError(str(done))
    return done


@takes_keywords("repeat", *GATE)
def show(
    target: Any = None,
    args: Any = None,
    *,
    ir: str | None = None,
    against: Any = None,
    **keywords: Unpack[Keywords],
) -> GraphView:
    """Draw a target's graph. A script is run for it; a model is not called.

    Args:
        target: What `replay` takes, a torch graph, or the path of a file of IR text.
        args: Inputs are optional, and tell whether they require grad.
        ir: Instead of a target, IR text as print(model.graph) gives it.
        against: Another target, or IR text, to list the differences from.

    The other arguments are those of `replay`.
    """
    _refuse_both_or_neither("show", target, ir)
    request = request_of(target, args, keywords)
    layout.start_early()
    # A file may take minutes to run, which is too long to go without the collector.
    takes_a_run = (
        request.target.is_file
        or keywords.get("capture") == "compile"
        or isinstance(against, str | os.PathLike)
    )
    with contextlib.nullcontext() if takes_a_run else building_in_bulk():
        return _graph_view(request, ir, against)


def _graph_view(request: Request, ir: str | None, against: Any) -> GraphView:
    choices = request.graphs() if ir is None else request.graphs_of_text(ir)
    others = []
    if against is not None:
        is_text = isinstance(against, str) and "\n" in against
        found = (
            request.graphs_of_text(against) if is_text else request.for_another(against).graphs()
        )
        others = [dataclasses.replace(c, key=f"other/{c.key}", run="the other") for c in found]
        choices = [dataclasses.replace(choice, run="this one") for choice in choices]

    from jitviz.widgets.graph_view import GraphView

    view = GraphView()
    view._offer([*choices, *others], choices[0].key, others[0].key if others else "")
    return view


def record_calls(
    model: Any, *, max_memory: int | str = "256M"
) -> AbstractContextManager[list[Any]]:
    """Keep copies of the calls that a model gets within a `with` block, for `calls=`.

    Each has its keywords, its grad mode, autocast, and whether the model was training. It keeps
    three calls of each kind, and 64 in all.

    Args:
        max_memory: What their tensors may take together: bytes, or such as "2G".
    """
    from jitviz.subjects.recording import recording

    return recording(model, Options.checked(max_memory=max_memory).max_memory or 0)


def rebuild(model: Model) -> Model:
    """A copy of a model that is of the classes as the notebook defines them now.

    It has the weights, buffers, device and mode of the original, which is left as it is. In a
    tuple, such as a model and its optimizer, the copies share what the originals share.
    """
    from jitviz.subjects.rebuilding import as_defined_now, rebuilt

    return rebuilt(model, as_defined_now)


def load_investigation(path: str | os.PathLike[str]) -> Investigation:
    """Open a `.jitviz` file. It needs no torch, and runs nothing.

    In a notebook it displays as the workbench, where Run replays it.
    """
    wanted = "a .jitviz file, from Investigation.save, -o FILE.jitviz or the Export button"
    if not isinstance(path, str | os.PathLike):
        raise JitvizError(f"load_investigation takes the path of {wanted}.")
    if (received := Target(locate(path, wanted)).received()) is None:
        raise JitvizError(f"{path} is not a saved investigation. Give {wanted}.")
    return Reopened(received)


def _refuse_both_or_neither(function: str, target: object, ir: str | None) -> None:
    if (target is None) == (ir is None):
        raise JitvizError(f"Give {function} either a target or ir=, and not both.")
