"""Set a run's isolation up, as the host's plan says, and stop the run where it would not hold."""

from __future__ import annotations

import contextlib
import errno
import gc
import hashlib
import io
import os
import shutil
import sys
import time
import traceback
from typing import Any, Callable, Iterator

from .. import sites
from . import changes, layer, linux, network
from .changes import Change, is_within
from .mirror import Mirror
from .overlay import Overlays
from .redirection import WRITE_FLAGS, Redirection

MAX_KEPT_BYTES = 64 * 2**20
"""Of the files that the first run reads, and of those that added calls could change."""
_PATHS_OF_EVENTS = {
    **dict.fromkeys(("os.truncate", "os.chmod", "os.mkdir", "os.rmdir", "os.remove"), (0,)),
    **dict.fromkeys(("os.symlink", "os.link"), (1,)),
    "os.rename": (0, 1),
}
_PROGRAMS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_START_THEIR_OWN = ("platform.py", "uuid.py", os.path.join("ctypes", "util.py"))
"""The other files of the standard library only pass on a command that they were given."""
_STARTS_LIBTORCH = os.path.join("libtorch", "caller.py")
_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def kept_copy(folder: str, path: str) -> str:
    """Where a file that the first run read is kept."""
    return os.path.join(folder, hashlib.sha256(os.fsencode(path)).hexdigest())


class Isolation:
    """`plan` is described in runner/workspace.py. `send` gives the host an event."""

    def __init__(self, folder: str, plan: dict[str, Any], send: Callable[..., None]) -> None:
        self._folder, self._plan, self._send = os.path.realpath(folder), plan, send
        self._overlays: Overlays | None = None
        self._mirror: Mirror | None = None
        self._redirection: Redirection | None = None
        self._network = network.NetworkGuard(self._folder, self._tell)
        self._told: set[str] = set()
        self._refuses_programs = self._is_adding_calls = False
        self._appended: set[str] = set()
        self._kept_bytes = 0

    def begin(self, cwd: str) -> None:
        """Afterwards the process is in `cwd`, as the first run saw it."""
        plan = self._plan
        try:
            os.utime(self._folder)
            began_ns = os.stat(self._folder).st_ctime_ns
            self._isolate_files()
            os.chdir(cwd)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.stop("room", "")
        self._network.has_own_loopback = not plan["has_network"] and linux.leave_network()
        linux.drop_capabilities()
        if self._overlays or self._mirror:
            for path, reason in changes.apply([Change(*row) for row in plan["rewind"]]).items():
                self.stop("room" if reason == os.strerror(errno.ENOSPC) else "write", path)
        if not plan["has_network"]:
            os.environ.update(network.OFFLINE)
        self._restrict()
        self._watch()
        self._observe("isolation", by_overlay=bool(self._overlays), began_ns=began_ns)

    def for_a_child(self) -> dict[str, Any]:
        """A spawned worker inherits what the kernel does, and must do the rest again."""
        return {
            "folder": self._folder,
            "plan": dict(self._plan, rewind=[]),
            "has_mirror": bool(self._mirror),
            "has_own_loopback": self._network.has_own_loopback,
            "refuses_programs": self._refuses_programs,
        }

    @classmethod
    def resume(cls, parents: dict[str, Any], send: Callable[..., None]) -> Isolation:
        own = cls(parents["folder"], parents["plan"], send)
        own._network.has_own_loopback = parents["has_own_loopback"]
        own._refuses_programs = parents["refuses_programs"]
        if parents["has_mirror"]:
            own._redirect(own._new_mirror())
        own._watch()
        return own

    def stop(self, why: str, what: str) -> None:
        """`why` is room, write or program."""
        self._observe("blocked", why=why, what=what[:300])
        os._exit(1)

    def note_read(self, path: str) -> None:
        """Keep it for the reruns, in case somebody edits it meanwhile."""
        folder = self._plan["keeps_reads_in"]
        if folder and not path.endswith(".py") and not is_within(path, self._plan["caches"]):
            size = os.path.getsize(path)
            if self._kept_bytes + size < min(MAX_KEPT_BYTES, shutil.disk_usage(folder).free / 8):
                self._kept_bytes += size
                shutil.copy2(path, kept_copy(folder, path))

    @contextlib.contextmanager
    def adding_calls(self, has_ended_by_itself: bool) -> Iterator[None]:
        """What happens within is jitviz's doing. It is not committed, and reaches no server."""
        with contextlib.ExitStack() as stack:
            if self._is_exposed:
                stack.enter_context(self._network.closed())
            is_committed = self._plan["commits"] and has_ended_by_itself
            if is_committed:
                self._let_the_host_look(1)
            self._is_adding_calls = True
            try:
                yield
            finally:
                self._is_adding_calls = False
            if is_committed:
                self._let_the_host_look(2)

    def _observe(self, kind: str, **data: Any) -> None:
        self._send("observation", kind=kind, data=data, is_saved=False)

    def _isolate_files(self) -> None:
        plan = self._plan
        if sys.platform == "linux" and plan["may_overlay"]:
            with contextlib.suppress(OSError):
                overlays = Overlays(self._folder, plan["places"], plan["shared"])
                overlays.mount(reaches_servers=plan["has_network"])
                self._overlays = overlays
                return
        if sys.platform != "win32":  # where most users may make no links
            import tempfile

            mirror = self._new_mirror()
            mirror.create()
            # Native code and child programs get temporary files by their absolute paths.
            os.environ["TMPDIR"] = mirror.writable(os.path.dirname(self._folder))
            tempfile.tempdir = None
            self._redirect(mirror)

    def _new_mirror(self) -> Mirror:
        return Mirror(self._folder, self._plan["shared"], self._plan["commits"])

    def _redirect(self, mirror: Mirror) -> None:
        self._mirror, self._redirection = mirror, Redirection(mirror, self.stop)
        self._redirection.install()

    def _restrict(self) -> None:
        plan = self._plan
        needs_folders = not (self._overlays or plan["commits"])
        needs_ports = not (plan["has_network"] or self._network.has_own_loopback)
        if linux.landlock_version():
            folders = [self._folder, *plan["shared"], "/dev", "/proc"] if needs_folders else None
            ports = network.own_ports(plan["ports"]) if needs_ports else None
            with self._unredirected():
                needs_folders &= not linux.restrict(folders, ports, not plan["has_network"])
        self._refuses_programs = needs_folders

    def _watch(self) -> None:
        self._network.is_closed = not self._plan["has_network"]
        if not self._network.has_own_loopback:
            self._network.note_addresses()
        handlers: dict[str, Callable[[str, Any], None]] = {
            **dict.fromkeys((*network.EVENTS, *network.SIGNALS), self._network.audit),
            **dict.fromkeys(_PATHS_OF_EVENTS, self._before_a_change),
            **dict.fromkeys(_PROGRAMS, self._before_a_program),
            "open": self._before_opening,
        }

        def hook(event: str, given: Any) -> None:  # called at every id() too, so it must be quick
            if event in handlers:
                handlers[event](event, given)

        if hasattr(sys, "addaudithook"):  # from Python 3.8 on
            sys.addaudithook(hook)
        elif self._refuses_programs:
            self.stop("program", "Python 3.7")

    def _unredirected(self) -> Any:
        return self._redirection.off() if self._redirection else contextlib.nullcontext()

    def _before_opening(self, event: str, given: Any) -> None:
        path, mode, flags = given
        if not flags & WRITE_FLAGS or isinstance(path, int):
            return
        is_redirected = self._redirection and mode is not None and _is_called_by_us()
        if not is_redirected and (mode is not None or os.path.isabs(path)):  # or it has a dir_fd
            self._before_a_change("os.truncate", (path,))
        if flags & os.O_APPEND and mode is not None and self._plan["commits"]:
            self._note_appending(os.path.realpath(os.fsdecode(path)))

    def _note_appending(self, path: str) -> None:
        """With its size, the host can add the new lines even if another program adds some too."""
        if path in self._appended or is_within(path, [self._folder]):
            return
        self._appended.add(path)
        try:
            if os.path.isfile(path):
                os.close(os.open(path, os.O_WRONLY))  # which makes the run's own copy
            size = os.path.getsize(path) if os.path.isfile(path) else 0
            layer.add_row(self._folder, layer.APPENDED, [path, size])
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self.stop("room", path)

    def _before_a_change(self, event: str, given: Any) -> None:
        if self._redirection and self._redirection.thread.is_inside:
            return
        has_dir_fd = event != "os.truncate" and given[-1] not in (-1, None)
        for path in (given[at] for at in _PATHS_OF_EVENTS[event]):
            if not isinstance(path, int) and (os.path.isabs(path) or not has_dir_fd):
                with self._unredirected():
                    self._check(os.fsdecode(path), event in ("os.truncate", "os.chmod"), event)

    def _check(self, given: str, follows: bool, event: str) -> None:
        if self._mirror and is_within(given, [self._mirror.root]):
            return
        folder, name = os.path.split(os.path.abspath(given))
        path = os.path.realpath(given) if follows else os.path.join(os.path.realpath(folder), name)
        is_idle = event == "os.mkdir" and os.path.lexists(path)
        if is_idle or "__pycache__" in path or is_within(path, ["/dev", "/proc", self._folder]):
            return
        if self._overlays:
            is_exposed = self._overlays.cannot_hold(path)
        else:
            is_exposed = not self._plan["commits"] and not is_within(path, self._plan["shared"])
        if is_exposed:
            self.stop("write", path)

    def _before_a_program(self, event: str, given: Any) -> None:
        is_refused = self._refuses_programs or (self._is_adding_calls and self._is_exposed)
        asking = _asking_file() if is_refused else ""
        is_trusted = sites.in_torch(asking) or sites.is_ours(asking) or "triton" in asking
        if not is_refused or is_trusted or _is_standard(asking):
            return  # such as Inductor's compiler
        command = given[_PROGRAMS[event]]
        parts = command if isinstance(command, (list, tuple)) else [command]
        words = " ".join(map(os.fsdecode, parts))
        if self._is_adding_calls or sites.LIBRARY_FILE.search(asking):  # which may do without
            raise PermissionError(errno.EACCES, f"jitviz cannot isolate the program {words}")
        self.stop("program", words)

    @property
    def _is_exposed(self) -> bool:
        """Whether an added call could reach a server, and may not."""
        return bool(self._plan["has_network"] and not self._plan["allows_network"])

    def _tell(self, kind: str, what: str) -> None:
        if kind not in self._told and not self._is_adding_calls:
            self._told.add(kind)
            self._observe(kind, what=what[:200])

    def _let_the_host_look(self, number: int) -> None:
        """See runner/script_end.py."""
        _flush_open_files()
        self._send("look")
        while not os.path.exists(os.path.join(self._folder, f"{layer.LOOKED}{number}")):
            time.sleep(0.001)


def _flush_open_files() -> None:
    """As Python is about to, at its exit."""
    descriptors = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else None
    is_any_open = descriptors is None or any(os.path.isfile(int(each)) for each in descriptors)
    for each in gc.get_objects() if is_any_open else ():
        if type(each) in _BUFFERED:
            with contextlib.suppress(OSError, ValueError):
                if each.writable() and os.path.isfile(each.fileno()):
                    each.flush()


def _is_called_by_us() -> bool:
    """Whether the audited function was called by a wrapper of redirection.py."""
    return sites.is_ours(sys._getframe(3).f_code.co_filename)


def _asking_file() -> str:
    """The innermost on the stack that wants a program started."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    own = (each for each in files if sites.our_file(each) in ("", _STARTS_LIBTORCH))
    return next((f for f in own if not _is_standard(f) or f.endswith(_START_THEIR_OWN)), "")


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
