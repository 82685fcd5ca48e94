"""What came of turning a model into an exported program or an ONNX file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from jitviz.common.units import counted, duration, listed
from jitviz.record.verification import Status


@dataclass(frozen=True)
class Obstacle:
    what: str
    module: str | None = None
    location: str | None = None
    source_line: str = ""

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.module and f"module {self.module}", self.location]))
        line = f"\n    > {self.source_line}" if self.source_line else ""
        return f"  {f'{place}: ' if place else ''}{self.what}{line}"


@dataclass(frozen=True, repr=False, kw_only=True)
class Migration:
    """To be read, not constructed. It prints as a report."""

    output: Path
    verified: bool
    """Whether the file was written. It is only if it gave the original's outputs."""
    name: str = ""
    route: str = ""
    """`export` for the eager source, `converter` for TorchScript, or `older ONNX exporter`."""
    gives_up: str = ""
    """For a workaround, the sizes that are no longer free."""
    other_methods: tuple[str, ...] = ()
    """Those of the model that are not in the file."""
    reference: str = ""
    """What it was compared with."""
    free_sizes: tuple[str, ...] = ()
    fixed_sizes: tuple[str, ...] = ()
    fixed_inputs: tuple[str, ...] = ()
    """The dtypes, and the values of the arguments that are no tensors."""
    equal: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    not_compared: tuple[str, ...] = ()
    """These three have the labels of the inputs that it was tried on."""
    seconds_before: float | None = None
    seconds_after: float | None = None
    remarks: tuple[str, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()

    @property
    def status(self) -> Status:
        return ("workaround" if self.gives_up else "fixed") if self.verified else "faulty"

    def __str__(self) -> str:
        if not self.verified:
            head = f"{self.name} cannot be migrated, so nothing was written. In the way:"
            return "\n".join([head, *map(str, self.obstacles), *self.remarks])
        how = (
            "exported from its eager source"
            if self.route == "export"
            else f"by torch's {self.route}"
        )
        where = "by ONNX Runtime " if self.output.suffix == ".onnx" else ""
        methods = f"{listed(self.other_methods)}: migrate each by itself, with --method or method="
        before, after = duration(self.seconds_before or 0), duration(self.seconds_after or 0)
        rows = {
            "free sizes": "; ".join(self.free_sizes) or "none",
            "fixed sizes": "; ".join(self.fixed_sizes),
            "only if": ", ".join(self.fixed_inputs),
            "equal for": ", ".join(self.equal),
            "refuses": ", ".join(self.refused),
            "not compared": ", ".join(self.not_compared),
            "left out": methods if self.other_methods else "",
            "a call": f"{before} before, {after} after",
        }
        return "\n".join(
            [
                f"Wrote {self.output}: {self.name}, {how}.",
                *([f"Workaround: {self.gives_up}"] if self.gives_up else []),
                f"Verified: loaded {where}in a fresh process, it gives the outputs of "
                f"{self.reference} for {counted(len(self.equal), 'input')}.",
                *(f"  {title + ':':<14}{text}" for title, text in rows.items() if text),
                *self.remarks,
            ]
        )

    def __repr__(self) -> str:
        return str(self)
