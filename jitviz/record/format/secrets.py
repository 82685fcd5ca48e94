"""Find what looks like a secret in a script, its arguments and its output, and mask it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

MASK = "***"
NOTE = f"What looked like a secret was replaced by {MASK}"
_WORDS = "token|secret|password|passwd|passphrase|pwd|apikey|credentials?|authorization|cookie"
_SECRET_NAME = re.compile(
    rf"(?:^|_)(?:{_WORDS}|(?:api|access|secret|private|auth|license|wandb|app|account)_key)$|password$"
)
_OF_A_TOKENIZER = re.compile(
    r"(?:^|_)(?:pad|padding|[besu]os|unk|sep|cls|mask|start|end|stop|blank|special|next|last|first"
    r"|image|per|max|class|new|dist|placeholder|instance)_token$"
)
_KNOWN_SHAPES = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|sk-[\w-]{20,}|xox[abprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
    r"|(?<=[Bb]earer )[\w.~+/=-]{12,}"
)
_IN_AN_ADDRESS = re.compile(r"(://[^\s/:@'\"{}]*:)[^\s/@'\"{}]+(?=@)")
# NAME = "text", environ["NAME"] = "text", setdefault("NAME", "text") and {"NAME": "text"}.
_ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]{3,64})(?:["']\]? ?[=:,]| ?[=:]) ?(["'])([^"'\n]{1,4096})\2"""
)
_PRINTED = re.compile(r"(?<![\w-])([\w-]{3,64})(?:=|: )([^\s'\",;&)]{4,4096})")
_SHORTEST = 4
_UNMISTAKABLE = 8


def names_a_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower().strip("_")
    return bool(_SECRET_NAME.search(words)) and not _OF_A_TOKENIZER.search(words)


class Secrets:
    def __init__(
        self, arguments: Sequence[str], sources: Iterable[str], variables: Mapping[str, str]
    ) -> None:
        self.has_masked = False
        given = (each.partition("=")[::2] for each in arguments)
        options = (pair for pair in itertools.pairwise(arguments) if pair[0].startswith("-"))
        self._given = {v for n, v in (*given, *options) if names_a_secret(n) and _may_be_one(v)}
        found = (each for source in sources for each in _ASSIGNED.finditer(source))
        values = self._given | {each[3] for each in found if _is_assigned_a_secret(each)}
        inherited = (v for n, v in variables.items() if names_a_secret(n) and n != "PWD")
        values |= {each for each in inherited if _may_be_one(each) and "/" not in each[:1]}
        self._in_output = _any_of(each for each in values if len(each) >= _SHORTEST)
        # A plain word may be a name in the code as well.
        self._anywhere = _any_of(e for e in values if len(e) >= _UNMISTAKABLE and not e.isalpha())

    def in_code(self, text: str) -> str:
        """It suits any text, and changes a line of code alike wherever that is quoted."""
        masked = _IN_AN_ADDRESS.sub(rf"\1{MASK}", _KNOWN_SHAPES.sub(MASK, text))
        masked = _ASSIGNED.sub(_without_its_value, self._anywhere.sub(MASK, masked))
        return self._noted(text, masked)

    def in_output(self, text: str) -> str:
        def without_value(found: re.Match[str]) -> str:
            is_one = names_a_secret(found[1]) and re.search(r"\d", found[2]) and len(found[2]) >= 8
            return found[0][: -len(found[2])] + MASK if is_one else found[0]

        masked = _PRINTED.sub(without_value, self._in_output.sub(MASK, self.in_code(text)))
        return self._noted(text, masked)

    def in_arguments(self, arguments: Sequence[str]) -> tuple[str, ...]:
        def masked(previous: str, argument: str) -> str:
            name, _, value = argument.partition("=")
            if argument in self._given and names_a_secret(previous):
                return MASK
            is_named = value in self._given and names_a_secret(name)
            return f"{name}={MASK}" if is_named else self.in_code(argument)

        pairs = zip(("", *arguments), arguments, strict=False)
        return tuple(self._noted(each, masked(before, each)) for before, each in pairs)

    def _noted(self, text: str, masked: str) -> str:
        self.has_masked |= masked != text
        return masked


def _may_be_one(value: str) -> bool:
    """Not a switch, the next option, a tokenizer's mark or a placeholder of a format."""
    is_a_switch = value.lower() in ("", "0", "1", "true", "false", "none", "yes", "no", MASK)
    return not is_a_switch and not re.fullmatch(r"--\w.*|[<\[{].*[>\]}]", value)


def _is_assigned_a_secret(found: re.Match[str]) -> bool:
    """In code, `token = "the"` is a word of a text, and `("token", "ids")` a tuple."""
    name, value = found[1], found[3]
    is_a_variable = name.isupper() or re.search("pass|secret", name, re.IGNORECASE)
    looks_random = len(value) >= _UNMISTAKABLE and re.search(r"\d", value) and " " not in value
    is_listed = found[0][len(name) :].lstrip("\"'").startswith(",") and not name.isupper()
    is_likely = (is_a_variable or looks_random) and not is_listed
    return bool(is_likely and names_a_secret(name) and _may_be_one(value))


def _without_its_value(found: re.Match[str]) -> str:
    if not _is_assigned_a_secret(found):
        return found[0]
    return found[0][: -len(found[3]) - 1] + MASK + found[2]


def _any_of(values: Iterable[str]) -> re.Pattern[str]:
    longest_first = map(re.escape, sorted(values, key=len, reverse=True))
    return re.compile(rf"(?<![^\W_])(?:{'|'.join([*longest_first, '(?!)'])})(?![^\W_])")
