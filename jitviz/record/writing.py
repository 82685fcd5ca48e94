"""A file is written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jitviz.errors import JitvizError


def destination_of(path: str | os.PathLike[str]) -> Path:
    """Asked before the work, so that a slip in the name costs no run."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise JitvizError(f"{path!r} is no path. Give the name of the file to write.")
    destination = Path(os.path.expanduser(path))
    if not os.path.isdir(destination.absolute().parent):
        raise JitvizError(f"The folder {destination.parent} does not exist. Create it first.")
    return destination


def draft_beside(destination: Path) -> Path:
    """On the same disk, so that the last step is a rename."""
    return destination.resolve().parent / f".jitviz-{os.urandom(6).hex()}"


@contextlib.contextmanager
def writing_errors(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JitvizError(
            f"{what} could not be written: {error.strerror or error}. "
            "Nothing there was changed. Make room, or choose another place."
        ) from error


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[IO[bytes]]:
    draft = draft_beside(destination)
    try:
        with writing_errors(destination):
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if destination.exists():
                shutil.copymode(destination, draft)
            draft.replace(destination.resolve())
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
