"""The ways to export one model, the one that gives up least first."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator, NamedTuple

import torch

from ..compare import unlike, values
from ..compare.copies import copied, copy_sharing_parameters
from ..compile import hooks
from ..jit import compat, nodes
from ..locating.python_values import Subject as Call
from ..locating.python_values import branches_in
from . import kept_state, obstacles, quantized

EXPORT, CONVERTER, OLDER_EXPORTER = "export", "converter", "older ONNX exporter"
_SAME_COUNT = """
def same_count(count: int, expected: int):
    return torch.zeros([expected]).view([count])
"""


class Subject(NamedTuple):
    source: Any
    """The eager module, if there is one."""
    torchscript: Any
    is_a_trace: bool
    """Or may be one."""
    calls: list[Any]


class Attempt(NamedTuple):
    route: str
    make: Callable[[], Any]
    """Gives an exported program. For the older exporter, the model and the axes that may vary."""


class Routes:
    """`found` is the caller's list of obstacles, to which each failed attempt adds."""

    def __init__(self, subject: Subject, varied: Any, found: list[dict[str, Any]]) -> None:
        self.torchscript = subject.torchscript
        """The subject's, or the source as scripted."""
        self.exporting: Any = None
        """The copy of the source that the latest attempt exported."""
        self.why_fixed = ""
        self._subject, self._first, self._found = subject, subject.calls[0], found
        variations = unlike.variations_of(self._first)
        taken = [v for v in variations if "result" in (varied.get(v.label) or ())]
        # torch fixes any size that is 1.
        self._examples = [*(v.of(self._first) for v in taken if v.label == "batch 2"), self._first]
        self.varying = _axes_changed_by(taken, self._first)
        """For each input tensor, the axes on which the model has taken another size."""

    def attempts(self, is_for_onnx: bool) -> Iterator[Attempt]:
        source, is_exportable = self._subject.source, self._subject.source is not None
        carried = kept_state.carried_by(source, self._first)
        for name in (n for n, value in carried.items() if not kept_state.can_be_a_buffer(value)):
            is_exportable = False
            self._found.append(obstacles.of_state(name))
        for example in self._examples if is_exportable else ():
            yield Attempt(EXPORT, functools.partial(self._exported, example, slice(None), carried))
        self.why_fixed = "".join(each["what"] for each in self._found[-1:])
        has_a_branch = any(each["what"] == obstacles.BRANCH for each in self._found)
        fewer = [slice(0)] if has_a_branch else [slice(1, None), slice(1), slice(0)]
        for free in fewer if is_exportable else ():
            yield Attempt(EXPORT, functools.partial(self._exported, self._first, free, carried))
        if self._would_bake_a_branch():
            return
        if self.torchscript is None:
            with contextlib.suppress(Exception):  # the export's obstacle says enough
                self.torchscript = compat.jit("script")(copy_sharing_parameters(source))
        held = kept_state.carried_by(self.torchscript, self._first)
        frozen = [name for name, value in held.items() if not torch.is_tensor(value)]
        self._found += map(obstacles.of_state, frozen)
        if not frozen:
            yield from self._of_torchscript(is_for_onnx)

    def _of_torchscript(self, is_for_onnx: bool) -> Iterator[Attempt]:
        model, source = self.torchscript, self._subject.source
        examples = [(*args, *kwargs.values()) for args, kwargs in self._examples if model]
        models = [model] if model else []
        on_sizes = source is not None and (is_for_onnx or self._is_traced()) and self._branches()[0]
        has_a_branch = any(each["what"] == obstacles.BRANCH for each in self._found)
        if is_for_onnx and source is not None and not (has_a_branch or any(self._branches())):
            models.append(copy_sharing_parameters(source))  # which that exporter traces
        batch = [[axis for axis in axes if axis == 0] for axes in self.varying]
        choices = [self.varying, batch, [[] for _ in batch]] if is_for_onnx else []
        if on_sizes and self._is_traced():  # no made-up size need take the other side
            self.why_fixed = "the trace keeps one side of a Python branch on a size"
            self._found.append({"what": self.why_fixed, "module": None, "site": None})
            examples, choices = [], choices[-1:]
        older = [
            Attempt(OLDER_EXPORTER, functools.partial(tuple, (own, axes)))
            for at, axes in enumerate(choices)
            for own in models
            if axes not in choices[:at]
        ]
        yield from older[: len(models)]  # it keeps loops and quantized operators as they are
        if is_for_onnx and any(map(quantized.is_quantized, models)):
            return  # with fewer sizes to try, it could pass by luck
        for args in examples:
            yield Attempt(CONVERTER, functools.partial(self._converted, args, False))
        yield from older[len(models) :]
        if any("prim::Loop" in each["what"] for each in self._found):
            self.why_fixed = "torch's converter takes only a loop of a fixed length"
            for args in examples:
                yield Attempt(CONVERTER, functools.partial(self._converted, args, True))

    def _is_traced(self) -> bool:
        """A file does not say, but only a scripted model has branches of its own."""
        if self.torchscript is None or self.torchscript is not self._subject.torchscript:
            return False
        graph = nodes.inlined_graph(self.torchscript, "forward")
        return self._subject.is_a_trace and not graph.findAllNodes("prim::If")

    def _branches(self) -> tuple[int, list[Any]]:
        return branches_in(Call(self._subject.source, "forward", *self._first))

    def _would_bake_a_branch(self) -> bool:
        """A trace has one side of a branch on values, and no made-up input need take the other."""
        if not self._subject.is_a_trace or self._subject.source is None:
            return False
        branches = [each for each in self._found if each["what"] == obstacles.BRANCH]
        if not branches:  # the export may have failed before it got there
            lines = self._branches()[1]
            branches = [{"what": obstacles.BRANCH, "module": None, "site": at} for at in lines]
            self._found += branches
        return not all(obstacles.keeps(self.torchscript, each) for each in branches)

    def _exported(self, example: Any, free: slice, carried: dict[str, Any]) -> Any:
        """`free` chooses the axes that may vary."""
        is_dynamic = free != slice(0)
        module = self.exporting = copy_sharing_parameters(self._subject.source)
        kept_state.as_buffers(module, carried)
        args, kwargs = copied(example)
        shapes = torch.export.ShapesCollection()
        for _, tensor in values.leaves((args, kwargs)) if is_dynamic else ():
            if torch.is_tensor(tensor):
                shapes[tensor] = dict.fromkeys(range(tensor.dim())[free], torch.export.Dim.AUTO)
        return torch.export.export(
            module, tuple(args), kwargs, dynamic_shapes=shapes if is_dynamic else None, strict=False
        )

    def _converted(self, args: Any, fixes_loops: bool) -> Any:
        converter = hooks.converter_of(self.torchscript, args)
        if fixes_loops:
            _fix_loops(converter.ts_graph, (*args, *converter.params))
        return converter.convert()


def _axes_changed_by(variations: list[unlike.Variation], inputs: Any) -> list[list[int]]:
    shapes = [_shapes_of(v.of(inputs)) for v in variations if v.kind in ("batch", "size")]
    return [
        [axis for axis, size in enumerate(shape) if any(s[at][axis] != size for s in shapes)]
        for at, shape in enumerate(_shapes_of(inputs))
    ]


def _shapes_of(inputs: Any) -> list[Any]:
    return [leaf.shape for _, leaf in values.leaves(inputs) if torch.is_tensor(leaf)]


def _fix_loops(graph: Any, args: Any) -> None:
    """Each gets the length that it has for these inputs, and a line that makes a guard of that."""

    def loops_in(own: Any) -> list[Any]:
        loops = own.findAllNodes("prim::Loop")
        return [loop for loop in loops if loop.inputsAt(0).toIValue() is None]

    counting = graph.copy()
    counts = [loop.inputsAt(0) for loop in loops_in(counting)]
    if not all(count.node().owningBlock() == counting.block() for count in counts):
        raise NotImplementedError("the length of an inner loop changes from turn to turn")
    nodes.returning(counting, counts)
    lengths = torch._C._create_function_from_graph("lengths", counting)(*copied(args))
    guard = torch._C.CompilationUnit(_SAME_COUNT).same_count.graph
    for loop, length in zip(loops_in(graph), lengths):
        graph.setInsertPoint(loop)
        constant = graph.insertConstant(length)
        graph.insertGraph(guard, [loop.inputsAt(0), constant])
        loop.replaceInput(0, constant)
