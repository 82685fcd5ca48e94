"""A script's record, with its files under the names by which they are sent."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from jitviz.record.bundle import Attachment, Bundle
from jitviz.record.patch import FilePatch, Patch
from jitviz.record.record import Record
from jitviz.record.run import SCRIPT, Run
from jitviz.subjects.dependencies import OwnFiles


def packed(
    record: Record, own: OwnFiles, import_folder: str, attached: Mapping[str, Attachment]
) -> Bundle:
    """The record's patches name their modules from `import_folder`."""
    dependencies = own.dependencies
    names = {os.path.realpath(module.path): name for name, module in own.modules.items()}

    def with_sent_names(run: Run) -> Run:
        texts = {names.get(os.path.realpath(p)) if p else p: t for p, t in run.sources.items()}
        return replace(run, sources={name: t for name, t in texts.items() if name is not None})

    def file_of(file: FilePatch) -> FilePatch:
        if file.is_script:
            return replace(file, name=dependencies.script) if "/" in dependencies.script else file
        path = os.path.realpath(os.path.join(import_folder, file.name))
        return replace(file, name=names.get(path, file.name))

    def patch_of(patch: Patch) -> Patch:
        return replace(patch, files=tuple(map(file_of, patch.files)))

    runs = tuple(map(with_sent_names, record.runs))
    # A text that was written after the last run explains no finding.
    ran = {name: text for run in runs for name, text in run.sources.items() if name != SCRIPT}
    edited = tuple(name for name in dependencies.edited if name not in ran)
    dependencies = replace(dependencies, modules={**dependencies.modules, **ran}, edited=edited)
    subject = replace(record.subject, arguments=own.arguments)
    record = replace(record, subject=subject, runs=runs).with_patches(patch_of)
    return Bundle(record, dependencies, attached)
