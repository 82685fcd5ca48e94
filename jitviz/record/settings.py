"""Settings: those that suit any front end, joined with each front end's own."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jitviz.errors import JitvizError
from jitviz.facts.declaration import (
    AROUND_CALLS,
    AROUND_TRACES,
    AT_COMPILE,
    AT_LOAD,
    AT_START,
    Declaration,
    SettingValue,
    cudnn_flag,
    declare,
    spell,
)
from jitviz.facts.registry import all_frontends

_GRAD_GUARDS = {
    "enabled": "torch::AutoGradMode with_grad(true);",
    "no_grad": "torch::NoGradGuard no_grad;",
    "inference_mode": "c10::InferenceMode inference_mode;",
}


@dataclass(frozen=True, kw_only=True)
class _CallSettings:
    grad: str | None = declare(
        AROUND_CALLS,
        "grad",
        "The autograd mode of each call.",
        lambda mode: f"torch.{'enable_grad' if mode == 'enabled' else mode}()",
        lambda mode: _GRAD_GUARDS[mode],
        is_context=True,
        choices=("enabled", "no_grad", "inference_mode"),
        cost=lambda mode: "" if mode == "enabled" else "No gradient flows through these calls.",
    )
    grad_first: int | None = declare(
        AROUND_CALLS,
        "grad first",
        "The first N calls of each callable run with grad on, whatever grad says.",
        lambda count: (
            f"with torch.enable_grad():\n    for _ in range({count}):\n        model(*inputs)"
        ),
        lambda count: (
            f"for (int call = 0; call < {count}; call++) {{\n"
            f"  {_GRAD_GUARDS['enabled']}\n  model.forward(inputs);\n}}"
        ),
        minimum=0,
    )
    cudnn_benchmark: bool | None = cudnn_flag("benchmark", AROUND_CALLS)
    cudnn_deterministic: bool | None = cudnn_flag("deterministic", AROUND_CALLS)
    cudnn_enabled: bool | None = cudnn_flag("enabled", AROUND_CALLS)
    cudnn_allow_tf32: bool | None = cudnn_flag("allow_tf32", AROUND_CALLS)


@dataclass(frozen=True, kw_only=True)
class _ProcessSettings:
    threads: int | None = declare(
        AT_START,
        "threads",
        "The number of threads for CPU kernels.",
        lambda count: f"torch.set_num_threads({count})",
        lambda count: f"at::set_num_threads({count});  // from <ATen/Parallel.h>",
        minimum=1,
    )
    device: str | None = declare(
        AT_LOAD,
        "device",
        "Where a model target and its inputs are put.",
        lambda device: f"model = torch.jit.load(path, map_location={device!r})",
        pattern=r"[a-z]+(:[0-9]+)?",
        example="cuda, cuda:1 or meta",
    )


if TYPE_CHECKING:  # a type checker cannot follow the registry
    from jitviz.facts.compile.settings import CompileSettings
    from jitviz.facts.torchscript.settings import TorchScriptSettings

    @dataclass(frozen=True, kw_only=True)
    class _FrontendSettings(CompileSettings, TorchScriptSettings): ...

else:
    _own = dict.fromkeys(frontend.settings for frontend in all_frontends().values())
    _FrontendSettings = type("_FrontendSettings", tuple(reversed(_own)), {})


# A dataclass takes the fields of its last base first.
@dataclass(frozen=True, kw_only=True, repr=False)
class Settings(_ProcessSettings, _FrontendSettings, _CallSettings):
    """Overrides for a run. Each defaults to None: as the script has it."""

    def __new__(cls, *args: object, **given: object) -> Settings:
        for name in given:
            _declaration(name)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in overrides(self).items():
            if not DECLARED[name].accepts(value):
                raise JitvizError(
                    f"The setting {name} cannot be {value!r}. Its values: {DECLARED[name].values}."
                )

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in overrides(self).items())})"

    def __str__(self) -> str:
        return ", ".join(f"{k}={spell(v)}" for k, v in overrides(self).items()) or "as written"


DECLARED: Mapping[str, Declaration] = {
    field.name: field.metadata["declared"] for field in dataclasses.fields(Settings)
}


_ORDER = AT_START, AROUND_TRACES, AT_COMPILE, AT_LOAD, AROUND_CALLS


def overrides(settings: Settings) -> dict[str, SettingValue]:
    return {name: value for name in DECLARED if (value := getattr(settings, name)) is not None}


def has_grad(settings: Settings) -> bool:
    """Whether grad is on, where no call says."""
    return settings.grad in (None, "enabled")


def snippet(settings: Settings) -> str:
    """Lines that have the effect of `settings` on a `model` and its `inputs`."""
    own = (
        declared.code(value) for declared, value in _in_order(settings) if not declared.is_context
    )
    lines = [*filter(None, own)]
    contexts = call_contexts(settings)
    if contexts:
        lines += [f"with {', '.join(contexts)}:", "    output = model(*inputs)"]
    return "\n".join(lines)


def cpp_snippet(settings: Settings) -> str:
    """The same for C++, for a run that was made from there. Nothing if none of it is for C++."""
    given = _in_order(settings) if settings.runtime == "libtorch" else []
    lines = [declared.cpp(value) for declared, value in given if declared.cpp]
    return "\n".join([*lines, "auto output = model.forward(inputs);"]) if lines else ""


def _in_order(settings: Settings) -> list[tuple[Declaration, SettingValue]]:
    given = overrides(settings)
    names = sorted(given, key=lambda name: _ORDER.index(DECLARED[name].applied))
    names.sort(key=lambda name: name == "grad_first")  # its calls come after every flag
    return [(DECLARED[name], given[name]) for name in names]


def call_contexts(settings: Settings) -> list[str]:
    """What goes after the `with` that each call is made in."""
    given = overrides(settings).items()
    return [DECLARED[name].code(value) for name, value in given if DECLARED[name].is_context]


def parse_settings(assignments: Iterable[str]) -> Settings:
    """Read `NAME=VALUE` texts. A later one wins, and an empty value clears a setting."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        declared = _declaration(name)
        if not equals:
            raise JitvizError(f"Write {name}=VALUE. Its values: {declared.values}.")
        values[name] = declared.read(text) if text else None
    return Settings(**values)


def _declaration(name: str) -> Declaration:
    if name in DECLARED:
        return DECLARED[name]
    near = difflib.get_close_matches(name, DECLARED, n=1)
    way_out = f"Did you mean {near[0]}?" if near else f"The settings: {', '.join(DECLARED)}."
    raise JitvizError(f"There is no setting {name!r}. {way_out}")
