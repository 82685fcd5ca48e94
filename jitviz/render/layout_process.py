"""Lay out the DOT on stdin. In a process, since Graphviz holds the GIL and ignores signals."""

import faulthandler
import json
import os
import sys


def main() -> None:
    import pygraphviz

    dot = sys.stdin.buffer.read().decode()
    # Ends this process even if the one that started it is gone.
    faulthandler.dump_traceback_later(float(sys.argv[1]) + 5, exit=True)
    graph = pygraphviz.AGraph(string=dot)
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
