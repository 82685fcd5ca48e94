"""A front end that only a test has: `torch.toy(function)`, whose later calls reuse a result."""

from dataclasses import dataclass

from jitviz.facts.declaration import AT_START, declare
from jitviz.facts.frontend import Frontend


@dataclass(frozen=True, kw_only=True)
class ToySettings:
    toy_cache: bool | None = declare(
        AT_START,
        "toy cache",
        "Whether a toy reuses its first result.",
        lambda on: f"torch.toy.cache = {on}",
        choices=(True, False),
    )


FRONTEND = Frontend(
    name="toy",
    adapter="toy_adapter",
    namespace="torch.",
    settings=ToySettings,
    rules=(f"{__name__}.stale_result",),
    stages={"toy": "as a toy"},
)
