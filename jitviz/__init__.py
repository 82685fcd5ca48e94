"""See why a scripted, compiled or exported PyTorch model stalls, hangs or misbehaves.

The names in `__all__` are the whole public surface. Submodules are private.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

if _typing.TYPE_CHECKING:
    from jitviz.api import (
        check,
        compare_versions,
        diagnose,
        fix,
        investigate,
        load_investigation,
        migrate,
        profile,
        rebuild,
        record_calls,
        repair,
        replay,
        show,
        shrink,
    )
    from jitviz.errors import JitvizError
    from jitviz.investigation import Investigation
    from jitviz.record.finding import Finding
    from jitviz.record.repair import Repair
    from jitviz.record.run import Run
    from jitviz.record.settings import Settings
    from jitviz.widgets.graph_view import GraphView
    from jitviz.widgets.workbench import Workbench

__all__ = [
    "Finding",
    "GraphView",
    "Investigation",
    "JitvizError",
    "Repair",
    "Run",
    "Settings",
    "Workbench",
    "check",
    "compare_versions",
    "diagnose",
    "fix",
    "investigate",
    "load_investigation",
    "migrate",
    "profile",
    "rebuild",
    "record_calls",
    "repair",
    "replay",
    "show",
    "shrink",
]

# Loaded on first use, so that importing jitviz loads neither torch nor the widget stack.
_HOMES = {
    "Finding": "record.finding",
    "GraphView": "widgets.graph_view",
    "Investigation": "investigation",
    "JitvizError": "errors",
    "Repair": "record.repair",
    "Run": "record.run",
    "Settings": "record.settings",
    "Workbench": "widgets.workbench",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'jitviz' has no attribute {name!r}")
    return getattr(_importlib.import_module(f"jitviz.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: _typing.Any) -> None:
    """Register `%%jitviz`. Importing jitviz in IPython does the same."""

    def jitviz(line: str, cell: str) -> object:
        """Replay this cell in the jitviz workbench. It takes the options of `jitviz replay`."""
        return _importlib.import_module("jitviz.magic").run_cell(line, cell, shell.user_ns)

    shell.register_magic_function(jitviz, "cell")
    _importlib.import_module("jitviz.api")  # a notebook is about to use it


if "IPython" in _sys.modules and (_shell := _sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
