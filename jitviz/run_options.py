"""The options that the command line and `%%jitviz` share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import click

from jitviz.errors import JitvizError
from jitviz.record.gate import BUDGETS
from jitviz.record.settings import DECLARED, Settings, parse_settings
from jitviz.rules.gates import checked_gate
from jitviz.runner.job import DEFAULT_TIMEOUT, Options
from jitviz.runner.piped_input import PipedInput

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = [
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="NAME=VALUE",
        help=f"Override a setting; repeatable. The names: {', '.join(DECLARED)}.",
    ),
    click.option(
        "--repeat",
        type=int,
        metavar="N",
        help="For a model, rounds through its inputs. For a script, calls to add after it.",
    ),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"End the run after this long.  [default: {DEFAULT_TIMEOUT:g}]",
    ),
    click.option(
        "--max-memory",
        metavar="SIZE",
        help="End the run at this size, such as 2G.  [default: 80% of what is free]",
    ),
    click.option("--python", metavar="EXE", help="Run under another interpreter, and its torch."),
    click.option(
        "--torch",
        "versions",
        multiple=True,
        metavar="VERSION",
        help="Run on this torch release, in an environment that is made for it and kept.",
    ),
    click.option(
        "--pinned", is_flag=True, help="Run in what the script's PEP 723 header asks for."
    ),
    click.option("--yes", is_flag=True, help="Agree to a large download without being asked."),
    click.option(
        "--require-cuda", is_flag=True, help="Without a GPU, do not let the CPU stand in for CUDA."
    ),
    click.option(
        "--max-calls",
        type=int,
        metavar="N",
        help="End a script after this many compiled calls, and judge those.",
    ),
    click.option(
        "--allow-network", is_flag=True, help="Let the reruns connect too, and not only the first."
    ),
    click.argument("argv", nargs=-1, metavar="[-- ARGS]"),
]


def run_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def gate_options(command: _Command) -> _Command:
    budgets = ", ".join(BUDGETS)
    for name, metavar, is_repeatable, words in (
        (
            "--fail-on",
            "SEVERITY",
            False,
            "Exit with 1 from error, warning or note.  [default: warning]",
        ),
        ("--budget", "NAME=LIMIT", True, f"Such as p95=20ms; repeatable. The names: {budgets}."),
        ("--ignore", "RULE", True, "Leave out the findings of this rule; repeatable."),
    ):
        command = click.option(name, metavar=metavar, multiple=is_repeatable, help=words)(command)
    return command


def read_run_options(given: dict[str, Any]) -> tuple[Settings, Options]:
    if len(given["versions"]) > 1:
        raise JitvizError("Give --torch once. To compare releases, use `jitviz versions`.")
    options = Options.checked(
        **{name: given[name] for name in ("python", "timeout", "max_memory", "repeat")},
        torch_version=next(iter(given["versions"]), None),
        pinned=given["pinned"],
        yes=given["yes"],
        require_cuda=given["require_cuda"],
        max_calls=given["max_calls"],
        allow_network=given["allow_network"],
    )
    gate = checked_gate(*map(given.get, ("ignore", "budget", "fail_on")))
    options = dataclasses.replace(options, gate=gate)
    if context := click.get_current_context(silent=True):  # it holds the answers given so far
        options = options.agreeing_to(tuple(context.obj or ()))
        options = dataclasses.replace(options, piped_input=PipedInput.of_this_process())
    return parse_settings(given["assignments"]), options
