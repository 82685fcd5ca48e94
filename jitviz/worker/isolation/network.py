"""Keep a rerun from servers and from other processes, and say when Python code tries to reach one.

A network namespace and Landlock hold for native code and child programs too, where there are any.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import stat
import sys
from typing import Any, Callable, Iterator

from . import layer

REFUSAL = "jitviz lets only the script as written do this, unless --allow-network is given"
OFFLINE = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
"""With these, a model that the first run fetched loads at once, and not after retries."""
EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo")
SIGNALS = ("os.kill", "os.killpg")
_DISTRIBUTED_PORT = 29500
_RLIMIT_LOCKS = 10


class NetworkGuard:
    def __init__(self, folder: str, tell: Callable[[str, str], None]) -> None:
        self.is_closed = False
        self.has_own_loopback = False
        self._folder, self._tell = folder, tell

    def note_addresses(self) -> None:
        """So that the script's own workers can be told from a server on this machine."""
        bind = socket.socket.bind

        def bind_and_note(own: Any, address: Any) -> None:
            bind(own, address)
            with contextlib.suppress(OSError):
                layer.add_row(self._folder, layer.ADDRESSES, _key_of(own.getsockname()))

        socket.socket.bind = bind_and_note  # type: ignore[method-assign]

    def audit(self, event: str, given: Any) -> None:
        if not self.is_closed:
            if event == "socket.connect" and not self._is_its_own(given[1]):
                self._tell("connected", "")
        elif event in SIGNALS:
            if given[1] and not _is_ours(given[0]):
                self._tell("refused", f"signal process {given[0]}")
                raise PermissionError(errno.EPERM, REFUSAL)
        elif event == "socket.getaddrinfo":
            if not _is_this_machine(given[0]):
                self._refuse(given[0])
        elif given[1] is not None and not self._is_its_own(given[1]):
            self._refuse(":".join(map(str, given[1][:2])) if type(given[1]) is tuple else given[1])

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        """For calls that jitviz adds to a first run, whose connections may still be open."""
        connections = dict(_connections())
        own = {local for local, _ in connections.values()}
        foreign = [n for n, (_, peer) in connections.items() if peer not in own]
        saved = {number: os.dup(number) for number in foreign}
        with socket.socket() as unconnected:
            for number in saved:
                os.dup2(unconnected.fileno(), number, inheritable=False)
        was, self.is_closed = self.is_closed, True
        try:
            yield
        finally:
            self.is_closed = was
            for number, original in saved.items():
                os.dup2(original, number, inheritable=False)
                os.close(original)

    def _is_its_own(self, address: Any) -> bool:
        if type(address) is tuple and not _is_this_machine(address[0]):
            return False
        return self.has_own_loopback or _key_of(address) in layer.rows_in(
            self._folder, layer.ADDRESSES
        )

    def _refuse(self, address: Any) -> None:
        self._tell("refused", f"connect to {address!s}")
        raise ConnectionRefusedError(errno.ECONNREFUSED, REFUSAL)


def own_ports(bound_before: list[int]) -> set[int]:
    """Those that the script's own servers may get. Landlock knows ports, and no addresses."""
    with open("/proc/sys/net/ipv4/ip_local_port_range") as file:
        first, last = map(int, file.read().split())
    ports = {*range(first, last + 1), _DISTRIBUTED_PORT, *bound_before}
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as file:
            listening = (fields for fields in map(str.split, file) if fields[3] == "0A")
            ports -= {int(fields[1].rpartition(":")[2], 16) for fields in listening}
    return ports


def _key_of(address: Any) -> Any:
    return address[1] if type(address) is tuple else str(address)


def _is_this_machine(host: Any) -> bool:
    name = os.fsdecode(host) if isinstance(host, bytes) else str(host or "")
    is_loopback = name.startswith("127.") and name.replace(".", "").isdigit()
    return is_loopback or name in ("", "localhost", "0.0.0.0", "::", "::1", socket.gethostname())


def _is_ours(pid: int) -> bool:
    """On Linux a run's processes share a tag: see cleanup/sweep.py."""
    try:
        if sys.platform == "linux" and pid != -1:
            import resource

            tags = [resource.prlimit(each, _RLIMIT_LOCKS)[0] for each in (0, abs(pid))]
            if tags[0] != resource.RLIM_INFINITY:
                return tags[0] == tags[1]
        return pid != -1 and os.getsid(abs(pid)) == os.getsid(0)
    except (ProcessLookupError, AttributeError):  # it has ended, or this is Windows
        return True
    except OSError:
        return False


def _connections() -> Iterator[tuple[int, tuple[Any, Any]]]:
    """The descriptor of each open connection over IP, with its two ends."""
    for number in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(number).st_mode):
                with socket.socket(fileno=os.dup(number)) as copy:
                    if copy.family in (socket.AF_INET, socket.AF_INET6):
                        ends = copy.getsockname()[:2], copy.getpeername()[:2]
                        yield number, ends
