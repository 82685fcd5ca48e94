"""A live nn.Module or function as a script, so that the source of its classes can be patched.

The script unpickles it, compiles it and calls it. Importing this imports torch.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from jitviz.cleanup.scratch import TEMPORARY
from jitviz.common.source_text import parsed
from jitviz.common.writing import writing_errors
from jitviz.errors import JitvizError
from jitviz.patches.source import names_in
from jitviz.record.patch import Patch
from jitviz.record.record import Record
from jitviz.record.settings import Settings
from jitviz.runner.job import Launch
from jitviz.subjects.changed_modules import refuse_a_changed_module
from jitviz.subjects.cut_script import CutScript
from jitviz.subjects.definitions import Definitions
from jitviz.subjects.inputs import Inputs
from jitviz.subjects.module_calls import driver_of
from jitviz.subjects.new_cells import Carried
from jitviz.subjects.notebook_script import NotebookScript
from jitviz.subjects.replayable import Script
from jitviz.subjects.stitched import NEW_CELL, Origin, Piece, Stitching
from jitviz.worker.sites import LIBRARY_FILE
from jitviz.worker.torchscript import live, live_saving

_USE_A_SCRIPT = "Give jitviz.fix a script that builds the model, or build it in a %%jitviz cell."


class ModuleScript(NotebookScript):
    def __init__(
        self,
        target: Any,
        inputs: Inputs,
        capture: str,
        rounds: int | None,
        options: str = "",
        given: Any = None,
    ) -> None:
        """`given` is what torch.compile made of the target, if the user passed that."""
        name, notebook = live.name_of(target), vars(sys.modules["__main__"])
        super().__init__(name, "fixing it", _USE_A_SCRIPT)
        is_a_module = live.is_module_class(type(target))
        _refuse_classes_without_source(target.modules() if is_a_module else ())

        def names_in_a_global(variable: str, value: Any) -> set[str]:
            return self._pickles.names_in(f"The global {variable}, which {name} uses,", value)

        definitions = Definitions(notebook, live.is_module_class, names_in_a_global)
        for needed in sorted(self._pickles.names_in(name, (target, live.detached(inputs.calls)))):
            definitions.need(needed)
        for imported in sorted(self._pickles.imported - {"__main__"}):
            refuse_a_changed_module(sys.modules[imported])
        with writing_errors(TEMPORARY):
            parts = definitions.parts(lambda values: self._pickles.saved(values, is_last=False))
            taken = definitions.names
            driver = self._driver = driver_of(
                target, target if given is None else given, inputs, capture, rounds, taken, options
            )
            values = {driver.module: target, driver.calls: driver.values, **definitions.last_values}
            loads = self._pickles.saved(values) + driver.set_up
            code = Origin(NEW_CELL, driver.code)
            self._write(name, [*parts, loads, Piece(code, 1, driver.code.count("\n"))], values)
        self._model, self.is_a_live_module = target if is_a_module else None, is_a_module
        self._carried = Carried(driver.spelled, (driver.module,) * is_a_module)
        self._values, self._defined, self._has_run = values, definitions.names, False
        self._sources: dict[str, str] = {}

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def variable(self) -> str:
        """That of the script in which the module is."""
        return self._driver.module

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        launch, self._has_run = super().launch(settings, eager), True
        return dataclasses.replace(
            launch, model_name=self._name, sources=self._sources, is_the_users=False
        )

    def save_its_model_again(self) -> None:
        if not self._has_run:
            return
        with contextlib.suppress(JitvizError), writing_errors(TEMPORARY):
            # It may have got a part that the script has no class for. Then the old copy stays.
            if self._pickles.names_in(self._name, self._values) <= self._defined:
                file = str(self.folder / self._pickles.last)
                live_saving.save_values(tuple(self._values.values()), file)

    def only_loading(self, patch: Patch | None) -> ModuleScript:
        """With the patched classes, and nothing compiled or called."""
        stitching, text = self._stitching, self.text_of(patch)
        lines = zip(text.split("\n"), stitching.places_in(text), strict=False)
        kept = (line for line, place in lines if not place or place[0] is not stitching.last)
        loading = copy.copy(self)
        script = {os.path.realpath(self._path): "\n".join(kept) + "\n"}
        loading._sources = self._patched_modules(patch) | script
        return loading

    def standalone(self, record: Record) -> Script:
        """It builds the module as the notebook did, so that it may do without the saved one."""
        driver, notebook = self._driver, vars(sys.modules["__main__"])
        building = driver.spelled[driver.module]
        if self._model is None or not building:
            return self
        definitions = Definitions(notebook, lambda value: False, None)
        try:
            for name in sorted(names_in(parsed(building))):
                definitions.need(name)
        except JitvizError:
            return self
        weights, inputs = self.folder / "weights.pt", self.folder / "inputs.pt"
        with writing_errors(TEMPORARY):
            live_saving.save_values(self._model.state_dict(), str(weights))
            live_saving.save_values(driver.values, str(inputs))
        lines = [
            "import torch",
            *([f"{driver.module} = {building}"] if building != driver.module else []),
            f'{driver.module}.load_state_dict(torch.load("weights.pt"))',
            *([] if self._model.training else [f"{driver.module}.eval()"]),
            f'{driver.calls} = torch.load("inputs.pt", weights_only=False)',
        ]
        parts = [*definitions.parts(str), "\n".join([*lines, driver.set_up + driver.code])]
        data = {path.name: path for path in (weights, inputs)}
        return CutScript(Stitching(parts).text, self.own_files(record)[0], data, self._name)


def _refuse_classes_without_source(modules: Any) -> None:
    """Those of `__main__` are looked for later, in the cells."""
    for kind in dict.fromkeys(map(type, modules)):
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        if kind.__module__ == "__main__" or LIBRARY_FILE.search(file):
            continue
        path, last = Path(file), kind.__module__.rpartition(".")[2]
        if path.suffix != ".py" or not path.is_file():
            problem = "cannot be found"
        elif last != (path.parent.name if path.stem == "__init__" else path.stem):
            problem = f"cannot be imported as {kind.__module__}"
        else:
            continue
        raise JitvizError(
            f"The source of {kind.__name__} {problem}, so there is nothing to patch. Define it in "
            f"a notebook cell or in a .py file that you import. {_USE_A_SCRIPT}"
        )
