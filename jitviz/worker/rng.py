"""The random number generators that a model may draw from."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
import zlib
from typing import Any, Iterator

import torch

from . import meters


def seed() -> None:
    """So that two runs of a script that sets no seed have the same weights and inputs."""
    reseed()
    if "numpy" in sys.modules:
        numpy = sys.modules["numpy"].random
        make, seeds = getattr(numpy, "default_rng", None), itertools.count()
        if make:  # it takes no notice of the global seed
            numpy.default_rng = lambda seed=None: make(next(seeds) if seed is None else seed)


def reseed(number: int = 0) -> None:
    torch.manual_seed(number)
    random.seed(number)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(number)


class Generators:
    """Their state at one moment."""

    def __init__(self) -> None:
        self._torch = _torch_states()
        self._python = random.getstate()
        numpy = sys.modules.get("numpy.random")
        self._numpy: Any = numpy and numpy.get_state()

    @property
    def were_drawn_from(self) -> bool:
        """Whether torch's generators were used since. A graph cannot draw from the others."""
        return not all(map(torch.equal, self._torch, _torch_states()))

    @property
    def draws(self) -> list[int]:
        """Of torch's states then and now. Two calls with the same ones drew the same numbers."""
        return [zlib.crc32(bytes(state.tolist())) for state in (*self._torch, *_torch_states())]

    @property
    def python_drew(self) -> bool:
        """Whether Python's or NumPy's generator was used since."""
        numpy = self._numpy and sys.modules["numpy.random"].get_state()
        # NumPy's state is its name, an array of words, and a position among them.
        numpy_drew = numpy and (numpy[2], numpy[1][0]) != (self._numpy[2], self._numpy[1][0])
        return self._python != random.getstate() or bool(numpy_drew)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Go back to that moment for a while."""
        present = Generators()
        self.restore()
        try:
            yield
        finally:
            present.restore()

    def restore(self) -> None:
        torch.set_rng_state(self._torch[0])
        if self._torch[1:]:
            torch.cuda.set_rng_state_all(self._torch[1:])
        random.setstate(self._python)
        if self._numpy:
            sys.modules["numpy.random"].set_state(self._numpy)


def _torch_states() -> list[torch.Tensor]:
    gpus = torch.cuda.get_rng_state_all() if meters.cuda_in_use() else []
    return [torch.get_rng_state(), *gpus]
