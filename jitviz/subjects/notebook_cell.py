"""A %%jitviz cell that uses the notebook's imports, definitions or values.

The script has the statements that it needs from earlier cells, and then the cell. Other values are
pickled as they are now. Importing this imports torch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jitviz.cleanup.scratch import TEMPORARY
from jitviz.common.writing import writing_errors
from jitviz.errors import JitvizError
from jitviz.record.patch import Patch
from jitviz.record.settings import Settings
from jitviz.runner.job import Launch
from jitviz.subjects.definitions import Definitions
from jitviz.subjects.new_cells import Carried
from jitviz.subjects.notebook_script import NotebookScript
from jitviz.subjects.pasted import Tidied
from jitviz.subjects.replayable import Magic, Pasted
from jitviz.subjects.stitched import BEFORE_LOADING, Origin, Piece
from jitviz.worker.torchscript import live, live_copies, live_saving

_MAKE_IT_THERE = "Make it in the cell instead."


class NotebookCell(NotebookScript):
    def __init__(
        self,
        cell: Tidied,
        arguments: tuple[str, ...],
        notebook: Mapping[str, Any],
        borrowed: Sequence[str],
        magic: Magic,
    ) -> None:
        super().__init__("cell", "a fresh process", _MAKE_IT_THERE)
        self._magic, self._report = magic, cell.report
        took = f"The cell has the notebook's {', '.join(borrowed)}, as of when it was run."
        self._notes = tuple(filter(None, [cell.note, took]))
        definitions = Definitions(notebook, lambda value: False, self._names_in)
        for name in borrowed:
            definitions.need(name)
        values = definitions.last_values
        with writing_errors(TEMPORARY):
            parts = definitions.parts(lambda early: self._pickles.saved(early, is_last=False))
            loads = self._pickles.saved(values) if values else BEFORE_LOADING
            origin = Origin(magic.name, cell.source, magic.name)
            whole = Piece(origin, 1, len(cell.source.splitlines()))
            self._write("cell", [*live.defaults_as_code(), *parts, loads, whole], values, arguments)
        models = [name for name in values if live.kind_of(values[name]) == "module"]
        weights = {id(t) for name in models for t in live_copies.tensors_in(values[name])}
        built = [name for name in values if name in models or self._is_built(values[name], weights)]
        self._carried = Carried({name: name for name in built}, tuple(built))
        self._model = values[models[0]] if len(models) == 1 else None

    def launch(self, settings: Settings, eager: bool = False) -> Launch:
        return dataclasses.replace(super().launch(settings, eager), notes=self._notes)

    def sources(self, patch: Patch) -> dict[str, str]:
        return self._magic.above(super().sources(patch))

    def pasted(self) -> Pasted | None:
        return Pasted(self._report, self.subject, self._magic.name) if self._report else None

    def _is_built(self, value: Any, weights: set[int]) -> bool:
        """Whether it is of a class of the notebook's, or holds a model's weights."""
        objects = live_copies.objects_in(value)
        return any(id(o) in weights or type(o).__module__ == "__main__" for o in objects)

    def _names_in(self, name: str, value: Any) -> set[str]:
        if live.kind_of(value) in ("compiled", "method"):
            raise JitvizError(
                f"The cell uses {name}, which the notebook has compiled. Compile it in the cell, "
                f"so that its warm-up is seen, or call jitviz.investigate({name}, inputs)."
            )
        needed = self._pickles.names_in(f"The notebook's {name}, which the cell uses,", value)
        if live.kind_of(value) != "module" and any(live_saving.storages_in(value).values()):
            raise JitvizError(
                f"The notebook's {name} has an autograd history, which cannot be carried to a "
                f"fresh process. Detach it. Or: {_MAKE_IT_THERE}"
            )
        return needed
