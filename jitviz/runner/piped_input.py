"""What is piped into jitviz is every run's standard input, from its start."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jitviz.cleanup.scratch import Scratch

_PIECE = 2**16
_POLL_SECONDS = 0.02


class PipedInput:
    """It is read only as far as a run asks: it may never end, or be meant for a shell loop."""

    def __init__(self, descriptor: int) -> None:
        self._source = descriptor
        self._is_a_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._start = os.lseek(descriptor, 0, os.SEEK_CUR) if self._is_a_file else 0
        self._scratch: Scratch | None = None
        self._lock = threading.Lock()

    @classmethod
    def of_this_process(cls) -> PipedInput | None:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # it has none
            mode = os.fstat(sys.stdin.fileno()).st_mode
            is_piped = stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)
            return cls(sys.stdin.fileno()) if is_piped and sys.platform != "win32" else None
        return None

    @contextlib.contextmanager
    def offered_in(self, folder: Path) -> Iterator[str]:
        """Gives the path that the run is to open."""
        path, has_ended = folder / "stdin", threading.Event()
        os.mkfifo(path)
        threading.Thread(target=self._feed, args=(path, has_ended), daemon=True).start()
        try:
            yield str(path)
        finally:
            has_ended.set()
            with contextlib.suppress(OSError):  # in case the run never opened it
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))

    def _feed(self, path: Path, has_ended: threading.Event) -> None:
        with (
            contextlib.suppress(BrokenPipeError, FileNotFoundError),
            open(os.open(path, os.O_WRONLY), "wb") as pipe,
            self._lock,
        ):
            for piece in self._of_a_file() if self._is_a_file else self._of_a_pipe(pipe, has_ended):
                pipe.write(piece)
                pipe.flush()

    def _of_a_file(self) -> Iterator[bytes]:
        position = self._start
        while piece := os.pread(self._source, _PIECE, position):
            position += len(piece)
            yield piece

    def _of_a_pipe(self, pipe: IO[bytes], has_ended: threading.Event) -> Iterator[bytes]:
        self._scratch = self._scratch or Scratch()
        with open(self._scratch.path / "read", "a+b") as kept:
            kept.seek(0)
            yield from iter(lambda: kept.read(_PIECE), b"")
            while not has_ended.is_set():
                if not select.select([self._source], [], [], _POLL_SECONDS)[0]:
                    continue
                shown = 0 if kept.tell() else _copy_without_reading(self._source, pipe)
                while shown and _unread_bytes(pipe) == shown:
                    if has_ended.wait(_POLL_SECONDS / 4):
                        return
                piece = os.read(self._source, shown or _PIECE)
                if not piece:
                    return
                kept.write(piece)
                yield piece[shown:]


def _copy_without_reading(source: int, pipe: IO[bytes]) -> int:
    """Gives the number of bytes, which is 0 where Linux's tee cannot do it."""
    if sys.platform != "linux":
        return 0
    import ctypes

    return max(int(ctypes.CDLL(None).tee(source, pipe.fileno(), ctypes.c_size_t(_PIECE), 0)), 0)


def _unread_bytes(pipe: IO[bytes]) -> int:
    import fcntl
    import termios

    return int(struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0])
