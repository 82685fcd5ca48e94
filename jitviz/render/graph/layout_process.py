"""Lay out the DOT on stdin. In a process, since Graphviz holds the GIL and ignores signals."""

import contextlib
import faulthandler
import json
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def _dying_with_the_reader() -> Iterator[None]:
    """Linux sends a deadly SIGIO once nobody can read our answer. Elsewhere, time runs out."""
    faulthandler.dump_traceback_later(float(sys.argv[1]) + 5, exit=True)
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(1, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(1, fcntl.F_SETFL, os.O_ASYNC)
        yield
        fcntl.fcntl(1, fcntl.F_SETFL, 0)  # it would send one for each read, too
    else:
        yield


def main() -> None:
    import pygraphviz

    # Not as a string, which would go through the temporary folder: we may be killed at any moment.
    graph = pygraphviz.AGraph(filename=sys.stdin.buffer)
    with _dying_with_the_reader():
        laid_out = json.loads(graph.draw(format="json0", prog="dot"))
    objects = laid_out.get("objects", [])
    edges = laid_out.get("edges", [])
    geometry = {
        "size": laid_out["bb"],
        "boxes": {each["name"]: each["pos"] for each in objects if "pos" in each},
        "frames": {each["name"]: each["bb"] for each in objects if "bb" in each},
        "arrows": {each["id"]: each["pos"] for each in edges if "pos" in each and "id" in each},
    }
    print(json.dumps(geometry), flush=True)
    os._exit(0)  # someone is waiting, and there is nothing to tidy


if __name__ == "__main__":
    main()
