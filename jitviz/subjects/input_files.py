"""A model's inputs and expected outputs, from files of tensors."""

from __future__ import annotations

import pkgutil
import re
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jitviz.common.units import counted, listed, size
from jitviz.errors import JitvizError
from jitviz.facts.frontend import Signature
from jitviz.subjects import files
from jitviz.subjects.inputs import CallInputs, Inputs, from_specs

SUFFIXES = (".npy", ".npz", ".pt", ".pth")
MAX_BYTES = 4 * 2**30
_MAX_CODE_BYTES = 2**24
_ONLY_TENSORS = "Save tensors alone, with numpy.save, numpy.savez or torch.save."


def from_options(specs: Sequence[str], calls: Sequence[str], model: str, method: str) -> Inputs:
    """`specs` are the `--input` texts of one call. Each of `calls` has all those of another."""
    if not calls and not any(map(_names_a_file, specs)):
        return from_specs(specs)
    try:
        groups = [*([specs] if specs else []), *map(_split, calls)]
    except ValueError as error:
        raise JitvizError(f"A --call cannot be read: {error}.") from error
    signature = _signature_of(model, method)
    parameters = {*signature.positional, *signature.keywords}
    made = (_calls_of(group, parameters, number) for number, group in enumerate(groups))
    placed = (_by_position(call, signature.positional) for group in made for call in group)
    return Inputs(tuple(placed), follow_the_model=True)


def load(name: str) -> Any:
    path = files.locate(name, f"a file that ends in {', '.join(SUFFIXES)}")
    if path.stat().st_size > MAX_BYTES:
        raise JitvizError(f"{path} is over {size(MAX_BYTES)}. Give a smaller sample.")
    try:
        from jitviz.worker import tensor_files

        is_safe = tensor_files.is_safe_to_load(str(path))
        value = tensor_files.load(str(path)) if is_safe else None
    except ImportError as error:
        raise JitvizError(f"Reading {path} needs {error.name}. Install it here.") from error
    except Exception as error:  # each of the two libraries has a dozen ways to refuse a file
        is_unsafe = re.search(r"pickle|weights.only|TorchScript", str(error), re.IGNORECASE)
        why = "has more in it than tensors, or is damaged" if is_unsafe else "cannot be read"
        first_line = str(error).strip().split("\n")[0]
        detail = "" if is_unsafe else f" ({first_line or type(error).__name__})"
        raise JitvizError(f"{path} {why}{detail}. {_ONLY_TENSORS}") from error
    if not is_safe:
        raise JitvizError(
            f"{path} was not opened, because before torch 2.10 a .pt file can run code even with "
            "weights_only. Save its tensors with numpy.savez and give the .npz, or upgrade torch."
        )
    if not tensor_files.has_tensors(value):
        raise JitvizError(f"{path} has no tensor in it. {_ONLY_TENSORS}")
    return value


def outputs_for(value: Any, calls: int, name: str) -> list[Any]:
    """One for each call."""
    if calls == 1:
        return [value]
    each = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(each, list | tuple) or len(each) != calls:
        raise JitvizError(
            f"There are {counted(calls, 'call')}, so {name} must be a list with as many outputs."
        )
    return list(each)


def _names_a_file(spec: str) -> bool:
    return spec.strip().lower().endswith(SUFFIXES)


def _split(call: str) -> list[str]:
    """At spaces, but for those within a shape."""
    return shlex.split(re.sub(r"\[[\d\s,]*\]", lambda shape: shape[0].replace(" ", ""), call))


def _calls_of(specs: Sequence[str], parameters: set[str], number: int) -> list[CallInputs]:
    """A tuple in a file has several arguments, a dict names them, and a list has several calls."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for position, spec in enumerate(specs):
        if not _names_a_file(spec):
            (expression,) = from_specs([spec]).expressions
            from jitviz.worker import tensor_files

            args.append(tensor_files.made_by(expression, 100 * number + position))
            continue
        value = load(spec.strip())
        if isinstance(value, list) and len(specs) == 1:
            return [_arguments_in(each, parameters) for each in value]
        positional, named = _arguments_in(value, parameters)
        args, kwargs = [*args, *positional], kwargs | named
    return [(tuple(args), kwargs)]


def _arguments_in(value: Any, parameters: set[str]) -> CallInputs:
    if isinstance(value, dict):  # by name if the model has those names, and otherwise in order
        unknown = [str(key) for key in value if key not in parameters]
        if unknown and len(unknown) < len(value):
            raise JitvizError(
                f"Some inputs in the file have the names of arguments, but not {listed(unknown)}. "
                "Name them all, or none to pass them in order."
            )
        return (tuple(value.values()), {}) if unknown else ((), dict(value))
    return value if isinstance(value, tuple) else (value,), {}


def _by_position(call: CallInputs, positional: Sequence[str]) -> CallInputs:
    """With the named inputs that the model takes only by position put in their places."""
    args, kwargs = call
    if kwargs.keys().isdisjoint(positional):
        return call
    if twice := [name for name in positional[: len(args)] if name in kwargs]:
        raise JitvizError(f"The inputs give {listed(twice)} twice: in order, and by name.")
    rest = positional[len(args) :]
    if missing := [name for name in rest if name not in kwargs]:
        raise JitvizError(
            f"The inputs lack {listed(missing)}. The model takes {listed(positional)}."
        )
    keywords = {name: value for name, value in kwargs.items() if name not in rest}
    return (*args, *(kwargs[name] for name in rest)), keywords


def _signature_of(model: str, method: str) -> Signature:
    """It is read from the archive, so that nothing is loaded."""
    path = files.locate(model)
    if files.kind_of(path) != "model" or not zipfile.is_zipfile(path):
        return Signature((), frozenset())
    read = files.model_file_at(path).signature_reader
    if not read:
        return Signature((), frozenset(_names_in_code(path, method)))
    signature: Signature = pkgutil.resolve_name(read)(path)
    return signature


def _names_in_code(path: Path, method: str) -> set[str]:
    """The parameters of any method of that name."""
    with zipfile.ZipFile(path) as archive:
        code = (m for m in archive.infolist() if m.filename.endswith(".py"))
        texts = [
            archive.read(m).decode(errors="replace") for m in code if m.file_size < _MAX_CODE_BYTES
        ]
    signature = re.compile(rf"def {re.escape(method)}\((.*?)\) ->", re.DOTALL)
    lists = (each for text in texts for each in signature.findall(text))
    return {name for each in lists for name in re.findall(r"(\w+): ", each)}
