"""The process died without a Python exception, or was killed at its memory cap.

TorchScript's interpreter does integer arithmetic in C++, so what is a ZeroDivisionError in Python
is a SIGFPE there. In a notebook that takes the kernel with it. The finding names the signal, the
call and its inputs, and the Python stack.

Crashes, once scripted, when `n` is 0:

```python
return x[x.size(0) % n :]
```

Does not:

```python
return x[x.size(0) % max(n, 1) :]
```
"""

from __future__ import annotations

from collections.abc import Iterator

from jitviz.common.units import size
from jitviz.record.finding import Finding
from jitviz.record.quotation import QuotedStack
from jitviz.rules import proofs
from jitviz.rules.case import Case, circumstances, keys_of
from jitviz.rules.rule import Rule

_SIGNALS = {
    "SIGFPE": (
        "an integer division or modulo by zero",
        "Find the // or % whose right side is 0 for these inputs, and guard it.",
    ),
    "SIGSEGV": ("an invalid memory access", ""),
    "SIGBUS": ("an invalid memory access", "Check that /dev/shm and the disk are not full."),
    "SIGABRT": ("an abort in C++", "The end of the script's output usually says why."),
    "SIGILL": ("an instruction that this CPU lacks", "Use a torch build that suits this CPU."),
    "SIGKILL": (
        "a kill from outside",
        "The system does this when it runs out of memory. Try a smaller input.",
    ),
}
_GENERAL_REMEDY = "Try optimize=false, and the same inputs in eager mode, to see what is to blame."


def find(case: Case) -> Iterator[Finding]:
    run = case.run
    span = run.unfinished
    during = f"during {span}" if span else "outside any compiled call"
    if run.outcome == "out-of-memory":
        message = (
            f"The process passed its memory cap of {size(run.setup.max_memory or 0)} {during}."
        )
        remedy = "Try grad=no_grad or a smaller input, or allow more with max_memory=."
    elif run.outcome == "crashed" and run.exit.startswith("exit"):
        message = f"The process ended with {run.exit} {during}, and with no exception."
        remedy = "Look for os._exit in the script, or for a last word in its output."
    elif run.outcome == "crashed":
        meaning, remedy = _SIGNALS.get(run.exit, ("", ""))
        message = f"The process died of {run.exit}{f', {meaning},' if meaning else ''} {during}."
    else:
        return
    inputs = circumstances(span)
    if said := case.eager.error(span):
        message += f" Eager mode raises {said}."
    call = span.as_call if span else None
    is_optimized = call and call.optimize and not said and call.index > 1
    to_try = case.remedies(call, "optimizer") if is_optimized else ()
    yield Finding(
        severity="error",
        message=message,
        remedy=remedy or _GENERAL_REMEDY,
        location=case.location_of_end(),
        evidence="\n".join(filter(None, [inputs, case.python_stack()])),
        calls=keys_of(span),
        settings=next(iter(to_try), None),
    )


def find_in_a_report(case: Case) -> Iterator[Finding]:
    for stack in (stack for stack in case.run.observed(QuotedStack) if stack.has_crashed):
        message = f"The process died in {stack.place}."
        yield Finding(
            severity="error", message=message, remedy=_GENERAL_REMEDY, evidence=stack.listing
        )


RULE = Rule(find, symptom="crash", proof=proofs.by_the_outcome, find_in_a_report=find_in_a_report)
