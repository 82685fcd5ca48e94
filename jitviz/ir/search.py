"""Find items by operator, module, argument or value."""

from __future__ import annotations

import re
from typing import NamedTuple

from jitviz.ir.arguments import constant_text
from jitviz.ir.frames import Attribute
from jitviz.ir.items import Item
from jitviz.ir.outline import Outline


class Hit(NamedTuple):
    item: Item
    text: str
    """What matched."""


def search(outline: Outline, query: str) -> list[Hit]:
    """The items that match every word. `name=value` asks for that argument with that very value."""
    words = re.sub(r"\s*([=,])\s*", r"\1", query).lower().split()
    hits = []
    for item in outline.by_id.values() if words else ():
        if item.kind in ("root", "arm", "head", "merge", "repeat"):
            continue
        terms = _terms(item)
        plain = [(term, term.lower().replace(" ", "")) for term in terms]
        matched = [next((term for term, text in plain if _matches(w, text)), "") for w in words]
        around = where(item).lower() if len(words) > 1 and any(matched) else ""
        if all(match or word in around for word, match in zip(words, matched, strict=True)):
            hits.append(Hit(item, "  ".join(dict.fromkeys(filter(None, [terms[0], *matched])))))
    return hits


def where(item: Item) -> str:
    """The path of the module that an item is in."""
    scope = item.node.scope if item.node else ()
    return ".".join(filter(None, [item.frame.module_path, *(name for name, _ in scope)]))


def _terms(item: Item) -> list[str]:
    terms = [item.title, item.subtitle]
    if item.node:
        callee = item.frame.callee(item.node) if item.kind == "module" else None
        terms.append(callee.module_path if callee else item.node.kind)
    for argument in item.arguments:
        origin = argument.origin
        if isinstance(origin, Attribute):
            terms.append(f"{argument.name}=self.{origin.path.rpartition('.')[2]}")
            if origin.datum and origin.datum.kind != "none":
                terms.append(f"{argument.name}={constant_text(argument.name, origin.datum)}")
        elif argument.text:
            terms += [str(argument)] * (argument.text != "None")
            terms += [argument.risk] if argument.risk else []
        elif argument.name != "self":
            terms.append(argument.name)
    return terms


def _matches(word: str, text: str) -> bool:
    name, is_argument, value = word.partition("=")
    if not is_argument:
        return word in text
    found_name, has_value, found = text.partition("=")
    is_value = not value or found.strip("\"'") == value.strip("\"'").removeprefix("torch.")
    return bool(has_value) and name in ("", found_name) and is_value
