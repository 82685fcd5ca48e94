"""What one operator does to the facts of the requires_grad flow."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jitviz.graph import derivatives
from jitviz.graph.arguments import DTYPES, argument_names
from jitviz.graph.flow.causes import Cause, Flag, any_of
from jitviz.graph.flow.facts import (
    ANYWHERE,
    SCALAR,
    UNKNOWN,
    Container,
    Fact,
    Known,
    Memory,
    Roots,
    Tensor,
    join_all,
    truth,
    unshared,
)
from jitviz.graph.frames import CONSTRUCTORS, PASS_THROUGH, Frame
from jitviz.graph.schema import schema_arguments
from jitviz.record.graph import Node

_SCALAR_OPERATORS: dict[str, Callable[..., Any]] = {
    "__not__": operator.not_,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "Bool": bool,
    "len": len,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_READS_AN_ITEM = ("__getitem__", "TupleIndex", "pop", "get", "setdefault")
_TORCH_NAMESPACES = ("aten", "prim", "quantized")


def is_floating(dtype: str | None) -> Flag:
    return None if dtype is None else "float" in dtype or "complex" in dtype


def _operator_of(node: Node) -> str:
    name = node.kind.partition("::")[2]
    return derivatives.IN_PYTHON.get(name, name)


def changes_its_input(node: Node) -> bool:
    name = _operator_of(node)
    return bool(node.inputs) and name.endswith("_") and not name.endswith("__")


def scalar_result(name: str, inputs: list[Fact], mode: Flag, memory: Memory) -> Fact:
    """Enough arithmetic to tell which way a test of an attribute or of None goes."""
    if name in ("__is__", "__isnot__") and len(inputs) == 2:
        nones = [_is_none(fact) for fact in inputs]
        if True in nones and None not in nones:
            return Known(all(nones) == (name == "__is__"))
    elif name == "is_grad_enabled":
        return SCALAR if mode is None else Known(mode)
    elif name == "requires_grad" and inputs and isinstance(tensor := memory.now(inputs[0]), Tensor):
        return SCALAR if tensor.grad is None else Known(tensor.grad)
    elif name in _SCALAR_OPERATORS:
        values = [fact.value for fact in inputs if isinstance(fact, Known) and fact is not SCALAR]
        if len(values) == len(inputs):
            try:
                return Known(_SCALAR_OPERATORS[name](*values))
            except TypeError:
                return SCALAR
    return SCALAR


def _is_none(fact: Fact) -> Flag:
    if isinstance(fact, Known):
        return None if fact is SCALAR else fact.value is None
    if isinstance(fact, Tensor):
        return None if fact.may_be_none else False
    return False if fact is not None and fact.exact else None


class Operation:
    """One node that takes or gives tensors, with the facts of its inputs."""

    def __init__(
        self,
        frame: Frame,
        node: Node,
        inputs: list[Fact],
        mode: Flag,
        memory: Memory,
        has_dtypes: bool = False,
    ) -> None:
        self._has_dtypes = has_dtypes
        self._frame = frame
        self._node = node
        self._inputs = inputs
        self._mode = mode
        self._memory = memory
        self._namespace, _, self._name = node.kind.partition("::")
        self._meant = _operator_of(node) if has_dtypes else self._name
        self._fresh: Roots = frozenset({(id(frame), node.id)})

    def results(self) -> list[Fact]:
        node, inputs = self._node, self._inputs
        types = [self._frame.method.values[value].type for value in node.inputs]
        if node.kind in PASS_THROUGH:
            return [*map(self._passed, inputs), *[SCALAR] * len(node.outputs)]
        if node.kind in CONSTRUCTORS:
            is_list = node.kind == "prim::ListConstruct"
            return [Container(tuple(inputs), self._fresh if is_list else frozenset())]
        if node.kind == "prim::DictConstruct":
            return [Container((join_all(inputs[1::2]),), self._fresh, exact=False)]
        if types and types[0].startswith(("List", "Dict", "Tuple")) and self._is_about_container():
            return self._from_container()
        if self._namespace not in _TORCH_NAMESPACES or self._name.startswith(("Python", "Call")):
            return self.opaque()
        if self._name in ("requires_grad_", "detach_"):
            return [self._set_flag()]
        return self._from_tensors()

    def opaque(self) -> list[Fact]:
        """Code that we cannot see may do anything with what it is given."""
        code = self._node.name or self._node.kind
        for fact in self._inputs:
            if isinstance(fact, Container) and fact.roots:
                self._memory.write_into(fact, UNKNOWN)
            for tensor in self._memory.tensors_in(fact):
                self._memory.certain.clear()
                self._memory.mark(self._memory.gained, tensor.roots)
                self._memory.mark(self._memory.lost, tensor.roots)
                self._memory.handed_to.update(dict.fromkeys(tensor.roots, code))
        reason = f"comes from {code}, which jitviz cannot see into"
        return [
            replace(UNKNOWN, cause=Cause(self._frame, value, reason))
            for value in self._node.outputs
        ]

    def _passed(self, fact: Fact) -> Fact:
        if isinstance(fact, Tensor) and fact.may_be_none and "profile" not in self._name:
            return replace(fact, may_be_none=False)
        return fact

    def _is_about_container(self) -> bool:
        """Whether it works on a list or dict itself, and not on its tensors as cat does."""
        if self._name.endswith("Unpack") or self._name in _READS_AN_ITEM:
            return True
        first = schema_arguments(self._node.schema)[:1]
        is_tensor_operator = first and first[0].type.startswith(("Tensor", "int", "SymInt"))
        holds_tensors = self._frame.method.values[self._node.inputs[0]].holds_tensor
        return holds_tensors and not is_tensor_operator and self._namespace in _TORCH_NAMESPACES

    def _from_container(self) -> list[Fact]:
        held = self._memory.now(self._inputs[0])
        others = self._inputs[1:]
        arguments = schema_arguments(self._node.schema)
        if arguments[:1] and arguments[0].written:
            added = [each for fact in others for each in self._items_or_self(fact)]
            self._memory.write_into(self._inputs[0], join_all(added))
        if not isinstance(held, Container):
            return [UNKNOWN] * len(self._node.outputs)
        if self._name.endswith("Unpack"):
            if held.exact and len(held.items) == len(self._node.outputs):
                return list(held.items)
            return [unshared(join_all(held.items)) for _ in self._node.outputs]
        index = others[0].value if others and isinstance(others[0], Known) else None
        in_range = type(index) is int and -len(held.items) <= index < len(held.items)
        if self._name in ("__getitem__", "TupleIndex") and held.exact and in_range:
            return [held.items[index]]  # type: ignore[index]
        extra = [each for fact in others for each in self._items_or_self(fact)]
        item = unshared(join_all((*held.items, *extra)))
        if self._name in _READS_AN_ITEM:
            return [join_all((item, Known(None))) if self._name == "get" else item]
        if self._name in ("append", "slice", "add", "add_", "values", "list", "copy", "mul"):
            return [Container((item,), held.roots | self._fresh, exact=False)]
        return [UNKNOWN] * len(self._node.outputs)

    def _items_or_self(self, fact: Fact) -> list[Fact]:
        fact = self._memory.now(fact)
        if self._name in ("extend", "update", "add", "add_"):
            return list(fact.items) if isinstance(fact, Container) else [UNKNOWN]
        return [] if isinstance(fact, Known) and fact.value is not None else [fact]

    def _set_flag(self) -> Fact:
        flag = truth(self._inputs[1]) if self._inputs[1:] else self._name == "requires_grad_"
        tensor = self._inputs[0] if isinstance(self._inputs[0], Tensor) else UNKNOWN
        self._memory.certain.clear()
        if flag is not False:
            self._memory.mark(self._memory.gained, tensor.roots)
        if flag is not True:
            self._memory.mark(self._memory.lost, tensor.roots)
        return Tensor(
            flag, tensor.floating, tensor.roots, self._cause(0, f"is set by {self._name}")
        )

    def _from_tensors(self) -> list[Fact]:
        given = dict(zip(argument_names(self._node), self._inputs, strict=True))
        in_place = self._meant.endswith("_") and not self._meant.endswith("__")
        name = self._meant[:-1] if in_place else self._meant
        in_place |= bool(truth(given.get("inplace")))
        carrying = [
            (position, tensor)
            for position, (argument, fact) in enumerate(given.items())
            if argument not in derivatives.CARRY_NO_GRAD
            and not (position and name in derivatives.SHAPE_ONLY_OTHER)
            for tensor in self._memory.tensors_in(fact)
        ]
        carriers = [tensor for _, tensor in carrying]
        flags = [None if tensor.grad and tensor.may_be_none else tensor.grad for tensor in carriers]
        source = max(zip(flags, carriers, strict=True), key=_telling, default=(False, None))[1]
        made = (self._frame.method.values[value].dtype for value in self._node.outputs)
        floating = is_floating(next(made, None)) if self._has_dtypes else None
        floating = self._floating(name, given, carriers) if floating is None else floating
        if in_place and self._inputs:
            others = any_of(tensor.grad for position, tensor in carrying if position)
            return [self._written(name, any_of(flags), others, source)] * len(self._node.outputs)
        flag, reason = self._flag(name, given, any_of(flags), floating)
        is_known = name in derivatives.DIFFERENTIABLE or name in derivatives.NEVER
        roots = self._fresh
        if self._may_return_its_input(name) or not is_known or "out" in given:
            roots = roots.union(*(tensor.roots for tensor in carriers))
        previous = source.cause if source and not reason else None
        first = self._inputs[0] if self._inputs else None
        base = (
            first
            if name in derivatives.VIEWS and self._mode and isinstance(first, Tensor)
            else None
        )
        results: list[Fact] = []
        for position, value in enumerate(self._node.outputs):
            cause = self._cause(position, reason or f"is computed by {self._name}", previous)
            tensor = Tensor(flag, floating, roots, cause, base=base)
            if position and name in derivatives.FIRST_RESULT_ONLY:
                tensor = Tensor(False, None, roots, self._cause(position, "is an index or a mask"))
            kind = self._frame.method.values[value].type
            if kind.startswith("List[Tensor"):
                results.append(Container((tensor,), self._fresh, exact=False))
            else:
                results.append(tensor if kind == "Tensor" else UNKNOWN)
        return results

    def _flag(
        self, name: str, given: dict[str, Fact], carried: Flag, floating: Flag
    ) -> tuple[Flag, str]:
        """The result's flag, and the reason unless that is simply the arguments' flags."""
        if "requires_grad" in given:
            return truth(given["requires_grad"]), "is made with its own requires_grad"
        if name in derivatives.NEVER:
            return False, f"comes from {name}, which passes no gradient"
        if name == "grad":
            return None, "is itself a gradient"
        if carried is False:
            return False, "" if any(map(self._memory.tensors_in, self._inputs)) else "is new"
        if name not in derivatives.DIFFERENTIABLE or "out" in given:
            return None, f"comes from {name}, whose derivative jitviz does not know"
        if floating is False:
            return False, "is not floating point"
        if self._mode is False:
            if self._may_return_its_input(name):
                return None, f"comes from {name} with grad off, which may hand back its argument"
            return False, "is computed with grad off"
        if self._mode is None:
            return None, "is computed where the grad mode is not known"
        if carried and floating is None:
            return None, "is converted to a dtype that is not known"
        return carried, ""

    def _may_return_its_input(self, name: str) -> bool:
        """A result of another dtype is a copy."""
        values, node = self._frame.method.values, self._node
        dtypes = {values[at].dtype for at in (*node.inputs[:1], *node.outputs[:1])} - {None}
        return name in derivatives.MAY_RETURN_INPUT and not (self._has_dtypes and len(dtypes) > 1)

    def _floating(self, name: str, given: dict[str, Fact], carriers: list[Tensor]) -> Flag:
        is_listed = name in derivatives.DIFFERENTIABLE or name in derivatives.NEVER
        if carriers and not is_listed:  # its dtype may be that of its weights, not of its result
            return None
        dtype = given.get("dtype")
        if isinstance(dtype, Known) and dtype.value is not None:
            is_dtype = type(dtype.value) is int and 0 <= dtype.value < len(DTYPES)
            return is_floating(DTYPES[dtype.value]) if is_dtype else None
        if name in ("to", "type_as"):
            lender = self._inputs[1] if len(self._inputs) > 1 else None
            if isinstance(lender, Tensor) or not self._node.schema:
                return lender.floating if isinstance(lender, Tensor) else None
        keeps_dtype = (
            name in derivatives.DIFFERENTIABLE or name.endswith("_like") or name == "detach"
        )
        if keeps_dtype and any(tensor.floating or tensor.grad for tensor in carriers):
            return True
        if name in ("zeros", "ones", "empty", "rand", "randn", "eye", "linspace"):
            return True
        return None

    def _written(self, name: str, carried: Flag, others: Flag, source: Tensor | None) -> Fact:
        given = self._inputs[0] if isinstance(self._inputs[0], Tensor) else UNKNOWN
        target = self._memory.now(given)
        assert isinstance(target, Tensor)
        reason = f"is written by {self._name}"
        if (
            target.grad
            or self._mode is False
            or others is False
            or (target.floating is False and name == "copy")
        ):
            return replace(target, cause=self._cause(0, reason, target.cause), base=given)
        is_sure = self._mode and name in derivatives.DIFFERENTIABLE
        flag = (
            True
            if carried and is_sure and (name not in ("copy", "fill") or target.floating)
            else None
        )
        self._memory.mark(self._memory.gained, target.roots or ANYWHERE)
        cause = self._cause(0, reason, source.cause if source else None)
        changed: Tensor | None = given
        while flag and changed is not None and changed is not UNKNOWN:
            self._memory.certain[changed] = Tensor(True, True, changed.roots, cause)
            changed = changed.base
        return Tensor(flag, target.floating, target.roots, cause, base=given)

    def _cause(self, position: int, reason: str, previous: Cause | None = None) -> Cause | None:
        outputs = self._node.outputs
        return Cause(self._frame, outputs[position], reason, previous) if outputs else None


def _telling(pair: tuple[Flag, Tensor | None]) -> int:
    return {True: 2, None: 1, False: 0}[pair[0]]
