"""Isolation by the kernel: an overlay on each folder that may be written, and the rest read-only.

An overlay cannot be put on a folder that has a mount point below it. So `/` gets none, and each
folder in it gets one, or else each folder in that.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import shutil
import stat
from typing import Any, Iterator

from . import layer, linux
from .changes import is_within
from .rebinding import rebind

_KERNELS = ("/proc", "/sys", "/dev")
_SHARED_MEMORY = "/dev/shm"
_SYSTEMS = re.compile(r"^/(usr|etc|s?bin|lib\w*|boot|snap|run|lost\+found|var/lib)(/|$)")
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
_MAX_OVERLAYS = 32
# Asking these for a user's name or for a GPU changes nothing.
_HARMLESS_SOCKETS = re.compile(r"/(nscd|sss|userdb|nvidia[^/]*)/")
_UNMAPPED = 65534


class Overlays:
    def __init__(self, folder: str, places: list[str], shared: list[str]) -> None:
        """`places` are where the script is likely to write. Writes in `shared` are real."""
        self._folder = folder
        linux.unshare(linux.MOUNTS)
        linux.mount("", "/", flags=linux.RECURSIVE | linux.PRIVATE)
        self._mounts = _mounts()
        self._sockets = _socket_files()
        self._places = places
        self._shared = [each for each in (folder, *shared) if os.path.isdir(each)]
        self._roots = self._choose_roots(places)
        self._read_only: list[str] = []

    def mount(self, reaches_servers: bool) -> None:
        """After an OSError, no mount is left."""
        os.setxattr(self._folder, "user.jitviz", b"")  # without these, a folder cannot be remade
        if not is_within(self._places[0], [*self._roots, *self._shared]):
            raise OSError(errno.EINVAL, "the working folder has a mount point below it")
        with contextlib.ExitStack() as descriptors, contextlib.ExitStack() as undo:

            def pinned(path: str) -> str:
                """A name that still means it once a mount hides it, and that needs no quoting."""
                descriptor = os.open(path, os.O_PATH)
                descriptors.callback(os.close, descriptor)
                return f"/proc/self/fd/{descriptor}"

            def attach(source: str, target: str, *how: Any) -> None:
                linux.mount(source, target, *how)
                undo.callback(linux.unmount, target)

            uppers = {root: self._new_upper(root, at) for at, root in enumerate(self._roots)}
            layers = {r: [*map(pinned, (r, upper, upper + "-work"))] for r, upper in uppers.items()}
            originals = {path: pinned(path) for path in self._shared}
            for path in self._sockets:
                is_wanted = reaches_servers or _HARMLESS_SOCKETS.search(path)
                with contextlib.suppress(OSError):  # it has gone, or is out of our reach
                    originals[path] = pinned(path) if is_wanted else os.devnull
            for root, names in layers.items():
                # Without `volatile`, the end of each run would wait for the whole disk to sync.
                options = "lowerdir={},upperdir={},workdir={},userxattr,volatile".format(*names)
                try:
                    attach("overlay", root, "overlay", 0, options)
                except OSError:
                    if any(is_within(place, [root]) for place in self._places[:2]):
                        raise
                    del uppers[root]
            for path, original in sorted(originals.items()):
                with contextlib.suppress(*(() if path in self._shared else (OSError,))):
                    attach(original, path, "", linux.BIND | linux.RECURSIVE)
            self._roots = list(uppers)
            self._protect_the_rest()
            undo.pop_all()
        for root, upper in uppers.items():
            layer.add_row(self._folder, layer.UPPER_FOLDERS, [root, upper])
        rebind({each: _across_mounts(each) for each in (os.rename, os.replace)})

    def cannot_hold(self, path: str) -> bool:
        """Whether a write that plain Python could make would fail, only because of the overlays."""
        if is_within(path, self._shared):
            return False
        nearest = next(each for each in _upwards(path) if os.path.lexists(each))
        root = next((each for each in self._roots if is_within(path, [each])), None)
        if root is None:
            home = max((each for each in self._mounts if is_within(path, [each])), key=len)
            return home in self._read_only and bool(_own_rights(nearest) & stat.S_IWUSR)
        # An overlay copies a file and its folders, which it cannot do for another user or group.
        owners = [os.lstat(each) for each in _upwards(nearest) if is_within(each, [root])]
        strangers = {_UNMAPPED} - {os.geteuid(), os.getegid()}
        is_foreign = any(strangers & {each.st_uid, each.st_gid} for each in owners)
        return bool(os.geteuid()) and is_foreign and os.access(nearest, os.W_OK)

    def _choose_roots(self, places: list[str]) -> list[str]:
        """Those that hold a place come first. A remote disk is not even looked at without one."""
        holding = {max((m for m in self._mounts if is_within(p, [m])), key=len) for p in places}
        roots = [
            root
            for point, (kind, is_writable) in self._mounts.items()
            if is_writable and (point in holding or kind in _LOCAL_FILE_SYSTEMS)
            for root in self._without_mounts_below(point, places)
        ]
        roots.sort(key=lambda root: not any(is_within(place, [root]) for place in places))
        return roots[:_MAX_OVERLAYS]

    def _without_mounts_below(self, folder: str, places: list[str]) -> Iterator[str]:
        if (
            _is_the_kernels(folder)
            or is_within(folder, self._shared)
            or not layer.is_folder(folder)
        ):
            return
        if _SYSTEMS.search(folder) and not any(is_within(place, [folder]) for place in places):
            return
        if not any(point != folder and is_within(point, [folder]) for point in self._mounts):
            yield folder
            return
        with contextlib.suppress(OSError):
            for path in sorted(os.path.join(folder, name) for name in os.listdir(folder)):
                if path not in self._mounts:
                    yield from self._without_mounts_below(path, places)

    def _new_upper(self, root: str, number: int) -> str:
        # What is in memory stays there, under a name that cleanup/sweep.py knows.
        in_memory = os.path.join(root, f"sem.{os.path.basename(self._folder)}-layer")
        upper = os.path.join(in_memory if root == _SHARED_MEMORY else self._folder, f"u{number}")
        os.makedirs(upper + "-work", 0o700)
        within = (each for place in self._places for each in _upwards(place) if os.geteuid())
        # The overlay could not copy the folders above a place if they are another user's.
        wanted = sorted({root, *(e for e in within if is_within(e, [root]) and os.path.isdir(e))})
        for real in wanted:
            os.mkdir(upper + real[len(root) :])
        for real in reversed(wanted):
            found, made = os.stat(real), upper + real[len(root) :]
            with contextlib.suppress(OSError):
                os.chown(made, found.st_uid, found.st_gid)
            os.chmod(made, found.st_mode & ~0o700 | _own_rights(real))
        return upper

    def _protect_the_rest(self) -> None:
        for point, (_, is_writable) in self._mounts.items():
            is_hidden = is_within(point, [*self._roots, *self._shared])
            if is_writable and not is_hidden and not _is_the_kernels(point):
                # The script cannot reach one that we cannot.
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    linux.make_read_only(point)
                    self._read_only.append(point)


def _is_the_kernels(path: str) -> bool:
    return is_within(path, _KERNELS) and not is_within(path, [_SHARED_MEMORY])


def _upwards(path: str) -> Iterator[str]:
    yield path
    if path != os.path.dirname(path):
        yield from _upwards(os.path.dirname(path))


def _own_rights(path: str) -> int:
    """What this user may do with it, as an owner's bits. A read-only mount does not count."""
    found = os.stat(path)
    if not os.geteuid():
        return 0o700
    if found.st_uid == os.geteuid():
        return found.st_mode & 0o700
    asked = ((0o400, os.R_OK), (0o200, os.W_OK), (0o100, os.X_OK))
    in_group = found.st_mode << 3 if found.st_gid in (os.getegid(), *os.getgroups()) else 0
    by_mode = (in_group | found.st_mode << 6) & 0o700
    return by_mode | sum(bit for bit, right in asked if os.access(path, right))


def _mounts() -> dict[str, tuple[str, bool]]:
    """For each mount point, its file system and whether it can be written."""
    found = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for fields in map(bytes.split, table):
            point = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
            kind = fields[fields.index(b"-") + 1].decode()
            found[os.fsdecode(point)] = kind, fields[5].startswith(b"rw")
    return found


def _socket_files() -> set[str]:
    """Where servers listen. An overlay cuts those off, and a read-only mount does not."""
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
    return {os.path.realpath(name) for name in names if name.startswith("/")}


def _across_mounts(rename: Any) -> Any:
    """An overlay renames no folder that was there before, and nothing into another overlay."""

    @functools.wraps(rename)
    def rename_or_move(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or any(each is not None for each in folders.values()):
                raise
        else:
            return
        source, target = os.fsdecode(src).rstrip("/"), os.fsdecode(dst).rstrip("/")
        draft = os.path.join(os.path.dirname(target), f".jitviz-{os.urandom(6).hex()}")
        is_a_folder = layer.is_folder(source)
        remove: Any = shutil.rmtree if is_a_folder else os.unlink
        if is_a_folder:
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        try:
            rename(draft, target)
        except OSError:
            remove(draft)
            raise
        remove(source)

    return rename_or_move
