"""What a run changed, as a list, and how to apply such a list.

The host runs this file as a program to commit, so that a commit is finished even if the host dies.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import sys
from typing import Iterable, NamedTuple


class Change(NamedTuple):
    kind: str
    """file, link, folder, delete, append or truncate."""
    path: str
    source: str = ""
    """The file that has the new content, or a link's target."""
    number: int = 0
    """A folder's mode, the size to truncate to, or the offset in `source` to append from."""


def is_within(path: str, folders: Iterable[str]) -> bool:
    return (path + os.sep).startswith(tuple(each.rstrip(os.sep) + os.sep for each in folders))


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def apply(changes: list[Change], moves: bool = False) -> dict[str, str]:
    """Gives the reason for each path that failed. With `moves`, the sources are used up."""
    written = {each.path for each in changes if each.kind != "delete"}
    deleted = [each for each in changes if each.kind == "delete"]
    replaced = [each.path for each in deleted if each.path in written]
    # What is in the way goes first. The rest goes last, since it may be the source of a rename.
    first = [each for each in deleted if is_within(each.path, replaced)]
    last = [each for each in deleted if not is_within(each.path, replaced)]
    failures: dict[str, str] = {}
    for group in (first, [each for each in changes if each.kind != "delete"], last):
        for change in () if failures and group is last else group:
            try:
                if not is_within(change.path, failures):
                    _apply_one(change, moves)
            except OSError as error:
                failures[change.path] = error.strerror or str(error)
    for change in reversed(changes):  # only now, since a folder may be read-only
        if change.kind == "folder" and not is_within(change.path, failures):
            with contextlib.suppress(OSError):
                os.chmod(change.path, change.number | (os.stat(change.path).st_mode & 0o2000))
    return failures


def _apply_one(change: Change, moves: bool) -> None:
    kind, path, source, number = change
    if kind == "delete":
        _delete(path)
    elif kind == "folder":
        if os.path.islink(path):
            raise FileExistsError(errno.EEXIST, "a link is in its place")
        os.makedirs(path, exist_ok=True)
    elif kind == "truncate":
        os.truncate(path, min(number, os.path.getsize(path)))
    elif kind == "append":
        with open(source, "rb") as new, open(path, "ab") as old:
            new.seek(number)
            shutil.copyfileobj(new, old, 2**24)
    else:
        _replace(change, moves)


def _delete(path: str) -> None:
    """A folder stays if another program has put something into it."""
    try:
        (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY):
            raise


def _replace(change: Change, moves: bool) -> None:
    """By a rename, so that the file is never seen half written."""
    folder = os.path.dirname(change.path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".jitviz-{os.urandom(6).hex()}")
    try:
        if change.kind == "link":
            os.symlink(change.source, draft)
        else:
            (shutil.move if moves else shutil.copy2)(change.source, draft)
            if moves:
                _settle_in(draft, change.path)
        os.replace(draft, change.path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _settle_in(draft: str, path: str) -> None:
    """Give it the owner that it would have had if it had been written there."""
    with contextlib.suppress(OSError, AttributeError):  # only Linux has these
        for name in os.listxattr(draft):
            if name.startswith("user.overlay."):
                os.removexattr(draft, name)
    with contextlib.suppress(OSError, AttributeError):
        folder = os.stat(os.path.dirname(path))
        if os.path.isfile(path):
            old = os.stat(path)
            os.chown(draft, -1 if os.geteuid() else old.st_uid, old.st_gid)
        elif folder.st_mode & 0o2000:
            os.chown(draft, -1, folder.st_gid)


if __name__ == "__main__":
    with open(sys.argv[1]) as plan:
        print(json.dumps(apply([Change(*row) for row in json.load(plan)], moves=True)))
