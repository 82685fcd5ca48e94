"""With nothing compiled, note how the script calls its own functions and modules.

Each call is written as code with made-up tensors, so that `shrink` can try that part alone.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
import traceback
from typing import Any

import torch

from ..probe import Context, Probe

_MAX_CALLS = 400
_MAX_CODE = 300
_USUAL_PEAKS = (0.05, 6.0)


class _NotPlain(Exception):
    """A value that no line of code can make."""


class SeenCalls(Probe):
    TASK = "note calls"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._made: dict[int, str] = {}
        """By each module's id, the code that makes one like it."""
        self._sent: dict[str, Any] = {}
        self._count = 0
        sys.settrace(self._on_a_call)
        frame: Any = sys._getframe()
        while frame:  # the script is under way if it has just imported torch
            if frame.f_code.co_filename == self.job["script"]:
                frame.f_trace = self._on_a_call(frame)
            frame = frame.f_back

    def _on_a_call(self, frame: Any, *_: Any) -> Any:
        code = frame.f_code
        if code.co_filename != self.job["script"] or self._count > _MAX_CALLS:
            return None
        if code.co_name == "<module>":
            return self._noting_tensors(frame)
        values = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
        try:
            if values and isinstance(values[0], torch.nn.Module) and code.co_varnames[0] == "self":
                self._on_a_method(values[0], code.co_name, values[1:])
            elif code.co_name in frame.f_globals:
                self._send(code.co_name, _arguments(values))
        except _NotPlain:
            pass
        return None

    def _on_a_method(self, module: Any, name: str, values: list[Any]) -> None:
        if name == "__init__" and not vars(module):  # and not that of a base class
            self._made.pop(id(module), None)
            self._made[id(module)] = f"{type(module).__name__}({_arguments(values)})"
            self._send(self._made[id(module)], None)
        elif name == "forward":
            # It has no __init__ of its own, or it was unpickled.
            made = self._made.get(id(module), f"{type(module).__name__}()")
            self._send(made + ("" if module.training else ".eval()"), _arguments(values))

    def _send(self, target: str, arguments: str | None) -> None:
        own = [each for each in _frames() if each.f_code.co_filename == self.job["script"]]
        is_inner = any(each.f_code.co_name == "forward" for each in own[1:])
        about = {"arguments": arguments, "grad": torch.is_grad_enabled()}
        about["line"] = 0 if is_inner else own[-1].f_lineno
        if self._sent.get(target) != about:
            self._sent[target], self._count = about, self._count + 1
            self.channel.observe("seen call", False, target=target, **about)

    def _noting_tensors(self, frame: Any) -> Any:
        before, line, noted = dict(frame.f_globals), frame.f_lineno, set()

        def on_a_line(frame: Any, *_: Any) -> Any:
            nonlocal before, line
            for name, value in frame.f_globals.items() if line not in noted else ():
                if type(value) is torch.Tensor and before.get(name) is not value:
                    noted.add(line)
                    self.channel.observe(
                        "seen tensor", False, name=name, line=line, code=_tensor(value)
                    )
            before, line = dict(frame.f_globals), frame.f_lineno
            return on_a_line

        return on_a_line


def _frames() -> list[Any]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]


def _arguments(values: list[Any]) -> str:
    code = ", ".join(map(_code, values))
    if len(code) > _MAX_CODE:
        raise _NotPlain
    return code


def _code(value: Any) -> str:
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return _tensor(value)
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if type(value) in (list, tuple) and len(value) < _MAX_CODE:
        items = ", ".join(map(_code, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if value else ''})"
    if type(value) is dict and len(value) < _MAX_CODE:
        return "{" + ", ".join(f"{_code(k)}: {_code(v)}" for k, v in value.items()) + "}"
    if dataclasses.is_dataclass(value) and type(value).__module__ == "__main__":
        fields = (f"{e.name}={_code(getattr(value, e.name))}" for e in dataclasses.fields(value))
        return f"{type(value).__name__}({', '.join(fields)})"
    raise _NotPlain


def _tensor(tensor: Any) -> str:
    """Ones are valid as indices and as masks alike. Floats keep only their sign and magnitude."""
    options = [", ".join(map(str, tensor.shape)) or "()"]
    options += [] if tensor.dtype == torch.float32 else [f"dtype={tensor.dtype}"]
    options += ["requires_grad=True"] if tensor.requires_grad else []
    if not tensor.is_floating_point():
        return f"torch.ones({', '.join(options)})"
    low = high = 0.0
    with contextlib.suppress(Exception), torch.no_grad():  # an empty or a sparse one
        low, high = float(tensor.min()), float(tensor.max())
    peak = max(high, -low)
    if low == high:
        return f"torch.{'ones' if peak else 'zeros'}({', '.join(options)})"
    code = f"torch.{'randn' if low < 0 < high else 'rand'}({', '.join(options)})"
    is_unusual = math.isfinite(peak) and not _USUAL_PEAKS[0] < peak < _USUAL_PEAKS[1]
    scale = f" * {float(f'{peak:.1g}'):g}" if is_unusual else ""
    return f"{'-' if high <= 0 else ''}{code}{scale}"
