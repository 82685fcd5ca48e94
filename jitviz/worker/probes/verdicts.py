"""Tell the host what a comparison found."""

from __future__ import annotations

import contextlib
from typing import Any

from ..channel import Channel
from ..compare import precision
from ..compare.compare import Verdict


def send_verdict(
    channel: Channel,
    name: str,
    index: int,
    verdict: Verdict,
    against: str = "eager",
    stage: str = "",
    again: Any = None,
) -> None:
    """`again` makes the original's call once more, to find where its result becomes noise."""
    word, aspect, detail = verdict
    about = {"callable": name, "index": index, "against": against}
    channel.send("comparison", verdict=word, aspect=aspect, detail=detail, stage=stage, **about)
    if aspect == "unstable" and again is not None:
        with contextlib.suppress(Exception):  # the finding then points at the call
            step = precision.first_noisy_step(again)
            if step:
                channel.observe("noisy step", callable=name, **step)
