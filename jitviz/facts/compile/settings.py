"""The settings that only torch.compile has."""

from __future__ import annotations

from dataclasses import dataclass

from jitviz.facts.declaration import AT_COMPILE, declare


@dataclass(frozen=True, kw_only=True)
class CompileSettings:
    backend: str | None = declare(
        AT_COMPILE,
        "backend",
        "How far compiling goes: Dynamo alone, then AOTAutograd, then Inductor's kernels.",
        lambda name: f'model = torch.compile(module, backend="{name}")',
        choices=("eager", "aot_eager", "inductor"),
        gives_up=lambda name: "" if name == "inductor" else "No kernels are generated.",
    )
    dynamic: bool | None = declare(
        AT_COMPILE,
        "dynamic shapes",
        "Whether sizes are free from the first call on, or never. By default, once they change.",
        lambda on: f"model = torch.compile(module, dynamic={on})",
        choices=(True, False),
    )
    cache: str | None = declare(
        AT_COMPILE,
        "cache",
        "Inductor's cache: an empty one, or one that a run just before has filled.",
        lambda state: "",
        choices=("cold", "warm"),
    )
