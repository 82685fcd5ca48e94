"""`migrate`: export a model in one worker, and check the file in another before it is kept."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from jitviz.analysis.endings import ending_of
from jitviz.cleanup.scratch import Scratch, TemporaryFolder
from jitviz.common.units import listed
from jitviz.common.writing import destination_of, draft_beside, writing_errors
from jitviz.errors import JitvizError
from jitviz.experiments.session import Session
from jitviz.experiments.steps import Experiment, Step, Stopped
from jitviz.graph.notebook_cells import in_its_cell
from jitviz.record.departure import Variation
from jitviz.record.graph import Site
from jitviz.record.migration import Migration, Obstacle
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import Settings
from jitviz.record.source_map import source_map_of
from jitviz.record.verification import first_with
from jitviz.runner.job import Options
from jitviz.runner.spec import CheckConversion, Convert, RunSpec
from jitviz.subjects.migratable import Migratable, exported_file, migratable
from jitviz.subjects.targets import Target
from jitviz.verify.evidence import variation_checks

_QUIET = RunSpec(
    purpose="check",
    graphs=False,
    plans=False,
    samples=False,
    seeded=True,
    drops_writes=True,
    ends_early=True,
)
_PATIENCE = 5.0
_NO_SOURCE = (
    "There was no eager source. If this is a trace, a branch or a loop that it baked in is in the "
    "program too, and no comparison with it can show that. Give the nn.Module as against=, or the "
    "script that traces it."
)
_BRANCH_ADVICE = (
    "Write the branch with torch.where or torch.cond, or script the model in place of tracing it."
)


@dataclass(frozen=True)
class _Obstacle:
    what: str
    module: str | None
    site: Site | None
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class _Conversion:
    """What worker/export/converter.py reports."""

    KIND: ClassVar = "conversion"
    name: str
    has_source: bool
    is_a_trace: bool
    route: str = ""
    other_methods: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The names of the input tensors. The next two have an item for each."""
    sizes: tuple[tuple[int | tuple[int | None, int | None], ...], ...] = ()
    varying: tuple[tuple[int, ...], ...] = ()
    """The axes on which the original takes another size."""
    least: tuple[tuple[int, int, int], ...] = ()
    """An input, an axis, and the size below which it is made to raise."""
    seconds: tuple[float, ...] = ()
    quantization_step: float = 0.0
    was_busy: bool = False
    torchscript_is_wrong_for: tuple[str, ...] = ()
    is_in_training: bool = False
    why_fixed: str = ""
    fixed_inputs: tuple[str, ...] = ()
    obstacles: tuple[_Obstacle, ...] = ()


@dataclass(frozen=True)
class _Check:
    KIND: ClassVar = "conversion check"
    rows: list[dict[str, Any]]

    @property
    def variations(self) -> list[Variation]:
        """A given input is like the example, and to refuse an input is to raise."""
        alike: dict[str, Any] = {"given": "values", "refused": "raises"}
        rows = ({key: alike.get(value, value) for key, value in row.items()} for row in self.rows)
        return [Variation(callable="", graph=0, method="forward", **row) for row in rows]


def migrate(
    target: Target,
    output: str | os.PathLike[str],
    options: Options,
    paint: Callable[[Record, str], None] = lambda record, doing: None,
) -> Migration:
    destination = destination_of(output).absolute()
    if destination.suffix not in (".pt2", ".onnx") or destination.is_dir():
        raise JitvizError(f"{output} must be a file whose name ends in .pt2 or .onnx.")
    subject = migratable(target)
    with (
        writing_errors(output),
        contextlib.closing(TemporaryFolder(draft_beside(destination))) as folder,
        contextlib.closing(Scratch()) as scratch,
    ):
        draft = scratch.path / destination.name
        session = Session(subject.replayable, dataclasses.replace(options, repeat=0))
        done = session.complete(lambda ledger: migration(subject, draft), paint)
        if done is None:
            raise JitvizError(f"The migration was stopped, and {output} was not written.")
        if done.verified:
            # ONNX keeps weights of over 1.5 GB in a second file, which the first one names.
            for file in filter(Path.exists, (draft.with_name(f"{draft.name}.data"), draft)):
                os.replace(shutil.move(file, folder.path), destination.with_name(file.name))
    return dataclasses.replace(done, output=Path(output))


def migration(subject: Migratable, draft: Path) -> Experiment[Migration]:
    """`draft` is in a scratch folder. It holds the program afterwards, if that is verified."""
    cases = str(draft.with_name("cases.pt"))
    task = Convert(str(draft), cases, subject.files, subject.method)
    run = yield from _run(subject.replayable, "exporting it", task=task, patch=subject.patch)
    found = next(iter(run.observed(_Conversion)), None)
    if found is None:
        why = " ".join(run.gaps) or ("" if run.outcome == "finished" else ending_of(run))
        raise JitvizError(
            f"{subject.replayable.subject.name} was not migrated. "
            + (
                why
                or (
                    "jitviz saw no TorchScript model with inputs in it. Have the script call "
                    f"its model's {subject.method} once, or give the nn.Module itself."
                )
            )
        )
    is_a_function = found.name == "PlaceholderModule"  # what torch wraps a saved one in
    name = subject.replayable.subject.name if is_a_function else found.name
    name += "" if subject.method == "forward" else f".{subject.method}"
    failed = Migration(output=draft, verified=False, name=name, other_methods=found.other_methods)
    if not found.route:
        obstacles = tuple(_located(each, run) for each in found.obstacles)
        return dataclasses.replace(failed, obstacles=obstacles, remarks=_next_steps(found, draft))
    fresh = yield from _run(
        exported_file(draft), "checking it in a fresh process", task=CheckConversion(cases)
    )
    check = next(iter(fresh.observed(_Check)), None)
    wrong = check and first_with("failed", variation_checks(check.variations, True))
    if check is None or wrong:
        why = wrong.detail if wrong else " ".join(fresh.gaps) or ending_of(fresh)
        return dataclasses.replace(
            failed,
            obstacles=(Obstacle(f"in a fresh process with only torch, the program fails. {why}"),),
            remarks=("If it needs an operator of a package's, write that with torch's own.",),
        )
    return _verified(failed, found, check)


def _run(subject: Any, doing: str, **spec: Any) -> Experiment[Run]:
    run = yield Step(
        Settings(),
        dataclasses.replace(_QUIET, **spec),
        doing,
        None,
        _PATIENCE,
        subject=subject,
        is_shown=False,
    )
    if run.outcome == "stopped":
        raise Stopped
    return run


def _next_steps(found: _Conversion, output: Path) -> tuple[str, ...]:
    steps = [each.advice for each in found.obstacles if each.advice]
    steps += [_BRANCH_ADVICE for each in found.obstacles if "Python branch" in each.what]
    if steps:
        return tuple(dict.fromkeys(steps))
    other = (
        "Or write ONNX, with a name that ends in .onnx: that keeps loops and quantized operators."
        if output.suffix == ".pt2"
        else "Or write a .pt2, which has all of torch's operators."
    )
    if found.has_source:
        return ('Run fix on the nn.Module with capture="export", to look for a patch.', other)
    return ("Give the nn.Module as against=, or the script that makes the model.", other)


def _located(found: _Obstacle, run: Run) -> Obstacle:
    site, names = found.site and in_its_cell(found.site), source_map_of(run)
    site = names.site(site) if names and site else site
    return Obstacle(found.what, found.module, site and str(site), site.text if site else "")


def _verified(start: Migration, found: _Conversion, check: _Check) -> Migration:
    def labels(*verdicts: str) -> tuple[str, ...]:
        return tuple(row["label"] for row in check.rows if row["verdict"] in verdicts)

    free, fixed = [], []
    least = {(at, axis): size for at, axis, size in found.least}
    lost = []
    for at, (name, sizes) in enumerate(zip(found.inputs, found.sizes, strict=True)):
        lost += [f"axis {a} of {name}" for a in found.varying[at] if isinstance(sizes[a], int)]
        own = [
            f"axis {axis}{_range(size, least.get((at, axis)))}"
            for axis, size in enumerate(sizes)
            if not isinstance(size, int)
        ]
        free += [f"{name}: {', '.join(own)}"] if own else []
        own = [f"axis {axis} = {size}" for axis, size in enumerate(sizes) if isinstance(size, int)]
        fixed += [f"{name}: {', '.join(own)}"] if own else []
    remarks = [_NO_SOURCE] if found.is_a_trace and not found.has_source else []
    if found.torchscript_is_wrong_for:
        remarks.append(
            "The TorchScript model was itself wrong for "
            f"{listed(found.torchscript_is_wrong_for)}. The program follows the source."
        )
    gives_up = f"The model takes other sizes on {listed(lost)}, and this does not." if lost else ""
    if lost and found.why_fixed:
        gives_up += f" With all sizes free: {found.why_fixed.rstrip('.')}."
    if found.quantization_step:
        remarks.append(
            "The model is quantized, and the two runtimes round in other ways. Up to 1% of the "
            f"values may be one step of {found.quantization_step:.3g} apart."
        )
    if found.was_busy:
        remarks.append("The machine was busy, so the two times are doubtful.")
    if found.is_in_training:
        remarks.append(
            "The model was in training mode, and the program stays so. For inference, call "
            "eval() first."
        )
    return dataclasses.replace(
        start,
        verified=True,
        route=found.route,
        gives_up=gives_up,
        reference="the eager source" if found.has_source else "the TorchScript model",
        free_sizes=tuple(free),
        fixed_sizes=tuple(fixed),
        fixed_inputs=found.fixed_inputs,
        equal=labels("equal"),
        refused=labels("refused", "raises"),
        not_compared=labels("not comparable", "not tried"),
        seconds_before=found.seconds[0],
        seconds_after=found.seconds[1],
        remarks=tuple(remarks),
    )


def _range(size: tuple[int | None, int | None], guarded: int | None) -> str:
    """torch starts every range at 2, and takes 0 and 1 all the same unless they are guarded."""
    least, most = size[0] if size[0] and size[0] > 2 else guarded, size[1]
    limits = [f"from {least}"] if least else []
    limits += [f"up to {most}"] if most and most < 2**31 else []
    return f" ({' '.join(limits)})" if limits else ""
