"""A record without what should not leave the machine: folders, secrets, and tensors' numbers."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jitviz.record.bundle import Bundle
from jitviz.record.finding import Finding
from jitviz.record.format.consistency import stays_inside
from jitviz.record.format.secrets import NOTE, Secrets
from jitviz.record.patch import FilePatch, Patch, checksum_of
from jitviz.record.record import Record
from jitviz.record.run import Run
from jitviz.record.value_summary import ValueSummary

_PATH_START = r"(?<![\w.~…-])"
_SLASH = r"(?:/|\\{1,2})"
_NAME = r"""[^\s/\\"'<>|,;:()\[\]]+"""
# A saved model names the folders of whoever made it.
_ANYONES_HOME = rf"/(?:home|Users)/{_NAME}|[A-Za-z]:{_SLASH}Users{_SLASH}{_NAME}"
_ENVIRONMENT = re.compile(rf"{_PATH_START}~?(?:/{_NAME}){{0,40}}?/(?=(?:site|dist)-packages/)")


def _one_of(folders: Iterable[str]) -> str:
    spellings = {spell(folder) for folder in folders for spell in (str, os.path.realpath)}
    deep = sorted((each for each in spellings if each != os.path.dirname(each)), key=len)
    return "|".join([*map(re.escape, reversed(deep)), "(?!)"])


def home_pattern() -> re.Pattern[str]:
    own = _one_of([os.path.expanduser("~")])
    return re.compile(rf"{_PATH_START}(?:(?:{own})(?![\w-]|\.\w)|{_ANYONES_HOME})")


def anonymous(
    bundle: Bundle, folders: Iterable[str] | Mapping[str, str], with_numbers: bool
) -> Bundle:
    """Paths within `folders` become relative, but not in the code. Secrets go everywhere.

    A mapping has for each folder what such a path is to start with.
    """
    record = bundle.record
    texts = {*bundle.sources.values(), *(t for run in record.runs for t in run.sources.values())}
    secrets = Secrets(record.subject.arguments, texts, os.environ)
    code = {source: secrets.in_code(source) for source in texts}
    sources = {name: code[source] for name, source in bundle.sources.items()}
    checksums = {checksum_of(old): checksum_of(new) for old, new in code.items()}
    starts = folders if isinstance(folders, Mapping) else dict.fromkeys(folders, "")
    starts = {os.path.realpath(folder): start for folder, start in starts.items()} | {**starts}
    home, inside = home_pattern(), re.compile(rf"{_PATH_START}({_one_of(starts)}){_SLASH}")
    done: dict[int, Any] = {}
    quotations: dict[str, str] = {}

    @functools.cache
    def text(words: str) -> str:
        words = _ENVIRONMENT.sub("…/", secrets.in_code(words))
        return home.sub("~", inside.sub(lambda found: starts[found[1]], words))

    def masked(file: FilePatch) -> FilePatch:
        checksum = checksums.get(file.checksum, file.checksum)
        return dataclasses.replace(file, hunks=secrets.in_code(file.hunks), checksum=checksum)

    def with_masked_output(run: Run) -> Run:
        failure = run.failure and dataclasses.replace(
            run.failure,
            message=secrets.in_output(run.failure.message),
            traceback=secrets.in_output(run.failure.traceback),
        )
        revision = checksums.get(run.setup.revision, run.setup.revision)
        setup = dataclasses.replace(run.setup, revision=revision)
        output = secrets.in_output(run.output)
        return dataclasses.replace(run, output=output, failure=failure, setup=setup)

    def cleaned(value: Any) -> Any:
        if isinstance(value, str):
            return text(value)
        if value is None or isinstance(value, int | float):
            return value
        if id(value) not in done:  # calls and nodes share most of what they hold
            done[id(value)] = rebuilt(value)
        return done[id(value)]

    def rebuilt(value: Any) -> Any:
        if isinstance(value, Patch):
            files = tuple(masked(_inside(file)) for file in value.files)
            return Patch(title=text(value.title), files=files, costs=cleaned(value.costs))
        if isinstance(value, Run) and value.sources:
            own = {name: code[source] for name, source in value.sources.items()}
            return dataclasses.replace(rebuilt(dataclasses.replace(value, sources={})), sources=own)
        if isinstance(value, ValueSummary) and value.kind == "tensor" and value.shape:
            if with_numbers or value.value is None:
                return value
            quotations[f"{value} {value.value}"] = str(value)
            return value._replace(value=None)
        if isinstance(value, Mapping):
            return {cleaned(key): cleaned(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value):
            names = value.__dataclass_fields__
            return type(value)(**{name: cleaned(getattr(value, name)) for name in names})  # type: ignore[misc]
        return getattr(value, "_make", type(value))([cleaned(item) for item in value])

    result: Record = cleaned(record)
    given = secrets.in_arguments(record.subject.arguments)
    arguments = tuple(
        text(each + "." if inside.search(each) and each[-1] == "/" else each) for each in given
    )
    source = sources.pop(bundle.dependencies.script)
    subject = dataclasses.replace(result.subject, source=source, arguments=arguments)
    findings = tuple(_unquoted(finding, quotations) for finding in result.findings)
    runs = list(map(with_masked_output, result.runs))
    for at, run in enumerate(runs if secrets.has_masked else ()):
        if run.baseline is None and f"{NOTE}." not in run.notes:
            runs[at] = dataclasses.replace(run, notes=(*run.notes, f"{NOTE}."))
    record = dataclasses.replace(result, subject=subject, findings=findings, runs=tuple(runs))
    return Bundle(
        record, dataclasses.replace(bundle.dependencies, modules=sources), bundle.attached
    )


def _inside(file: FilePatch) -> FilePatch:
    """A module from beyond the script's folder is not sent, and nor is the way to it."""
    if stays_inside(file.name):
        return file
    name = re.sub(r"[^\w.-]+", "_", file.name.rpartition("/")[2])
    return dataclasses.replace(file, name=name if file.is_script else f"elsewhere/{name}")


def _unquoted(finding: Finding, quotations: Mapping[str, str]) -> Finding:
    message, evidence = finding.message, finding.evidence
    for quoted, bare in quotations.items():
        message, evidence = message.replace(quoted, bare), evidence.replace(quoted, bare)
    return dataclasses.replace(finding, message=message, evidence=evidence)
