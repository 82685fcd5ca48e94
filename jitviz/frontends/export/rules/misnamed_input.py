"""An input of an ONNX file has the name of another argument of `forward`.

`input_names` is matched by position. The older exporter takes keywords in the order of `forward`'s
signature, and not in that of the dict. Whoever feeds the file by name then swaps two inputs.

Swaps the mask and the token types of a BERT:

```python
torch.onnx.export(model, (), "bert.onnx", kwargs=tokens, input_names=list(tokens), dynamo=False)
```

Does not:

```python
input_names = ["input_ids", "attention_mask", "token_type_ids"]  # as in forward
```
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from jitviz.frontends.export.edits import sizes
from jitviz.patches.candidates import Candidate
from jitviz.patches.draft import Draft
from jitviz.record.finding import Finding
from jitviz.record.graph import Site
from jitviz.record.run import Run
from jitviz.rules.case import Case
from jitviz.rules.rule import Rule


@dataclass(frozen=True)
class MisnamedInputs:
    KIND: ClassVar = "misnamed inputs"
    given: tuple[str, ...]
    arguments: tuple[str, ...]
    """The one that each of those names has gone to."""
    site: Site | None


def find(case: Case) -> Iterator[Finding]:
    for seen in case.run.observed(MisnamedInputs):
        pairs = zip(seen.given, seen.arguments, strict=True)
        name, argument = next((n, a) for n, a in pairs if n != a and n in seen.arguments)
        finding = Finding(
            severity="error",
            message=f"The ONNX file's input `{name}` is the argument `{argument}` of forward.",
            remedy=f"Give input_names in the order of the file's inputs: {list(seen.arguments)}.",
        )
        yield case.at_line(finding, seen.site)


def _edits(case: Case, finding: Finding, draft: Draft) -> Iterator[Candidate]:
    edits = [
        export[0].with_keyword(export[1], "input_names", repr(list(seen.arguments)))
        for seen in case.run.observed(MisnamedInputs)
        if sorted(seen.given) == sorted(seen.arguments)
        if (export := sizes.export_at(draft, seen.site))
    ]
    yield Candidate(reason="input_names in order", edits=edits, changes_outputs=True)


def _proof(before: Run, after: Run, names: set[str]) -> str:
    has_exported = any(build.is_an_export and build.returned for build in after.builds)
    return "each input has its argument's name" if has_exported else ""


RULE = Rule(find, symptom="wrong outputs", proof=_proof, edits=_edits)
