"""The worker's entry point, run by file path.

The package gets a private name, so that no module of the user's can collide with one of ours.
"""

import sys

if __name__ in ("__main__", "__spawned__"):
    import os

    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(folder)]
    if sys.version_info[:2] < (3, 7):  # noqa: UP036
        sys.exit("The worker needs Python 3.7 or later.")

    import importlib

    package = type(sys)("_jitviz_worker")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    if __name__ == "__main__":
        importlib.import_module("_jitviz_worker.main").main()
    else:
        importlib.import_module("_jitviz_worker.spawned").take_over(globals()["inherited"])
