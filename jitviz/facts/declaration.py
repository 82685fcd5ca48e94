"""How a setting is declared. Controls, `--set`, the docs and code snippets all derive from this."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

SettingValue = bool | int | str

AROUND_CALLS = "around each call"
AROUND_TRACES = "around each trace"
AT_START = "at process start"
AT_LOAD = "at load"
AT_COMPILE = "at each torch.compile"
_CUDNN_SETTERS = {
    "benchmark": "Benchmark",
    "deterministic": "Deterministic",
    "enabled": "UserEnabled",
    "allow_tf32": "AllowTF32",
}


@dataclass(frozen=True)
class Declaration:
    applied: str
    label: str
    help: str
    code: Callable[[Any], str]
    """The Python that does the same without jitviz."""
    cpp: Callable[[Any], str] | None = None
    """The same for a program that is built on LibTorch."""
    is_context: bool = False
    """Whether that is a context manager for each call, and not statements."""
    choices: tuple[SettingValue, ...] = ()
    minimum: int | None = None
    pattern: str = ""
    example: str = ""
    cost: Callable[[Any], str] = lambda value: ""
    """What a value costs or assumes, for a patch to say."""
    gives_up: Callable[[Any], str] = lambda value: ""
    """For a value that is only a workaround, what it drops."""
    changes_outputs: bool = False
    """Whether it is meant to. A remedy with it is held against eager, and not the first run."""

    @property
    def values(self) -> str:
        if self.choices:
            return ", ".join(map(spell, self.choices))
        if self.minimum is not None:
            return f"a whole number from {self.minimum}"
        return f"such as {self.example}"

    def accepts(self, value: object) -> bool:
        if self.choices:
            return type(value) is type(self.choices[0]) and value in self.choices
        if self.minimum is not None:
            return type(value) is int and self.minimum <= value < 2**31
        return isinstance(value, str) and re.fullmatch(self.pattern, value) is not None

    def read(self, text: str) -> SettingValue:
        """The value that `text` spells, or the text itself for `accepts` to refuse."""
        if self.minimum is not None and re.fullmatch(r"[0-9]{1,10}", text):
            return int(text)
        return next((choice for choice in self.choices if spell(choice) == text.lower()), text)


def spell(value: SettingValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def declare(*args: Any, **keywords: Any) -> Any:
    """A field of Settings, from the arguments of a Declaration."""
    return dataclasses.field(default=None, metadata={"declared": Declaration(*args, **keywords)})


def cudnn_flag(flag: str, applied: str) -> Any:
    tracing = applied == AROUND_TRACES
    when = "while tracing, which bakes it into the graph" if tracing else "during each call"
    comment = "  # before torch.jit.trace" if tracing else ""

    def cpp(on: bool) -> str:
        return f"at::globalContext().set{_CUDNN_SETTERS[flag]}CuDNN({spell(on)});"

    return declare(
        applied,
        flag,
        f"torch.backends.cudnn.{flag} {when}.",
        lambda on: f"torch.backends.cudnn.{flag} = {on}{comment}",
        None if tracing else cpp,
        choices=(True, False),
    )
