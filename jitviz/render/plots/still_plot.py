"""The latency plot as plain SVG, for a notebook that is read with no kernel and no scripts."""

from __future__ import annotations

import math

from jitviz.common.units import duration
from jitviz.graph.view.labels import clipped
from jitviz.record.record import Record
from jitviz.render.plots.latency import LEAST_SECONDS, compile_labels, decades, plotted_series
from jitviz.render.templating import fill

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 560, 12, 232
_MAX_LABELS = 12


def still_plot(record: Record) -> str:
    series = plotted_series(record)
    powers = decades(series)
    last = max([2, *(call.index for each in series for call in each.calls)])

    labelled = {0, *range(len(series))[1 - _MAX_LABELS :]}  # the first run, and the latest

    def x(index: int) -> float:
        return round(_LEFT + 12 + (_RIGHT - _LEFT - 24) * (index - 1) / (last - 1), 1)

    def y(seconds: float) -> float:
        share = max(math.log10(max(seconds, LEAST_SECONDS)) - powers[0], 0) / (len(powers) - 1)
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    return fill(
        "still_plot.svg",
        left=_LEFT,
        right=_RIGHT,
        bottom=_BOTTOM,
        rows=[(y(10.0**power), duration(10.0**power)) for power in powers],
        columns=[(x(index), index) for index in range(1, last + 1, -(-last // 12))],
        lines=[
            {
                "label": clipped(each.label, 40) if number in labelled else "",
                "colour": each.colour,
                "dashes": ("none", "7 3", "2 3")[number % 3],
                "labels": [
                    (x(call.index), y(call.seconds), clipped(words, 60))
                    for call, words in (
                        compile_labels(each, record.runs[each.run]) if not number else ()
                    )
                ],
                "points": [(x(call.index), y(call.seconds), call.returned) for call in each.calls],
            }
            for number, each in enumerate(series)
        ],
    )
