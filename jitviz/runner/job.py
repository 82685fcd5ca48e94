"""All that one run is asked to do, with the caller's limits checked."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jitviz.common.units import parse_size
from jitviz.common.writing import current_folder
from jitviz.errors import JitvizError
from jitviz.record.gate import Gate
from jitviz.record.run import MAX_CALLS, Effect, Run, Setup
from jitviz.record.settings import Settings, overrides
from jitviz.record.source_map import SourceMap
from jitviz.runner.free_memory import free_bytes
from jitviz.runner.piped_input import PipedInput
from jitviz.runner.process import find_python
from jitviz.runner.spec import RunSpec
from jitviz.runner.workspace import Workspace

if TYPE_CHECKING:
    from jitviz.environments.pins import Pin

DEFAULT_TIMEOUT = 120.0
_BEYOND_ANY = 2**62
_DEFAULT_MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class Options:
    """What holds for every run of an investigation."""

    python: str
    timeout: float
    max_memory: int | None
    repeat: int | None
    torch_version: str | None = None
    pinned: bool = False
    """Whether to run in what the script's own header asks for."""
    yes: bool = False
    """Whether any large download is agreed to."""
    agreed: tuple[str, ...] = ()
    """Or the names of the environments that are."""
    require_cuda: bool = False
    """Whether a script that asks for CUDA fails without it. Otherwise the CPU stands in."""
    gate: Gate = field(default_factory=Gate)
    max_calls: int | None = None
    """After this many compiled calls a script is ended."""
    allow_network: bool = False
    piped_input: PipedInput | None = None

    @classmethod
    def checked(
        cls,
        python: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        max_memory: int | str | None = None,
        repeat: int | None = None,
        torch_version: str | None = None,
        pinned: bool = False,
        yes: bool = False,
        require_cuda: bool = False,
        max_calls: int | None = None,
        allow_network: bool = False,
    ) -> Options:
        if python is not None and (torch_version is not None or pinned):
            raise JitvizError("Another Python has its own torch. Give it, or a pin, but not both.")
        seconds = DEFAULT_TIMEOUT if timeout is None else timeout
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise JitvizError(f"The timeout must be a number of seconds above 0, not {timeout!r}.")
        cap = parse_size(max_memory) if isinstance(max_memory, str) else max_memory
        if cap is not None and (not isinstance(cap, int | float) or not cap >= 2**20):
            raise JitvizError(
                f"The memory cap must be 1 MiB or more, not {max_memory!r}. Give a unit: '2G'."
            )
        if repeat is not None and (type(repeat) is not int or not 0 <= repeat <= MAX_CALLS):
            raise JitvizError(
                f"repeat must be a whole number from 0 to {MAX_CALLS:,}, not {repeat!r}."
            )
        if max_calls is not None and (type(max_calls) is not int or max_calls < 1):
            raise JitvizError(f"max_calls must be a whole number from 1 on, not {max_calls!r}.")
        return cls(
            find_python(python),
            float(seconds) if seconds < _BEYOND_ANY else math.inf,
            cap and int(min(cap, _BEYOND_ANY)),
            repeat,
            torch_version,
            pinned,
            yes,
            require_cuda=require_cuda,
            max_calls=max_calls,
            allow_network=bool(allow_network),
        )

    def with_timeout(self, timeout: float) -> Options:
        return dataclasses.replace(self, timeout=self.checked(timeout=timeout).timeout)

    def on(self, torch_version: str | None, pinned: bool) -> Options:
        return dataclasses.replace(self, torch_version=torch_version, pinned=pinned)

    def agreeing_to(self, names: tuple[str, ...]) -> Options:
        return dataclasses.replace(self, agreed=(*self.agreed, *names))

    def pin(self, source: str) -> Pin | None:
        """The environment for a script with this source, unless it is just `python`."""
        if self.torch_version is None and not self.pinned:
            return None
        from jitviz.environments import cache, pins  # few need them, and they take a moment

        pin = pins.pin_for(self.torch_version, source if self.pinned else None)
        return pin and cache.reusing(pin)


@dataclass(frozen=True)
class Launch:
    """How to start a subject's script."""

    script: str
    cwd: str
    import_folder: str
    arguments: tuple[str, ...] = ()
    import_path: tuple[str, ...] = ()
    """The folders that this process imports from, for a script that is made of its objects."""
    is_the_users: bool = True
    """False for a script that jitviz wrote around a live model, which may change nothing."""
    cold: bool = False
    module: str = ""
    """The script's dotted name, if it is run as by `python -m`."""
    model_name: str = ""
    revision: int = 0
    decided: Mapping[str, Effect] = field(default_factory=dict)
    """The settings that are already dealt with, or cannot apply to this subject."""
    provenance: dict[str, Any] | None = None
    """Of the model that the script loads, if it was compiled in this process."""
    eager_results: str = ""
    """The file with eager's results, if the module lives in this process."""
    older_model: str = ""
    """Or a saved model that stands in for eager mode."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The text to run in place of each patched or tidied file, by its real path."""
    notes: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()
    """The modules that its trials may find imported."""
    source_map: SourceMap | None = None


class Job:
    def __init__(
        self,
        launch: Launch,
        settings: Settings,
        options: Options,
        spec: RunSpec | None = None,
        workspace: Workspace | None = None,
        may_end_in_time: bool = True,
    ) -> None:
        """With `may_end_in_time`, a script that is at work at the time limit has a whole result."""
        current_folder()
        self.spec = spec or RunSpec()
        self.python = options.python
        self._release = options.torch_version or ""
        self.cold = launch.cold
        self.preloads = (*launch.preloads, *self.spec.preloads)
        self.timeout = options.timeout
        free = free_bytes()
        self.max_memory = options.max_memory or int(free * _DEFAULT_MEMORY_SHARE)
        self._launch = launch
        self._settings = settings
        self._repeat = 0 if launch.model_name else options.repeat
        self.may_end_in_time = may_end_in_time and not launch.model_name
        self._max_calls = min(filter(None, (options.max_calls, self.spec.max_calls)), default=None)
        self.piped_input = options.piped_input
        self.workspace = workspace or Workspace()
        spec = self.spec
        has_a_stand_in = spec.cuda_stand_in or spec.tensorrt_stand_in
        is_altered = spec.patch or overrides(settings) or has_a_stand_in or spec.drops_writes
        named = (each.partition("=")[2] or each for each in launch.arguments)
        self.plan = self.workspace.plan(
            revision=launch.revision,
            is_as_written=launch.is_the_users and not is_altered and spec.baseline is None,
            is_patched=spec.patch is not None,
            allows_network=options.allow_network,
            places=[launch.cwd, launch.import_folder, *filter(os.path.isabs, named)],
            outputs=spec.output_folders,
            precedes_reruns=bool(spec.compares.keeps),
        )

    def blank_run(self) -> Run:
        return Run(
            "running",
            self._settings,
            effects=self._launch.decided,
            setup=Setup(
                revision=self._launch.revision,
                timeout=self.timeout,
                max_memory=self.max_memory,
                in_own_python=self.python == sys.executable,
                seeded=self.spec.seeded,
            ),
            notes=self._launch.notes,
            observations=(names.observation,) if (names := self._launch.source_map) else (),
            release=self._release,
            patch=self.spec.patch,
            purpose=self.spec.purpose,
            baseline=self.spec.baseline,
        )

    def message(self) -> dict[str, Any]:
        launch = dataclasses.asdict(dataclasses.replace(self._launch, source_map=None))
        decided, task = launch.pop("decided"), self.spec.task
        return (
            launch
            | dataclasses.asdict(dataclasses.replace(self.spec, patch=None))
            | {
                "settings": {
                    k: v for k, v in overrides(self._settings).items() if k not in decided
                },
                "task": {"name": task.NAME, **vars(task)} if task else {},
                "isolation": vars(self.plan),
                "max_calls": self._max_calls,
                "may_end_in_time": self.may_end_in_time,
                "compile_cache": self.spec.compile_cache or self._own_cache(),
                "timeout": self.timeout,
                "repeat": self._repeat,
            }
        )

    def _own_cache(self) -> str:
        """A name in the run's folder. Only the script as written may read and fill the user's."""
        spec = self.spec
        is_changed = spec.patch or overrides(self._settings) or self._release or spec.seeded
        return "inductor" if is_changed or spec.baseline is not None else ""
