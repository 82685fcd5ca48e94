"""The graph takes or holds int64 or float64 tensors, which TensorRT must narrow.

Torch-TensorRT's TorchScript front end refuses them unless it may truncate. It is a note, because
nothing else minds. It is a warning if the script hands the model to Torch-TensorRT without that.

Is refused:

```python
torch_tensorrt.ts.compile(model, inputs=[ids])
```

Is not:

```python
torch_tensorrt.ts.compile(model, inputs=[ids.int()], truncate_long_and_double=True)
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import counted, listed
from jitviz.record.finding import Finding
from jitviz.rules.case import Case
from jitviz.rules.entry import Baked, Entry
from jitviz.rules.rule import Rule

_WIDE = ("int64", "float64")


def find(case: Case) -> Iterator[Finding]:
    for entry in case.entries:
        inputs = {name: dtype for name, dtype in _input_dtypes(entry) if dtype in _WIDE}
        state = {path: each.dtype for path, each in entry.state.items() if each.dtype in _WIDE}
        state = {path: dtype for path, dtype in state.items() if "num_batches" not in path}
        baked = [each for each in entry.baked("dtype", "captured tensor") if _is_wide(each)]
        counts = (len(inputs), "input"), (len(state), "attribute"), (len(baked), "constant")
        if parts := [counted(*each) for each in counts if each[0]]:
            named = [f"the argument {name}: {dtype}" for name, dtype in inputs.items()]
            named += [f"self.{path}: {dtype}" for path, dtype in state.items()]
            handed = case.handed_to_tensorrt(entry)
            yield entry.finding(
                baked,
                "\n".join(named[:12]),
                severity="warning" if handed and not handed.may_truncate else "note",
                message=f"{entry.name} has int64 or float64 in {listed(parts)}.",
                remedy="For TensorRT, pass int32 inputs and set truncate_long_and_double=True.",
            )


def _input_dtypes(entry: Entry) -> list[tuple[str, str | None]]:
    given = [(name, tensor.dtype) for name, tensor in entry.inputs_of(None)]
    declared = (entry.root.method.values[value] for value in entry.root.inputs)
    return given or [(value.name, value.dtype) for value in declared]


def _is_wide(baked: Baked) -> bool:
    dtypes = [tensor.dtype for tensor in baked.summary.tensors()] or [baked.argument.text]
    return not baked.is_torchs_own and any(dtype in _WIDE for dtype in dtypes)


RULE = Rule(find, looks_at="graph")
