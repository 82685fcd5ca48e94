"""A TorchScript model is handed to Torch-TensorRT while it is on the CPU.

Torch-TensorRT calls parts of the model with inputs on the GPU, and fails with "Expected all tensors
to be on the same device". Moving a trace afterwards may not be enough: see
[`baked-device`](#baked-device).

Fails:

```python
torch_tensorrt.ts.compile(torch.jit.trace(model, x), inputs=inputs)
```

Does not:

```python
torch_tensorrt.ts.compile(torch.jit.trace(model.eval().cuda(), x.cuda()), inputs=inputs)
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.record.finding import Finding
from jitviz.record.handoff import HandedToTensorRT
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    for handed in case.run.observed(HandedToTensorRT):
        if handed.is_on_the_cpu and handed.graph is not None:
            finding = Finding(
                severity="warning",
                message=(
                    f"{handed.name} is handed to Torch-TensorRT with its weights on the CPU, where "
                    "they meet inputs on the GPU."
                ),
                remedy="Move the model and its example to the GPU before you trace it.",
            )
            yield case.at_line(finding, handed.site)


RULE = Rule(find)
