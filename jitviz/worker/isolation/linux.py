"""The system calls that isolate a run: namespaces, mounts and Landlock. Each raises OSError."""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import struct
import sys
from typing import Any, Iterable

MOUNTS, USERS, NETWORK = 0x20000, 0x10000000, 0x40000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000

# These numbers are the same on every architecture.
_MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 442, 444, 445, 446
_AT_FDCWD, _AT_NO_AUTOMOUNT = -100, 0x800
_MNT_DETACH = 2
_PR_SET_NO_NEW_PRIVS = 38
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_CAPABILITY_VERSION = 0x20080522

# Landlock's rights, by the version of its interface that brought them.
_WRITE_RIGHTS = {2: 0x3FF2, 3: 0x4000}
_CONNECT_TCP, _CONNECT_TCP_SINCE = 2, 4
_SOCKETS_AND_SIGNALS, _SCOPES_SINCE = 3, 6

_libc: Any = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def _call(name: str, *arguments: Any) -> int:
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, name)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def unshare(kinds: int) -> None:
    _call("unshare", kinds)


def gain_right_to_mount() -> None:
    """Enter a user namespace, if that is allowed and needed. The process must have one thread."""
    if _libc and not _works_in_a_fork(lambda: None) and _works_in_a_fork(_enter_user_namespace):
        _enter_user_namespace()


def _works_in_a_fork(prepare: Any) -> bool:
    """Ubuntu lets a process enter a user namespace and then refuses it all, with no way back."""
    pid = os.fork()
    if not pid:
        try:
            prepare()
            unshare(MOUNTS)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    unshare(USERS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def drop_capabilities() -> None:
    """Those of the user namespace would let the script write to its own read-only files."""
    if _libc and os.geteuid():
        _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), flags, options.encode())


def unmount(target: str) -> None:
    _call("umount2", os.fsencode(target), _MNT_DETACH)


def make_read_only(mount_point: str) -> None:
    attributes = struct.pack("4Q", 1, 0, 0, 0)
    path = os.fsencode(mount_point)
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, _AT_NO_AUTOMOUNT, attributes, len(attributes))


def leave_network() -> bool:
    """From then on this thread and its children have only a loopback of their own."""
    if not _libc:
        return False
    import fcntl

    try:
        unshare(NETWORK)
    except OSError:
        return False
    with contextlib.suppress(OSError), socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return True


def landlock_version() -> int:
    """0 if there is none."""
    with contextlib.suppress(OSError):
        return _call("syscall", _CREATE_RULESET, None, 0, 1) if _libc else 0
    return 0


def restrict(folders: Iterable[str] | None, ports: Iterable[int] | None, signals: bool) -> bool:
    """Allow only writes in `folders` and TCP connections to `ports`. None leaves that kind free.

    With `signals`, other processes cannot be signalled. Tells whether writes are now restricted.
    """
    version = landlock_version()
    writes = sum(rights for since, rights in _WRITE_RIGHTS.items() if version >= since)
    writes = 0 if folders is None else writes
    connects = _CONNECT_TCP if ports is not None and version >= _CONNECT_TCP_SINCE else 0
    scopes = _SOCKETS_AND_SIGNALS if signals and version >= _SCOPES_SINCE else 0
    if not (writes or connects or scopes):
        return False
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("3Q", writes, connects, scopes), 24, 0)
    try:
        for folder in filter(os.path.isdir, folders or ()) if writes else ():
            opened = os.open(folder, os.O_PATH)
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", writes, opened), 0)
            os.close(opened)
        for port in (ports or ()) if connects else ():
            _call("syscall", _ADD_RULE, ruleset, 2, struct.pack("2Q", connects, port), 0)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    return bool(writes)
