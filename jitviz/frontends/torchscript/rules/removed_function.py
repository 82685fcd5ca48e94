"""The script uses a function of `torch.jit` that this release of torch no longer has.

torch 2.16 [removed the public names](running.md#torch-216) `torch.jit.script`, `trace`, `load` and
others. jitviz lends them to the script, so that its other faults show. But plain Python stops at
that line, so no patch is verified there.

Stops on torch 2.16:

```python
model = torch.jit.script(net)
```

Does not:

```python
model = torch.export.export(net, (x,)).module()
```
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


@dataclass(frozen=True)
class RemovedName:
    KIND: ClassVar = "removed name"
    name: str
    site: Site | None


def find(case: Case) -> Iterator[Finding]:
    for used in case.run.observed(RemovedName)[:1]:
        finding = Finding(
            severity="error",
            message=(
                f"torch {case.run.environment.get('torch')} has no torch.jit.{used.name}, so "
                "without jitviz the script stops here. jitviz put it back for this run."
            ),
            remedy="Stay on a torch before 2.16, or move to torch.export with `jitviz migrate`.",
        )
        yield case.at_line(finding, used.site)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    return "it uses nothing that was removed" if after.outcome == "finished" else ""


RULE = Rule(find, proof=_proof)
