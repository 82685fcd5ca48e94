"""Lead the paths that Python and the usual native writers are given into the mirror."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import sys
import threading
from typing import Any, Callable, Iterator

from ..import_hook import after_import
from .mirror import Mirror
from .rebinding import rebind

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# For each path of a function of `os`: its name, that of its dir_fd, whether a last link is
# followed, and what becomes of the content. None only reads.
_READS, _READS_LINK = ("path", "dir_fd", True, None), ("path", "dir_fd", False, None)
_ALTERS, _NAMES = ("path", "dir_fd", True, "kept"), ("path", "dir_fd", False, "unused")
_TARGET = ("dst", "dst_dir_fd", False, "unused")
_PATHS_OF: dict[str, list[tuple[str, str, bool, str | None] | None]] = {
    **{
        name: [_READS] for name in ("stat", "access", "listdir", "statvfs", "getxattr", "listxattr")
    },
    **{name: [_READS_LINK] for name in ("lstat", "readlink")},
    **{name: [_ALTERS] for name in ("chmod", "chown", "utime", "truncate")},
    **{name: [_ALTERS] for name in ("setxattr", "removexattr")},
    **{name: [_NAMES] for name in ("mkdir", "rmdir", "remove", "unlink", "mkfifo")},
    **{name: [("src", "src_dir_fd", False, "unused"), _TARGET] for name in ("rename", "replace")},
    "link": [("src", "src_dir_fd", True, "kept"), _TARGET],
    "symlink": [None, ("dst", "dir_fd", False, "unused")],
}
# What opens a file in native code: where it is, its path's position and name, and as above.
_NATIVE: dict[str, list[tuple[str, int, str, str | None]]] = {
    "torch": [
        ("_C.ScriptModule.save", 1, "filename", "emptied"),
        ("_C.ScriptModule._save_for_mobile", 1, "filename", "emptied"),
        ("_C.ScriptFunction.save", 1, "filename", "emptied"),
        ("_C.Function.save", 1, "filename", "emptied"),
        ("_C._save_jit_module", 1, "", "emptied"),
        ("_C.PyTorchFileWriter.__init__", 1, "", "emptied"),
        ("_C.PyTorchFileReader.__init__", 1, "", None),
        ("_C.import_ir_module", 1, "", None),
        ("_C._load_for_lite_interpreter", 0, "", None),
    ],
    "sqlite3": [("connect", 0, "database", "kept"), ("dbapi2.connect", 0, "database", "kept")],
    "safetensors": [
        ("serialize_file", 1, "filename", "emptied"),
        ("safe_open", 0, "filename", None),
    ],
    "h5py": [("File.__init__", 1, "name", "by mode")],
}


class _Thread(threading.local):
    is_inside = False


def folder_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, 50, bytes(1024)).rstrip(b"\0"))  # F_GETPATH
    return os.readlink(f"/proc/self/fd/{descriptor}")


class Redirection:
    def __init__(self, mirror: Mirror, stop: Callable[[str, str], None]) -> None:
        self._mirror = mirror
        self._stop = stop
        self.thread = _Thread()
        self._os_open, self._chdir, self._scandir = os.open, os.chdir, os.scandir
        self._getcwd = os.getcwd

    def install(self) -> None:
        import subprocess

        present = {getattr(os, n): paths for n, paths in _PATHS_OF.items() if hasattr(os, n)}
        wrappers = {each: self._with_paths(each, paths) for each, paths in present.items()}
        wrappers[os.open], wrappers[io.open] = self._open_descriptor, self._opening(io.open)
        wrappers[os.chdir], wrappers[os.scandir] = self._change_folder, self._scan
        wrappers[os.getcwd] = self._current_folder
        rebind(
            {old: _Function(old, self._unless_inside(old, new)) for old, new in wrappers.items()}
        )
        subprocess.Popen.__init__ = self._starting(subprocess.Popen.__init__)  # type: ignore[method-assign]
        for name in _NATIVE:
            after_import(name, functools.partial(self._wrap_native, name))

    @contextlib.contextmanager
    def off(self) -> Iterator[None]:
        was, self.thread.is_inside = self.thread.is_inside, True
        try:
            yield
        finally:
            self.thread.is_inside = was

    def located(self, given: Any, follows: bool, content: str | None, dir_fd: Any = None) -> Any:
        """What to use in place of a path. Anything else is given back."""
        if not isinstance(given, (str, bytes, os.PathLike)) or not os.fspath(given):
            return given
        with self.off():
            path = os.path.join("" if dir_fd is None else folder_of(dir_fd), os.fsdecode(given))
            path = self._mirror.resolved(path, follows)
            try:
                found = (
                    self._mirror.writable(path, content) if content else self._mirror.stored(path)
                )
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._stop("room", path)
                raise
        return os.fsencode(found) if isinstance(os.fspath(given), bytes) else found

    def _unless_inside(self, original: Any, redirected: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if self.thread.is_inside:
                return original(*args, **kwargs)
            try:
                return redirected(*args, **kwargs)
            except OSError as error:  # it names the paths that the script gave
                for name, given in zip(("filename", "filename2"), args):
                    if getattr(error, name) is not None and not isinstance(given, int):
                        setattr(error, name, os.fspath(given))
                raise

        return call

    def _with_paths(self, function: Any, paths: list[Any]) -> Any:
        def call(*positional: Any, **kwargs: Any) -> Any:
            args = list(positional)
            for at, (name, folder, follows, content) in ((i, p) for i, p in enumerate(paths) if p):
                if at >= len(args) and name in kwargs:
                    args.append(kwargs.pop(name))
                if at < len(args):
                    is_followed = follows and kwargs.get("follow_symlinks", True)
                    args[at] = self.located(args[at], is_followed, content, kwargs.get(folder))
            return function(*args, **kwargs)

        return call

    def _open_descriptor(self, path: Any, flags: int, mode: int = 0o777, **folder: Any) -> int:
        content = "unused" if flags & os.O_EXCL else "emptied" if flags & os.O_TRUNC else "kept"
        follows = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        is_a_write = flags & WRITE_FLAGS
        found = self.located(path, follows, content if is_a_write else None, folder.get("dir_fd"))
        return self._os_open(found, flags, mode)

    def _opening(self, open_file: Any) -> Any:
        def opener(path: Any, flags: int) -> int:
            return self._open_descriptor(path, flags, 0o666)

        def call(*args: Any, **kwargs: Any) -> Any:  # with an opener, the file keeps its name
            if len(args) < 8:
                kwargs["opener"] = kwargs.get("opener") or opener
            return open_file(*args, **kwargs)

        return call

    def _change_folder(self, path: Any) -> None:
        with self.off():
            given = folder_of(path) if isinstance(path, int) else os.fsdecode(path)
            self._chdir(self._mirror.working_folder(self._mirror.resolved(given, True)))

    def _current_folder(self) -> str:
        return self._mirror.real_name(self._getcwd())

    def _scan(self, path: Any = ".") -> Any:
        with self.off():
            given = folder_of(path) if isinstance(path, int) else os.fspath(path or ".")
        prefix = given[:0] if isinstance(path, int) else given
        return _Entries(self._scandir(self.located(given, True, None)), prefix, given)

    def _starting(self, start: Any) -> Any:
        @functools.wraps(start)
        def start_inside(process: Any, args: Any, *more: Any, **kwargs: Any) -> None:
            if kwargs.get("cwd"):
                with self.off():
                    folder = self._mirror.resolved(os.fsdecode(kwargs["cwd"]), True)
                    kwargs["cwd"] = self._mirror.working_folder(folder)
            start(process, args, *more, **kwargs)

        return start_inside

    def _wrap_native(self, module: str) -> None:
        for dotted, position, keyword, content in _NATIVE[module]:
            *owners, name = dotted.split(".")
            with contextlib.suppress(AttributeError):  # this release lacks it
                owner = functools.reduce(getattr, owners, sys.modules[module])
                setattr(owner, name, self._native(getattr(owner, name), position, keyword, content))

    def _native(self, function: Any, position: int, keyword: str, content: str | None) -> Any:
        def inside(given: Any, how: str | None) -> Any:
            if given == ":memory:" or self.thread.is_inside:
                return given
            if keyword == "database" and isinstance(given, str) and given.startswith("file:"):
                from urllib.parse import quote, unquote, urlsplit

                parts = urlsplit(given)
                return f"file:{quote(inside(unquote(parts.path), how))}?{parts.query}"
            return self.located(given, True, how)

        def call(*positional: Any, **kwargs: Any) -> Any:
            args, how = list(positional), content
            if how == "by mode":
                mode = args[position + 1] if args[position + 1 :] else kwargs.get("mode", "r")
                how = None if mode == "r" else "kept"
            if position < len(args):
                args[position] = inside(args[position], how)
            elif keyword in kwargs:
                kwargs[keyword] = inside(kwargs[keyword], how)
            return function(*args, **kwargs)

        return call


class _Function:
    """Like a built-in function, it does not become a method when a class keeps it."""

    def __init__(self, original: Any, call: Any) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = "io" if "io" in original.__module__ else "os"
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> Any:
        """A pool may be given `os.remove`. It is found again by its name."""
        return vars(self)["__name__"]


class _Entries:
    """What `os.scandir` gives, with each placeholder seen as what it stands for."""

    def __init__(self, entries: Any, prefix: Any, folder: Any) -> None:
        self._entries, self._prefix, self._folder = entries, prefix, folder
        self.close = entries.close

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        entry = next(self._entries)
        path, whole = (os.path.join(each, entry.name) for each in (self._prefix, self._folder))
        return _Entry(entry, path, whole)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Entry:
    def __init__(self, entry: Any, path: Any, whole: Any) -> None:
        self.name, self.path = entry.name, path
        self._entry, self._whole = entry, whole

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return bool(self._entry.is_symlink() and os.path.islink(self._whole))

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(self._entry.is_dir, os.path.isdir, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(self._entry.is_file, os.path.isfile, follow_symlinks)

    def _is(self, quickly: Any, by_path: Any, follows: bool) -> bool:
        if not self._entry.is_symlink():
            return bool(quickly())
        return bool((follows or not self.is_symlink()) and by_path(self._whole))
