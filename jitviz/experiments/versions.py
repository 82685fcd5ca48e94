"""One run on each of several torch releases."""

from __future__ import annotations

from collections.abc import Sequence

from jitviz.errors import JitvizError
from jitviz.experiments.ledger import Ledger
from jitviz.experiments.steps import Experiment, Step, attempt
from jitviz.record.settings import Settings
from jitviz.runner.job import Options
from jitviz.runner.spec import RunSpec

MAX_RELEASES = 24


def on_each_release(
    ledger: Ledger, versions: Sequence[str], settings: Settings, options: Options, source: str
) -> Experiment[None]:
    """`source` is the script's, whose header counts if the options say so."""
    from jitviz.environments import cache, pins

    if isinstance(versions, str) or not isinstance(versions, Sequence):
        raise JitvizError('The versions are a list, such as ["1.12.0", "installed"].')
    releases = sorted({pins.release_of(version) for version in versions})
    if not 2 <= len(releases) <= MAX_RELEASES:
        raise JitvizError(
            f"Name 2 to {MAX_RELEASES} different torch releases, with a --torch for each on the "
            f"command line. `{pins.INSTALLED}` is this one."
        )
    chosen = [options.on(str(release), options.pinned) for release in releases]
    # Once, and before the first run.
    cache.ask_before_downloading(
        [pin for each in chosen if (pin := each.pin(source))], options.agreed, options.yes
    )
    for number, each in enumerate(chosen, start=1):
        doing = f"release {number} of {len(chosen)}, torch {each.torch_version}"
        spec = RunSpec(purpose="release", plans=False, drops_writes=True)
        step = Step(settings, spec, doing, options=each)
        ledger.add((yield from attempt(step)))
