"""One line compiles a model again for nearly every call.

Each new model pays for its compilation and for its own warm-up, and never reaches its steady speed.
It is reported when one line compiles or loads 10 models of one name, and most of them are called
twice at most. It is a warning if the compiling takes 0.25 s in all, and otherwise a note.

Compiles each time:

```python
for x in requests:
    torch.jit.script(net)(x)
```

Compiles once:

```python
model = torch.jit.script(net)
for x in requests:
    model(x)
```
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from jitviz.common.units import duration
from jitviz.record.finding import Finding
from jitviz.record.run import Run
from jitviz.record.span import Span
from jitviz.rules.case import Case, sentence
from jitviz.rules.rule import Rule

_MANY = 10
_FEW_CALLS = 2
_COSTLY_SECONDS = 0.25


def find(case: Case) -> Iterator[Finding]:
    own = [call for call in case.run.calls if call.origin == "script"]
    counts = Counter(call.graph for call in own)
    groups: dict[object, list[Span]] = defaultdict(list)
    for build in case.run.builds:
        if counts[build.graph] and build.graph is not None:
            groups[build.location, build.kind, build.name].append(build)
    for builds in groups.values():
        graphs = {build.graph for build in builds}
        if len(graphs) < _MANY or statistics.median(counts[at] for at in graphs) > _FEW_CALLS:
            continue
        spent = sum(build.seconds for build in builds)
        calls = [call for call in own if call.graph in graphs]
        used = sum(call.seconds for call in calls)
        yield Finding(
            severity="warning" if spent >= _COSTLY_SECONDS else "note",
            message=(
                f"{sentence(builds[0])} runs {len(builds):,} times, for {len(calls):,} calls. That "
                f"takes {duration(spent)}, and the calls {duration(used)}: no model gets "
                "past its warm-up."
            ),
            remedy="Compile once, outside the loop or the request, and keep the model.",
            location=case.location(builds[0].location),
        )


def _proof(before: Run, after: Run, names: set[str]) -> str:
    return f"it compiles {len(after.builds):,} times" if after.calls else ""


RULE = Rule(find, proof=_proof, a_note_means="still there")
