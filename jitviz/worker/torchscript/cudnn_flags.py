"""Note where the script assigns to cuDNN's flags. A flag's value cannot show that it was set."""

from __future__ import annotations

from typing import Any

import torch.backends.cudnn

from .. import modes, sites


def watch_assignments() -> dict[str, Any]:
    """What it returns is kept up to date, with the latest line that set each flag."""
    lines: dict[str, Any] = {}

    def noting(flag: str, original: Any) -> Any:
        def set_flag(*args: Any) -> Any:
            lines[flag] = sites.of_frame(sites.caller())
            return original(*args)

        return set_flag

    properties = vars(type(torch.backends.cudnn))
    for flag in modes.CUDNN_FLAGS:
        if not isinstance(properties.get(flag), property) and hasattr(
            properties.get(flag), "setter"
        ):
            properties[flag].setter = noting(flag, properties[flag].setter)
    return lines
