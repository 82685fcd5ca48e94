"""`jitviz`.

Its exit status is 0 when done, 1 for a warning, an error or an incomplete result, 2 when it could
not do the job, and 130 when it was stopped.
"""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from jitviz.cli.lab import open_lab
from jitviz.cli.listings import cache, gallery, json_option
from jitviz.cli.progress import print_report, progress, verbose_option
from jitviz.cli.sharing import export, output_options, write
from jitviz.cli.stopping import STOPPED_STATUS, StopSignals
from jitviz.common.writing import check_writable
from jitviz.errors import JitvizError, NeedsDownload
from jitviz.experiments.pacing import uninterrupted
from jitviz.experiments.session import Session
from jitviz.graph.view.differences import Differences
from jitviz.investigation import Investigation
from jitviz.record.settings import Settings
from jitviz.render.graph import layout
from jitviz.render.graph.files import checked_destination, save_graph
from jitviz.render.report import terminal
from jitviz.render.report.json_report import VERSION, json_hotspots, json_report, json_written
from jitviz.render.report.report import record_report
from jitviz.render.report.snapshot import explorer_of
from jitviz.request import Request
from jitviz.run_options import gate_options, read_run_options, run_options
from jitviz.subjects.files import MODULE_PREFIX
from jitviz.subjects.input_files import from_options
from jitviz.subjects.targets import Target

_stop = StopSignals()

_spec_option = click.option(
    "--input",
    "specs",
    multiple=True,
    metavar="SPEC",
    help="One for each argument of a saved model: float32[1,3,224,224], or a .npy, .npz or .pt.",
)
_call_option = click.option(
    "--call",
    "calls",
    multiple=True,
    metavar="'SPEC ...'",
    help="All the inputs of one more call; repeatable.",
)
_method_option = click.option(
    "--method", default="forward", metavar="NAME", help="The method of a saved model to call."
)
_against_option = click.option(
    "--against",
    "reference",
    metavar="FILE",
    help="Hold a saved model's outputs against an older model's, or against saved ones.",
)


def _target(command: Callable[..., int]) -> Callable[..., int]:
    words = "TARGET is a package or a module, as for python -m."
    return click.argument("target")(
        click.option("-m", "is_module", is_flag=True, help=words)(command)
    )


def _input_options(command: Callable[..., int]) -> Callable[..., int]:
    return _spec_option(_call_option(_method_option(command)))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jitviz")
@click.pass_context
def jitviz(context: click.Context) -> None:
    """See why a scripted, compiled or exported PyTorch model stalls, hangs or misbehaves.

    A TARGET is a script, a notebook, an issue as .md, a saved .pt or .pt2, or gallery:NAME.
    """
    if context.invoked_subcommand != "lab":  # there, the signals are the server's business
        context.with_resource(_stop.handled())


@jitviz.command()
@_target
@_input_options
@output_options
@json_option
@_against_option
@verbose_option
@gate_options
@run_options
def replay(target: str, specs: tuple[str, ...], **given: Any) -> int:
    """Run TARGET in a fresh process, and time every compiled call."""
    return _report(_run(Session.start, target, specs, given), given)


@jitviz.command()
@_target
@_input_options
@output_options
@json_option
@_against_option
@verbose_option
@gate_options
@run_options
def diagnose(target: str, specs: tuple[str, ...], **given: Any) -> int:
    """Replay TARGET, compare it with eager mode, and try the remedies that fit."""
    return _report(_run(Session.diagnose, target, specs, given), given)


@jitviz.command()
@_target
@_input_options
@output_options
@json_option
@verbose_option
@gate_options
@run_options
def profile(target: str, specs: tuple[str, ...], **given: Any) -> int:
    """Replay TARGET, and show its steady time by module, line and operator."""
    investigation = _run(Session.profile, target, specs, given)
    return _report(investigation, given, hotspots=json_hotspots(investigation.hotspots))


@jitviz.command()
@_target
@click.option("-o", "--output", metavar="FILE", help="The patched .py, or a .patch, to write.")
@_input_options
@json_option
@verbose_option
@gate_options
@run_options
def fix(
    target: str, output: str | None, specs: tuple[str, ...], as_json: bool, **given: Any
) -> int:
    """Patch the script TARGET until it is clean. Without -o, print the diff.

    TARGET itself is never changed. The exit status is 1 unless it is fixed or healthy.
    """
    from jitviz.cli.fixing import fix_script

    return fix_script(_request(target, specs, given), output, as_json, given["verbose"])


@jitviz.command()
@_target
@_input_options
@output_options
@json_option
@_against_option
@verbose_option
@gate_options
@run_options
def check(target: str, specs: tuple[str, ...], **given: Any) -> int:
    """Look for faults in the graph of TARGET, which may also be a file of IR text."""
    if given["budget"] or given["reference"]:  # these need calls
        return _report(_run(Session.start, target, specs, given), given)
    request = _request(target, specs, given | {"repeat": 0})
    with progress() as paint:
        record, script = request.check(paint)
    return _report(Investigation(record, origin=script), given)


@jitviz.command()
@_target
@_input_options
@output_options
@json_option
@verbose_option
@gate_options
@run_options
def versions(target: str, specs: tuple[str, ...], **given: Any) -> int:
    """Replay TARGET on each --torch release, and say where its behaviour changes.

    `--torch installed` is the release that jitviz itself has.
    """
    if given["python"] is not None:
        raise JitvizError("versions makes its own environments, so it takes no --python.")

    def start(session: Session, settings: Settings) -> None:
        session.compare_versions(given["versions"], settings)

    return _report(_run(start, target, specs, given | {"versions": ()}), given)


@jitviz.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The new model to write.")
@click.option("--device", metavar="DEVICE", help="What baked devices are to become, such as cuda.")
@_input_options
@json_option
@run_options
def repair(
    model: str, output: str, device: str | None, specs: tuple[str, ...], as_json: bool, **given: Any
) -> int:
    """Write MODEL anew, with convolutions that obey the run-time cuDNN flags.

    With --input, its outputs are compared with the original's. --set cudnn_enabled=false sets that
    flag where it stays baked.
    """
    request = _request(model, specs, given)
    with progress() as paint:
        done = request.repair(output, device or None, paint)
    click.echo(json.dumps(json_written(done)) if as_json else terminal.printable(str(done)))
    return 0


@jitviz.command()
@_target
@click.option("-o", "--output", required=True, metavar="FILE", help="The .py to write.")
@click.option("--rule", metavar="RULE", help="The finding to keep.  [default: the gravest]")
@click.option(
    "--time-budget",
    type=float,
    metavar="SECONDS",
    help="Try no more cuts after this long.  [default: 300]",
)
@json_option
@run_options
def shrink(
    target: str, output: str, rule: str | None, time_budget: float | None, **given: Any
) -> int:
    """Cut the script TARGET down to a few lines that still have its fault.

    Ctrl-C keeps the smallest version so far. The exit status is 1 if that is not verified.
    """
    request = _request(target, (), given)
    with progress() as paint:
        done = request.shrink(output, rule, time_budget, paint)
    click.echo(
        json.dumps(json_written(done)) if given["as_json"] else terminal.printable(str(done))
    )
    return int(not done.verified)


@jitviz.command()
@_target
@click.option("-o", "--output", required=True, metavar="FILE", help="The .pt2 or .onnx to write.")
@_input_options
@json_option
@run_options
def migrate(target: str, output: str, specs: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Turn the TorchScript model of TARGET into an exported program or ONNX, and verify that.

    The exit status is 1 if something is in the way. Then nothing is written. It is 1 too for a
    workaround, which is written.
    """
    request = _request(target, specs, given)
    with progress() as paint:
        done = request.migrate(output, paint)
    click.echo(json.dumps(json_written(done)) if as_json else terminal.printable(str(done)))
    return int(done.status != "fixed")


@jitviz.command()
@_target
@click.option("-o", "--output", metavar="FILE", help="A .svg, .dot or .html file to write.")
@click.option("--against", metavar="TARGET", help="List and mark the differences from this one.")
@_input_options
@json_option
@run_options
def graph(
    target: str,
    output: str | None,
    against: str | None,
    specs: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> int:
    """Draw the graph of TARGET, which may also be a file of IR text."""
    if output is None and against is None:
        raise JitvizError("Say where to draw it: -o FILE.svg, .dot or .html.")
    if destination := output and checked_destination(output):
        check_writable(destination)
    request = _request(target, specs, given)
    layout.start_early()
    with progress() as paint:
        choice = request.graphs(paint, plans=False)[0]
        other = against and request.for_another(against).graphs(paint, plans=False)[0]
    explorer = explorer_of(choice)
    found = Differences(explorer, other) if other else None
    if found:
        found.mark()
    if destination:
        save_graph(explorer, destination)
    warnings = [*explorer.warnings, *([found.caveat] if found and found.caveat else [])]
    for warning in warnings:
        click.echo(f"jitviz: {warning}", err=True)
    differences = list(map(str, found.changes)) if found else []
    if as_json:
        about = {"graph": choice.label, "output": output, "warnings": warnings}
        click.echo(json.dumps({"version": VERSION, **about, "differences": differences}))
        return 0
    lines = (differences or [f"{found.title}."]) if found else []
    lines += [f"Wrote {output}: {choice.label}."] if output else []
    click.echo("\n".join(lines))
    return 0


@jitviz.command()
@click.argument("target", default="gallery:second-call-stall")
@_spec_option
@run_options
def lab(target: str, specs: tuple[str, ...], **given: Any) -> int:
    """Write a notebook that investigates TARGET, and open it in JupyterLab."""
    request = _request(target, specs, given)
    return open_lab(request.target, request.settings, request.options, given)


def _request(target: str, specs: tuple[str, ...], given: dict[str, Any]) -> Request:
    settings, options = read_run_options(given)
    target = MODULE_PREFIX + target if given.get("is_module") else target
    method, against = given.get("method", "forward"), given.get("reference")
    inputs = from_options(specs, given.get("calls", ()), target, method)
    return Request(Target(target, inputs, None, given["argv"], method, against), settings, options)


def _run(
    start: Callable[[Session, Settings], None],
    target: str,
    specs: tuple[str, ...],
    given: dict[str, Any],
) -> Investigation:
    if given["weights"] and given["output"] is None:
        raise JitvizError("--weights says what goes into a file. Name that with -o.")
    request = _request(target, specs, given)
    session = request.session(plans=given["output"] is not None)
    start(session, request.settings)
    with progress() as paint:
        session.wait(lambda: paint(session.record, session.doing))
    return Investigation(session.finished_record(), origin=session.replayable)


@uninterrupted()
def _report(investigation: Investigation, given: dict[str, Any], **more_json: Any) -> int:
    record = investigation._record
    try:
        if given["as_json"]:
            click.echo(json.dumps(json_report(record) | more_json))
        else:
            print_report(record, given["verbose"])
    finally:  # neither must cost the other
        if given["output"] is not None:
            write(investigation, given["output"], given["weights"])
    return int(not record_report(record).passes)


jitviz.add_command(export)
jitviz.add_command(gallery)
jitviz.add_command(cache)


def _asking_before_downloads() -> Any:
    """A yes starts the command again, with that download agreed to."""
    agreed: list[str] = []
    while True:
        try:
            return jitviz(standalone_mode=False, obj=agreed)
        except NeedsDownload as need:
            if not (sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            click.confirm(f"{terminal.printable(need.what)} Download it?", abort=True, err=True)
            agreed += need.names


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _asking_before_downloads()
    except JitvizError as error:
        click.echo(f"jitviz: {error}", err=True)
        status = 2
    except SystemExit:  # click's answer to a pipe that its reader has closed
        status = 2
    except OSError as error:  # the system's, such as a full disk behind stdout
        click.echo(f"jitviz: {error}", err=True)
        os._exit(2)  # or Python would try to flush stdout again
    except click.ClickException as error:
        error.show()
        status = 2
    except click.Abort:
        click.echo("jitviz: stopped.", err=True)
        status = 2
    sys.exit(STOPPED_STATUS if _stop.has_come else status)
