"""Read `ignore`, `budget` and `fail_on`. A typo must not open a gate, so each is refused."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from jitviz.common.units import parse_size
from jitviz.errors import JitvizError
from jitviz.record.finding import SEVERITIES
from jitviz.record.gate import BUDGETS, LEAST_COUNTS, Gate

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "min": 60.0}


def checked_gate(ignore: Any = None, budget: Any = None, fail_on: Any = None) -> Gate:
    rules = _words(ignore, "ignore")
    if rules:
        from jitviz.rules.registry import all_rules  # only then, since it imports every rule

        for name in rules:
            _refuse_unknown(name, sorted(all_rules()), "rule")
    if fail_on is not None:
        _refuse_unknown(fail_on, SEVERITIES, "severity")
    if isinstance(budget, Mapping):
        pairs = list(budget.items())
    else:
        pairs = [each.partition("=")[::2] for each in _words(budget, "budget")]
        if not pairs and budget not in (None, (), []):  # such as a variable that CI has not set
            raise JitvizError("The budget is empty. Give one, as in p95=20ms, or leave it out.")
    limits = {str(name).strip(): _limit(str(name).strip(), value) for name, value in pairs}
    return Gate(tuple(dict.fromkeys(rules)), limits, fail_on)


def _words(given: Any, keyword: str) -> list[str]:
    texts = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(texts, Collection) or not all(isinstance(each, str) for each in texts):
        raise JitvizError(f"{keyword} takes a string or a list of strings, not {given!r}.")
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def _refuse_unknown(name: Any, known: Collection[str], noun: str) -> None:
    if name not in list(known):
        near = difflib.get_close_matches(str(name), list(known), 1)
        guess = f" Did you mean {near[0]}?" if near else ""
        raise JitvizError(f"There is no {noun} {name!r}.{guess} The choices: {', '.join(known)}.")


def _count(name: str, value: Any) -> float:
    least, digits = LEAST_COUNTS[name], re.fullmatch(r"([0-9]{1,9})(\.0)?", str(value).strip())
    if not digits or int(digits[1]) < least:
        raise JitvizError(
            f"The budget {name}={value} needs a whole number of {least} or more, as in "
            f"{name}={least}."
        )
    return float(digits[1])


def _limit(name: str, value: Any) -> float:
    _refuse_unknown(name, BUDGETS, "budget")
    if name in LEAST_COUNTS:
        return _count(name, value)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf:
        return float(value)
    if name == "memory" and isinstance(value, str):
        return parse_size(value)
    match = re.fullmatch(r"([0-9]{1,9}\.?[0-9]*|\.[0-9]+)\s*(\w+)", str(value).strip())
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise JitvizError(
            f"The budget {name}={value} needs a time above 0 with a unit, as in {name}=20ms. "
            "The units: us, ms, s, min."
        )
    return float(match[1]) * _SECONDS[match[2]]
