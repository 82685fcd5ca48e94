"""The `.ipynb` export. Its Markdown holds only our own words: a notebook would typeset a `$`."""

from __future__ import annotations

import dataclasses
import math
import posixpath
from collections.abc import Iterator
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from jitviz.common.source_text import has_header
from jitviz.common.units import listed
from jitviz.errors import JitvizError
from jitviz.exports.addresses import Repository
from jitviz.exports.cures import cure_parts, cures_of
from jitviz.exports.markdown import text
from jitviz.exports.own_files import code_for_notebook
from jitviz.exports.reproduction import FOLDER, Reproduction, base64_lines
from jitviz.exports.unreproduced import unreproduced
from jitviz.exports.wheel import own_wheel
from jitviz.record.model_files import MODEL
from jitviz.record.record import Record
from jitviz.record.settings import Settings, overrides
from jitviz.render.report.snapshot import first_picture, record_bundle
from jitviz.render.report.summary import shown_runs
from jitviz.render.templating import fill
from jitviz.rules.registry import rests_on_eager

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_CURED = "cured.py"
_SEEDED = "If it depends on random numbers, press **Diagnose**, which seeds them as they were."
_FOLDED = {"jupyter": {"source_hidden": True}, "cellView": "form"}


def notebook_text(
    reproduction: Reproduction,
    install_from: str,
    embeds_data: bool = True,
    repository: Repository | None = None,
) -> str:
    """Without `embeds_data`, the data files are beside it, or else in `repository`."""
    about, record = reproduction, reproduction.bundle.record
    advice = (
        "To see them for yourself, read the script and then run all cells. It runs with your "
        "rights."
    )
    if about.is_model and about.bundle.left_out:
        advice = "It cannot be run as it is, and running the cells would only clear them."
    introduction = (
        f"# A reproduction of {text(about.name)}\n\n"
        f"The results below were recorded on {about.ran_on}. {advice}"
    )
    if wanted := [*filter(None, [install_from]), *_packages(about)]:
        introduction += f" Where they are missing, it installs {listed(map(text, wanted))}."
    caveats = [*about.obstacles, *unreproduced(about, ".ipynb")]
    script, compares = about.bundle.dependencies.script, _needs_a_diagnosis(about)
    replay = "jitviz.diagnose" if compares else "jitviz.investigate"
    cells = [
        new_markdown_cell(" ".join([introduction, *map(text, caveats)])),
        new_code_cell(_set_up(about, install_from, embeds_data, repository), metadata=_FOLDED),
        new_markdown_cell("## The script, patched" if about.run.patch else "## The script"),
        *(_file_cell(about, name, source) for name, source in about.sources.items()),
        new_markdown_cell(f"## What happens\n\n{_what_happens(about)}"),
        new_code_cell(
            f"import jitviz\n\n{'diagnosis' if compares else 'workbench'} = "
            f"{replay}({_arguments(about, script, about.settings)})",
            outputs=[_output(record, first_picture(record, about.position))],
        ),
    ]
    cells += _cure_cells(about, replay)
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    metadata: dict[str, object] = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    metadata["jitviz_export"] = True
    if "gpu" in about.run.environment:
        metadata["accelerator"] = "GPU"
    return str(nbformat.writes(new_notebook(cells=cells, metadata=metadata))) + "\n"


def _cure_cells(about: Reproduction, replay: str) -> Iterator[Any]:
    if not (cures := cures_of(about)):
        return
    script, cure = about.bundle.dependencies.script, cures[-1]
    heading = f"## The verified workaround: {text(cures[0].label)}"
    yield new_markdown_cell("\n\n".join([heading, *cure_parts(about)]))
    cured = dataclasses.replace(about, position=cure.run)
    try:
        changed = [name for name, source in cured.sources.items() if source != about.sources[name]]
    except JitvizError as error:
        yield new_markdown_cell(f"This notebook cannot replay it. {text(error)}")
        return
    if about.is_model and cured.model_file in (MODEL, about.model_file):
        changed = []
    if {*changed} - {script}:
        yield new_markdown_cell(
            "The next cells patch the modules. For the fault again, run all cells from the top."
        )
    patched = posixpath.join(posixpath.dirname(script), _CURED)
    for name in changed:
        yield _file_cell(about, patched if name == script else name, cured.sources[name], _FOLDED)
    if changed or cured.settings != about.settings:
        arguments = _arguments(about, patched if script in changed else script, cured.settings)
        outputs = [_output(_alone(about.bundle.record, cure.run))]
        yield new_code_cell(f"cured = {replay}({arguments})", outputs=outputs)


def _needs_a_diagnosis(about: Reproduction) -> bool:
    """Only that compares a script's calls with eager mode. A model's script compares by itself."""
    record, position = about.bundle.record, about.position
    return position is not None and not about.is_model and rests_on_eager(record, position)


def _file_cell(about: Reproduction, name: str, source: str, metadata: object = None) -> Any:
    """By way of `..`, so that without the set-up it fails, and replaces nobody's file."""
    cwd = about.bundle.dependencies.cwd
    path = "../" * (cwd.count("/") + 1 + bool(cwd)) + f"{about.folder}/{name}"
    code = f"%%writefile {path}\n{source if source.strip() else '# empty'}"
    return new_code_cell(code, metadata=metadata or {})


def _set_up(
    about: Reproduction, install_from: str, embeds_data: bool, repository: Repository | None
) -> str:
    name, wheel = ("", b"") if install_from else own_wheel()
    return fill(
        "exports/set_up.py.jinja",
        install_from=install_from,
        wheel=name,
        wheel_lines=base64_lines(wheel),
        packages=_packages(about),
        folder=f"{FOLDER}/{about.folder}",
        sets_the_path=not about.bundle.dependencies.is_flat or about.bundle.dependencies.lacking,
        files=code_for_notebook(about, embeds_data, f"{repository.raw}/" if repository else ""),
    )


def _what_happens(about: Reproduction) -> str:
    said = []
    if len(shown_runs(about.bundle.record)) > 1:
        said.append(f"The next cell replays {text(about.run_name)}, whose graph is recorded below.")
    if about.checks_outputs:
        said.append("The script fails if a call does not give what eager mode gave.")
    if _needs_a_diagnosis(about):
        said.append("It takes a diagnosis, since only that compares the calls with eager mode.")
        if about.has_its_own_torch:
            said.append(f"It needs torch {about.torch}: add `yes=True` to agree to its download.")
    else:
        said.append(_on_releases(about))
        if about.run.setup.seeded:
            said.append(_SEEDED)
    return " ".join(said)


def _packages(about: Reproduction) -> tuple[str, ...]:
    """A pinned environment has its own."""
    return () if about.has_its_own_torch else about.bundle.dependencies.packages


def _on_releases(about: Reproduction) -> str:
    if about.has_its_own_torch:
        return f"It needs torch {about.torch}. Press **Download and run** if the workbench asks."
    return (
        "It runs on the torch that is installed here. For another release, use the workbench's "
        "**torch** menu."
    )


def _arguments(about: Reproduction, script: str, settings: Settings) -> str:
    subject, run = about.bundle.record.subject, about.run
    given: dict[str, object] = {
        "timeout": run.setup.timeout and math.ceil(min(run.setup.timeout, 86400)),
        "torch_version": str(about.torch) * about.has_its_own_torch,
        "pinned": about.has_its_own_torch and has_header(subject.source),
    }
    dependencies = about.bundle.dependencies
    target = posixpath.relpath(f"/{script}", f"/{dependencies.cwd}")
    if dependencies.module:
        name = posixpath.relpath(f"/{script}", f"/{dependencies.import_path[0]}")
        target = "-m " + name.removesuffix(".py").replace("/", ".")
    parts = [repr(target)]
    if arguments := list(subject.arguments):
        at_home = any(each.startswith("~") for each in arguments)
        parts += [
            f"argv=[*map(os.path.expanduser, {arguments!r})]" if at_home else f"argv={arguments!r}"
        ]
    parts += [f"settings=jitviz.{settings!r}"] if overrides(settings) else []
    return ", ".join(parts + [f"{name}={value!r}" for name, value in given.items() if value])


def _alone(record: Record, position: int) -> Record:
    run = dataclasses.replace(record.runs[position], baseline=None, purpose="replay")
    return Record(record.subject, (run,))


def _output(record: Record, picture: str = "") -> Any:
    return new_output("display_data", record_bundle(record, picture))
