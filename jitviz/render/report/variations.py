"""What held on inputs unlike a trace's example, as a small table for each model."""

from __future__ import annotations

from collections import defaultdict

from jitviz.analysis.variants import variant_names
from jitviz.record.departure import Variation
from jitviz.record.record import Record

_HEADINGS = {
    "differs": "✗ silently wrong",
    "raises": "✗ raises",
    "equal": "✓ holds",
    "not comparable": "– not comparable",
    "not tried": "– not tried",
}


def variation_tables(record: Record, position: int | None) -> dict[str, list[tuple[str, str]]]:
    """By title, a row for each verdict with the inputs that got it."""
    comparing = None if position is None else record.comparison_for(position)
    if comparing is None:
        return {}
    labels: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in comparing.observed(Variation):
        if each.kind != "example" or each.is_wrong:
            labels[each.callable][each.verdict].append(each.label)
    names = variant_names(comparing)
    return {
        f"{names.get(name, name)} on other inputs": [
            (heading, ", ".join(own[verdict]))
            for verdict, heading in _HEADINGS.items()
            if own[verdict]
        ]
        for name, own in labels.items()
    }
