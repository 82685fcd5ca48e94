"""All that is known of one item, as rows for the inspector."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from jitviz.graph.arguments import NamedArgument, constant_text, named_arguments, variable
from jitviz.graph.flow.causes import Cause
from jitviz.graph.flow.flow import Flow
from jitviz.graph.frames import Attribute, Constant, Frame
from jitviz.graph.view import labels
from jitviz.graph.view.items import Item
from jitviz.graph.view.outline import Outline
from jitviz.graph.view.search import where
from jitviz.record.graph import Site

_MAX_STEPS_SHOWN = 12
_MAX_VALUES_SHOWN = 30


class Row(NamedTuple):
    name: str
    text: str
    style: str = ""
    remark: str = ""


class PathStep(NamedTuple):
    text: str
    item_id: str = ""


@dataclass
class Explained:
    """A value, and the way from it back to the source of its flag."""

    name: str
    type: str
    flag: str
    steps: list[PathStep] = field(default_factory=list)
    item_ids: list[str] = field(default_factory=list)
    """Of all the steps, also those that are not listed."""


@dataclass
class Inspection:
    title: str
    subtitle: str
    module: str
    schema: str
    arguments: list[Row]
    values: list[Explained]
    summary: list[labels.Line]
    hidden: int
    sites: list[Site]


def inspect(outline: Outline, item: Item) -> Inspection:
    op, flow = item.only_op or item, outline.flow
    frame, node = op.frame, op.node
    callee = item.frame.callee(item.node) if item.node and item.kind == "module" else None
    is_call = node is not None and frame.callee(node) is not None
    arguments = named_arguments(frame, node) if node and op.kind != "merge" else []
    if node and is_call:
        arguments = _as_the_callee_names_them(arguments, frame.callee(node))
    title, subtitle = labels.heading(item)
    return Inspection(
        node.kind if node and item.kind == "op" else title,
        subtitle,
        callee.module_path if callee else where(op),
        node.schema if node else "",
        [_row(flow, frame, argument) for argument in arguments[:_MAX_VALUES_SHOWN]],
        [_explain(outline, frame, value) for value in op.values[:_MAX_VALUES_SHOWN]],
        labels.lines(item, flow) if op.kind != "op" else [],
        item.hidden_count,
        frame.sites(node) if node else [],
    )


def _as_the_callee_names_them(
    arguments: list[NamedArgument], callee: Frame | None
) -> list[NamedArgument]:
    assert callee is not None
    names = [variable(callee.method.values[value]) for value in callee.method.body.params]
    passed = arguments[len(arguments) - len(callee.passed) :]
    return [
        each._replace(name=name)
        for each, name in zip(passed, names, strict=False)
        if name != "self"
    ]


def _row(flow: Flow, frame: Frame, argument: NamedArgument) -> Row:
    origin = argument.origin
    if isinstance(origin, Constant):
        if argument.risk:
            return Row(argument.name, argument.text, "risky", f"baked {argument.risk}")
        return Row(argument.name, argument.text, "constant")
    about = frame.method.values[argument.value]
    text, remark = labels.type_text(about), ""
    if (name := _written_name(frame, argument.value)) not in ("", argument.name):
        text = f"{name}: {text}"
    if isinstance(origin, Attribute):
        text = argument.text
        if origin.summary:
            inside = f"{frame.module_path}." if frame.module_path else ""
            text = constant_text(argument.name, origin.summary)
            remark = f"self.{origin.path.removeprefix(inside)}"
    if flow.is_tensor(frame, argument.value):
        word = labels.flag_word(flow.flag(frame, argument.value))
        return Row(argument.name, f"{text} ∇\u00a0{word}", word, remark)
    return Row(argument.name, text, "", remark)


def _explain(outline: Outline, frame: Frame, value: int) -> Explained:
    flow, about = outline.flow, frame.method.values[value]
    name = _written_name(frame, value) or "result"
    if not flow.is_tensor(frame, value):
        return Explained(name, labels.type_text(about), "")
    steps = [_step(outline, cause) for cause in flow.why(frame, value)]
    ids = [step.item_id for step in steps if step.item_id]
    if len(steps) > _MAX_STEPS_SHOWN:
        half = _MAX_STEPS_SHOWN // 2
        steps[half:-half] = [PathStep(f"… {len(steps) - 2 * half} more steps")]
    flag = labels.flag_word(flow.flag(frame, value))
    return Explained(name, labels.type_text(about), flag, steps, ids)


def _step(outline: Outline, cause: Cause) -> PathStep:
    frame = cause.frame
    node = frame.method.producers.get(cause.value)
    item = outline.by_place.get(frame.place(node)) if node else None
    if node is None and frame.parent is None:
        item = outline.by_id.get(f"in{cause.value}")
    inside = f" in {where(item)}" if item and where(item) else ""
    name = _written_name(frame, cause.value)
    text = f"{name} {cause.reason}" if name else cause.reason.removeprefix("is ")
    return PathStep(text + inside, item.id if item else "")


def _written_name(frame: Frame, value: int) -> str:
    """The variable that a value was assigned to, if any.

    The tracer names a result after the parameter that it is next passed as, which is nearly
    always `input`. So an operation's result keeps its name only if its source assigns to that.
    """
    name, node = variable(frame.method.values[value]), frame.method.producers.get(value)
    if name.startswith("%"):
        return ""
    if node is None or not node.sites or not node.kind.startswith("aten::"):
        return name
    assigns = re.compile(rf"(?:\w+, *)*{re.escape(name)}(?:, *\w+)* *[-+*/]?=")
    return name if any(assigns.match(site.text) for site in frame.sites(node)) else ""
