"""The workbench's controls, derived from the declaration of the settings."""

from __future__ import annotations

import dataclasses
from typing import Any

from jitviz.facts import declaration as declared
from jitviz.facts.declaration import Declaration, spell
from jitviz.facts.registry import all_frontends, frontends_used_by
from jitviz.record.compilation import Compiled
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.settings import DECLARED, Settings

_IN_VIEW = ("Each call", "cuDNN at call", "torch.compile")


def control_rows() -> list[dict[str, Any]]:
    rows: dict[str, list[dict[str, Any]]] = {}
    for name, declaration in DECLARED.items():
        rows.setdefault(_row_of(name, declaration), []).append(
            {
                "name": name,
                "label": declaration.label,
                "help": declaration.help,
                "choices": [(spell(choice), _word(choice)) for choice in declaration.choices],
                "example": declaration.example.partition(", ")[0] or "N",
            }
        )
    return [
        {"title": title, "controls": controls, "folded": title not in _IN_VIEW}
        for title, controls in rows.items()
    ]


def unfitting(record: Record, settings: Settings) -> list[str]:
    """The settings of front ends that the subject does not use. One that is on stays in view."""
    used = {name for run in record.runs for name in run.frontends}
    used = (
        used or {each.name for each in frontends_used_by(record.subject.source)} or {"torchscript"}
    )
    others = (each.settings for each in all_frontends().values() if each.name not in used)
    names = (field.name for own in others for field in dataclasses.fields(own))
    return [name for name in names if getattr(settings, name) is None]


def as_written(run: Run) -> dict[str, str]:
    """The values that the script itself chose, where all its calls agree."""
    seen: dict[str, set[str]] = {}
    for call in (call for call in run.calls[:1000] if call.origin == "script"):
        flags = {f"cudnn_{flag}": on for flag, on in call.cudnn.items()}
        for name, value in {"grad": call.grad, "optimize": call.optimize, **flags}.items():
            if value is not None and getattr(run.settings, name) is None:
                seen.setdefault(name, set()).add(spell(value))
    for each in run.observed(Compiled):
        for name, value in {"backend": each.backend, "dynamic": each.dynamic}.items():
            if value is not None and getattr(run.settings, name) is None:
                seen.setdefault(name, set()).add(spell(value))
    return {name: values.pop() for name, values in seen.items() if len(values) == 1}


def _row_of(name: str, declaration: Declaration) -> str:
    if declaration.applied == declared.AROUND_TRACES:
        return "cuDNN at trace" if "cudnn_" in name else "Each trace"
    if declaration.applied == declared.AROUND_CALLS:
        return "cuDNN at call" if name.startswith("cudnn_") else "Each call"
    return "torch.compile" if declaration.applied == declared.AT_COMPILE else "Process"


def _word(choice: declared.SettingValue) -> str:
    return ("on" if choice else "off") if isinstance(choice, bool) else str(choice)
