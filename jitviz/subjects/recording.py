"""`record_calls`: keep a model's real calls as the user's own loop makes them.

Importing this imports torch.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

from jitviz.common.units import counted, size
from jitviz.errors import JitvizError
from jitviz.subjects.inputs import Modes, RecordedCall
from jitviz.worker.torchscript import live, live_copies

MAX_CALLS = 64
_OF_A_KIND = 3


class _Recorder:
    def __init__(self, room: int) -> None:
        self.calls: list[RecordedCall] = []
        self.lost: dict[object, str] = {}
        """Why, for each kind of call of which none was kept."""
        self.is_on = True
        self._room = room
        self._counts: collections.Counter[object] = collections.Counter()

    def take(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        modes = Modes(model.training, *live.call_modes())
        kind = modes, tuple(kwargs), live.kind_of_inputs(args, kwargs)
        if self._counts[kind] >= _OF_A_KIND:
            return
        why = self._keep(args, kwargs, modes)
        self._counts[kind] += not why
        if not self._counts[kind]:
            del self._counts[kind]
            if len(self.lost) < MAX_CALLS:
                self.lost[kind] = why

    def _keep(self, args: tuple[Any, ...], kwargs: dict[str, Any], modes: Modes) -> str:
        if len(self.calls) >= MAX_CALLS:
            return f"it keeps {MAX_CALLS} calls at most"
        tensors = live_copies.tensors_in((args, kwargs))
        needed = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        if needed > self._room:
            return f"one needs {size(needed)}, and max_memory= left {size(self._room)}"
        try:
            args, kwargs = live_copies.deep_copy((args, kwargs), {}, only_its_elements=True)
        except Exception as error:  # recording must never break the user's loop
            return f"an input cannot be copied: {error}"
        self._room -= needed
        self.calls.append(RecordedCall(args, kwargs, modes))
        return ""


@contextlib.contextmanager
def recording(model: Any, room: int) -> Iterator[list[RecordedCall]]:
    """It wraps the class. A hook on the model would get into a checkpoint saved meanwhile."""
    if not live.is_module_class(kind := type(model)):
        raise JitvizError(f"record_calls takes an nn.Module, and not a {kind.__name__}.")
    recorder, own = _Recorder(room), vars(kind).get("__call__")

    @functools.wraps(kind.__call__)
    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not live.is_being_compiled() and module is model and recorder.is_on:
            recorder.take(model, args, kwargs)
        if own is None:
            return super(kind, module).__call__(*args, **kwargs)
        return own(module, *args, **kwargs)

    kind.__call__ = call
    try:
        yield recorder.calls
    finally:
        recorder.is_on = False
        if own is None:
            with contextlib.suppress(AttributeError):  # another recording ended out of turn
                del kind.__call__
        else:
            kind.__call__ = own
    if recorder.lost:
        lost, why = counted(len(recorder.lost), "kind"), next(iter(recorder.lost.values()))
        warnings.warn(f"record_calls left out at least {lost} of call: {why}.", stacklevel=3)
