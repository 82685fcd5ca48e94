"""What a module holds from one call to the next, and the one way to put that back."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import inspect
import sys
from typing import Any, Iterable, Iterator, Mapping

import torch

from .. import lines
from ..rng import Generators
from . import values
from .copies import copied

_DATA = (torch.Tensor, bool, int, float, str, type(None))
_MAX_WHOLE_ELEMENTS = 2**16
_MAX_ITEMS = 1000
_MODULES_OWN = frozenset(vars(torch.nn.Module()))


def modules_of(model: Any) -> list[tuple[str, Any]]:
    return list(model.named_modules()) if isinstance(model, torch.nn.Module) else []


@functools.lru_cache(maxsize=None)
def assigned_by(kind: Any) -> frozenset[str]:
    """The attributes that a class's methods assign, other than its constructor and setters."""
    own = (base for base in kind.__mro__ if not base.__module__.startswith("torch."))
    members = (member for base in own for member in vars(base).items())
    methods = (
        inspect.unwrap(method)
        for name, method in members
        if inspect.isfunction(method) and not name.startswith(("__init__", "set"))
    )
    steps = (
        step
        for method in filter(inspect.isfunction, methods)
        for step in dis.get_instructions(method)
    )
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")


def state_of(model: Any, names: Iterable[str] | None = None) -> dict[str, Any]:
    """By dotted name, the buffers and the attributes that calls assign, or those that are named."""
    modules = dict(modules_of(model))
    if names is None:
        names = [
            f"{path}.{name}".lstrip(".")
            for path, module in modules.items()
            for name in (*module._buffers.keys(), *_attributes_of(module))
        ]
    found = {}
    for dotted in names:
        path, _, name = dotted.rpartition(".")
        with contextlib.suppress(Exception):  # a trace has no attributes but its tensors
            value = getattr(modules[path], name)
            if _is_data(value):
                found[dotted] = value
    return found


def plain_attributes(model: Any) -> dict[str, Any]:
    """Its Python numbers and strings, and the length of each list."""
    return {
        f"{path}.{name}".lstrip("."): len(value) if type(value) is list else value
        for path, module in modules_of(model)
        for name, value in vars(module).items()
        if type(value) in (bool, int, float, str, list)
    }


def kept_state(model: Any, names: Iterable[str] | None = None) -> list[values.Leaf]:
    """For comparing. A patch may turn a number into a tensor, so only the values count."""
    found = []
    for name, value in state_of(model, names).items():
        for path, part in values.parts(value):
            leaf = values.contents_of("None" if part is None else part, _MAX_WHOLE_ELEMENTS)
            found.append(dict(leaf, path=f"after the call, `{name}{path}`", name=name))
    return found


def weights_beside(function: Any) -> list[values.Leaf]:
    """A digest of each module and optimizer that a function names."""
    variables = inspect.getclosurevars(function) if inspect.isfunction(function) else None
    found = []
    for name, value in {**variables.globals, **variables.nonlocals}.items() if variables else ():
        groups = value.param_groups if isinstance(value, torch.optim.Optimizer) else []
        weights = [weight for group in groups for weight in group["params"]]
        weights += value.parameters() if isinstance(value, torch.nn.Module) else ()
        if weights:
            leaf = values.leaf_of(torch.tensor(values.digest(weights)))
            found.append(dict(leaf, path=f"after the call, the size of the weights of `{name}`"))
    return found


def set_state(model: Any, state: Mapping[str, Any]) -> None:
    """As far as the model has these names, and lets them be set."""
    modules = dict(modules_of(model))
    for dotted, value in state.items():
        path, _, name = dotted.rpartition(".")
        with contextlib.suppress(Exception), torch.no_grad():  # such as a constant
            present = getattr(modules[path], name)
            if torch.is_tensor(present) and value is not None:
                value = torch.as_tensor(value, device=present.device)
                if (value.shape, value.dtype) == (present.shape, present.dtype) or not value.dim():
                    present.data.copy_(value)
                    continue
            setattr(modules[path], name, copied(value))


class Snapshot:
    """A model's attributes and tensors, and the random number generators, at one moment."""

    def __init__(self, model: Any, with_parameters: bool = False) -> None:
        self._model, self._with_parameters = model, with_parameters
        self.generators = Generators()
        modules = [module for _, module in modules_of(model)]
        eager = [module for module in modules if not isinstance(module, torch.jit.ScriptModule)]
        tables: list[Any] = list(map(vars, eager))
        tables += [vars(v) for table in tables for v in table.values() if _is_a_helper(v)]
        tables += [value for table in tables for value in table.values() if isinstance(value, dict)]
        self._attributes = _scripted_attributes(model) if len(eager) < len(modules) else []
        held = [value for table in tables for value in table.values()]
        held += [value for _, _, value in self._attributes]
        sequences = [value for value in held if isinstance(value, (list, tuple, collections.deque))]
        held += [leaf for value in sequences for _, leaf in values.leaves(list(value)[:_MAX_ITEMS])]
        held += [*model.buffers(), *model.parameters()] if modules else []
        self._tables = [(table, dict(table)) for table in tables]
        self._modes = [(m, m.training) for m in modules if hasattr(m, "training")]
        self._lists = [(v, list(v)) for v in held if type(v) in (list, collections.deque)]
        learned = {id(parameter) for parameter in model.parameters()} if modules else set()
        tensors = {
            id(value): value
            for value in held
            if torch.is_tensor(value) and (with_parameters or id(value) not in learned)
        }
        self._tensors = [(t, _copy(t, with_parameters)) for t in tensors.values() if _is_dense(t)]

    def restore(self) -> None:
        self.generators.restore()
        for table, before in self._tables:
            _put_back(table, before)
        for module, is_training in self._modes:
            if module.training != is_training:
                module.training = is_training
        for container, items in self._lists:
            if list(map(id, container)) != list(map(id, items)):
                container.clear()
                container.extend(items)
        for module, name, value in self._attributes:
            with contextlib.suppress(AttributeError, RuntimeError):  # a constant
                setattr(module, name, value)
        for tensor, copy in self._tensors:
            if tensor.shape != copy.shape:
                tensor.data = copy.to(tensor.device, copy=True)
            elif 0 not in tensor.stride() or not tensor.numel():  # or it cannot be written to
                with _writing_to(tensor):
                    tensor.data.copy_(copy)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Go back to that moment for a while."""
        with left_as_found(self._model, self._with_parameters):
            self.restore()
            yield


@contextlib.contextmanager
def left_as_found(model: Any, with_parameters: bool = False) -> Iterator[None]:
    snapshot = Snapshot(model, with_parameters)
    try:
        yield
    finally:
        snapshot.restore()


def _attributes_of(module: Any) -> list[str]:
    """Those that its methods assign, and any of its own tensors, which they may write to."""
    is_own = not module.__class__.__module__.startswith("torch.")
    with_tensors = [
        name
        for name, value in vars(module).items()
        if is_own and name not in _MODULES_OWN and _is_data(value)
        if any(type(leaf) is torch.Tensor for _, leaf in values.leaves(value))
    ]
    return sorted({*assigned_by(module.__class__), *with_tensors})


def _is_a_helper(value: Any) -> bool:
    """An object of one of the user's own classes, such as a cache."""
    home = sys.modules.get(type(value).__module__)
    file = "" if type(value).__module__ == "__main__" else getattr(home, "__file__", None)
    is_plain = hasattr(value, "__dict__") and not isinstance(value, (torch.nn.Module, torch.Tensor))
    return is_plain and file is not None and lines.is_the_users(file)


def _put_back(table: Any, before: dict[Any, Any]) -> None:
    """Only what has changed: a dict may be read-only, and another thread may be using it."""
    with contextlib.suppress(Exception):
        for key in [key for key in table if key not in before]:
            del table[key]
        for key, value in before.items():
            if key not in table or table[key] is not value:
                table[key] = value


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return isinstance(value, _DATA)


def _is_dense(tensor: Any) -> bool:
    is_lazy = getattr(torch.nn.parameter, "is_lazy", lambda tensor: False)(tensor)
    return not (is_lazy or getattr(tensor, "is_nested", False)) and tensor.layout == torch.strided


def _copy(tensor: Any, spares_the_gpu: bool) -> Any:
    return tensor.detach().cpu() if spares_the_gpu and tensor.is_cuda else tensor.detach().clone()


def _writing_to(tensor: Any) -> Any:
    is_inference = getattr(tensor, "is_inference", bool)()
    return torch.inference_mode() if is_inference else contextlib.nullcontext()


def _scripted_attributes(model: Any) -> list[tuple[Any, str, Any]]:
    """A scripted module keeps them in C++, and hands out copies of its lists."""
    found = []
    modules = dict(modules_of(model))
    for path, module in modules.items():
        parent = modules.get(path.rpartition(".")[0]) if path else None
        if isinstance(parent, torch.jit.ScriptModule):
            continue
        with contextlib.suppress(Exception):  # an eager module, or torch before 1.5
            for dotted, value in torch._C._jit_debug_module_iterators(module._c)[
                "named_attributes_r"
            ]:
                inner, _, name = f"{path}.{dotted}".lstrip(".").rpartition(".")
                owner = modules.get(inner)
                if owner is not None and _is_data(value) and name not in owner._parameters:
                    found.append((owner, name, value))
    return found
