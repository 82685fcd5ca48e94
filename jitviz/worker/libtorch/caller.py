"""Makes each of the script's calls in the C++ program too, which is the one that is timed.

The script gets Python's result, made without the optimizer, so its gradients and its state are what
they would have been. Before each call, the C++ model gets the attributes that have changed since.

Whatever runs between two calls cools the caches, and would add a third to a short one. So once a
call is just like the last, the program makes the next ones in a row, and their times wait here.
"""

from __future__ import annotations

import collections
import io
import os
import struct
import subprocess
import threading
import weakref
from typing import Any, Callable

import torch

from .. import meters, modes
from ..callee import Callee
from ..calls import Measured
from ..compare import outcome, values
from ..compare.compare import compare
from ..compare.recording import TRUSTED
from ..describe import fingerprints
from ..jit import nodes
from ..watch import Watcher

_SIZE = struct.Struct("Q")
_COMPARED_OF_A_KIND = 12
_MAX_COMPARED = 96
_CALLS_IN_A_ROW = 64


class LibTorchError(RuntimeError):
    """A model that works in Python cannot be saved, loaded or called for C++."""


class _Program:
    """A request is a dict, as torch.save writes it. A reply that is a string is an error."""

    def __init__(self, path: str) -> None:
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        theirs = their_input, their_output
        self.process = subprocess.Popen(  # Python's call prints what the model does
            [path, *map(str, theirs)], pass_fds=theirs, stdout=subprocess.DEVNULL
        )
        for end in theirs:
            os.close(end)
        self._requests, self._replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")

    def ask(self, **request: Any) -> Any:
        message = io.BytesIO()
        torch.save(request, message)
        try:
            self._requests.write(_SIZE.pack(message.tell()) + message.getvalue())
            self._requests.flush()
            (size,) = _SIZE.unpack(self._replies.read(_SIZE.size))
        except (BrokenPipeError, struct.error):
            raise LibTorchError(f"the program died, with status {self.process.wait()}") from None
        reply = torch.load(io.BytesIO(self._replies.read(size)), **TRUSTED)
        if isinstance(reply, str):
            raise LibTorchError(reply)
        return reply


class Caller:
    def __init__(self, watcher: Watcher, archive_of: Callable[[Any], bytes]) -> None:
        self._watcher, self._archive_of = watcher, archive_of
        self._program: _Program | None = None
        self._lock = threading.Lock()
        self._marks: dict[int, dict[str, Any]] = {}
        """By each loaded model's key: what tells whether one of its attributes has changed."""
        self._refusals: dict[int, LibTorchError] = {}
        self._latest: tuple[Any, Any] = (None, None)
        """What tells the latest call from another, and its inputs, which keep that true."""
        self._times_ahead: list[int] = []
        self._dropped: list[int] = []
        self._calls: dict[Callee, collections.Counter[Any]] = weakref.WeakKeyDictionary()  # type: ignore[assignment]

    def load(self, model: Any, owner: Any) -> None:
        """Before its first call is announced. An error is left for that call to raise."""
        with self._lock:
            if self._program is None:
                self._program = _Program(self._watcher.job["libtorch_caller"])
                self._watcher.calls.starvation = meters.Starvation(self._program.process.pid)
            if model.key not in self._marks:
                self._marks[model.key] = {}
                try:
                    self._load(self._program, model, owner)
                except LibTorchError as error:
                    self._refusals[model.key] = error

    def call(self, callee: Callee, owner: Any, in_python: Any, args: Any, kwargs: Any) -> Measured:
        """`owner` is the C++ module, or the function."""
        is_compared, failure = self._is_to_be_compared(callee, args, kwargs), None
        try:
            with self._lock:
                nanoseconds, theirs = self._call(callee, owner, args, kwargs, is_compared)
        except LibTorchError as error:
            failure = error
        before = outcome.Before(args, kwargs) if is_compared else None
        with modes.applied(nodes.UNOPTIMIZED):
            result = in_python(*args, **kwargs)  # its error comes first: that is not LibTorch's
        if failure is not None:
            raise failure
        if before is not None:
            self._compare(callee, theirs, before.returned(result))
        return Measured(result, nanoseconds)

    def _is_to_be_compared(self, callee: Callee, args: Any, kwargs: Any) -> bool:
        calls = self._calls.setdefault(callee, collections.Counter())
        if sum(calls.values()) >= _MAX_COMPARED:
            return False
        kind = fingerprints((*args, *kwargs.values())), modes.fingerprint()
        is_wanted = calls[kind] < _COMPARED_OF_A_KIND
        calls[kind] += is_wanted
        return is_wanted

    def _call(self, callee: Callee, owner: Any, args: Any, kwargs: Any, is_compared: bool) -> Any:
        key = callee.model.key
        if key in self._refusals:
            raise self._refusals[key]
        assert self._program is not None
        changes = _changes_in(owner, self._marks[key], is_compared)
        switches, inputs = _switches(), (args, kwargs)
        kind = key, callee.method, switches, [(at, _mark_of(v)) for at, v in values.leaves(inputs)]
        is_the_same = kind == self._latest[0] and not (changes or is_compared)
        self._latest = kind, inputs
        if is_the_same and self._times_ahead:
            return self._times_ahead.pop(0), None
        self._times_ahead = []
        times, result = self._program.ask(
            model=key,
            method=callee.method,
            args=list(_plain(args)),
            kwargs=_plain(kwargs),
            changes=_plain(changes),
            sends_result=is_compared,
            most_calls=_CALLS_IN_A_ROW if is_the_same else 1,
            **switches,
        )
        first, *self._times_ahead = times
        return first, result

    def _load(self, program: _Program, model: Any, owner: Any) -> None:
        try:
            archive = torch.frombuffer(bytearray(self._archive_of(owner)), dtype=torch.uint8)
        except RuntimeError as error:
            raise LibTorchError(f"it cannot be saved: {str(error).strip()}") from None
        dropped, self._dropped[:] = self._dropped[:], []
        program.ask(model=model.key, archive=archive, dropped=dropped)
        _changes_in(owner, self._marks[model.key], True)
        weakref.finalize(model, self._dropped.append, model.key)

    def _compare(self, callee: Callee, theirs: Any, expected: Any) -> None:
        if expected["is_coarse"]:
            words = "The script's autocast does not reach the C++ program, which ran without it."
            self._watcher.channel.send("gap", words=words)
            return
        # The program has a generator of its own, and returns plain tuples.
        got = {"result": values.kept(theirs), "random": True, "flattens": True}
        word, _, detail = compare(got, expected)
        self._watcher.channel.observe(
            "libtorch comparison",
            False,
            callable=callee.name,
            verdict=word,
            detail=detail.replace("eager", "Python"),
        )


def _switches() -> dict[str, Any]:
    """As they are in Python now, so that a setting and a line of the script reach C++ alike."""

    def value_of(setter: Callable[[bool], bool]) -> bool:
        value = setter(True)
        setter(value)
        return value

    return dict(
        modes.as_kernels_get_them(),
        profiling_executor=value_of(torch._C._jit_set_profiling_executor),
        profiling_mode=value_of(torch._C._jit_set_profiling_mode),
        fuser=torch._C._jit_texpr_fuser_enabled(),
        fuses_on_cpu=torch._C._jit_can_fuse_on_cpu(),
        fuses_on_gpu=torch._C._jit_can_fuse_on_gpu(),
        threads=torch.get_num_threads(),
        uses_cuda=bool(meters.cuda_in_use()),
    )


def _changes_in(owner: Any, marks: dict[str, Any], reads_values: bool) -> dict[str, Any]:
    """The attributes whose marks are new. A write through `.data` shows only in the values."""
    if not isinstance(owner, torch._C.ScriptModule):
        return {}
    changes = {}
    for path, value in torch._C._jit_debug_module_iterators(owner)["named_attributes_r"]:
        parts = [part for _, part in values.leaves(value)]
        if not parts and value is not None and not isinstance(value, (list, dict)):
            continue  # a submodule, or an object of a class
        tensors = [part for part in parts if torch.is_tensor(part)]
        mark = list(map(_mark_of, parts))
        old_mark, old_sums = marks.get(path, (None, None))
        sums = values.digest(tensors) if reads_values else old_sums
        if (mark, sums) != (old_mark, old_sums):
            marks[path], changes[path] = (mark, sums), value
    return changes


def _mark_of(value: Any) -> Any:
    if not torch.is_tensor(value):
        return repr(value)
    if value.layout != torch.strided or value.is_inference():  # which has no version
        return id(value)
    return value.data_ptr(), value.shape, value.stride(), value._version, value.requires_grad


def _plain(value: Any) -> Any:
    """LibTorch unpickles no class of Python's, not even a Parameter."""
    if torch.is_tensor(value):
        return value.detach().requires_grad_(value.requires_grad)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, (list, tuple)) else value
