"""The findings that an export cannot show again, so that their absence is not taken for a cure."""

from __future__ import annotations

from jitviz.errors import JitvizError
from jitviz.exports.edited_files import edited_files
from jitviz.exports.reproduction import Reproduction, named, plain_word
from jitviz.exports.wrong_result import has_a_wrong_result
from jitviz.record.finding import is_fault
from jitviz.record.model_files import EXPECTED
from jitviz.rules.registry import rule_named
from jitviz.rules.rule import Symptom

_SEEN_WITHOUT_JITVIZ: tuple[Symptom, ...] = ("stall", "hang", "error", "crash")
"""A bare script shows these by its call times, or by how it ends."""


def unreproduced(about: Reproduction, format: str) -> list[str]:
    """Sentences of plain words, for both sender and receiver. A repository's format is `.zip`."""
    if about.position is None:
        return []
    findings = about.bundle.record.findings if format == ".jitviz" else about.findings
    rules = {each.rule: rule_named(each.rule).symptom for each in findings if is_fault(each)}
    lost = _lost_with_the_module(about, format) if about.is_model else {}
    found = [
        f"A replay cannot show the {rule}: {lost[symptom]}."
        for rule, symptom in rules.items()
        if symptom in lost
    ]
    is_bare = format in (".py", ".zip")
    compares = about.is_model or (is_bare and _compares(about))
    told = {*_SEEN_WITHOUT_JITVIZ, *lost, *(["wrong outputs"] if compares else [])}
    if is_bare and (unseen := [rule for rule in rules if rules[rule] not in told]):
        found.append(
            f"Without jitviz, the script does not look for the {named(unseen)}, so a clean run "
            "is no sign of a cure. Run jitviz diagnose on it."
        )
    if rules and (gpu := about.run.environment.get("gpu")):
        found.append(f"It ran on a GPU, {plain_word(gpu)}, and may show nothing without one.")
    return found


def _compares(about: Reproduction) -> bool:
    try:
        return has_a_wrong_result(about) and edited_files(about).compares
    except JitvizError:  # a patched module may not be carried
        return False


def _lost_with_the_module(about: Reproduction, format: str) -> dict[Symptom, str]:
    """For each symptom that needs more than a model's saved file, the cause and the way out."""
    lost: dict[Symptom, str] = {
        "slow calls": "the eager module is not included. A script that builds it would do"
    }
    if not (EXPECTED in about.bundle.attached if format == ".jitviz" else about.checks_outputs):
        lost["wrong outputs"] = (
            "eager's outputs are not included. They go in when the module is diagnosed, and that "
            "is exported with weights=True"
        )
    return lost
