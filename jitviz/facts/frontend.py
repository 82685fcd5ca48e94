"""What a front end supplies. A front end is one way of compiling a model, such as TorchScript."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Activity(NamedTuple):
    """What a sampled stack was doing."""

    phase: str
    detail: str = ""
    """The pass, the operator or the Python function."""


class Signature(NamedTuple):
    """The names of a saved model's arguments."""

    positional: tuple[str, ...]
    """Those that it takes only by position, in order."""
    keywords: frozenset[str]


class ModelFile(NamedTuple):
    """A kind of file that holds a saved model. It is usually a zip archive."""

    member: str
    """A pattern for the name of a member that it is known by, below its top folder."""
    load_code: str
    """A Python expression that loads it, with `{path}` to fill in. It may use `device`."""
    magic: bytes = b""
    """Bytes 4 to 8 of the same kind of model as a flatbuffer."""
    reader: str = ""
    """The `module:name` of a function that reads its graph as data, with no torch."""
    example_code: str = ""
    """An expression for the (args, kwargs) that the file has in it, once it is loaded."""
    signature_reader: str = ""
    """That of one which reads its arguments' names as data, if they are not in its source code."""
    device_code: str = ""
    """For compiled code, which has no graph or weights to read: an expression for its device."""


@dataclass(frozen=True)
class NoSettings:
    """For a front end that has none of its own."""


@dataclass(frozen=True, kw_only=True)
class Frontend:
    """Declared as FRONTEND in the front end's package here."""

    name: str
    """As spans and graphs carry it."""
    adapter: str = ""
    """The module, within jitviz/worker, that watches it in a run."""
    namespace: str = ""
    """What a build's kind is written after, as in `torch.jit.trace`."""
    settings: type = NoSettings
    """A frozen, keyword-only dataclass of declared fields, which become those of Settings."""
    rules: tuple[str, ...] = ()
    """The modules of its rules. Each sees only this front end's calls and graphs."""
    remedies: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """For each cause that a general rule may suspect, the settings to try, the best first.

    The causes are "fuser", "optimizer", "executor" and "warm-up", and each of its stages.
    """
    used_by: str = "(?!)"
    """A pattern for source that seems to use it. It is only a hint, before anything has run."""
    preloads: tuple[str, ...] = ()
    """The modules that a trial of such source should find imported."""
    reports_compilations: bool = False
    """Whether its compile spans say why a call was slow, so that no stack need be sampled."""
    guards_constants: bool = False
    """Whether a changed constant makes a new graph, so that none can be baked in by mistake."""
    inputs: Literal["as called", "flattened", "guarded"] = "as called"
    """How a graph's inputs stand to a call's. Unless they are as called, every dtype is known.

    Flattened ones are its tensors in order. Guarded ones have the flags that the graph gives them.
    """
    warm_up_calls: int = 1
    """How many of a callable's first calls may compile."""
    activity_of: Callable[[Sequence[str], Sequence[str]], Activity | None] = lambda *_: None
    """From all of a stack's frames and its innermost native ones. None if they are not its own."""
    optimizer_phases: tuple[str, ...] = ()
    """The phases of `activity_of` that are the optimizer's work on a graph."""
    stages: Mapping[str, str] = field(default_factory=dict)
    """For each origin of a graph, the words that the explorer's menu has for it."""
    dialect: str = ""
    """The `module:name` of its Dialect. Code is only named here, and imported when it is needed."""
    editor: str = ""
    """That of the Editor which explains its errors and edits the source."""
    model_files: tuple[ModelFile, ...] = ()
    """The first that fits a file counts. The last is what its models are saved as."""
