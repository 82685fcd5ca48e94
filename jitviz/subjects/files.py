"""Tell what a file given as a target is, and refuse the wrong kinds before torch is started."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from pathlib import Path
from typing import Literal

from jitviz.errors import JitvizError
from jitviz.facts.frontend import ModelFile
from jitviz.facts.registry import all_frontends
from jitviz.graph.dialect import MAX_TEXT, dialect_of_text
from jitviz.record.bundle import IN_A_REPOSITORY, MANIFEST
from jitviz.subjects import gallery
from jitviz.subjects.pasted import MARKDOWN, is_a_report
from jitviz.subjects.reports.report import BugReport

MODEL_SUFFIXES = (".pt", ".pth", ".ptl", ".pt2", ".ts", ".jit", ".bin", ".zip", ".torchscript")
_SAVE_IT = "Save TorchScript with torch.jit.script(model).save(path), or pass the nn.Module itself."

MODULE_PREFIX = "-m "
_ANY_TARGET = "a .py script, a saved TorchScript model, a .pt2 or gallery:NAME"

FileKind = Literal["script", "model", "ir", "saved"]


def locate(target: str | os.PathLike[str], wanted: str = _ANY_TARGET) -> Path:
    text = os.fspath(target)
    if text.startswith(gallery.PREFIX):
        return gallery.path_of(text.removeprefix(gallery.PREFIX))
    if text.startswith(MODULE_PREFIX):
        return _main_file_of(text.removeprefix(MODULE_PREFIX).strip())
    if "\n" in text:
        way_out = "Pass it as ir=..." if dialect_of_text(text) else "Put it in a %%jitviz cell."
        raise JitvizError(f"The target is text, not the name of a file. {way_out}")
    path = Path(os.path.expanduser(text))
    if not os.path.isfile(path):
        problem = "is a folder" if os.path.isdir(path) else "does not exist"
        raise JitvizError(f"{text or '.'} {problem}. Give {wanted}.")
    return path


def _main_file_of(name: str) -> Path:
    """What `python -m` would run, found without importing anything."""
    if all(part.isidentifier() for part in name.split(".")):
        for folder in (os.getcwd(), *filter(None, sys.path)):
            base = Path(folder, *name.split("."))
            for path in (base / "__main__.py", base.with_suffix(".py")):
                if os.path.isfile(path):
                    return path
    raise JitvizError(
        f"There is no module {name!r} here, nor a package of that name with a __main__.py. Give "
        "what `python -m` takes, from the folder that holds it."
    )


def kind_of(path: Path) -> FileKind:
    if path.name.lower().endswith((".py", ".py.txt", ".ipynb")):
        return "script"
    try:
        with path.open("rb") as file:
            start = file.read(200)
    except OSError as error:
        raise JitvizError(f"{path} cannot be read: {error.strerror}.") from error
    if not start:
        raise JitvizError(f"{path} is empty. Save or download it again.")
    if start.startswith(b"PK"):
        return _kind_of_archive(path)
    if _flatbuffer(start):
        return "model"
    if start.startswith(b"version https://git-lfs"):
        raise JitvizError(f"{path} is a Git LFS pointer, not the file itself. Run: git lfs pull")
    if path.suffix.lower() == ".jitviz":
        raise JitvizError(f"{path} is not a saved investigation. Save or download it again.")
    if start.startswith(b"\x80"):
        raise JitvizError(f"{path} is a pickle from torch.save, not TorchScript. {_SAVE_IT}")
    if path.suffix.lower() == ".pt2":
        raise JitvizError(
            f"{path} is not an archive from torch.export.save. Save or download it again."
        )
    if path.suffix.lower() in MODEL_SUFFIXES:
        raise JitvizError(f"{path} is not a TorchScript archive. {_SAVE_IT}")
    text = _text_of(path, 2**20)
    has_torch = re.search(r"\b(import|from)\storch\b", text)
    if has_torch or dialect_of_text(text):
        return "script" if has_torch else "ir"
    return "script" if path.suffix.lower() in MARKDOWN or is_a_report(text) else "ir"


def quotes_a_fault(path: Path) -> bool:
    """Of IR text, since a traceback or a log may have a graph printed in it."""
    return BugReport.of(_text_of(path, 2**20)).quotes_a_fault


def _text_of(path: Path, length: int) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(length)


def read_ir(path: Path) -> str:
    text = _text_of(path, MAX_TEXT + 1)
    if not dialect_of_text(text[: 2**20]):
        raise JitvizError(
            f"{path} is not a .py script, a saved TorchScript model or IR text in UTF-8."
        )
    return text


def model_file_at(path: Path) -> ModelFile:
    """Which front end's model a file holds. Its kind must be "model"."""
    with path.open("rb") as file:
        found = _flatbuffer(file.read(8)) or _model_file(zipfile.ZipFile(file).namelist())
    assert found is not None
    return found


def _flatbuffer(start: bytes) -> ModelFile | None:
    return next((kind for kind in _model_files() if kind.magic and kind.magic == start[4:8]), None)


def _model_file(names: list[str]) -> ModelFile | None:
    members = {name.partition("/")[2] or name for name in names}
    fitting = (k for k in _model_files() if any(re.fullmatch(k.member, name) for name in members))
    return next(fitting, None)


def _model_files() -> list[ModelFile]:
    return [kind for frontend in all_frontends().values() for kind in frontend.model_files]


def _kind_of_archive(path: Path) -> FileKind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise JitvizError(f"{path} is cut short or damaged. Save or download it again.") from error
    if MANIFEST in names:  # renamed, as GitHub makes people do
        return "saved"
    if IN_A_REPOSITORY in names:
        raise JitvizError(f"{path} is an exported repository. Unpack it for its {IN_A_REPOSITORY}.")
    if path.suffix.lower() == ".jitviz":
        raise JitvizError(f"{path} is not a saved investigation. If it is a model, name it .pt.")
    members = {name.partition("/")[2] for name in names}
    if _model_file(names):
        return "model"
    if "data.pkl" in members:
        what = "a state_dict or a pickled module from torch.save"
    else:
        what = "a zip file with no model in it"
    raise JitvizError(f"{path} is {what}, not TorchScript. {_SAVE_IT}")
