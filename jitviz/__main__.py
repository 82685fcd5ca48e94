"""`jitviz` and `python -m jitviz`."""

import contextlib
import sys

from jitviz.errors import JitvizError

_RUN_THEIR_TARGET = {"check", "diagnose", "fix", "graph", "profile", "replay"}


def main() -> None:
    command, given = "".join(sys.argv[1:2]), sys.argv[2:]
    is_for_another_torch = any(each.startswith(("--python", "--torch")) for each in given)
    needs_torch = any(each.endswith((".py", ".pt")) for each in given)
    if command in _RUN_THEIR_TARGET and needs_torch and not is_for_another_torch:
        from jitviz.runner.spare import spare

        with contextlib.suppress(JitvizError):  # which the run itself will report
            spare.prepare(sys.executable)  # it imports torch while this process imports the rest

    from jitviz.cli import main as cli

    cli.main()


if __name__ == "__main__":
    main()
