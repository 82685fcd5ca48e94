"""What a run is for, and so what it does besides timing the calls."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from jitviz.record.patch import Patch

CallKey = tuple[str, int]


@dataclass(frozen=True, kw_only=True)
class Compares:
    """What becomes of its calls' outcomes. The three folders hold recordings of them."""

    keeps: str = ""
    earlier: str = ""
    """That of the same script as it ran before, to be held against."""
    original: str = ""
    """In place of that, the original's with nothing compiled."""
    unlike: Literal["", "calls", "all"] = ""
    """Which calls of jitviz's own it adds: `all` has gradients though the script takes none."""
    twin: bool = False
    """Whether each call is also made of the eager model, in this run."""
    branches: bool = False
    """Whether to count those that its traces bake in."""
    uncompiled: Literal["", "torch.compile", "all"] = ""
    as_a_diagnosis: bool = False
    """Whether a remedy's run also looks for all that a diagnosis of its text would."""


@dataclass(frozen=True)
class SetUp:
    """What one run keeps of the script's set-up, for rehearsals: see worker/rehearsal.py."""

    folder: str
    line: int
    """Of the build."""
    names: list[str]
    least_seconds: float
    script: str = ""
    """For a rehearsal, what to run in the script's place."""
    edits_of_init: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    """Make that call again at the end, with a clock around each operator."""

    NAME: ClassVar = "profile"
    call: CallKey


@dataclass(frozen=True)
class FindStallingPart:
    """Warm each submodule up alone, with that call's inputs."""

    NAME: ClassVar = "find the stalling part"
    call: CallKey


@dataclass(frozen=True)
class Locate:
    """Look for the first operation that goes wrong in that call of torch.compile's."""

    NAME: ClassVar = "locate"
    call: CallKey


@dataclass(frozen=True)
class NoteCalls:
    """Note how the script calls its own functions and modules."""

    NAME: ClassVar = "note calls"


@dataclass(frozen=True)
class Rewrite:
    """Write the model that the script loads anew: see worker/probes/rewrite.py."""

    NAME: ClassVar = "rewrite"
    path: str
    flags: Mapping[str, Any]
    device: str | None


@dataclass(frozen=True)
class Convert:
    """The first run of a migration: see worker/export/migration.py."""

    NAME: ClassVar = "convert"
    path: str
    cases: str
    files: Mapping[str, Any]
    method: str


@dataclass(frozen=True)
class CheckConversion:
    NAME: ClassVar = "check the conversion"
    cases: str


Task = Profile | FindStallingPart | Locate | NoteCalls | Rewrite | Convert | CheckConversion


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    purpose: str = "replay"
    baseline: int | None = None
    patch: Patch | None = None
    compares: Compares = Compares()
    task: Task | None = None
    set_up: SetUp | None = None

    # What it reads.
    graphs: bool = True
    plans: bool = True
    """The optimized graphs too, which takes a moment after a large model's run."""
    samples: bool = True
    surveys: bool = False
    """Whether to look for the errors that a failed build's first error hides."""

    # How it starts and ends.
    seeded: bool = False
    is_trial: bool = False
    """Whether a fork will do. What is reported or called verified runs in a new process."""
    preloads: tuple[str, ...] = ()
    """More modules that the trials after it may find imported."""
    compile_cache: str = ""
    """Inductor's folder. By default it is the user's for a plain replay, and else an empty one."""
    cuda_stand_in: str = ""
    """The device that takes the place of CUDA, if there is none."""
    tensorrt_stand_in: bool = False
    libtorch_caller: str = ""
    """For runtime=libtorch, the path of the C++ program."""
    max_calls: int | None = None
    """The calls after which it has answered its question."""
    ends_early: bool = False
    """Whether to kill the worker once all is measured, and not see how Python exits."""
    drops_writes: bool = False
    """Whether its files are not kept even if it is the script as written, and the first run."""

    @property
    def output_folders(self) -> list[str]:
        written = [self.task.path] if isinstance(self.task, Rewrite | Convert) else []
        folders = self.compares.keeps, self.compares.original, self.compile_cache
        return [folder for folder in (*folders, *map(os.path.dirname, written)) if folder]
