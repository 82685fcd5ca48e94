"""Take what was baked out of a loaded model's graphs, and save it anew."""

from __future__ import annotations

import zipfile
from typing import Any, Iterator

import torch

from .. import sites
from ..describe import describe
from ..jit import compat, units
from ..probe import Probe

_PLAIN_CONVOLUTION_ARGUMENTS = 9
_FLAG_NAMES = {"cudnn_enabled": "enabled", "cudnn_enable": "enabled"}


class Rewrite(Probe):
    """For a repair: it rewrites the model that the script loads."""

    TASK = "rewrite"

    def built(self, subject: Any, result: Any, model: Any, source: Any) -> None:
        asked = [self.job["task"][key] for key in ("path", "flags", "device")]
        self.channel.observe("rewrite", False, **rewrite(result, subject, *asked))


def rewrite(model: Any, source: str, path: str, flags: Any, device: str | None) -> dict[str, Any]:
    """`flags` are cuDNN's, under the names that torch.backends.cudnn gives them."""
    rewriter = Rewriter(flags, device)
    for where, graph in units.graphs_of(compat.core_of(model)):
        rewriter.take(where, graph)
    if rewriter.changes:
        _save_like(source, model, path)
    return {"changes": rewriter.changes, "left": rewriter.left}


def _save_like(source: str, model: Any, path: str) -> None:
    """In the original's format, with its extra files."""
    if not zipfile.is_zipfile(source):
        extra = torch._C._get_model_extra_files(source, {})
        torch.jit.save_jit_module_to_flatbuffer(model, path, extra)
    else:
        with zipfile.ZipFile(source) as archive:
            parts = [(name.split("/", 2), name) for name in archive.namelist()]
            extra = {part[2]: archive.read(name) for part, name in parts if part[1] == "extra"}
        if not any(part[1] == "bytecode.pkl" for part, _ in parts):
            model.save(path, _extra_files=extra)
            return
        model._save_for_lite_interpreter(path, _extra_files=extra)
    torch._C._load_for_lite_interpreter(path, None)  # which raises if a phone could not


def _nodes(block: Any) -> Iterator[Any]:
    for node in list(block.nodes()):
        for inner in node.blocks():
            yield from _nodes(inner)
        yield node


class Rewriter:
    def __init__(self, flags: dict[str, bool], device: str | None) -> None:
        self.changes: list[tuple[str, str, str, Any]] = []
        """Each is a kind, the module, what was done, and the line."""
        self.left: list[tuple[str, str, str, Any]] = []
        self._flags = flags
        self._device = device and torch.device(device)

    def take(self, where: str, graph: Any) -> None:
        self._where, self._graph = where, graph
        for node in _nodes(graph):
            if node.kind() == "aten::_convolution":
                self._free_convolution(node)
            elif node.kind() == "prim::Constant":
                self._move_captured(node)
            elif "::" in node.schema():
                self._set_arguments(node)
        self._graph.lint()

    def _free_convolution(self, node: Any) -> None:
        """aten::conv2d and its like run the same kernel, but ask for the flags at each call."""
        inputs = list(node.inputs())
        baked = zip(
            _argument_names(node)[_PLAIN_CONVOLUTION_ARGUMENTS:],
            inputs[_PLAIN_CONVOLUTION_ARGUMENTS:],
        )
        flags = ", ".join(f"{name}={value.toIValue()}" for name, value in baked)
        self._note(self.changes, "convolution", f"obeys the run-time flags; it had {flags}", node)
        plain = self._graph.create(*_as_eager_calls_it(inputs))
        plain.insertBefore(node)
        plain.copyMetadata(node)
        plain.output().setType(node.output().type())
        node.output().replaceAllUsesWith(plain.output())
        node.destroy()

    def _set_arguments(self, node: Any) -> None:
        wanted: Any
        operator = node.kind().split("::")[1]
        for position, (name, value) in enumerate(zip(_argument_names(node), list(node.inputs()))):
            baked = _literal(value)
            flag = _FLAG_NAMES.get(name, name)
            if isinstance(baked, bool) and name != "enabled" and flag in self._flags:
                kind, wanted = "backend flag", self._flags[flag]
            elif isinstance(baked, torch.device) and name == "device":
                kind, wanted = "device", self._device
            else:
                continue
            if wanted is None:
                self._note(self.left, kind, f"{operator} has {name}={baked}", node)
            elif wanted != baked:
                node.replaceInput(position, self._constant(wanted, node))
                self._note(self.changes, kind, f"{operator} has {name}={wanted}, not {baked}", node)

    def _move_captured(self, node: Any) -> None:
        """By an operation, so that the file can be written where there is no such device."""
        is_tensor = node.hasAttribute("value") and node.kindOf("value") == "t"
        uses = list(node.output().uses())
        if not is_tensor or not node.t("value").dim() or not uses:
            return
        _, _, _, dtype, shape, device, _ = describe(node.t("value"))
        what = f"a captured {dtype}{list(shape)}"
        if self._device is None:
            self._note(self.left, "device", f"{what} is on {device}", uses[0].user)
        elif self._device != torch.device(device):
            options = [self._constant(each, node) for each in (self._device, None, False, False)]
            moved = self._graph.create("aten::to", [node.output(), *options])
            moved.insertAfter(node)
            for use in uses:
                use.user.replaceInput(use.offset, moved.output())
            self._note(self.changes, "device", f"{what} goes to {self._device}", uses[0].user)

    def _constant(self, value: Any, before: Any) -> Any:
        constant = self._graph.insertConstant(value)
        constant.node().moveBefore(before)
        return constant

    def _note(self, among: list[Any], kind: str, text: str, node: Any) -> None:
        own = [site for site in sites.of_source_range(node.sourceRange()) if not site[3]]
        among.append((kind, self._where, text, own[0] if own else None))


def _as_eager_calls_it(inputs: list[Any]) -> tuple[str, list[Any]]:
    """The passes of freezing know aten::conv2d, and not the general aten::convolution."""
    tensors, (stride, padding, dilation, transposed, more, groups) = inputs[:3], inputs[3:9]
    # One number may stand for all axes, so only a longer list tells the rank.
    rank = max(map(_length, (stride, padding, dilation)))
    if rank == 1:
        rank = (getattr(tensors[1].type(), "dim", lambda: None)() or 0) - 2
    if rank not in (1, 2, 3) or _literal(transposed) is None:
        return "aten::convolution", inputs[:_PLAIN_CONVOLUTION_ARGUMENTS]
    if _literal(transposed):
        return f"aten::conv_transpose{rank}d", [*tensors, stride, padding, more, groups, dilation]
    return f"aten::conv{rank}d", [*tensors, stride, padding, dilation, groups]


def _length(numbers: Any) -> int:
    maker = numbers.node()
    is_built = maker.kind() == "prim::ListConstruct"
    return len(list(maker.inputs()) if is_built else numbers.toIValue() or ())


def _argument_names(node: Any) -> list[str]:
    return [argument.name for argument in torch._C.parse_schema(node.schema()).arguments]


def _literal(value: Any) -> Any:
    """A saved graph spells a device as a call of torch.device on a string."""
    node = value.node()
    if node.kind() == "aten::device" and node.inputsSize() == 1:
        name = _literal(node.input())
        return torch.device(name) if isinstance(name, str) else None
    is_simple = str(value.type()) in ("bool", "str", "Device")
    return value.toIValue() if is_simple and node.kind() == "prim::Constant" else None
