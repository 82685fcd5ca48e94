"""The one function that puts a sender's files on the receiver's disk.

jitviz calls it for a `.jitviz` file. An exported script or notebook carries its text, so it is
Python 3.7 and uses no name from outside itself.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any


def unpack(
    home: Path,
    folder: Path,
    subfolders: Sequence[str],
    texts: Mapping[str, str],
    data: Mapping[str, Callable[[IO[bytes]], object]],
    beside: Mapping[str, str],
    left_out: Sequence[str],
    error: type[BaseException],
) -> list[str]:
    """Put the sender's files in `folder`, and give what their receiver should know.

    `home` is the receiver's own folder. The files in `beside` must lie there, with that SHA-256 if
    they have one. Those in `left_out` were not sent, and are taken from there if they can be.
    """
    import filecmp
    import hashlib
    import shutil

    def take(path: Any, name: Any) -> None:
        if not (folder / name).exists() or not filecmp.cmp(path, folder / name):
            shutil.copy2(path, folder / name)

    def is_the_senders(path: Any, digest: Any) -> bool:
        if not digest or not path.is_file():
            return bool(path.is_file())
        return bool(hashlib.sha256(path.read_bytes()).hexdigest() == digest)

    notes = []
    for name in subfolders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        content = text.encode("utf-8", "backslashreplace")
        if not (folder / name).exists():
            (folder / name).write_bytes(content)
        elif (folder / name).read_bytes() != content:
            notes.append(f"{folder / name} was edited. Delete it to get the sender's.")
    for name, write in data.items():
        with open(folder / name, "wb") as file:
            write(file)
    for name, digest in beside.items():
        if is_the_senders(home / name, digest):
            take(home / name, name)
        elif not is_the_senders(folder / name, digest):
            raise error(
                f"{home / name} is missing, or is not the one that was exported. "
                "Run this in a whole copy of its repository."
            )
    for name in left_out:
        parts = name.split("/")
        places = [home.joinpath(*parts[start:]) for start in range(len(parts))]
        found = [path for path in places if path.is_file()]
        if found:
            take(found[0], name)
            words = f"Using {found[0]}, which may not be the sender's."
        elif (folder / name).exists():
            continue
        else:
            words = f"Ask the sender for it, and put it in {home}."
        notes.append(f"This export came without {name}. {words}")
    return notes


def unpacking_code(name: str) -> str:
    """`unpack` under that name, and without the types, which it could not import."""
    parameters = ", ".join(inspect.signature(unpack).parameters)
    body = inspect.getsource(unpack).partition("-> list[str]:\n")[2]
    return f"def {name}({parameters}):\n" + re.sub(r": Any\b| -> \w+(?=:)", "", body).rstrip("\n")
