"""The code by which an exported script or notebook gets its own files, and never another's."""

from __future__ import annotations

from collections.abc import Mapping

from jitviz.exports.reproduction import FOLDER, Reproduction, named
from jitviz.render.templating import fill
from jitviz.subjects.unpacking import unpacking_code


def code_for_script(about: Reproduction, texts: Mapping[str, str], embeds_files: bool) -> str:
    """The code that unpacks a script's files, with the modules as `texts` has them.

    Without `embeds_files` they lie beside it, but unedited, so edited modules go in all the same.
    """
    dependencies = about.bundle.dependencies
    if not dependencies.data and not dependencies.modules and dependencies.is_flat:
        return ""
    is_edited = any(texts[name] != about.unpatched[name] for name in dependencies.modules)
    names = dependencies.modules if embeds_files or is_edited else ()
    modules = {name: texts[name].splitlines(True) for name in names}
    data = about.embedded_data() if embeds_files else {}
    lacks_its_model = about.is_model and about.bundle.left_out
    moves = modules or data or lacks_its_model or not dependencies.is_flat
    folder = about.folder if moves else ""
    folder += "-edited" if is_edited else ""  # a notebook of the same run has other modules
    return _code(about, folder, modules, data, error="SystemExit", address="", is_script=True)


def code_for_notebook(about: Reproduction, embeds_data: bool, address: str) -> str:
    """Its cells write the modules. What is not embedded lies beside it, or else at `address`."""
    data = about.embedded_data() if embeds_data else {}
    return _code(about, about.folder, {}, data, error="MissingFile", address=address)


def _code(
    about: Reproduction,
    folder: str,
    modules: dict[str, list[str]],
    data: dict[str, list[str]],
    error: str,
    address: str,
    is_script: bool = False,
) -> str:
    dependencies, left_out = about.bundle.dependencies, about.bundle.left_out
    beside = {name: digest for name, digest in about.digests.items() if name not in data}
    if is_script and folder and not modules:  # those of a repository, which may be edited there
        beside |= dict.fromkeys(dependencies.modules, "")
    paths = [*about.sources, *dependencies.data]
    return fill(
        "exports/own_files.py.jinja",
        unpack=unpacking_code("_unpack"),
        parent=FOLDER,
        folder=folder,
        subfolders=dependencies.folders if folder else [],
        cwd=dependencies.cwd,
        import_path=list(dependencies.import_path),
        imports_from_home=is_script or bool(dependencies.lacking),
        modules=modules,
        data=data,
        beside=beside,
        address=address,
        # Every model's file has the same name, so one that lies about is likely another's.
        missing_model=left_out if about.is_model else [],
        missing_words=named(left_out),
        borrowed=[] if about.is_model else left_out,
        # Not for a notebook, which must be unable to overwrite any file of its reader's.
        shares_home=is_script and folder and not about.is_model,
        own_names=sorted({FOLDER, "__pycache__", *(path.partition("/")[0] for path in paths)}),
        error=error,
    ).rstrip("\n")
