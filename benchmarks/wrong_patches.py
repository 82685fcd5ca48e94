"""Seeded mutations of right patches, which plain Python shows to be wrong. None may be a cure."""

import collections
import sys
import tempfile
from pathlib import Path

from measuring import finish, hold

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.wrong_patches import PAIRS, judged, wrong_mutations

OF_A_PAIR = 48
seed = int(sys.argv[1]) if sys.argv[1:] else 0
statuses = collections.Counter()
for name, pair in PAIRS.items():
    wrong = wrong_mutations(pair, OF_A_PAIR, seed)
    with tempfile.TemporaryDirectory() as folder:
        right, *others = judged(pair, [pair.right, *wrong], Path(folder))
    statuses.update(remedy.status for remedy in others)
    hold(f"{name}: the right patch is {right.status}", right.status == "fixed")
    for text, remedy in zip(wrong, others, strict=True):
        if remedy.is_usable:
            print(f"{remedy.status}: {remedy.reason}\n{text}")
total = statuses.total()
hold(
    f"{statuses['faulty']} of {total} wrong patches are refused", statuses["faulty"] == total >= 200
)
finish()
