"""Isolation where the kernel offers no overlay: the script works in a mirror of the file tree.

The mirror begins as one link to each real entry of `/`. Such a *placeholder* is replaced by a copy
when it is written to, and the working folder is copied in advance, as far as a budget goes. So a
relative path leads into the mirror whoever uses it, and redirection.py leads the others there.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from typing import Iterator

from . import layer
from .changes import is_within

MAX_COPIED_ENTRIES = 2000
MAX_COPIED_BYTES = 32 * 2**20
_MAX_LINKS = 40
_KERNELS = ("/proc", "/sys", "/dev")


class Mirror:
    """Its methods use `os` itself, so they are called with the redirection off."""

    def __init__(self, folder: str, shared: list[str], shows_new_files: bool) -> None:
        self.root = os.path.join(folder, "m")
        self._folder = folder
        self._shared = [folder, *shared]
        self._shows_new_files = shows_new_files
        self._entries_left, self._bytes_left = MAX_COPIED_ENTRIES, MAX_COPIED_BYTES

    def create(self) -> None:
        os.symlink(layer.PLACEHOLDER, self.root)
        self._fill("/")
        layer.add_row(self._folder, layer.UPPER_FOLDERS, ["/", self.root])

    def is_shared(self, path: str) -> bool:
        """Whether it is used where it really is."""
        is_the_kernels = is_within(path, _KERNELS) and not path.startswith("/dev/shm")
        return is_the_kernels or is_within(path, self._shared)

    def real_name(self, path: str) -> str:
        return (path[len(self.root) :] or "/") if is_within(path, [self.root]) else path

    def resolved(self, path: str, follows: bool) -> str:
        """The absolute path that it means to the script, with the script's links followed."""
        start = "" if os.path.isabs(path) else os.getcwd()
        left = self.real_name(os.path.join(start, path)).rstrip("/").split("/")[::-1]
        done, links = "/", 0
        while left:
            name = left.pop()
            here = os.path.normpath(os.path.join(done, name))
            is_followed = (left or follows) and not is_within(here, ["/proc"])
            target = layer.target_of(self.stored(here)) if is_followed else ""
            if not target:
                done = here
                continue
            links += 1
            if links > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            left += self.real_name(target).split("/")[::-1]
            done = "/" if os.path.isabs(target) else done
        return done

    def stored(self, path: str) -> str:
        """Where to read a resolved path."""
        return path if self.is_shared(path) else self._original(path) or self.root + path

    def writable(self, path: str, content: str = "kept") -> str:
        """Where to write it. Its `content` is kept, emptied, or unused as by a rename."""
        if self.is_shared(path):
            if path in self._shared:  # a library's first download
                os.makedirs(os.path.dirname(path), exist_ok=True)
            return path
        parts = path.split("/")
        for count in range(2, len(parts)):
            self._fill("/".join(parts[:count]))
        original = self._original(path)
        if original and layer.is_folder(original):
            self._fill(path)
        elif original and content != "unused" and os.path.isfile(original):
            if content == "emptied" and not os.access(original, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            self._copy(path, content == "emptied")
        elif not os.path.lexists(self.root + path):
            self._show(path)
        return self.root + path

    def working_folder(self, path: str) -> str:
        """With copies of what is nearest, for native code and child programs to write to."""
        if self.is_shared(path) or not os.path.isdir(self.stored(path)):
            return self.stored(path)
        inside = self.writable(path)
        folders = [path]
        for folder in folders:  # which grows
            for entry in sorted(os.listdir(self.root + folder)):
                here = os.path.join(folder, entry)
                found = layer.about(self.stored(here))
                self._entries_left -= 1
                if self._entries_left < 0:
                    return inside
                if (
                    found is None
                    or self.is_shared(here)
                    or not os.access(self.stored(here), os.R_OK)
                ):
                    continue
                if stat.S_ISREG(found.st_mode) and found.st_size < self._bytes_left / 2:
                    self._bytes_left -= found.st_size
                    self._copy(here, False)
                elif stat.S_ISDIR(found.st_mode) and self._is_worth_filling(here):
                    self._fill(here)
                    folders.append(here)
        return inside

    def _is_worth_filling(self, path: str) -> bool:
        names = os.listdir(self.stored(path))
        is_a_tools = os.path.basename(path).startswith((".", "__")) or "pyvenv.cfg" in names
        return not is_a_tools and len(names) < self._entries_left

    def _original(self, path: str) -> str:
        """What a placeholder there stands for. Nothing, if there is none."""
        target = layer.target_of((self.root + path).rstrip("/"))
        return target[2:] if target.startswith(layer.PLACEHOLDER) else ""

    def _fill(self, path: str) -> None:
        """A folder of placeholders, in place of the placeholder for a folder."""
        if not layer.is_folder(self._original(path)):
            return
        with self._replacing(path) as (original, draft):
            if original:
                names = [
                    name for name in os.listdir(original) if not self._is_shown(original, name)
                ]
                os.mkdir(draft, os.stat(original).st_mode | 0o700)
                for name in names:
                    target = "/." + os.path.join(original, name)
                    os.symlink(target, os.path.join(draft, name))

    def _copy(self, path: str, is_emptied: bool) -> None:
        with self._replacing(path) as (original, draft):
            if original and is_emptied:
                os.close(os.open(draft, os.O_CREAT | os.O_WRONLY))
                shutil.copystat(original, draft)
            elif original:
                shutil.copy2(original, draft)

    @contextlib.contextmanager
    def _replacing(self, path: str) -> Iterator[tuple[str, str]]:
        """Gives the placeholder's original, if it is still there, and where to build."""
        import fcntl

        inside, draft = (self.root + path).rstrip("/"), self.root + os.urandom(6).hex()
        with open(self.root + ".lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # threads and children replace them too
            original = self._original(path)
            yield original, draft
            if not original:
                return
            is_a_folder = layer.is_folder(draft)
            placed = (
                {"names": os.listdir(draft)} if is_a_folder else {"stamp": layer.stamp_of(draft)}
            )
            if original == path:  # or it was moved here, and is a change as a whole
                layer.add_row(self._folder, layer.PLACED, [path, None])
            if is_a_folder:
                os.unlink(inside)
            os.rename(draft, inside)
            if original == path:
                layer.add_row(self._folder, layer.PLACED, [path, placed])

    def _show(self, path: str) -> None:
        """Link a new name from its real place, where native code may look for it."""
        folder = os.path.dirname(path)
        if self._shows_new_files and os.path.realpath(folder) == folder and layer.is_folder(folder):
            layer.add_row(self._folder, layer.SHOWN, path)
            with contextlib.suppress(OSError):
                os.symlink(self.root + path, path)

    @staticmethod
    def _is_shown(folder: str, name: str) -> bool:
        """Whether it is only the link of another run that is going on."""
        path = os.path.join(folder, name)
        return layer.target_of(path).endswith("/m" + path)
