"""`jitviz graph` on saved encoders, against the least that any tool must do with them."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from measuring import finish, report, seconds_of, side_by_side

from tests.support.models import encoder

BARE = "import sys, torch; torch.jit.load(sys.argv[1]).inlined_graph"

with tempfile.TemporaryDirectory() as scratch:
    for layers in (12, 48):
        model, picture = Path(scratch, f"{layers}.pt"), Path(scratch, f"{layers}.svg")
        torch.jit.script(encoder(layers)).save(model)
        ours, bare = side_by_side(
            partial(seconds_of, "-m", "jitviz", "graph", model, "-o", picture),
            partial(seconds_of, "-c", BARE, model),
            rounds=5,
        )
        assert f"×{layers}" in picture.read_text(encoding="utf-8")
        report(f"jitviz graph, {layers} layers", ours, "import, load and inline", bare, 2)
finish()
