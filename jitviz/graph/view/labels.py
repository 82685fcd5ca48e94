"""The words on a box."""

from __future__ import annotations

import re
from collections import Counter
from typing import Literal, NamedTuple

from jitviz.common.units import counted
from jitviz.graph.arguments import constant_text, variable
from jitviz.graph.flow.causes import Flag
from jitviz.graph.flow.flow import Flow
from jitviz.graph.frames import Attribute, Constant
from jitviz.graph.view.items import Item
from jitviz.graph.view.parameters import trainable_count
from jitviz.record.graph import Value
from jitviz.record.value_summary import ValueSummary, tensor_text

WIDTH = 46
WARNING = "▲ "
_MAX_LINES_OF_A_KIND = 4


class Line(NamedTuple):
    text: str
    style: Literal[
        "constant", "risky", "yes", "no", "unknown", "note", "finding", "changed", "time"
    ]


def flag_word(flag: Flag) -> Literal["yes", "no", "unknown"]:
    return "unknown" if flag is None else "yes" if flag else "no"


def clipped(text: str, width: int = WIDTH) -> str:
    printable = "".join(
        char if char.isprintable() else repr(char)[1:-1] for char in text[: 2 * width]
    )
    return printable if len(printable) <= width else printable[: width - 1] + "…"


def type_text(value: Value) -> str:
    return tensor_text(value.dtype, value.shape) if value.type == "Tensor" else value.type


def heading(item: Item, is_open: bool = False, is_rolled: bool = False) -> tuple[str, str]:
    title, subtitle = item.title, item.subtitle
    if item.kind == "repeat":
        title = f"{title} ×{len(item.children)}"
        if is_open and is_rolled:
            subtitle = f"{subtitle}, the first shown".removeprefix(", ")
    elif item.kind == "branch" and item.title == "if":
        title, subtitle = _test(item, subtitle)
    elif item.kind == "function" and subtitle == "function":
        title, subtitle = f"{title}()", ""
    elif item.kind == "output":
        subtitle = ", ".join(type_text(item.frame.method.values[value]) for value in item.values)
    if item.is_dead and item.kind == "arm":
        subtitle = "raises, or cannot run"
    return clipped(title), clipped(subtitle)


def _test(branch: Item, only_arm: str) -> tuple[str, str]:
    """The test as it was written, and a word on which arm does the work if it is `else` alone."""
    node, method = branch.node, branch.frame.method
    remark = "its else" if only_arm == "else" else ""
    if node is None or not node.inputs:
        return "if", remark
    maker = method.producers.get(node.inputs[0])
    if maker and maker.kind.endswith(("Check", "Guard")):
        return f"if {maker.kind.partition('::')[2]} holds", remark
    written = node.sites[0].text if node.sites else ""
    if written:
        test = re.search(r"\b(?:el)?if (.+?)(?::$| else |$)", written)
        return (f"if {test[1]}" if test else written), remark
    if (
        maker and maker.kind == "prim::If" and only_arm == "else"
    ):  # how torch spells an early return
        return "unless it has returned", ""
    return f"if {variable(method.values[node.inputs[0]])}", remark


def lines(item: Item, flow: Flow, with_constants: bool = True) -> list[Line]:
    op = item.only_op or item
    goes_without_saying = op.title.replace("_", "") in item.subtitle.lower()
    found = [] if op is item or goes_without_saying else [Line(clipped(op.title), "note")]
    if op.kind == "op":
        return found + _op_lines(op, with_constants)
    if item.node and item.node.kind == "prim::Loop" and item.kind != "merge":
        found += _carried_lines(item, flow)
    return found + (_summary_lines(item, flow) if item.children else [])


def _op_lines(op: Item, with_constants: bool) -> list[Line]:
    tensors: dict[bool, list[str]] = {True: [], False: []}
    quiet, loud, unseen = [], [], []
    for argument in op.arguments:
        if isinstance(argument.origin, Attribute):
            summary = argument.origin.summary
            if summary is None:
                unseen += [str(argument)] if argument.origin.path else []
            elif any(summary.tensors()):
                flag = any(tensor.requires_grad for tensor in summary.tensors())
                tensors[flag].append(argument.name + _sizes(summary))
            elif summary.kind != "none":
                quiet.append(f"{argument.name}={constant_text(argument.name, summary)}")
        elif isinstance(argument.origin, Constant) and with_constants:
            if argument.risk:
                loud.append(str(argument))
            elif not argument.is_default:
                quiet.append(str(argument))
    found = [
        Line(f"{text}  ∇ {flag_word(flag)}", flag_word(flag))
        for flag, texts in tensors.items()
        for text in _wrapped(texts, WIDTH - 7)
    ]
    found = _at_most(found + [Line(text, "note") for text in _wrapped(unseen, WIDTH)])
    found += _at_most([Line(text, "constant") for text in _wrapped(quiet, WIDTH)])
    found += _at_most([Line(WARNING + text, "risky") for text in _wrapped(loud, WIDTH - 2)])
    for value in op.values[:1]:
        about = op.frame.method.values[value]
        if about.dtype or op.is_plumbing:
            found.append(Line(clipped(f"→ {type_text(about)}"), "note"))
    return found


def _sizes(summary: ValueSummary) -> str:
    if summary.kind != "tensor":
        return f": {counted(summary.value, 'tensor')}"
    return str(summary).removeprefix("float32") if summary.dtype == "float32" else f": {summary}"


def _carried_lines(loop: Item, flow: Flow) -> list[Line]:
    assert loop.node is not None
    found = []
    for value, going_in, coming_out in flow.carried(loop.frame, loop.node):
        position = loop.node.blocks[0].params.index(value) - 1
        names = [
            variable(loop.frame.method.values[each])
            for each in (value, *loop.node.outputs[position : position + 1])
        ]
        name = clipped(next((name for name in names if not name.startswith("%")), names[0]), 16)
        text = f"{name}: ∇ {flag_word(going_in)} in, {flag_word(coming_out)} out"
        differs = None not in (going_in, coming_out) and going_in is not coming_out
        found.append(
            Line(WARNING + text, "risky") if differs else Line(text, flag_word(coming_out))
        )
    return _at_most(sorted(found, key=lambda line: line.style != "risky"))


def _summary_lines(item: Item, flow: Flow) -> list[Line]:
    found = [Line(counted(item.op_count, "op"), "note")]
    if trainable := trainable_count(item, flow):
        found.append(Line(f"∇ {counted(trainable, 'trainable parameter')}", "yes"))
    risks = [counted(count, risk) for risk, count in item.risks.most_common()]
    found += [Line(WARNING + text, "risky") for text in _wrapped(risks, WIDTH - len(WARNING), ", ")]
    return found


def mark_lines(marks: Counter[str]) -> list[Line]:
    lines = {
        "finding": Line(f"● {counted(marks['finding'], 'finding')}", "finding"),
        "changed": Line(f"Δ {counted(marks['changed'], 'change')}", "changed"),
        "absent": Line(f"Δ {counted(marks['absent'], 'op')} only in the other graph", "changed"),
    }
    return [line for kind, line in lines.items() if marks[kind]]


def _wrapped(parts: list[str], width: int, gap: str = "  ") -> list[str]:
    rows: list[str] = []
    for part in (clipped(part, width) for part in parts):
        if rows and len(rows[-1]) + len(gap) + len(part) <= width:
            rows[-1] += gap + part
        else:
            rows.append(part)
    return rows


def _at_most(found: list[Line]) -> list[Line]:
    extra = len(found) - _MAX_LINES_OF_A_KIND
    return found if extra <= 1 else [*found[:_MAX_LINES_OF_A_KIND], Line(f"… {extra} more", "note")]
