"""Which blocks of a report make its script. A workaround, or a second try, is another script."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from jitviz.common.source_text import is_python, parsed
from jitviz.common.units import listed
from jitviz.subjects.reports import blocks, fragments
from jitviz.subjects.reports.blocks import Block
from jitviz.subjects.reports.tidying import PROMPT, Code, is_code, plain_code

_PYTHON = ("", "python", "python3", "py", "pycon", "ipython", "ipython3", "py3")
_IMPORTS_TORCH = re.compile(r"(?m)^(import|from) torch\b")
_AS_A_CURE = re.compile(
    r"(?i)work[ -]?around|\b(this|that|it|following|which|version) works\b|works (fine|if|when)"
    r"|\b(fixed|solved|resolved) (it|this|by|with)|\b(my|the|a) (fix|solution)\b"
    r"|^\W*(fix|solution)\b"
)
_AS_A_FAULT = re.compile(r"(?i)\b(fails?|raises|crash\w*|hangs|breaks|not|reproduce|error)\b|n't")
_WORDS_BETWEEN = 2
"""The lines of prose that may stand within one script, where no fence marks its parts."""


@dataclass
class _Script:
    is_a_cure: bool
    parts: list[tuple[Block, Code]] = field(default_factory=list)

    @property
    def source(self) -> str:
        return "\n".join(code.source for _, code in self.parts)

    @property
    def rank(self) -> tuple[bool, ...]:
        """The least is the report's."""
        source = self.source
        is_whole = not fragments.with_imports(source).missing
        return not fragments.compiles(source), self.is_a_cure, not is_whole


def first_script(text: str, name: str, quoted: Collection[int]) -> Code | None:
    """`quoted` are the indices of the lines that are a traceback or a log."""
    text = blocks.visible(text)
    lines = text.split("\n")
    found, left_out = _scripts(_fenced(text, quoted), lines, name)
    how = "took the Python out of its Markdown fences"
    if not any(fragments.compiles(script.source) for script in found):
        taken = {at for block in blocks.fenced(text) for at in range(block.start - 1, block.stop)}
        prose = ["" if at in taken else line for at, line in enumerate(lines)]
        others, _ = _scripts([*blocks.among_prose(prose, quoted)], lines, name)
        if not found or any(fragments.compiles(script.source) for script in others):
            found, left_out, how = others, [], ""
    if not found:
        return None
    script = min(found, key=lambda each: each.rank)
    kept = [""] * len(lines)
    for block, code in script.parts:
        kept[block.start : block.stop] = code.source.split("\n")
    spans = (f"{block.start + 1} to {block.stop}" for block, _ in script.parts)
    changes = [how or f"took lines {listed(spans)} out of the prose"]
    changes += [change for _, code in script.parts for change in code.changes]
    changes += [f"left out the block at line {at} as output or a quotation" for at in left_out]
    if starts := [each.parts[0][0].start + 1 for each in found if each is not script]:
        changes.append(f"left out the other code at line{'s' * bool(starts[1:])} {listed(starts)}")
    return Code("\n".join(kept), tuple(dict.fromkeys(changes)))


def _fenced(text: str, quoted: Collection[int]) -> list[Block]:
    """Those that may be Python, without the tracebacks in them."""
    fences = blocks.fenced(text)
    # Without any, an indented paragraph is rather a part of a script that was pasted bare.
    has_code = any(
        block.language in _PYTHON[1:] or is_code("\n".join(block.lines)) for block in fences
    )
    found = []
    for block in blocks.fenced(text, with_indented=True) if has_code else fences:
        own = "\n".join(block.lines)
        if block.language not in _PYTHON or not own.strip():
            continue
        # In a script that parses, an error's words are in a string.
        is_whole = is_python(own) and block.start not in quoted
        if not is_whole and not PROMPT.match(own.lstrip("\n")):
            numbered = enumerate(block.lines, start=block.start)
            block = block._replace(lines=["" if at in quoted else line for at, line in numbered])
        found.append(block)
    return found


def _scripts(
    candidates: Sequence[Block], lines: Sequence[str], name: str
) -> tuple[list[_Script], list[int]]:
    """And the lines at which the blocks begin that are no code."""
    found: list[_Script] = []
    left_out, end = [], 0
    for block in candidates:
        code = plain_code("\n".join(block.lines), name, block.start + 1)
        above = found[-1].source if found else ""
        words = [line for line in lines[end : block.start] if re.search(r"\w", line)]
        words = [line for line in words if not blocks.has_a_fence(line)]
        end = block.stop
        if not _belongs(code.source, bool(block.language), above):
            left_out.append(block.start + 1)
            continue
        last_sentence = re.split(r"(?<=[.!?,;]) ", words[-1])[-1] if words else ""
        is_a_cure = bool(_AS_A_CURE.search(last_sentence) and not _AS_A_FAULT.search(last_sentence))
        is_far = not block.is_fenced and len(words) > _WORDS_BETWEEN and fragments.compiles(above)
        if not found or is_far or _starts_anew(code.source, found[-1], is_a_cure):
            found.append(_Script(is_a_cure))
        found[-1].parts.append((block, code))
    return [_with_definitions(found, at) for at in range(len(found))], left_out


def _starts_anew(code: str, script: _Script, is_a_cure: bool) -> bool:
    above = script.source
    if {*_definitions(code)} & {*_definitions(above)}:
        return True
    if not fragments.compiles(above):
        return False
    is_again = fragments.compiles(code) and (
        script.is_a_cure or {*_compiled(code)} & {*_compiled(above)}
    )
    return bool(is_a_cure or is_again or (_IMPORTS_TORCH.search(code) and fragments.compiles(code)))


def _with_definitions(scripts: Sequence[_Script], at: int) -> _Script:
    """After "this works", the block that fails may use the model that was defined for that."""
    script, earlier = scripts[at], scripts[at - 1] if at else None
    if not earlier or not earlier.is_a_cure or not fragments.with_imports(script.source).missing:
        return script
    shared = [part for part in earlier.parts if not fragments.compiles(part[1].source)]
    return _Script(script.is_a_cure, [*shared, *script.parts])


def _definitions(code: str) -> Iterator[str]:
    body = parsed(code).body
    return (each.name for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef))


def _compiled(code: str) -> Iterator[str]:
    """Such as `torch.jit.trace`, for each compilation at the top level."""
    for statement in parsed(code).body:
        if isinstance(statement, ast.Assign | ast.Expr):
            yield from fragments.COMPILES.findall(ast.unparse(statement))


def _belongs(code: str, is_tagged: bool, above: str) -> bool:
    """Whether a block is a part of a script. A broken part stays, so that its error shows."""
    if re.search(r"(?m)^import torch", code):
        return True
    known = {*re.findall(r"\w+", above), *dir(builtins)}
    is_printed_code = re.match(r"\s*def (forward\(self\b|\w+\(\w+: Tensor\b)", code)
    if is_printed_code and ("self" in is_printed_code[1] or "Tensor" not in known):
        return False
    if re.match(r"\s*([\w, ]+= *|return )?self\.", code):  # a line quoted from a method
        return False
    if not is_python(code):
        start = re.match(r"\s*(?:\w+ *= *)?(\w+)[.(]", code)
        return bool(is_tagged and start and start[1] in known)
    if is_tagged or not above.strip():
        return is_code(code)
    # A printed module or an error may parse too.
    body = parsed(code).body
    is_said = any(isinstance(each, ast.AnnAssign) and each.value is None for each in body)
    first = body[0].value if body and isinstance(body[0], ast.Expr) else None
    root = re.split(r"\W", ast.unparse(first))[0] if isinstance(first, ast.Call) else "torch"
    is_strange = root not in {*known, "torch"}
    is_printed = root[:1].isupper() and not fragments.compiles(code)
    return is_code(code) and not (is_said or is_strange or is_printed)
