"""Whatever a user hands in, as something to replay or to draw."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jitviz.errors import JitvizError
from jitviz.facts.registry import all_frontends
from jitviz.graph.assumptions import Assumptions
from jitviz.graph.dialect import dialect_of, dialect_of_text
from jitviz.record.graph import Graph
from jitviz.subjects import files, gallery
from jitviz.subjects.inputs import Inputs
from jitviz.subjects.model import Model
from jitviz.subjects.replayable import Package, Replayable, Script

if TYPE_CHECKING:
    from jitviz.subjects.live_model import LiveModel
    from jitviz.subjects.received import Received


@dataclass(frozen=True)
class Target:
    thing: Any
    inputs: Inputs = field(default_factory=Inputs)
    capture: str | None = None
    argv: Sequence[str] = ()
    method: str = "forward"
    """Of a saved model."""
    against: Any = None
    folder: object = None
    """What keeps the file of a live exported program from being removed."""

    def __post_init__(self) -> None:
        if self.capture not in (None, "script", "trace", "compile", "export"):
            raise JitvizError(
                f'capture must be "script", "trace", "compile" or "export", not {self.capture!r}.'
            )
        if "torch.export" in sys.modules and not self.is_file:
            from jitviz.subjects.live_model import saved_program

            if saved := saved_program(self.thing):  # from here on it is a file like any other
                object.__setattr__(self, "folder", saved[0])
                object.__setattr__(self, "thing", saved[1])
        is_a_list = isinstance(self.argv, Iterable) and not isinstance(self.argv, str)
        if not is_a_list or not all(isinstance(each, str) for each in self.argv):
            raise JitvizError('A script\'s arguments are a list of strings: ["--layers", "6"].')

    @property
    def is_file(self) -> bool:
        return isinstance(self.thing, str | os.PathLike)

    @property
    def is_script(self) -> bool:
        if self.is_file:
            return files.kind_of(files.locate(self.thing)) == "script"
        return isinstance(self.thing, Script) or self.live_model().runs_as_a_script

    @property
    def is_eager_module(self) -> bool:
        return not self.is_file and not self.is_script and self.live_model().is_eager

    def alike(self, thing: Any) -> Target:
        """Another target to compare with, given whichever of these inputs suit it."""
        other = Target(thing)
        if other.is_file:
            return Target(thing, argv=self.argv) if other.is_script else Target(thing, self.inputs)
        return Target(thing, self.inputs, self.capture if other.live_model().is_eager else None)

    def replayable(self, repeat: int | None) -> Replayable:
        """`repeat` is a model's number of rounds through its inputs."""
        replayable = self._replayable(repeat)
        if self.against is not None:
            from jitviz.subjects.references import reference_of

            if not isinstance(replayable, Model) or replayable.has_eager:
                raise JitvizError(
                    "against= is for a saved or compiled model. A script or an nn.Module is held "
                    "against its own eager mode by diagnose."
                )
            replayable.hold_against(*reference_of(self.against, self.inputs, replayable.method))
        return replayable

    def _replayable(self, repeat: int | None) -> Replayable:
        if isinstance(self.thing, Script):
            return self.thing
        if not self.is_file:
            model = self.live_model()
            # A compiled graph comes only with a call.
            return (
                model.as_script(repeat or None)
                if model.runs_as_a_script
                else model.replayable(repeat)
            )
        path = files.locate(self.thing)
        kind = files.kind_of(path)
        if kind == "ir" and not files.quotes_a_fault(path):
            files.read_ir(path)
            raise JitvizError(f"{path} is IR text, which can be drawn but not run. Give the model.")
        if kind == "saved":
            raise JitvizError(
                f"{path} is a saved investigation, which runs only once its script is in view. "
                "Open it with `jitviz lab` or jitviz.investigate and press Run, or export it as "
                "a .py script, read that and replay it."
            )
        if self.capture is not None:
            raise JitvizError("capture= is for an nn.Module, not for a file.")
        if kind == "model":
            self._refuse_script_arguments()
            file_kind, inputs = files.model_file_at(path), self.inputs
            if file_kind.device_code and not inputs:
                raise JitvizError(
                    f"{path} has no example in it. Give its inputs: --input or args=."
                )
            if (
                file_kind.reader and not file_kind.device_code
            ):  # a damaged file is refused before it is run
                pkgutil.resolve_name(file_kind.reader)(path)
            return Model(path.name, path, inputs, repeat, self._save_inputs, file_kind, self.method)
        if self.method != "forward":
            raise JitvizError("--method is for a saved model. A script makes its own calls.")
        if self.inputs:
            raise JitvizError(
                "A script makes its own inputs. For its command line, use argv=[...] or -- ARGS."
            )
        if (name := os.fspath(self.thing)).startswith(files.MODULE_PREFIX):
            return Package(path, name.removeprefix(files.MODULE_PREFIX).strip(), tuple(self.argv))
        is_gallery = os.fspath(self.thing).startswith(gallery.PREFIX)
        return Script(path, tuple(self.argv), os.fspath(self.thing) if is_gallery else "")

    def editable(self, repeat: int | None) -> Script:
        """As a script whose source, or whose model's, can be patched."""
        if self.is_eager_module:
            return self.live_model().as_script(repeat)
        replayable = self.replayable(repeat)
        if not isinstance(replayable, Script):
            raise JitvizError(
                f"{replayable.subject.name} is already compiled, so it has no source to fix. Give "
                "the script or the nn.Module that makes it, or use diagnose or repair."
            )
        return replayable

    def received(self) -> Received | None:
        """The investigation, if the target is a saved one."""
        if not self.is_file or files.kind_of(path := files.locate(self.thing)) != "saved":
            return None
        from jitviz.subjects.received import Received

        if self.inputs or self.argv or self.capture:
            raise JitvizError(f"{path} has its own inputs and arguments. Open it without any.")
        return Received.read(path)

    def graph_in_the_file(self) -> Graph | None:
        """If the target can be read as data: a file of IR text, or an exported program."""
        kind = self.is_file and files.kind_of(path := files.locate(self.thing))
        if kind == "ir":
            return graph_from_text(files.read_ir(path), path.name)
        read = kind == "model" and files.model_file_at(path).reader
        graph: Graph | None = pkgutil.resolve_name(read)(path) if read else None
        return graph

    def assumptions(self, grad: bool) -> Assumptions:
        """What the given inputs say of a call."""
        if not self.inputs.calls:
            return Assumptions(grad, self.inputs.described or None)
        from jitviz.subjects import live_model

        first = self.inputs.calls[0]
        return Assumptions(grad, live_model.describe(first), tuple(first[1]))

    def live_model(self) -> LiveModel:
        if "torch" in sys.modules:
            from jitviz.subjects import live_model

            if live_model.kind_of(self.thing):
                self._refuse_script_arguments()
                return live_model.LiveModel(self.thing, self.inputs, self.capture)
        raise JitvizError(
            f"The target's type is {type(self.thing).__name__}. jitviz takes an nn.Module, "
            "a function, a ScriptModule, a ScriptFunction, an ExportedProgram, or the path of a "
            "script or of a saved model."
        )

    def _refuse_script_arguments(self) -> None:
        if self.argv:
            raise JitvizError("Only a script takes command-line arguments. A model takes inputs.")

    def _save_inputs(self, path: Any) -> None:
        from jitviz.subjects import live_model

        live_model.save_inputs(None, self.inputs.calls, path)


def graph_from_text(text: str, name: str = "pasted graph") -> Graph:
    # Argument names come from the installed torch. Nothing of the text is run.
    from jitviz.subjects.live_model import schemas_of

    if not isinstance(text, str):
        raise JitvizError("ir= takes text. Pass a graph object as the target itself.")
    # For text that nobody claims, the first front end says what is wrong with it.
    dialect = dialect_of_text(text[: 2**20]) or dialect_of(next(iter(all_frontends())))
    return dialect.parse(text, schemas_of, name)
