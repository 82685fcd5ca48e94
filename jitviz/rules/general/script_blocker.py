"""One more thing that keeps the script from working, which its first error hides.

torch stops at the first error. `diagnose` edits that one away in a trial and tries again, and also
compiles each module on its own. So it lists them all, each with its module and its line in the
script as written. Behind a blocker that no edit gets past, there may be more.

Has two, and torch tells only of the first:

```python
def forward(self, x, scale):  # scale is a float, but is taken to be a Tensor
    return x * np.sqrt(scale)  # NumPy cannot be compiled
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.record.finding import Finding, is_fault
from jitviz.record.observation import Explanation
from jitviz.rules import proofs
from jitviz.rules.case import Case
from jitviz.rules.explained import explained
from jitviz.rules.rule import Rule


def find(case: Case) -> Iterator[Finding]:
    if any(map(is_fault, case.found)):  # or the error was an override's doing
        for each in case.run.observed(Explanation)[1:]:
            yield explained(Finding(severity="error", message=""), each)


RULE = Rule(find, symptom="error", proof=proofs.by_the_outcome, find_in_a_report=find)
