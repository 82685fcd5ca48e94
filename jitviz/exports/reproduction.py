"""The run that an export is about, and what it takes to make that run again."""

from __future__ import annotations

import base64
import hashlib
import os
import posixpath
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from packaging.version import InvalidVersion, Version

from jitviz.analysis.gaps import gaps_in
from jitviz.common.source_text import for_utf8
from jitviz.common.units import counted, listed, size
from jitviz.errors import JitvizError
from jitviz.exports.eager_check import with_eager_check
from jitviz.patches.draft import Draft
from jitviz.record.bundle import Bundle
from jitviz.record.finding import Finding
from jitviz.record.format import secrets
from jitviz.record.format.anonymous import home_pattern
from jitviz.record.format.consistency import record_patches
from jitviz.record.model_files import EXPECTED, INPUTS, MODEL, loading, retraced_file
from jitviz.record.remedy import Remedy
from jitviz.record.run import Run
from jitviz.record.settings import Settings, overrides
from jitviz.render.report import summary
from jitviz.subjects.layout import FAR

FOLDER = "jitviz-files"
"""It has a folder for each export's files, so that none overwrites or reads another's."""
MAX_EMBEDDED = 10 * 2**20
_NAMED = 12


@dataclass(frozen=True)
class Reproduction:
    bundle: Bundle
    position: int | None
    """None for a graph that was only checked."""

    @classmethod
    def of(cls, bundle: Bundle, run: int | None, takes_a_remedy: bool = False) -> Reproduction:
        record = bundle.record
        if run is None:
            telling = summary.telling_run(record)
            return cls(bundle if telling is None else bundle.as_run_by(telling), telling)
        if type(run) is not int:
            raise JitvizError("run takes a position in the investigation's runs, such as 0.")
        if not -len(record.runs) <= run < len(record.runs):
            raise JitvizError(
                f"There is no such run: the investigation has {counted(len(record.runs), 'run')}."
            )
        position = run % len(record.runs)
        is_a_remedy = cls(bundle, position).remedy is not None
        if position not in summary.shown_runs(record) and not (is_a_remedy and takes_a_remedy):
            way_out = ", or export this remedy's script as .py" if is_a_remedy else ""
            raise JitvizError(
                f"That run only served a diagnosis. Choose the one that it served{way_out}."
            )
        if summary.unpatched_script_of(record, position) is None:
            raise JitvizError(
                "The script has been edited since that run. Replay it, and export that."
            )
        return cls(bundle.as_run_by(position), position)

    @property
    def run(self) -> Run:
        if self.position is None:
            raise JitvizError(
                "This graph was only checked, so there is no script to reproduce it with. "
                "Export it as .html or .md, or replay the model first."
            )
        return self.bundle.record.runs[self.position]

    @property
    def name(self) -> str:
        """The subject's, with nothing that means something in Markdown, Python or a shell."""
        return plain_word(self.bundle.record.subject.name)

    @property
    def run_name(self) -> str:
        """Such as `run 3 (optimize=false)`."""
        return f"run {(self.position or 0) + 1} ({self.run.conditions})"

    @property
    def is_model(self) -> bool:
        return self.bundle.record.subject.kind == "model"

    @property
    def model_file(self) -> str:
        """The model as this run traced it, if that is at hand."""
        name = retraced_file(self.bundle.record, self.run.settings)
        return name if name and name in self.bundle.attached else MODEL

    @property
    def checks_outputs(self) -> bool:
        """Whether its script compares each call with the outputs that eager mode gave."""
        return self.is_model and EXPECTED in self.bundle.attached and not self.run.settings.device

    def trimmed(self, with_cure: bool) -> Reproduction:
        """A copy without the models that only other runs load."""
        if not self.is_model or self.position is None:
            return self
        runs = [self, replace(self, position=self.cure.run)] if with_cure and self.cure else [self]
        used = {INPUTS, EXPECTED, *(each.model_file for each in runs)}
        return replace(self, bundle=self.bundle.without({*self.bundle.dependencies.data} - used))

    @cached_property
    def sources(self) -> dict[str, str]:
        """The source of each file, by its name, with the run's patch. The script comes last."""
        return self.finished(self.ran)

    @cached_property
    def unpatched(self) -> dict[str, str]:
        """The sources that every diff is against."""
        if self.is_model:
            return self.sources
        return {name: for_utf8(text) for name, text in self.bundle.sources.items()}

    def finished(self, texts: Mapping[str, str]) -> dict[str, str]:
        """With the check against eager's outputs, which moves the line that calls the model."""
        script = self.bundle.dependencies.script
        if not self.checks_outputs:
            return dict(texts)
        return {**texts, script: with_eager_check(texts[script], self.bundle.record)}

    @cached_property
    def ran(self) -> dict[str, str]:
        """The sources with the lines that the run's spans name."""
        draft = Draft.of_texts(self.bundle.sources, self.bundle.dependencies.script)
        patched = draft.with_patch(self.run.patch).texts
        texts = {
            name: for_utf8(patched.get(os.path.normpath(f"{draft.import_folder}/{name}"), text))
            for name, text in self.bundle.sources.items()
        }
        if self.is_model:
            script, device = self.bundle.dependencies.script, self.run.settings.device
            source = loading(texts[script], self.model_file)
            if device and _took_effect(self.run, "device"):
                source = re.sub(r"(?m)^device = .*", f"device = {device!r}", source)
            texts[script] = source
        return texts

    @cached_property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of each attachment."""
        found = {}
        for name, attachment in self.bundle.attached.items():
            digest = hashlib.sha256()
            with attachment.open() as file:
                while block := file.read(2**20):
                    digest.update(block)
            found[name] = digest.hexdigest()
        return found

    @property
    def folder(self) -> str:
        """The name of its own folder. The run's time tells apart two models that went without."""
        identity = ascii((self.sources, self.digests, self.run.seconds)).encode()
        name = re.sub(r"[^A-Za-z0-9]+", "-", self.name).strip("-")[:40] or "model"
        return f"{name}-{hashlib.sha256(identity).hexdigest()[:10]}"

    @property
    def findings(self) -> list[Finding]:
        return summary.findings_in(self.bundle.record, self.position)

    @property
    def cure(self) -> Remedy | None:
        own = (each for each in self.bundle.record.remedies if each.baseline == self.position)
        return next((each for each in own if each.verdict == "cure"), None)

    @property
    def remedy(self) -> Remedy | None:
        """The one that this run tried, if it was made for that."""
        tried = (each for each in self.bundle.record.remedies if each.has_a_run)
        return next((each for each in tried if each.run == self.position), None)

    @cached_property
    def settings(self) -> Settings:
        """Those of its settings that took effect, and that are not the model file's business."""
        in_the_file = ("trace_", "device") if self.is_model else ()
        kept: dict[str, Any] = {
            name: value
            for name, value in overrides(self.run.settings).items()
            if _took_effect(self.run, name) and not name.startswith(in_the_file)
        }
        return Settings(**kept)

    @property
    def torch(self) -> Version | None:
        """The run's torch release, without a build tag. None if the run never imported torch."""
        return _version(self.run.environment.get("torch") or self.run.release)

    @property
    def has_its_own_torch(self) -> bool:
        return self.torch is not None and self.run.has_its_own_torch

    @property
    def python(self) -> str:
        version = _version(self.run.environment.get("python", ""))
        return f"{version.major}.{version.minor}" if version else ""

    @property
    def ran_on(self) -> str:
        return f"torch {self.torch or 'unknown'} and Python {self.python or 'unknown'}"

    @property
    def unfinished(self) -> list[str]:
        """What the run did not finish or could not see. With any, it must not read as healthy."""
        return gaps_in(self.bundle.record, self.position)

    @property
    def obstacles(self) -> list[str]:
        """Why it may not run elsewhere. They hold only plain words."""
        bundle, found = self.bundle, []
        if bundle.left_out and self.is_model:
            found.append(f"It lacks {named(bundle.left_out)}: ask the sender for the weights.")
        elif bundle.left_out:
            found.append(f"It needs {named(bundle.left_out)} beside it: not included here.")
        if lacking := bundle.dependencies.lacking:
            found.append(f"It may need {named(lacking)}: not included.")
        if edited := bundle.dependencies.edited:
            found.append(f"Since the run, there have been changes to {named(edited)}.")
        traced = [name for name in overrides(self.run.settings) if name.startswith("trace_")]
        if traced and self.is_model and self.model_file == MODEL:
            found.append(f"Its model was traced without the run's {listed(traced)}.")
        return found

    def embedded_data(self) -> dict[str, list[str]]:
        """Each attachment as lines of base64."""
        if self.bundle.attached_size > MAX_EMBEDDED:
            raise JitvizError(
                f"{self.bundle.contents} cannot go inside a script or a notebook, which holds up "
                f"to {size(MAX_EMBEDDED)}. Export to a folder, or save a .jitviz file."
            )
        found = {}
        for name, attachment in self.bundle.attached.items():
            with attachment.open() as file:
                found[name] = base64_lines(file.read())
        return found


def words_to_the_sender(
    bundle: Bundle, carries_weights: bool, asked: bool, has_every_run: bool
) -> list[str]:
    found = []
    if carries_weights and bundle.attached:
        found.append(
            f"It holds {bundle.contents}. A .pt file reveals the weights, the model's source code "
            "and the paths of the files that it was made from; inputs reveal your data."
        )
    elif bundle.left_out and asked:
        unsaved = "The file was saved without; save the original again, with its weights"
        why = unsaved if carries_weights else "This format holds no files; send a .jitviz too"
        found.append(f"It lacks {named(bundle.left_out)}. {why}.")
    elif bundle.left_out and carries_weights:
        found.append(
            f"It lacks {named(bundle.left_out)}, which a replay needs. Weights and inputs go in "
            "only on request: weights=True, --weights, or the box under Export."
        )
    if carries_weights and bundle.dependencies.lacking:
        found.append(f"It does not carry {named(bundle.dependencies.lacking)}. Send that too.")
    if edited := bundle.dependencies.edited:
        found.append(
            f"It has {named(edited)} as it is now, and not as it was run. Replay it first."
        )
    if any(note.startswith(secrets.NOTE) for run in bundle.record.runs for note in run.notes):
        found.append(f"{secrets.NOTE}. Read it before you send it: another may have been missed.")
    own = posixpath.dirname(bundle.dependencies.script)
    far = [
        n for n in bundle.dependencies.modules if n.startswith(f"{FAR}/") or not n.startswith(own)
    ]
    if far:
        found.append(f"From beyond the script's folder, it holds the source of {named(far)}.")
    runs = enumerate(bundle.record.runs if has_every_run else (), start=1)
    others = {number: run.sources for number, run in runs if run.sources}
    if others:
        names = {name or bundle.dependencies.script: 0 for each in others.values() for name in each}
        which = f"{'runs' if len(others) > 1 else 'run'} {listed(others)}"
        found.append(f"It also holds the other text of {named([*names])} that {which} ran.")
    home = home_pattern()
    texts = [*bundle.sources.items(), *(pair for each in others.values() for pair in each.items())]
    personal = [*{n or bundle.dependencies.script: 0 for n, text in texts if home.search(text)}]
    patched = (file for patch in record_patches(bundle.record) for file in patch.files)
    if not personal:
        personal = [*{f"the patch of {each.name}" for each in patched if home.search(each.hunks)}]
    if personal:
        found.append(f"A home folder is named in {listed(personal)}, which went in unchanged.")
    return found


def named(names: Sequence[str]) -> str:
    words = [" ".join(map(plain_word, name.split())) for name in names[:_NAMED]]
    return listed(words + ([f"{len(names) - _NAMED} more"] if len(names) > _NAMED else []))


def plain_word(text: str) -> str:
    return re.sub(r"[^\w./:+-]+|:/+", "-", text)[:80]


def base64_lines(data: bytes) -> list[str]:
    text = base64.b64encode(data).decode()
    return [text[start : start + 4000] for start in range(0, len(text), 4000)] or [""]


def comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")


def _took_effect(run: Run, name: str) -> bool:
    return name not in run.effects or run.effects[name].applied


def _version(text: str) -> Version | None:
    try:
        return Version(Version(text).base_version)
    except InvalidVersion:
        return None
