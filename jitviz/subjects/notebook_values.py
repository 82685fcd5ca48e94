"""The values that a script takes from this process, pickled so that what they share stays shared.

Importing this imports torch.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jitviz.errors import JitvizError
from jitviz.subjects.stitched import BEFORE_LOADING, loading
from jitviz.worker.torchscript import live_saving


class Pickles:
    def __init__(self, folder: Path, stem: str, needed_for: str, way_out: str) -> None:
        self.files: list[str] = []
        self.last = f"{stem}-and-inputs.pt"
        self._stem = stem
        self.imported: set[str] = set()
        """The Python modules that they refer to."""
        self._folder, self._needed_for, self._way_out = folder, needed_for, way_out
        self._owners: dict[int, tuple[str, str]] = {}
        """For each tensor's storage, the file and the variable that it went with."""

    def names_in(self, what: str, value: Any) -> set[str]:
        """Those in `__main__` that loading it needs."""
        try:
            references = live_saving.references_of(value)
        except live_saving.Refusal as refusal:
            way_out = self._way_out
            if "not the same object" in str(refusal):
                way_out = (
                    "Its class has been defined again since it was made. jitviz.rebuild gives a "
                    "copy that is of the new class."
                )
            elif "local object" in str(refusal) or "<lambda>" in str(refusal):
                way_out = f"Define that at the top level of a cell or a file, by name. {way_out}"
            raise JitvizError(
                f"{what} cannot be pickled, which {self._needed_for} needs: {refusal}. {way_out}"
            ) from refusal
        self.imported.update(module for module, _ in references if module in sys.modules)
        return {name.partition(".")[0] for module, name in references if module == "__main__"}

    def saved(self, values: Mapping[str, Any], is_last: bool = True) -> str:
        """Gives the lines that load them. One that a definition reads comes in a file before it."""
        file = self.last if is_last else f"{self._stem}-values-{len(self.files) + 1}.pt"
        for name, value in values.items():
            for storage in live_saving.storages_in(value):
                its_file, owner = self._owners.setdefault(storage, (file, name))
                if its_file != file:
                    raise JitvizError(
                        f"The notebook's {owner} and {name} share a tensor. A definition reads "
                        f"{owner}, so it is loaded apart, and the copies would not. Clone it."
                    )
        live_saving.save_values(tuple(values.values()), str(self._folder / file))
        self.files.append(file)
        return f"{BEFORE_LOADING}\n{loading(list(values), file)}\n"
