"""A model in another runtime, as one more callable for the comparison."""

from __future__ import annotations

from typing import Any

import torch


class Served(torch.nn.Module):  # type: ignore[misc]
    """It is called as its eager module is. A Snapshot of it puts it back as it was loaded."""

    flattens = False
    """Whether it gives a list of arrays on the CPU, whatever the module returns."""
    is_traced = False
    """Whether it keeps one side of each of Python's branches, with no guard."""
    keeps_buffers = True
    """Whether a buffer that one call changes is still so in the next."""
    variations: tuple[Any, ...] = ()
    """The unlike calls that it calls for, besides the usual ones."""
    has_free_sizes = False
    has_untried_sizes = False
    """Whether it takes sizes past those that it was made for, which are too large to try."""
    outcome_facts: dict[str, Any] = {}  # noqa: RUF012
    """What holds for each of its outcomes, though the call cannot be seen to do it."""

    def __init__(self, example: Any) -> None:
        super().__init__()
        self.example = example
        """The args and kwargs that it was made with."""

    def locate(self, eager: Any, inputs: Any) -> dict[str, Any] | None:
        """The place at which it parts from a copy of the module, for those inputs."""
        return None
