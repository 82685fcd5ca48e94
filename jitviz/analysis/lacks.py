"""What a script needs that it was not given, and how to supply it."""

from __future__ import annotations

import re

from jitviz.analysis.missing_file import is_missing_file
from jitviz.record.run import Run

_DOWNLOADS = re.compile(
    r"urlopen error|HTTP Error \d|couldn't connect to|not a valid model identifier|Max retries"
    r"|does not appear to have a file named|Can't load (the model|config)|[Oo]ffline mode"
)
_ARGUMENTS = 'Give it after `--`, as in `jitviz diagnose FILE -- VALUE`, or as argv=["VALUE"].'


def missing_package(run: Run) -> str:
    failure = run.failure
    if failure is None or failure.type != "ModuleNotFoundError":
        return ""
    named = re.search(r"No module named '(\w+)'", failure.message)
    return named[1] if named else ""


def lack_in(run: Run) -> str:
    """Empty unless the run died for want of a package, a file, a download or an argument."""
    failure = run.failure
    if failure is None:
        return ""
    line = failure.location.text if failure.location else ""
    if failure.type == "ModuleNotFoundError":
        package = missing_package(run)
        return (f"It needs the module `{package}`. " if package else "") + (
            "Install it for the Python that runs the script, or choose another Python. If "
            "the script's header lists it, run it as pinned."
        )
    if is_missing_file(failure):
        return "Check the path. If you were sent this script, ask the sender for its weights."
    if failure.span is None and _DOWNLOADS.search(failure.message):
        return (
            "It needs weights or data that could not be downloaded. Fetch them where there is a "
            "connection and give their path, or build the model with random weights."
        )
    if failure.type == "IndexError" and (argument := re.search(r"argv\[\d+\]", line)):
        return f"It needs a command-line argument, for {argument[0]}. {_ARGUMENTS}"
    required = re.search(r"the following arguments are required: (.+)", run.output)
    if failure.type == "SystemExit" and required:
        return f"It needs {required[1]} on its command line. {_ARGUMENTS}"
    return ""
